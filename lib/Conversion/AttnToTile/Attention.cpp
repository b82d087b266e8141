//===- Attention.cpp - The target-independent steps of attn.fused ---------===//

#include "Attention.h"

#include "MaxLogit.h"
#include "Rebase.h"
#include "TileProgram.h"

#include "fp8attn/Dialect/Attn/IR/Packing.h"

#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/Utils/IndexingUtils.h"

using namespace mlir;
using namespace fp8attn;

using attn::kPackedKeys;
using attn::Role;

//===----------------------------------------------------------------------===//
// On the host
//===----------------------------------------------------------------------===//

void fp8attn::requireClauseSizes(Host &host, attn::AttentionOpInterface op) {
  TileBuilder &b = host.builder();
  Values query = host.getSizes(op.getQuery()), key = host.getSizes(op.getKey());
  Value batches = query[attn::Batch], heads = query[attn::Heads];
  Value keyHeads = key[attn::Heads], keyCount = key[attn::Sequence];
  auto fused = dyn_cast<attn::FusedOp>(op.getOperation());
  Value table = fused ? fused.getPageTable() : nullptr;
  host.requireSizes(op.getKey(), "the key",
                    {table ? key[attn::Batch] : batches, keyHeads, keyCount,
                     query[attn::Channels]});
  if (table)
    host.requireSizes(table, "the page table",
                      {batches, host.getSizes(table).back()});
  host.require(b.bitAnd(b.less(0, keyHeads),
                        b.equal(b.rem(heads, b.max(keyHeads, 1)), 0)),
               "the query's {0} heads are not a multiple of the key's {1}",
               {heads, keyHeads});

  if (op.isRagged())
    host.requireSizes(op.getKeyOffsets(), "the key offsets",
                      host.getSizes(op.getQueryOffsets()));
  host.requireSizes(op.getSinks(), "the sinks", heads);
  if (op.getKeyMean())
    host.requireSizes(op.getKeyMean(), "the key's mean",
                      getMeanSizes(host, key, op.getKeyOffsets()));

  Values scores = {batches, heads, query[attn::Sequence], keyCount};
  auto requireScoreSizes = [&](Value tensor, StringRef role) {
    Values sizes = scores;
    for (auto [size, known] :
         llvm::zip(sizes, cast<ShapedType>(tensor.getType()).getShape()))
      if (known == 1)
        size = b.index(1);
    host.requireSizes(tensor, role, sizes);
  };
  if (op.getMask())
    requireScoreSizes(op.getMask(), "the mask");
  for (Value input : op.getScoreInputs())
    requireScoreSizes(input, "a score input");
}

void Attention::inferSizes(Host &host, attn::FusedOp op) {
  requireClauseSizes(host, op);
  Values query = host.getSizes(op.getQuery()), key = host.getSizes(op.getKey());
  Values value = key, output = query;
  value[attn::Channels] = output[attn::Channels] =
      host.builder().index(op.getOutput().getType().getDimSize(attn::Channels));
  if (op.hasPackedValue())
    host.requireSizes(op.getValue(), "the packed value",
                      getPackedSizes(host, value, op.getValue().getType(),
                                     op.getKeyOffsets()));
  else
    host.requireSizes(op.getValue(), "the value", value);
  for (auto [role, sizes] :
       llvm::zip_equal(attn::kRoles, ArrayRef<Values>{query, key, value})) {
    attn::ScaledTensor operand = op.getScaledOperand(role);
    Value offsets =
        role == Role::Query ? op.getQueryOffsets() : op.getKeyOffsets();
    host.requireSizes(operand.scale,
                      ("the " + stringifyRole(role) + "'s scale").str(),
                      getScaleSizes(host, sizes, operand.blocks, offsets));
  }

  host.setSizes(op.getOutput(), output);
  if (op.getLse())
    host.setSizes(op.getLse(), ValueRange(output).drop_back());
  if (op.getMaxLogit())
    host.setSizes(op.getMaxLogit(), output[attn::Heads]);
}

Value fp8attn::getGroupSize(Host &host, attn::AttentionOpInterface op) {
  TileBuilder &b = host.builder();
  return b.div(host.getSizes(op.getQuery())[attn::Heads],
               b.max(host.getSizes(op.getKey())[attn::Heads], 1));
}

