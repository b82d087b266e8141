//===- Passes.h - Passes on a host's module ---------------------*- C++ -*-===//

#ifndef FP8ATTN_EMBED_PASSES_H
#define FP8ATTN_EMBED_PASSES_H

#include "mlir/IR/BuiltinOps.h"
#include "mlir/Pass/Pass.h"
#include "mlir/Pass/PassManager.h"

namespace fp8attn {

/// Marks a program, and names it on the declaration that the host calls.
constexpr llvm::StringLiteral kProgramAttrName = "attn.program";

#define GEN_PASS_DECL
#define GEN_PASS_REGISTRATION
#include "fp8attn/Embed/Passes.h.inc"

} // namespace fp8attn

#endif // FP8ATTN_EMBED_PASSES_H
