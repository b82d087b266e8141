//===- Kernels.h - attn ops on host tensors ---------------------*- C++ -*-===//
//
// These functions trust the shapes, which the evaluator has verified.
//
//===----------------------------------------------------------------------===//

#ifndef FP8ATTN_LIB_DIALECT_ATTN_EVALUATOR_KERNELS_H
#define FP8ATTN_LIB_DIALECT_ATTN_EVALUATOR_KERNELS_H

#include "Scalars.h"
#include "Sequences.h"

namespace fp8attn::attn {

inline HostTensor getFilled(llvm::ArrayRef<int64_t> shape, double value = 0) {
  return {llvm::to_vector(shape),
          std::vector<double>(mlir::ShapedType::getNumElements(shape), value)};
}

/// Visits each index of `shape` with its row-major position.
template <typename Visit>
void forEachIndex(llvm::ArrayRef<int64_t> shape, Visit visit) {
  llvm::SmallVector<int64_t> index(shape.size());
  int64_t count = mlir::ShapedType::getNumElements(shape);
  for (int64_t position = 0; position < count; ++position) {
    visit(llvm::ArrayRef(index), position);
    for (size_t axis = shape.size(); axis-- && ++index[axis] == shape[axis];)
      index[axis] = 0;
  }
}

/// The row-major position of `index`. An axis of size 1 broadcasts.
inline int64_t getPosition(llvm::ArrayRef<int64_t> shape,
                           llvm::ArrayRef<int64_t> index) {
  int64_t position = 0;
  for (size_t axis = 0; axis < shape.size(); ++axis)
    if (shape[axis] != 1)
      position = position * shape[axis] + index[axis];
  return position;
}

/// `attn.quantize` on one element.
inline double quantize(double value, double scale, const FloatFormat &format) {
  return format.saturate(static_cast<float>(value) / static_cast<float>(scale));
}

HostTensor quantize(const HostTensor &input, const HostSequences &sequences,
                    const HostTensor &scale, BlocksAttr blocks,
                    mlir::Type fp8Type, bool strict = false);

/// The products are exact: they are not rounded to f32.
HostTensor dequantize(const HostTensor &input, const HostSequences &sequences,
                      const HostTensor &scale, BlocksAttr blocks);

HostTensor computeAmax(const HostTensor &input, const HostSequences &sequences,
                       BlocksAttr blocks);
HostTensor computeScale(const HostTensor &input, const HostSequences &sequences,
                        ComputeScaleOp op);
HostTensor pack(const HostTensor &input, const HostSequences &sequences);
HostTensor unpack(const HostTensor &packed, const HostSequences &sequences,
                  llvm::ArrayRef<int64_t> shape);
HostTensor swizzle(const HostTensor &scale, BlocksAttr blocks);
HostTensor unswizzle(const HostTensor &swizzled, BlocksAttr blocks,
                     llvm::ArrayRef<int64_t> shape);
HostTensor computeKeyMean(const HostTensor &keys,
                          const HostSequences &sequences);

/// Adds `sign * mean` to the keys, without rounding to f32.
HostTensor shift(const HostTensor &keys, const HostSequences &sequences,
                 const HostTensor &mean, double sign);

HostTensor rotate(const HostTensor &input, const HostSequences &sequences,
                  int64_t group);

mlir::FailureOr<std::vector<HostTensor>>
computeAttention(AttentionOpInterface op, const Environment &environment);

/// A cache as [B, H, keys that the table holds, D].
HostTensor gatherPages(const HostTensor &cache, const HostTensor &table);
HostTensor computeAppend(AppendOp op, const Environment &environment);
/// An `attn.split_keys` that gives each sequence one part.
HostTensor getSingleParts(int64_t batches);
/// `shape` is that of the output.
std::vector<HostTensor> computeMerge(MergeOp op, const Environment &environment,
                                     llvm::ArrayRef<int64_t> shape);

} // namespace fp8attn::attn

#endif // FP8ATTN_LIB_DIALECT_ATTN_EVALUATOR_KERNELS_H
