//===- GradientRings.h - The kernel around a gradient pass ------*- C++ -*-===//

#ifndef FP8ATTN_LIB_CONVERSION_ATTNTOTILE_GRADIENTRINGS_H
#define FP8ATTN_LIB_CONVERSION_ATTNTOTILE_GRADIENTRINGS_H

#include "BackwardPlan.h"
#include "Gradient.h"

namespace fp8attn {

/// The rings of a pass, the warp that loads them, and the launch.
class GradientRings {
  using Value = mlir::Value;

public:
  /// One for each of `BackwardPlan::Input`; null if the pass lacks it.
  using Slots = std::array<Value, BackwardPlan::kNumInputs>;

  /// Without `terms`, dO is read as the op has it.
  GradientRings(Host &host, attn::FusedGradOp op, const GradientTerms *terms,
                const BackwardPlan &plan, const GradientPass &pass)
      : host(host), op(op), terms(terms), plan(plan), pass(pass) {}

  /// `buildScaler` may be null; it builds a warp of its own. `buildGroup` gets
  /// the first of a warpgroup's rows.
  void launch(bool isFirstPass, Host::KernelPart buildScaler,
              llvm::function_ref<void(TileBuilder &, Value)> buildGroup);

  Value get(BackwardPlan::Input input) const { return rings[input]; }
  /// Gives `slots` those of the `inputs` that it lacks, in one wait.
  Slots acquire(TileBuilder &b, llvm::ArrayRef<BackwardPlan::Input> inputs,
                Slots slots = {}) const;

private:
  Value getSource(BackwardPlan::Input input);
  void buildLoader(TileBuilder &b);

  Host &host;
  attn::FusedGradOp op;
  const GradientTerms *terms;
  const BackwardPlan &plan;
  const GradientPass &pass;
  Slots rings;
};

/// Releases those that are not null.
void release(TileBuilder &b, llvm::ArrayRef<mlir::Value> slots);

} // namespace fp8attn

#endif // FP8ATTN_LIB_CONVERSION_ATTNTOTILE_GRADIENTRINGS_H
