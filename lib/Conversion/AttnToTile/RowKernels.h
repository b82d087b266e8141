//===- RowKernels.h - Kernels that work token by token ----------*- C++ -*-===//

#ifndef FP8ATTN_LIB_CONVERSION_ATTNTOTILE_ROWKERNELS_H
#define FP8ATTN_LIB_CONVERSION_ATTNTOTILE_ROWKERNELS_H

#include "Host.h"

#include "fp8attn/Dialect/Attn/IR/Attn.h"

namespace fp8attn {

/// Checks the operands, and records the sizes of the results.
void inferRowSizes(Host &host, attn::MergeOp op);
void inferRowSizes(Host &host, attn::AppendOp op);

void launchMerge(Host &host, attn::MergeOp op);

/// The ops share a launch. Where a call gives the result the memory of the
/// cache, only the new tokens are written; otherwise the cache is copied first.
void launchAppends(Host &host, llvm::ArrayRef<attn::AppendOp> ops);

} // namespace fp8attn

#endif // FP8ATTN_LIB_CONVERSION_ATTNTOTILE_ROWKERNELS_H
