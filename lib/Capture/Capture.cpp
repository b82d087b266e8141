//===- Capture.cpp - From upstream dialects to attn ops -------------------===//

#include "Attention.h"

#include "fp8attn/Capture/Passes.h"

#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Interfaces/FunctionInterfaces.h"

namespace fp8attn::capture {
#define GEN_PASS_DEF_ATTNCAPTUREPASS
#include "fp8attn/Capture/Passes.h.inc"
} // namespace fp8attn::capture

using namespace mlir;
using namespace fp8attn;
using namespace fp8attn::capture;

/// Returns the value that takes the place of the attention's.
static Value raise(const Attention &attention, Sizes &sizes,
                   std::optional<attn::Recipe> recipe) {
  ImplicitLocOpBuilder b(attention.candidate.softmax.getLoc(),
                         attention.replaced.getDefiningOp());
  StepEmitter emitter(b, sizes);
  SmallVector<Value> inputs;
  for (const auto &[name, step] : attention.getInputs())
    inputs.push_back(emitter.emit(step));
  Value output = attention.build(b, inputs, recipe);
  if (attention.probabilityScale &&
      isa<Float8E4M3FNType>(attention.probabilityType)) {
    auto op = output.getDefiningOp<attn::SdpaOp>();
    OpBuilder before(op);
    op.getProbabilityScaleMutable().assign(arith::ConstantOp::create(
        before, op.getLoc(),
        DenseElementsAttr::get(RankedTensorType::get({}, b.getF32Type()),
                               float(*attention.probabilityScale))));
  }
  emitter.setOutput(attention.output, output);
  return emitter.cast(emitter.emit(attention.replacement),
                      attention.replaced.getType());
}

/// Asking for a size must not keep a tensor of scores alive.
static void forwardSizes(Value tensor, Sizes &sizes) {
  for (Operation *user : tensor.getUsers()) {
    auto dim = dyn_cast<tensor::DimOp>(user);
    if (!dim || dim->getBlock() != tensor.getParentBlock())
      continue;
    ImplicitLocOpBuilder b(dim.getLoc(), dim);
    OpFoldResult size =
        StepEmitter(b, sizes).emit(sizes.getInteger(dim.getResult()));
    dim.replaceAllUsesWith(
        getValueOrCreateConstantIndexOp(b, dim.getLoc(), size));
  }
}

/// Erases `dead`, and what only it used. The rest of the block is the host's.
static void eraseWithProducers(Block &block, DenseSet<Operation *> dead) {
  for (Operation &op : llvm::make_early_inc_range(llvm::reverse(block))) {
    if (!dead.contains(&op) || !op.use_empty() || !isRemovable(&op))
      continue;
    op.walk([&](Operation *nested) {
      for (Value operand : nested->getOperands())
        dead.insert(operand.getDefiningOp());
    });
    op.erase();
  }
}

namespace {
struct AttnCapturePass : capture::impl::AttnCapturePassBase<AttnCapturePass> {
  using Base::Base;

  void runOnOperation() override {
    if (!recipe.empty() && !attn::symbolizeRecipe(recipe)) {
      emitError(getOperation()->getLoc())
          << "unknown recipe '" << recipe << "'";
      return signalPassFailure();
    }
    SmallVector<Block *> blocks;
    getOperation()->walk([&](Block *block) { blocks.push_back(block); });
    for (Block *block : blocks)
      capture(*block);
  }

  void report(const Refusal &refusal, Location location, bool isError) {
    InFlightDiagnostic diagnostic =
        isError ? emitError(location) : emitRemark(location);
    diagnostic << "attention was not captured: " << refusal.reason << "; "
               << refusal.fix;
    diagnostic.attachNote(refusal.blocker.getLoc()) << "this is in the way";
    if (isError)
      signalPassFailure();
  }

  void capture(Block &block) {
    SmallVector<Candidate> candidates = findCandidates(block);
    if (candidates.empty())
      return;
    Sizes sizes(block);
    Tables tables(nullptr);
    SmallVector<std::unique_ptr<Attention>> attentions;
    for (const Candidate &candidate : candidates) {
      std::unique_ptr<Attention> attention = match(candidate, sizes, tables);
      if (attention && !attention->refusal && onlyFusible)
        attention->refusal = attention->checkOperands(!recipe.empty());
      if (attention && attention->refusal)
        report(*attention->refusal, candidate.softmax.getLoc(),
               requireCaptured);
      else if (attention)
        attentions.push_back(std::move(attention));
    }

    // One attention's output may be another's input, so all are built first.
    SmallVector<Value> replacements;
    for (const std::unique_ptr<Attention> &attention : attentions) {
      for (const Operand &operand : attention->operands)
        if (recipe.empty() && !operand.origin.fix.empty())
          emitRemark(operand.origin.blocker.getLoc())
              << operand.origin.reason << "; " << operand.origin.fix;
      replacements.push_back(
          raise(*attention, sizes, attn::symbolizeRecipe(recipe)));
    }
    DenseSet<Operation *> dead;
    for (const std::unique_ptr<Attention> &attention : attentions)
      for (Value value : attention->interior) {
        forwardSizes(value, sizes);
        dead.insert(value.getDefiningOp());
        dead.insert_range(value.getUsers());
      }
    for (auto [attention, value] : llvm::zip_equal(attentions, replacements))
      attention->replaced.replaceAllUsesWith(value);
    eraseWithProducers(block, std::move(dead));
  }
};
} // namespace
