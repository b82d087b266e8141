//===- Erase.h - Removing what an attention leaves behind -------*- C++ -*-===//

#ifndef FP8ATTN_DIALECT_ATTN_TRANSFORMS_ERASE_H
#define FP8ATTN_DIALECT_ATTN_TRANSFORMS_ERASE_H

#include "mlir/IR/PatternMatch.h"

namespace fp8attn::attn {

/// Erases `op` and what only it used, but no other attention, which the caller
/// may yet visit.
void eraseWithProducers(mlir::RewriterBase &rewriter, mlir::Operation *op);

} // namespace fp8attn::attn

#endif // FP8ATTN_DIALECT_ATTN_TRANSFORMS_ERASE_H
