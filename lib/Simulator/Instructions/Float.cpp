//===- Float.cpp - Floating-point arithmetic ------------------------------===//
//
// Approximate instructions give the host's result, which is within the error
// that the ISA allows but need not have the hardware's last bits.
//
//===----------------------------------------------------------------------===//

#include "../Decoder.h"

using namespace fp8attn;
using namespace fp8attn::sim;

/// `T`, once for each element of a pack.
template <typename T, size_t>
using Repeat = T;

/// Takes the type and the common modifiers, and applies `compute` to each
/// element. f32 and f64 are the host's; 16-bit types are computed in double.
template <typename Compute, size_t... Operands>
static void mapFloats(Decoder &d, Compute compute,
                      std::index_sequence<Operands...>) {
  bool pairs = d.take("f32x2");
  Type type = pairs ? Type{Type::Float, 32, 2, &kF32} : d.takeType();
  Rounding rounding = d.takeRounding().value_or(Rounding::Nearest);
  bool ftz = d.take("ftz");
  if (type.isWide()) {
    d.map<double, Repeat<double, Operands>...>(compute);
    return d.setHostRounding(rounding);
  }

  bool sat = d.take("sat");
  if (type.format == &kF32) {
    auto single = [=](auto... codes) -> uint32_t {
      auto flush = [&](uint32_t code) { return ftz ? kF32.flush(code) : code; };
      float value = compute(llvm::bit_cast<float>(flush(codes))...);
      value = sat ? clampToUnit(value) : value;
      return std::isnan(value) ? 0x7FFFFFFF
                               : flush(llvm::bit_cast<uint32_t>(value));
    };
    // With a second type, all operands but the last have that one.
    auto narrow =
        d.takeOneOf<const FloatFormat *>({{"f16", &kF16}, {"bf16", &kBF16}});
    if (pairs || narrow)
      d.requireTarget(Target::Sm100a);
    if (pairs)
      d.map<uint64_t, Repeat<uint64_t, Operands>...>([=](auto... codes) {
        return single(codes...) | uint64_t(single((codes >> 32)...)) << 32;
      });
    else if (narrow)
      d.map<uint32_t, Repeat<uint32_t, Operands>...>([=](auto... codes) {
        return single(Operands + 1 == sizeof...(Operands)
                          ? codes
                          : kF32.encode((*narrow)->decode(codes))...);
      });
    else
      d.map<uint32_t, Repeat<uint32_t, Operands>...>(single);
    return d.setHostRounding(rounding);
  }

  if (type.bits != 16 || rounding != Rounding::Nearest)
    return d.fail("unsupported type or rounding");
  bool relu = d.take("relu");
  d.map<uint32_t, Repeat<uint32_t, Operands>...>([=](auto... codes) {
    const FloatFormat &format = *type.format;
    auto flush = [&](uint32_t code) { return ftz ? format.flush(code) : code; };
    uint32_t result = 0;
    for (unsigned shift = 0; shift < 16 * type.count; shift += 16) {
      double value = compute(format.decode(flush(codes >> shift))...);
      value = sat ? clampToUnit(value) : relu ? clampNegative(value) : value;
      result |= flush(format.encode(value)) << shift;
    }
    return result;
  });
}

template <size_t Arity, typename Compute>
static void mapFloats(Decoder &d, Compute compute) {
  mapFloats(d, compute, std::make_index_sequence<Arity>());
}

/// a * b + c for 16-bit operands, rounded to odd so that the rounding to 16
/// bits that follows is not a second one.
static double fuseToOdd(double a, double b, double c) {
  double product = a * b, sum = product + c;
  double rest = sum - product;
  double error = (product - (sum - rest)) + (c - rest);
  if (!std::isfinite(sum) || error == 0 || llvm::bit_cast<uint64_t>(sum) & 1)
    return sum;
  return std::nextafter(sum, error * std::numeric_limits<double>::infinity());
}

static void decodeFma(Decoder &d) {
  if (!d.has("f32x2") && d.peekType().bits == 16)
    return mapFloats<3>(
        d, [](double a, double b, double c) { return fuseToOdd(a, b, c); });
  mapFloats<3>(d, [](auto a, auto b, auto c) { return std::fma(a, b, c); });
}

