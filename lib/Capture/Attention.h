//===- Attention.h - An attention that was found in a graph -----*- C++ -*-===//

#ifndef FP8ATTN_LIB_CAPTURE_ATTENTION_H
#define FP8ATTN_LIB_CAPTURE_ATTENTION_H

#include "Steps.h"
#include "Tables.h"

#include "fp8attn/Dialect/Attn/IR/Attn.h"

namespace fp8attn::capture {

/// Why an attention does not fuse.
struct Refusal {
  /// The value whose op is in the way.
  Value blocker;
  std::string reason;
  std::string fix;
};

/// A softmax, and the products that seem to lie on either side of it.
struct Candidate {
  /// The result of the op that takes the exponentials.
  Value softmax;
  /// Either product may be null.
  Value scores, values;
  /// Whether a user would expect attention here, whatever matching finds.
  bool isPlausible;
};

SmallVector<Candidate> findCandidates(Block &block);
/// The values that could replace the second product: it, and then each view,
/// cast or normalisation that is the only use of the one before.
SmallVector<Value> findOutputs(const Candidate &candidate);

struct Scale {
  const Step *step = nullptr;
  attn::BlocksAttr blocks;
};

/// Q, K or V, as `[B, H, S, D]`.
struct Operand {
  /// What the product reads.
  Value source;
  /// FP8, or else the floats that `divisor` or `rounding` quantize, if any.
  const Step *data = nullptr;
  /// Null if the graph does not quantize the operand to FP8.
  Type fp8Type;
  Scale divisor, scale;
  /// Set, instead of the scales' steps, if they are `attn.compute_scale`'s.
  std::optional<attn::Rounding> rounding;
  Type scaleType;
  /// The dequantizer, or else why there is none.
  Refusal origin;
};

struct Attention {
  /// The inputs of the attn ops, by name.
  SmallVector<std::pair<std::string, const Step *>> getInputs() const;
  /// Builds the attn ops, on one value for each of `getInputs`.
  Value build(ImplicitLocOpBuilder &b, ValueRange inputs,
              std::optional<attn::Recipe> recipe) const;
  /// Why the graph's quantizers do not allow `attn.fused`, if they do not.
  std::optional<Refusal> checkOperands(bool hasRecipe) const;

  Candidate candidate;
  /// If there is one, nothing below is valid.
  std::optional<Refusal> refusal;

  std::array<Operand, 3> operands;
  float scale = 1;
  attn::BandAttr band;
  const Step *mask = nullptr, *sinks = nullptr;
  SmallVector<const Step *> scoreInputs;
  mutable Region score;
  /// Whether a mask had to stay in `score`, since its fill is finite.
  bool hasFiniteMask = false;
  /// The type to which the graph rounds the probabilities, if it does.
  Type probabilityType;
  std::optional<double> probabilityScale;

  /// `replacement` takes the place of `replaced`, and is made from `output`.
  const Step *output = nullptr, *replacement = nullptr;
  Value replaced;
  /// The values from the scores to `replaced`, in order.
  SmallVector<Value> interior;
  std::deque<Step> steps;
};

/// Changes nothing. Null if the candidate turns out to be no attention.
std::unique_ptr<Attention> match(const Candidate &candidate, Sizes &sizes,
                                 Tables &tables);

/// Whether only its results matter. An assertion about them, which torch-mlir
/// puts before a reciprocal, goes with them.
bool isRemovable(Operation *op);

/// The first error that `run` reports, in place of its diagnostics.
std::string catchError(MLIRContext *context, function_ref<void()> run);

} // namespace fp8attn::capture

#endif // FP8ATTN_LIB_CAPTURE_ATTENTION_H
