//===- Gradient.cpp - The steps of attn.fused_grad ------------------------===//

#include "Gradient.h"

#include "Attention.h"
#include "GradientOperands.h"
#include "KeyMean.h"
#include "Rebase.h"

#include "fp8attn/Dialect/Attn/IR/Derivative.h"

#include "mlir/IR/Matchers.h"

#include <numbers>

using namespace mlir;
using namespace fp8attn;

using attn::GradientRole;
using attn::Role;
using std::numbers::log2e;

constexpr int64_t kTileSize = attn::kPackedKeys;

//===----------------------------------------------------------------------===//
// Addressing
//===----------------------------------------------------------------------===//

GradientWork::Cursor GradientWork::getNext(TileBuilder &b,
                                           Cursor cursor) const {
  Value wraps = b.equal(cursor.tile, begin);
  return {b.select(wraps, b.add(cursor.head, 1), cursor.head),
          b.sub(b.select(wraps, end, cursor.tile), 1)};
}

TileOrigin GradientWork::getColumns(TileBuilder &b, Cursor cursor) const {
  return {columns, cursor.head, b.mul(cursor.tile, kTileSize),
          /*channel=*/nullptr, /*isInside=*/true};
}

Values GradientWork::forEachTile(
    TileBuilder &b, ValueRange initial,
    function_ref<Values(const TileOrigin &, ValueRange)> body) const {
  auto prepend = [](Cursor cursor, Values values) {
    values.insert(values.begin(), {cursor.head, cursor.tile});
    return values;
  };
  Values results =
      b.buildFor(b.i32(0), steps, b.i32(1), prepend(getFirst(b), initial),
                 [&](Value, ValueRange carried) {
                   Cursor cursor = {carried[0], carried[1]};
                   Values next =
                       body(getColumns(b, cursor), carried.drop_front(2));
                   return prepend(getNext(b, cursor), next);
                 });
  return Values(llvm::drop_begin(results, 2));
}

void GradientWork::forEachTile(
    TileBuilder &b, function_ref<void(const TileOrigin &)> body) const {
  forEachTile(b, {}, [&](const TileOrigin &columns, ValueRange) {
    body(columns);
    return Values();
  });
}

GradientPass::GradientPass(Host &host, attn::FusedGradOp op,
                           ArrayRef<Role> gradients, Value counter)
    : host(host), op(op), exponent(op), gradients(gradients),
      queries(host, op.getQuery(), op.getQueryLengths(), op.getQueryOffsets()),
      keys(host, op.getKey(), op.getKeyLengths(), op.getKeyOffsets()),
      groupSize(host, getGroupSize(host, op)),
      order(host, getRows(), host.getSizes(op.getQuery())[attn::Batch],
            host.getSizes(getGradient(op, gradients.back()))[attn::Heads],
            kTileSize, counter, /*headByHead=*/counter != nullptr) {
  TileBuilder &b = host.builder();
  columnHeads = hasKeyRows() ? b.convert(getGroupSize(host, op), b.getI32Type())
                             : b.i32(1);
  // Under a causal mask the first keys cost most, where `order` expects the
  // last.
  if (hasKeyRows() && !op.isRagged())
    mirror = b.convert(b.max(b.sub(keys.countTiles(host, kTileSize), 1), 0),
                       b.getI32Type());
  if (op.getScore().empty() || gradients.back() == Role::Value)
    return;
  derivative = attn::differentiateScore(op.getScore().front());
  if (matchPattern(derivative->getTerminator()->getOperand(0), m_OneFloat()))
    derivative.reset();
}

void GradientPass::forEachWork(
    TileBuilder &b, function_ref<void(const GradientWork &)> body) const {
  order.forEach(b, [&](const WorkItem &item) {
    Value tile = mirror ? b.sub(mirror, item.tile) : item.tile;
    TileOrigin rows = getRows().locate(b, item.batch, item.head, tile,
                                       kTileSize, item.sequence);
    Sequence columns = getColumns().getPartner(b, rows.sequence);
    Band band =
        hasKeyRows()
            ? Band(b, op.getBandAttr(), columns, rows.sequence).transpose(b)
            : Band(b, op.getBandAttr(), rows.sequence, columns);
    auto [begin, end] = band.getTiles(b, rows.token, kTileSize, kTileSize);
    Value firstHead = hasKeyRows() ? b.mul(item.head, columnHeads)
                                   : groupSize.divide(b, item.head).first;
    Value steps = b.mul(b.max(b.sub(end, begin), 0), columnHeads);
    buildGuarded(b, host, op, rows.sequence, [&, begin = begin, end = end] {
      body({rows, columns, band, firstHead, begin, end, steps});
    });
  });
}

//===----------------------------------------------------------------------===//
// Factors
//===----------------------------------------------------------------------===//

