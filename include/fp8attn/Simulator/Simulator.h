//===- Simulator.h - A device that interprets PTX on the CPU ----*- C++ -*-===//
//
// Runs a program's PTX with the hardware's layouts and arithmetic, and reports
// the faults that a GPU would hide or hang on. See docs/simulator.md.
//
//===----------------------------------------------------------------------===//

#ifndef FP8ATTN_SIMULATOR_SIMULATOR_H
#define FP8ATTN_SIMULATOR_SIMULATOR_H

#include "fp8attn/Runtime/Device.h"

#include <cstdint>
#include <memory>
#include <string>

namespace fp8attn::sim {

/// When bulk copies take effect, and `tcgen05.commit` arrives.
enum class Completion {
  /// As they are issued.
  Early,
  /// Only when the block cannot go on without them.
  Late,
  /// At times drawn from the seed, which also orders the warps.
  Random,
};

/// What orders the instructions that use tensor memory.
enum class Ordering {
  /// Only what the ISA promises.
  Strict,
  /// What other compilers' kernels assume too: the `tcgen05` fences are
  /// implied, and all products and copies execute in the order of their issue.
  InOrder,
};

struct Options {
  /// sm_90a or sm_100a.
  std::string target = "sm_90a";
  /// Few, so that the loop of a persistent kernel iterates on small inputs.
  unsigned multiprocessors = 4;
  Completion completion = Completion::Random;
  uint64_t seed = 0;
  Ordering ordering = Ordering::Strict;
};

/// Device addresses are host addresses, and a kernel may touch only those in
/// `Launch::memory`. A launch has finished when it returns.
runtime::Status createDevice(const Options &options,
                             std::unique_ptr<runtime::Device> &device);

} // namespace fp8attn::sim

#endif // FP8ATTN_SIMULATOR_SIMULATOR_H
