//===- Derivative.h - The derivative of a score region ----------*- C++ -*-===//

#ifndef FP8ATTN_DIALECT_ATTN_IR_DERIVATIVE_H
#define FP8ATTN_DIALECT_ATTN_IR_DERIVATIVE_H

#include "mlir/IR/Block.h"

#include <memory>

namespace fp8attn::attn {

/// A block with the arguments of a score region, which yields the derivative of
/// its logit with respect to the score. Reports an error at an op that has no
/// derivative, and returns null.
std::unique_ptr<mlir::Block> differentiateScore(mlir::Block &score);

} // namespace fp8attn::attn

#endif // FP8ATTN_DIALECT_ATTN_IR_DERIVATIVE_H