Value fp8attn::allocateCounter(Host &host, bool clears) {
  // Between two launches, a memset would keep them from overlapping.
  TileBuilder &b = host.builder();
  OpBuilder::InsertionGuard guard(b);
  b.setInsertionPointToStart(b.getBlock());
  Value counter =
      memref::AllocOp::create(b, MemRefType::get({}, b.getI32Type()));
  if (clears)
    gpu::MemsetOp::create(b, Type(), ValueRange(), counter, b.i32(0));
  return counter;
}

/// The counter for `WorkOrder`, if blocks start at different times, or if
/// lengths or a mask make the cost of query tiles jump. Key lengths alone do
/// not: they hold for whole sections.
static Value getCounter(Host &host, attn::FusedOp op, bool isFed) {
  // A feed and a mask have launches of their own, which clear it for nothing.
  if (isFed || op.getMask())
    return allocateCounter(host, /*clears=*/false);
  if (op.isRagged() || op.getQueryLengths())
    return allocateCounter(host, /*clears=*/true);
  return nullptr;
}

Attention::Attention(Host &host, attn::FusedOp op, int64_t rows,
                     ArrayRef<Job> feedJobs)
    : host(host), op(op), rows(rows),
      queries(host, op.getQuery(), op.getQueryLengths(), op.getQueryOffsets()),
      keys(host, op.getKey(), op.getKeyLengths(), op.getKeyOffsets()),
      counter(getCounter(host, op, !feedJobs.empty())),
      order(host, queries, host.getSizes(op.getQuery())[attn::Batch],
            host.getSizes(op.getQuery())[attn::Heads], rows, counter,
            /*headByHead=*/!feedJobs.empty()) {
  TileBuilder &b = host.builder();
  Values sizes = host.getSizes(op.getQuery());
  groupSize = Divisor(host, getGroupSize(host, op));
  if (op.getMask())
    mask.emplace(host, op.getLoc(), op.getMask(),
                 host.getSizes(op.getKey())[attn::Sequence], rows, counter);
  if (!feedJobs.empty())
    feed.emplace(host, feedJobs, op, counter);
  // A fallback overwrites only some of its fast op's rows.
  Attribute flags = getGuard(op) ? getGuard(op) : getRaisedFlags(op);
  if (op.getMaxLogit())
    rowMaxima = host.getScratch(
        b.getArrayAttr(flags ? flags : DistinctAttr::create(b.getUnitAttr())),
        ValueRange(sizes).drop_back());
}

void Attention::launch(int64_t threads, Host::KernelPart body,
                       Host::KernelPart setup) const {
  if (feed)
    host.launchUnordered("attention", op.getLoc(), getNumBlocks(), threads,
                         [&](TileBuilder &b) {
                           tile::AdmitNextOp::create(b);
                           setup(b);
                           feed->awaitStart(b);
                           body(b);
                         });
  else
    host.launch("attention", op.getLoc(), getNumBlocks(), threads, body, setup);
  if (rowMaxima)
    launchHeadReduction(host, op.getLoc(), "max_logit",
                        vector::CombiningKind::MAXIMUMF, rowMaxima,
                        op.getMaxLogit());
}

//===----------------------------------------------------------------------===//
// Addressing
//===----------------------------------------------------------------------===//

Work Work::takeRows(TileBuilder &b, Value first, int64_t rows) const {
  Work part = *this;
  part.queries.token = b.add(queries.token, first);
  if (!mask)
    std::tie(part.begin, part.end) =
        band.getTiles(b, part.queries.token, rows, kPackedKeys);
  return part;
}

TileOrigin Work::getKeys(TileBuilder &b, Value position) const {
  Value tile = mask ? mask->getKeyTile(b, position) : position;
  return {keys, keyHead, b.mul(tile, kPackedKeys), /*channel=*/nullptr,
          /*isInside=*/true};
}

TileOrigin Work::getAllKeys(TileBuilder &b) const {
  return {keys, keyHead, b.i32(0)};
}

