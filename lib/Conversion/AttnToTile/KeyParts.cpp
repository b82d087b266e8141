//===- KeyParts.cpp - Which block takes which keys of a cache -------------===//

#include "KeyParts.h"

using namespace mlir;
using namespace fp8attn;

using tile::kMmaRows;

/// Starting and finishing a part takes about as long as this many key tiles.
constexpr int64_t kOverheadTiles = 1;
/// A smaller stretch would cost more to merge than it saves.
constexpr int64_t kLeastKeys = 128;
/// Sequences are cut only if the blocks run in at most so many rounds, which
/// bounds the workspace.
constexpr int64_t kMostRounds = 4;
/// A batch-invariant sequence has a part for every so many keys, up to a limit
/// that bounds the workspace.
constexpr int64_t kInvariantKeys = 2048, kInvariantParts = 16;
/// A position is in fractions of a tile, so that the stretches come out equal.
constexpr int64_t kStepBits = 8;
/// Sums of a few positions must fit in an i32.
constexpr int64_t kMaxPosition = int64_t(1) << 29;

RankedTensorType fp8attn::getLaneRow(TileBuilder &b, int64_t repeats) {
  return RankedTensorType::get(
      {1, repeats * tile::kWarpSize}, b.getI32Type(),
      b.getAttr<tile::LayoutAttr>(ArrayRef<int64_t>{0, 0, 0, 0, 0},
                                  ArrayRef<int64_t>{1, 2, 4, 8, 16}));
}

std::pair<Value, Value> QueryRows::locate(TileBuilder &b, Value rows) const {
  Value tokens = b.div(rows, rowsPerToken);
  return {b.add(b.mul(b.sub(keyHead, tokens), rowsPerToken), rows), tokens};
}

//===----------------------------------------------------------------------===//
// On the host
//===----------------------------------------------------------------------===//

/// The sizes of K if it were dense, as long as the table allows.
static Values getKeySizes(Host &host, attn::FusedOp op) {
  Values sizes = host.getSizes(op.getKey());
  Values table = host.getSizes(op.getPageTable());
  sizes[attn::Batch] = table[0];
  sizes[attn::Sequence] = host.builder().mul(sizes[attn::Sequence], table[1]);
  return sizes;
}

/// As many teams as run at once. If that leaves a quarter of the places idle,
/// smaller stretches run in several rounds instead.
static Value countTeams(TileBuilder &b, Value batches, Value teamSize,
                        Value room, int64_t spareShare) {
  Value most = b.max(b.div(room, teamSize), 1);
  // Equal sequences need no cut that their number does not force, if the teams
  // divide that number or are a multiple of it. That is worth one team in
  // `spareShare`.
  Value even =
      b.select(b.atMost(batches, most), b.mul(b.div(most, batches), batches),
               b.ceilDiv(batches, b.ceilDiv(batches, most)));
  Value teams = b.select(b.atMost(b.mul(b.sub(most, even), spareShare), most),
                         even, most);

  Value blocks = b.mul(most, teamSize);
  Value places = b.mul(b.ceilDiv(blocks, room), room);
  return b.select(b.atMost(b.mul(places, 3), b.mul(blocks, 4)), teams,
                  b.max(b.div(b.mul(room, kMostRounds), teamSize), 1));
}

