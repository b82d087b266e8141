//===- Inputs.h - Random arguments that suit a function ---------*- C++ -*-===//

#ifndef FP8ATTN_TOOLS_RUN_INPUTS_H
#define FP8ATTN_TOOLS_RUN_INPUTS_H

#include "Array.h"
#include "fp8attn-c/Runtime.h"

#include <random>

namespace fp8attn::tools {

/// What an argument is to the function.
struct Usage {
  enum Kind { Data, Scale, Lengths, Offsets, Pages, Mask };

  /// From how the attn ops use `argument`. Without it, as for an artifact, from
  /// the type alone, with axes [batch, heads, sequence, channels].
  static Usage get(const Fp8attnTensorInfo &info, mlir::Value argument);

  Kind kind = Data;
  /// For Q, K and V, the axis of the tokens.
  std::optional<int> sequenceAxis;
};

/// Data is about standard normal, FP8 data once it is scaled. Lengths and
/// offsets stay within `tokens`.
Array generate(llvm::ArrayRef<int64_t> shape, ElementType type,
               Usage::Kind kind, int64_t tokens, std::mt19937_64 &random);

} // namespace fp8attn::tools

#endif // FP8ATTN_TOOLS_RUN_INPUTS_H
