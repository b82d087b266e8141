//===- Convert.cpp - Conversions ------------------------------------------===//

#include "../Decoder.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/Support/MathExtras.h"

using namespace fp8attn;
using namespace fp8attn::sim;

static double roundToIntegral(double x, Rounding rounding) {
  switch (rounding) {
  case Rounding::Nearest:
    return std::nearbyint(x);
  case Rounding::Zero:
    return std::trunc(x);
  case Rounding::Down:
    return std::floor(x);
  case Rounding::Up:
    return std::ceil(x);
  }
  llvm_unreachable("unknown rounding");
}

namespace {

/// Converts one element. Floating-point values pass through a double.
struct Conversion {
  explicit Conversion(Decoder &d)
      : to(d.takeType()), from(d.takeType()),
        rounding(d.takeRounding().value_or(Rounding::Nearest)),
        integral(d.takeOneOf<Rounding>({{"rni", Rounding::Nearest},
                                        {"rzi", Rounding::Zero},
                                        {"rmi", Rounding::Down},
                                        {"rpi", Rounding::Up}})),
        ftz(d.take("ftz")), sat(d.take("sat")), relu(d.take("relu")),
        satfinite(d.take("satfinite")) {
    if (to.kind == Type::Float && to.bits == 8 && !satfinite)
      d.fail("a conversion to FP8 needs '.satfinite'");
    if (to.kind != Type::Float && from.kind == Type::Float && !integral)
      d.fail("a conversion to an integer needs a rounding such as '.rzi'");
    if (to.kind == Type::Float && to.isWide() && rounding != Rounding::Nearest)
      d.fail("unsupported rounding");
  }

  __int128 readInteger(uint64_t bits) const {
    bits = from.extend(bits);
    return from.kind == Type::Signed ? __int128(int64_t(bits)) : __int128(bits);
  }

  uint64_t clampInteger(__int128 value) const {
    if (to.kind == Type::Signed)
      return std::clamp<__int128>(value, llvm::minIntN(to.bits),
                                  llvm::maxIntN(to.bits));
    return std::clamp<__int128>(value, 0, llvm::maxUIntN(to.bits));
  }

  double readFloat(uint64_t bits) const {
    double value = from.decodeFloat(bits, ftz && from.format == &kF32);
    return integral ? roundToIntegral(value, *integral) : value;
  }

  uint64_t writeFloat(double value) const {
    value = sat ? clampToUnit(value) : relu ? clampNegative(value) : value;
    if (!to.format)
      return llvm::bit_cast<uint64_t>(value);
    uint32_t code = to.format->encode(value, rounding, satfinite);
    return ftz && to.format == &kF32 ? kF32.flush(code) : code;
  }

  uint64_t floatToFloat(uint64_t bits) const {
    return writeFloat(readFloat(bits));
  }

  uint64_t floatToInteger(uint64_t bits) const {
    double value = readFloat(bits);
    if (std::isnan(value))
      return to.isWide() || from.isWide()
                 ? to.extend(uint64_t(1) << (to.bits - 1))
                 : 0;
    return clampInteger(__int128(std::clamp(value, -0x1p65, 0x1p65)));
  }

  uint64_t integerToFloat(uint64_t bits) const {
    __int128 value = readInteger(bits);
    uint64_t magnitude = value < 0 ? -value : value;
    // Bits that a double cannot hold become a sticky bit: only one rounding.
    if (to.format && magnitude >> 53 && magnitude & 0x7FF)
      magnitude = (magnitude & ~uint64_t(0x7FF)) | 0x800;
    return writeFloat(value < 0 ? -double(magnitude) : double(magnitude));
  }

  uint64_t integerToInteger(uint64_t bits) const {
    return sat ? clampInteger(readInteger(bits)) : to.extend(from.extend(bits));
  }

  Type to, from;
  Rounding rounding;
  std::optional<Rounding> integral;
  bool ftz, sat, relu, satfinite;
};

} // namespace

