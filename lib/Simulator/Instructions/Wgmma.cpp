//===- Wgmma.cpp - Hopper's warpgroup products ----------------------------===//
//
// A product is computed when the last of its four warps issues it. Until a wait
// covers it, its registers are locked and its shared memory counts as being
// read, so a program that could tell the difference is reported.
//
//===----------------------------------------------------------------------===//

#include "../Block.h"
#include "../Decoder.h"
#include "../Matrix.h"

#include "llvm/ADT/STLExtras.h"

#include <cstring>

using namespace fp8attn;
using namespace fp8attn::sim;

static constexpr unsigned kRowsPerWarp = kProductRows / kWarpgroupWarps;

namespace {

using Warpgroup = llvm::MutableArrayRef<Warp>;

struct Source : Matrix {
  /// Either a descriptor or four registers.
  llvm::SmallVector<Register, 4> registers;

  bool isShared() const { return registers.size() == 1; }
};

struct Product {
  Source a, b;
  const FloatFormat *result;
  std::vector<Register> accumulators;
  Predicate accumulate;

  unsigned getSumsPerRegister() const { return 32 / result->bits; }
  unsigned getColumns() const {
    return accumulators.size() * getSumsPerRegister() * 2;
  }
  Step issue(Warp &warp, Mask active) const;
  bool execute(Warpgroup warps, Event event) const;
  void multiply(Warpgroup warps, llvm::ArrayRef<Line> rows,
                llvm::ArrayRef<Line> columns) const;
};

} // namespace

/// Lane l holds four bytes, from 4(l % 4) on, of row l / 4. The odd registers
/// are 8 rows further down, and the last two 16 bytes further right.
static void readRegisters(const Warp &warp, const Source &matrix, Line *rows) {
  for (auto [index, source] : llvm::enumerate(matrix.registers))
    for (size_t lane = 0; lane < kWarpSize; ++lane)
      std::memcpy(
          &rows[lane / 4 + index % 2 * 8][lane % 4 * 4 + index / 2 * 16],
          &warp.registers[source.slot][lane], 4);
}

/// Reads `lines[first, first + count)` on behalf of one who knows `clock`.
static bool readShared(Warp &warp, const Source &matrix, unsigned first,
                       unsigned count, Event event, const Clock &clock,
                       Line *lines) {
  std::optional<Descriptor> descriptor =
      Descriptor::parse(warp, warp.read<uint64_t>(matrix.registers[0])[0]);
  return descriptor &&
         descriptor->read(warp, matrix, first, count, event, clock, lines);
}

/// Sum j of lane l is at row l / 4 + 8(j / 2 % 2) of the warp's 16, and at
/// column 8(j / 4) + 2(l % 4) + j % 2. Two f16 sums share a register, with the
/// even one in the low half.
void Product::multiply(Warpgroup warps, llvm::ArrayRef<Line> rows,
                       llvm::ArrayRef<Line> columns) const {
  std::array<Factor, kDepthBytes> factors;
  LeftOperand left;
  a.decode(rows.data(), left);

  bool keep = warps[0].readMask(accumulate) & 1;
  bool packed = result == &kF16;
  for (auto [column, line] : llvm::enumerate(columns)) {
    auto forEachRow = [&](auto visit) {
      for (unsigned group = 0; group < kProductRows / 8; ++group) {
        unsigned sum = column / 8 * 4 + group % 2 * 2 + column % 2;
        Register held = accumulators[sum / getSumsPerRegister()];
        uint32_t *words =
            &warps[group / 2].registers[held.slot][column / 2 % 4];
        for (size_t row = 0; row < 8; ++row)
          visit(group * 8 + row, words[row * 4]);
      }
    };
    unsigned shift = column % 2 * 16;
    alignas(64) Column<float> sums = {};
    if (keep)
      forEachRow([&](unsigned row, uint32_t word) {
        sums[row] = packed ? float(kF16.decode(word >> shift))
                           : llvm::bit_cast<float>(word);
      });
    b.decode(line, factors.data());
    sim::accumulate(Target::Sm90a, left, factors.data(), /*scale=*/0, *result,
                    sums);
    forEachRow([&](unsigned row, uint32_t &word) {
      word = packed ? (word & ~(0xFFFFU << shift)) | kF16.encode(sums[row])
                                                         << shift
                    : llvm::bit_cast<uint32_t>(sums[row]);
    });
  }
}

static bool isUniform(Warpgroup warps, Register operand, uint64_t significant) {
  uint64_t first = warps[0].readBits(operand)[0];
  return llvm::all_of(warps, [&](const Warp &warp) {
    return llvm::all_of(warp.readBits(operand), [&](uint64_t value) {
      return !((value ^ first) & significant);
    });
  });
}

bool Product::execute(Warpgroup warps, Event event) const {
  if (!isUniform(warps, b.registers[0], UINT64_MAX) ||
      !isUniform(warps, accumulate.value, 1) ||
      (a.isShared() && !isUniform(warps, a.registers[0], UINT64_MAX))) {
    warps[0].fail("the descriptors and scale-d must be the same in all threads "
                  "of the warpgroup");
    return false;
  }
  // Each warp reads its own rows of A, and all of B.
  std::array<Line, kProductRows> rows;
  std::vector<Line> columns(getColumns());
  Clock common = warps[0].clock;
  for (auto [index, warp] : llvm::enumerate(warps)) {
    common.meet(warp.clock);
    if (!a.isShared())
      readRegisters(warp, a, &rows[index * kRowsPerWarp]);
    else if (!readShared(warp, a, index * kRowsPerWarp, kRowsPerWarp, event,
                         warp.clock, rows.data()))
      return false;
  }
  if (!readShared(warps[0], b, 0, columns.size(), event, common,
                  columns.data()))
    return false;
  multiply(warps, rows, columns);

  for (Warp &warp : warps) {
    for (Register accumulator : accumulators)
      warp.locks.lock(accumulator.slot, event, /*accumulator=*/true);
    if (!a.isShared())
      for (Register source : a.registers)
        warp.locks.lock(source.slot, event, /*accumulator=*/false);
  }
  return true;
}

