//===- Tcgen05Mma.cpp - Blackwell's products ------------------------------===//

#include "../Block.h"
#include "../Decoder.h"
#include "../Matrix.h"

#include "llvm/Support/FormatVariadic.h"

#include <cstring>

using namespace fp8attn;
using namespace fp8attn::sim;
using llvm::formatv;
using Location = TensorMemory::Location;

static constexpr unsigned kMaxRows = 128, kMaxColumns = 256;
static constexpr unsigned kBandLanes = TensorMemory::kBandLanes;

namespace {

enum class Kind { F16, F8, ScaledF8 };

/// The instruction descriptor.
struct Form {
  Form(Kind kind, uint32_t bits);
  /// Returns the rule that it breaks, or null.
  const char *verify(Kind kind, uint32_t bits, bool sharedA) const;

  Matrix a, b;
  const FloatFormat *result;
  unsigned rows, columns;
  /// Which byte of its word each scale is.
  unsigned scaleByteA, scaleByteB;
};

struct Operands {
  Kind kind;
  Address result;
  /// A is in tensor memory if `descriptorA` is absent.
  Address a;
  std::optional<Register> descriptorA;
  Register descriptorB, form;
  Address scalesA, scalesB;
  Predicate accumulate;
};

/// One execution of the instruction. Each step returns false after a failure.
class Product {
public:
  Product(Warp &warp, unsigned thread, const Operands &operands, Form form,
          Event event)
      : warp(warp), memory(warp.block.tensorMemory), thread(thread),
        operands(operands), form(form), corner(locate(operands.result)),
        use{TensorMemory::Use::Product, event,
            uint64_t(corner.lane << 16 | corner.column) << 32 |
                form.rows << 16 | form.columns} {}

  bool execute();

private:
  Location locate(const Address &address) const {
    return Location(warp.readLane(address.base, thread) + address.offset);
  }
  /// 64 rows take half of each group of 32 lanes.
  unsigned getLane(unsigned row) const {
    return form.rows == kMaxRows
               ? row
               : row / kBandLanes * kWarpSize + row % kBandLanes + corner.lane;
  }
  uint8_t getBands() const {
    return form.rows == kMaxRows ? TensorMemory::kAllBands
                                 : 0x55 << corner.lane / kBandLanes;
  }

  bool readShared(Register descriptor, const Matrix &matrix, unsigned count,
                  Line *lines);
  bool readTensorA();
  bool readScales(const Address &address, unsigned byte, unsigned count,
                  int16_t *exponents);
  void multiply();

  Warp &warp;
  TensorMemory &memory;
  const unsigned thread;
  const Operands &operands;
  const Form form;
  const Location corner;
  const TensorMemory::Use use;

  std::array<Line, kMaxRows> rows;
  std::array<Line, kMaxColumns> columns;
  std::array<int16_t, kMaxRows> rowScales = {};
  std::array<int16_t, kMaxColumns> columnScales = {};
};

} // namespace

Form::Form(Kind kind, uint32_t bits)
    : rows((bits >> 24 & 31) * 16), columns((bits >> 17 & 63) * 8),
      scaleByteA(bits >> 29 & 3), scaleByteB(bits >> 4 & 3) {
  auto choose = [](uint32_t code, const FloatFormat &zero,
                   const FloatFormat &one) {
    return code == 0 ? &zero : code == 1 ? &one : nullptr;
  };
  auto getMatrix = [&](unsigned index) {
    uint32_t type = bits >> (7 + 3 * index) & 7;
    return Matrix{kind == Kind::F16 ? choose(type, kF16, kBF16)
                                    : choose(type, kE4M3, kE5M2),
                  bool(bits >> (13 + index) & 1),
                  bool(bits >> (15 + index) & 1)};
  };
  a = getMatrix(0);
  b = getMatrix(1);
  result = kind == Kind::ScaledF8 ? &kF32 : choose(bits >> 4 & 3, kF16, kF32);
}

