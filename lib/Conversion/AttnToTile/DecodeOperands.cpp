//===- DecodeOperands.cpp - What the kernel for paged caches takes --------===//

#include "Attention.h"
#include "Decode.h"
#include "KeyParts.h"

using namespace mlir;
using namespace fp8attn;

/// Parts have no meaning but through their merge.
static bool isMergedAtOnce(attn::FusedOp op) {
  auto merge = op.getOutput().hasOneUse()
                   ? dyn_cast<attn::MergeOp>(*op.getOutput().user_begin())
                   : nullptr;
  return merge && merge.getParts() == op.getParts() &&
         op.getParts().hasNUses(2) && merge.getLses().front() == op.getLse() &&
         op.getLse().hasOneUse() &&
         op.getOutput().getType().isDynamicDim(attn::Batch) &&
         op.getLse().getType().isDynamicDim(attn::Batch);
}

LogicalResult fp8attn::checkDecode(attn::FusedOp op) {
  int64_t pageSize = op.getKey().getType().getDimSize(attn::Sequence);
  if (pageSize < 1 || pageSize % DecodePlan::kPageMultiple)
    return emitError(op.getLoc())
           << "a page must hold a multiple of " << DecodePlan::kPageMultiple
           << " tokens, but holds " << pageSize;
  if (!op.getQueryBlocks().isWhole(attn::Channels))
    return emitError(op.getLoc())
           << "with a page table, the query cannot have MX scales";
  if (op.getParts() && !isMergedAtOnce(op))
    return emitError(op.getLoc()) << "the parts of an attn.fused, and its "
                                     "results, must be used by one "
                                     "attn.merge and nothing else";
  return success();
}

Job fp8attn::getDecodeQuantizer(attn::FusedOp op) {
  auto quantize = op.getQuery().getDefiningOp<attn::QuantizeOp>();
  if (!quantize || !quantize->hasOneUse() ||
      quantize.getInput().getType().getElementTypeBitWidth() != 16 ||
      quantize.getScale() != op.getQueryScale() ||
      quantize.getBlocks() != op.getQueryBlocks() ||
      (quantize.getBounds() &&
       quantize.getBounds() != op.getBounds(attn::Role::Query)))
    return {};
  attn::ComputeScaleOp scale = getOwnScale(quantize);
  if (scale && fitsInTile(scale.getBlocks(), 1) && scale.getScale().hasNUses(2))
    return {scale, quantize};
  return {quantize};
}

void fp8attn::inferDecodeSizes(Host &host, attn::FusedOp op,
                               const Target &target) {
  Attention::inferSizes(host, op);
  if (!op.getParts())
    return;
  DecodePlan plan(op, target);
  Value entries = KeyParts(host, op, plan).getNumEntries();
  for (Value result : op.getResults()) {
    Values sizes = host.getSizes(result);
    sizes[attn::Batch] = entries;
    host.setSizes(result, sizes);
  }
}