KeyParts::KeyParts(Host &host, attn::FusedOp op, const DecodePlan &plan)
    : op(op), plan(plan),
      queries(host, op.getQuery(), op.getQueryLengths(), nullptr),
      keys(host, getKeySizes(host, op), op.getKeyLengths(), nullptr),
      spans(host.getBuffer(op.getParts())) {
  TileBuilder &b = host.builder();
  Values query = host.getSizes(op.getQuery()), key = getKeySizes(host, op);
  Value heads = b.max(key[attn::Heads], 1),
        count = b.max(query[attn::Batch], 1);
  Value group = b.div(query[attn::Heads], heads);
  Value rows = b.mul(group, query[attn::Sequence]);
  host.require(b.atMost(rows, Sequences::kMaxTokens),
               "a KV head has {0} queries; the limit is " +
                   Twine(Sequences::kMaxTokens),
               rows);
  Value size = b.mul(heads, b.ceilDiv(rows, kMmaRows));
  Value room = b.mul(tile::MultiprocessorCountOp::create(b), plan.residents);
  // An idle place costs less where the memory bus sets the pace.
  Value teamCount = countTeams(b, count, b.max(size, 1), room,
                               /*spareShare=*/plan.rows < kMmaRows ? 8 : 16);
  // A sequence whose queries are mostly padding has work for few of a team.
  if (op.getQueryLengths())
    teamCount = b.max(teamCount, b.min(count, b.div(room, heads)));
  numBlocks = b.mul(b.mul(teamCount, size), b.min(query[attn::Batch], 1));

  Value longest = b.mul(
      count, b.add(b.div(key[attn::Sequence], plan.keys), 1 + kOverheadTiles));
  host.require(b.atMost(longest, kMaxPosition),
               "the page table has room for {0} key tiles; the limit is " +
                   Twine(kMaxPosition),
               longest);

  Value parts = b.index(1);
  if (op.getParts() && op.getBatchInvariant()) {
    parts = b.clamp(b.ceilDiv(key[attn::Sequence], kInvariantKeys), 1,
                    kInvariantParts);
    numEntries = b.select(b.equal(parts, 1), 0, b.mul(count, parts));
  } else {
    parts =
        b.select(b.atMost(numBlocks, b.mul(room, kMostRounds)), teamCount, 1);
    numEntries = b.mul(b.sub(parts, 1), 2);
  }

  Type i32 = b.getI32Type();
  batches = b.convert(query[attn::Batch], i32);
  teams = Divisor(host, teamCount);
  stepBits = b.convert(b.select(b.atMost(longest, kMaxPosition >> kStepBits),
                                b.index(kStepBits), 0),
                       i32);
  rowsPerToken = b.convert(b.max(group, 1), i32);
  mostParts = b.convert(parts, i32);
  keyHeads = Divisor(host, heads);
  teamSize = Divisor(host, size);
}

//===----------------------------------------------------------------------===//
// In the kernel
//===----------------------------------------------------------------------===//

/// Under a causal mask the last rows cost the most, so they start first.
QueryRows KeyParts::getRows(TileBuilder &b) const {
  Value member = teamSize.divide(b, b.getBlockId()).second;
  auto [tile, head] =
      keyHeads.divide(b, b.sub(b.sub(teamSize.get(), 1), member));
  return {head, b.mul(tile, kMmaRows), rowsPerToken};
}

Sequence KeyParts::getQueries(TileBuilder &b, Value batch) const {
  return queries.getPartner(b, {batch});
}

Band KeyParts::getBand(TileBuilder &b, Value batch) const {
  return {b, op.getBandAttr(), getQueries(b, batch),
          keys.getPartner(b, {batch}), rowsPerToken};
}

std::pair<Value, Value> KeyParts::getTiles(TileBuilder &b, Value batch) const {
  auto [begin, end] =
      getBand(b, batch).getTiles(b, b.i32(0), Sequences::kMaxTokens, plan.keys);
  return {begin, b.max(b.sub(end, begin), 1)};
}

Value KeyParts::getCosts(TileBuilder &b, RankedTensorType row, Value begin,
                         Value end) const {
  Value batch = b.add(begin, b.iota(row, 1));
  Value tiles = getTiles(b, b.min(batch, b.sub(end, 1))).second;
  return b.select(b.less(batch, end), b.add(tiles, kOverheadTiles), 0);
}

Value KeyParts::sumCosts(TileBuilder &b, Value costs) const {
  Value sum = b.reduce(vector::CombiningKind::ADD, costs, {1, 1});
  return b.shiftLeft(tile::ExtractOp::create(b, sum, b.i32(0)), stepBits);
}

Value KeyParts::sumCosts(TileBuilder &b, Value begin, Value end) const {
  RankedTensorType row = getLaneRow(b, /*repeats=*/4);
  Values costs =
      b.buildFor(begin, end, b.i32(row.getDimSize(1)), b.constant(row, 0),
                 [&](Value first, ValueRange soFar) {
                   return Values{b.add(soFar[0], getCosts(b, row, first, end))};
                 });
  return sumCosts(b, costs[0]);
}

/// Halves a range of sequences until it has `width` at most. `range` has its
/// first sequence, the position at which that starts, and its end.
static Values bisect(TileBuilder &b, ValueRange range, int64_t width,
                     Value position, function_ref<Value(Value, Value)> sum) {
  return b.buildWhile(
      range, [&](ValueRange x) { return b.less(b.add(x[0], width), x[2]); },
      [&](ValueRange x) {
        Value low = x[0], start = x[1], high = x[2];
        Value middle = b.div(b.add(low, high), 2);
        Value next = b.add(start, sum(low, middle));
        Value isBefore = b.less(position, next);
        return Values{b.select(isBefore, low, middle),
                      b.select(isBefore, start, next),
                      b.select(isBefore, middle, high)};
      });
}

