//===- Softmax.cpp - The online softmax, on register tiles ----------------===//

#include "Softmax.h"

#include "mlir/Dialect/Utils/IndexingUtils.h"

#include <cfloat>
#include <numbers>

using namespace mlir;
using namespace fp8attn;

using std::numbers::log2e;
using vector::CombiningKind;

/// A tile's row maximum is written as E4M3's largest value.
constexpr double kTopValue = 448;
constexpr double kTopCode = 126;
constexpr double kCodesPerBinade = 8;

/// Direct codes reach 15 binades below the maximum, and E4M3's denormals 19.
/// The difference matters when one key, such as an attention sink, stands this
/// many nats above the rest of its tile.
constexpr double kSpike = 8;
/// Up to this magnitude a logit's rounding error cannot push a code past the
/// top one, into NaN.
constexpr double kLargestDirectLogit = 1 << 14;
/// In f16 neither a score's distance from the maximum nor the slope of the
/// codes has the range to carry all of the count's unit, so each takes a part.
/// Up to this factor, neither part's underflow costs a quarter of a code.
constexpr double kHalfShift = 0x1p-18;
constexpr double kLargestHalfFactor = 0.5;
/// Weights may grow to e^16 before the reference moves; f32 has the range.
constexpr double kReferenceSlack = 16;

Value fp8attn::sortColumnsByThread(TileBuilder &b, Value tile,
                                   bool threadsFirst) {
  int64_t threadMask = tile::getLayout(tile.getType()).getThreadMask(1);
  auto bits = llvm::to_vector(
      llvm::seq<int64_t>(llvm::Log2_64(getTileType(tile).getDimSize(1))));
  auto getRank = [&](int64_t bit) {
    return std::pair(bool(threadMask >> bit & 1) != threadsFirst, bit);
  };
  llvm::sort(bits,
             [&](int64_t x, int64_t y) { return getRank(x) < getRank(y); });
  return b.permute(tile, 1, invertPermutationVector(bits));
}

int64_t fp8attn::getThreadsPerRow(Type tile) {
  return 1 << llvm::popcount<uint64_t>(tile::getLayout(tile).getThreadMask(1));
}

/// Folds a tile of f16 onto its first columns. Whole slices keep two values in
/// each register, which a reduction would not.
static Value combineColumns(TileBuilder &b, Value tile,
                            Value (TileBuilder::*combine)(Operand, Operand)) {
  int64_t width =
      llvm::NextPowerOf2(tile::getLayout(tile.getType()).getThreadMask(1));
  Value chains[2];
  for (int64_t column = 0; column < getTileType(tile).getDimSize(1);
       column += width) {
    Value slice = b.slice(tile, column, width);
    Value &chain = chains[column / width % 2];
    chain = chain ? (b.*combine)(chain, slice) : slice;
  }
  return (b.*combine)(chains[0], chains[1]);
}

Value fp8attn::roundDownToPowerOfTwo(TileBuilder &b, Value value) {
  constexpr int32_t kExponentMask = 0x7f800000;
  return b.bitcast(b.bitAnd(b.bitcast(value, b.getI32Type()), kExponentMask),
                   b.getF32Type());
}

static Value exp(TileBuilder &b, Value exponent) {
  return math::ExpOp::create(b, exponent);
}

BoundedQueries fp8attn::boundQueries(TileBuilder &b, Value queries) {
  RankedTensorType type = getTileType(queries);
  Value wide = b.convert(queries, b.getF16Type());
  Value norm =
      b.reduce(CombiningKind::ADD,
               b.convert(combineColumns(b, b.abs(wide), &TileBuilder::add),
                         b.getF32Type()),
               {type.getDimSize(0), 1});
  // The least E4M3 value needs a shift of 2^15, the most that f16 holds.
  Value unit = b.mul(roundDownToPowerOfTwo(b, b.max(norm, 0x1p-9)), 0x1p-6);
  wide = b.mul(wide, b.convert(b.reciprocal(unit), b.getF16Type()));
  return {b.convert(wide, type.getElementType()), unit};
}

Softmax Softmax::getEmpty(TileBuilder &b, RankedTensorType scores,
                          ArrayRef<int64_t> columns, bool tracksMaximum) {
  int64_t rows = scores.getDimSize(0);
  RankedTensorType row = tile::getReducedType(scores, {rows, 1});
  int64_t next = 1;
  auto perThread =
      RankedTensorType::get({rows, getThreadsPerRow(scores)}, b.getF32Type(),
                            tile::getLayout(scores).mapSteps(1, [&](int64_t) {
                              return std::exchange(next, 2 * next);
                            }));
  return {b.constant(row, -FLT_MAX), b.constant(perThread, 0),
          llvm::map_to_vector(columns,
                              [&](int64_t n) {
                                return b.constant(scores.clone({rows, n}), 0);
                              }),
          tracksMaximum ? b.constant(row, -INFINITY) : nullptr};
}

Values Softmax::flatten() const {
  Values values = {reference, sum};
  values.append(totals);
  if (maximum)
    values.push_back(maximum);
  return values;
}

