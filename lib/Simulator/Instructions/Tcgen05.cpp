//===- Tcgen05.cpp - Tensor memory's allocation, transfers and waits ------===//

#include "../Block.h"
#include "../Decoder.h"
#include "../Matrix.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/Support/FormatVariadic.h"

#include <cstring>

using namespace fp8attn;
using namespace fp8attn::sim;
using llvm::formatv;
using Use = TensorMemory::Use;

/// Defines an instruction that the whole warp executes as one.
static void defineAligned(Decoder &d, std::function<Step(Warp &)> execute) {
  d.require("sync");
  d.require("aligned");
  d.converge();
  d.define([execute = std::move(execute)](Warp &warp, Mask active) {
    if (active != kAllLanes)
      return warp.fail("all 32 threads of the warp must execute this");
    TensorOrder::implyFences(warp);
    return execute(warp);
  });
}

/// Fails, and returns nothing, unless all threads have the same value.
static std::optional<uint32_t> readUniform(Warp &warp, Register operand) {
  if (llvm::all_equal(warp.registers[operand.slot]))
    return warp.readLane(operand, 0);
  warp.fail("the operands must be the same in all threads of the warp");
  return std::nullopt;
}

//===----------------------------------------------------------------------===//
// Allocation
//===----------------------------------------------------------------------===//

static void decodeAlloc(Decoder &d) {
  d.require("cta_group::1");
  d.require("b32");
  Address to = d.address(d.next(), d.takeSpace());
  defineAligned(d, [to, size = d.source(d.next())](Warp &warp) {
    std::optional<uint32_t> columns = readUniform(warp, size);
    std::optional<uint32_t> first =
        columns ? warp.block.tensorMemory.allocate(warp, *columns)
                : std::nullopt;
    if (!first)
      return warp.block.hasFailed() ? Step::Fault : Step::Blocked;
    uint8_t *bytes = accessMemory(
        warp, 0, getWindow(Space::Shared) + to.evaluateShared(warp, 0), 4,
        Access::Write);
    if (!bytes)
      return Step::Fault;
    std::memcpy(bytes, &*first, 4);
    return Step::Done;
  });
}

static void decodeDealloc(Decoder &d) {
  d.require("cta_group::1");
  d.require("b32");
  Register base = d.source(d.next()), size = d.source(d.next());
  defineAligned(d, [=](Warp &warp) {
    std::optional<uint32_t> address = readUniform(warp, base),
                            columns = readUniform(warp, size);
    if (!address || !columns ||
        !warp.block.tensorMemory.deallocate(warp, *address, *columns))
      return Step::Fault;
    ++warp.block.events;
    return Step::Done;
  });
}

static void decodeRelinquish(Decoder &d) {
  d.require("cta_group::1");
  defineAligned(d, [](Warp &warp) {
    warp.block.tensorMemory.relinquishPermit();
    return Step::Done;
  });
}

//===----------------------------------------------------------------------===//
// Loads and stores
//===----------------------------------------------------------------------===//

namespace {

/// Which word a shape puts in register `r` of thread `t`, within one repeat.
struct Shape {
  unsigned lanes, columns, registers;
  unsigned (*getLane)(unsigned t, unsigned r);
  unsigned (*getColumn)(unsigned t, unsigned r);
};

struct Transfer {
  template <Access Direction>
  Step execute(Warp &warp) const;
  template <Access Direction>
  void move(Warp &warp, TensorMemory::Location corner) const;

  Shape shape;
  /// A register holds the low halves of two adjacent columns.
  bool packed;
  /// How much further right the threads from 16 on are.
  uint32_t split = 0;
  Address address;
  std::vector<Register> registers;
};

} // namespace

template <Access Direction>
void Transfer::move(Warp &warp, TensorMemory::Location corner) const {
  constexpr unsigned kNext = TensorMemory::kLanes;
  constexpr uint32_t kLow = 0xFFFF;
  unsigned width = packed ? 2 : 1;
  for (unsigned r = 0; r < shape.registers; ++r) {
    Lanes<uint32_t> offsets;
    for (unsigned t = 0; t < kWarpSize; ++t)
      offsets[t] = shape.getLane(t, r) +
                   (shape.getColumn(t, r) * width + t / 16 * split) * kNext;
    uint32_t column = corner.column;
    for (size_t index = r; index < registers.size();
         index += shape.registers, column += shape.columns * width) {
      uint32_t *words = warp.block.tensorMemory.at(corner.lane, column);
      for (auto [offset, value] :
           llvm::zip(offsets, warp.registers[registers[index].slot])) {
        uint32_t *word = words + offset;
        if (Direction == Access::Read) {
          value = packed ? (word[0] & kLow) | word[kNext] << 16 : word[0];
        } else if (packed) {
          word[0] = value | ~kLow;
          word[kNext] = value >> 16 | ~kLow;
        } else {
          word[0] = value;
        }
      }
    }
  }
}

