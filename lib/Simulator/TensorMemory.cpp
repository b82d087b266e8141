//===- TensorMemory.cpp - Tensor memory and its races ---------------------===//

#include "TensorMemory.h"

#include "Block.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/Support/FormatVariadic.h"

using namespace fp8attn::sim;
using llvm::formatv;
using Use = TensorMemory::Use;

static bool isInOrder(const Warp &warp) {
  return warp.block.grid.options.ordering == Ordering::InOrder;
}

//===----------------------------------------------------------------------===//
// TensorOrder
//===----------------------------------------------------------------------===//

void TensorOrder::fenceBefore(Warp &warp) {
  for (uint32_t first : {kTensorLoadAgents, kTensorStoreAgents})
    warp.clock.advance(first + warp.index,
                       warp.tensor.clock.get(first + warp.index));
}

void TensorOrder::fenceAfter(Warp &warp) { warp.tensor.clock.join(warp.clock); }

void TensorOrder::implyFences(Warp &warp) {
  if (!isInOrder(warp))
    return;
  fenceBefore(warp);
  fenceAfter(warp);
}

bool TensorOrder::checkIssuer(Warp &warp, Mask active) {
  TensorOrder &order = warp.tensor;
  if (!llvm::has_single_bit(active))
    warp.fail(
        formatv("one thread must issue this, not {0}", llvm::popcount(active)));
  else if (active != order.issuer &&
           warp.clock.get(kProductAgents + warp.index) < order.products)
    warp.fail(formatv("thread {0} issues this while thread {1} has work in "
                      "flight; order and commits hold only within a thread",
                      firstLane(active), firstLane(order.issuer)));
  order.issuer = active;
  return !warp.block.hasFailed();
}

std::optional<Event> TensorOrder::issue(Warp &warp, Mask active) {
  if (!checkIssuer(warp, active))
    return std::nullopt;
  uint32_t time = ++warp.tensor.products;
  implyFences(warp);
  return Event{kProductAgents + warp.index, time, warp.instruction->line};
}

//===----------------------------------------------------------------------===//
// Allocation
//===----------------------------------------------------------------------===//

std::optional<uint32_t> TensorMemory::allocate(Warp &warp, uint32_t columns) {
  if (columns < 32 || columns > kColumns || !llvm::has_single_bit(columns))
    warp.fail(formatv("an allocation has 32, 64, 128, 256 or 512 columns, "
                      "not {0}",
                      columns));
  else if (!permitted)
    warp.fail("the block has relinquished its permit to allocate");
  else if (columns > smallest)
    warp.fail(formatv("an allocation of {0} columns cannot follow one of {1}",
                      columns, smallest));
  if (warp.block.hasFailed())
    return std::nullopt;

  words.resize(size_t(kColumns) * kLanes);
  cells.resize(kColumns * kLanes / kBandLanes);
  // From the top, so that a kernel that ignores the address fails. Sizes only
  // fall, so an aligned range is free if its first column is.
  for (uint32_t end = kColumns; end; end -= columns) {
    uint32_t first = end - columns;
    if (allocated[first])
      continue;
    for (uint32_t column = first; column < end; ++column)
      allocated.set(column);
    std::fill_n(at(0, first), columns * kLanes, kPoisonWord);
    smallest = allocations[first] = columns;
    return first;
  }
  return std::nullopt;
}

bool TensorMemory::deallocate(Warp &warp, uint32_t address, uint32_t columns) {
  auto found = allocations.find(address);
  if (found == allocations.end() || found->second != columns) {
    warp.fail(formatv("no allocation of {0} columns is at address {1:x}",
                      columns, address));
    return false;
  }
  if (!write(warp, Use(), {kAllBands, address, columns}))
    return false;
  for (uint32_t column = address; column < address + columns; ++column)
    allocated.reset(column);
  allocations.erase(found);
  return true;
}

//===----------------------------------------------------------------------===//
// Races
//===----------------------------------------------------------------------===//

static unsigned getWarp(const Use &use) {
  return (use.event.agent - kProductAgents) % kMaxWarps;
}

/// Whether the two execute in the order of their issue, which those of
/// different warps never do.
static bool isPipelined(const Warp &warp, const Use &earlier,
                        const Use &later) {
  auto isIssued = [](const Use &use) {
    return use.kind == Use::Copy || use.kind == Use::Product;
  };
  if (!isIssued(earlier) || !isIssued(later) || getWarp(earlier) != warp.index)
    return false;
  return isInOrder(warp) || (later.kind == Use::Product &&
                             (earlier.kind == Use::Copy ||
                              earlier.accumulator == later.accumulator));
}

static bool isOrdered(const Warp &warp, const Clock &clock, const Use &earlier,
                      const Use &later) {
  return clock.covers(earlier.event) || isPipelined(warp, earlier, later);
}

static void reportRace(Warp &warp, const Use &earlier, const Use &later,
                       bool writes, uint32_t band, uint32_t column) {
  static constexpr const char *kNames[] = {"ld", "st", "cp", "mma"};
  const char *name = kNames[earlier.kind];
  std::string subject = formatv(
      "warp {0}'s tcgen05.{1} at line {2}, which uses tensor memory at lane "
      "{3}, column {4},",
      getWarp(earlier), name, earlier.event.line,
      band * TensorMemory::kBandLanes, column);
  if (isOrdered(warp, warp.clock, earlier, later)) {
    warp.fail(formatv("missing tcgen05 fence: {0} is ordered before this only "
                      "by a barrier, with no tcgen05.fence::after_thread_sync "
                      "after it",
                      subject));
    return;
  }
  std::string remedy = "tcgen05.commit and a wait for its mbarrier";
  if (earlier.kind == Use::Load || earlier.kind == Use::Store)
    remedy = formatv("tcgen05.wait::{0}{1}", name,
                     getWarp(earlier) == warp.index
                         ? ""
                         : ", tcgen05.fence::before_thread_sync and a barrier");
  warp.fail(
      formatv("{0}: nothing orders {1} before this; that takes {2}",
              writes ? "overwritten while in use" : "read before its wait",
              subject, remedy));
}

template <bool Writes>
bool TensorMemory::access(Warp &warp, const Use &use, Region region) {
  uint32_t end = region.column + region.columns;
  for (uint32_t column = region.column; column < end; ++column) {
    if (column >= kColumns || !allocated[column]) {
      warp.fail(
          formatv("out of bounds: column {0} of tensor memory is not allocated",
                  column));
      return false;
    }
  }
  for (unsigned band : LanesOf{region.bands}) {
    for (uint32_t column = region.column; column < end; ++column) {
      auto follows = [&](const Use &earlier) {
        bool ordered = isOrdered(warp, warp.tensor.clock, earlier, use);
        if (!ordered)
          reportRace(warp, earlier, use, Writes, band, column);
        return ordered;
      };
      Cell &cell = cells[band * kColumns + column];
      if (!follows(cell.write))
        return false;
      if (Writes) {
        if (!llvm::all_of(cell.reads, follows))
          return false;
        cell.reads.clear();
        cell.write = use;
        continue;
      }
      Use *own = llvm::find_if(cell.reads, [&](const Use &read) {
        return read.event.agent == use.event.agent;
      });
      (own == cell.reads.end() ? cell.reads.emplace_back() : *own) = use;
    }
  }
  return true;
}

bool TensorMemory::read(Warp &warp, const Use &use, Region region) {
  return access</*Writes=*/false>(warp, use, region);
}

bool TensorMemory::write(Warp &warp, const Use &use, Region region) {
  return access</*Writes=*/true>(warp, use, region);
}
