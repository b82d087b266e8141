//===- SplitKeys.cpp - Paged attention as parts and their merge -----------===//

#include "fp8attn/Dialect/Attn/IR/Attn.h"
#include "fp8attn/Dialect/Attn/Transforms/Passes.h"

#include "mlir/IR/PatternMatch.h"

namespace fp8attn::attn {
#define GEN_PASS_DEF_ATTNSPLITKEYSPASS
#include "fp8attn/Dialect/Attn/Transforms/Passes.h.inc"
} // namespace fp8attn::attn

using namespace mlir;
using namespace fp8attn::attn;

static void splitKeys(FusedOp op) {
  IRRewriter rewriter(op);
  TensorValue lengths = op.getKeyLengths();
  Value parts = SplitKeysOp::create(
      rewriter, op.getLoc(),
      lengths.getType().clone({lengths.getType().getDimSize(0), 2}), lengths);

  auto shape = llvm::to_vector(op.getOutput().getType().getShape());
  shape[Batch] = ShapedType::kDynamic;
  Type f32 = rewriter.getF32Type();
  FusedOp::Properties properties = op.getProperties();
  properties.resultSegmentSizes = {1, 1, 0};
  auto split = FusedOp::create(
      rewriter, op.getLoc(),
      TypeRange{RankedTensorType::get(shape, f32),
                RankedTensorType::get(ArrayRef(shape).drop_back(), f32)},
      op->getOperands(), properties,
      llvm::to_vector(op->getDiscardableAttrs()));
  split.getPartsMutable().assign(parts);
  split.getScore().takeBody(op.getScore());

  rewriter.replaceOpWithNewOp<MergeOp>(
      op, op.getOutput().getType(),
      op.getLse() ? op.getLse().getType() : Type(), split.getOutput(),
      split.getLse(), parts);
}

namespace {
struct AttnSplitKeysPass
    : fp8attn::attn::impl::AttnSplitKeysPassBase<AttnSplitKeysPass> {
  void runOnOperation() override {
    getOperation()->walk([](FusedOp op) {
      if (op.getPageTable() && !op.getParts())
        splitKeys(op);
    });
  }
};
} // namespace
