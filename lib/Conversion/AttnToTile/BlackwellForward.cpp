//===- BlackwellForward.cpp - The schedule of attn.fused on sm_100a -------===//
//
// The scores S, the probabilities P and the totals O lie in tensor memory, and
// each role does one step for two query tiles in turn:
//
//   loader      Q, K, V    global memory to rings
//   issuer      S = Q K^T, O += P V
//   softmax     S to P, and each row's largest logit to the correction
//   correction  O into the unit of the next P; at the end, the results
//
// Each tile has a softmax warpgroup of its own, with a thread for each row. See
// docs/blackwell.md.
//
//===----------------------------------------------------------------------===//

#include "BlackwellForward.h"

#include "BlackwellPlan.h"
#include "BlockScales.h"
#include "ForwardLoader.h"
#include "RescaledSoftmax.h"
#include "Schedule.h"
#include "TileProgram.h"

using namespace mlir;
using namespace fp8attn;

using attn::kPackedKeys;
using attn::Role;
using tile::SlotType;

constexpr int64_t kTileRows = BlackwellPlan::kTileRows;
constexpr int64_t kPieceChannels = BlackwellPlan::kPieceChannels;
constexpr int64_t kSumColumns = BlackwellPlan::kSumColumns;
/// The columns that a step takes at a time, where a row does not fit in
/// registers.
constexpr int64_t kStrip = attn::kPackedChannelMultiple;

namespace {
class BlackwellForward {
public:
  BlackwellForward(Host &host, attn::FusedOp op)
      : host(host), op(op), plan(op), attention(host, op, plan.getRows()),
        scoresType(getRows(kPackedKeys)),
        queryScales(host, op, Role::Query, plan.getRows(), plan.depth),
        keyScales(host, op, Role::Key, kPackedKeys, plan.depth),
        valueScales(host, op, Role::Value, kPackedKeys, plan.channels) {}

  void launch();

private:
  /// What the issuer keeps beside the rings.
  struct Constants {
    /// A right operand whose product with P gives its row sums.
    Value ones;
    /// In tensor memory. V has scales for each query tile and piece.
    Value queryScales, keyScales, codeScales;
    Values valueScales;
  };
  /// A slot of an operand, and that of its MX scales if it has any.
  struct Slots {
    Value data, scales;
  };

  RankedTensorType getRows(int64_t columns) const;
  tile::TensorStoreOp scaleInPlace(TileBuilder &b, Value slot, int64_t columns,
                                   int64_t width,
                                   function_ref<Value(Value)> getFactor) const;

  void buildLoader(TileBuilder &b);
  void loadScaleRow(TileBuilder &b, const TileOrigin &keys);
  void buildKeyScaleLoader(TileBuilder &b);
  void buildValueScaleLoader(TileBuilder &b);

  Constants buildConstants(TileBuilder &b);
  void startScores(TileBuilder &b, const Constants &constants, int64_t tile,
                   Slots queries, Slots keys);
  void startValues(TileBuilder &b, const Constants &constants, int64_t tile,
                   Slots values, Value accumulates);
  void clearUnusedValues(TileBuilder &b, const TileOrigin &keys, Value values);
  void buildIssuer(TileBuilder &b);

  QueryTerms getQueryTerms(TileBuilder &b, const Work &work);
  bool sendsOffset() { return observesKeyMean(op) && op.getScore().empty(); }
  void applyScaleRow(TileBuilder &b, Value scores);
  void buildSoftmax(TileBuilder &b, Value group);

  Value receiveRows(TileBuilder &b);
  Value acquireTotals(TileBuilder &b, RescaledSoftmax &softmax);
  void storeResults(TileBuilder &b, const Work &work, int64_t tile,
                    const RescaledSoftmax &softmax, Value totals, Value offset);
  void correct(TileBuilder &b, const Work &work, const RescaledSoftmax &empty);
  void buildCorrection(TileBuilder &b);

