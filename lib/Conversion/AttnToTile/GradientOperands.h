//===- GradientOperands.h - What the gradient kernels take ------*- C++ -*-===//

#ifndef FP8ATTN_LIB_CONVERSION_ATTNTOTILE_GRADIENTOPERANDS_H
#define FP8ATTN_LIB_CONVERSION_ATTNTOTILE_GRADIENTOPERANDS_H

#include "QuantizeKernel.h"

#include "fp8attn/Dialect/Attn/IR/Attn.h"

namespace fp8attn {

/// Gives Q, K and V one scale for each tile of tokens, and the op the packed Q
/// and K that its results need. If all operands are MXFP8, the op also gets a
/// fallback on the original ones; see Rebase.h.
void prepareOperands(attn::FusedGradOp op);

/// How far rebasing may move an element, as a share of the largest in its MX
/// block. Rounding to E4M3 has moved that one by up to 2^-4.
constexpr double kGradientTolerance = 0x1p-7;

/// Whether anything reads the gradient of Q, K or V.
bool isWanted(attn::FusedGradOp op, attn::Role role);

/// The ops that quantize the output's gradient, if `GradientTerms` can run
/// them itself. Otherwise none.
Job getGradientQuantizer(attn::FusedGradOp op);

/// Checks the operands, and records the sizes of the results.
void inferGradientSizes(Host &host, attn::FusedGradOp op);

/// The gradient of Q, K or V.
inline attn::TensorValue getGradient(attn::FusedGradOp op, attn::Role role) {
  return llvm::cast<attn::TensorValue>(op.getResult(llvm::to_underlying(role)));
}

} // namespace fp8attn

#endif // FP8ATTN_LIB_CONVERSION_ATTNTOTILE_GRADIENTOPERANDS_H
