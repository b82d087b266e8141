//===- RescaledSoftmax.h - Totals that stay in an accumulator ---*- C++ -*-===//
//
// Each key tile's codes have a weight of their own, but a product can only add
// them as they are. So before each product the totals are brought into the unit
// of its codes. The codes are then those of `Softmax::encode`, and as accurate.
//
//===----------------------------------------------------------------------===//

#ifndef FP8ATTN_LIB_CONVERSION_ATTNTOTILE_RESCALEDSOFTMAX_H
#define FP8ATTN_LIB_CONVERSION_ATTNTOTILE_RESCALEDSOFTMAX_H

#include "Softmax.h"

namespace fp8attn {

/// What is known of some rows whose totals are elsewhere.
struct RescaledSoftmax {
  static RescaledSoftmax getEmpty(TileBuilder &b, mlir::RankedTensorType scores,
                                  bool tracksMaximum);

  /// For carrying the state through loops and branches.
  Values flatten() const;
  RescaledSoftmax with(mlir::ValueRange flattened) const;

  /// Starts a key tile, whose largest logits are `top` and whose V has `scale`.
  /// Returns the factor that brings the totals into its unit.
  mlir::Value advance(TileBuilder &b, mlir::Value top, mlir::Value scale);
  /// Adds the row sums of that tile's codes.
  void addSums(TileBuilder &b, mlir::Value sums) {
    rows.addSums(b, sums, weight);
  }

  /// The weight of the latest tile's codes.
  mlir::Value weight;
  /// The totals times this are those that `rows` would have.
  mlir::Value unit;
  /// The largest magnitude that the unit has had.
  mlir::Value largestUnit;
  /// Its reference is the largest logit so far.
  Softmax rows;
};

} // namespace fp8attn

#endif // FP8ATTN_LIB_CONVERSION_ATTNTOTILE_RESCALEDSOFTMAX_H