  Host &host;
  attn::FusedOp op;
  BlackwellPlan plan;
  Attention attention;
  RankedTensorType scoresType;
  BlockScales queryScales, keyScales, valueScales;
  std::optional<UnitScales> unitScales;
  Value queryRing, keyRing, valueRing, topRing, scaleRowRing;
  Value scoreRing, probabilityRing, totalRing;
};
} // namespace

RankedTensorType BlackwellForward::getRows(int64_t columns) const {
  MLIRContext *context = op->getContext();
  return RankedTensorType::get({kTileRows, columns}, Float32Type::get(context),
                               tile::LayoutAttr::getRowPerThread(context));
}

/// Multiplies a slot's first `columns`, `width` at a time, by what `getFactor`
/// gives for each strip. Returns the last store.
tile::TensorStoreOp
BlackwellForward::scaleInPlace(TileBuilder &b, Value slot, int64_t columns,
                               int64_t width,
                               function_ref<Value(Value)> getFactor) const {
  tile::TensorStoreOp store;
  for (int64_t first = 0; first < columns; first += width) {
    Value column = b.i32(first);
    Value strip = tile::TensorLoadOp::create(b, getRows(width), slot, column);
    store = tile::TensorStoreOp::create(b, b.mul(strip, getFactor(column)),
                                        slot, column);
  }
  return store;
}

void BlackwellForward::launch() {
  auto declareRings = [&](TileBuilder &b) {
    queryRing = declareRing(b, plan.queries);
    keyRing = declareRing(b, plan.keys);
    valueRing = declareRing(b, plan.values);
    topRing = declareRing(b, plan.tops);
    if (plan.scaleRows)
      scaleRowRing = declareRing(b, plan.scaleRows);
    tile::RingOp scores = declareRing(b, plan.scores);
    if (plan.scoreBuffers < plan.tiles)
      scores.setBuffers(plan.scoreBuffers);
    scoreRing = scores;
    probabilityRing = declareRing(b, plan.probabilities);
    totalRing = declareRing(b, plan.totals);
    for (BlockScales *scales : {&queryScales, &keyScales, &valueScales})
      scales->declare(b);
    if (valueScales || bool(queryScales) != bool(keyScales))
      unitScales.emplace(b, plan.depth);
  };
  auto buildRoles = [&](TileBuilder &b) {
    // The roles of one warp share the first warpgroup.
    bool loadsKeyScales = plan.scalesScores || plan.scaleRows;
    SmallVector<int32_t> warps(2 + loadsKeyScales + plan.scalesValues, 1);
    SmallVector<int32_t> registers(warps.size(), plan.issuerRegisters);
    warps.append({tile::kWarpsPerGroup, plan.tiles * tile::kWarpsPerGroup});
    registers.append({plan.correctionRegisters, plan.softmaxRegisters});
    auto roles = tile::RolesOp::create(b, warps, registers, warps.size());
    OpBuilder::InsertionGuard guard(b);
    Region *next = roles.getRoles().begin();
    auto enter = [&] {
      return b.createBlock(next++, {}, b.getI32Type(), b.getLoc())
          ->getArgument(0);
    };
    enter();
    buildLoader(b);
    enter();
    buildIssuer(b);
    if (loadsKeyScales) {
      enter();
      buildKeyScaleLoader(b);
    }
    if (plan.scalesValues) {
      enter();
      buildValueScaleLoader(b);
    }
    enter();
    buildCorrection(b);
    buildSoftmax(b, enter());
  };
  attention.launch((2 + plan.tiles) * tile::kGroupSize, buildRoles,
                   declareRings);
}

//===----------------------------------------------------------------------===//
// The loaders
//===----------------------------------------------------------------------===//

void BlackwellForward::buildLoader(TileBuilder &b) {
  if (unitScales)
    unitScales->send(b);
  ForwardLoader loader = {op.getQuery(),
                          queryRing,
                          keyRing,
                          valueRing,
                          plan.values.getSlot().getRows(),
                          /*valuePieces=*/1};
  loader.build(b, host, op, attention);
  if (unitScales)
    unitScales->awaitCopy(b);
}

