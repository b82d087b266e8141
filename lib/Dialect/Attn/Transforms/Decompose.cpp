//===- Decompose.cpp - attn ops in upstream dialects ----------------------===//

#include "Decompose.h"
#include "fp8attn/Dialect/Attn/Transforms/Passes.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "llvm/ADT/TypeSwitch.h"

namespace fp8attn::attn {
#define GEN_PASS_DEF_ATTNDECOMPOSEPASS
#include "fp8attn/Dialect/Attn/Transforms/Passes.h.inc"
} // namespace fp8attn::attn

using namespace mlir;
using namespace fp8attn::attn;

/// Gives nothing for an op of another dialect.
static SmallVector<Value> decompose(LinalgBuilder &b, Operation *op) {
  using Results = SmallVector<Value>;
  return llvm::TypeSwitch<Operation *, Results>(op)
      .Case([&](QuantizeOp op) {
        return Results{buildQuantize(b, op.getInput(), op.getScale(),
                                     op.getBlocks(),
                                     getElementTypeOrSelf(op.getType()),
                                     op.getStrict(), op.getBounds())};
      })
      .Case([&](DequantizeOp op) {
        return Results{buildDequantize(b, op.getInput(), op.getScale(),
                                       op.getBlocks(), op.getBounds())};
      })
      .Case([&](AmaxOp op) {
        return Results{
            buildAmax(b, op.getInput(), op.getBlocks(), op.getBounds())};
      })
      .Case(
          [&](ComputeScaleOp op) { return Results{buildComputeScale(b, op)}; })
      .Case([&](PackOp op) {
        return Results{buildPack(b, op.getInput(), op.getBounds())};
      })
      .Case([&](SwizzleScalesOp op) { return Results{buildSwizzle(b, op)}; })
      .Case(
          [&](UnswizzleScalesOp op) { return Results{buildUnswizzle(b, op)}; })
      .Case([&](KeyMeanOp op) {
        return Results{buildKeyMean(b, op.getInput(), op.getBounds())};
      })
      .Case([&](CenterOp op) {
        return Results{buildShift(b, op.getInput(), op.getMean(), /*sign=*/-1,
                                  op.getBounds())};
      })
      .Case([&](RotateOp op) { return Results{buildRotate(b, op)}; })
      .Case<SdpaOp, FusedOp>([&](auto op) { return buildAttention(b, op); })
      .Case([&](AppendOp op) { return Results{buildAppend(b, op)}; })
      .Case([&](SplitKeysOp op) {
        return Results{buildSingleParts(b, op.getLengths())};
      })
      .Case([&](MergeOp op) { return buildMerge(b, op); })
      .Case([&](GradientOpInterface op) { return buildGradients(b, op); })
      .Default(Results());
}

namespace {
struct AttnDecomposePass
    : fp8attn::attn::impl::AttnDecomposePassBase<AttnDecomposePass> {
  void runOnOperation() override {
    getOperation()->walk([&](Operation *op) {
      if (op == getOperation())
        return;
      LinalgBuilder b(op->getLoc(), op);
      SmallVector<Value> values = decompose(b, op);
      if (values.empty())
        return;
      for (auto [result, value] : llvm::zip_equal(op->getResults(), values))
        result.replaceAllUsesWith(b.createOrFold<tensor::CastOp>(
            result.getType(), b.convert(value, getElementTypeOrSelf(result))));
      op->erase();
    });
  }
};
} // namespace
