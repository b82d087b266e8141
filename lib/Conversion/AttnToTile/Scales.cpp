//===- Scales.cpp - Scale tensors, and the arithmetic of quantizers -------===//

#include "Scales.h"

using namespace mlir;
using namespace fp8attn;

using attn::Swizzle;

constexpr int kFractionBits = 23;
constexpr int32_t kFractionMask = (1 << kFractionBits) - 1;
constexpr int32_t kExponentMask = 0xff << kFractionBits;

tile::Coordinate fp8attn::countPieces(attn::BlocksAttr blocks,
                                      RankedTensorType tile) {
  tile::Coordinate counts;
  for (auto [axis, size] : llvm::enumerate(tile.getShape())) {
    int64_t block = blocks.getBlock(attn::Sequence + axis);
    int64_t common = std::gcd(block, size);
    counts[axis] =
        common == size ? 1 : size >> llvm::countr_zero<uint64_t>(common);
  }
  return counts;
}

Values fp8attn::getScaleSizes(Host &host, ValueRange sizes,
                              attn::BlocksAttr blocks, Value offsets) {
  TileBuilder &b = host.builder();
  return llvm::map_to_vector(blocks.getBlockedAxes(), [&](unsigned axis) {
    Value size = sizes[axis];
    int64_t block = blocks.getBlock(axis);
    if (offsets && axis == attn::Sequence && block > 1)
      return b.add(b.div(size, block), b.sub(host.getSizes(offsets)[0], 1));
    return b.ceilDiv(size, block);
  });
}

static Values getSwizzledSizes(TileBuilder &b, Swizzle swizzle,
                               const Values &plain) {
  return swizzle.arrange(plain[attn::Batch], plain[attn::Heads],
                         b.ceilDiv(plain[swizzle.rowAxis], Swizzle::kRows),
                         b.ceilDiv(plain[swizzle.blockAxis], Swizzle::kBlocks),
                         b.index(Swizzle::kTileSize));
}

void fp8attn::inferSwizzleSizes(Host &host, attn::SwizzleScalesOp op) {
  host.setSizes(op, getSwizzledSizes(host.builder(), Swizzle(op.getBlocks()),
                                     host.getSizes(op.getScale())));
}

void fp8attn::inferSwizzleSizes(Host &host, attn::UnswizzleScalesOp op) {
  Values sizes = getScaleSizes(host, host.getSizes(op.getInput()),
                               op.getBlocks(), op.getOffsets());
  host.requireSizes(
      op.getSwizzled(), "the swizzled scale",
      getSwizzledSizes(host.builder(), Swizzle(op.getBlocks()), sizes));
  host.setSizes(op, sizes);
}

bool fp8attn::fitsInTile(attn::BlocksAttr blocks, int64_t rows) {
  int64_t tokens = blocks.getBlock(attn::Sequence);
  return blocks.getBlock(attn::Batch) == 1 &&
         blocks.getBlock(attn::Heads) == 1 && tokens && rows % tokens == 0 &&
         (blocks.isWhole(attn::Channels) ||
          llvm::isPowerOf2_64(blocks.getBlock(attn::Channels)));
}

//===----------------------------------------------------------------------===//
// ScaleBuffer
//===----------------------------------------------------------------------===//

/// The first token (axis 0) or channel (axis 1) of each piece of a tile.
static Value getPieceStarts(TileBuilder &b, attn::BlocksAttr blocks,
                            RankedTensorType tile, unsigned axis) {
  tile::Coordinate counts = countPieces(blocks, tile);
  if (counts[axis] == 1)
    return b.i32(0);
  return b.mul(b.iota(tile::getReducedType(tile, counts), axis),
               tile.getDimSize(axis) / counts[axis]);
}

Value fp8attn::getPieceTokens(TileBuilder &b, const TileOrigin &origin,
                              attn::BlocksAttr blocks, RankedTensorType tile) {
  return b.add(origin.token, getPieceStarts(b, blocks, tile, 0));
}

