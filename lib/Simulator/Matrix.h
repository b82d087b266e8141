//===- Matrix.h - The operands of tensor-core instructions ------*- C++ -*-===//

#ifndef FP8ATTN_LIB_SIMULATOR_MATRIX_H
#define FP8ATTN_LIB_SIMULATOR_MATRIX_H

#include "Clock.h"
#include "TensorCore.h"

#include "llvm/ADT/ArrayRef.h"

namespace fp8attn::sim {

/// The bytes of one row of A or column of B.
using Line = std::array<uint8_t, kDepthBytes>;

/// How an instruction interprets A or B.
struct Matrix {
  const FloatFormat *format;
  bool negated = false;
  /// In shared memory, M or N is the contiguous axis rather than K.
  bool transposed = false;

  void decode(const Line &line, Factor *factors) const;
  /// Decodes `kProductRows` rows of A.
  void decode(const Line *rows, LeftOperand &left) const;
};

/// Where a matrix lies in shared memory.
class Descriptor {
public:
  /// Fails, and returns nothing, unless `bits` are valid on the warp's target.
  static std::optional<Descriptor> parse(Warp &warp, uint64_t bits);

  /// Reads the first `bytes` of `lines[first, first + count)` on behalf of one
  /// who knows `clock`. Returns false after a failure.
  bool read(Warp &warp, const Matrix &matrix, unsigned first, unsigned count,
            Event event, const Clock &clock, Line *lines,
            unsigned bytes = kDepthBytes) const;

private:
  uint32_t locate(uint32_t along, uint32_t across, bool transposed) const;

  uint32_t start, leading, stride, swizzleBytes;
};

} // namespace fp8attn::sim

#endif // FP8ATTN_LIB_SIMULATOR_MATRIX_H
