//===- Backward.h - The schedule of attn.fused_grad -------------*- C++ -*-===//

#ifndef FP8ATTN_LIB_CONVERSION_ATTNTOTILE_BACKWARD_H
#define FP8ATTN_LIB_CONVERSION_ATTNTOTILE_BACKWARD_H

#include "QuantizeKernel.h"

#include "fp8attn/Dialect/Attn/IR/Attn.h"

namespace fp8attn {

/// Launches the kernels of `op`. They run `quantizer` themselves.
void launchBackward(Host &host, attn::FusedGradOp op, const Job &quantizer);

} // namespace fp8attn

#endif // FP8ATTN_LIB_CONVERSION_ATTNTOTILE_BACKWARD_H
