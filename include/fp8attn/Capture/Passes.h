//===- Passes.h - Finding attention in graphs -------------------*- C++ -*-===//

#ifndef FP8ATTN_CAPTURE_PASSES_H
#define FP8ATTN_CAPTURE_PASSES_H

#include "mlir/Pass/Pass.h"

namespace fp8attn::capture {

#define GEN_PASS_DECL
#define GEN_PASS_REGISTRATION
#include "fp8attn/Capture/Passes.h.inc"

} // namespace fp8attn::capture

#endif // FP8ATTN_CAPTURE_PASSES_H
