//===- HopperForward.cpp - The schedule of attn.fused on sm_90a -----------===//
//
// One warp loads Q, K and V into rings. Each of the other warpgroups takes 64
// queries through all their key tiles, with the scores, the probabilities and
// the totals in its registers.
//
//===----------------------------------------------------------------------===//

#include "HopperForward.h"

#include "ForwardLoader.h"
#include "HopperPlan.h"
#include "Schedule.h"
#include "TileProgram.h"

using namespace mlir;
using namespace fp8attn;

using attn::kMXBlock;
using attn::kPackedKeys;
using attn::Role;
using tile::kMmaRows;
using tile::SlotType;

constexpr int64_t kSumRows = HopperPlan::kSumRows;

namespace {
class HopperForward {
public:
  HopperForward(Host &host, attn::FusedOp op, const AttentionJobs &jobs,
                const AttnToTilePassOptions &options)
      : host(host), op(op), quantizer(jobs.quantizer),
        promotes(options.promote),
        querySource(quantizer.empty() ? op.getQuery()
                                      : quantizer.front()->getOperand(0)),
        plan(op, querySource, promotes),
        attention(host, op, plan.getRows(), jobs.feed),
        scoresType(getAccumulator(kPackedKeys)) {}

  void launch();

private:
  /// One warpgroup's share of a tile of queries.
  struct Rows {
    Work work;
    /// Q in registers, or a slot and Q's first row there.
    Value queries, row;
    QueryTerms terms;
  };

  RankedTensorType getAccumulator(int64_t columns) const;
  void buildLoader(TileBuilder &b);

  Rows acquireQueries(TileBuilder &b, const Work &work, Value row);
  Value startScores(TileBuilder &b, const Rows &rows, Value keys);
  Value computeScores(TileBuilder &b, const Rows &rows, Value position,
                      Value keys);
  Probabilities encode(TileBuilder &b, const Rows &rows, const KeyTile &tile,
                       Value scores, Softmax &softmax, Value isFirst,
                       Value *pendingWeight = nullptr);
  Value startValues(TileBuilder &b, Value codes, Value values, int64_t row,
                    int64_t rows, int64_t key = 0, Value init = nullptr);
  void promote(TileBuilder &b, Softmax &softmax, unsigned piece, Value product,
               Value weight, Value scales);
  Softmax addProduct(TileBuilder &b, Softmax softmax, unsigned piece,
                     Value codes, Value values, int64_t key, Value weight,
                     Value scales);
  void addValues(TileBuilder &b, const Work &work, Softmax &softmax,
                 Value codes, Value weight, Value position);

  void buildGroup(TileBuilder &b, Value group);
  void skipKeyTiles(TileBuilder &b, Value begin, Value end);
  Softmax runInSequence(TileBuilder &b, const Rows &rows, Softmax softmax);
  Softmax runOverlapped(TileBuilder &b, const Rows &rows,
                        const KeyTile &firstTile, Softmax softmax);

  Host &host;
  attn::FusedOp op;
  const Job &quantizer;
  bool promotes;
  Value querySource;
  HopperPlan plan;
  Attention attention;
  RankedTensorType scoresType;
  Value queryRing, keyRing, valueRing, preparedQueries;
};
} // namespace

RankedTensorType HopperForward::getAccumulator(int64_t columns) const {
  MLIRContext *context = querySource.getContext();
  return RankedTensorType::get({kMmaRows, columns}, Float32Type::get(context),
                               tile::LayoutAttr::getAccumulator(context));
}