Values TileFactors::pack(TileBuilder &b) const {
  Type i32 = b.getI32Type();
  Values words;
  for (Value factor : {logit, unit, difference, summand})
    if (factor)
      words.push_back(b.bitcast(factor, i32));
  auto widen = [&](Value half) {
    return b.convert(b.bitcast(half, b.getI16Type()), i32);
  };
  if (product)
    words.push_back(b.bitOr(widen(product), b.shiftLeft(widen(delta), 16)));
  return words;
}

TileFactors TileFactors::unpack(TileBuilder &b,
                                function_ref<Value(int64_t)> getWord) const {
  TileFactors copy = *this;
  int64_t index = 0;
  for (Value *factor :
       {&copy.logit, &copy.unit, &copy.difference, &copy.summand})
    if (*factor)
      *factor = b.bitcast(getWord(index++), b.getF32Type());
  auto narrow = [&](Value word) {
    return b.bitcast(b.convert(word, b.getI16Type()), b.getF16Type());
  };
  if (product) {
    Value word = getWord(index);
    copy.product = narrow(word);
    copy.delta = narrow(b.shiftRight(word, 16));
  }
  return copy;
}

/// Within 2^-10 of zero, and evenly spread over the tiles. A query's delta
/// would otherwise be rounded to f16 alike for all keys, and that error does
/// not shrink with their number as dQ does.
static Value getDither(TileBuilder &b, const TileOrigin &keys) {
  constexpr auto kGoldenStep = int32_t((2 - std::numbers::phi) * 0x1p32);
  Value phase = b.mul(b.div(keys.token, kTileSize), kGoldenStep);
  return b.mul(arith::SIToFPOp::create(b, b.getF32Type(), phase), 0x1p-41);
}

TileFactors GradientPass::loadFactors(TileBuilder &b, const GradientWork &work,
                                      const TileOrigin &columns,
                                      const GradientTerms &terms) const {
  const TileOrigin &query = hasKeyRows() ? columns : work.rows;
  const TileOrigin &key = hasKeyRows() ? work.rows : columns;
  auto scalar = RankedTensorType::get({1, 1}, b.getF32Type());
  auto loadScale = [&](GradientRole role) {
    attn::ScaledTensor operand = op.getScaledOperand(role);
    return ScaleBuffer(host, operand.scale, operand.blocks)
        .load(b, getSide(role) == Role::Query ? query : key, scalar);
  };

  TileFactors factors;
  factors.logit =
      b.mul(b.mul(loadScale(GradientRole::Query), op.getSoftmaxScale()),
            loadScale(GradientRole::Key));
  if (hasKeyRows())
    factors.unit = terms.loadScalar(b, GradientTerms::LargestUnit, query);
  if (gradients.back() == Role::Value)
    return factors;

  // Where delta is small enough to cancel, the products' factor is a power of
  // two.
  Value valueScale = loadScale(GradientRole::Value);
  Value delta = terms.loadScalar(b, GradientTerms::LargestDelta, query);
  Value unit = b.max(b.mul(b.abs(valueScale), 0x1p15), b.mul(delta, 0.5));
  Value inverse = b.reciprocal(unit);
  factors.product = b.convert(b.mul(valueScale, inverse), b.getF16Type());
  if (!hasKeyRows())
    delta = b.fma(delta, getDither(b, key), delta);
  factors.delta = b.convert(b.mul(b.mul(delta, -1), inverse), b.getF16Type());
  Value difference = b.mul(unit, op.getSoftmaxScale());
  if (needsRowSums())
    factors.difference = difference;
  factors.summand =
      b.mul(difference, loadScale(hasKeyRows() ? GradientRole::ColumnwiseQuery
                                               : GradientRole::ColumnwiseKey));
  return factors;
}

//===----------------------------------------------------------------------===//
// Weights
//===----------------------------------------------------------------------===//

Value GradientPass::getProbabilities(TileBuilder &b, const GradientWork &work,
                                     const TileOrigin &columns,
                                     const TileFactors &factors,
                                     const QueryTiles &terms,
                                     Value scores) const {
  // The score region and the mask have queries for rows.
  auto orient = [&](Value tile) -> Value {
    return hasKeyRows() ? tile::TransposeOp::create(b, tile) : tile;
  };
  const TileOrigin &query = hasKeyRows() ? columns : work.rows;
  Value firstKey = (hasKeyRows() ? work.rows : columns).token;

  Logits logits = {scores, factors.logit};
  if (terms.meanLogit)
    logits = {b.fma(scores, logits.factor, terms.meanLogit),
              b.constant(b.getF32Type(), 1)};
  auto apply = [&, input = logits](Block &body) -> Logits {
    Value oriented = orient(input.scores);
    Logits result =
        ScoreFunction(b, host, op, query, firstKey, getTileType(oriented),
                      &body)
            .apply(b, hasKeyRows() ? work.band.transpose(b) : work.band,
                   {oriented, input.factor});
    return {orient(result.scores), result.factor};
  };
  if (!op.getScore().empty())
    logits = apply(op.getScore().front());

  Type f16 = b.getF16Type();
  Value slope = b.mul(logits.factor, log2e * exponent.binade), p;
  if (exponent.isDirect) {
    Values x = b.unify({logits.scores, slope, terms.offset});
    p = b.bitcast(
        tile::FmaToCountOp::create(b, getTileType(x[0]).clone(b.getI16Type()),
                                   x[0], x[1], x[2]),
        f16);
  } else {
    p = math::Exp2Op::create(b, b.fma(logits.scores, slope, terms.offset));
    if (derivative) {
      Logits slopes = apply(*derivative);
      p = b.mul(p, b.mul(slopes.scores, slopes.factor));
    }
  }
  p = tile::AnchorOp::create(b, b.convert(p, f16));

  // Masking the result also removes what NaN and overflow have made of it.
  if (op.getMask()) {
    Value keeps =
        loadAtScores(b, host.getBuffer(op.getMask()),
                     {query.sequence.batch, query.head, query.token, firstKey},
                     getTileType(orient(p)));
    p = orient(b.select(b.equal(keeps, 0), 0, orient(p)));
  }
  p = work.band.mask(b, p, work.rows.token, columns.token, /*fill=*/0);
  if (exponent.isDirect) {
    Values x = b.unify({b.bitcast(p, b.getI16Type()), Exponent::kDirectShift});
    p = b.bitcast(
        arith::ShLIOp::create(b, x[0], x[1], arith::IntegerOverflowFlags::nuw),
        f16);
  }
  return p;
}