Softmax Softmax::with(ValueRange values) const {
  return {values[0], values[1], values.slice(2, totals.size()),
          maximum ? values[2 + totals.size()] : nullptr};
}

/// An E4M3 code is nearly linear in the logarithm of its value: within 2% of
/// the line through the top code, which is right on average. So one FMA and a
/// rounding stand in for the exponential. These are the FMA's operands, for
/// codes that count in `unit`.
static Values getCodeLine(TileBuilder &b, Logits logits, Value topScore,
                          double unit) {
  double perNat = kCodesPerBinade * log2e * unit;
  if (Type f16 = b.getF16Type(); getElementTypeOrSelf(logits.scores) == f16) {
    Value below = b.fma(logits.scores, kHalfShift,
                        b.convert(b.mul(topScore, -kHalfShift), f16));
    Value slope = b.max(b.mul(logits.factor, perNat / kHalfShift), unit);
    return b.unify({below, b.convert(slope, f16), kTopCode * unit});
  }
  Value slope = b.mul(logits.factor, perNat);
  return b.unify({logits.scores, slope,
                  b.fma(b.mul(topScore, -1), slope, kTopCode * unit)});
}

/// Gives each code an i16.
static Value encodeDirectly(TileBuilder &b, Logits logits, Value topScore) {
  Values x = getCodeLine(b, logits, topScore, tile::FmaToCountOp::kUnit);
  return tile::FmaToCountOp::create(b, getTileType(x[0]).clone(b.getI16Type()),
                                    x[0], x[1], x[2]);
}

/// The same codes from f32 scores, packed by the instruction that rounds them.
static Value encodeDirectlyAsBytes(TileBuilder &b, Logits logits,
                                   Value topScore) {
  Values x = getCodeLine(b, logits, topScore, /*unit=*/1);
  Value line = b.fma(x[0], x[1], x[2]);
  Value whole = math::RoundEvenOp::create(
      b, arith::MaxNumFOp::create(b, line, b.constant(line.getType(), 0)));
  return b.bitcast(
      arith::FPToUIOp::create(b, getTileType(line).clone(b.getI8Type()), whole),
      b.getType<Float8E4M3FNType>());
}

/// The largest score in each half of each row, in f32.
static Value findHalfMaxima(TileBuilder &b, Value scores) {
  RankedTensorType type = getTileType(scores);
  if (type.getElementType().isF16())
    scores =
        b.convert(combineColumns(b, scores, &TileBuilder::max), b.getF32Type());
  // Whatever the layout, the halves alternate every four keys.
  Value sorted = getThreadsPerRow(type) == 1
                     ? b.permute(scores, 1, {0, 1, 6, 2, 3, 4, 5})
                     : sortColumnsByThread(b, scores, /*threadsFirst=*/false);
  return b.reduce(CombiningKind::MAXIMUMF, sorted, {type.getDimSize(0), 2});
}

/// Subtracts first, so it is right for scores of any size.
static Value encodeExactly(TileBuilder &b, Logits logits, Value topScore) {
  Value below, slope = b.mul(logits.factor, log2e);
  if (Type f16 = b.getF16Type(); getElementTypeOrSelf(logits.scores) == f16) {
    // Widening would take more registers than there are. Half a difference
    // cannot overflow, and two factors have the range of any slope.
    Value shift = roundDownToPowerOfTwo(b, b.clamp(slope, 0x1p-24, 0x1p15));
    slope = b.convert(
        b.clamp(b.mul(b.mul(slope, 2), b.reciprocal(shift)), 0x1p-24, 0x1p15),
        f16);
    below = b.fma(logits.scores, 0.5, b.convert(b.mul(topScore, -0.5), f16));
    below = b.mul(below, b.convert(shift, f16));
  } else {
    below = b.sub(logits.scores, topScore);
  }
  Value exponent = b.fma(below, slope, std::log2(kTopValue));
  Value codes = b.convert(math::Exp2Op::create(b, exponent),
                          b.getType<Float8E4M3FNType>());
  return b.convert(b.bitcast(codes, b.getI8Type()), b.getI16Type());
}

Value Probabilities::getCodes(TileBuilder &b) const {
  return b.bitcast(b.convert(wideCodes, b.getI8Type()),
                   b.getType<Float8E4M3FNType>());
}

namespace {
/// The largest scores of a key tile, which decide how it is encoded.
struct RowMaxima {
  RowMaxima(TileBuilder &b, Logits logits)
      : logits(logits), halves(findHalfMaxima(b, logits.scores)),
        topScore(b.reduce(CombiningKind::MAXIMUMF, halves,
                          {getTileType(halves).getDimSize(0), 1})),
        top(b.mul(topScore, logits.factor)) {}