/// The last steps, which are all that a small batch takes, stay in registers.
Values KeyParts::find(TileBuilder &b, Value position) const {
  Values range =
      bisect(b, {b.i32(0), b.i32(0), batches}, tile::kWarpSize, position,
             [&](Value begin, Value end) { return sumCosts(b, begin, end); });
  RankedTensorType row = getLaneRow(b);
  Value costs = getCosts(b, row, range[0], range[2]);
  Value batch = b.add(range[0], b.iota(row, 1));
  range = bisect(b, range, 1, position, [&](Value begin, Value end) {
    Value isInside = b.bitAnd(b.atMost(begin, batch), b.less(batch, end));
    return sumCosts(b, b.select(isInside, costs, 0));
  });
  return {range[0], range[1]};
}

Value KeyParts::visit(TileBuilder &b, Value batch, Value start,
                      const Stretch &stretch,
                      function_ref<void(const KeyPart &)> body) const {
  auto [firstTile, tiles] = getTiles(b, batch);
  Value length = b.shiftLeft(tiles, stepBits);
  // The sequence is cut at every `grain` from `origin`.
  Value origin = start, grain = length, firstEntry = b.mul(batch, mostParts);
  if (spans && op.getBatchInvariant()) {
    grain = b.shiftLeft(
        b.max(b.ceilDiv(tiles, kInvariantParts), kInvariantKeys / plan.keys),
        stepBits);
  } else if (spans) {
    Value team = b.div(start, stretch.length), mayCut = b.less(1, mostParts);
    origin = b.select(mayCut, b.mul(team, stretch.length), origin);
    grain = b.select(mayCut, stretch.length, grain);
    firstEntry = b.mul(team, 2);
  }
  Value end = b.add(start, length);
  auto countCutsBefore = [&](Value position) {
    return b.ceilDiv(b.max(b.sub(position, origin), 0), grain);
  };
  Value count = countCutsBefore(end);

  auto visitPart = [&, firstTile = firstTile](Value index, ValueRange) {
    auto getCut = [&](Value index) {
      Value cut = b.clamp(b.add(origin, b.mul(index, grain)), start, end);
      return b.mul(b.add(firstTile, b.shiftRight(b.sub(cut, start), stepBits)),
                   plan.keys);
    };
    auto [first, last] =
        getBand(b, batch).getKeys(b, getRows(b).first, kMmaRows);
    first = b.max(first, getCut(index));
    last = b.min(last, getCut(b.add(index, 1)));
    Value hasKeys = b.less(first, last), isFirst = b.equal(index, 0);
    Value tag = b.add(b.mul(b.add(firstEntry, index), 2),
                      b.convert(isFirst, b.getI32Type()));
    if (spans) {
      Value side = b.iota(getLaneRow(b), 1);
      Value leads = b.equal(teamSize.divide(b, b.getBlockId()).second, 0);
      b.scatter(b.add(firstEntry, b.mul(side, count)),
                b.bitAnd(b.bitAnd(leads, isFirst), b.less(side, 2)), spans,
                {batch, side});
    }
    body({batch, b.select(hasKeys, first, 0), b.select(hasKeys, last, 0),
          b.select(b.equal(count, 1), -1, tag)});
    return Values();
  };
  b.buildFor(countCutsBefore(stretch.begin),
             countCutsBefore(b.min(b.add(stretch.begin, stretch.length), end)),
             b.i32(1), {}, visitPart);
  return b.add(end, b.shiftLeft(kOverheadTiles, stepBits));
}

void KeyParts::forEach(TileBuilder &b,
                       function_ref<void(const KeyPart &)> body) const {
  Stretch stretch;
  stretch.length = b.max(teams
                             .divide(b, b.add(sumCosts(b, b.i32(0), batches),
                                              b.sub(teams.get(), 1)))
                             .first,
                         b.shiftLeft(kLeastKeys / plan.keys, stepBits));
  stretch.begin =
      b.mul(teamSize.divide(b, b.getBlockId()).first, stretch.length);
  b.buildWhile(
      find(b, stretch.begin),
      [&](ValueRange x) {
        return b.bitAnd(b.less(x[0], batches),
                        b.less(x[1], b.add(stretch.begin, stretch.length)));
      },
      [&](ValueRange x) {
        Value next = visit(b, x[0], x[1], stretch, body);
        return Values{b.add(x[0], 1), next};
      });
}
