//===- RunningSum.h - A long sum of FP8 products ----------------*- C++ -*-===//
//
// A gradient is a sum of products whose left operands, the *weights*, have no
// range that is known beforehand. Each row of the sum has a gain that brings
// its weights into E4M3's range, and falls when larger ones come.
//
// The sum stays in the tensor cores' accumulator, which may truncate, so it is
// flushed into the result after a few tiles. What the result's type rounds away
// stays behind in the accumulator: nothing is lost, however many flushes
// follow.
//
//===----------------------------------------------------------------------===//

#ifndef FP8ATTN_LIB_CONVERSION_ATTNTOTILE_RUNNINGSUM_H
#define FP8ATTN_LIB_CONVERSION_ATTNTOTILE_RUNNINGSUM_H

#include "TileBuilder.h"

namespace fp8attn {

/// An f16 tile that stands for `values * scale`.
struct Weights {
  mlir::Value values, scale;
};

/// Stands for `accumulator / gain`.
struct RunningSum {
  using Value = mlir::Value;

  static constexpr double kLargestCode = 448;
  /// Rounds a tile of weights to the left operand of a product.
  static Value getCodes(TileBuilder &b, Value weights);

  static RunningSum getZero(TileBuilder &b, mlir::RankedTensorType type);

  /// The left operand of the product that adds `weights`. It may rescale the
  /// accumulator, so no product may be writing that.
  Value encode(TileBuilder &b, Weights weights);

  /// The sum in f32, with its channels in their logical order.
  Weights getTotal(TileBuilder &b) const;
  /// The sum that `total` is, with a gain that is free to rise again.
  static RunningSum restart(TileBuilder &b, Value total);

  /// Its columns are channels in packed order.
  Value accumulator;
  /// One for each row. Infinity stands for 1, until the first weights choose.
  Value gain;
};

} // namespace fp8attn

#endif // FP8ATTN_LIB_CONVERSION_ATTNTOTILE_RUNNINGSUM_H
