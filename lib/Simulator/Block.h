//===- Block.h - A thread block and its scheduler ---------------*- C++ -*-===//

#ifndef FP8ATTN_LIB_SIMULATOR_BLOCK_H
#define FP8ATTN_LIB_SIMULATOR_BLOCK_H

#include "Grid.h"
#include "Mbarrier.h"
#include "SharedMemory.h"
#include "Warp.h"

#include <map>
#include <random>

namespace fp8attn::sim {

/// A place where warps meet: a named barrier, or a warpgroup's next product.
struct Rendezvous {
  /// One bit for each warp.
  uint32_t arrived = 0, waiting = 0;
  /// What the first to arrive asked for, which the others must match.
  uint32_t request = 0;
  /// What the warps have released on arriving.
  Clock clock;
};

/// "line 12: add.s32 %r1, %r2, 1"
std::string quote(const Instruction &instruction);

class Block {
public:
  static constexpr unsigned kNamedBarriers = 16;

  enum State {
    Finished,
    Failed,
    /// Polls memory, which another block may have to write.
    Polling,
    /// The same, and it has written nothing since it was last run.
    Idle,
  };

  Block(Grid &grid, uint64_t number);
  State run();

  /// Lets `complete` run when the options say so. The block may end only after
  /// some warp has waited for `event`.
  void startCopy(Event event, std::function<void()> complete);
  /// Completes the copies of `agent` up to `time` now.
  void finishCopies(uint32_t agent, uint32_t time);

  /// Whether `hazard` is empty. If not, fails at `warp`'s instruction.
  static bool isSafe(Warp &warp, uint32_t address,
                     const std::optional<SharedMemory::Hazard> &hazard) {
    if (hazard)
      warp.fail(hazard->describe(address));
    return !hazard;
  }
  /// Whether the bytes are aligned and in shared memory. If not, fails.
  bool checkShared(Warp &warp, uint32_t address, uint32_t bytes,
                   uint32_t alignment);
  /// Returns the valid mbarrier at `address`, or fails and returns null.
  Mbarrier *findMbarrier(Warp &warp, uint32_t address);

  void fail(const llvm::Twine &message);
  /// Fails with a list of where every warp is.
  void failWithPositions(const std::string &message);
  bool hasFailed() const { return !error.empty(); }
  const std::string &getError() const { return error; }

  Grid &grid;
  const uint64_t number;
  const Dim3 position;
  SharedMemory shared;
  TensorMemory tensorMemory;
  std::vector<Warp> warps;
  std::array<Rendezvous, kNamedBarriers> barriers;
  std::array<Rendezvous, kMaxWarps / kWarpgroupWarps> warpgroups;
  std::map<uint32_t, Mbarrier> mbarriers;
  /// Registers for each lane that `setmaxnreg` has given up.
  uint32_t spareRegisters = 0;

  /// Counts what can unblock a warp: arrivals, completions and exits.
  uint64_t events = 0;
  /// Counts the reads with which a thread could be spinning.
  uint64_t polls = 0;
  bool wroteGlobal = false;
  /// Set while nothing else can run: `try_wait` then gives up.
  bool waitsTimeOut = false;

private:
  struct Copy {
    Event event;
    std::function<void()> complete;
  };

  uint64_t runRound();
  void completeCopy(size_t index);
  void checkCopiesAwaited();

  std::mt19937_64 random;
  std::vector<unsigned> order;
  std::vector<Copy> copies;
  /// By agent.
  std::map<uint32_t, Event> lastCopies;
  uint64_t instructionsSinceWrite = 0;
  std::string error;
};

} // namespace fp8attn::sim

#endif // FP8ATTN_LIB_SIMULATOR_BLOCK_H