/// Scales in the element type of `memref`.
static Value encode(TileBuilder &b, Value scales, Value memref) {
  Type element = getElementTypeOrSelf(memref);
  if (element.isF32())
    return scales;
  Value code = b.shiftRight(b.bitcast(scales, b.getI32Type()), kFractionBits);
  return b.bitcast(b.convert(code, b.getI8Type()), element);
}

void fp8attn::fillScales(TileBuilder &b, Value memref, Value scale) {
  Values sizes;
  Value count = b.i32(1);
  for (int64_t axis : llvm::seq(cast<MemRefType>(memref.getType()).getRank()))
    count = b.mul(count, sizes.emplace_back(b.getSize(memref, axis)));
  b.buildFor(b.i32(0), count, b.i32(1), {}, [&](Value rest, ValueRange) {
    Values indices;
    for (Value size : sizes) {
      indices.push_back(b.rem(rest, size));
      rest = b.div(rest, size);
    }
    b.scatter(encode(b, scale, memref), b.constant(b.getI1Type(), 1), memref,
              indices);
    return Values();
  });
}

ScaleBuffer::ScaleBuffer(Host &host, Value tensor, attn::BlocksAttr blocks)
    : memref(host.getBuffer(tensor)), blocks(blocks) {
  if (auto op = tensor.getDefiningOp<attn::UnswizzleScalesOp>()) {
    memref = host.getRows(op.getSwizzled(), /*alignment=*/1);
    swizzle.emplace(op.getBlocks());
    plainSizes = host.getSizes(tensor);
  }
}

ScaleBuffer::ScaleBuffer(Host &host, attn::SwizzleScalesOp op)
    : memref(host.getBuffer(op)), blocks(op.getBlocks()), swizzle(blocks),
      plainSizes(host.getSizes(op.getScale())) {}

Value ScaleBuffer::getSize(TileBuilder &b, unsigned axis) const {
  return swizzle ? b.convert(plainSizes[axis], b.getI32Type())
                 : b.getSize(memref, axis);
}

Values ScaleBuffer::locate(TileBuilder &b, const Values &indices) const {
  if (!swizzle)
    return indices;
  Value row = indices[swizzle->rowAxis], block = indices[swizzle->blockAxis];
  Value line = b.mul(b.rem(row, Swizzle::kLines), Swizzle::kLineSize);
  Value group = b.mul(b.div(b.rem(row, Swizzle::kRows), Swizzle::kLines),
                      Swizzle::kBlocks);
  return swizzle->arrange(
      indices[attn::Batch], indices[attn::Heads], b.div(row, Swizzle::kRows),
      b.div(block, Swizzle::kBlocks),
      b.add(b.add(line, group), b.rem(block, Swizzle::kBlocks)));
}

Values ScaleBuffer::getIndices(TileBuilder &b, const TileOrigin &origin,
                               RankedTensorType tile) const {
  Value coordinates[] = {
      origin.sequence.batch, origin.head,
      getPieceTokens(b, origin, blocks, tile),
      b.add(origin.getChannel(b), getPieceStarts(b, blocks, tile, 1))};
  return llvm::map_to_vector(blocks.getBlockedAxes(), [&](unsigned axis) {
    int64_t block = blocks.getBlock(axis);
    Value index = b.div(coordinates[axis], block);
    return axis == attn::Sequence
               ? b.add(index, origin.sequence.getFirstBlock(b, block))
               : index;
  });
}

