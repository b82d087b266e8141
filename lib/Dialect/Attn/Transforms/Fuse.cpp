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
                                 SdpaOp op, Role role,
                                 const DequantizedSource &source) {
  SequenceBounds own = source.getDequantize().getBounds();
  StringRef side = role == Role::Query ? "query" : "key";
  auto complain = [&] {
    return refuse() << "the " << stringifyRole(role)
                    << "'s attn.dequantize has ";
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

static LogicalResult checkFusible(function_ref<InFlightDiagnostic()> refuse,
                                  SdpaOp op, Role role,
                                  const DequantizedSource &source) {
  if (DequantizeOp dequantize = source.getDequantize())
    return success(succeeded(verifyFusibleBlocks(
                       refuse, role, getOperandBlocks(source),
                       dequantize.getScale().getType().getElementType())) &&
                   succeeded(checkBounds(refuse, op, role, source)));

  InFlightDiagnostic diagnostic = refuse();
  diagnostic << "the " << stringifyRole(role) << " comes from ";
  if (Operation *blocker = source.tensor.getDefiningOp()) {
    diagnostic << "'" << blocker->getName() << "'";
    diagnostic.attachNote(blocker->getLoc())
        << "only linalg.transpose and casts among floats of 16 bits or more "
           "may lie between "
           "attn.dequantize and attn.sdpa";
  } else {
    diagnostic << "argument #"
               << cast<BlockArgument>(source.tensor).getArgNumber();
  }
  return diagnostic << ", not from attn.dequantize; "
                    << (op.getRecipe()
                            ? "run --attn-insert-quantizers first"
                            : "quantize it, or add recipe<auto> and run "
                              "--attn-insert-quantizers");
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

namespace {
struct AttnFusePass : fp8attn::attn::impl::AttnFusePassBase<AttnFusePass> {
  using Base::Base;

  void runOnOperation() override {
    SmallVector<SdpaOp> candidates;
    getOperation()->walk([&](SdpaOp op) { candidates.push_back(op); });
    for (SdpaOp op : candidates)
      if (failed(tryToFuse(op)) && requireFused)
        signalPassFailure();
  }

  LogicalResult tryToFuse(SdpaOp op) {
    auto refuse = [&] {
      return (requireFused ? emitError(op.getLoc()) : emitRemark(op.getLoc()))
             << "attention was not fused: ";
    };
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
