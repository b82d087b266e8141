//===- RunningSum.cpp - A long sum of FP8 products ------------------------===//

#include "RunningSum.h"

#include "Softmax.h"

#include "fp8attn/Dialect/Attn/IR/Packing.h"

#include "mlir/Dialect/Utils/IndexingUtils.h"

using namespace mlir;
using namespace fp8attn;

using vector::CombiningKind;

constexpr double kLargestCode = 448;
/// A new gain leaves this much room for later weights.
constexpr double kHeadroom = 4;
/// Smaller weights count as this large, which keeps their factor within f16.
constexpr double kLeastWeight = 0x1p-7;
constexpr double kLargestGain = 0x1p100;
/// Beside a remainder of this size, the accumulator would drop any product.
constexpr double kLargestRemainder = 0x1p32;

static SmallVector<int64_t> toVector(ArrayRef<unsigned> bits) {
  return llvm::to_vector_of<int64_t>(bits);
}

RunningSum RunningSum::getZero(TileBuilder &b, RankedTensorType type) {
  return {tile::AnchorOp::create(b, b.constant(type, 0)),
          b.constant(tile::getReducedType(type, {type.getDimSize(0), 1}),
                     kLargestGain)};
}

Value RunningSum::encode(TileBuilder &b, Value weights, Value scale,
                         function_ref<Value()> await) {
  // Each thread checks its own weights; only a new gain needs the whole row.
  int64_t rows = getTileType(weights).getDimSize(0);
  Value own =
      b.reduce(CombiningKind::MAXNUMF,
               sortColumnsByThread(b, b.abs(weights), /*threadsFirst=*/false),
               {rows, getThreadsPerRow(weights.getType())});
  own = b.mul(
      arith::MaxNumFOp::create(b, own, b.constant(own.getType(), kLeastWeight)),
      scale);
  Value overflows =
      tile::AnyOp::create(b, b.less(kLargestCode, b.mul(own, gain)));

  auto lowerGain = [&] {
    Value largest = b.reduce(CombiningKind::MAXNUMF, own, {rows, 1});
    return b.min(gain, b.mul(b.reciprocal(largest), kLargestCode / kHeadroom));
  };
  // ptxas would move a wait in the first branch's block up to its start.
  Value lowered;
  if (await) {
    lowered = b.buildIf(
        overflows, [&] { return Values{lowerGain()}; },
        [&] { return Values{gain}; })[0];
    accumulator = await();
    weights = tile::AnchorOp::create(b, weights);
  }
  Values next = b.buildIf(
      overflows,
      [&] {
        Value lower = lowered ? lowered : lowerGain();
        return Values{b.mul(accumulator, b.mul(lower, b.reciprocal(gain))),
                      lower};
      },
      [&] { return Values{accumulator, lowered ? lowered : gain}; });
  accumulator = next[0];
  gain = next[1];

  Value factor = b.convert(b.mul(gain, scale), b.getF16Type());
  Value codes =
      b.convert(b.mul(weights, factor), b.getType<Float8E4M3FNType>());
  // With the other operand packed, the codes are in the product's layout.
  return b.permute(codes, 1,
                   invertPermutationVector(toVector(attn::kPackedKeyBits)));
}

Value RunningSum::getTotal(TileBuilder &b) const {
  return b.mul(b.permute(accumulator, 1, toVector(attn::kPackedChannelBits)),
               b.reciprocal(gain));
}

RunningSum RunningSum::restart(TileBuilder &b, Value remainder) {
  Value largest = b.reduce(CombiningKind::MAXNUMF, b.abs(remainder),
                           {getTileType(remainder).getDimSize(0), 1});
  Value gain =
      b.min(b.mul(b.reciprocal(largest), kLargestRemainder), kLargestGain);
  return {
      b.permute(b.mul(remainder, gain), 1,
                invertPermutationVector(toVector(attn::kPackedChannelBits))),
      gain};
}