Step Product::issue(Warp &warp, Mask active) const {
  Block &block = warp.block;
  unsigned group = warp.index / kWarpgroupWarps,
           first = group * kWarpgroupWarps;
  if (active != kAllLanes || first + kWarpgroupWarps > block.warps.size())
    return warp.fail("all 128 threads of a warpgroup must execute this");
  if (std::exchange(warp.released, false))
    return Step::Done;

  Rendezvous &meeting = block.warpgroups[group];
  if (meeting.arrived && meeting.request != warp.current.next)
    return warp.fail("another warp of the warpgroup is at a different wgmma, " +
                     quote(block.grid.kernel.instructions[meeting.request]));
  meeting.request = warp.current.next;
  meeting.arrived |= 1U << warp.index;
  if (llvm::popcount(meeting.arrived) < int(kWarpgroupWarps))
    return Step::Blocked;

  // Whoever waits for the product learns that all four warps have issued it.
  Warpgroup warps = Warpgroup(block.warps).slice(first, kWarpgroupWarps);
  uint32_t agent = kWgmmaAgents + group;
  Event event{agent, meeting.clock.get(agent) + 1, warp.instruction->line};
  if (!execute(warps, event))
    return Step::Fault;
  meeting.arrived = 0;
  meeting.clock.advance(agent, event.time);
  for (Warp &member : warps) {
    member.release(meeting.clock);
    member.released = &member != &warp;
  }
  ++block.events;
  return Step::Done;
}

static void takeSyncAligned(Decoder &d) {
  d.require("sync");
  d.require("aligned");
  d.converge();
}

static void decodeMma(Decoder &d) {
  takeSyncAligned(d);
  auto [columnText, depthText] = d.takePrefixed("m64n").value_or("").split('k');
  unsigned columns = 0, depth = 0;
  if (columnText.getAsInteger(10, columns) ||
      depthText.getAsInteger(10, depth) || columns % 8 || columns < 8 ||
      columns > 256)
    return d.fail(
        "the shape must be m64nNkK, with N a multiple of 8 up to 256");
  Type result = d.takeType(), left = d.takeType(), right = d.takeType();
  bool validResult = result.format == &kF32 ||
                     (result.format == &kF16 && left.format != &kBF16);
  if (!validResult || !left.format || !right.format || left.bits > 16 ||
      left.bits != right.bits ||
      (left.bits == 16 && left.format != right.format) ||
      depth * left.bits != kDepthBytes * 8)
    return d.fail("only f32 and f16 sums of FP8 (k32) or f16 (k16), and f32 "
                  "sums of bf16 (k16), are supported");

  Product product{{{left.format}}, {{right.format}}, result.format};
  // Products in flight may share accumulators, so these are not checked.
  for (const Operand &operand :
       d.nextList(columns / 2 / product.getSumsPerRegister())) {
    if (operand.kind != Operand::Reg || operand.reg.wide)
      d.fail("accumulators must be 32-bit registers");
    product.accumulators.push_back(operand.reg);
  }
  llvm::ArrayRef<Operand> a = d.nextList();
  if (a.size() != 1 && a.size() != 4)
    d.fail("A must be a descriptor or four registers");
  for (const Operand &operand : a)
    product.a.registers.push_back(d.source(operand, /*wide=*/a.size() == 1));
  product.b.registers.push_back(d.source(d.next(), /*wide=*/true));
  product.accumulate = d.predicate(d.next());
  product.a.negated = int64_t(d.immediate(d.next())) < 0;
  product.b.negated = int64_t(d.immediate(d.next())) < 0;
  if (left.bits == 16) {
    product.a.transposed = product.a.isShared() && d.immediate(d.next());
    product.b.transposed = d.immediate(d.next());
  }
  d.define(
      [=](Warp &warp, Mask active) { return product.issue(warp, active); });
}

static void decodeCommit(Decoder &d) {
  takeSyncAligned(d);
  d.define([](Warp &warp, Mask) {
    warp.productGroups.push_back(
        warp.block.warpgroups[warp.index / kWarpgroupWarps].clock);
    return Step::Done;
  });
}

static void decodeWait(Decoder &d) {
  takeSyncAligned(d);
  d.define([keep = d.immediate(d.next())](Warp &warp, Mask) {
    std::vector<Clock> &groups = warp.productGroups;
    for (; groups.size() > keep; groups.erase(groups.begin())) {
      warp.clock.join(groups.front());
      warp.locks.retire(
          groups.front().get(kWgmmaAgents + warp.index / kWarpgroupWarps));
    }
    return Step::Done;
  });
}

/// The assembler adds a missing register fence itself, and says so.
static void decodeFence(Decoder &d) {
  takeSyncAligned(d);
  d.define([](Warp &, Mask) { return Step::Done; });
}

void sim::addWgmmaInstructions(InstructionSet &set) {
  set.general["wgmma.mma_async"] = decodeMma;
  set.general["wgmma.commit_group"] = decodeCommit;
  set.general["wgmma.wait_group"] = decodeWait;
  set.general["wgmma.fence"] = decodeFence;
}
