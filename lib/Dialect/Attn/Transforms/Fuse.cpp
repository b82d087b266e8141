//===- Fuse.cpp - From dequantize and sdpa to fused -----------------------===//

#include "DequantizedSource.h"
#include "fp8attn/Dialect/Attn/Transforms/Erase.h"
#include "fp8attn/Dialect/Attn/Transforms/Passes.h"

#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Dialect/Utils/IndexingUtils.h"
#include "mlir/IR/Dominance.h"
#include "mlir/Transforms/RegionUtils.h"

namespace fp8attn::attn {
#define GEN_PASS_DEF_ATTNFUSEPASS
#include "fp8attn/Dialect/Attn/Transforms/Passes.h.inc"
} // namespace fp8attn::attn

using namespace mlir;
using namespace fp8attn::attn;

/// The dequantizer's blocks, in the axes of the sdpa's operand.
static BlocksAttr getOperandBlocks(const DequantizedSource &source) {
  BlocksAttr blocks = source.getDequantize().getBlocks();
  return BlocksAttr::get(
      blocks.getContext(),
      applyPermutation(blocks.getExtents(), source.permutation));
}

/// `attn.fused` reads an operand and its scales by its own lengths and offsets.
static LogicalResult checkBounds(function_ref<InFlightDiagnostic()> refuse,
                                 AttentionOpInterface op, StringRef name,
                                 Role role, const DequantizedSource &source) {
  SequenceBounds own = source.getDequantize().getBounds();
  StringRef side = role == Role::Query ? "query" : "key";
  auto complain = [&] {
    return refuse() << "the " << name << "'s attn.dequantize has ";
  };
  if (!own) {
    BlocksAttr blocks = getOperandBlocks(source);
    if (op.isRagged() && blocks.groupsTokens())
      return complain() << "blocks " << blocks.str()
                        << ", which may span two sequences; quantize and "
                           "dequantize with the "
                        << side << "_offsets as offsets";
    return success();
  }
  StringRef kind = own.lengths ? "lengths" : "offsets";
  if (own != op.getBounds(role))
    return complain() << kind << " that are not the attention's " << side << "_"
                      << kind << "; give both the same value";
  if (source.permutation[Batch] != Batch ||
      source.permutation[Sequence] != Sequence)
    return complain() << kind
                      << ", but a transpose then moves its batch or sequence "
                         "axis; transpose the FP8 data instead";
  return success();
}

static LogicalResult
refuseUnquantized(function_ref<InFlightDiagnostic()> refuse, Operation *op,
                  StringRef name, const DequantizedSource &source,
                  StringRef advice) {
  InFlightDiagnostic diagnostic = refuse();
  diagnostic << "the " << name << " comes from ";
  if (Operation *blocker = source.tensor.getDefiningOp()) {
    diagnostic << "'" << blocker->getName() << "'";
    diagnostic.attachNote(blocker->getLoc())
        << "only linalg.transpose and casts among floats of 16 bits or more "
           "may lie between attn.dequantize and "
        << op->getName().getStringRef();
  } else {
    diagnostic << "argument #"
               << cast<BlockArgument>(source.tensor).getArgNumber();
  }
  return diagnostic << ", not from attn.dequantize; " << advice;
}

static LogicalResult checkFusible(function_ref<InFlightDiagnostic()> refuse,
                                  SdpaOp op, Role role,
                                  const DequantizedSource &source) {
  DequantizeOp dequantize = source.getDequantize();
  if (!dequantize)
    return refuseUnquantized(refuse, op, stringifyRole(role), source,
                             op.getRecipe()
                                 ? "run --attn-insert-quantizers first"
                                 : "quantize it, or add recipe<auto> and run "
                                   "--attn-insert-quantizers");
  return success(
      succeeded(verifyFusibleBlocks(
          refuse, role, getOperandBlocks(source),
          dequantize.getScale().getType().getElementType())) &&
      succeeded(checkBounds(refuse, op, stringifyRole(role), role, source)));
}

static LogicalResult checkFusible(function_ref<InFlightDiagnostic()> refuse,
                                  SdpaGradOp op, GradientRole role,
                                  const DequantizedSource &source) {
  DequantizeOp dequantize = source.getDequantize();
  if (!dequantize)
    return refuseUnquantized(refuse, op, stringifyRole(role), source,
                             "quantize it");
  return success(succeeded(verifyFusibleOperand(
                     refuse, role, dequantize.getInput().getType(),
                     getOperandBlocks(source),
                     dequantize.getScale().getType().getElementType())) &&
                 succeeded(checkBounds(refuse, op, stringifyRole(role),
                                       getSide(role), source)));
}

static TensorValue transpose(OpBuilder &b, Location loc, TensorValue tensor,
                             ArrayRef<int64_t> permutation) {
  if (isIdentityPermutation(permutation))
    return tensor;
  Value init = tensor::EmptyOp::create(
      b, loc,
      applyPermutation(tensor::getMixedSizes(b, loc, tensor), permutation),
      tensor.getType().getElementType());
  return cast<TensorValue>(
      linalg::TransposeOp::create(b, loc, tensor, init, permutation)
          ->getResult(0));
}

/// The dequantizer's data and scales, in the axes of the sdpa's operand.
static ScaledTensor getScaledOperand(OpBuilder &b,
                                     const DequantizedSource &source) {
  DequantizeOp op = source.getDequantize();
  SmallVector<int64_t> scalePermutation;
  for (int64_t axis : source.permutation)
    if (std::optional<unsigned> scaleAxis = op.getBlocks().getScaleAxis(axis))
      scalePermutation.push_back(*scaleAxis);
  return {transpose(b, op.getLoc(), op.getInput(), source.permutation),
          transpose(b, op.getLoc(), op.getScale(), scalePermutation),
          getOperandBlocks(source)};
}

