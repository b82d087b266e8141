//===- Kernel.h - A kernel, decoded for execution ---------------*- C++ -*-===//

#ifndef FP8ATTN_LIB_SIMULATOR_KERNEL_H
#define FP8ATTN_LIB_SIMULATOR_KERNEL_H

#include "llvm/ADT/SmallVector.h"
#include "llvm/ADT/StringRef.h"
#include "llvm/ADT/bit.h"

#include <array>
#include <cstdint>
#include <functional>
#include <optional>
#include <vector>

namespace fp8attn::sim {

struct Warp;

enum class Target { Sm90a, Sm100a };

inline llvm::StringRef getName(Target target) {
  return target == Target::Sm90a ? "sm_90a" : "sm_100a";
}

constexpr unsigned kWarpSize = 32;
constexpr unsigned kWarpgroupWarps = 4;
constexpr unsigned kMaxThreads = 1024;
constexpr unsigned kMaxWarps = kMaxThreads / kWarpSize;
/// The driver keeps the first kilobyte of shared memory.
constexpr uint32_t kSharedBase = 1024;
constexpr uint32_t kMaxSharedBytes = 227 * 1024;
/// Bytes of all ones are a NaN in every floating-point format.
constexpr uint8_t kPoison = 0xFF;
constexpr uint32_t kPoisonWord = kPoison * 0x01010101U;

/// One value for each thread of a warp.
template <typename T>
using Lanes = std::array<T, kWarpSize>;

/// One bit for each thread of a warp.
using Mask = uint32_t;
constexpr Mask kAllLanes = ~Mask(0);

inline unsigned firstLane(Mask mask) { return llvm::countr_zero(mask); }

/// Iterates over the lanes of a mask.
struct LanesOf {
  Mask rest;

  LanesOf begin() const { return *this; }
  LanesOf end() const { return {0}; }
  unsigned operator*() const { return firstLane(rest); }
  void operator++() { rest &= rest - 1; }
  bool operator==(const LanesOf &) const = default;
};

/// A place in a warp's register file, which also holds the constants and the
/// special registers. A slot has 32 bits; a wide value takes two, low first.
struct Register {
  uint32_t slot = 0;
  bool wide = false;
};

struct Predicate {
  Register value;
  bool negated = false;
};

/// How an instruction ended.
enum class Step {
  Done,
  /// Done, and other threads should run next: this one may be spinning.
  Yield,
  /// Not done; it will be tried again.
  Blocked,
  Fault,
};

struct Instruction {
  /// Runs the instruction for the active lanes, of which there is at least one.
  std::function<Step(Warp &, Mask)> execute;
  std::optional<Predicate> guard;
  /// The lanes that must all have come here first, for `.sync` instructions.
  std::optional<Register> members;
  llvm::SmallVector<uint32_t, 4> readSlots;
  llvm::SmallVector<uint32_t, 2> writtenSlots;
  /// A move, which the assembler removes by giving both sides one register.
  bool renames = false;
  unsigned line = 0;
  llvm::StringRef text;
};

using Dim3 = std::array<uint32_t, 3>;

/// What the special registers are computed from. Blocks are one-dimensional.
struct ThreadPosition {
  uint32_t thread, threads;
  Dim3 block, grid;
};
using SpecialRegister = uint32_t (*)(const ThreadPosition &);

struct Kernel {
  struct Parameter {
    uint32_t offset, bytes;
  };

  llvm::StringRef name;
  Target target = Target::Sm90a;
  std::vector<Instruction> instructions;

  uint32_t slots = 0;
  std::vector<std::pair<uint32_t, uint32_t>> constants;
  std::vector<std::pair<uint32_t, SpecialRegister>> specialRegisters;

  std::vector<Parameter> parameters;
  uint32_t parameterBytes = 0;
  uint32_t localBytes = 0;
  /// Where the launch's shared memory starts, after the static variables.
  uint32_t dynamicSharedBase = kSharedBase;

  std::optional<uint32_t> requiredThreads;
  uint32_t maxThreads = kMaxThreads;
  uint32_t minBlocks = 1;
  uint32_t maxRegisters = 256;

  Register addRegister(bool wide) {
    Register added{slots, wide};
    slots += wide ? 2 : 1;
    return added;
  }
};

} // namespace fp8attn::sim

#endif // FP8ATTN_LIB_SIMULATOR_KERNEL_H
