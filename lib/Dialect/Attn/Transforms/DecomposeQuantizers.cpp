//===- DecomposeQuantizers.cpp - Quantizers and packing in linalg ---------===//

#include "Decompose.h"
#include "SequenceBuilder.h"
#include "fp8attn/Dialect/Attn/IR/Packing.h"
#include "fp8attn/Dialect/Attn/IR/Swizzle.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

using namespace mlir;
using namespace fp8attn;
using namespace fp8attn::attn;

/// The scale of each element of the data.
static Access accessScale(LinalgBuilder &b, Value scale, BlocksAttr blocks) {
  return {scale,
          llvm::map_to_vector(blocks.getBlockedAxes(), [&](unsigned axis) {
            return b.getAffineDimExpr(axis).floorDiv(blocks.getBlock(axis));
          })};
}

static OpFoldResult divideCeil(LinalgBuilder &b, OpFoldResult size,
                               int64_t block) {
  return b.applyToSize<arith::CeilDivUIOp>(size, block);
}

static OpFoldResult roundUp(LinalgBuilder &b, OpFoldResult size,
                            int64_t block) {
  return b.applyToSize<arith::MulIOp>(divideCeil(b, size, block), block);
}

/// Computes each element in use from one of `input`, and from its scale.
static Value mapScaled(LinalgBuilder &b, Value input, Value scale,
                       BlocksAttr blocks, SequenceBounds bounds,
                       Type elementType, LinalgBuilder::Body body) {
  SequenceBuilder sequences(b, input, bounds);
  int64_t block = blocks.getBlock(Sequence);
  Value aligned = sequences.align(input, block);
  return sequences.unalign(b.map(b.getSizes(aligned), elementType,
                                 {aligned, accessScale(b, scale, blocks)},
                                 body),
                           block);
}

Value attn::buildQuantize(LinalgBuilder &b, Value input, Value scale,
                          BlocksAttr blocks, Type fp8Type, bool strict,
                          SequenceBounds bounds) {
  auto quantize = [&](ValueRange elements) {
    Value x = b.toF32(elements[0]);
    Value quotient = b.make<arith::DivFOp>(x, b.toF32(elements[1]));
    // arith.truncf does not saturate. This clamp lets NaN through.
    double largest = getLargestFinite(fp8Type);
    quotient = b.make<arith::MinimumFOp>(quotient, b.getF32(largest));
    quotient = b.make<arith::MaximumFOp>(quotient, b.getF32(-largest));
    if (strict) {
      Value magnitude = b.make<math::AbsFOp>(x);
      Value isInfinite = b.make<arith::CmpFOp>(arith::CmpFPredicate::OEQ,
                                               magnitude, b.getF32(INFINITY));
      quotient = b.make<arith::SelectOp>(isInfinite, b.getF32(NAN), quotient);
    }
    return b.convert(quotient, fp8Type);
  };
  return mapScaled(b, input, scale, blocks, bounds, fp8Type, quantize);
}

Value attn::buildDequantize(LinalgBuilder &b, Value input, Value scale,
                            BlocksAttr blocks, SequenceBounds bounds) {
  return mapScaled(b, input, scale, blocks, bounds, b.getF32Type(),
                   [&](ValueRange elements) {
                     Value x = b.toF32(elements[0]);
                     return b.make<arith::MulFOp>(x, b.toF32(elements[1]));
                   });
}