const char *Form::verify(Kind kind, uint32_t bits, bool sharedA) const {
  bool scaled = kind == Kind::ScaledF8;
  if (bits & (scaled ? 0x8000004F : 0xE080004F))
    return "sparsity, saturation, shift and the reserved bits must be 0";
  if (scaled && !(bits >> 23 & 1))
    return "the scales must be UE8M0";
  if (!a.format || !b.format || !result)
    return "a type is invalid or not simulated";
  if (kind == Kind::F16 &&
      (a.format != b.format || (a.format == &kBF16 && result == &kF16)))
    return "16-bit factors must have one type, and bf16 needs f32 sums";
  if (rows != kMaxRows && (scaled || rows != kProductRows))
    return "M must be 128, or 64 without block scales";
  if (!columns || columns > kMaxColumns)
    return "N must be from 8 to 256";
  if (columns % 16 &&
      ((b.transposed && kind != Kind::F16) || (!sharedA && rows == kMaxRows)))
    return "N must be a multiple of 16 with an N-major FP8 B, or with 128 rows "
           "of A in tensor memory";
  if (a.transposed && !sharedA)
    return "A in tensor memory must be K-major";
  return nullptr;
}

bool Product::readShared(Register descriptor, const Matrix &matrix,
                         unsigned count, Line *lines) {
  std::optional<Descriptor> parsed =
      Descriptor::parse(warp, warp.read<uint64_t>(descriptor)[thread]);
  return parsed &&
         parsed->read(warp, matrix, 0, count, use.event, warp.clock, lines);
}

/// A row lies in the lane of its results, with the lowest k in the low byte.
bool Product::readTensorA() {
  Location from = locate(operands.a);
  if (from.lane != corner.lane) {
    warp.fail(formatv("A starts at lane {0}, but the accumulator at lane {1}",
                      from.lane, corner.lane));
    return false;
  }
  if (from.column < corner.column + form.columns &&
      corner.column < from.column + kDepthBytes / 4) {
    warp.fail("A overlaps the accumulator");
    return false;
  }
  if (!memory.read(warp, use, {getBands(), from.column, kDepthBytes / 4}))
    return false;
  for (unsigned row = 0; row < form.rows; ++row)
    for (unsigned at = 0; at < kDepthBytes; at += 4)
      std::memcpy(&rows[row][at], memory.at(getLane(row), from.column + at / 4),
                  4);
  return true;
}

/// Scale i is in column i / 32, at lane i % 32 of every group of 32 lanes.
bool Product::readScales(const Address &address, unsigned byte, unsigned count,
                         int16_t *exponents) {
  Location from = locate(address);
  uint32_t width = llvm::divideCeil(count, kWarpSize);
  if (from.lane)
    warp.fail(formatv("scales start at lane 0, not {0}", from.lane));
  else if (from.column < corner.column + form.columns &&
           corner.column < from.column + width)
    warp.fail("the scales overlap the accumulator");
  if (warp.block.hasFailed() ||
      !memory.read(warp, use, {TensorMemory::kAllBands, from.column, width}))
    return false;
  for (unsigned index = 0; index < count; ++index) {
    uint32_t column = from.column + index / kWarpSize;
    auto getCode = [&](unsigned group) -> uint8_t {
      return *memory.at(group * kWarpSize + index % kWarpSize, column) >>
             8 * byte;
    };
    uint8_t code = getCode(0);
    if (code != getCode(1) || code != getCode(2) || code != getCode(3)) {
      warp.fail(formatv("the four copies of scale {0} differ, in byte {1} of "
                        "column {2} of tensor memory",
                        index, byte, column));
      return false;
    }
    exponents[index] = code == 0xFF ? Factor::kNonFiniteExponent : code - 127;
  }
  return true;
}