void HopperForward::launch() {
  auto declareRings = [&](TileBuilder &b) {
    queryRing = declareRing(b, plan.queries);
    keyRing = declareRing(b, plan.keys);
    valueRing = declareRing(b, plan.values);
    if (plan.preparedQueries)
      preparedQueries =
          tile::ScratchOp::create(b, plan.preparedQueries, nullptr);
    SlotType value = plan.values.getSlot();
    tile::FillOp::create(b, valueRing, value.getRows() - kSumRows,
                         b.getFloatAttr(value.getElementType(), 1));
  };
  auto buildRoles = [&](TileBuilder &b) {
    b.buildRoles(
        plan.loaderRegisters, [&] { buildLoader(b); }, plan.groups,
        plan.groupRegisters, [&](Value group) { buildGroup(b, group); });
  };
  attention.launch((1 + plan.groups) * tile::kGroupSize, buildRoles,
                   declareRings);
}

//===----------------------------------------------------------------------===//
// The loader
//===----------------------------------------------------------------------===//

void HopperForward::buildLoader(TileBuilder &b) {
  ForwardLoader loader = {querySource, queryRing,          keyRing,
                          valueRing,   plan.pieceChannels, plan.pieces};
  loader.build(b, host, op, attention);
}

//===----------------------------------------------------------------------===//
// The steps of a warpgroup
//===----------------------------------------------------------------------===//

HopperForward::Rows HopperForward::acquireQueries(TileBuilder &b,
                                                  const Work &work, Value row) {
  auto type = RankedTensorType::get(
      {kMmaRows, plan.depth}, getElementTypeOrSelf(querySource),
      tile::LayoutAttr::getLeftOperand(b.getContext()));
  TileProgram program(b, host, work.queries, type);
  auto getFactor = [&] {
    Value scales =
        hasMXScales(op, Role::Query)
            ? b.constant(b.getF32Type(), 1)
            : program.getScales(op.getQueryScale(), op.getQueryBlocks());
    return attention.getQueryFactor(b, work, scales, scoresType);
  };
  // Scales from memory load while Q arrives.
  bool computesScales =
      llvm::is_contained(quantizer, op.getQueryScale().getDefiningOp());
  QueryTerms terms = {computesScales ? nullptr : getFactor()};
  Value slot = acquire(b, queryRing);
  if (!plan.preparesQueries)
    return {work, slot, row, terms};

  Values corner = {row, b.i32(0)};
  program.bind(querySource,
               tile::LoadOp::create(b, type, slot, corner, nullptr));
  tile::ReleaseOp::create(b, slot);
  for (Operation *step : quantizer)
    program.run(step);
  b.setLoc(op.getLoc());
  Value queries = program.getData(op.getQuery());
  if (computesScales)
    terms.factor = getFactor();
  if (observesKeyMean(op))
    terms.offset = attention.getMeanLogits(
        b, work, queries,
        program.getScales(op.getQueryScale(), op.getQueryBlocks()));
  if (plan.hasHalfScores) {
    BoundedQueries bounded = boundQueries(b, queries);
    queries = bounded.queries;
    terms.factor = b.mul(terms.factor, bounded.unit);
  }
  if (!plan.preparedQueries)
    return {work, queries, /*row=*/nullptr, terms};
  tile::StoreOp::create(b, queries, preparedQueries, corner, nullptr);
  tile::SyncOp::create(b);
  return {work, preparedQueries, row, terms};
}

Value HopperForward::startScores(TileBuilder &b, const Rows &rows, Value keys) {
  ShapedType type =
      plan.hasHalfScores ? scoresType.clone(b.getF16Type()) : scoresType;
  return tile::MmaOp::create(b, b.getType<tile::PendingType>(type),
                             rows.queries, rows.row, keys, b.i32(0),
                             /*init=*/nullptr, /*column=*/nullptr, plan.depth);
}