Value GradientPass::getUnit(TileBuilder &b, const TileFactors &factors,
                            const QueryTiles &rows) const {
  return b.mul(hasKeyRows() ? factors.unit : rows.unit, 1 / exponent.top);
}

Value GradientPass::getScoreGrads(TileBuilder &b, const GradientWork &work,
                                  const TileOrigin &columns,
                                  const TileFactors &factors, Value delta,
                                  Value probabilities, Value products) const {
  if (getColumns().hasPadding())
    products =
        work.band.mask(b, products, work.rows.token, columns.token, /*fill=*/0);
  delta = b.mul(delta, b.convert(factors.delta, getElementTypeOrSelf(delta)));
  return b.mul(probabilities, b.fma(products, factors.product,
                                    b.convert(delta, b.getF16Type())));
}

//===----------------------------------------------------------------------===//
// Results
//===----------------------------------------------------------------------===//

RunningSum GradientPass::flush(TileBuilder &b, const GradientWork &work,
                               Role role, const RunningSum &sum, Value isFirst,
                               Value isLast, Value rowSums) const {
  // There are no registers for a second sum, and only a branch keeps ptxas from
  // starting on all channels at once.
  constexpr int64_t kLoadedChannels = 128, kChannels = 32;

  TileOrigin rows = work.rows;
  Weights whole = sum.getTotal(b);
  RankedTensorType type = getTileType(whole.values);
  Value result = getGradient(op, role), memref = getChannelRuns(host, result);
  Type f32 = b.getF32Type(), element = getElementTypeOrSelf(result);
  Value mean = rowSums ? loadKeyMean(b, {work.columns, work.firstHead}, type,
                                     host.getBuffer(op.getKeyMean()))
                       : nullptr;
  Value earlier;
  Values remainders;
  for (int64_t channel = 0; channel < type.getDimSize(1);
       channel += kChannels) {
    rows.channel = b.i32(channel);
    // Each thread reads back what it has written itself.
    if (channel % kLoadedChannels == 0) {
      int64_t count = std::min(kLoadedChannels, type.getDimSize(1) - channel);
      Value written =
          b.select(isFirst, 0, b.sub(rows.sequence.length, rows.token));
      earlier = tile::AnchorOp::create(
          b, tile::LoadOp::create(
                 b, type.clone({type.getDimSize(0), count}, element), memref,
                 rows.getIndices(b), written));
    }
    Value part = b.slice(whole.values, channel, kChannels);
    auto addEarlier = [&] {
      Value before = tile::AnchorOp::create(
          b, b.slice(earlier, channel % kLoadedChannels, kChannels));
      return Values{b.fma(part, whole.scale, b.convert(before, f32))};
    };
    Value total = b.buildIf(
        isFirst, [&] { return Values{b.mul(part, whole.scale)}; },
        addEarlier)[0];
    if (mean)
      total = b.fma(rowSums, b.slice(mean, channel, kChannels), total);

    Value rounded = b.convert(total, element);
    if (getRows().hasPadding())
      rounded =
          b.select(work.rows.getRowsInUse(b, getTileType(total)), rounded, 0);
    rounded = tile::AnchorOp::create(b, rounded);
    tile::StoreOp::create(b, rounded, memref, rows.getIndices(b),
                          b.sub(rows.sequence.extent, rows.token));
    auto getRemainder = [&] {
      Value kept = b.convert(tile::AnchorOp::create(b, rounded), f32);
      return Values{b.sub(total, kept)};
    };
    remainders.push_back(
        b.buildIf(isLast, [&] { return Values{total}; }, getRemainder)[0]);
  }
  return RunningSum::restart(b, tile::ConcatOp::create(b, remainders));
}
