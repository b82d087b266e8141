//===- Targets.h - The supported GPU architectures --------------*- C++ -*-===//
//
// Everything else asks a target what it can do, never what it is called. The
// runtime includes this too, so it needs no LLVM.
//
//===----------------------------------------------------------------------===//

#ifndef FP8ATTN_TARGET_TARGETS_H
#define FP8ATTN_TARGET_TARGETS_H

#include <string>
#include <string_view>

namespace fp8attn {

struct Target {
  /// Null if there is no such target.
  static const Target *find(std::string_view name);
  static const Target *find(int major, int minor);
  /// Each target with its products, for an error message.
  static std::string describeAll();

  std::string_view name, products;
  /// The compute capability. Code for a target runs on no other.
  int major, minor;

  /// Whether products accumulate in tensor memory (tcgen05), rather than in
  /// registers (WGMMA).
  bool hasTensorMemory;
  /// Whether a product can apply MX scales.
  bool scalesBlocks;
  /// Whether a product can read an FP8 operand that is summed along its rows.
  bool transposesFP8;
};

inline constexpr Target kTargets[] = {
    {"sm_90a", "H100, H200", 9, 0, /*hasTensorMemory=*/false,
     /*scalesBlocks=*/false, /*transposesFP8=*/false},
    {"sm_100a", "B200, GB200", 10, 0, /*hasTensorMemory=*/true,
     /*scalesBlocks=*/true, /*transposesFP8=*/true}};

inline const Target *Target::find(std::string_view name) {
  for (const Target &target : kTargets)
    if (target.name == name)
      return &target;
  return nullptr;
}

inline const Target *Target::find(int major, int minor) {
  for (const Target &target : kTargets)
    if (target.major == major && target.minor == minor)
      return &target;
  return nullptr;
}

inline std::string Target::describeAll() {
  std::string text;
  for (const Target &target : kTargets)
    text.append(text.empty() ? "" : " and ")
        .append(target.name)
        .append(" (")
        .append(target.products)
        .append(")");
  return text;
}

} // namespace fp8attn

#endif // FP8ATTN_TARGET_TARGETS_H