/// An f16 sum takes the low half of a word.
void Product::multiply() {
  bool keep = warp.readMask(operands.accumulate) >> thread & 1;
  bool narrow = form.result == &kF16;
  std::array<LeftOperand, kMaxRows / kProductRows> halves;
  for (unsigned first = 0; first < form.rows; first += kProductRows) {
    LeftOperand &left = halves[first / kProductRows];
    form.a.decode(&rows[first], left);
    std::copy_n(&rowScales[first], kProductRows, left.scales.begin());
  }

  std::array<Factor, kDepthBytes> factors;
  for (unsigned column = 0; column < form.columns; ++column) {
    form.b.decode(columns[column], factors.data());
    for (unsigned first = 0; first < form.rows; first += kProductRows) {
      auto forEachRow = [&](auto visit) {
        for (unsigned band = 0; band < kProductRows; band += kBandLanes) {
          uint32_t *words =
              memory.at(getLane(first + band), corner.column + column);
          for (unsigned lane = 0; lane < kBandLanes; ++lane)
            visit(band + lane, words[lane]);
        }
      };
      alignas(64) Column<float> sums = {};
      if (keep)
        forEachRow([&](unsigned row, uint32_t word) {
          sums[row] =
              narrow ? float(kF16.decode(word)) : llvm::bit_cast<float>(word);
        });
      accumulate(Target::Sm100a, halves[first / kProductRows], factors.data(),
                 columnScales[column], *form.result, sums);
      forEachRow([&](unsigned row, uint32_t &word) {
        word = narrow ? kPoisonWord << 16 | kF16.encode(sums[row])
                      : llvm::bit_cast<uint32_t>(sums[row]);
      });
    }
  }
}

bool Product::execute() {
  if (corner.lane && (form.rows == kMaxRows || corner.lane != kBandLanes)) {
    warp.fail(formatv("the accumulator must start at lane 0, or 16 if it has "
                      "64 rows, not at {0}",
                      corner.lane));
    return false;
  }
  if (!(operands.descriptorA
            ? readShared(*operands.descriptorA, form.a, form.rows, rows.data())
            : readTensorA()) ||
      !readShared(operands.descriptorB, form.b, form.columns, columns.data()))
    return false;
  if (operands.kind == Kind::ScaledF8 &&
      !(readScales(operands.scalesA, form.scaleByteA, form.rows,
                   rowScales.data()) &&
        readScales(operands.scalesB, form.scaleByteB, form.columns,
                   columnScales.data())))
    return false;
  if (!memory.write(warp, use, {getBands(), corner.column, form.columns}))
    return false;
  multiply();
  return true;
}

static void decodeMma(Decoder &d) {
  Operands operands;
  d.require("cta_group::1");
  d.take("collector::a::discard");
  operands.kind = d.requireOneOf<Kind>({{"kind::f8f6f4", Kind::F8},
                                        {"kind::mxf8f6f4", Kind::ScaledF8},
                                        {"kind::f16", Kind::F16}});
  operands.result = d.address(d.next(), Space::Generic);
  if (const Operand &a = d.next(); a.kind == Operand::Address)
    operands.a = d.address(a, Space::Generic);
  else
    operands.descriptorA = d.source(a, /*wide=*/true);
  operands.descriptorB = d.source(d.next(), /*wide=*/true);
  operands.form = d.source(d.next());
  if (operands.kind == Kind::ScaledF8) {
    d.require("block_scale");
    d.takeAny({"scale_vec::1X", "block32"});
    operands.scalesA = d.address(d.next(), Space::Generic);
    operands.scalesB = d.address(d.next(), Space::Generic);
  }
  operands.accumulate = d.predicate(d.next());
  d.define([=](Warp &warp, Mask active) {
    std::optional<Event> event = TensorOrder::issue(warp, active);
    if (!event)
      return Step::Fault;
    unsigned thread = firstLane(active);
    uint32_t bits = warp.readLane(operands.form, thread);
    Form form(operands.kind, bits);
    if (const char *rule =
            form.verify(operands.kind, bits, operands.descriptorA.has_value()))
      return warp.fail(
          formatv("in the instruction descriptor {0:x8}, {1}", bits, rule));
    return Product(warp, thread, operands, form, *event).execute()
               ? Step::Done
               : Step::Fault;
  });
}

void sim::addTcgen05MmaInstructions(InstructionSet &set) {
  set.general["tcgen05.mma"] = decodeMma;
}