/// Hopper has no block-scaled product, so each MX block gets a product of its
/// own, which is scaled in f32.
Value HopperForward::computeScores(TileBuilder &b, const Rows &rows,
                                   Value position, Value keys) {
  if (!hasMXScales(op, Role::Query) && !hasMXScales(op, Role::Key))
    return tile::WaitOp::create(b, startScores(b, rows, keys));
  RankedTensorType type = getAccumulator(plan.scaledKeys);
  Values parts;
  for (int64_t key = 0; key < kPackedKeys; key += plan.scaledKeys) {
    TileOrigin origin = rows.work.getKeys(b, position);
    origin.token = b.add(origin.token, key);
    auto addBlock = [&](Value channel, ValueRange scores) {
      Value product = tile::MmaOp::create(
          b, b.getType<tile::PendingType>(type), rows.queries, rows.row, keys,
          b.i32(key), /*init=*/nullptr, channel, kMXBlock);
      Value scales = attention.loadScoreBlockScales(b, rows.work.queries,
                                                    origin, channel, type);
      return Values{b.fma(tile::WaitOp::create(b, product), scales, scores[0])};
    };
    parts.append(b.buildFor(b.i32(0), b.i32(plan.depth), b.i32(kMXBlock),
                            b.constant(type, 0), addBlock));
  }
  return tile::ConcatOp::create(b, parts);
}

Probabilities HopperForward::encode(TileBuilder &b, const Rows &rows,
                                    const KeyTile &tile, Value scores,
                                    Softmax &softmax, Value isFirst,
                                    Value *pendingWeight) {
  // Past a dense tensor's end TMA gives zeros; past a length there may be
  // anything.
  Value inUse;
  if (op.getBounds(Role::Query))
    inUse = rows.work.queries.getRowsInUse(b, scoresType);
  return softmax.encode(
      b, attention.getLogits(b, rows.work, tile, scores, rows.terms), isFirst,
      op.getExponential(), pendingWeight, inUse);
}

/// With V's keys in packed order, the codes are already in WGMMA's layout.
static Value getLeftOperand(TileBuilder &b, Probabilities p) {
  return orderAsPackedKeys(b, p.getCodes(b));
}

/// Multiplies the codes of the keys from `key` with some rows of V^T.
Value HopperForward::startValues(TileBuilder &b, Value codes, Value values,
                                 int64_t row, int64_t rows, int64_t key,
                                 Value init) {
  return tile::MmaOp::create(
      b, b.getType<tile::PendingType>(getAccumulator(rows)), codes,
      /*lhsRow=*/nullptr, values, b.i32(row), init, key ? b.i32(key) : nullptr,
      getTileType(codes).getDimSize(1));
}

/// Adds a product with V into true f32. Left in the accumulator, which keeps 13
/// fraction bits and truncates, any long sum with a mean would shrink.
void HopperForward::promote(TileBuilder &b, Softmax &softmax, unsigned piece,
                            Value product, Value weight, Value scales) {
  int64_t channels = plan.pieceChannels;
  softmax.addValues(b, piece, b.slice(product, 0, channels),
                    b.mul(weight, scales));
  if (getTileType(product).getDimSize(1) > channels)
    softmax.addSums(b, b.slice(product, channels, kSumRows), weight);
}

Softmax HopperForward::addProduct(TileBuilder &b, Softmax softmax,
                                  unsigned piece, Value codes, Value values,
                                  int64_t key, Value weight, Value scales) {
  auto multiply = [&](int64_t row, int64_t rows, Value init = nullptr) {
    return tile::WaitOp::create(
        b, startValues(b, codes, values, row, rows, key, init));
  };
  int64_t channels = plan.pieceChannels;
  bool sums = piece + 1 == plan.pieces;
  if (promotes) {
    promote(b, softmax, piece, multiply(0, channels + (sums ? kSumRows : 0)),
            weight, scales);
    return softmax;
  }
  // The total passes through the accumulator, in the codes' unit.
  Value unit = b.mul(b.max(weight, 0x1p-40), scales);
  Value &total = softmax.totals[piece];
  total = b.mul(multiply(0, channels, b.mul(total, b.reciprocal(unit))), unit);
  if (sums)
    softmax.addSums(b, multiply(channels, kSumRows), weight);
  return softmax;
}