Value ScaleBuffer::load(TileBuilder &b, const TileOrigin &origin,
                        RankedTensorType tile) const {
  Values indices = getIndices(b, origin, tile);
  // A tile may overhang the tensor.
  for (auto [scaleAxis, axis] : llvm::enumerate(blocks.getBlockedAxes()))
    if (axis >= attn::Sequence &&
        (!origin.isInside || tile::isTile(indices[scaleAxis].getType())))
      indices[scaleAxis] =
          b.clamp(indices[scaleAxis], 0, b.sub(getSize(b, scaleAxis), 1));
  Value scales = b.gather(memref, locate(b, indices));
  if (getElementTypeOrSelf(scales).isF32())
    return scales;

  // E8M0 is f32's exponent field, but 0 means 2^-127 and 255 means NaN: both
  // need the leading fraction bit.
  Value code = b.convert(b.bitcast(scales, b.getI8Type()), b.getI32Type());
  Value isSpecial = b.bitOr(b.equal(code, 0), b.equal(code, 255));
  Value bits = b.shiftLeft(code, kFractionBits);
  return b.bitcast(
      b.select(isSpecial, b.bitOr(bits, 1 << (kFractionBits - 1)), bits),
      b.getF32Type());
}

Value ScaleBuffer::loadRows(TileBuilder &b, Value batch, Value heads,
                            Value tokens) const {
  return load(b, {{batch, /*start=*/b.i32(0)}, heads, tokens},
              RankedTensorType::get({1, 1}, b.getF32Type()));
}

void ScaleBuffer::store(TileBuilder &b, const TileOrigin &origin,
                        RankedTensorType tile, Value scales,
                        bool maximum) const {
  Values indices = getIndices(b, origin, tile);
  const Sequence &sequence = origin.sequence;
  Value mask = b.less(getPieceTokens(b, origin, blocks, tile), sequence.extent);
  // Ragged padding has no blocks; its indices are another sequence's.
  if (sequence.number && blocks.getBlock(attn::Sequence) > 1)
    mask = b.bitAnd(mask, b.less(0, sequence.length));
  if (std::optional<unsigned> axis = blocks.getScaleAxis(attn::Channels))
    mask = b.bitAnd(mask, b.less(indices[*axis], getSize(b, *axis)));

  scales = b.broadcast(scales,
                       tile::getReducedType(tile, countPieces(blocks, tile)));
  b.scatter(encode(b, scales, memref), mask, memref, locate(b, indices),
            maximum);
}

void ScaleBuffer::clearPadding(TileBuilder &b, Value batch, Value head,
                               Value number, RankedTensorType tile) const {
  // Along either axis, a swizzled tile stands for this many elements of data.
  constexpr int64_t kSpan = Swizzle::kRows;
  static_assert(kSpan == Swizzle::kBlocks * attn::kMXBlock &&
                kSpan == attn::kPackedKeys);
  Value tiles = b.ceilDiv(getSize(b, attn::Sequence),
                          kSpan / blocks.getBlock(attn::Sequence));
  Value zeros = encode(
      b, b.constant(tile::getReducedType(tile, countPieces(blocks, tile)), 0),
      memref);
  TileOrigin origin{{}, head, b.mul(number, kSpan)};
  origin.sequence.batch = batch;
  origin.sequence.start = b.i32(0);
  // A narrow tile takes several steps to cover the padded channels.
  for (int64_t channel = 0; channel < kSpan; channel += tile.getDimSize(1)) {
    origin.channel = b.i32(channel);
    Values indices = getIndices(b, origin, tile);
    Value isPadding =
        b.bitOr(b.atMost(getSize(b, attn::Sequence), indices[attn::Sequence]),
                b.atMost(getSize(b, attn::Channels), indices[attn::Channels]));
    b.scatter(zeros, b.bitAnd(isPadding, b.less(number, tiles)), memref,
              locate(b, indices));
  }
}

//===----------------------------------------------------------------------===//
// Arithmetic
//===----------------------------------------------------------------------===//

Value fp8attn::poisonInfinities(TileBuilder &b, Value tile) {
  return b.fma(tile, 0, tile);
}

