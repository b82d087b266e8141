//===- Rebase.cpp - MX operands without block-scaled MMAs -----------------===//

#include "Rebase.h"

using namespace mlir;
using namespace fp8attn;

using attn::Role;

constexpr StringLiteral kRaises = "rebase.raises", kGuard = "rebase.guard",
                        kTolerance = "rebase.tolerance";

constexpr double kForwardTolerance = 0x1p-10;

Attribute fp8attn::getRaisedFlags(Operation *op) {
  return op ? op->getDiscardableAttr(kRaises) : nullptr;
}

Attribute fp8attn::getGuard(Operation *op) {
  return op->getDiscardableAttr(kGuard);
}

Operation *fp8attn::getFastOp(Operation *op) {
  if (isa<attn::AttentionOpInterface>(op) && getGuard(op))
    for (auto other : op->getBlock()->getOps<attn::AttentionOpInterface>())
      if (getRaisedFlags(other) == getGuard(op))
        return other;
  return nullptr;
}

//===----------------------------------------------------------------------===//
// The rewrite
//===----------------------------------------------------------------------===//

/// An operand's data; its scale follows.
static OpOperand &getDataOperand(attn::FusedOp op, Role role) {
  return role == Role::Query ? op.getQueryMutable()
         : role == Role::Key ? op.getKeyMutable()
                             : op.getValueMutable();
}

static void setOperand(attn::FusedOp op, Role role, Value data, Value scale) {
  OpOperand &operand = getDataOperand(op, role);
  operand.set(data);
  op->setOperand(operand.getOperandNumber() + 1, scale);
}

attn::ScaledTensor fp8attn::rebase(ImplicitLocOpBuilder &b,
                                   attn::ScaledTensor mx,
                                   attn::SequenceBounds bounds, int64_t tokens,
                                   Attribute flags, double tolerance) {
  auto [lengths, offsets] = bounds;
  RankedTensorType type = mx.data.getType();
  auto blocks = b.getAttr<attn::BlocksAttr>(
      ArrayRef<int64_t>{1, 1, tokens, attn::BlocksAttr::kWhole});
  auto wide = attn::DequantizeOp::create(b, type.clone(b.getF32Type()), mx.data,
                                         mx.scale, mx.blocks, lengths, offsets);
  if (flags) {
    wide->setDiscardableAttr(kRaises, flags);
    wide->setDiscardableAttr(kTolerance, b.getF64FloatAttr(tolerance));
  }
  attn::TensorValue scale = attn::ComputeScaleOp::create(
      b,
      type.clone(blocks.getScaleShape(type.getShape(), bounds.getNumRagged()),
                 b.getF32Type()),
      wide, blocks, type.getElementType(), attn::Rounding::Up, lengths,
      offsets);
  return {attn::QuantizeOp::create(b, type, wide, scale, blocks,
                                   /*strict=*/false, lengths, offsets),
          scale, blocks};
}

static void rebaseOperand(ImplicitLocOpBuilder &b, attn::FusedOp op, Role role,
                          attn::ScaledTensor mx) {
  attn::SequenceBounds bounds = op.getBounds(role);
  auto [data, scale, blocks] =
      rebase(b, mx, bounds, role == Role::Query ? 1 : attn::kPackedKeys,
             getRaisedFlags(op), kForwardTolerance);
  if (role == Role::Query) {
    op.setQueryBlocksAttr(blocks);
  } else if (role == Role::Key) {
    op.setKeyBlocksAttr(blocks);
  } else {
    op.setValueBlocksAttr(blocks);
    data = attn::PackOp::create(b, data, bounds);
  }
  setOperand(op, role, data, scale);
}

Operation *fp8attn::addFallback(Operation *op) {
  OpBuilder b(op->getNextNode());
  Operation *fallback = b.clone(*op);
  Attribute flags = DistinctAttr::create(b.getUnitAttr());
  op->setDiscardableAttr(kRaises, flags);
  fallback->setDiscardableAttr(kGuard, flags);
  return fallback;
}

/// The fallback quantizes anew, so that the fast op's MX data can stay in
/// registers.
attn::ScaledTensor fp8attn::guardOperand(Operation *fallback,
                                         attn::ScaledTensor mx,
                                         attn::SequenceBounds bounds,
                                         bool packs) {
  ImplicitLocOpBuilder b(fallback->getLoc(), fallback);
  IRMapping copies;
  auto guard = [&](Operation *step) {
    step->setDiscardableAttr(kGuard, getGuard(fallback));
    return step->getResult(0);
  };
  if (auto quantize = mx.data.getDefiningOp<attn::QuantizeOp>();
      quantize && quantize.getBounds() == bounds) {
    if (attn::ComputeScaleOp scale = getOwnScale(quantize);
        scale && scale.getBlocks() == mx.blocks)
      guard(b.clone(*scale, copies));
    guard(b.clone(*quantize, copies));
  }
  Value data = copies.lookupOrDefault(Value(mx.data));
  if (packs)
    data = guard(attn::PackOp::create(b, data, bounds));
  return {cast<attn::TensorValue>(data),
          cast<attn::TensorValue>(copies.lookupOrDefault(Value(mx.scale))),
          mx.blocks};
}

