//===- Gradient.cpp - The steps of attn.fused_grad ------------------------===//

#include "Gradient.h"

#include "Attention.h"
#include "GradientOperands.h"
#include "KeyMean.h"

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

GradientPass::GradientPass(Host &host, attn::FusedGradOp op,
                           const GradientTerms &terms, ArrayRef<Role> gradients)
    : host(host), op(op), queryTerms(terms), gradients(gradients),
      queries(host, op.getQuery(), op.getQueryLengths(), op.getQueryOffsets()),
      keys(host, op.getKey(), op.getKeyLengths(), op.getKeyOffsets()),
      groupSize(host, getGroupSize(host, op)),
      order(host, getRows(), host.getSizes(op.getQuery())[attn::Batch],
            host.getSizes(getGradient(op, gradients.back()))[attn::Heads],
            kTileSize,
            getRows().hasPadding() ? allocateCounter(host, /*clears=*/true)
                                   : nullptr) {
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
    body({rows, columns, band, firstHead, begin, end,
          b.mul(b.max(b.sub(end, begin), 0), columnHeads)});
  });
}

void GradientPass::loadTerms(TileBuilder &b, ScoreTerms &into,
                             const TileOrigin &origin, bool isRows,
                             RankedTensorType scores) const {
  auto loadScale = [&](GradientRole role) {
    attn::ScaledTensor operand = op.getScaledOperand(role);
    return ScaleBuffer(host, operand.scale, operand.blocks)
        .load(b, origin, RankedTensorType::get({1, 1}, b.getF32Type()));
  };
  if (!isRows && gradients.back() != Role::Value)
    into.summandScale = loadScale(hasKeyRows() ? GradientRole::ColumnwiseQuery
                                               : GradientRole::ColumnwiseKey);
  if (isRows == hasKeyRows()) {
    into.keyScale = loadScale(GradientRole::Key);
    into.valueScale = loadScale(GradientRole::Value);
    return;
  }

  auto load = [&](GradientTerms::Term term) {
    return queryTerms.load(b, term, origin, scores);
  };
  into.queryScale = loadScale(GradientRole::Query);
  into.largestDelta = load(GradientTerms::LargestDelta);
  into.unit = load(isRows ? GradientTerms::Unit : GradientTerms::LargestUnit);
  if (!isRows)
    return;
  into.offset = load(GradientTerms::Offset);
  into.delta = load(GradientTerms::Delta);
  if (op.getKeyMean() && !op.getScore().empty())
    into.meanLogit = load(GradientTerms::MeanLogit);
}

//===----------------------------------------------------------------------===//
// Weights
//===----------------------------------------------------------------------===//

Weights GradientPass::getProbabilities(TileBuilder &b, const GradientWork &work,
                                       const TileOrigin &columns,
                                       const ScoreTerms &terms,
                                       Value scores) const {
  // The score region and the mask have queries for rows.
  auto orient = [&](Value tile) -> Value {
    return hasKeyRows() ? tile::TransposeOp::create(b, tile) : tile;
  };
  const TileOrigin &query = hasKeyRows() ? columns : work.rows;
  Value firstKey = (hasKeyRows() ? work.rows : columns).token;

  Logits logits = {scores, b.mul(b.mul(terms.queryScale, op.getSoftmaxScale()),
                                 terms.keyScale)};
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

  Value p = math::Exp2Op::create(
      b, b.fma(logits.scores, b.mul(logits.factor, log2e), terms.offset));
  if (derivative) {
    Logits slopes = apply(*derivative);
    p = b.mul(p, b.mul(slopes.scores, slopes.factor));
  }
  p = tile::AnchorOp::create(b, b.convert(p, b.getF16Type()));

  // Masking the result also removes what NaN and overflow have made of it.
  if (op.getMask()) {
    Value keeps =
        loadAtScores(b, host.getBuffer(op.getMask()),
                     {query.sequence.batch, query.head, query.token, firstKey},
                     getTileType(orient(p)));
    p = orient(b.select(b.equal(keeps, 0), 0, orient(p)));
  }
  return {work.band.mask(b, p, work.rows.token, columns.token, /*fill=*/0),
          b.mul(terms.unit, 1 / queryTerms.getTop())};
}

