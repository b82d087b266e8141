//===- HopperForward.h - The schedule of attn.fused on sm_90a ---*- C++ -*-===//

#ifndef FP8ATTN_LIB_CONVERSION_ATTNTOTILE_HOPPERFORWARD_H
#define FP8ATTN_LIB_CONVERSION_ATTNTOTILE_HOPPERFORWARD_H

#include "Stages.h"

#include "fp8attn/Conversion/Passes.h"
#include "fp8attn/Dialect/Attn/IR/Attn.h"

namespace fp8attn {

/// V must be packed, and the rows of Q and K aligned for TMA.
void launchHopperForward(Host &host, attn::FusedOp op,
                         const AttentionJobs &jobs,
                         const AttnToTilePassOptions &options);

} // namespace fp8attn

#endif // FP8ATTN_LIB_CONVERSION_ATTNTOTILE_HOPPERFORWARD_H
