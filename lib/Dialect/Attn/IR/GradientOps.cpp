//===- GradientOps.cpp - attn.sdpa_grad and attn.fused_grad ---------------===//

#include "Verification.h"
#include "fp8attn/Dialect/Attn/IR/Derivative.h"
#include "fp8attn/Dialect/Attn/IR/Packing.h"

using namespace mlir;
using namespace fp8attn;
using namespace fp8attn::attn;

StringRef attn::stringifyRole(GradientRole role) {
  static constexpr StringLiteral kNames[] = {"query",
                                             "key",
                                             "value",
                                             "output_grad",
                                             "columnwise_query",
                                             "columnwise_key",
                                             "columnwise_output_grad"};
  return kNames[llvm::to_underlying(role)];
}

GradientRole attn::getRowwise(GradientRole role) {
  using enum GradientRole;
  return role == ColumnwiseQuery        ? Query
         : role == ColumnwiseKey        ? Key
         : role == ColumnwiseOutputGrad ? OutputGrad
                                        : role;
}

Role attn::getSide(GradientRole role) {
  role = getRowwise(role);
  return role == GradientRole::Key || role == GradientRole::Value ? Role::Key
                                                                  : Role::Query;
}

//===----------------------------------------------------------------------===//
// What both ops check
//===----------------------------------------------------------------------===//

static bool isPacked(TensorValue data) {
  return data.getType().getRank() != kNumAxes;
}

static LogicalResult verifyGradient(GradientOpInterface op) {
  if (failed(verifyAttention(op)))
    return failure();
  if (op.getSinksGrad() && !op.getSinks())
    return op.emitOpError("sinks_grad needs sinks (D1)");

  auto verifyLike = [&](StringRef name, TensorValue tensor, StringRef modelName,
                        TensorValue model) {
    return !tensor ? success()
                   : verifyShape(op, name, tensor, model.getType().getShape(),
                                 "to match " + modelName, "D1");
  };
  for (auto [name, gradient, model] :
       {std::tuple{"query", op.getQueryGrad(), op.getQuery()},
        {"key", op.getKeyGrad(), op.getKey()},
        {"value", op.getValueGrad(), op.getValue()},
        {"output", op.getOutputGrad(), op.getOutput()},
        {"lse", op.getLseGrad(), op.getLse()},
        {"sinks", op.getSinksGrad(), op.getSinks()}})
    if (failed(verifyLike(std::string(name) + "_grad", gradient, name, model)))
      return failure();

  for (GradientRole role : kGradientRoles) {
    TensorValue data = op.getScaledOperand(role).data;
    TensorValue model = op.getScaledOperand(getRowwise(role)).data;
    if (failed(data && isPacked(data)
                   ? verifyPackedShape(op, stringifyRole(role), data,
                                       model.getType().getShape(),
                                       op.getBounds(getSide(role)))
                   : verifyLike(stringifyRole(role), data,
                                stringifyRole(getRowwise(role)), model)))
      return failure();
  }
  return success();
}

static LogicalResult verifyDifferentiable(GradientOpInterface op) {
  if (failed(verifyScoreRegion(op)))
    return failure();
  return success(op.getScore().empty() ||
                 differentiateScore(op.getScore().front()));
}

static void nameResults(Operation *op, OpAsmSetValueNameFn setName) {
  for (auto [result, name] :
       llvm::zip(op->getResults(), std::array{"query_grad", "key_grad",
                                              "value_grad", "sinks_grad"}))
    setName(result, name);
}

//===----------------------------------------------------------------------===//
// SdpaGradOp
//===----------------------------------------------------------------------===//

/// The `group`th declared operand, which may be absent.
template <typename Op>
static TensorValue getDeclared(Op op, unsigned group) {
  auto values = op.getODSOperands(group);
  return values.empty() ? nullptr : cast<TensorValue>(values.front());
}

ScaledTensor SdpaGradOp::getScaledOperand(GradientRole role) {
  return {getDeclared(*this, llvm::to_underlying(role)), nullptr, nullptr};
}