Value attn::buildAmax(LinalgBuilder &b, Value input, BlocksAttr blocks,
                      SequenceBounds bounds) {
  input =
      SequenceBuilder(b, input, bounds).align(input, blocks.getBlock(Sequence));

  // An axis that has blocks of several elements is padded and split in two, so
  // that each loop is either parallel or a reduction.
  SmallVector<OpFoldResult> paddedSizes = b.getSizes(input);
  SmallVector<OpFoldResult> splitSizes, amaxSizes;
  SmallVector<ReassociationIndices> splits(kNumAxes);
  SmallVector<AffineExpr> amaxIndices;
  for (auto [axis, size] : llvm::enumerate(paddedSizes)) {
    auto addLoop = [&](OpFoldResult loopSize) {
      splits[axis].push_back(std::ssize(splitSizes));
      splitSizes.push_back(loopSize);
    };
    if (blocks.isWhole(axis)) {
      addLoop(size);
      continue;
    }
    int64_t block = blocks.getBlock(axis);
    amaxIndices.push_back(b.getAffineDimExpr(splitSizes.size()));
    addLoop(amaxSizes.emplace_back(divideCeil(b, size, block)));
    if (block > 1) {
      addLoop(b.getIndexAttr(block));
      size = roundUp(b, size, block);
    }
  }
  if (splitSizes.size() > kNumAxes) {
    auto type = RankedTensorType::get(decomposeMixedValues(splitSizes).first,
                                      getElementTypeOrSelf(input));
    input = b.make<tensor::ExpandShapeOp>(type, b.pad(input, paddedSizes),
                                          splits, splitSizes);
  }

  Value zero = b.getF32(0);
  return b.reduce(
      {input}, {b.fill(amaxSizes, zero), amaxIndices},
      [&](ValueRange elements) {
        Value magnitude = b.make<math::AbsFOp>(b.toF32(elements[0]));
        Value isFinite = b.make<math::IsFiniteOp>(magnitude);
        return b.make<arith::MaximumFOp>(
            elements[1], b.make<arith::SelectOp>(isFinite, magnitude, zero));
      });
}

/// Rounds a non-negative f32 to a power of two, by clearing its significand.
static Value roundToPowerOfTwo(LinalgBuilder &b, Value value, bool up) {
  constexpr int64_t kSignificand = 0x7FFFFF;
  Value bits = b.make<arith::BitcastOp>(b.getI32Type(), value);
  if (up)
    bits = b.make<arith::AddIOp>(
        bits, b.make<arith::ConstantIntOp>(kSignificand, 32));
  bits = b.make<arith::AndIOp>(bits,
                               b.make<arith::ConstantIntOp>(~kSignificand, 32));
  return b.make<arith::BitcastOp>(b.getF32Type(), bits);
}

Value attn::buildComputeScale(LinalgBuilder &b, ComputeScaleOp op) {
  Value amax = buildAmax(b, op.getInput(), op.getBlocks(), op.getBounds());
  double largest = getLargestFinite(op.getFp8Type());
  Rounding rounding = op.getRounding();
  if (rounding == Rounding::OCP)
    largest = std::exp2(std::ilogb(largest));
  return b.map(
      b.getSizes(amax), b.getF32Type(), {amax}, [&](ValueRange elements) {
        Value x = elements[0];
        if (rounding == Rounding::OCP)
          x = roundToPowerOfTwo(b, x, /*up=*/false);
        x = b.make<arith::DivFOp>(x, b.getF32(largest));
        x = b.make<arith::MaximumFOp>(x, b.getF32(kMinScale));
        return rounding == Rounding::Up ? roundToPowerOfTwo(b, x, /*up=*/true)
                                        : x;
      });
}

static AffineExpr floorDiv(AffineExpr index, int64_t divisor) {
  return index.floorDiv(divisor);
}

static Value copy(ValueRange elements) { return elements[0]; }

Value attn::buildPack(LinalgBuilder &b, Value input, SequenceBounds bounds) {
  input = SequenceBuilder(b, input, bounds).align(input, kPackedKeys);
  SmallVector<OpFoldResult> sizes = b.getSizes(input);
  sizes[Sequence] = roundUp(b, sizes[Sequence], kPackedKeys);
  sizes[Channels] = roundUp(b, sizes[Channels], kPackedChannelMultiple);
  Value padded = b.pad(input, sizes);

  sizes[PackedTile] = divideCeil(b, sizes[Sequence], kPackedKeys);
  sizes.push_back(b.getIndexAttr(kPackedKeys));
  AffineExpr batch, head, tile, row, position;
  bindDims(b.getContext(), batch, head, tile, row, position);
  Access source(
      padded,
      {batch, head,
       tile * kPackedKeys + getLogicalIndex(position, kPackedKeyBits, floorDiv),
       getLogicalIndex(row, kPackedChannelBits, floorDiv)});
  return b.map(sizes, getElementTypeOrSelf(input), source, copy);
}