void HopperForward::addValues(TileBuilder &b, const Work &work,
                              Softmax &softmax, Value codes, Value weight,
                              Value position) {
  Value scale = attention.loadValueScale(b, work, position, scoresType);
  for (unsigned piece : llvm::seq(plan.pieces)) {
    Value values = acquire(b, valueRing);
    if (!hasMXScales(op, Role::Value)) {
      softmax = addProduct(b, softmax, piece, codes, values, 0, weight, scale);
    } else {
      TileOrigin block = work.getKeys(b, position);
      block.channel = b.i32(piece * plan.pieceChannels);
      for (int64_t key = 0; key < kPackedKeys; key += kMXBlock) {
        auto addBlock = [&] {
          Value scales = attention.loadValueBlockScales(
              b, block, getAccumulator(plan.pieceChannels));
          return addProduct(b, softmax, piece, b.slice(codes, key, kMXBlock),
                            values, key, weight, scales)
              .flatten();
        };
        // A block past the length may have any scale, even NaN.
        softmax = softmax.with(
            b.buildIf(b.less(block.token, block.sequence.length), addBlock,
                      [&] { return softmax.flatten(); }));
        block.token = b.add(block.token, kMXBlock);
      }
    }
    tile::ReleaseOp::create(b, values);
    // Only one product fits beside the totals.
    softmax.totals[piece] = tile::AnchorOp::create(b, softmax.totals[piece]);
  }
}

//===----------------------------------------------------------------------===//
// Their order
//===----------------------------------------------------------------------===//

Softmax HopperForward::runInSequence(TileBuilder &b, const Rows &rows,
                                     Softmax softmax) {
  const Work &work = rows.work;
  return softmax.with(b.buildFor(
      work.begin, work.end, b.i32(1), softmax.flatten(),
      [&](Value position, ValueRange carried) {
        Softmax state = softmax.with(carried);
        KeyTile tile = attention.loadKeyTile(b, work, position, scoresType);
        Value keys = acquire(b, keyRing);
        Value scores = computeScores(b, rows, position, keys);
        tile::ReleaseOp::create(b, keys);
        Probabilities p =
            encode(b, rows, tile, scores, state, b.equal(position, work.begin));
        addValues(b, work, state, getLeftOperand(b, p), p.weight, position);
        return state.flatten();
      }));
}

namespace {
/// What one round of the overlapped loop hands to the next.
struct Round {
  Values flatten() const {
    Values values = {codes, weight, product, productWeight, productScale};
    values.append(softmax.flatten());
    return values;
  }
  Round with(ValueRange x) const {
    return {x[0], x[1], x[2], x[3], x[4], softmax.with(x.drop_front(5))};
  }

  /// The probabilities of this key tile.
  Value codes, weight;
  /// The previous tile's product with V, not yet promoted.
  Value product, productWeight, productScale;
  Softmax softmax;
};
} // namespace