/// Every thread of a softmax needs all of these scales.
void BlackwellForward::loadScaleRow(TileBuilder &b, const TileOrigin &keys) {
  auto row = RankedTensorType::get(
      {1, kPackedKeys}, b.getF32Type(),
      b.getAttr<tile::LayoutAttr>(ArrayRef<int64_t>{0, 0, 0, 0, 0},
                                  ArrayRef<int64_t>{4, 8, 16, 32, 64}));
  Value scales = b.broadcast(attention.loadKeyScales(b, keys, row), row);
  Value slot = tile::ReserveOp::create(b, scaleRowRing);
  tile::StoreOp::create(b, scales, slot, ValueRange{b.i32(0), b.i32(0)},
                        /*rows=*/nullptr);
  tile::PublishOp::create(b, slot);
}

void BlackwellForward::buildKeyScaleLoader(TileBuilder &b) {
  forEachBusyWork(b, attention, [&](const Work &work) {
    queryScales.load(b, work.queries);
    forEachKeyTile(b, work, [&](const TileOrigin &keys) {
      keyScales.load(b, keys);
      if (scaleRowRing)
        loadScaleRow(b, keys);
    });
  });
}

void BlackwellForward::buildValueScaleLoader(TileBuilder &b) {
  forEachBusyWork(b, attention, [&](const Work &work) {
    forEachKeyTile(b, work,
                   [&](const TileOrigin &keys) { valueScales.load(b, keys); });
  });
}

//===----------------------------------------------------------------------===//
// The issuer
//===----------------------------------------------------------------------===//

/// Has one warp set a slot's rows from `first` on.
static void fillRows(TileBuilder &b, Value slot, Value first, double value) {
  auto type = cast<SlotType>(slot.getType());
  Value rows = b.constant(
      RankedTensorType::get(
          {tile::kWarpSize, type.getColumns()}, type.getElementType(),
          tile::LayoutAttr::getRowPerThread(b.getContext(), tile::kWarpSize)),
      value);
  Value end = b.i32(type.getRows());
  b.buildFor(first, end, b.i32(tile::kWarpSize), {},
             [&](Value row, ValueRange) {
               tile::StoreOp::create(b, rows, slot, ValueRange{row, b.i32(0)},
                                     b.sub(end, row));
               return Values();
             });
  tile::SyncOp::create(b);
}

BlackwellForward::Constants BlackwellForward::buildConstants(TileBuilder &b) {
  Constants constants;
  constants.ones = tile::ScratchOp::create(
      b,
      b.getType<SlotType>(kSumColumns, kPackedKeys,
                          b.getType<Float8E4M3FNType>()),
      /*offset=*/nullptr);
  fillRows(b, constants.ones, b.i32(0), 1);
  Value ones = unitScales ? unitScales->receive(b) : nullptr;
  auto allocate = [&](const BlockScales &scales) {
    return scales ? BlockScales::allocate(b, plan.depth) : ones;
  };
  if (plan.scalesScores) {
    constants.queryScales = allocate(queryScales);
    constants.keyScales = allocate(keyScales);
  }
  if (plan.scalesValues)
    constants.codeScales = ones;
  constants.valueScales.resize(plan.tiles * plan.getNumPieces());
  if (plan.scalesValues)
    for (Value &scales : constants.valueScales)
      scales = BlockScales::allocate(b, kPackedKeys);
  return constants;
}

void BlackwellForward::startScores(TileBuilder &b, const Constants &constants,
                                   int64_t tile, Slots queries, Slots keys) {
  Value scores = tile::ReserveOp::create(b, scoreRing);
  if (queries.scales)
    BlockScales::copy(b, queries.scales, tile, constants.queryScales);
  if (keys.scales && tile == 0)
    BlockScales::copy(b, keys.scales, 0, constants.keyScales);
  tile::TensorMmaOp::create(b, queries.data, b.i32(tile * kTileRows), keys.data,
                            b.i32(0), scores, b.constant(b.getI1Type(), 0),
                            constants.queryScales, constants.keyScales,
                            /*column=*/0, kPackedKeys, plan.depth);
  tile::PublishOp::create(b, scores, /*afterProducts=*/true);
}

