//===- KeyMean.cpp - attn.key_mean and attn.center on one tile ------------===//

#include "KeyMean.h"

#include "mlir/Dialect/Utils/IndexingUtils.h"

using namespace mlir;
using namespace fp8attn;

using attn::kKeyMeanSamples;
using vector::CombiningKind;

/// An empty sequence reads some other token.
Value fp8attn::loadKeySamples(TileBuilder &b, const TileOrigin &origin,
                              RankedTensorType tile, Value keys) {
  auto type = RankedTensorType::get(
      {kKeyMeanSamples, tile.getDimSize(1)}, getElementTypeOrSelf(keys),
      tile::getLayout(tile).mapSteps(
          0, [](int64_t step) { return step % kKeyMeanSamples; }));
  const Sequence &sequence = origin.sequence;
  // i * length / 32, in parts that fit in an i32.
  Value i = b.iota(type, 0);
  Value token = b.add(b.mul(i, b.div(sequence.length, kKeyMeanSamples)),
                      b.div(b.mul(i, b.rem(sequence.length, kKeyMeanSamples)),
                            kKeyMeanSamples));
  token = b.min(b.add(sequence.start, token),
                b.sub(b.getSize(keys, attn::Sequence), 1));
  return tile::GatherOp::create(b, type, keys,
                                Values{sequence.batch, origin.head, token});
}

Value fp8attn::buildKeyMean(TileBuilder &b, const TileOrigin &origin,
                            Value samples) {
  samples = b.convert(samples, b.getF32Type());
  auto sumSquares = [&](Value values) {
    return b.reduce(CombiningKind::ADD, b.mul(values, values), {1, 1});
  };
  Value energy = b.mul(sumSquares(samples), 1.0 / kKeyMeanSamples);
  Value mean = b.mul(b.reduce(CombiningKind::ADD, samples,
                              {1, getTileType(samples).getDimSize(1)}),
                     1.0 / kKeyMeanSamples);
  // Nothing exceeds an energy that is infinite or NaN.
  Value floor =
      b.mul(energy, attn::kKeyMeanThreshold * attn::kKeyMeanThreshold);
  Value keeps = b.bitAnd(b.less(floor, sumSquares(mean)),
                         b.atMost(kKeyMeanSamples, origin.sequence.length));
  return b.select(keeps, mean, 0);
}

static Value getEntry(const Sequence &sequence) {
  return sequence.number ? sequence.number : sequence.batch;
}

Value fp8attn::loadKeyMean(TileBuilder &b, const TileOrigin &origin,
                           RankedTensorType tile, Value memref) {
  Value channel = b.iota(tile, 1), size = b.getSize(memref, 2);
  auto load = [&]() -> Values {
    Value mean = b.gather(memref, {getEntry(origin.sequence), origin.head,
                                   b.min(channel, b.sub(size, 1))});
    return {b.select(b.less(channel, size), mean, 0)};
  };
  // Ragged padding has no entry.
  return b
      .buildIf(b.less(0, origin.sequence.length), load,
               [&] {
                 return Values{
                     b.constant(getTileType(channel).clone(b.getF32Type()), 0)};
               })
      .front();
}

void fp8attn::storeKeyMean(TileBuilder &b, const TileOrigin &origin, Value mean,
                           Value memref) {
  Value entry = getEntry(origin.sequence);
  Value hasEntry =
      b.bitAnd(b.atMost(0, entry), b.less(entry, b.getSize(memref, 0)));
  b.buildIf(b.bitAnd(b.equal(origin.token, 0), hasEntry), [&] {
    Value channel = b.iota(getTileType(mean), 1);
    b.scatter(mean, b.less(channel, b.getSize(memref, 2)), memref,
              {entry, origin.head, channel});
  });
}

/// The tokens that are not in use are zeros, and stay so.
Value fp8attn::buildCenter(TileBuilder &b, const TileOrigin &origin, Value keys,
                           Value mean) {
  Value sign = b.select(origin.getRowsInUse(b, getTileType(keys)),
                        b.constant(b.getF32Type(), -1), 0);
  return b.fma(mean, sign, b.convert(keys, b.getF32Type()));
}

/// Subtraction is monotonic, so a channel's extremes stay its extremes.
Value fp8attn::buildCenteredAmax(TileBuilder &b, const TileOrigin &origin,
                                 Value keys, Value mean,
                                 attn::BlocksAttr blocks) {
  // Infinities and the tokens not in use become NaN, which is ignored.
  RankedTensorType type = getTileType(keys);
  Value poison = b.select(origin.getRowsInUse(b, type),
                          b.constant(type.getElementType(), 0), NAN);
  keys = b.fma(keys, poison, keys);

  // Make each thread's rows neighbours, so that it reduces them on its own.
  int64_t threadMask = tile::getLayout(type).getThreadMask(0);
  SmallVector<int64_t> order;
  for (int64_t isThreadBit : {0, 1})
    for (int64_t bit : llvm::seq<int64_t>(llvm::Log2_64(type.getDimSize(0))))
      if ((threadMask >> bit & 1) == isThreadBit)
        order.push_back(bit);
  keys = b.permute(keys, 0, invertPermutationVector(order));
  tile::Coordinate shape = {int64_t(1) << llvm::popcount<uint64_t>(threadMask),
                            type.getDimSize(1)};

  Value above = b.sub(b.reduce(CombiningKind::MAXNUMF, keys, shape), mean);
  Value below = b.sub(mean, b.reduce(CombiningKind::MINNUMF, keys, shape));
  return buildLargest(b, b.max(above, below), countPieces(blocks, type));
}
