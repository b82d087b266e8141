//===- TensorMemory.h - Tensor memory and its races -------------*- C++ -*-===//
//
// An instruction takes effect as it is issued, and counts as running until a
// wait or a commit covers it. A program that could tell the difference is
// reported.
//
//===----------------------------------------------------------------------===//

#ifndef FP8ATTN_LIB_SIMULATOR_TENSORMEMORY_H
#define FP8ATTN_LIB_SIMULATOR_TENSORMEMORY_H

#include "Clock.h"

#include <bitset>
#include <map>

namespace fp8attn::sim {

/// What orders one warp's tcgen05 instructions.
struct TensorOrder {
  /// `tcgen05.fence::before_thread_sync`: lets barriers pass on what the warp
  /// has waited for.
  static void fenceBefore(Warp &warp);
  /// `tcgen05.fence::after_thread_sync`: orders what follows after all that
  /// barriers have told the warp.
  static void fenceAfter(Warp &warp);
  /// Executes both, if the options say that they are implied.
  static void implyFences(Warp &warp);

  /// Numbers the current `mma` or `cp`, which the `active` thread issues.
  /// Returns nothing after a failure.
  static std::optional<Event> issue(Warp &warp, Mask active);
  /// Fails unless one thread is active, and no other has work in flight.
  static bool checkIssuer(Warp &warp, Mask active);

  /// What its next instruction is ordered after.
  Clock clock;
  /// How many it has issued. `products` includes copies.
  uint32_t loads = 0, stores = 0, products = 0;
  Mask issuer = 0;
};

class TensorMemory {
public:
  static constexpr unsigned kLanes = 128, kColumns = 512;
  /// No instruction touches fewer lanes.
  static constexpr unsigned kBandLanes = 16;

  struct Location {
    explicit Location(uint32_t address)
        : lane(address >> 16), column(address & 0xFFFF) {}
    uint32_t lane, column;
  };

  /// Some columns of the 16-lane bands whose bits are set.
  struct Region {
    uint8_t bands;
    uint32_t column, columns;
  };
  static constexpr uint8_t kAllBands = 0xFF;

  struct Use {
    enum Kind : uint8_t { Load, Store, Copy, Product, Dealloc } kind = Dealloc;
    Event event;
    /// A product's accumulator address and shape.
    uint64_t accumulator = 0;
  };

  /// Returns the first column, or nothing if there is no room yet or after a
  /// failure.
  std::optional<uint32_t> allocate(Warp &warp, uint32_t columns);
  bool deallocate(Warp &warp, uint32_t address, uint32_t columns);
  void relinquishPermit() { permitted = false; }
  bool isAllocated() const { return allocated.any(); }

  /// Record an access. Return false after a failure.
  bool read(Warp &warp, const Use &use, Region region);
  bool write(Warp &warp, const Use &use, Region region);

  /// The lanes of a column are consecutive.
  uint32_t *at(uint32_t lane, uint32_t column) {
    return &words[size_t(column) * kLanes + lane];
  }

private:
  /// One column of a band.
  struct Cell {
    Use write;
    /// Each agent's last, since the write.
    llvm::SmallVector<Use, 2> reads;
  };

  template <bool Writes>
  bool access(Warp &warp, const Use &use, Region region);

  /// Empty until the first allocation.
  std::vector<uint32_t> words;
  std::vector<Cell> cells;
  std::bitset<kColumns> allocated;
  /// The size of each, by its first column.
  std::map<uint32_t, uint32_t> allocations;
  uint32_t smallest = kColumns;
  bool permitted = true;
};

} // namespace fp8attn::sim

#endif // FP8ATTN_LIB_SIMULATOR_TENSORMEMORY_H
