//===- Rebase.h - MX operands without block-scaled MMAs ---------*- C++ -*-===//
//
// An FP8 value has an exponent of its own, so MX blocks whose scales are close
// can share one without rounding. An `attn.fused` on MX operands becomes two:
// a fast one on operands that are rebased in this way, and its fallback on the
// original ones. Rebasing flags each sequence where it may lose something, and
// the fallback then overwrites that sequence's results.
//
//===----------------------------------------------------------------------===//

#ifndef FP8ATTN_LIB_CONVERSION_ATTNTOTILE_REBASE_H
#define FP8ATTN_LIB_CONVERSION_ATTNTOTILE_REBASE_H

#include "Scales.h"

namespace fp8attn {

/// The values of `mx` with a power-of-two scale for each block of `tokens`.
/// `flags` is null, or names those to raise where an element may move by more
/// than `tolerance` times the largest in its MX block.
attn::ScaledTensor rebase(mlir::ImplicitLocOpBuilder &b, attn::ScaledTensor mx,
                          attn::SequenceBounds bounds, int64_t tokens,
                          mlir::Attribute flags, double tolerance);

/// Makes `op` a fast one, and gives its fallback: a copy that follows it.
mlir::Operation *addFallback(mlir::Operation *op);
/// An operand of `fallback`, by ops that run only when that does.
attn::ScaledTensor guardOperand(mlir::Operation *fallback,
                                attn::ScaledTensor mx,
                                attn::SequenceBounds bounds, bool packs);

/// Makes `op` the fast one, if it has MX operands. V must be packed.
mlir::LogicalResult rebaseMXOperands(mlir::OpBuilder &builder,
                                     attn::FusedOp op);

/// The name of the flags that an op belongs to by raising them, or null: the
/// fast op, and the `attn.dequantize` that starts each of its rebasings.
mlir::Attribute getRaisedFlags(mlir::Operation *op);
/// The name of the flags that an op runs under, or null: the fallback, and the
/// ops that only it needs.
mlir::Attribute getGuard(mlir::Operation *op);

/// The op that `op` is the fallback of, if any.
mlir::Operation *getFastOp(mlir::Operation *op);

/// Gives the fast op its flags, all down.
void allocateFlags(Host &host, attn::AttentionOpInterface op);

/// Raises the sequence's flag among `flags` if the tile has a true element.
void raiseFlag(TileBuilder &b, Host &host, mlir::Attribute flags,
               const Sequence &sequence, mlir::Value isLossy);

/// Builds `body`, for flagged sequences only if `op` has a guard.
void buildGuarded(TileBuilder &b, Host &host, mlir::Operation *op,
                  const Sequence &sequence, llvm::function_ref<void()> body);

/// What `op` gives for the dequantized MX `data` and `scales`. Flags the
/// sequence if rebasing to this scale may exceed the tolerance.
mlir::Value buildRebasedScale(TileBuilder &b, Host &host,
                              const TileOrigin &origin, attn::ComputeScaleOp op,
                              mlir::Value data, mlir::Value scales);

} // namespace fp8attn

#endif // FP8ATTN_LIB_CONVERSION_ATTNTOTILE_REBASE_H
