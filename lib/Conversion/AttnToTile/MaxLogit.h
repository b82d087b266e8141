//===- MaxLogit.h - The largest logit of each head --------------*- C++ -*-===//

#ifndef FP8ATTN_LIB_CONVERSION_ATTNTOTILE_MAXLOGIT_H
#define FP8ATTN_LIB_CONVERSION_ATTNTOTILE_MAXLOGIT_H

#include "Host.h"

namespace fp8attn {

/// Reduces the memref `rows`, [batch, heads, queries], to the tensor `result`,
/// with a block for each head. `kind` is a sum or a maximum.
void launchHeadReduction(Host &host, mlir::Location loc, llvm::StringRef name,
                         mlir::vector::CombiningKind kind, mlir::Value rows,
                         mlir::Value result);

} // namespace fp8attn

#endif // FP8ATTN_LIB_CONVERSION_ATTNTOTILE_MAXLOGIT_H