void BlackwellForward::startValues(TileBuilder &b, const Constants &constants,
                                   int64_t tile, Slots values,
                                   Value accumulates) {
  Value totals = tile::ReserveOp::create(b, totalRing);
  Value codes = acquire(b, probabilityRing);
  for (int64_t piece : llvm::seq(plan.getNumPieces())) {
    Value scales = constants.valueScales[tile * plan.getNumPieces() + piece];
    if (values.scales)
      BlockScales::copy(b, values.scales, piece, scales);
    int64_t channel = piece * kPieceChannels;
    tile::TensorMmaOp::create(
        b, codes, b.i32(0), values.data, b.i32(channel), totals, accumulates,
        constants.codeScales, scales, channel,
        std::min(plan.channels - channel, kPieceChannels), kPackedKeys,
        /*transposed=*/!op.hasPackedValue());
  }
  tile::TensorMmaOp::create(b, codes, b.i32(0), constants.ones, b.i32(0),
                            totals, b.constant(b.getI1Type(), 0),
                            /*lhsScales=*/nullptr, /*rhsScales=*/nullptr,
                            plan.channels, kSumColumns, kPackedKeys);
  tile::PublishOp::create(b, totals, /*afterProducts=*/true);
  tile::ReleaseOp::create(b, codes, /*afterProducts=*/true);
}

/// A NaN there would survive its probability of zero. Packing has cleared them,
/// and TMA clears what lies past the tensor.
void BlackwellForward::clearUnusedValues(TileBuilder &b, const TileOrigin &keys,
                                         Value values) {
  if (op.hasPackedValue() || !op.getBounds(Role::Value))
    return;
  Value used = b.sub(keys.sequence.length, keys.token);
  b.buildIf(b.less(used, kPackedKeys), [&] { fillRows(b, values, used, 0); });
}

/// The scores run one key tile ahead, so that each softmax has the time of four
/// products.
void BlackwellForward::buildIssuer(TileBuilder &b) {
  Constants constants = buildConstants(b);
  auto take = [&](Value ring, const BlockScales &scales) -> Slots {
    return {acquire(b, ring), scales.acquire(b)};
  };
  auto release = [&](Slots slots) {
    for (Value slot : {slots.data, slots.scales})
      if (slot)
        tile::ReleaseOp::create(b, slot, /*afterProducts=*/true);
  };
  forEachBusyWork(b, attention, [&](const Work &work) {
    Slots queries = take(queryRing, queryScales);
    Slots firstKeys = take(keyRing, keyScales);
    for (int64_t tile : llvm::seq(plan.tiles))
      startScores(b, constants, tile, queries, firstKeys);
    release(firstKeys);

    Value last = b.sub(work.end, 1);
    b.buildFor(work.begin, last, b.i32(1), {}, [&](Value position, ValueRange) {
      Slots keys = take(keyRing, keyScales), values;
      for (int64_t tile : llvm::seq(plan.tiles)) {
        startScores(b, constants, tile, queries, keys);
        if (tile + 1 == plan.tiles)
          release(keys);
        if (tile == 0)
          values = take(valueRing, valueScales);
        startValues(b, constants, tile, values, b.less(work.begin, position));
      }
      release(values);
      return Values();
    });
    release(queries);

    Slots values = take(valueRing, valueScales);
    clearUnusedValues(b, work.getKeys(b, last), values.data);
    for (int64_t tile : llvm::seq(plan.tiles))
      startValues(b, constants, tile, values, b.less(work.begin, last));
    release(values);
  });
}

//===----------------------------------------------------------------------===//
// The softmax
//===----------------------------------------------------------------------===//

