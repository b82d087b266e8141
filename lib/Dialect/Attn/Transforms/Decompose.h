//===- Decompose.h - attn ops in upstream dialects --------------*- C++ -*-===//
//
// Each function builds what the op of its name computes. Floating-point results
// are f32, and their static sizes follow from the operands; the pass converts
// them to the types that the op states.
//
//===----------------------------------------------------------------------===//

#ifndef FP8ATTN_LIB_DIALECT_ATTN_TRANSFORMS_DECOMPOSE_H
#define FP8ATTN_LIB_DIALECT_ATTN_TRANSFORMS_DECOMPOSE_H

#include "LinalgBuilder.h"
#include "fp8attn/Dialect/Attn/IR/Attn.h"

namespace fp8attn::attn {

mlir::Value buildQuantize(LinalgBuilder &b, mlir::Value input,
                          mlir::Value scale, BlocksAttr blocks,
                          mlir::Type fp8Type, bool strict = false,
                          SequenceBounds bounds = {});

mlir::Value buildDequantize(LinalgBuilder &b, mlir::Value input,
                            mlir::Value scale, BlocksAttr blocks,
                            SequenceBounds bounds = {});

mlir::Value buildAmax(LinalgBuilder &b, mlir::Value input, BlocksAttr blocks,
                      SequenceBounds bounds);
mlir::Value buildComputeScale(LinalgBuilder &b, ComputeScaleOp op);
mlir::Value buildPack(LinalgBuilder &b, mlir::Value input,
                      SequenceBounds bounds);

/// The inverse of buildPack, for data with the tokens of `model`.
mlir::Value buildUnpack(LinalgBuilder &b, mlir::Value packed, mlir::Value model,
                        int64_t channels, SequenceBounds bounds);

mlir::Value buildSwizzle(LinalgBuilder &b, SwizzleScalesOp op);
mlir::Value buildUnswizzle(LinalgBuilder &b, UnswizzleScalesOp op);

mlir::Value buildKeyMean(LinalgBuilder &b, mlir::Value keys,
                         SequenceBounds bounds);

/// Adds `sign * mean` to the keys: -1 centers them, and 1 undoes that.
mlir::Value buildShift(LinalgBuilder &b, mlir::Value keys, mlir::Value mean,
                       double sign, SequenceBounds bounds);

mlir::Value buildRotate(LinalgBuilder &b, RotateOp op);

llvm::SmallVector<mlir::Value> buildAttention(LinalgBuilder &b, SdpaOp op);
llvm::SmallVector<mlir::Value> buildAttention(LinalgBuilder &b, FusedOp op);
llvm::SmallVector<mlir::Value> buildGradients(LinalgBuilder &b,
                                              GradientOpInterface op);

/// A cache as [B, H, keys that the table holds, D].
mlir::Value buildGatherPages(LinalgBuilder &b, mlir::Value cache,
                             mlir::Value table);
mlir::Value buildAppend(LinalgBuilder &b, AppendOp op);
/// An `attn.split_keys` that gives each sequence one part.
mlir::Value buildSingleParts(LinalgBuilder &b, mlir::Value lengths);
llvm::SmallVector<mlir::Value> buildMerge(LinalgBuilder &b, MergeOp op);

} // namespace fp8attn::attn

#endif // FP8ATTN_LIB_DIALECT_ATTN_TRANSFORMS_DECOMPOSE_H
