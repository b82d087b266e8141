//===- TensorCore.h - The arithmetic of a matrix instruction ----*- C++ -*-===//
//
// One instruction aligns its exact products and the accumulator to the largest
// exponent among them, truncates each, adds them exactly and shortens the sum.
// A product's exponent is the sum of its factors', without normalisation. The
// model is that of MMA-Sim (arXiv 2511.10909), which was fitted to hardware.
//
//===----------------------------------------------------------------------===//

#ifndef FP8ATTN_LIB_SIMULATOR_TENSORCORE_H
#define FP8ATTN_LIB_SIMULATOR_TENSORCORE_H

#include "FloatFormat.h"
#include "Kernel.h"

#include <array>
#include <span>

namespace fp8attn::sim {

constexpr unsigned kProductRows = 64;
/// Each row of A and column of B has this many bytes in one instruction.
constexpr unsigned kDepthBytes = 32;

/// An element of A or B.
struct Factor {
  /// So low that a product with it never has the largest exponent.
  static constexpr int16_t kZeroExponent = -1000;
  /// So high that a product with it, even by zero, is recognised.
  static constexpr int16_t kNonFiniteExponent = 4000;

  float value;
  int16_t exponent;
};

/// The factor for every code of `format`, which has 8 or 16 bits.
std::span<const Factor> getFactors(const FloatFormat &format);

template <typename T>
using Column = std::array<T, kProductRows>;

/// A, by columns. Only the first `depth` are used.
struct LeftOperand {
  unsigned depth;
  alignas(64) std::array<Column<float>, kDepthBytes> values;
  alignas(64) std::array<Column<int16_t>, kDepthBytes> exponents;
  /// The exponent of each row's block scale; `kNonFiniteExponent` for NaN.
  alignas(64) Column<int16_t> scales = {};
};

/// `d += a * b` for one column `b`, whose block scale has the exponent `scale`.
/// The terms keep 25 fraction bits and an f32 `result` is truncated to 23, but
/// with FP8 factors on sm_90a both keep 13. An f16 `result` is rounded to
/// nearest, and overflows when the caller encodes it.
void accumulate(Target target, const LeftOperand &a, const Factor *b,
                int16_t scale, const FloatFormat &result, Column<float> &d);

} // namespace fp8attn::sim

#endif // FP8ATTN_LIB_SIMULATOR_TENSORCORE_H
