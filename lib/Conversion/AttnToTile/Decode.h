//===- Decode.h - The schedule of attn.fused on a paged cache ---*- C++ -*-===//

#ifndef FP8ATTN_LIB_CONVERSION_ATTNTOTILE_DECODE_H
#define FP8ATTN_LIB_CONVERSION_ATTNTOTILE_DECODE_H

#include "QuantizeKernel.h"

#include "fp8attn/Dialect/Attn/IR/Attn.h"
#include "fp8attn/Target/Targets.h"

namespace fp8attn {

/// Reports what the kernel cannot do for an op with a page table, head sizes
/// aside.
mlir::LogicalResult checkDecode(attn::FusedOp op);

/// The ops that quantize Q, if the kernel can run them itself. Otherwise none.
Job getDecodeQuantizer(attn::FusedOp op);

/// Checks the operands, and records the sizes of the results and the parts.
void inferDecodeSizes(Host &host, attn::FusedOp op, const Target &target);

/// With parts, a sequence that is not cut goes straight to the results of their
/// `attn.merge`, which then skips it.
void launchDecode(Host &host, attn::FusedOp op, const Target &target);

} // namespace fp8attn

#endif // FP8ATTN_LIB_CONVERSION_ATTNTOTILE_DECODE_H
