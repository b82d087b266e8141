//===- InlinePTX.h - Instructions that NVVM has no op for -------*- C++ -*-===//

#ifndef FP8ATTN_LIB_CONVERSION_TILETONVVM_INLINEPTX_H
#define FP8ATTN_LIB_CONVERSION_TILETONVVM_INLINEPTX_H

#include "mlir/IR/Builders.h"

namespace fp8attn::tile {

/// One FP8 `wgmma.mma_async`. NVVM's op cannot read `lhs` from registers.
struct Wgmma {
  /// A descriptor, or four registers.
  mlir::ValueRange lhs;
  mlir::Type lhsElement;
  mlir::Value rhsDescriptor;
  mlir::Type rhsElement;
  /// Empty to start from zero. A register is an f32, or an i32 of two f16.
  mlir::ValueRange accumulator;
  mlir::Type accumulatorRegister;
  int64_t columns;
};

/// Returns the new accumulator.
llvm::SmallVector<mlir::Value> buildWgmma(mlir::ImplicitLocOpBuilder &b,
                                          const Wgmma &wgmma);

/// Compares two pairs of f16, and sets all bits of each half of an i32 where
/// `lhs < rhs`. LLVM would go through two predicates.
mlir::Value buildLessMask(mlir::ImplicitLocOpBuilder &b, mlir::Value lhs,
                          mlir::Value rhs);

/// Rounds two f32 to the nearest bytes, where NaN gives 0, and shifts them into
/// `word` from below. ptxas makes one instruction of this.
mlir::Value buildRoundToBytes(mlir::ImplicitLocOpBuilder &b, mlir::Value high,
                              mlir::Value low, mlir::Value word);

/// Returns `value` through an empty instruction with side effects. Nothing else
/// keeps LLVM from moving a register's writers and readers across WGMMA's
/// fences and waits.
mlir::Value buildPin(mlir::ImplicitLocOpBuilder &b, mlir::Value value);

} // namespace fp8attn::tile

#endif // FP8ATTN_LIB_CONVERSION_TILETONVVM_INLINEPTX_H
