//===- AttentionOps.cpp - attn.sdpa and attn.fused ------------------------===//

#include "Verification.h"
#include "fp8attn/Dialect/Attn/IR/Packing.h"

#include "mlir/IR/TypeUtilities.h"

using namespace mlir;
using namespace fp8attn;
using namespace fp8attn::attn;

StringRef attn::stringifyRole(Role role) {
  switch (role) {
  case Role::Query:
    return "query";
  case Role::Key:
    return "key";
  case Role::Value:
    return "value";
  }
  llvm_unreachable("unknown role");
}

//===----------------------------------------------------------------------===//
// What both ops check
//===----------------------------------------------------------------------===//

namespace {
/// The sizes of an attention, each static if Q, K or V states it.
struct Sizes {
  explicit Sizes(AttentionOpInterface op) {
    ArrayRef<int64_t> query = op.getQuery().getType().getShape();
    ArrayRef<int64_t> key = op.getKey().getType().getShape();
    SmallVector<int64_t> value = op.getLogicalValueShape();
    auto merge = [](int64_t a, int64_t b) {
      return ShapedType::isDynamic(a) ? b : a;
    };
    auto fused = dyn_cast<FusedOp>(op.getOperation());
    keyBatch = merge(key[Batch], value[Batch]);
    batch = query[Batch];
    if (!fused || !fused.getPageTable())
      batch = keyBatch = merge(batch, keyBatch);
    resultBatch = fused && fused.getParts() ? ShapedType::kDynamic : batch;
    heads = query[Heads];
    keyHeads = merge(key[Heads], value[Heads]);
    queries = query[Sequence];
    keys = merge(key[Sequence], value[Sequence]);
    channels = query[Channels];
    valueChannels = value[Channels];
  }

  int64_t batch, heads, keyHeads, queries, keys, channels, valueChannels;
  /// These count pages and parts, if there are any.
  int64_t keyBatch, resultBatch;
};
} // namespace

/// Checks (A1) to (A4).
static LogicalResult verifyOperandsAndResults(AttentionOpInterface op,
                                              const Sizes &sizes) {
  TensorValue plainValue = op.hasPackedValue() ? nullptr : op.getValue();
  for (auto [name, tensor] : {std::pair{"query", op.getQuery()},
                              {"key", op.getKey()},
                              {"value", plainValue},
                              {"output", op.getOutput()}})
    if (tensor && tensor.getType().getDimSize(Channels) <= 0)
      return op.emitOpError()
             << name << " must have a static, positive channel count, but has "
             << "shape " << formatShape(tensor.getType().getShape()) << " (A1)";

  auto [batch, heads, keyHeads, queries, keys, channels, valueChannels,
        keyBatch, resultBatch] = sizes;
  if (failed(verifyShape(op, "key", op.getKey(),
                         {keyBatch, keyHeads, keys, channels},
                         "to match the query's batch and channels", "A2")) ||
      failed(verifyShape(op, "value", plainValue,
                         {keyBatch, keyHeads, keys, valueChannels},
                         "to match the key's batch, heads and sequence", "A2")))
    return failure();

  if (keyHeads == 0)
    return op.emitOpError("key and value must have at least one head (A3)");
  if (ShapedType::isStaticShape({heads, keyHeads}) && heads % keyHeads != 0)
    return op.emitOpError()
           << "the query's " << heads
           << " heads must be a multiple of the key's " << keyHeads << " (A3)";

  return failure(
      failed(verifyShape(op, "output", op.getOutput(),
                         {resultBatch, heads, queries, valueChannels},
                         "for the query's rows and the value's channels",
                         "A4")) ||
      failed(verifyShape(op, "lse", op.getLse(), {resultBatch, heads, queries},
                         "for the query's rows", "A4")) ||
      failed(verifyShape(op, "max_logit", op.getMaxLogit(), {heads},
                         "for the query's heads", "A4")));
}

/// Checks (A7) and (A8).
static LogicalResult verifyRagged(AttentionOpInterface op, const Sizes &sizes) {
  TensorValue queryOffsets = op.getQueryOffsets();
  TensorValue keyOffsets = op.getKeyOffsets();
  if (!queryOffsets && !keyOffsets)
    return success();
  if (!queryOffsets || !keyOffsets)
    return op.emitOpError(
        "query_offsets and key_offsets must be given together (A7)");
  if (failed(verifyShape(op, "key_offsets", keyOffsets,
                         queryOffsets.getType().getShape(),
                         "to match query_offsets", "A7")))
    return failure();
  if (failed(verifyOffsets(op, queryOffsets, sizes.batch, "A7")) ||
      failed(verifyOffsets(op, keyOffsets, sizes.batch, "A7")))
    return failure();

  for (auto [name, tensor] : {std::pair{"query_lengths", op.getQueryLengths()},
                              {"key_lengths", op.getKeyLengths()},
                              {"mask", op.getMask()}})
    if (tensor)
      return op.emitOpError()
             << "offsets cannot be combined with " << name << " (A8)";
  for (auto [index, input] : llvm::enumerate(op.getScoreInputs())) {
    ArrayRef<int64_t> shape = cast<ShapedType>(input.getType()).getShape();
    if (shape[kQueryAxis] != 1 || shape[kKeyAxis] != 1)
      return op.emitOpError()
             << "with offsets, score input #" << index
             << " cannot vary along queries or keys, but has shape "
             << formatShape(shape) << " (A8)";
  }
  return success();
}