Value attn::buildUnpack(LinalgBuilder &b, Value packed, Value model,
                        int64_t channels, SequenceBounds bounds) {
  SequenceBuilder sequences(b, model, bounds);
  SmallVector<OpFoldResult> sizes = b.getSizes(model);
  sizes[Sequence] = sequences.getAlignedSize(kPackedKeys);
  sizes[Channels] = b.getIndexAttr(channels);
  AffineExpr batch, head, key, channel;
  bindDims(b.getContext(), batch, head, key, channel);
  Access source(packed,
                {batch, head, key.floorDiv(kPackedKeys),
                 getPackedIndex(channel, kPackedChannelBits, floorDiv),
                 getPackedIndex(key % kPackedKeys, kPackedKeyBits, floorDiv)});
  return sequences.unalign(
      b.map(sizes, getElementTypeOrSelf(packed), source, copy), kPackedKeys);
}

Value attn::buildSwizzle(LinalgBuilder &b, SwizzleScalesOp op) {
  Swizzle swizzle(op.getBlocks());
  SmallVector<OpFoldResult> sizes = b.getSizes(op.getScale());
  OpFoldResult &rows = sizes[swizzle.rowAxis],
               &blocks = sizes[swizzle.blockAxis];
  SmallVector<OpFoldResult> tiles = swizzle.arrange<OpFoldResult>(
      sizes[Batch], sizes[Heads], divideCeil(b, rows, Swizzle::kRows),
      divideCeil(b, blocks, Swizzle::kBlocks),
      b.getIndexAttr(Swizzle::kTileSize));
  rows = roundUp(b, rows, Swizzle::kRows);
  blocks = roundUp(b, blocks, Swizzle::kBlocks);

  AffineExpr batch, head, rowTile, blockTile, position;
  bindDims(b.getContext(), batch, head, rowTile, blockTile, position);
  SmallVector<AffineExpr> plain = {batch, head, {}, {}};
  plain[swizzle.rowAxis] =
      rowTile * Swizzle::kRows + position.floorDiv(Swizzle::kLineSize) +
      (position % Swizzle::kLineSize).floorDiv(Swizzle::kBlocks) *
          Swizzle::kLines;
  plain[swizzle.blockAxis] =
      blockTile * Swizzle::kBlocks + position % Swizzle::kBlocks;
  Access source(b.pad(op.getScale(), sizes), plain);
  Access result(b.make<tensor::EmptyOp>(tiles, op.getType().getElementType()),
                swizzle.arrange(batch, head, rowTile, blockTile, position));
  return b.reduce(source, result, copy);
}

Value attn::buildUnswizzle(LinalgBuilder &b, UnswizzleScalesOp op) {
  BlocksAttr blocks = op.getBlocks();
  SmallVector<OpFoldResult> sizes = b.getSizes(op.getInput());
  sizes[Sequence] = SequenceBuilder(b, op.getInput(), op.getBounds())
                        .getAlignedSize(blocks.getBlock(Sequence));
  for (Axis axis : {Sequence, Channels})
    sizes[axis] = divideCeil(b, sizes[axis], blocks.getBlock(axis));
  Access source(op.getSwizzled(),
                Swizzle(blocks).getIndex(
                    b.getMultiDimIdentityMap(kNumAxes).getResults(), floorDiv));
  return b.map(sizes, op.getType().getElementType(), source, copy);
}