template <Access Direction>
Step Transfer::execute(Warp &warp) const {
  std::optional<uint32_t> base = readUniform(warp, address.base);
  if (!base)
    return Step::Fault;
  TensorMemory::Location corner(*base + address.offset);
  uint32_t own = warp.index % kWarpgroupWarps * kWarpSize;
  if (corner.lane != own && corner.lane + shape.lanes != own + kWarpSize)
    return warp.fail(formatv(
        "out of bounds: {0} lanes from lane {1} of tensor memory; the warp "
        "reaches lanes {2} to {3}, in aligned groups",
        shape.lanes, corner.lane, own, own + kWarpSize - 1));

  TensorMemory &memory = warp.block.tensorMemory;
  unsigned line = warp.instruction->line;
  Use use =
      Direction == Access::Read
          ? Use{Use::Load,
                {kTensorLoadAgents + warp.index, ++warp.tensor.loads, line}}
          : Use{Use::Store,
                {kTensorStoreAgents + warp.index, ++warp.tensor.stores, line}};
  auto record = [&](uint32_t column) {
    TensorMemory::Region region{
        uint8_t((shape.lanes == kWarpSize ? 3 : 1)
                << corner.lane / TensorMemory::kBandLanes),
        column,
        uint32_t(registers.size() / shape.registers * shape.columns << packed)};
    return Direction == Access::Read ? memory.read(warp, use, region)
                                     : memory.write(warp, use, region);
  };
  if (!record(corner.column) || (split && !record(corner.column + split)))
    return Step::Fault;
  move<Direction>(warp, corner);
  return Step::Done;
}

template <Access Direction>
static void decodeTransfer(Decoder &d) {
  using U = unsigned;
  Transfer transfer;
  bool splits = d.take("16x32bx2");
  transfer.shape =
      splits ? Shape{16, 1, 1, [](U t, U) { return t % 16; },
                     [](U, U) { return 0U; }}
             : d.requireOneOf<Shape>(
                   {{"32x32b",
                     {32, 1, 1, [](U t, U) { return t; },
                      [](U, U) { return 0U; }}},
                    {"16x64b",
                     {16, 2, 1, [](U t, U) { return t / 4 + t % 2 * 8; },
                      [](U t, U) { return t / 2 % 2; }}},
                    {"16x128b",
                     {16, 4, 2, [](U t, U r) { return t / 4 + r * 8; },
                      [](U t, U) { return t % 4; }}},
                    {"16x256b",
                     {16, 8, 4, [](U t, U r) { return t / 4 + r / 2 * 8; },
                      [](U t, U r) { return t % 4 * 2 + r % 2; }}}});
  unsigned repeats = 0;
  if (d.takePrefixed("x").value_or("").getAsInteger(10, repeats) ||
      !llvm::has_single_bit(repeats) ||
      repeats > 128 / transfer.shape.registers)
    return d.fail("the repeats must be a power of two, up to 128 registers");
  transfer.packed =
      d.take(Direction == Access::Read ? "pack::16b" : "unpack::16b");
  d.require("b32");

  unsigned count = repeats * transfer.shape.registers;
  if (Direction == Access::Read)
    for (const Operand &operand : d.nextList(count))
      transfer.registers.push_back(d.result(operand));
  transfer.address = d.address(d.next(), Space::Generic);
  if (splits)
    transfer.split = d.immediate(d.next());
  if (Direction == Access::Write)
    for (const Operand &operand : d.nextList(count))
      transfer.registers.push_back(d.source(operand));
  defineAligned(d,
                [=](Warp &warp) { return transfer.execute<Direction>(warp); });
}

template <Agent First, uint32_t TensorOrder::*Issued>
static void decodeWait(Decoder &d) {
  defineAligned(d, [](Warp &warp) {
    warp.tensor.clock.advance(First + warp.index, warp.tensor.*Issued);
    TensorOrder::implyFences(warp);
    return Step::Done;
  });
}

