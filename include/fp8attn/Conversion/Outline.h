//===- Outline.h - An attention as a program of its own ---------*- C++ -*-===//

#ifndef FP8ATTN_CONVERSION_OUTLINE_H
#define FP8ATTN_CONVERSION_OUTLINE_H

#include "mlir/IR/BuiltinOps.h"
#include "mlir/IR/OwningOpRef.h"

namespace fp8attn {

/// Whether `module` is what `--attn-to-tile` takes: one function on tensors,
/// with attn ops and with nothing that the kernels cannot do.
bool isProgram(mlir::ModuleOp module);

/// Whether `op` is an attention that has a kernel.
bool isFusedAttention(mlir::Operation *op);

struct OutlinedAttention {
  /// A module of one function.
  mlir::OwningOpRef<mlir::ModuleOp> program;
  /// The outer values that the function reads, and those that it computes.
  llvm::SmallVector<mlir::Value> arguments, results;
  /// The outer ops that it has copies of, each after those that it uses.
  llvm::SmallVector<mlir::Operation *> ops;
};

/// Copies a fused attention into a program, with the quantizers, casts and
/// views before it that the kernels can do, and the transposes after it. Ops of
/// other blocks stay outside, so nothing moves into a loop. Constant tensors
/// are arguments, unless `copyConstants`. The outer IR does not change.
OutlinedAttention outlineAttention(mlir::Operation *attention,
                                   llvm::StringRef name, bool copyConstants);

} // namespace fp8attn

#endif // FP8ATTN_CONVERSION_OUTLINE_H