void Attention::forEachWork(TileBuilder &b,
                            function_ref<void(const Work &)> body) const {
  auto awaitFeed = [&](const WorkItem &item) {
    if (feed)
      feed->await(b, item.batch, groupSize.divide(b, item.head).first);
  };
  auto run = [&](const WorkItem &item) {
    auto [batch, head, tile, number] = item;
    TileOrigin origin = queries.locate(b, batch, head, tile, rows, number);
    buildGuarded(b, host, op, origin.sequence, [&] {
      Sequence partner = keys.getPartner(b, origin.sequence);
      Band band(b, op.getBandAttr(), origin.sequence, partner);
      auto [begin, end] = band.getTiles(b, origin.token, rows, kPackedKeys);
      if (mask)
        std::tie(begin, end) =
            mask->getPositions(b, batch, head, tile, begin, end);
      Work work = {origin, partner, groupSize.divide(b, head).first, band,
                   begin,  end,     mask ? &*mask : nullptr};
      attn::BlocksAttr blocks = op.getValueBlocks();
      if (blocks.isWhole(attn::Sequence) && blocks.isWhole(attn::Channels))
        work.valueScale =
            getScales(Role::Value)
                .load(b, work.getAllKeys(b),
                      RankedTensorType::get({1, 1}, b.getF32Type()));
      body(work);
    });
  };
  order.forEach(b, run, awaitFeed);
  // The next launch waits only for this one.
  if (feed)
    tile::AwaitPreviousOp::create(b);
}

//===----------------------------------------------------------------------===//
// Scales
//===----------------------------------------------------------------------===//

bool fp8attn::hasMXScales(attn::FusedOp op, Role role) {
  return op.getScaledOperand(role).blocks ==
         attn::getMXBlocks(op.getContext(), role);
}

ScaleBuffer Attention::getScales(Role role) const {
  attn::ScaledTensor operand = op.getScaledOperand(role);
  return {host, operand.scale, operand.blocks};
}

Value fp8attn::poisonNegative(TileBuilder &b, Value scales) {
  return b.select(b.less(scales, 0), NAN, scales);
}

/// A tile with a row for each key of a tile of scores.
static RankedTensorType getKeyRows(TileBuilder &b, RankedTensorType scores) {
  tile::LayoutAttr layout = tile::getLayout(scores);
  return RankedTensorType::get(
      {scores.getDimSize(1), scores.getDimSize(0)}, scores.getElementType(),
      b.getAttr<tile::LayoutAttr>(layout.getColumns(), layout.getRows()));
}

Value Attention::getQueryFactor(TileBuilder &b, const Work &work,
                                Value queryScales,
                                RankedTensorType scores) const {
  Value factor = b.mul(poisonNegative(b, queryScales), op.getSoftmaxScale());
  if (!op.getKeyBlocks().isWhole(attn::Sequence))
    return factor;
  return b.mul(factor, poisonNegative(b, getScales(Role::Key).load(
                                             b, work.getAllKeys(b),
                                             getKeyRows(b, scores))));
}

Value Attention::loadKeyScales(TileBuilder &b, const TileOrigin &keys,
                               RankedTensorType scores) const {
  if (op.getKeyBlocks().isWhole(attn::Sequence) || hasMXScales(op, Role::Key))
    return nullptr;
  // A scale for each head and token is a row, like a bias.
  if (attn::BlocksAttr blocks = op.getKeyBlocks();
      blocks.getBlock(attn::Batch) == 1 && blocks.getBlock(attn::Heads) == 1 &&
      blocks.getBlock(attn::Sequence) == 1 && blocks.isWhole(attn::Channels) &&
      getElementTypeOrSelf(op.getKeyScale()).isF32())
    return tile::ClampedLoadOp::create(
        b,
        tile::getReducedType(scores, {1, scores.getDimSize(1)})
            .clone(b.getF32Type()),
        host.getBuffer(op.getKeyScale()),
        ValueRange(keys.getIndices(b)).drop_back());
  Value scales = getScales(Role::Key).load(b, keys, getKeyRows(b, scores));
  return tile::isTile(scales.getType()) ? tile::TransposeOp::create(b, scales)
                                        : scales;
}

Value Attention::loadValueScale(TileBuilder &b, const Work &work,
                                Value position, RankedTensorType scores) const {
  if (op.getValueBlocks().isWhole(attn::Sequence) ||
      hasMXScales(op, Role::Value))
    return b.constant(b.getF32Type(), 1);
  return getScales(Role::Value)
      .load(b, work.getKeys(b, position), getKeyRows(b, scores));
}

Value Attention::loadScoreBlockScales(TileBuilder &b, const TileOrigin &queries,
                                      const TileOrigin &keys, Value channel,
                                      RankedTensorType scores) const {
  auto load = [&](Role role, TileOrigin origin, RankedTensorType rows) {
    origin.channel = channel;
    return getScales(role).load(
        b, origin, tile::getReducedType(rows, {rows.getDimSize(0), 1}));
  };
  Value scales = b.constant(b.getF32Type(), 1);
  if (hasMXScales(op, Role::Query))
    scales = load(Role::Query, queries, scores);
  if (hasMXScales(op, Role::Key))
    scales =
        b.mul(scales, tile::TransposeOp::create(
                          b, load(Role::Key, keys, getKeyRows(b, scores))));
  return scales;
}