/// Three key tiles are under way at once. The scores of the next hide the
/// promotion of the previous, and the product of this tile with V hides the
/// softmax of the next.
Softmax HopperForward::runOverlapped(TileBuilder &b, const Rows &rows,
                                     const KeyTile &firstTile,
                                     Softmax softmax) {
  const Work &work = rows.work;
  auto finishScores = [&](Value product, Value keys, const KeyTile &tile,
                          Softmax &state, Value *pendingWeight) {
    Value scores = tile::WaitOp::create(b, product);
    tile::ReleaseOp::create(b, keys);
    return encode(b, rows, tile, scores, state,
                  b.constant(b.getI1Type(), !pendingWeight), pendingWeight);
  };
  auto promotePrevious = [&](const Round &round) {
    Softmax state = round.softmax;
    promote(b, state, 0, round.product, round.productWeight,
            round.productScale);
    return state;
  };

  Round first;
  first.softmax = softmax;
  Value keys = acquire(b, keyRing);
  Probabilities p = finishScores(startScores(b, rows, keys), keys, firstTile,
                                 first.softmax, nullptr);
  first.codes = getLeftOperand(b, p);
  first.weight = first.productWeight = p.weight;
  first.product = tile::AnchorOp::create(
      b, b.constant(getAccumulator(plan.pieceChannels + kSumRows), 0));
  first.productScale = b.constant(b.getF32Type(), 1);

  Value lastPosition = b.sub(work.end, 1);
  Round last = first.with(b.buildFor(
      work.begin, lastPosition, b.i32(1), first.flatten(),
      [&](Value position, ValueRange carried) {
        Round round = first.with(carried), next;
        KeyTile tile =
            attention.loadKeyTile(b, work, b.add(position, 1), scoresType);
        auto slots = tile::AcquireOp::create(b, ValueRange{keyRing, valueRing});
        Value keys = slots.getResult(0), values = slots.getResult(1);
        Value scores = startScores(b, rows, keys);
        next.softmax = promotePrevious(round);
        for (Value *sum : {&next.softmax.totals[0], &next.softmax.sum})
          *sum = tile::AnchorOp::create(b, *sum);
        Value product = startValues(b, round.codes, values, 0,
                                    plan.pieceChannels + kSumRows);

        next.productScale =
            attention.loadValueScale(b, work, position, scoresType);
        next.productWeight = round.weight;
        Probabilities p =
            finishScores(scores, keys, tile, next.softmax, &next.productWeight);
        next.product = tile::WaitOp::create(b, product);
        tile::ReleaseOp::create(b, values);
        p.wideCodes = tile::AnchorOp::create(b, p.wideCodes);
        next.codes = getLeftOperand(b, p);
        next.weight = p.weight;
        return next.flatten();
      }));
  softmax = promotePrevious(last);
  addValues(b, work, softmax, last.codes, last.weight, lastPosition);
  return softmax;
}

void HopperForward::skipKeyTiles(TileBuilder &b, Value begin, Value end) {
  b.buildFor(begin, end, b.i32(1), {}, [&](Value, ValueRange) {
    tile::ReleaseOp::create(b, acquire(b, keyRing));
    for (int64_t piece = 0; piece < plan.pieces; ++piece)
      tile::ReleaseOp::create(b, acquire(b, valueRing));
    return Values();
  });
}

void HopperForward::buildGroup(TileBuilder &b, Value group) {
  Value row = b.mul(group, kMmaRows);
  attention.forEachWork(b, [&](const Work &whole) {
    Work work = whole.takeRows(b, row, kMmaRows);
    Softmax empty = Softmax::getEmpty(
        b, scoresType, SmallVector<int64_t>(plan.pieces, plan.pieceChannels),
        bool(op.getMaxLogit()));
    auto attend = [&] {
      KeyTile firstTile =
          attention.loadKeyTile(b, work, work.begin, scoresType);
      Rows rows = acquireQueries(b, work, row);
      skipKeyTiles(b, whole.begin, work.begin);
      Softmax softmax = plan.overlaps ? runOverlapped(b, rows, firstTile, empty)
                                      : runInSequence(b, rows, empty);
      if (!plan.preparesQueries)
        tile::ReleaseOp::create(b, rows.queries);
      attention.storeResults(b, work, softmax, rows.terms);
      return Values{work.end};
    };
    auto pass = [&] {
      b.buildIf(b.less(whole.begin, whole.end),
                [&] { tile::ReleaseOp::create(b, acquire(b, queryRing)); });
      attention.storeResults(b, work, empty, QueryTerms());
      return Values{whole.begin};
    };
    Value done = b.buildIf(b.less(work.begin, work.end), attend, pass).front();
    skipKeyTiles(b, done, whole.end);
  });
}

void fp8attn::launchHopperForward(Host &host, attn::FusedOp op,
                                  const AttentionJobs &jobs,
                                  const AttnToTilePassOptions &options) {
  HopperForward(host, op, jobs, options).launch();
}
