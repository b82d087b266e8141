//===- DecodeOps.cpp - Paged caches, and attention in parts ---------------===//

#include "Verification.h"

using namespace mlir;
using namespace fp8attn;
using namespace fp8attn::attn;

/// Checks (G1).
static LogicalResult verifyPages(Operation *op, TensorValue cache,
                                 TensorValue table, int64_t batch) {
  ArrayRef<int64_t> shape = cache.getType().getShape();
  if (shape[Sequence] <= 0)
    return op->emitOpError()
           << "a cache must have a static, positive page size, but has shape "
           << formatShape(shape) << " (G1)";
  return verifyShape(op, "page_table", table, {batch, ShapedType::kDynamic},
                     "for the batch entries", "G1");
}

/// Checks (G3).
static LogicalResult verifyCacheBlocks(Operation *op, BlocksAttr blocks) {
  if (blocks.isWhole(Batch) && blocks.isWhole(Sequence) &&
      blocks.isWhole(Channels))
    return success();
  return op->emitOpError() << "a cache's scales can only vary along the heads, "
                              "but have blocks "
                           << blocks.str() << " (G3)";
}

LogicalResult attn::verifyPaging(FusedOp op) {
  if (!op.getPageTable()) {
    if (op.getParts() || op.getBatchInvariant())
      return op.emitOpError() << (op.getParts() ? "parts" : "batch_invariant")
                              << " needs a page_table (G4)";
    return success();
  }
  int64_t batch = op.getQuery().getType().getDimSize(Batch);
  if (failed(verifyPages(op, op.getKey(), op.getPageTable(), batch)))
    return failure();
  if (!op.getKeyLengths())
    return op.emitOpError("a page_table needs key_lengths (G2)");
  for (auto [name, isPresent] :
       {std::pair{"a packed value", op.hasPackedValue()},
        {"key_mean", bool(op.getKeyMean())},
        {"mask", bool(op.getMask())},
        {"score_inputs", !op.getScoreInputs().empty()},
        {"output_scale", bool(op.getOutputScale())},
        {"max_logit", bool(op.getMaxLogit())}})
    if (isPresent)
      return op.emitOpError()
             << "a page_table cannot be combined with " << name << " (G2)";
  if (failed(verifyCacheBlocks(op, op.getKeyBlocks())) ||
      failed(verifyCacheBlocks(op, op.getValueBlocks())))
    return failure();

  // The evaluator verifies a copy that is in no block.
  if (!op.getParts() || !op->getBlock())
    return success();
  auto split = op.getParts().getDefiningOp<SplitKeysOp>();
  if (!split || split.getLengths() != op.getKeyLengths())
    return op.emitOpError(
        "parts must be the attn.split_keys of key_lengths (G4)");
  return success();
}

LogicalResult AppendOp::verify() {
  ArrayRef<int64_t> shape = getTokens().getType().getShape();
  constexpr int64_t kAny = ShapedType::kDynamic;
  for (auto [name, tensor] :
       {std::pair{"lengths", getLengths()}, {"counts", getCounts()}})
    if (failed(verifyShape(*this, name, tensor, shape[Batch],
                           "for the batch entries", "N2")))
      return failure();
  return failure(
      failed(verifyShape(*this, "cache", getCache(),
                         {kAny, shape[Heads], kAny, shape[Channels]},
                         "for the tokens' heads and channels", "N1")) ||
      failed(verifyPages(*this, getCache(), getPageTable(), shape[Batch])) ||
      failed(verifyCacheBlocks(*this, getBlocks())) ||
      failed(verifyScaleShape(*this, "scale", getScale(), getBlocks(), shape,
                              SequenceBounds())));
}

/// Checks (M3).
static LogicalResult verifySpans(Operation *op, TensorValue parts,
                                 int64_t batch) {
  return verifyShape(op, "parts", parts, {batch, 2},
                     "for a span of each batch entry", "M3");
}

LogicalResult SplitKeysOp::verify() {
  return verifySpans(*this, getParts(), getLengths().getType().getDimSize(0));
}

LogicalResult MergeOp::verify() {
  size_t count = getOutputs().size();
  if (count == 0 || count != getLses().size() || (getParts() && count > 1))
    return emitOpError() << "needs "
                         << (getParts() ? "one output and one lse with parts"
                                        : "one or more outputs, and an lse for "
                                          "each")
                         << ", but has " << count << " and " << getLses().size()
                         << " (M1)";
  auto shape = llvm::to_vector(getOutput().getType().getShape());
  if (shape[Channels] <= 0)
    return emitOpError() << "the result must have a static, positive channel "
                            "count, but has shape "
                         << formatShape(shape) << " (M2)";

  // Each size is static if any tensor so far states it.
  auto verifyLike = [&](const Twine &name, Value value) {
    auto tensor = cast_if_present<TensorValue>(value);
    if (!tensor)
      return success();
    ArrayRef<int64_t> own = tensor.getType().getShape();
    if (failed(verifyShape(*this, name, tensor,
                           ArrayRef(shape).take_front(own.size()),
                           "like the result and the other parts", "M2")))
      return failure();
    for (auto [size, stated] : llvm::zip(shape, own))
      if (ShapedType::isDynamic(size))
        size = stated;
    return success();
  };
  if (failed(verifyLike("lse", getLse())) ||
      failed(verifySpans(*this, getParts(), shape[Batch])))
    return failure();
  if (getParts())
    shape[Batch] = ShapedType::kDynamic;
  for (const auto &[index, output, lse] :
       llvm::enumerate(getOutputs(), getLses()))
    if (failed(verifyLike("output #" + Twine(index), output)) ||
        failed(verifyLike("lse #" + Twine(index), lse)))
      return failure();
  return success();
}

void MergeOp::getAsmResultNames(OpAsmSetValueNameFn setName) {
  setName(getOutput(), "output");
  if (Value lse = getLse())
    setName(lse, "lse");
}
