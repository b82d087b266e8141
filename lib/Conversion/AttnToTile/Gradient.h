//===- Gradient.h - The steps of attn.fused_grad ----------------*- C++ -*-===//
//
// A *pass* keeps a tile of one side's tokens as its rows, and visits the tiles
// of the other side as its columns: rows of queries give dQ, and rows of keys
// give dK and dV. One block makes each result, in a fixed order, so the
// gradients are deterministic. See docs/training.md.
//
//===----------------------------------------------------------------------===//

#ifndef FP8ATTN_LIB_CONVERSION_ATTNTOTILE_GRADIENT_H
#define FP8ATTN_LIB_CONVERSION_ATTNTOTILE_GRADIENT_H

#include "Band.h"
#include "GradientTerms.h"
#include "RunningSum.h"
#include "WorkOrder.h"

namespace fp8attn {

/// A tile of rows, and the tiles of columns that it needs.
struct GradientWork {
  /// A place among those tiles. Each head's are visited from last to first.
  struct Cursor {
    mlir::Value head, tile;
  };
  Cursor getFirst(TileBuilder &b) const { return {firstHead, b.sub(end, 1)}; }
  Cursor getNext(TileBuilder &b, Cursor cursor) const;
  TileOrigin getColumns(TileBuilder &b, Cursor cursor) const;

  TileOrigin rows;
  Sequence columns;
  /// The columns that each row keeps.
  Band band;
  mlir::Value firstHead, begin, end;
  /// The tiles of all heads; there may be none.
  mlir::Value steps;
};

/// What a tile of scores needs besides the products. Each member belongs to the
/// rows or to the columns, and a term is a tile along the queries.
struct ScoreTerms {
  mlir::Value queryScale, keyScale, valueScale;
  /// The scale of the packed Q or K that multiplies the scores' gradients.
  mlir::Value summandScale;
  /// See `GradientTerms`. With rows of keys these are the scaled terms, and the
  /// largest unit.
  mlir::Value offset, meanLogit, delta, unit, largestDelta;
};

/// An f16 tile that stands for `values * scale`.
struct Weights {
  mlir::Value values, scale;
};

/// Addressing, scales, masks and results of one pass. A schedule calls these
/// steps around its products.
class GradientPass {
  using Value = mlir::Value;

public:
  /// `gradients` is {Query}, {Key}, {Value} or {Value, Key}. A block takes 128
  /// rows at a time.
  GradientPass(Host &host, attn::FusedGradOp op, const GradientTerms &terms,
               llvm::ArrayRef<attn::Role> gradients);

  Value getNumBlocks() const { return order.getNumBlocks(); }
  void forEachWork(TileBuilder &b,
                   llvm::function_ref<void(const GradientWork &)> body) const;

  /// Fills in what depends on the rows, or on the columns. The terms of columns
  /// of queries are left to the schedule.
  void loadTerms(TileBuilder &b, ScoreTerms &into, const TileOrigin &origin,
                 bool isRows, mlir::RankedTensorType scores) const;

  /// The weights of dV. If the pass has no dV, they take in the derivative of
  /// the score region.
  Weights getProbabilities(TileBuilder &b, const GradientWork &work,
                           const TileOrigin &columns, const ScoreTerms &terms,
                           Value scores) const;
  /// The weights of dQ or dK, but for `summandScale`. `products` is dO V^T.
  Weights getScoreGrads(TileBuilder &b, const GradientWork &work,
                        const TileOrigin &columns, const ScoreTerms &terms,
                        Weights probabilities, Value products) const;

  /// Whether `flush` needs the row sums of the scores' gradients.
  bool needsRowSums() const { return !hasKeyRows() && op.getKeyMean(); }
  /// Adds the sums to the results, which the first flush overwrites.
  void flush(TileBuilder &b, const GradientWork &work,
             llvm::MutableArrayRef<RunningSum> sums, Value rowSums,
             Value isFirst, Value isLast) const;
  void storeZeros(TileBuilder &b, const GradientWork &work, attn::Role role,
                  mlir::RankedTensorType accumulator) const;

private:
  bool hasKeyRows() const { return gradients.back() != attn::Role::Query; }
  const Sequences &getRows() const { return hasKeyRows() ? keys : queries; }
  const Sequences &getColumns() const { return hasKeyRows() ? queries : keys; }
  void store(TileBuilder &b, const GradientWork &work, attn::Role role,
             Value tile) const;

  Host &host;
  mutable attn::FusedGradOp op;
  const GradientTerms &queryTerms;
  llvm::ArrayRef<attn::Role> gradients;
  Sequences queries, keys;
  Divisor groupSize;
  /// How many heads of columns a head of rows has.
  Value columnHeads;
  WorkOrder order;
  /// The last tile of rows, if they are taken in reverse; else null.
  Value mirror;
  /// Null if the derivative of the score region is not needed, or is 1.
  std::unique_ptr<mlir::Block> derivative;
};

} // namespace fp8attn

#endif // FP8ATTN_LIB_CONVERSION_ATTNTOTILE_GRADIENT_H