template <void (*Fence)(Warp &)>
static void decodeFence(Decoder &d) {
  d.define([](Warp &warp, Mask) {
    Fence(warp);
    return Step::Done;
  });
}

//===----------------------------------------------------------------------===//
// Copies and commits
//===----------------------------------------------------------------------===//

/// Row r of the source goes to lane r, and 32 rows to each group of 32 lanes.
static void decodeCopy(Decoder &d) {
  struct Size {
    unsigned rows, bytes;
  };
  d.require("cta_group::1");
  Size size = d.requireOneOf<Size>({{"128x256b", {128, 32}},
                                    {"128x128b", {128, 16}},
                                    {"32x128b", {32, 16}}});
  if (size.rows == 32)
    d.require("warpx4");
  Address to = d.address(d.next(), Space::Generic);
  Register from = d.source(d.next(), /*wide=*/true);
  d.define([=](Warp &warp, Mask active) {
    std::optional<Event> event = TensorOrder::issue(warp, active);
    if (!event)
      return Step::Fault;
    unsigned thread = firstLane(active);
    TensorMemory::Location corner(warp.readLane(to.base, thread) + to.offset);
    if (corner.lane)
      return warp.fail(
          formatv("a copy starts at lane 0, not {0}", corner.lane));
    std::optional<Descriptor> source =
        Descriptor::parse(warp, warp.read<uint64_t>(from)[thread]);
    TensorMemory &memory = warp.block.tensorMemory;
    std::array<Line, TensorMemory::kLanes> rows;
    if (!source ||
        !source->read(warp, Matrix(), 0, size.rows, *event, warp.clock,
                      rows.data(), size.bytes) ||
        !memory.write(warp, {Use::Copy, *event},
                      {TensorMemory::kAllBands, corner.column, size.bytes / 4}))
      return Step::Fault;
    for (unsigned at = 0; at < size.bytes; at += 4)
      for (unsigned lane = 0; lane < TensorMemory::kLanes; ++lane)
        std::memcpy(memory.at(lane, corner.column + at / 4),
                    &rows[lane % size.rows][at], 4);
    return Step::Done;
  });
}

/// Arrives once the thread's products and copies have completed.
static void decodeCommit(Decoder &d) {
  d.require("cta_group::1");
  d.require("mbarrier::arrive::one");
  d.require("b64");
  // Working kernels pass a shared address where a generic one is due.
  Address address = d.address(d.next(), d.takeSpace());
  d.define([=](Warp &warp, Mask active) {
    Block &block = warp.block;
    Mbarrier *barrier = block.findMbarrier(
        warp, warp.readLane(address.base, firstLane(active)) + address.offset);
    if (!barrier || !TensorOrder::checkIssuer(warp, active))
      return Step::Fault;
    Event event{kProductAgents + warp.index, warp.tensor.products,
                warp.instruction->line};
    Clock released;
    TensorOrder::fenceBefore(warp);
    warp.release(released);
    released.advance(event.agent, event.time);
    block.startCopy(event, [=, &block] {
      if (!barrier->pendingArrivals)
        block.fail(formatv("too many arrivals: phase {0} of the mbarrier lacks "
                           "none when the tcgen05.commit at line {1} completes",
                           barrier->phase, event.line));
      --barrier->pendingArrivals;
      barrier->current.join(released);
      barrier->completePhaseIfDue();
    });
    return block.hasFailed() ? Step::Fault : Step::Done;
  });
}

void sim::addTcgen05Instructions(InstructionSet &set) {
  InstructionSet::Table &table = set.general;
  table["tcgen05.alloc"] = decodeAlloc;
  table["tcgen05.dealloc"] = decodeDealloc;
  table["tcgen05.relinquish_alloc_permit"] = decodeRelinquish;
  table["tcgen05.ld"] = decodeTransfer<Access::Read>;
  table["tcgen05.st"] = decodeTransfer<Access::Write>;
  table["tcgen05.wait::ld"] =
      decodeWait<kTensorLoadAgents, &TensorOrder::loads>;
  table["tcgen05.wait::st"] =
      decodeWait<kTensorStoreAgents, &TensorOrder::stores>;
  table["tcgen05.fence::before_thread_sync"] =
      decodeFence<TensorOrder::fenceBefore>;
  table["tcgen05.fence::after_thread_sync"] =
      decodeFence<TensorOrder::fenceAfter>;
  table["tcgen05.cp"] = decodeCopy;
  table["tcgen05.commit"] = decodeCommit;
}
