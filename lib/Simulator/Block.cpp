//===- Block.cpp - A thread block and its scheduler -----------------------===//

#include "Block.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FormatVariadic.h"

#include <cstring>

using namespace fp8attn::sim;
using llvm::formatv;

/// A warp's turn lasts up to 2^this instructions.
static constexpr unsigned kLogTurnLength = 12;
/// After this many polls, other blocks get a turn.
static constexpr uint64_t kPollsPerTurn = 64;
/// Waits that time out this often with no event in between never succeed.
static constexpr unsigned kMaxTimeouts = 64;
/// A block that runs this long without writing global memory never ends.
static constexpr uint64_t kMaxSilentInstructions = uint64_t(1) << 28;

std::string fp8attn::sim::quote(const Instruction &instruction) {
  constexpr size_t kMaxLength = 120;
  llvm::SmallVector<llvm::StringRef> words;
  llvm::SplitString(instruction.text, words);
  std::string text = llvm::join(words, " ");
  if (text.size() > kMaxLength)
    text.replace(kMaxLength, std::string::npos, "...");
  return formatv("line {0}: {1}", instruction.line, text);
}

static Dim3 getPosition(uint64_t number, Dim3 grid) {
  return {uint32_t(number % grid[0]), uint32_t(number / grid[0] % grid[1]),
          uint32_t(number / grid[0] / grid[1])};
}

Block::Block(Grid &grid, uint64_t number)
    : grid(grid), number(number),
      position(getPosition(number, grid.launch.grid)),
      shared(grid.getSharedEnd()), random(grid.options.seed ^ number << 32) {
  unsigned count = llvm::divideCeil(grid.launch.threads, kWarpSize);
  warps.reserve(count);
  for (unsigned index = 0; index < count; ++index) {
    warps.emplace_back(*this, index);
    order.push_back(grid.options.completion == Completion::Late
                        ? count - 1 - index
                        : index);
  }
}

void Block::fail(const llvm::Twine &message) {
  if (!hasFailed())
    error =
        formatv("kernel '{0}', block ({1}, {2}, {3}): {4}", grid.kernel.name,
                position[0], position[1], position[2], message.str());
}

void Block::failWithPositions(const std::string &message) {
  std::map<std::pair<uint32_t, const Mbarrier *>, std::vector<std::string>>
      places;
  for (const Warp &warp : warps)
    for (const Warp::Path &path : warp.paths)
      places[{path.next, path.awaited}].push_back(
          path.lanes == kAllLanes
              ? std::to_string(warp.index)
              : formatv("{0} (lanes {1:x8})", warp.index, path.lanes).str());
  std::string report = message;
  for (const auto &[place, names] : places) {
    report += formatv("\n  warp {0} at {1}", llvm::join(names, ", "),
                      quote(grid.kernel.instructions[place.first]));
    for (const auto &[address, barrier] : mbarriers)
      if (&barrier == place.second)
        report += formatv("\n    phase {0} of the mbarrier at {1:x} lacks {2} "
                          "of {3} arrivals and {4} bytes",
                          barrier.phase, address, barrier.pendingArrivals,
                          barrier.arrivalsPerPhase, barrier.pendingBytes);
  }
  fail(report);
}

bool Block::checkShared(Warp &warp, uint32_t address, uint32_t bytes,
                        uint32_t alignment) {
  if (!shared.contains(address, bytes))
    warp.fail(formatv("out of bounds: {0} bytes at shared address {1:x}; the "
                      "block has {2:x} to {3:x}",
                      bytes, address, kSharedBase, shared.getEnd()));
  else if (address & (alignment - 1))
    warp.fail(
        formatv("misaligned: shared address {0:x} is not a multiple of {1}",
                address, alignment));
  return !hasFailed();
}

Mbarrier *Block::findMbarrier(Warp &warp, uint32_t address) {
  auto found = mbarriers.find(address);
  if (found == mbarriers.end() ||
      !warp.clock.covers(found->second.initialisation))
    warp.fail(formatv(
        "no mbarrier.init of shared address {0:x} is ordered before this use",
        address));
  else if (std::memcmp(shared.at(address), &Mbarrier::kMarker,
                       sizeof(Mbarrier::kMarker)) != 0)
    warp.fail(formatv(
        "the mbarrier at shared address {0:x} was overwritten or invalidated",
        address));
  return hasFailed() ? nullptr : &found->second;
}

void Block::startCopy(Event event, std::function<void()> complete) {
  lastCopies[event.agent] = event;
  copies.push_back({event, std::move(complete)});
  if (grid.options.completion == Completion::Early)
    completeCopy(0);
}

void Block::completeCopy(size_t index) {
  copies[index].complete();
  copies.erase(copies.begin() + index);
  ++events;
}

void Block::finishCopies(uint32_t agent, uint32_t time) {
  for (size_t index = 0; index < copies.size();) {
    const Event &event = copies[index].event;
    if (event.agent == agent && event.time <= time)
      completeCopy(index);
    else
      ++index;
  }
}

void Block::checkCopiesAwaited() {
  Clock known;
  for (const Warp &warp : warps)
    known.join(warp.clock);
  for (const auto &[agent, event] : lastCopies)
    if (!known.covers(event))
      fail(formatv("the block ends, and gives up its shared memory, without "
                   "having waited for the bulk copy at line {0}",
                   event.line));
}

uint64_t Block::runRound() {
  bool shuffled = grid.options.completion == Completion::Random;
  if (shuffled)
    llvm::shuffle(order.begin(), order.end(), random);
  uint64_t completed = 0;
  for (unsigned index : order) {
    if (shuffled && !copies.empty() && random() % 8 == 0)
      completeCopy(random() % copies.size());
    completed += warps[index].run(
        1U << (shuffled ? random() % kLogTurnLength + 1 : kLogTurnLength));
    if (hasFailed())
      break;
  }
  return completed;
}

Block::State Block::run() {
  State pausedState = Idle;
  unsigned timeouts = 0;
  for (polls = 0; llvm::any_of(warps, [](Warp &warp) { return warp.live; });) {
    uint64_t eventsBefore = events, pollsBefore = polls;
    uint64_t completed = runRound();
    waitsTimeOut = false;
    instructionsSinceWrite += completed;
    if (std::exchange(wroteGlobal, false)) {
      instructionsSinceWrite = 0;
      pausedState = Polling;
    }
    if (events != eventsBefore)
      timeouts = 0;

    if (!copies.empty() && (!completed || polls != pollsBefore))
      completeCopy(0);
    else if (!completed && ++timeouts > kMaxTimeouts)
      failWithPositions("deadlock");
    else if (!completed)
      waitsTimeOut = true;
    if (instructionsSinceWrite > kMaxSilentInstructions)
      failWithPositions(formatv(
          "endless loop: {0} instructions have written no global memory",
          kMaxSilentInstructions));

    if (hasFailed())
      return Failed;
    if (polls >= kPollsPerTurn)
      return pausedState;
  }
  if (tensorMemory.isAllocated())
    fail("the block ends without a tcgen05.dealloc of its tensor memory");
  checkCopiesAwaited();
  while (!copies.empty())
    completeCopy(0);
  return hasFailed() ? Failed : Finished;
}