/// Checks (A10).
static LogicalResult verifyBroadcast(Operation *op, const Twine &name,
                                     Value tensor, const Sizes &sizes) {
  int64_t scores[] = {sizes.batch, sizes.heads, sizes.queries, sizes.keys};
  ArrayRef<int64_t> shape = cast<ShapedType>(tensor.getType()).getShape();
  for (const auto &[axis, size, full] : llvm::enumerate(shape, scores))
    if (size != 1 && failed(verifyCompatibleDims({size, full})))
      return op->emitOpError() << name << " has shape " << formatShape(shape)
                               << ", but axis " << axis << " must be 1 or "
                               << full << " to broadcast to the scores, "
                               << formatShape(scores) << " (A10)";
  return success();
}

LogicalResult attn::verifyAttention(AttentionOpInterface op) {
  Sizes sizes(op);
  if (failed(verifyOperandsAndResults(op, sizes)))
    return failure();

  if (double scale = op.getSoftmaxScale(); !std::isfinite(scale) || scale <= 0)
    return op.emitOpError()
           << "scale must be positive and finite, but is " << scale << " (A5)";

  for (auto [name, lengths] : {std::pair{"query_lengths", op.getQueryLengths()},
                               {"key_lengths", op.getKeyLengths()}})
    if (failed(verifyShape(op, name, lengths, {sizes.batch},
                           "for the batch entries", "A6")))
      return failure();
  if (failed(verifyRagged(op, sizes)) ||
      failed(verifyShape(op, "sinks", op.getSinks(), {sizes.heads},
                         "for the query's heads", "A9")) ||
      failed(verifyMeanShape(
          op, "key_mean", op.getKeyMean(),
          {sizes.batch, sizes.keyHeads, sizes.keys, sizes.channels},
          op.getBounds(Role::Key), "A13")))
    return failure();

  if (op.getMask() && failed(verifyBroadcast(op, "mask", op.getMask(), sizes)))
    return failure();
  for (auto [index, input] : llvm::enumerate(op.getScoreInputs()))
    if (failed(
            verifyBroadcast(op, "score input #" + Twine(index), input, sizes)))
      return failure();
  return success();
}

static bool isScalarArithmetic(Operation &op) {
  auto isScalar = [](Type type) { return type.isIntOrFloat(); };
  StringRef dialect = op.getName().getDialectNamespace();
  return (dialect == "arith" || dialect == "math") &&
         llvm::all_of(op.getOperandTypes(), isScalar) &&
         llvm::all_of(op.getResultTypes(), isScalar);
}

LogicalResult attn::verifyScoreRegion(AttentionOpInterface op) {
  if (op.getScore().empty()) {
    if (!op.getScoreInputs().empty())
      return op.emitOpError("score_inputs need a score region (A11)");
    return success();
  }

  Type position = IntegerType::get(op.getContext(), 32);
  SmallVector<Type> expected = {Float32Type::get(op.getContext()), position,
                                position};
  for (Value input : op.getScoreInputs())
    expected.push_back(getElementTypeOrSelf(input));
  Block &body = op.getScore().front();
  if (!llvm::equal(body.getArgumentTypes(), expected))
    return op.emitOpError()
           << "the score region must take (" << expected << "), but takes ("
           << body.getArgumentTypes() << ") (A11)";

  for (Operation &nested : body)
    if (!isa<YieldOp>(nested) && !isScalarArithmetic(nested))
      return nested.emitOpError("cannot be in a score region, which holds "
                                "arith and math ops on scalars (A12)");
  return success();
}

static void nameResults(AttentionOpInterface op, OpAsmSetValueNameFn setName) {
  setName(op.getOutput(), "output");
  if (Value lse = op.getLse())
    setName(lse, "lse");
  if (Value maxLogit = op.getMaxLogit())
    setName(maxLogit, "max_logit");
}

//===----------------------------------------------------------------------===//
// SdpaOp
//===----------------------------------------------------------------------===//

LogicalResult SdpaOp::verify() { return verifyAttention(*this); }