template <uint64_t (Conversion::*Convert)(uint64_t) const>
static void defineConversion(Decoder &d, const Conversion &conversion) {
  const Type &to = conversion.to, &from = conversion.from;
  Register result = d.resultAtLeast(d.next(), to);
  // Of two scalar sources, the first becomes the upper element.
  std::array<Register, 2> sources;
  sources[0] = sources[1] = d.sourceAtLeast(d.next(), from);
  if (to.count > from.count)
    sources[0] = d.sourceAtLeast(d.next(), from);
  d.define([=](Warp &warp, Mask active) {
    Lanes<uint64_t> values = {};
    for (unsigned element = 0; element < to.count; ++element) {
      unsigned shift = from.count == 2 ? element * from.bits : 0;
      for (auto [value, bits] :
           llvm::zip(values, warp.readBits(sources[element])))
        value |= (conversion.*Convert)(bits >> shift) << element * to.bits;
    }
    warp.writeBits(result, values, active);
    return Step::Done;
  });
}

/// The code of a power of two near the magnitude of an f32.
static uint32_t encodeUE8M0(uint32_t bits, bool up, bool saturate) {
  constexpr uint32_t kInfinity = 0x7F800000, kLeast = 0x00400000;
  uint32_t magnitude = bits & 0x7FFFFFFF;
  if (magnitude > kInfinity)
    return 0xFF;
  uint32_t code =
      (magnitude >> 23) + (up && magnitude > kLeast && magnitude << 9);
  return std::min(code, saturate ? 0xFEU : 0xFFU);
}

static void decodeUE8M0(Decoder &d) {
  d.requireTarget(Target::Sm100a);
  d.require("ue8m0x2");
  if (d.take("rn")) {
    d.require("bf16x2");
    return d.map<uint32_t, uint32_t>([](uint32_t codes) {
      auto widen = [](uint8_t code) -> uint32_t {
        return code == 0xFF ? 0x7FFF : code ? code << 7 : 0x40;
      };
      return widen(codes >> 8) << 16 | widen(codes);
    });
  }
  bool up = d.requireOneOf<bool>({{"rz", false}, {"rp", true}});
  auto narrow = [up, saturate = d.take("satfinite")](uint32_t high,
                                                     uint32_t low) {
    return encodeUE8M0(high, up, saturate) << 8 |
           encodeUE8M0(low, up, saturate);
  };
  if (d.take("bf16x2"))
    return d.map<uint32_t, uint32_t>(
        [=](uint32_t pair) { return narrow(pair & 0xFFFF0000, pair << 16); });
  d.require("f32");
  d.map<uint32_t, uint32_t, uint32_t>(narrow);
}

/// Shifts two clamped integers into the last operand, from below.
static void decodePack(Decoder &d) {
  for (const char *modifier : {"sat", "u8", "s32", "b32"})
    d.require(modifier);
  d.map<uint32_t, int32_t, int32_t, uint32_t>([](int32_t high, int32_t low,
                                                 uint32_t word) {
    return word << 16 | std::clamp(high, 0, 255) << 8 | std::clamp(low, 0, 255);
  });
}

static void decodeCvt(Decoder &d) {
  if (d.take("pack"))
    return decodePack(d);
  if (d.has("ue8m0x2"))
    return decodeUE8M0(d);
  Conversion conversion(d);
  bool toFloat = conversion.to.kind == Type::Float;
  if (conversion.from.kind == Type::Float)
    toFloat ? defineConversion<&Conversion::floatToFloat>(d, conversion)
            : defineConversion<&Conversion::floatToInteger>(d, conversion);
  else
    toFloat ? defineConversion<&Conversion::integerToFloat>(d, conversion)
            : defineConversion<&Conversion::integerToInteger>(d, conversion);
}

static void decodeCvta(Decoder &d) {
  bool fromGeneric = d.take("to");
  uint64_t window = getWindow(d.takeSpace());
  d.require("u64");
  d.map<uint64_t, uint64_t>([=](uint64_t address) {
    return fromGeneric ? address - window : address + window;
  });
}

void sim::addConvertInstructions(InstructionSet &set) {
  set.general["cvt"] = decodeCvt;
  set.general["cvta"] = decodeCvta;
}
