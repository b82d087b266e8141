//===- BlockScales.cpp - MX scales for block-scaled products --------------===//

#include "BlockScales.h"

#include "Attention.h"
#include "Schedule.h"

using namespace mlir;
using namespace fp8attn;

using tile::SlotType;

constexpr int64_t kLines = tile::CopyScalesOp::kLines;
constexpr int64_t kLineBytes = tile::CopyScalesOp::kLineBytes;
/// Along either axis, a tile of scales serves this many elements.
constexpr int64_t kSpan = tile::kTensorLanes;
constexpr int64_t kCodeOfOne = 127;
/// A warp loads one slot at a time, so it must run ahead to hide a miss in L2.
constexpr int64_t kRingDepth = 4;

static int64_t countTiles(int64_t elements) {
  return llvm::divideCeil(elements, kSpan);
}

static SlotType getLines(TileBuilder &b, int64_t tiles) {
  return b.getType<SlotType>(tiles * kLines, kLineBytes, b.getI8Type());
}

static void storeTile(TileBuilder &b, Value lines, Value slot, int64_t number) {
  tile::StoreOp::create(b, lines, slot,
                        ValueRange{b.i32(number * kLines), b.i32(0)},
                        /*rows=*/nullptr);
}

BlockScales::BlockScales(Host &host, attn::FusedOp op, attn::Role role,
                         int64_t tokens, int64_t channels)
    : role(role), tokens(tokens), channels(channels),
      isPacked(role == attn::Role::Value && op.hasPackedValue()) {
  if (attn::ScaledTensor operand = op.getScaledOperand(role);
      hasMXScales(op, role))
    buffer.emplace(host, operand.scale, operand.blocks);
}

void BlockScales::declare(TileBuilder &b) {
  if (buffer)
    ring =
        declareRing(b, b.getType<tile::RingType>(
                           kRingDepth, getLines(b, countTiles(tokens) *
                                                       countTiles(channels))));
}

/// Each thread reads one line: four blocks of every 32nd row of the operand.
Value BlockScales::loadTile(TileBuilder &b, const TileOrigin &origin) const {
  auto layout = tile::LayoutAttr::getRowPerThread(b.getContext(), kLines);
  auto order = llvm::to_vector_of<int64_t>(attn::kPackedChannelBits);
  if (isPacked)
    layout = layout.mapSteps(
        0, [&](int64_t step) { return tile::permuteBits(step, order); });
  // V's rows are its channels.
  bool isValue = role == attn::Role::Value;
  auto type =
      isValue
          ? RankedTensorType::get({kSpan, kLines}, b.getF32Type(),
                                  b.getAttr<tile::LayoutAttr>(
                                      layout.getColumns(), layout.getRows()))
          : RankedTensorType::get({kLines, kSpan}, b.getF32Type(), layout);
  Values quarters;
  for (int64_t row = 0; row < kSpan; row += kLines) {
    TileOrigin part = origin;
    Value &first = isValue ? part.channel : part.token;
    first = b.add(first, row);
    Value codes = b.convert(
        b.shiftRight(b.bitcast(buffer->load(b, part, type), b.getI32Type()),
                     23),
        b.getI8Type());
    if (isValue) {
      Value keys = getPieceTokens(b, part, buffer->getBlocks(), type);
      codes = tile::TransposeOp::create(
          b, b.select(b.less(keys, part.sequence.length), codes, kCodeOfOne));
    }
    if (isPacked)
      codes = b.permute(codes, 0, invertPermutationVector(order));
    quarters.push_back(codes);
  }
  return tile::ConcatOp::create(b, quarters);
}

void BlockScales::load(TileBuilder &b, const TileOrigin &origin) const {
  if (!buffer)
    return;
  Value slot = tile::ReserveOp::create(b, ring);
  int64_t number = 0;
  for (int64_t token = 0; token < tokens; token += kSpan)
    for (int64_t channel = 0; channel < channels; channel += kSpan)
      storeTile(b,
                loadTile(b, {origin.sequence, origin.head,
                             b.add(origin.token, token), b.i32(channel)}),
                slot, number++);
  tile::PublishOp::create(b, slot);
}

Value BlockScales::acquire(TileBuilder &b) const {
  return ring ? fp8attn::acquire(b, ring) : nullptr;
}

Value BlockScales::allocate(TileBuilder &b, int64_t depth) {
  return tile::ScratchOp::create(
      b,
      b.getType<SlotType>(tile::kTensorLanes, countTiles(depth) * kLineBytes,
                          b.getI8Type(), /*inTensorMemory=*/true),
      /*offset=*/nullptr);
}

void BlockScales::copy(TileBuilder &b, Value slot, int64_t number,
                       Value target) {
  int64_t tiles = cast<SlotType>(target.getType()).getColumns() / kLineBytes;
  tile::CopyScalesOp::create(b, slot, number * tiles * kLines, target);
}

UnitScales::UnitScales(TileBuilder &b, int64_t depth)
    : tiles(countTiles(depth)),
      ring(declareRing(b, b.getType<tile::RingType>(1, getLines(b, tiles)))) {}

void UnitScales::send(TileBuilder &b) const {
  Value ones =
      b.constant(RankedTensorType::get(
                     {kLines, kLineBytes}, b.getI8Type(),
                     tile::LayoutAttr::getRowPerThread(b.getContext(), kLines)),
                 kCodeOfOne);
  Value slot = tile::ReserveOp::create(b, ring);
  for (int64_t number : llvm::seq(tiles))
    storeTile(b, ones, slot, number);
  tile::PublishOp::create(b, slot);
}

Value UnitScales::receive(TileBuilder &b) const {
  Value target = BlockScales::allocate(b, tiles * kSpan);
  Value slot = acquire(b, ring);
  BlockScales::copy(b, slot, 0, target);
  tile::ReleaseOp::create(b, slot, /*afterProducts=*/true);
  return target;
}

void UnitScales::awaitCopy(TileBuilder &b) const {
  tile::PublishOp::create(b, tile::ReserveOp::create(b, ring));
}