LogicalResult SdpaOp::verifyRegions() { return verifyScoreRegion(*this); }

void SdpaOp::getAsmResultNames(OpAsmSetValueNameFn setName) {
  nameResults(*this, setName);
}

//===----------------------------------------------------------------------===//
// FusedOp
//===----------------------------------------------------------------------===//

BlocksAttr attn::getMXBlocks(MLIRContext *context, Role role) {
  SmallVector<int64_t> extents(kNumAxes, 1);
  extents[role == Role::Value ? Sequence : Channels] = kMXBlock;
  return BlocksAttr::get(context, extents);
}

LogicalResult
attn::verifyFusibleBlocks(function_ref<InFlightDiagnostic()> emitError,
                          Role role, BlocksAttr blocks, Type scaleType) {
  BlocksAttr mx = getMXBlocks(blocks.getContext(), role);
  if (blocks == mx && isa<Float8E8M0FNUType>(scaleType))
    return success();

  auto refuse = [&](const Twine &reason, const Twine &fix) -> LogicalResult {
    return emitError() << "the " << stringifyRole(role) << "'s " << scaleType
                       << " scales in blocks " << blocks.str() << " " << reason
                       << "; use " << fix << ", or f8E8M0FNU scales in blocks "
                       << mx.str() << " (F1)";
  };
  if (role != Role::Value) {
    if (!blocks.isWhole(Channels))
      return refuse("vary along the channels, which Q K^T sums over",
                    "'*' along the channels");
    return success();
  }

  if (blocks.isWhole(Sequence)) {
    if (!blocks.isWhole(Channels) && blocks.getBlock(Channels) != 1)
      return refuse("group the channels", "'*' or 1 along the channels");
    return success();
  }
  if (blocks.getBlock(Sequence) % kPackedKeys != 0)
    return refuse("vary within a tile of keys, which P V sums over",
                  "'*' or a multiple of " + Twine(kPackedKeys) +
                      " along the sequence");
  if (!blocks.isWhole(Channels))
    return refuse("vary along both the sequence and the channels",
                  "'*' along one of them");
  return success();
}

ScaledTensor FusedOp::getScaledOperand(Role role) {
  switch (role) {
  case Role::Query:
    return {getQuery(), getQueryScale(), getQueryBlocks()};
  case Role::Key:
    return {getKey(), getKeyScale(), getKeyBlocks()};
  case Role::Value:
    return {getValue(), getValueScale(), getValueBlocks()};
  }
  llvm_unreachable("unknown role");
}

/// Checks (F3) and (P2).
static LogicalResult verifyPackedValue(FusedOp op) {
  SequenceBounds bounds = op.getBounds(Role::Value);
  auto pack = op.getValue().getDefiningOp<PackOp>();
  if (pack && (bounds || pack.getOffsets()) && pack.getBounds() != bounds) {
    InFlightDiagnostic diagnostic =
        op.emitOpError() << "value must be packed with the same "
                         << (bounds.lengths ? "lengths as key_lengths"
                                            : "offsets as key_offsets")
                         << " (F3)";
    diagnostic.attachNote(pack.getLoc()) << "it is packed here";
    return diagnostic;
  }
  Sizes sizes(op);
  return verifyPackedShape(
      op, "value", op.getValue(),
      {sizes.batch, sizes.keyHeads, sizes.keys, sizes.valueChannels}, bounds);
}

LogicalResult FusedOp::verify() {
  if (failed(verifyPaging(*this)) || failed(verifyAttention(*this)))
    return failure();

  if (hasPackedValue() && failed(verifyPackedValue(*this)))
    return failure();

  SmallVector<int64_t> valueShape = getLogicalValueShape();
  for (Role role : kRoles) {
    auto [data, scale, blocks] = getScaledOperand(role);
    ArrayRef<int64_t> shape =
        role == Role::Value ? valueShape : data.getType().getShape();
    if (failed(verifyScaleShape(*this, stringifyRole(role) + "_scale", scale,
                                blocks, shape, getBounds(role))) ||
        failed(verifyFusibleBlocks([&] { return emitOpError(); }, role, blocks,
                                   scale.getType().getElementType())))
      return failure();
  }

  Type outputType = getOutput().getType().getElementType();
  bool isFP8 = outputType.isFloat(8);
  if (isFP8 != static_cast<bool>(getOutputScale()))
    return emitOpError() << "an output of " << outputType
                         << (isFP8 ? " needs an" : " takes no")
                         << " output_scale (F2)";
  return success();
}

LogicalResult FusedOp::verifyRegions() { return verifyScoreRegion(*this); }

void FusedOp::getAsmResultNames(OpAsmSetValueNameFn setName) {
  nameResults(*this, setName);
}
