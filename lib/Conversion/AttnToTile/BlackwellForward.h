//===- BlackwellForward.h - The schedule of attn.fused on sm_100a -*- C++ -*-=//

#ifndef FP8ATTN_LIB_CONVERSION_ATTNTOTILE_BLACKWELLFORWARD_H
#define FP8ATTN_LIB_CONVERSION_ATTNTOTILE_BLACKWELLFORWARD_H

#include "Host.h"

#include "fp8attn/Dialect/Attn/IR/Attn.h"

namespace fp8attn {

/// The rows of Q, K and V must be aligned for TMA. V may be packed.
void launchBlackwellForward(Host &host, attn::FusedOp op);

} // namespace fp8attn

#endif // FP8ATTN_LIB_CONVERSION_ATTNTOTILE_BLACKWELLFORWARD_H
