//===- GradientOperands.cpp - What the gradient kernels take --------------===//

#include "GradientOperands.h"

#include "Attention.h"
#include "Rebase.h"
#include "TileProgram.h"

using namespace mlir;
using namespace fp8attn;

using attn::GradientRole;
using attn::Role;
using attn::ScaledTensor;
using attn::TensorValue;

bool fp8attn::isWanted(attn::FusedGradOp op, Role role) {
  Operation *fast = getFastOp(op);
  return !getGradient(fast ? cast<attn::FusedGradOp>(fast) : op, role)
              .use_empty();
}

/// Whether each operand has MX blocks along the axis that its product sums.
static bool isMXFP8(attn::FusedGradOp op) {
  return llvm::all_of(attn::kGradientRoles, [&](GradientRole role) {
    bool isColumnwise = role != getRowwise(role);
    return op.getScaledOperand(role).blocks ==
           attn::getMXBlocks(op.getContext(),
                             isColumnwise ? Role::Value : Role::Query);
  });
}

void fp8attn::prepareOperands(attn::FusedGradOp op) {
  using enum GradientRole;
  if (isMXFP8(op) && !op.getKeyMean()) {
    auto fallback = cast<attn::FusedGradOp>(addFallback(op));
    for (GradientRole role : attn::kGradientRoles)
      fallback.setScaledOperand(
          role, guardOperand(fallback, op.getScaledOperand(role),
                             op.getBounds(getSide(role)),
                             /*packs=*/role != getRowwise(role)));
  }

  ImplicitLocOpBuilder b(op.getLoc(), op);
  for (GradientRole role :
       {Query, Key, Value, ColumnwiseQuery, ColumnwiseKey}) {
    ScaledTensor operand = op.getScaledOperand(role);
    if (operand.data &&
        attn::isMX(operand.blocks, getElementTypeOrSelf(operand.scale)))
      op.setScaledOperand(role, rebase(b, operand, op.getBounds(getSide(role)),
                                       attn::kPackedKeys, getRaisedFlags(op),
                                       kGradientTolerance));
  }

  for (auto [role, gradient] :
       {std::pair{ColumnwiseQuery, Role::Key}, {ColumnwiseKey, Role::Query}}) {
    ScaledTensor operand = op.getScaledOperand(role);
    if (!operand.data)
      operand = op.getScaledOperand(getRowwise(role));
    if (!isWanted(op, gradient) ||
        operand.data.getType().getRank() != attn::kNumAxes)
      continue;
    operand.data =
        attn::PackOp::create(b, operand.data, op.getBounds(getSide(role)));
    op.setScaledOperand(role, operand);
  }
}

Job fp8attn::getGradientQuantizer(attn::FusedGradOp op) {
  Job job;
  if (getGuard(op))
    return job;
  for (GradientRole role :
       {GradientRole::OutputGrad, GradientRole::ColumnwiseOutputGrad}) {
    auto [data, scale, blocks] = op.getScaledOperand(role);
    auto quantize = data ? data.getDefiningOp<attn::QuantizeOp>() : nullptr;
    if (!quantize || !data.hasOneUse() ||
        quantize.getBounds() != op.getBounds(Role::Query))
      continue;
    if (attn::ComputeScaleOp own = getOwnScale(quantize);
        own && own.getScale() == scale && own.getBlocks() == blocks &&
        scale.hasNUses(2) && fitsInTile(blocks, attn::kPackedKeys))
      job.push_back(own);
    job.push_back(quantize);
  }
  return job;
}

void fp8attn::inferGradientSizes(Host &host, attn::FusedGradOp op) {
  requireClauseSizes(host, op);
  Values query = host.getSizes(op.getQuery()), key = host.getSizes(op.getKey());
  Values value = key, output = query;
  value[attn::Channels] = output[attn::Channels] =
      host.getSizes(op.getValue())[attn::Channels];
  Values rowwise[] = {query, key, value, output};

  for (GradientRole role : attn::kGradientRoles) {
    auto [data, scale, blocks] = op.getScaledOperand(role);
    if (!data)
      continue;
    const Values &sizes = rowwise[llvm::to_underlying(getRowwise(role))];
    TensorValue offsets = op.getBounds(getSide(role)).offsets;
    std::string name = ("the " + stringifyRole(role)).str();
    if (auto pack = data.getDefiningOp<attn::PackOp>())
      host.requireSizes(pack.getInput(), name, sizes);
    host.requireSizes(
        data, name,
        data.getType().getRank() == attn::kNumAxes
            ? sizes
            : getPackedSizes(host, sizes, data.getType(), offsets));
    host.requireSizes(scale, name + "'s scale",
                      getScaleSizes(host, sizes, blocks, offsets));
  }
  host.requireSizes(op.getOutput(), "the output", output);
  host.requireSizes(op.getLse(), "the lse", ValueRange(query).drop_back());
  host.requireSizes(op.getLseGrad(), "the lse_grad",
                    ValueRange(query).drop_back());

  for (auto [role, sizes] : llvm::zip(attn::kRoles, rowwise))
    host.setSizes(getGradient(op, role), sizes);
  if (op.getSinksGrad())
    host.setSizes(op.getSinksGrad(), query[attn::Heads]);
}
