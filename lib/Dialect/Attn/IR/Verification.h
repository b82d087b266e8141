//===- Verification.h - Checks that several attn ops share ------*- C++ -*-===//

#ifndef FP8ATTN_LIB_DIALECT_ATTN_IR_VERIFICATION_H
#define FP8ATTN_LIB_DIALECT_ATTN_IR_VERIFICATION_H

#include "fp8attn/Dialect/Attn/IR/Attn.h"

namespace fp8attn::attn {

/// A shape as errors spell it: "[?, 8, 64]".
std::string formatShape(llvm::ArrayRef<int64_t> shape);

/// Checks that `tensor`, if there is one, can have the shape `expected`.
/// `reason` says where that shape comes from, and `rule` is the constraint.
mlir::LogicalResult verifyShape(mlir::Operation *op, const llvm::Twine &name,
                                TensorValue tensor,
                                llvm::ArrayRef<int64_t> expected,
                                const llvm::Twine &reason,
                                llvm::StringRef rule);

/// Checks that `offsets` has an entry, and that the batch size is 1.
mlir::LogicalResult verifyOffsets(mlir::Operation *op, TensorValue offsets,
                                  int64_t batch, llvm::StringRef rule);

/// Checks the shape of a mean of keys.
mlir::LogicalResult verifyMeanShape(mlir::Operation *op, llvm::StringRef name,
                                    TensorValue mean,
                                    llvm::ArrayRef<int64_t> keyShape,
                                    SequenceBounds bounds,
                                    llvm::StringRef rule);

/// Checks (Q1).
mlir::LogicalResult verifyScaleShape(mlir::Operation *op,
                                     const llvm::Twine &name, TensorValue scale,
                                     BlocksAttr blocks,
                                     llvm::ArrayRef<int64_t> dataShape,
                                     SequenceBounds bounds);

/// Checks the shape that (P2) asks for.
mlir::LogicalResult verifyPackedShape(mlir::Operation *op, llvm::StringRef name,
                                      TensorValue packed,
                                      llvm::ArrayRef<int64_t> logicalShape,
                                      SequenceBounds bounds);

/// Checks (G1) to (G4).
mlir::LogicalResult verifyPaging(FusedOp op);

/// Checks (A1) to (A10), and (A13).
mlir::LogicalResult verifyAttention(AttentionOpInterface op);
/// Checks (A11) and (A12).
mlir::LogicalResult verifyScoreRegion(AttentionOpInterface op);

} // namespace fp8attn::attn

#endif // FP8ATTN_LIB_DIALECT_ATTN_IR_VERIFICATION_H