/// The correctly rounded quotient, unless that is denormal; NaN if it is
/// infinite. These are the steps of `div.rn`, but a block shares one
/// reciprocal, and there is no call to a slow path. The signs keep that of a
/// zero.
static Value divide(TileBuilder &b, Value dividend, Value divisor,
                    bool mayOverflow = false) {
  Value inverse = b.reciprocal(divisor);
  inverse = b.fma(inverse, b.fma(b.mul(divisor, -1), inverse, 1), inverse);
  Value rough = b.mul(dividend, inverse);
  Value excess = b.fma(divisor, rough, b.mul(dividend, -1));
  Value quotient = b.fma(b.mul(excess, -1), inverse, rough);
  return mayOverflow ? b.select(b.less(0, b.abs(quotient)), quotient, rough)
                     : quotient;
}

Value fp8attn::buildLargest(TileBuilder &b, Value magnitudes,
                            tile::Coordinate shape) {
  Value largest = b.reduce(vector::CombiningKind::MAXNUMF, magnitudes, shape);
  return arith::MaxNumFOp::create(b, largest, b.constant(largest.getType(), 0));
}

Value fp8attn::buildAmax(TileBuilder &b, Value tile, attn::BlocksAttr blocks) {
  return buildLargest(b, b.abs(poisonInfinities(b, tile)),
                      countPieces(blocks, getTileType(tile)));
}

Value fp8attn::buildScale(TileBuilder &b, Value amax, Type fp8,
                          attn::Rounding rounding) {
  auto largest = static_cast<float>(attn::getLargestFinite(fp8));
  if (rounding == attn::Rounding::Exact)
    return b.max(divide(b, amax, b.constant(b.getF32Type(), largest)),
                 attn::kMinScale);

  // Subtract the exponents. Rounding up adds one if amax has the larger
  // fraction.
  auto limit = llvm::bit_cast<int32_t>(largest);
  int32_t offset = llvm::bit_cast<int32_t>(1.0f) - (limit & kExponentMask);
  if (rounding == attn::Rounding::Up)
    offset += kFractionMask - (limit & kFractionMask);
  Value bits = b.max(b.add(b.bitcast(amax, b.getI32Type()), offset),
                     llvm::bit_cast<int32_t>(attn::kMinScale));
  return b.bitcast(b.bitAnd(bits, kExponentMask), b.getF32Type());
}

Value fp8attn::buildSaturatingQuantize(TileBuilder &b, Value tile, Value scales,
                                       Type fp8) {
  return b.convert(divide(b, b.convert(tile, b.getF32Type()), scales,
                          /*mayOverflow=*/true),
                   fp8);
}

attn::ComputeScaleOp fp8attn::getOwnScale(attn::QuantizeOp op) {
  auto scale = op.getScale().getDefiningOp<attn::ComputeScaleOp>();
  return scale && scale.getInput() == op.getInput() &&
                 scale.getBlocks() == op.getBlocks() &&
                 scale.getBounds() == op.getBounds()
             ? scale
             : nullptr;
}

Value fp8attn::buildQuantize(TileBuilder &b, attn::QuantizeOp op, Value tile,
                             Value scales) {
  Type fp8 = op.getType().getElementType(), f32 = b.getF32Type();
  auto computed = op.getScale().getDefiningOp<attn::ComputeScaleOp>();
  bool isPowerOfTwo =
      computed && computed.getRounding() != attn::Rounding::Exact;
  // No finite value overflows by its own scale.
  if (op.getStrict() && !isPowerOfTwo && getOwnScale(op))
    return b.convert(divide(b, b.convert(tile, f32), scales), fp8);

  if (op.getStrict())
    tile = poisonInfinities(b, tile);
  if (!isPowerOfTwo)
    return buildSaturatingQuantize(b, tile, scales, fp8);
  Value inverse = b.sub(2 * llvm::bit_cast<int32_t>(1.0f),
                        b.bitcast(scales, b.getI32Type()));
  return b.convert(b.mul(b.convert(tile, f32), b.bitcast(inverse, f32)), fp8);
}
