//===- BlockScaledBackward.h - Gradients on MX operands ---------*- C++ -*-===//

#ifndef FP8ATTN_LIB_CONVERSION_ATTNTOTILE_BLOCKSCALEDBACKWARD_H
#define FP8ATTN_LIB_CONVERSION_ATTNTOTILE_BLOCKSCALEDBACKWARD_H

#include "Host.h"

#include "fp8attn/Dialect/Attn/IR/Attn.h"

namespace fp8attn {

/// Launches the kernels of a fallback; see Rebase.h.
void launchBlockScaledBackward(Host &host, attn::FusedGradOp op);

} // namespace fp8attn

#endif // FP8ATTN_LIB_CONVERSION_ATTNTOTILE_BLOCKSCALEDBACKWARD_H