QueryTerms BlackwellForward::getQueryTerms(TileBuilder &b, const Work &work) {
  Value scales = TileProgram(b, host, work.queries, getRows(plan.depth))
                     .getScales(op.getQueryScale(), op.getQueryBlocks());
  QueryTerms terms = {attention.getQueryFactor(
      b, work, queryScales ? b.constant(b.getF32Type(), 1) : scales,
      scoresType)};
  if (!observesKeyMean(op))
    return terms;
  Values runs;
  TileOrigin origin = work.queries;
  for (int64_t channel = 0; channel < plan.depth; channel += kChannelRun) {
    origin.channel = b.i32(channel);
    runs.push_back(TileProgram(b, host, origin, getRows(kChannelRun))
                       .getData(op.getQuery()));
  }
  terms.offset =
      attention.getMeanLogits(b, work, tile::ConcatOp::create(b, runs), scales);
  return terms;
}

/// In tensor memory, since a row of scores leaves no registers for its scales.
void BlackwellForward::applyScaleRow(TileBuilder &b, Value scores) {
  Value row = acquire(b, scaleRowRing);
  scaleInPlace(b, scores, kPackedKeys, kStrip, [&](Value column) {
    return tile::LoadOp::create(
        b, tile::getReducedType(getRows(kStrip), {1, kStrip}), row,
        ValueRange{b.i32(0), column}, /*rows=*/nullptr);
  }).setAwaited(true);
  tile::ReleaseOp::create(b, row);
}

void BlackwellForward::buildSoftmax(TileBuilder &b, Value group) {
  auto skip = [&](Value ring, Value count) {
    if (plan.tiles > 1)
      tile::SkipOp::create(b, ring, count);
  };
  for (Value ring : {scoreRing, topRing, probabilityRing})
    skip(ring, group);
  Value others = b.i32(plan.tiles - 1);
  auto sendRows = [&](Value rows) {
    Value slot = tile::ReserveOp::create(b, topRing);
    tile::StoreOp::create(b, rows, slot, ValueRange{b.i32(0), b.i32(0)},
                          /*rows=*/nullptr);
    tile::PublishOp::create(b, slot);
    skip(topRing, others);
  };

  forEachBusyWork(b, attention, [&](const Work &whole) {
    Work work = whole.takeRows(b, b.mul(group, kTileRows), kTileRows);
    QueryTerms terms = getQueryTerms(b, work);
    Value tokens = b.add(work.queries.token, b.iota(scoresType, 0));
    Value inUse = b.less(tokens, work.queries.sequence.length);
    auto encodeKeyTile = [&](Value position, ValueRange) {
      KeyTile keys = attention.loadKeyTile(b, work, position, scoresType);
      Value slot = acquire(b, scoreRing);
      if (std::exchange(keys.lacksScales, false))
        applyScaleRow(b, slot);
      Value scores = tile::TensorLoadOp::create(b, scoresType, slot, b.i32(0));
      tile::ReleaseOp::create(b, slot);
      skip(scoreRing, others);

      Logits logits = attention.getLogits(b, work, keys, scores, terms);
      Value codes =
          encodeAlone(b, logits, inUse, op.getExponential(), sendRows);
      if (op.hasPackedValue())
        codes = orderAsPackedKeys(b, codes);
      slot = tile::ReserveOp::create(b, probabilityRing);
      tile::TensorStoreOp::create(b, codes, slot, b.i32(0));
      tile::PublishOp::create(b, slot);
      skip(probabilityRing, others);
      return Values();
    };
    b.buildFor(whole.begin, whole.end, b.i32(1), {}, encodeKeyTile);
    if (sendsOffset())
      sendRows(terms.offset);
  });
}

//===----------------------------------------------------------------------===//
// The correction
//===----------------------------------------------------------------------===//

Value BlackwellForward::receiveRows(TileBuilder &b) {
  Value slot = acquire(b, topRing);
  Value rows = tile::LoadOp::create(
      b, getRows(1), slot, ValueRange{b.i32(0), b.i32(0)}, /*rows=*/nullptr);
  tile::ReleaseOp::create(b, slot);
  return rows;
}

