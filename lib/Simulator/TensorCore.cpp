//===- TensorCore.cpp - The arithmetic of a matrix instruction ------------===//

#include "TensorCore.h"

#include "llvm/Support/Compiler.h"

#include <vector>

using namespace fp8attn;
using namespace fp8attn::sim;

// Most of a simulation is spent here, so the loader picks the widest vectors.
#ifdef __x86_64__
#define FOR_EACH_VECTOR_WIDTH                                                  \
  [[gnu::target_clones("arch=x86-64-v4", "arch=x86-64-v3", "default")]]
#else
#define FOR_EACH_VECTOR_WIDTH
#endif

template <const FloatFormat &Format>
static std::span<const Factor> tabulate() {
  static const std::vector<Factor> table = [] {
    std::vector<Factor> factors;
    for (uint32_t code = 0; code < 1U << Format.bits; ++code) {
      double value = Format.decode(code);
      int exponent = value == 0 ? Factor::kZeroExponent
                     : !std::isfinite(value)
                         ? Factor::kNonFiniteExponent
                         : std::max(exponentOf(value), Format.minExponent);
      factors.push_back({float(value), int16_t(exponent)});
    }
    return factors;
  }();
  return table;
}

std::span<const Factor> sim::getFactors(const FloatFormat &format) {
  if (&format == &kE4M3)
    return tabulate<kE4M3>();
  if (&format == &kE5M2)
    return tabulate<kE5M2>();
  return &format == &kF16 ? tabulate<kF16>() : tabulate<kBF16>();
}

/// `Real` holds any product exactly. Each loop over the rows becomes a few
/// vector instructions.
template <typename Real, int TermBits, int F32Bits>
LLVM_ATTRIBUTE_ALWAYS_INLINE static void
accumulateAs(const LeftOperand &a, const Factor *b, int16_t columnScale,
             const FloatFormat &result, Column<float> &d) {
  const int minExponent = result.minExponent;
  constexpr int kMaxFiniteExponent = 4 * 127;
  // An aligned product is below 4 * 2^25, so this many fit in 32 bits.
  constexpr unsigned kRun = 16;

  Column<int16_t> top;
  top.fill(2 * Factor::kZeroExponent);
  for (unsigned k = 0; k < a.depth; ++k)
    for (unsigned row = 0; row < kProductRows; ++row)
      top[row] =
          std::max(top[row], int16_t(a.exponents[k][row] + b[k].exponent));
  Column<int16_t> shift;
  for (unsigned row = 0; row < kProductRows; ++row) {
    shift[row] = int16_t(a.scales[row] + columnScale);
    int exponent = int(llvm::bit_cast<uint32_t>(d[row]) >> 23 & 0xFF) - 127;
    top[row] = std::max(top[row] + shift[row],
                        exponent == 128 ? Factor::kNonFiniteExponent
                        : d[row] == 0   ? kF32.minExponent
                                        : std::max(exponent, minExponent));
  }

  // Infinities and NaNs follow IEEE 754. The loops below compute garbage for
  // their rows, which is dropped.
  int16_t highest = 0;
  for (int16_t exponent : top)
    highest = std::max(highest, exponent);
  for (unsigned row = 0; highest > kMaxFiniteExponent && row < kProductRows;
       ++row) {
    if (top[row] <= kMaxFiniteExponent)
      continue;
    double sum = 0;
    for (unsigned k = 0; k < a.depth; ++k)
      sum += double(a.values[k][row]) * b[k].value;
    sum *= shift[row] > kMaxFiniteExponent
               ? std::numeric_limits<double>::quiet_NaN()
               : powerOfTwo(shift[row]);
    d[row] = llvm::bit_cast<float>(kF32.encode(sum + d[row]));
  }

  Column<Real> scale;
  Column<double> sum;
  for (unsigned row = 0; row < kProductRows; ++row) {
    sum[row] = int32_t(d[row] * powerOfTwo(TermBits - top[row]));
    // The scale exceeds a float only if every FP8 product is zero.
    scale[row] = std::min<double>(powerOfTwo(TermBits - top[row] + shift[row]),
                                  std::numeric_limits<Real>::max());
  }
  for (unsigned first = 0; first < a.depth; first += kRun) {
    Column<uint32_t> run = {};
    for (unsigned k = first; k < first + kRun; ++k)
      for (unsigned row = 0; row < kProductRows; ++row)
        run[row] +=
            int32_t(Real(a.values[k][row]) * Real(b[k].value) * scale[row]);
    for (unsigned row = 0; row < kProductRows; ++row)
      sum[row] += int32_t(run[row]);
  }

  const bool rounds = &result == &kF16;
  const int fractionBits = rounds ? kF16.fractionBits : F32Bits;
  for (unsigned row = 0; row < kProductRows; ++row) {
    double total = sum[row] * powerOfTwo(top[row] - TermBits);
    int unit = std::max(exponentOf(total), minExponent) - fractionBits;
    double units = total * powerOfTwo(-unit);
    double kept =
        int32_t(rounds ? roundToEven(units) : units) * powerOfTwo(unit);
    d[row] = top[row] > kMaxFiniteExponent ? d[row] : float(kept);
  }
}

FOR_EACH_VECTOR_WIDTH
static void accumulateClones(Target target, const LeftOperand &a,
                             const Factor *b, int16_t scale,
                             const FloatFormat &result, Column<float> &d) {
  if (a.depth != kDepthBytes)
    accumulateAs<double, 25, 23>(a, b, scale, result, d);
  else if (target == Target::Sm90a)
    accumulateAs<float, 13, 13>(a, b, scale, result, d);
  else
    accumulateAs<float, 25, 23>(a, b, scale, result, d);
}

void sim::accumulate(Target target, const LeftOperand &a, const Factor *b,
                     int16_t scale, const FloatFormat &result,
                     Column<float> &d) {
  accumulateClones(target, a, b, scale, result, d);
}