/// The output's quantizer, if `output_scale` can stand for it. Its scale is
/// then defined before `op`.
static QuantizeOp claimOutputQuantizer(RewriterBase &rewriter, SdpaOp op,
                                       DominanceInfo &dominance) {
  if (!op.getOutput().hasOneUse())
    return nullptr;
  auto quantize = dyn_cast<QuantizeOp>(*op.getOutput().user_begin());
  if (!quantize || quantize.getInput() != op.getOutput() ||
      quantize.getStrict() || !quantize.getBlocks().isPerTensor())
    return nullptr;
  if (quantize.getBounds() && quantize.getBounds() != op.getBounds(Role::Query))
    return nullptr;
  TensorValue scale = quantize.getScale();
  if (!scale.getType().getElementType().isF32())
    return nullptr;
  if (!dominance.properlyDominates(scale, op) &&
      failed(moveValueDefinitions(rewriter, scale, op, dominance)))
    return nullptr;
  return quantize;
}

static void fuse(SdpaOp op, ArrayRef<DequantizedSource> sources,
                 Exponential defaultExponential, DominanceInfo &dominance) {
  IRRewriter rewriter(op);
  QuantizeOp quantize = claimOutputQuantizer(rewriter, op, dominance);
  ScaledTensor q = getScaledOperand(rewriter, sources[0]);
  ScaledTensor k = getScaledOperand(rewriter, sources[1]);
  ScaledTensor v = getScaledOperand(rewriter, sources[2]);

  auto getType = [](Value value) { return value ? value.getType() : Type(); };
  auto fused = FusedOp::create(
      rewriter, op.getLoc(),
      getType(quantize ? quantize.getOutput() : op.getOutput()),
      getType(op.getLse()), getType(op.getMaxLogit()), q.data, q.scale,
      q.blocks, k.data, k.scale, k.blocks, v.data, v.scale, v.blocks,
      quantize ? quantize.getScale() : Value(), /*page_table=*/Value(),
      /*parts=*/Value(), /*batch_invariant=*/false,
      op.getExponential().value_or(defaultExponential), op.getScaleAttr(),
      op.getBandAttr(), op.getQueryLengths(), op.getKeyLengths(),
      op.getQueryOffsets(), op.getKeyOffsets(), op.getKeyMean(), op.getSinks(),
      op.getMask(), op.getScoreInputs());
  fused->setDiscardableAttrs(op->getDiscardableAttrDictionary());
  fused.getScore().takeBody(op.getScore());

  if (quantize)
    rewriter.replaceOp(quantize, fused.getOutput());
  rewriter.replaceAllOpUsesWith(op, fused);
  eraseWithProducers(rewriter, op);
}

static void fuse(SdpaGradOp op) {
  IRRewriter rewriter(op);
  SmallVector<ScaledTensor> x;
  for (GradientRole role : kGradientRoles) {
    Value operand = op.getScaledOperand(role).data;
    x.push_back(operand ? getScaledOperand(rewriter, DequantizedSource(operand))
                        : ScaledTensor());
  }
  auto fused = FusedGradOp::create(
      rewriter, op.getLoc(), op.getResultTypes(), x[0].data, x[0].scale,
      x[0].blocks, x[1].data, x[1].scale, x[1].blocks, x[2].data, x[2].scale,
      x[2].blocks, x[3].data, x[3].scale, x[3].blocks, x[4].data, x[4].scale,
      x[4].blocks, x[5].data, x[5].scale, x[5].blocks, x[6].data, x[6].scale,
      x[6].blocks, op.getOutput(), op.getLse(), op.getLseGrad(),
      op.getScaleAttr(), op.getBandAttr(), op.getQueryLengths(),
      op.getKeyLengths(), op.getQueryOffsets(), op.getKeyOffsets(),
      op.getKeyMean(), op.getSinks(), op.getMask(), op.getScoreInputs());
  fused->setDiscardableAttrs(op->getDiscardableAttrDictionary());
  fused.getScore().takeBody(op.getScore());
  rewriter.replaceAllOpUsesWith(op, fused);
  eraseWithProducers(rewriter, op);
}

namespace {
struct AttnFusePass : fp8attn::attn::impl::AttnFusePassBase<AttnFusePass> {
  using Base::Base;

  void runOnOperation() override {
    fuseAll<SdpaOp>();
    fuseAll<SdpaGradOp>();
  }

  template <typename Op>
  void fuseAll() {
    SmallVector<Op> candidates;
    getOperation()->walk([&](Op op) { candidates.push_back(op); });
    for (Op op : candidates)
      if (failed(tryToFuse(op)) && requireFused)
        signalPassFailure();
  }

  auto getRefusal(Operation *op) const {
    return [this, op] {
      return (requireFused ? emitError(op->getLoc()) : emitRemark(op->getLoc()))
             << "attention was not fused: ";
    };
  }

  LogicalResult tryToFuse(SdpaGradOp op) {
    for (GradientRole role : kGradientRoles)
      if (Value operand = op.getScaledOperand(role).data;
          operand && failed(checkFusible(getRefusal(op), op, role,
                                         DequantizedSource(operand))))
        return failure();
    fuse(op);
    return success();
  }

  LogicalResult tryToFuse(SdpaOp op) {
    auto refuse = getRefusal(op);
    SmallVector<DequantizedSource, 3> sources;
    for (auto [role, operand] : llvm::zip_first(kRoles, op.getOperands()))
      if (failed(checkFusible(refuse, op, role, sources.emplace_back(operand))))
        return failure();
    DominanceInfo dominance;
    fuse(op, sources, exponential, dominance);
    return success();
  }
};
} // namespace
