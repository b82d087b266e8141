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
  void forEachTile(TileBuilder &b,
                   llvm::function_ref<void(const TileOrigin &)> body) const;
  Values
  forEachTile(TileBuilder &b, mlir::ValueRange initial,
              llvm::function_ref<Values(const TileOrigin &, mlir::ValueRange)>
                  body) const;

  TileOrigin rows;
  Sequence columns;
  /// The columns that each row keeps.
  Band band;
  mlir::Value firstHead, begin, end;
  /// The tiles of all heads; there may be none.
  mlir::Value steps;
};

/// The scalars of one tile of scores. Those that a pass does not need are null.
struct TileFactors {
  /// As the words of a message, and back.
  static constexpr int64_t kMostWords = 4;
  Values pack(TileBuilder &b) const;
  TileFactors unpack(TileBuilder &b,
                     llvm::function_ref<mlir::Value(int64_t)> getWord) const;

  /// What turns a score into a logit.
  mlir::Value logit;
  /// The largest unit of dO, with rows of keys.
  mlir::Value unit;
  /// Two f16 values, with which `dO V^T * product + Delta * delta` is below 4.
  mlir::Value product, delta;
  /// What turns that into the gradient of a score, and the same times the scale
  /// of the packed Q or K. Neither has the unit of dO.
  mlir::Value difference, summand;
};

/// Addressing, scales, masks and results of one pass. A schedule calls these
/// steps around its products.
class GradientPass {
  using Value = mlir::Value;

public:
  /// `gradients` is {Query}, {Key}, {Value} or {Value, Key}. A block takes 128
  /// rows at a time, from `counter` if there is one.
  GradientPass(Host &host, attn::FusedGradOp op,
               llvm::ArrayRef<attn::Role> gradients, Value counter);

  Value getNumBlocks() const { return order.getNumBlocks(); }
  void forEachWork(TileBuilder &b,
                   llvm::function_ref<void(const GradientWork &)> body) const;

  TileFactors loadFactors(TileBuilder &b, const GradientWork &work,
                          const TileOrigin &columns,
                          const GradientTerms &terms) const;

  /// The weights of dV for any number of `columns`. If the pass has no dV, they
  /// take in the derivative of the score region.
  Value getProbabilities(TileBuilder &b, const GradientWork &work,
                         const TileOrigin &columns, const TileFactors &factors,
                         const QueryTiles &terms, Value scores) const;
  /// The scale of those weights.
  Value getUnit(TileBuilder &b, const TileFactors &factors,
                const QueryTiles &rows) const;
  /// The weights of dQ or dK, but for a factor. `products` is dO V^T.
  Value getScoreGrads(TileBuilder &b, const GradientWork &work,
                      const TileOrigin &columns, const TileFactors &factors,
                      Value delta, Value probabilities, Value products) const;

  /// Whether `flush` needs the row sums of the scores' gradients.
  bool needsRowSums() const { return !hasKeyRows() && op.getKeyMean(); }
  /// Adds `sum` to the result, which the first flush overwrites. Gives the sum
  /// to go on with, unless this is the last.
  RunningSum flush(TileBuilder &b, const GradientWork &work, attn::Role role,
                   const RunningSum &sum, Value isFirst, Value isLast,
                   Value rowSums) const;

private:
  bool hasKeyRows() const { return gradients.back() != attn::Role::Query; }
  const Sequences &getRows() const { return hasKeyRows() ? keys : queries; }
  const Sequences &getColumns() const { return hasKeyRows() ? queries : keys; }

  Host &host;
  mutable attn::FusedGradOp op;
  Exponent exponent;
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
