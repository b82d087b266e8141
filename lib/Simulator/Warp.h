//===- Warp.h - The state of 32 threads -------------------------*- C++ -*-===//

#ifndef FP8ATTN_LIB_SIMULATOR_WARP_H
#define FP8ATTN_LIB_SIMULATOR_WARP_H

#include "Clock.h"
#include "TensorMemory.h"

#include "llvm/ADT/Twine.h"

#include <type_traits>

namespace fp8attn::sim {

class Block;
struct Mbarrier;

/// The `commit_group` and `wait_group` bookkeeping of one kind of copy. Groups
/// belong to threads; the copies of a warp are numbered together, from 1.
class CopyGroups {
public:
  /// Returns the new copy's number.
  uint32_t issue(Mask active);
  void commit(Mask active);
  /// Returns the last copy that is older than the `keep` newest groups, or 0.
  uint32_t retire(Mask active, size_t keep);
  uint32_t getIssued() const { return issued; }

private:
  uint32_t issued = 0;
  Lanes<uint32_t> latest = {};
  Lanes<std::vector<uint32_t>> groups;
};

/// Which registers belong to products in flight. Products are numbered from 1.
class RegisterLocks {
public:
  /// Reserves an operand of `product`. An accumulator may not even be read.
  void lock(uint32_t slot, Event product, bool accumulator);
  void retire(uint32_t time) { retired = std::max(retired, time); }
  bool any() const { return retired < issued; }

  /// Fails if `instruction` touches a reserved register.
  Step check(Warp &warp, const Instruction &instruction);

private:
  struct Lock {
    Event unreadable, unwritable;
  };
  Lock &at(uint32_t slot);

  uint32_t issued = 0, retired = 0;
  std::vector<Lock> locks;
};

struct Warp {
  /// Threads that are at the same instruction, and so run together.
  struct Path {
    uint32_t next;
    Mask lanes;
    /// Has had its turn in this round.
    bool paused = false;
    /// What it is blocked on, for the report of a deadlock.
    const Mbarrier *awaited = nullptr;
  };

  Warp(Block &block, unsigned index);

  /// Runs at most `budget` instructions, and returns how many it completed.
  unsigned run(unsigned budget);

  template <typename T>
  Lanes<T> read(Register from) const;
  template <typename T>
  void write(Register to, const Lanes<T> &values, Mask active);
  /// As `read` and `write`, for a register of either width.
  Lanes<uint64_t> readBits(Register from) const;
  void writeBits(Register to, const Lanes<uint64_t> &values, Mask active);
  uint32_t readLane(Register from, unsigned lane) const {
    return registers[from.slot][lane];
  }
  Mask readMask(Predicate from) const;
  void writeMask(Register to, Mask values, Mask active);

  /// Sends some of the current path's lanes to another instruction.
  void jump(Mask lanes, uint32_t target);
  void exit(Mask lanes);

  /// The current instruction, as an access by this warp.
  Event now() const { return {index, clock.get(index), instruction->line}; }
  /// Separates what the warp does next from what it has done.
  void tick() { clock.advance(index, clock.get(index) + 1); }
  /// Passes on what this warp has done and seen so far.
  void release(Clock &into);
  /// Ends the launch with an error at the current instruction.
  Step fail(const llvm::Twine &message);

  Block &block;
  const unsigned index;
  Mask live;
  std::vector<Lanes<uint32_t>> registers;
  std::vector<uint8_t> localMemory;

  const Instruction *instruction = nullptr;
  /// The running path; `paths` holds the others.
  Path current = {};
  llvm::SmallVector<Path, 2> paths;

  Clock clock;
  /// The barrier or product at which it is blocked has completed.
  bool released = false;
  CopyGroups plainCopies, bulkStores;
  /// For each committed group of products, what its completion implies.
  std::vector<Clock> productGroups;
  RegisterLocks locks;
  TensorOrder tensor;
  /// Registers for each thread, as `setmaxnreg` changes them.
  uint32_t registerQuota;

private:
  bool takePath();
  void addPath(Path path);
  Step step();
  void writeSlot(uint32_t slot, const Lanes<uint32_t> &words, Mask active);
};

template <typename T>
Lanes<T> Warp::read(Register from) const {
  const Lanes<uint32_t> *words = &registers[from.slot];
  Lanes<T> values;
  for (unsigned lane = 0; lane < kWarpSize; ++lane) {
    uint32_t low = words[0][lane];
    if constexpr (sizeof(T) == 8)
      values[lane] = llvm::bit_cast<T>(uint64_t(words[1][lane]) << 32 | low);
    else if constexpr (sizeof(T) == 4)
      values[lane] = llvm::bit_cast<T>(low);
    else
      values[lane] = T(std::is_same_v<T, bool> ? low & 1 : low);
  }
  return values;
}

template <typename T>
void Warp::write(Register to, const Lanes<T> &values, Mask active) {
  Lanes<uint32_t> low, high;
  for (unsigned lane = 0; lane < kWarpSize; ++lane) {
    if constexpr (sizeof(T) == 8) {
      low[lane] = llvm::bit_cast<uint64_t>(values[lane]);
      high[lane] = llvm::bit_cast<uint64_t>(values[lane]) >> 32;
    } else if constexpr (sizeof(T) == 4) {
      low[lane] = llvm::bit_cast<uint32_t>(values[lane]);
    } else {
      low[lane] = values[lane];
    }
  }
  writeSlot(to.slot, low, active);
  if constexpr (sizeof(T) == 8)
    writeSlot(to.slot + 1, high, active);
}

} // namespace fp8attn::sim

#endif // FP8ATTN_LIB_SIMULATOR_WARP_H
