//===- Backward.h - The schedule of attn.fused_grad -------------*- C++ -*-===//

#ifndef FP8ATTN_LIB_CONVERSION_ATTNTOTILE_BACKWARD_H
#define FP8ATTN_LIB_CONVERSION_ATTNTOTILE_BACKWARD_H

#include "Host.h"

#include "fp8attn/Dialect/Attn/IR/Attn.h"

namespace fp8attn {

/// Launches the kernels of `op`.
void launchBackward(Host &host, attn::FusedGradOp op);

} // namespace fp8attn

#endif // FP8ATTN_LIB_CONVERSION_ATTNTOTILE_BACKWARD_H