static void decodeDiv(Decoder &d) {
  if (!d.take("approx")) {
    d.take("full");
    return mapFloats<2>(d, std::divides());
  }
  // The reciprocal of a divisor above 2^126 is flushed to zero.
  mapFloats<2>(d, []<typename T>(T a, T b) {
    return a * (std::abs(b) > 0x1p126 ? std::copysign(T(0), b) : 1 / b);
  });
}

/// -0 is below +0. A NaN loses, unless `.NaN` makes it win.
template <bool Maximum>
static void decodeExtremum(Decoder &d) {
  bool propagate = d.take("NaN"), magnitudes = d.take("abs");
  auto pick = [=]<typename T>(T a, T b) {
    a = magnitudes ? std::abs(a) : a;
    b = magnitudes ? std::abs(b) : b;
    bool below = a == b ? std::signbit(a) : a < b;
    T picked = below == Maximum ? b : a;
    picked = std::isnan(a) ? (propagate ? a : b) : picked;
    return std::isnan(b) ? (propagate ? b : a) : picked;
  };
  if (d.getOperandsLeft() == 4 && d.has("f32")) {
    d.requireTarget(Target::Sm100a);
    return mapFloats<3>(
        d, [=](auto a, auto b, auto c) { return pick(pick(a, b), c); });
  }
  if (magnitudes)
    d.require("xorsign");
  mapFloats<2>(d, [=]<typename T>(T a, T b) {
    T sign = std::signbit(a) != std::signbit(b) ? -1 : 1;
    return magnitudes ? std::copysign(pick(a, b), sign) : pick(a, b);
  });
}

static void decodeCopysign(Decoder &d) {
  if (d.take("f64"))
    return d.map<double, double, double>(
        [](double sign, double a) { return std::copysign(a, sign); });
  d.require("f32");
  d.map<float, float, float>(
      [](float sign, float a) { return std::copysign(a, sign); });
}

template <typename Compute>
static void decodeBinary(Decoder &d) {
  mapFloats<2>(d, Compute());
}

template <typename Compute>
static void mapFunction(Decoder &d, Compute compute) {
  d.take("approx");
  mapFloats<1>(d, compute);
}

void sim::addFloatInstructions(InstructionSet &set) {
  InstructionSet::Table &table = set.floating;
  table["add"] = decodeBinary<std::plus<>>;
  table["sub"] = decodeBinary<std::minus<>>;
  table["mul"] = decodeBinary<std::multiplies<>>;
  table["fma"] = table["mad"] = decodeFma;
  table["div"] = decodeDiv;
  table["min"] = decodeExtremum<false>;
  table["max"] = decodeExtremum<true>;
  table["copysign"] = decodeCopysign;
  table["neg"] = [](Decoder &d) { mapFloats<1>(d, std::negate()); };
  table["abs"] = [](Decoder &d) {
    mapFloats<1>(d, [](auto x) { return std::abs(x); });
  };
  table["rcp"] = [](Decoder &d) {
    mapFunction(d, [](auto x) { return 1 / x; });
  };
  table["sqrt"] = [](Decoder &d) {
    mapFunction(d, [](auto x) { return std::sqrt(x); });
  };
  table["rsqrt"] = [](Decoder &d) {
    mapFunction(d, [](auto x) { return 1 / std::sqrt(x); });
  };
  table["ex2"] = [](Decoder &d) {
    mapFunction(d, [](auto x) { return std::exp2(x); });
  };
  table["lg2"] = [](Decoder &d) {
    mapFunction(d, [](auto x) { return std::log2(x); });
  };
  table["tanh"] = [](Decoder &d) {
    mapFunction(d, [](auto x) { return std::tanh(x); });
  };
  table["sin"] = [](Decoder &d) {
    mapFunction(d, [](auto x) { return std::sin(x); });
  };
  table["cos"] = [](Decoder &d) {
    mapFunction(d, [](auto x) { return std::cos(x); });
  };
}