LogicalResult SdpaGradOp::verify() { return verifyGradient(*this); }

LogicalResult SdpaGradOp::verifyRegions() {
  return verifyDifferentiable(*this);
}

void SdpaGradOp::getAsmResultNames(OpAsmSetValueNameFn setName) {
  nameResults(*this, setName);
}

//===----------------------------------------------------------------------===//
// FusedGradOp
//===----------------------------------------------------------------------===//

static StringAttr getBlocksName(FusedGradOp op, GradientRole role) {
  return StringAttr::get(op.getContext(), stringifyRole(role) + "_blocks");
}

// Each role declares its data, and then its scale.

ScaledTensor FusedGradOp::getScaledOperand(GradientRole role) {
  unsigned group = 2 * llvm::to_underlying(role);
  return {getDeclared(*this, group), getDeclared(*this, group + 1),
          (*this)->getAttrOfType<BlocksAttr>(getBlocksName(*this, role))};
}

void FusedGradOp::setScaledOperand(GradientRole role, ScaledTensor operand) {
  unsigned group = 2 * llvm::to_underlying(role);
  for (Value value : {operand.data, operand.scale}) {
    auto [first, count] = getODSOperandIndexAndLength(group);
    (*this)->setOperands(first, count, value);
    getProperties().operandSegmentSizes[group++] = 1;
  }
  (*this)->setAttr(getBlocksName(*this, role), operand.blocks);
}

bool attn::isMX(BlocksAttr blocks, Type scaleType) {
  return isa<Float8E8M0FNUType>(scaleType) &&
         llvm::any_of(kRoles, [&](Role role) {
           return blocks == getMXBlocks(blocks.getContext(), role);
         });
}

LogicalResult
attn::verifyFusibleOperand(function_ref<InFlightDiagnostic()> emitError,
                           GradientRole role, RankedTensorType data,
                           BlocksAttr blocks, Type scaleType) {
  if (role == GradientRole::Value &&
      !isa<Float8E4M3FNType>(data.getElementType()))
    return emitError() << "the value must be f8E4M3FN, but is "
                       << data.getElementType() << " (D4)";
  if (data.getRank() == kNumAxes && isMX(blocks, scaleType))
    return success();

  auto refuse = [&](const Twine &reason, const Twine &fix) -> LogicalResult {
    return emitError() << "the " << stringifyRole(role) << "'s " << scaleType
                       << " scales in blocks " << blocks.str() << " vary "
                       << reason << ", which a gradient sums over; use " << fix
                       << " (D3)";
  };
  if (!blocks.isWhole(Channels))
    return refuse("along the channels", "'*' along the channels");
  if (getRowwise(role) != GradientRole::OutputGrad &&
      blocks.getBlock(Sequence) % kPackedKeys != 0)
    return refuse("within a tile of tokens", "'*' or a multiple of " +
                                                 Twine(kPackedKeys) +
                                                 " along the sequence");
  return success();
}

LogicalResult FusedGradOp::verify() {
  if (failed(verifyGradient(*this)))
    return failure();
  for (GradientRole role : kGradientRoles) {
    auto [data, scale, blocks] = getScaledOperand(role);
    if (!data && !scale && !blocks)
      continue;
    if (!data || !scale || !blocks)
      return emitOpError() << stringifyRole(role)
                           << " needs data, a scale and blocks (D5)";
    if (failed(verifyScaleShape(
            *this, stringifyRole(role) + "_scale", scale, blocks,
            getScaledOperand(getRowwise(role)).data.getType().getShape(),
            getBounds(getSide(role)))) ||
        failed(verifyFusibleOperand([&] { return emitOpError(); }, role,
                                    data.getType(), blocks,
                                    scale.getType().getElementType())))
      return failure();
  }
  return success();
}

LogicalResult FusedGradOp::verifyRegions() {
  return verifyDifferentiable(*this);
}

void FusedGradOp::getAsmResultNames(OpAsmSetValueNameFn setName) {
  nameResults(*this, setName);
}