Weights GradientPass::getScoreGrads(TileBuilder &b, const GradientWork &work,
                                    const TileOrigin &columns,
                                    const ScoreTerms &terms,
                                    Weights probabilities,
                                    Value products) const {
  if (getColumns().hasPadding())
    products =
        work.band.mask(b, products, work.rows.token, columns.token, /*fill=*/0);

  // In this unit a difference is below 4, so that the weights fit in f16. Where
  // delta is small enough to cancel, the products' factor is a power of two.
  Value unit = b.max(b.mul(b.abs(terms.valueScale), 0x1p15),
                     b.mul(terms.largestDelta, 0.5));
  Value inverse = b.reciprocal(unit), negative = b.mul(inverse, -1);
  auto toHalf = [&](Value value) { return b.convert(value, b.getF16Type()); };
  Value delta =
      hasKeyRows()
          ? b.mul(terms.delta, toHalf(b.mul(terms.largestDelta, negative)))
          : toHalf(b.mul(terms.delta, negative));
  Value differences =
      b.fma(products, toHalf(b.mul(terms.valueScale, inverse)), delta);
  return {b.mul(probabilities.values, differences),
          b.mul(probabilities.scale, b.mul(unit, op.getSoftmaxScale()))};
}

//===----------------------------------------------------------------------===//
// Results
//===----------------------------------------------------------------------===//

void GradientPass::store(TileBuilder &b, const GradientWork &work, Role role,
                         Value tile) const {
  const TileOrigin &rows = work.rows;
  tile::StoreOp::create(b, tile, getChannelRuns(host, getGradient(op, role)),
                        rows.getIndices(b),
                        b.sub(rows.sequence.extent, rows.token));
}

void GradientPass::storeZeros(TileBuilder &b, const GradientWork &work,
                              Role role, RankedTensorType accumulator) const {
  Value zeros = b.constant(
      accumulator.clone(getElementTypeOrSelf(getGradient(op, role))), 0);
  store(b, work, role,
        b.permute(zeros, 1,
                  llvm::to_vector_of<int64_t>(attn::kPackedChannelBits)));
}

void GradientPass::flush(TileBuilder &b, const GradientWork &work,
                         MutableArrayRef<RunningSum> sums, Value rowSums,
                         Value isFirst, Value isLast) const {
  const TileOrigin &rows = work.rows;
  // Each thread reads back what it has written itself. All loads go first.
  Value rowsToLoad =
      b.select(isFirst, 0, b.sub(rows.sequence.length, rows.token));
  Values totals, earlier;
  for (auto [role, sum] : llvm::zip_equal(gradients, sums)) {
    Value result = getGradient(op, role);
    RankedTensorType type = getTileType(totals.emplace_back(sum.getTotal(b)));
    earlier.push_back(tile::LoadOp::create(
        b, type.clone(getElementTypeOrSelf(result)),
        getChannelRuns(host, result), rows.getIndices(b), rowsToLoad));
  }

  for (auto [role, sum, total, before] :
       llvm::zip_equal(gradients, sums, totals, earlier)) {
    RankedTensorType type = getTileType(total);
    total = b.add(total, b.convert(before, b.getF32Type()));
    if (rowSums) {
      TileOrigin keys = {work.columns, work.firstHead, b.i32(0)};
      total = b.fma(rowSums,
                    loadKeyMean(b, keys, type, host.getBuffer(op.getKeyMean())),
                    total);
    }
    if (getRows().hasPadding())
      total = b.select(rows.getRowsInUse(b, type), total, 0);
    Value rounded = b.convert(total, getElementTypeOrSelf(before));
    store(b, work, role, rounded);

    auto keepRemainder = [&] {
      RunningSum next = RunningSum::restart(
          b, b.sub(total, b.convert(rounded, b.getF32Type())));
      return Values{next.accumulator, next.gain};
    };
    auto end = [&] {
      return Values{b.constant(sum.accumulator.getType(), 0), sum.gain};
    };
    Values next = b.buildIf(isLast, end, keepRemainder);
    sum = {tile::AnchorOp::create(b, next[0]), next[1]};
  }
}
