//===- Attention.cpp - The attn ops of a captured attention ---------------===//

#include "Attention.h"

#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/IR/Diagnostics.h"
#include "mlir/IR/IRMapping.h"

using namespace mlir;
using namespace fp8attn;
using namespace fp8attn::capture;

static bool isSameScale(const Operand &operand) {
  return operand.divisor.step == operand.scale.step;
}

SmallVector<std::pair<std::string, const Step *>> Attention::getInputs() const {
  SmallVector<std::pair<std::string, const Step *>> inputs;
  auto add = [&](const Twine &name, const Step *step) {
    if (step)
      inputs.emplace_back(name.str(), step);
  };
  for (auto [role, operand] : llvm::zip_equal(attn::kRoles, operands)) {
    StringRef name = attn::stringifyRole(role);
    add(name, operand.data);
    add(name + "_scale", operand.scale.step);
    if (!isSameScale(operand))
      add(name + "_divisor", operand.divisor.step);
  }
  add("sinks", sinks);
  add("mask", mask);
  for (auto [number, input] : llvm::enumerate(scoreInputs))
    add("score_input" + Twine(number), input);
  return inputs;
}

static Value buildOperand(ImplicitLocOpBuilder &b, const Operand &operand,
                          function_ref<Value()> nextInput) {
  Value data = nextInput(), none;
  if (!operand.fp8Type)
    return data;
  auto type = cast<RankedTensorType>(data.getType());
  attn::BlocksAttr blocks = operand.scale.blocks;
  Value scale =
      operand.rounding
          ? attn::ComputeScaleOp::create(
                b,
                type.clone(blocks.getScaleShape(type.getShape(), {}),
                           operand.scaleType),
                data, blocks, operand.fp8Type, *operand.rounding, none, none)
          : nextInput();
  if (type.getElementType() != operand.fp8Type)
    data = attn::QuantizeOp::create(b, type.clone(operand.fp8Type), data,
                                    isSameScale(operand) ? scale : nextInput(),
                                    operand.divisor.blocks, /*strict=*/false,
                                    none, none);
  return attn::DequantizeOp::create(b, type.clone(b.getF32Type()), data, scale,
                                    blocks, none, none);
}

Value Attention::build(ImplicitLocOpBuilder &b, ValueRange inputs,
                       std::optional<attn::Recipe> recipe) const {
  auto nextInput = [&] {
    return std::exchange(inputs, inputs.drop_front()).front();
  };
  SmallVector<Value> qkv;
  for (const Operand &operand : operands)
    qkv.push_back(buildOperand(b, operand, nextInput));
  auto shape = llvm::to_vector(cast<ShapedType>(qkv[0].getType()).getShape());
  shape.back() = cast<ShapedType>(qkv[2].getType()).getShape().back();

  attn::SdpaOp::Properties properties = {};
  std::fill_n(properties.operandSegmentSizes.begin(), qkv.size(), 1);
  properties.resultSegmentSizes.front() = 1;
  auto op = attn::SdpaOp::create(
      b, TypeRange(RankedTensorType::get(shape, output->type)), qkv,
      properties);
  op.setScale(APFloat(scale));
  op.setBandAttr(band);
  op.setRecipe(recipe);
  if (sinks)
    op.getSinksMutable().assign(nextInput());
  if (mask)
    op.getMaskMutable().assign(nextInput());
  op.getScoreInputsMutable().assign(inputs);
  IRMapping mapping;
  score.cloneInto(&op.getScore(), mapping);
  return op.getOutput();
}

bool capture::isRemovable(Operation *op) {
  auto generic = dyn_cast<linalg::GenericOp>(op);
  if (!generic || !generic.hasPureTensorSemantics())
    return wouldOpBeTriviallyDead(op);
  return llvm::all_of(
      generic.getBody()->without_terminator(), [](Operation &step) {
        return isa<cf::AssertOp>(step) || wouldOpBeTriviallyDead(&step);
      });
}

std::string capture::catchError(MLIRContext *context,
                                function_ref<void()> run) {
  std::string error;
  ScopedDiagnosticHandler handler(context, [&](Diagnostic &diagnostic) {
    if (error.empty() && diagnostic.getSeverity() == DiagnosticSeverity::Error)
      error = diagnostic.str();
  });
  run();
  return error;
}

std::optional<Refusal> Attention::checkOperands(bool hasRecipe) const {
  for (auto [role, operand] : llvm::zip_equal(attn::kRoles, operands)) {
    Refusal refusal = operand.origin;
    if (!operand.fp8Type && !hasRecipe) {
      if (refusal.fix.empty())
        refusal.fix = "export the model with FP8 quantizers on Q, K and V, or "
                      "ask for a recipe";
      return refusal;
    }
    if (!operand.fp8Type)
      continue;
    std::string error = catchError(refusal.blocker.getContext(), [&] {
      (void)attn::verifyFusibleBlocks(
          [&] { return emitError(refusal.blocker.getLoc()); }, role,
          operand.scale.blocks, operand.scaleType);
    });
    if (!error.empty()) {
      auto [reason, fix] = StringRef(error).rsplit(" (").first.split("; ");
      return Refusal{refusal.blocker, reason.str(), fix.str()};
    }
  }
  return std::nullopt;
}
