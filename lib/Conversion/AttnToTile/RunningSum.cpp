//===- RunningSum.cpp - A long sum of FP8 products ------------------------===//

#include "RunningSum.h"

#include "Schedule.h"
#include "Softmax.h"

using namespace mlir;
using namespace fp8attn;

using vector::CombiningKind;

/// A new gain leaves this much room for later weights.
constexpr double kHeadroom = 8;
/// Smaller weights count as this large, which keeps their factor within f16.
constexpr double kLeastWeight = 0x1p-7;
constexpr double kLargestGain = 0x1p100;

static SmallVector<int64_t> toVector(ArrayRef<unsigned> bits) {
  return llvm::to_vector_of<int64_t>(bits);
}

static Value getFiniteGain(TileBuilder &b, Value gain) {
  return b.select(b.equal(gain, INFINITY), 1, gain);
}

RunningSum RunningSum::getZero(TileBuilder &b, RankedTensorType type) {
  return {tile::AnchorOp::create(b, b.constant(type, 0)),
          b.constant(tile::getReducedType(type, {type.getDimSize(0), 1}),
                     INFINITY)};
}

Value RunningSum::encode(TileBuilder &b, Weights weights) {
  // Each thread checks its own weights; only a new gain needs the whole row.
  auto [values, scale] = weights;
  int64_t rows = getTileType(values).getDimSize(0);
  Value own =
      b.reduce(CombiningKind::MAXNUMF,
               sortColumnsByThread(b, b.abs(values), /*threadsFirst=*/false),
               {rows, getThreadsPerRow(values.getType())});
  own = b.mul(
      arith::MaxNumFOp::create(b, own, b.constant(own.getType(), kLeastWeight)),
      b.abs(scale));
  auto overflows = [&](Value largest) {
    return b.negate(b.atMost(b.mul(largest, gain), kLargestCode));
  };

  // A row's gain does not depend on the other rows, which may be padding.
  auto lowerGain = [&] {
    Value largest = b.reduce(CombiningKind::MAXNUMF, own, {rows, 1});
    Value lower = b.min(b.mul(b.reciprocal(largest), kLargestCode / kHeadroom),
                        kLargestGain);
    Value changes = overflows(largest);
    Value ratio = b.mul(lower, b.reciprocal(getFiniteGain(b, gain)));
    return Values{b.mul(accumulator, b.select(changes, ratio, 1)),
                  b.select(changes, lower, gain)};
  };
  Values next = b.buildIf(tile::AnyOp::create(b, overflows(own)), lowerGain,
                          [&] { return Values{accumulator, gain}; });
  accumulator = next[0];
  gain = next[1];

  Value factor = b.convert(b.mul(gain, scale), b.getF16Type());
  return getCodes(b, b.mul(values, factor));
}

Value RunningSum::getCodes(TileBuilder &b, Value weights) {
  Value codes = b.convert(weights, b.getType<Float8E4M3FNType>());
  // With the other operand packed, the codes are in the product's layout.
  return orderAsPackedKeys(b, codes);
}

Weights RunningSum::getTotal(TileBuilder &b) const {
  return {b.permute(accumulator, 1, toVector(attn::kPackedChannelBits)),
          b.reciprocal(getFiniteGain(b, gain))};
}

RunningSum RunningSum::restart(TileBuilder &b, Value total) {
  RankedTensorType type = getTileType(total);
  total = b.permute(
      total, 1, invertPermutationVector(toVector(attn::kPackedChannelBits)));
  return {tile::AnchorOp::create(b, total),
          b.constant(
              tile::getReducedType(getTileType(total), {type.getDimSize(0), 1}),
              INFINITY)};
}