Value Attention::loadValueBlockScales(TileBuilder &b, const TileOrigin &block,
                                      RankedTensorType totals) const {
  auto bits = llvm::to_vector_of<int64_t>(attn::kPackedChannelBits);
  RankedTensorType row =
      tile::getReducedType(totals, {1, totals.getDimSize(1)});
  row = row.cloneWithEncoding(tile::getLayout(row).mapSteps(
      1, [&](int64_t step) { return tile::permuteBits(step, bits); }));
  return b.permute(getScales(Role::Value).load(b, block, row), 1,
                   invertPermutationVector(bits));
}

//===----------------------------------------------------------------------===//
// Logits
//===----------------------------------------------------------------------===//

bool fp8attn::hasManyKeyScales(attn::FusedOp op) {
  int64_t keys = op.getKeyBlocks().getBlock(attn::Sequence);
  return std::gcd(keys, kPackedKeys) < 32 && !hasMXScales(op, Role::Key);
}

bool fp8attn::observesKeyMean(attn::FusedOp op) {
  return op.getKeyMean() && (op.getLse() || op.getMaxLogit() || op.getSinks() ||
                             !op.getScore().empty());
}

Value Attention::getMeanLogits(TileBuilder &b, const Work &work, Value queries,
                               Value queryScales) const {
  RankedTensorType type = getTileType(queries);
  Value entry = work.keys.number ? work.keys.number : work.keys.batch;
  Value mean = tile::LoadOp::create(
      b,
      tile::getReducedType(type, {1, type.getDimSize(1)}).clone(b.getF32Type()),
      host.getRows(op.getKeyMean(), Host::kRowAlignment),
      ValueRange{entry, work.keyHead, b.i32(0)}, /*rows=*/nullptr);
  Value products = b.mul(b.convert(queries, b.getF32Type()), mean);
  if (hasMXScales(op, Role::Query))
    products = b.mul(products,
                     std::exchange(queryScales, b.constant(b.getF32Type(), 1)));
  return b.mul(
      b.reduce(vector::CombiningKind::ADD, products, {type.getDimSize(0), 1}),
      b.mul(queryScales, op.getSoftmaxScale()));
}

KeyTile Attention::loadKeyTile(TileBuilder &b, const Work &work, Value position,
                               RankedTensorType scores) const {
  TileOrigin keys = work.getKeys(b, position);
  KeyTile tile = {keys.token};
  tile.lacksScales = hasManyKeyScales(op);
  if (!tile.lacksScales)
    tile.scales = loadKeyScales(b, keys, scores);
  if (mask)
    tile.bits = mask->load(b, position, work.queries.token, scores);
  if (!op.getScore().empty())
    tile.function.emplace(b, host, op, work.queries, keys.token, scores);
  return tile;
}

/// The steps that may load a value for each score, on the tile's keys from
/// `column`.
Logits Attention::transformScores(TileBuilder &b, const Work &work,
                                  const KeyTile &tile, Logits logits,
                                  Value offset, int64_t column) const {
  RankedTensorType type = getTileType(logits.scores);
  if (tile.lacksScales)
    logits.scores = b.mul(
        logits.scores,
        loadKeyScales(
            b, {work.keys, work.keyHead, b.add(tile.firstKey, column)}, type));
  if (!tile.function)
    return logits;
  if (offset)
    logits = {b.fma(logits.scores, logits.factor, offset),
              b.constant(b.getF32Type(), 1)};
  return tile.function->slice(b, column, type.getDimSize(1))
      .apply(b, work.band, logits);
}