/// Waits for a tile's last product with V, and adds that key tile's sums.
Value BlackwellForward::acquireTotals(TileBuilder &b,
                                      RescaledSoftmax &softmax) {
  Value totals = acquire(b, totalRing);
  softmax.addSums(b, tile::TensorLoadOp::create(b, getRows(1), totals,
                                                b.i32(plan.channels)));
  return totals;
}

/// Without `totals`, the rows keep no key.
void BlackwellForward::storeResults(TileBuilder &b, const Work &work,
                                    int64_t tile,
                                    const RescaledSoftmax &softmax,
                                    Value totals, Value offset) {
  Work rows = work.takeRows(b, b.i32(tile * kTileRows), kTileRows);
  Value factor = attention.storeRowResults(b, rows, softmax.rows,
                                           {/*factor=*/nullptr, offset});
  auto storeStrip = [&](Value channel, ValueRange) {
    Value strip = totals ? b.mul(tile::TensorLoadOp::create(b, getRows(kStrip),
                                                            totals, channel),
                                 softmax.unit)
                         : b.constant(getRows(kStrip), 0);
    strip = attention.unpackChannels(b, strip);
    for (int64_t run = 0; run < kStrip; run += kChannelRun)
      attention.storeOutput(b, rows, b.slice(strip, run, kChannelRun), factor,
                            b.add(channel, run));
    return Values();
  };
  b.buildFor(b.i32(0), b.i32(plan.channels), b.i32(kStrip), {}, storeStrip);
}

void BlackwellForward::correct(TileBuilder &b, const Work &work,
                               const RescaledSoftmax &empty) {
  // The states of all tiles, one after another.
  Values states;
  size_t size = empty.flatten().size();
  Value scale = attention.loadValueScale(b, work, work.begin, scoresType);
  for (int64_t tile = 0; tile < plan.tiles; ++tile) {
    RescaledSoftmax softmax = empty;
    softmax.advance(b, receiveRows(b), scale);
    states.append(softmax.flatten());
  }

  auto rescale = [&](Value position, ValueRange carried) {
    Value scale = attention.loadValueScale(b, work, position, scoresType);
    Values next;
    for (int64_t tile : llvm::seq(plan.tiles)) {
      RescaledSoftmax softmax = empty.with(carried.slice(tile * size, size));
      Value top = receiveRows(b);
      Value totals = acquireTotals(b, softmax);
      Value ratio = softmax.advance(b, top, scale);
      scaleInPlace(b, totals, plan.channels, plan.rescaledColumns,
                   [&](Value) { return ratio; });
      tile::ReleaseOp::create(b, totals);
      next.append(softmax.flatten());
    }
    return next;
  };
  states =
      b.buildFor(b.add(work.begin, 1), work.end, b.i32(1), states, rescale);

  for (int64_t tile : llvm::seq(plan.tiles)) {
    RescaledSoftmax softmax =
        empty.with(ValueRange(states).slice(tile * size, size));
    Value offset = sendsOffset() ? receiveRows(b) : nullptr;
    Value totals = acquireTotals(b, softmax);
    storeResults(b, work, tile, softmax, totals, offset);
    tile::ReleaseOp::create(b, totals);
  }
}

void BlackwellForward::buildCorrection(TileBuilder &b) {
  attention.forEachWork(b, [&](const Work &work) {
    auto empty =
        RescaledSoftmax::getEmpty(b, scoresType, bool(op.getMaxLogit()));
    b.buildIf(
        b.less(work.begin, work.end),
        [&] {
          correct(b, work, empty);
          return Values();
        },
        [&] {
          for (int64_t tile : llvm::seq(plan.tiles))
            storeResults(b, work, tile, empty, nullptr, nullptr);
          return Values();
        });
  });
}

void fp8attn::launchBlackwellForward(Host &host, attn::FusedOp op) {
  BlackwellForward(host, op).launch();
}