LogicalResult fp8attn::rebaseMXOperands(OpBuilder &builder, attn::FusedOp op) {
  SmallVector<std::pair<Role, attn::ScaledTensor>> operands;
  for (Role role : attn::kRoles) {
    attn::ScaledTensor operand = op.getScaledOperand(role);
    if (operand.blocks != attn::getMXBlocks(op.getContext(), role))
      continue;
    if (role == Role::Value) {
      auto pack = operand.data.getDefiningOp<attn::PackOp>();
      if (!pack)
        return emitError(op.getLoc())
               << "a value with MX scales must not come packed: sm_90a has no "
                  "block-scaled MMA, and rescales it before packing";
      operand.data = pack.getInput();
    }
    operands.emplace_back(role, operand);
  }
  if (operands.empty())
    return success();

  Value oldValue = op.getValue();
  ImplicitLocOpBuilder b(op.getLoc(), builder);
  b.setInsertionPoint(op);
  auto fallback = cast<attn::FusedOp>(addFallback(op));
  for (auto [role, mx] : operands) {
    rebaseOperand(b, op, role, mx);
    attn::ScaledTensor guarded =
        guardOperand(fallback, mx, op.getBounds(role), role == Role::Value);
    setOperand(fallback, role, guarded.data, guarded.scale);
  }
  // The old pack would store the MX data again.
  if (oldValue.use_empty())
    oldValue.getDefiningOp()->erase();
  return success();
}

//===----------------------------------------------------------------------===//
// The flags
//===----------------------------------------------------------------------===//

/// A ragged batch's padding has flags too; see `Sequences`.
static Value getFlagIndex(TileBuilder &b, const Sequence &sequence) {
  return sequence.number ? b.add(sequence.number, 1) : sequence.batch;
}

void fp8attn::allocateFlags(Host &host, attn::AttentionOpInterface op) {
  Value count =
      op.isRagged()
          ? host.builder().add(host.getSizes(op.getQueryOffsets())[0], 1)
          : host.getSizes(op.getQuery())[attn::Batch];
  host.zero(host.getScratch(getRaisedFlags(op), count));
}

void fp8attn::raiseFlag(TileBuilder &b, Host &host, Attribute flags,
                        const Sequence &sequence, Value isLossy) {
  b.buildIf(tile::AnyOp::create(b, isLossy), [&] {
    b.scatter(b.constant(b.getF32Type(), 1), isLossy, host.getScratch(flags),
              getFlagIndex(b, sequence), /*maximum=*/true);
  });
}

void fp8attn::buildGuarded(TileBuilder &b, Host &host, Operation *op,
                           const Sequence &sequence,
                           function_ref<void()> body) {
  Attribute guard = getGuard(op);
  if (!guard)
    return body();
  Value flag = b.gather(host.getScratch(guard), getFlagIndex(b, sequence));
  b.buildIf(b.less(0, flag), body);
}

Value fp8attn::buildRebasedScale(TileBuilder &b, Host &host,
                                 const TileOrigin &origin,
                                 attn::ComputeScaleOp op, Value data,
                                 Value scales) {
  auto source = op.getInput().getDefiningOp<attn::DequantizeOp>();
  RankedTensorType type = getTileType(data);
  // Every FP8 value is an f16 value.
  Value maxima = b.mul(b.reduce(vector::CombiningKind::MAXNUMF,
                                b.abs(b.convert(data, b.getF16Type())),
                                countPieces(source.getBlocks(), type)),
                       scales);
  Value scale =
      buildScale(b, buildLargest(b, maxima, countPieces(op.getBlocks(), type)),
                 op.getFp8Type(), op.getRounding());

  // Only what becomes denormal moves, and by at most half a step.
  double step =
      APFloat::getSmallest(cast<FloatType>(op.getFp8Type()).getFloatSemantics())
          .convertToDouble();
  double tolerance =
      source->getAttrOfType<FloatAttr>(kTolerance).getValueAsDouble();
  Value isSmall = b.bitAnd(b.less(0, maxima),
                           b.less(maxima, b.mul(scale, step / 2 / tolerance)));
  raiseFlag(b, host, getRaisedFlags(source), origin.sequence,
            b.bitOr(isSmall, b.equal(maxima, INFINITY)));
  return scale;
}
