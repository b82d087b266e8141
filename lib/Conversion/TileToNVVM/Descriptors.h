//===- Descriptors.h - How the tensor cores address a slot ------*- C++ -*-===//

#ifndef FP8ATTN_LIB_CONVERSION_TILETONVVM_DESCRIPTORS_H
#define FP8ATTN_LIB_CONVERSION_TILETONVVM_DESCRIPTORS_H

#include "Patterns.h"

namespace fp8attn::tile {

/// A matrix in shared memory that starts at an element of a slot.
struct SharedMatrix {
  SlotType type;
  /// The lowered slot.
  mlir::Value slot;
  /// The column counts bytes, and is null for 0.
  mlir::Value row, column;
  /// Whether the product sums along the rows.
  bool isTransposed = false;
};

/// WGMMA and tcgen05 differ only in this field of a descriptor.
enum class DescriptorVersion : uint32_t { Wgmma = 0, Tcgen05 = 1 };

/// The descriptor for the `step`th 32 bytes of the sum.
mlir::Value getDescriptor(NVVMBuilder &b, const SharedMatrix &matrix,
                          int64_t step, DescriptorVersion version);

/// With 64 rows, an instruction's registers alternate between a thread's two
/// rows, `run` at a time. Returns the row-major index of each.
llvm::SmallVector<int64_t> interleaveRows(int64_t count, int64_t run);

} // namespace fp8attn::tile

#endif // FP8ATTN_LIB_CONVERSION_TILETONVVM_DESCRIPTORS_H
