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

/// Stands for `accumulator / gain`.
struct RunningSum {
  using Value = mlir::Value;

  static RunningSum getZero(TileBuilder &b, mlir::RankedTensorType type);

  /// The left operand that adds the f16 `weights` times `scale`, which is
  /// positive. If a product is still writing the accumulator, `await` must wait
  /// for it and return its value.
  Value encode(TileBuilder &b, Value weights, Value scale,
               llvm::function_ref<Value()> await = nullptr);

  /// The sum in f32, with its channels in their logical order.
  Value getTotal(TileBuilder &b) const;
  /// A sum whose total is `remainder`, and whose gain is free to rise again.
  static RunningSum restart(TileBuilder &b, Value remainder);

  /// Its columns are channels in packed order.
  Value accumulator;
  /// One for each row.
  Value gain;
};

} // namespace fp8attn

#endif // FP8ATTN_LIB_CONVERSION_ATTNTOTILE_RUNNINGSUM_H
