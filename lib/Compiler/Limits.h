//===- Limits.h - What is too large to parse or to compile ------*- C++ -*-===//
//
// docs/limits.md lists these.
//
//===----------------------------------------------------------------------===//

#ifndef FP8ATTN_LIB_COMPILER_LIMITS_H
#define FP8ATTN_LIB_COMPILER_LIMITS_H

#include "mlir/IR/BuiltinOps.h"

namespace fp8attn {

/// Refuses text on which MLIR's parser or printer would crash, overflow the
/// caller's stack, or take more than linear time.
mlir::LogicalResult checkTextLimits(llvm::StringRef text,
                                    mlir::Location location);

/// Refuses a program that would take minutes to compile, or to find too large
/// for a launch plan.
mlir::LogicalResult checkProgramLimits(mlir::ModuleOp program);

} // namespace fp8attn

#endif // FP8ATTN_LIB_COMPILER_LIMITS_H
