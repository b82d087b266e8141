//===- Clock.h - What is known to have happened -----------------*- C++ -*-===//
//
// A vector clock: a count of events for each agent that touches shared or
// tensor memory. Synchronisation passes clocks on, so a warp's clock covers an
// access exactly if the program orders it before the warp's next instruction.
//
//===----------------------------------------------------------------------===//

#ifndef FP8ATTN_LIB_SIMULATOR_CLOCK_H
#define FP8ATTN_LIB_SIMULATOR_CLOCK_H

#include "Kernel.h"

namespace fp8attn::sim {

/// The agents of a block. Each value is the first of a range.
enum Agent : uint32_t {
  /// A warp's own loads and stores.
  kWarpAgents = 0,
  /// A warp's stores, as far as a `fence.proxy.async` has followed them.
  kFencedAgents = 32,
  /// A warp's `cp.async` copies.
  kCopyAgents = 64,
  /// A warp's bulk stores.
  kBulkStoreAgents = 96,
  /// A warpgroup's products.
  kWgmmaAgents = 128,
  /// A warp's `tcgen05.mma` and `tcgen05.cp`.
  kProductAgents = 136,
  /// A warp's `tcgen05.ld` and `tcgen05.st`.
  kTensorLoadAgents = 168,
  kTensorStoreAgents = 200,
  /// The bulk loads that complete on one mbarrier; events are its phases.
  kMbarrierAgents = 232,
};

/// The `time`th event of an agent. Time 0 precedes everything.
struct Event {
  uint32_t agent = 0;
  uint32_t time = 0;
  unsigned line = 0;

  bool isAsynchronous() const { return agent >= kCopyAgents; }
};

class Clock {
public:
  uint32_t get(uint32_t agent) const {
    return agent < times.size() ? times[agent] : 0;
  }
  bool covers(const Event &event) const {
    return get(event.agent) >= event.time;
  }

  void advance(uint32_t agent, uint32_t time) {
    times.resize(std::max<size_t>(times.size(), agent + 1));
    times[agent] = std::max(times[agent], time);
  }

  /// Learns all that `other` knows.
  void join(const Clock &other) {
    times.resize(std::max(times.size(), other.times.size()));
    for (size_t i = 0, e = other.times.size(); i != e; ++i)
      times[i] = std::max(times[i], other.times[i]);
  }

  /// Keeps only what `other` knows too.
  void meet(const Clock &other) {
    times.resize(std::min(times.size(), other.times.size()));
    for (size_t i = 0, e = times.size(); i != e; ++i)
      times[i] = std::min(times[i], other.times[i]);
  }

private:
  std::vector<uint32_t> times;
};

} // namespace fp8attn::sim

#endif // FP8ATTN_LIB_SIMULATOR_CLOCK_H
