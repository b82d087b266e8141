//===- BackwardPlan.h - Sizes and choices of a gradient pass ----*- C++ -*-===//

#ifndef FP8ATTN_LIB_CONVERSION_ATTNTOTILE_BACKWARDPLAN_H
#define FP8ATTN_LIB_CONVERSION_ATTNTOTILE_BACKWARDPLAN_H

#include "fp8attn/Dialect/Attn/IR/Attn.h"
#include "fp8attn/Dialect/Tile/IR/Tile.h"

namespace fp8attn {

/// What fits in a multiprocessor's registers and shared memory. It follows from
/// the op's head sizes and clauses, never from its lengths.
struct BackwardPlan {
  /// What the loader brings, in the order of use. Rows come once for a work
  /// item, and the rest with each tile of columns.
  enum Input : unsigned {
    /// The operands of Q K^T, and of dO V^T.
    ScoreRows,
    ProductRows,
    /// `GradientTerms`, of whichever side the queries are.
    RowTerms,
    ScoreColumns,
    /// `TileFactors`.
    Factors,
    ColumnTerms,
    ProductColumns,
    /// The packed dO, if the pass has dK besides dV.
    FirstSummands,
    Deltas,
    /// The packed operand of the last gradient.
    Summands,
    kNumInputs
  };

  static constexpr int32_t kGroups = 2;
  static constexpr int32_t kGroupRegisters = 240, kLoaderRegisters = 24;

  /// The passes that give the results that are used.
  static llvm::SmallVector<BackwardPlan, 3> getPasses(attn::FusedGradOp op);

  BackwardPlan(attn::FusedGradOp op, llvm::ArrayRef<attn::Role> gradients);

  bool hasKeyRows() const { return gradients.back() != attn::Role::Query; }
  bool hasProducts() const { return gradients.back() != attn::Role::Value; }
  /// The channels of a gradient, padded to whole steps of a product.
  int64_t getChannels(attn::Role role) const {
    return role == attn::Role::Value ? productDepth : scoreDepth;
  }
  /// A warpgroup's f32 product with this many columns.
  mlir::RankedTensorType getAccumulator(int64_t columns) const;

  llvm::SmallVector<attn::Role, 2> gradients;
  int64_t scoreDepth, productDepth;
  /// The scores come in pieces of this many columns. The first starts while the
  /// previous tile's weights still take registers.
  int64_t scoreColumns;
  /// Whether dO V^T starts with the scores, rather than when they have left
  /// their registers.
  bool startsTogether;
  /// Whether the rows' operands stay in registers, which spares shared memory's
  /// bandwidth.
  bool keepsRows;
  /// Null for an input that the pass does not need.
  std::array<tile::RingType, kNumInputs> rings;
};

} // namespace fp8attn

#endif // FP8ATTN_LIB_CONVERSION_ATTNTOTILE_BACKWARDPLAN_H