  /// Any finite maximum gives a wholly masked row its zero codes.
  Value getFiniteScore(TileBuilder &b) const {
    return b.select(b.equal(topScore, -INFINITY), 0, topScore);
  }
  /// A half that is wholly masked has nothing to lose.
  Value hasSpike(TileBuilder &b) const {
    return b.bitAnd(b.less(b.fma(halves, logits.factor, kSpike), top),
                    b.less(-INFINITY, halves));
  }
  Value fitsDirectCodes(TileBuilder &b, Value finiteScore) const {
    return getElementTypeOrSelf(logits.scores).isF16()
               ? b.less(logits.factor, kLargestHalfFactor)
               : b.less(b.abs(b.mul(finiteScore, logits.factor)),
                        kLargestDirectLogit);
  }

  Logits logits;
  Value halves, topScore, top;
};
} // namespace

Value fp8attn::encodeAlone(TileBuilder &b, Logits logits, Value inUse,
                           attn::Exponential exponential,
                           function_ref<void(Value)> announce) {
  RowMaxima maxima(b, logits);
  announce(maxima.top);
  Value finiteScore = maxima.getFiniteScore(b);
  auto exactly = [&] {
    Probabilities p = {encodeExactly(b, logits, finiteScore), nullptr};
    return Values{p.getCodes(b)};
  };
  auto directly = [&] {
    return Values{encodeDirectlyAsBytes(b, logits, finiteScore)};
  };
  if (exponential == attn::Exponential::Exact)
    return exactly().front();
  Value isHard = b.bitOr(maxima.hasSpike(b),
                         b.negate(maxima.fitsDirectCodes(b, finiteScore)));
  return b
      .buildIf(tile::AnyOp::create(b, b.bitAnd(isHard, inUse)), exactly,
               directly)
      .front();
}

Value Softmax::raiseReference(TileBuilder &b, Value top) {
  Value previous = std::exchange(reference, b.max(reference, top));
  Value shrink = exp(b, b.sub(previous, reference));
  sum = b.mul(sum, shrink);
  for (Value &total : totals)
    total = b.mul(total, shrink);
  return shrink;
}

Probabilities Softmax::encode(TileBuilder &b, Logits logits, Value isFirst,
                              attn::Exponential exponential,
                              Value *pendingWeight, Value inUse) {
  RowMaxima maxima(b, logits);
  Value top = maxima.top;
  if (maximum)
    maximum = b.max(maximum, top);
  reference = b.select(isFirst, b.max(top, -FLT_MAX), reference);

  Value pending = pendingWeight ? *pendingWeight : top;
  auto collect = [](const Softmax &state, Value pending, Value codes) {
    Values values = {pending, codes};
    values.append(state.flatten());
    return values;
  };
  Value finiteScore = maxima.getFiniteScore(b);
  auto general = [&] {
    Softmax next = *this;
    Value shrink = next.raiseReference(b, top);
    return collect(next, b.mul(pending, shrink),
                   encodeExactly(b, logits, finiteScore));
  };
  auto direct = [&] {
    return collect(*this, pending, encodeDirectly(b, logits, finiteScore));
  };

  Values results;
  if (exponential == attn::Exponential::Exact) {
    results = general();
  } else {
    Value hasSpike = maxima.hasSpike(b);
    Value isTame = b.bitAnd(maxima.fitsDirectCodes(b, finiteScore),
                            b.less(top, b.add(reference, kReferenceSlack)));
    Value isHard = b.bitOr(hasSpike, b.negate(isTame));
    if (inUse)
      isHard = b.bitAnd(isHard, inUse);
    results = b.buildIf(tile::AnyOp::create(b, isHard), general, direct);
  }
  if (pendingWeight)
    *pendingWeight = results[0];
  *this = with(ValueRange(results).drop_front(2));
  return {results[1], exp(b, b.sub(top, reference))};
}

void Softmax::addValues(TileBuilder &b, unsigned piece, Value product,
                        Value weight) {
  totals[piece] = b.fma(product, weight, totals[piece]);
}

void Softmax::addSums(TileBuilder &b, Value sums, Value weight) {
  Value own = b.slice(sortColumnsByThread(b, sums, /*threadsFirst=*/true), 0,
                      getThreadsPerRow(sums.getType()));
  sum = b.fma(own, weight, sum);
}

void Softmax::shift(TileBuilder &b, Value offset) {
  reference = b.add(reference, offset);
  if (maximum)
    maximum = b.add(maximum, offset);
}

Softmax::Normalization Softmax::finish(TileBuilder &b, Value sink) const {
  Value denominator = b.reduce(CombiningKind::MAXIMUMF, sum,
                               {getTileType(sum).getDimSize(0), 1});
  Value top = reference, shrink = b.constant(b.getF32Type(), 1);
  if (sink) {
    top = b.max(reference, sink);
    shrink = exp(b, b.sub(reference, top));
    denominator =
        b.fma(denominator, shrink, b.mul(exp(b, b.sub(sink, top)), kTopValue));
  }
  Value lse =
      b.add(top, math::LogOp::create(b, b.mul(denominator, 1 / kTopValue)));
  // A row that keeps no key gives zeros.
  return {b.select(b.equal(denominator, 0), 0,
                   b.mul(shrink, b.reciprocal(denominator))),
          lse};
}