Logits Attention::getLogits(TileBuilder &b, const Work &work,
                            const KeyTile &tile, Value scores,
                            QueryTerms terms) const {
  Logits logits = {scores, terms.factor};
  if (tile.scales && tile::isTile(tile.scales.getType()))
    logits.scores = b.mul(scores, tile.scales);
  else if (tile.scales)
    logits.factor = b.mul(terms.factor, poisonNegative(b, tile.scales));

  // A thread that holds a whole row has registers for what this many load.
  constexpr int64_t kScoresAtOnce = 16;
  if (getThreadsPerRow(scores.getType()) > 1) {
    logits = transformScores(b, work, tile, logits, terms.offset, 0);
  } else if (tile.function) {
    auto transform = [&](Value scores, int64_t column) {
      return transformScores(b, work, tile, {scores, logits.factor},
                             terms.offset, column);
    };
    Logits first = transform(b.slice(logits.scores, 0, kScoresAtOnce), 0);
    Values parts = {first.scores};
    // Keys past the length are masked below. Without these branches, ptxas
    // would start on all parts at once.
    for (int64_t column = kScoresAtOnce; column < kPackedKeys;
         column += kScoresAtOnce) {
      Value part = b.slice(logits.scores, column, kScoresAtOnce);
      parts.append(b.buildIf(
          b.less(b.add(tile.firstKey, column), work.keys.length),
          [&] { return Values{transform(part, column).scores}; },
          [&] { return Values{part}; }));
    }
    logits = {tile::ConcatOp::create(b, parts), first.factor};
  }
  if (tile.bits)
    logits.scores = tile.bits->apply(b, logits.scores);
  return {work.band.mask(b, logits.scores, work.queries.token, tile.firstKey),
          b.max(logits.factor, kSmallestFactor)};
}

//===----------------------------------------------------------------------===//
// Results
//===----------------------------------------------------------------------===//

/// `padding` in the rows that are not in use.
Value Attention::padRows(TileBuilder &b, const TileOrigin &origin, Value value,
                         double padding) const {
  if (!queries.hasPadding())
    return value;
  Value tokens = b.add(origin.token, b.iota(getTileType(value), 0));
  return b.select(b.less(tokens, origin.sequence.length), value, padding);
}

Value Attention::storeRowResults(TileBuilder &b, const Work &work,
                                 Softmax softmax, QueryTerms terms) const {
  if (terms.offset && op.getScore().empty())
    softmax.shift(b, terms.offset);
  const TileOrigin &origin = work.queries;
  const Sequence &sequence = origin.sequence;
  Value sink;
  if (op.getSinks())
    sink = b.gather(host.getBuffer(op.getSinks()), origin.head);
  auto [factor, lse] = softmax.finish(b, sink);

  Value tokens = b.add(origin.token, b.iota(getTileType(lse), 0));
  auto storeRows = [&](Value value, Value memref) {
    if (memref)
      b.scatter(padRows(b, origin, value, -INFINITY),
                b.less(tokens, sequence.extent), memref,
                {sequence.batch, origin.head, b.add(sequence.start, tokens)});
  };
  storeRows(lse, host.getBuffer(op.getLse()));
  storeRows(softmax.maximum, rowMaxima);
  return factor;
}

Value Attention::unpackChannels(TileBuilder &b, Value total) const {
  if (!op.hasPackedValue())
    return total;
  return b.permute(total, 1,
                   llvm::to_vector_of<int64_t>(attn::kPackedChannelBits));
}

void Attention::storeOutput(TileBuilder &b, const Work &work, Value total,
                            Value factor, Value channel) const {
  TileOrigin origin = work.queries, values = work.getAllKeys(b);
  values.channel = origin.channel = channel;
  if (op.getValueBlocks().isWhole(attn::Sequence)) {
    Value scales =
        work.valueScale
            ? work.valueScale
            : getScales(Role::Value).load(b, values, getTileType(total));
    // Without keys there may be no scale either.
    factor = b.select(b.equal(factor, 0), 0, b.mul(factor, scales));
  }
  Type element = op.getOutput().getType().getElementType();
  Value output = padRows(b, origin, b.mul(total, factor), 0);
  output = op.getOutputScale()
               ? buildSaturatingQuantize(
                     b, output,
                     b.gather(host.getBuffer(op.getOutputScale()), {}), element)
               : b.convert(output, element);
  tile::StoreOp::create(b, output, getChannelRuns(host, op.getOutput()),
                        origin.getIndices(b),
                        b.sub(origin.sequence.extent, origin.token));
}

void Attention::storeResults(TileBuilder &b, const Work &work, Softmax softmax,
                             QueryTerms terms) const {
  Value factor = storeRowResults(b, work, softmax, terms);
  int64_t channel = 0;
  for (Value total : softmax.totals) {
    storeOutput(b, work, unpackChannels(b, total), factor, b.i32(channel));
    channel += getTileType(total).getDimSize(1);
  }
}
