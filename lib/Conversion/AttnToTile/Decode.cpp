//===- Decode.cpp - The schedule of attn.fused on a paged cache -----------===//
//
// One warp finds the block's keys and loads their pages. A warpgroup, the
// scorer, takes 64 rows of queries through Q K^T and the softmax. The others,
// the summers, compute the transposed output V^T P^T: FP8 products cannot
// transpose, but a left operand can be transposed on its way into registers.
//
//===----------------------------------------------------------------------===//

#include "Decode.h"

#include "Attention.h"
#include "KeyParts.h"
#include "Mailbox.h"
#include "Schedule.h"
#include "TileProgram.h"

#include "mlir/Dialect/LLVMIR/NVVMDialect.h"

using namespace mlir;
using namespace fp8attn;

using attn::Role;
using tile::kMmaRows;
using tile::SlotType;

/// The rows of a slot of weights. After a part's last tile, one more slot has
/// the factor of the output as its weight.
enum WeightRow : int64_t { Weight, Shrink };

/// Moves the two channels that a thread loads to its two rows of a product.
constexpr int64_t kChannelBits[] = {3, 0, 1, 2};

namespace {
class Decode {
public:
  Decode(Host &host, attn::FusedOp op, const Target &target)
      : host(host), op(op), plan(op, target), parts(host, op, plan) {}

  void launch();

private:
  /// What the loader copies into a ring.
  struct Source {
    Value map, ring;
    DecodePlan::Section section;
  };

  void declare(TileBuilder &b);
  void buildRoles(TileBuilder &b);

  RankedTensorType getAccumulator(TileBuilder &b, int64_t columns) const;
  /// Builds a loop over a part's key tiles; `body` gets each one's first key.
  Values forEachTile(TileBuilder &b, const KeyPart &part, ValueRange initial,
                     function_ref<Values(Value, ValueRange)> body) const;
  /// Builds `body(entry, output, lse)` for the tensors that a part goes to.
  void forResults(TileBuilder &b, const KeyPart &part,
                  function_ref<void(Value, Value, Value)> body);
  Value loadHeadScale(TileBuilder &b, Role role, Value head);

  Values locateTile(TileBuilder &b, Value pages, Value firstBox, Value key,
                    const Source &source);
  void loadPart(TileBuilder &b, const KeyPart &part);

  RankedTensorType getQueryTile(TileBuilder &b);
  void storeQueries(TileBuilder &b, Value data, Value row);
  void clearQueries(TileBuilder &b);
  void prepareQueries(TileBuilder &b, const Sequence &sequence, Value row);
  Value computeScores(TileBuilder &b);
  Softmax scoreTile(TileBuilder &b, const Band &band, Value factor, Value key,
                    Value isFirst, Softmax softmax);
  void finishScores(TileBuilder &b, const KeyPart &part,
                    const Softmax &softmax);
  void scorePart(TileBuilder &b, const KeyPart &part);

  void clearEdges(TileBuilder &b, const KeyPart &part, Value key,
                  ValueRange slots, Value channel);
  Values sumTile(TileBuilder &b, const KeyPart &part, Value key, Value channel,
                 Values totals);
  void sumPart(TileBuilder &b, const KeyPart &part, Value channel);

  Host &host;
  attn::FusedOp op;
  DecodePlan plan;
  KeyParts parts;
  SmallVector<Source, 2> sources;
  /// One for each section.
  Values keyRings, valueRings, queries;
  Value codeRing, weightRing, factors;
  std::optional<Mailbox> mailbox;
};
} // namespace

/// A warpgroup moves whole rows, this many at a time.
constexpr int64_t kRowsAtOnce = 16;
static tile::LayoutAttr getRowLayout(TileBuilder &b) {
  return b.getAttr<tile::LayoutAttr>(ArrayRef<int64_t>{0, 0, 0, 1, 2, 4, 8},
                                     ArrayRef<int64_t>{8, 16, 32, 0, 0, 0, 0});
}

/// Stores a value for each query row along a row of a slot.
static void storeColumn(TileBuilder &b, Value column, Value slot, int64_t row,
                        Value first) {
  tile::StoreOp::create(b, tile::TransposeOp::create(b, column), slot,
                        ValueRange{b.i32(row), first}, /*rows=*/nullptr);
}

/// Loads from a row of a slot one value for each column of `tile`.
static Value loadRow(TileBuilder &b, RankedTensorType tile, Value slot,
                     int64_t row) {
  return tile::LoadOp::create(
      b,
      tile::getReducedType(tile, {1, tile.getDimSize(1)}).clone(b.getF32Type()),
      slot, ValueRange{b.i32(row), b.i32(0)}, /*rows=*/nullptr);
}

RankedTensorType Decode::getAccumulator(TileBuilder &b, int64_t columns) const {
  return RankedTensorType::get(
      {kMmaRows, columns}, b.getF32Type(),
      tile::LayoutAttr::getAccumulator(b.getContext()));
}

Values Decode::forEachTile(TileBuilder &b, const KeyPart &part,
                           ValueRange initial,
                           function_ref<Values(Value, ValueRange)> body) const {
  return b.buildFor(b.bitAnd(part.begin, -plan.keys), part.end,
                    b.i32(plan.keys), initial, body);
}

void Decode::forResults(TileBuilder &b, const KeyPart &part,
                        function_ref<void(Value, Value, Value)> body) {
  if (!op.getParts())
    return body(part.batch, op.getOutput(), op.getLse());
  auto merge = cast<attn::MergeOp>(*op.getOutput().user_begin());
  b.buildIf(
      part.isWhole(b),
      [&] {
        body(part.batch, merge.getOutput(), merge.getLse());
        return Values();
      },
      [&] {
        body(part.getEntry(b), op.getOutput(), op.getLse());
        return Values();
      });
}

Value Decode::loadHeadScale(TileBuilder &b, Role role, Value head) {
  attn::ScaledTensor cache = op.getScaledOperand(role);
  return ScaleBuffer(host, cache.scale, cache.blocks)
      .loadRows(b, b.i32(0), head, b.i32(0));
}

void Decode::declare(TileBuilder &b) {
  auto declareRings = [&](Value cache, ArrayRef<DecodePlan::Section> sections) {
    Value map =
        mapRows(host, cache, sections.front().ring.getSlot(), plan.boxKeys);
    Values rings;
    for (const DecodePlan::Section &section : sections) {
      rings.push_back(declareRing(b, section.ring));
      sources.push_back({map, rings.back(), section});
    }
    return rings;
  };
  keyRings = declareRings(op.getKey(), plan.keySections);
  valueRings = plan.valuesAreKeys
                   ? keyRings
                   : declareRings(op.getValue(), plan.valueSections);
  codeRing = declareRing(b, plan.codeRing);
  weightRing = declareRing(b, plan.weightRing);

  Type element = getElementTypeOrSelf(op.getQuery());
  for (const DecodePlan::Section &section : plan.keySections) {
    int64_t columns = SlotType::padColumns(
        llvm::alignTo(section.channels, kMmaRows), element);
    queries.push_back(tile::ScratchOp::create(
        b, b.getType<SlotType>(kMmaRows, columns, element), nullptr));
  }
  factors = tile::ScratchOp::create(b, plan.weightRing.getSlot(), nullptr);
  mailbox.emplace(b, /*depth=*/4);
}

void Decode::buildRoles(TileBuilder &b) {
  auto [loader, scorer, summer] = plan.registers;
  auto roles = tile::RolesOp::create(
      b, {1, 1, tile::kWarpsPerGroup, plan.groups * tile::kWarpsPerGroup},
      {loader, loader, scorer, summer},
      /*rolesCount=*/4);
  OpBuilder::InsertionGuard guard(b);
  auto enter = [&](unsigned role) {
    Region &region = roles.getRoles()[role];
    return b.createBlock(&region, {}, b.getI32Type(), b.getLoc())
        ->getArgument(0);
  };
  auto forEachPart = [&](function_ref<void(const KeyPart &)> body) {
    mailbox->forEach(b, KeyPart().flatten().size(),
                     [&](ValueRange x) { body(KeyPart::from(x)); });
  };

  enter(0);
  parts.forEach(b,
                [&](const KeyPart &part) { mailbox->send(b, part.flatten()); });
  mailbox->close(b);

  enter(1);
  forEachPart([&](const KeyPart &part) { loadPart(b, part); });

  enter(2);
  clearQueries(b);
  forEachPart([&](const KeyPart &part) { scorePart(b, part); });

  Value group = enter(3);
  Value channel =
      plan.groups > 1 ? b.mul(group, plan.pieces * kMmaRows) : b.i32(0);
  forEachPart([&](const KeyPart &part) { sumPart(b, part, channel); });
}

void Decode::launch() {
  gpu::GPUFuncOp kernel = host.launch(
      "decode", op.getLoc(), parts.getNumBlocks(),
      (2 + plan.groups) * tile::kGroupSize,
      [&](TileBuilder &b) { buildRoles(b); },
      [&](TileBuilder &b) { declare(b); });
  kernel->setAttr(NVVM::NVVMDialect::getMinctasmAttrName(),
                  host.builder().getI32IntegerAttr(plan.residents));
}

//===----------------------------------------------------------------------===//
// The loader
//===----------------------------------------------------------------------===//

/// The indices of a tile's boxes, whose pages are a row's columns from
/// `firstBox` on.
Values Decode::locateTile(TileBuilder &b, Value pages, Value firstBox,
                          Value key, const Source &source) {
  int64_t pageSize = op.getKey().getType().getDimSize(attn::Sequence);
  Value head = parts.getRows(b).keyHead;
  Values indices;
  for (int64_t box : llvm::seq(plan.keys / plan.boxKeys)) {
    Value token = pageSize == plan.boxKeys
                      ? b.i32(0)
                      : b.rem(b.add(key, box * plan.boxKeys), pageSize);
    indices.append({tile::ExtractOp::create(b, pages, b.add(firstBox, box)),
                    head, token, b.i32(source.section.first)});
  }
  return indices;
}

/// Each thread looks up the page of one box, a round before its copy.
void Decode::loadPart(TileBuilder &b, const KeyPart &part) {
  int64_t pageSize = op.getKey().getType().getDimSize(attn::Sequence);
  int64_t roundKeys = tile::kWarpSize * plan.boxKeys;
  auto getBoxes = [&](Value key) {
    return b.add(key, b.mul(b.iota(getLaneRow(b), 1), plan.boxKeys));
  };
  auto findPages = [&](Value key) {
    Value keys = b.min(getBoxes(key), b.sub(part.end, 1));
    return b.gather(host.getBuffer(op.getPageTable()),
                    {part.batch, b.div(keys, pageSize)});
  };
  auto loadRound = [&](Value start, ValueRange found) {
    // A box outside the cache arrives as zeros, and reads no memory.
    Value boxes = getBoxes(start);
    Value isNeeded = b.bitAnd(b.less(part.begin, b.add(boxes, plan.boxKeys)),
                              b.less(boxes, part.end));
    Value pages = b.select(isNeeded, found[0], -1), later;
    if (plan.prefetches)
      later = findPages(b.add(start, plan.keys));
    Value end = b.add(start, roundKeys), next = findPages(end);
    auto loadTile = [&](Value key, ValueRange) {
      Value firstBox = b.div(b.sub(key, start), plan.boxKeys);
      for (const Source &source : sources)
        tile::CopyOp::create(b, source.map,
                             locateTile(b, pages, firstBox, key, source),
                             source.ring, plan.readsOnce);
      if (!later)
        return Values();
      Value nextKey = b.add(key, plan.keys);
      b.buildIf(b.less(nextKey, part.end), [&] {
        for (const Source &source : sources)
          tile::PrefetchOp::create(
              b, source.map, locateTile(b, later, firstBox, nextKey, source),
              source.section.ring.getSlot().getNumPanels());
      });
      return Values();
    };
    b.buildFor(start, b.min(end, part.end), b.i32(plan.keys), {}, loadTile);
    return Values{next};
  };
  b.buildIf(b.less(0, part.end), [&] {
    Value first = b.bitAnd(part.begin, -plan.keys);
    b.buildFor(first, part.end, b.i32(roundKeys), findPages(first), loadRound);
  });
}

//===----------------------------------------------------------------------===//
// The scorer
//===----------------------------------------------------------------------===//

static Value getQuerySource(attn::FusedOp op) {
  Job quantizer = getDecodeQuantizer(op);
  return quantizer.empty() ? op.getQuery() : quantizer.front()->getOperand(0);
}

/// As many whole rows of Q as fit in a third of the registers.
RankedTensorType Decode::getQueryTile(TileBuilder &b) {
  int64_t bits = int64_t(plan.registers.scorer) / 3 * 32 * tile::kGroupSize;
  Type element = getElementTypeOrSelf(getQuerySource(op));
  int64_t columns =
      llvm::alignTo(op.getKey().getType().getDimSize(attn::Channels), kMmaRows);
  int64_t rows = llvm::bit_floor<uint64_t>(
      bits / (columns * element.getIntOrFloatBitWidth()));
  return RankedTensorType::get(
      {std::max(std::min(rows, plan.rows), kRowsAtOnce), columns}, element,
      getRowLayout(b));
}

void Decode::storeQueries(TileBuilder &b, Value data, Value row) {
  for (auto [section, slot] : llvm::zip_equal(plan.keySections, queries))
    tile::StoreOp::create(
        b,
        b.slice(data, section.first, llvm::alignTo(section.channels, kMmaRows)),
        slot, ValueRange{row, b.i32(0)}, /*rows=*/nullptr);
}

/// Garbage in the rows that are never used could send their warps down the
/// softmax's slow path.
void Decode::clearQueries(TileBuilder &b) {
  RankedTensorType type = getQueryTile(b);
  int64_t step = type.getDimSize(0);
  Value zeros = b.constant(type.clone(getElementTypeOrSelf(op.getQuery())), 0);
  Value ones = b.constant(
      tile::getReducedType(type, {step, 1}).clone(b.getF32Type()), 1);
  for (int64_t row = std::max(step, plan.rows); row < kMmaRows; row += step) {
    storeQueries(b, zeros, b.i32(row));
    storeColumn(b, ones, factors, 0, b.i32(row));
  }
}

/// Writes some rows of Q in FP8 to shared memory, and the factors of their
/// scores.
void Decode::prepareQueries(TileBuilder &b, const Sequence &sequence,
                            Value row) {
  QueryRows block = parts.getRows(b);
  RankedTensorType type = getQueryTile(b);
  Value rows = b.add(b.add(block.first, row), b.iota(type, 0));
  auto [heads, tokens] = block.locate(b, rows);
  Value isUsed = b.less(tokens, sequence.length);
  tokens = b.min(tokens, b.sub(sequence.extent, 1));
  Value data =
      tile::GatherOp::create(b, type, getChannelRuns(host, getQuerySource(op)),
                             ValueRange{sequence.batch, heads, tokens});
  Value keyScale = loadHeadScale(b, Role::Key, block.keyHead);

  Job quantizer = getDecodeQuantizer(op);
  attn::BlocksAttr blocks = op.getQueryBlocks();
  Value scales;
  if (auto own = op.getQueryScale().getDefiningOp<attn::ComputeScaleOp>();
      llvm::is_contained(quantizer, own)) {
    scales = buildScale(b, buildAmax(b, data, blocks), own.getFp8Type(),
                        own.getRounding());
    data = tile::AnchorOp::create(b, data);
  } else {
    scales = ScaleBuffer(host, op.getQueryScale(), blocks)
                 .loadRows(b, sequence.batch, heads, tokens);
  }
  Values pieces;
  for (int64_t column = 0; column < type.getDimSize(1); column += kMmaRows) {
    Value piece = b.slice(data, column, kMmaRows);
    if (!quantizer.empty())
      piece = buildQuantize(b, cast<attn::QuantizeOp>(quantizer.back()), piece,
                            scales);
    pieces.push_back(tile::AnchorOp::create(b, b.select(isUsed, piece, 0)));
  }
  storeQueries(b, tile::ConcatOp::create(b, pieces), row);
  Value factor = b.mul(b.mul(poisonNegative(b, scales), op.getSoftmaxScale()),
                       poisonNegative(b, keyScale));
  storeColumn(b, b.select(isUsed, factor, 1), factors, 0, row);
}

/// Q K^T for the next tile.
Value Decode::computeScores(TileBuilder &b) {
  // ptxas wants a product to fit in the registers that a block starts with.
  int64_t width = plan.residents > 1 ? kMmaRows : plan.keys;
  auto type = b.getType<tile::PendingType>(getAccumulator(b, width));
  Values products(plan.keys / width);
  for (auto [section, ring, slot] :
       llvm::zip_equal(plan.keySections, keyRings, queries)) {
    Value keys = acquire(b, ring), zero = b.i32(0);
    for (auto [index, product] : llvm::enumerate(products))
      product =
          tile::MmaOp::create(b, type, slot, zero, keys, b.i32(index * width),
                              product, /*column=*/nullptr, section.channels);
    for (Value &product : products)
      product = tile::WaitOp::create(b, product);
    tile::ReleaseOp::create(b, keys);
  }
  return tile::ConcatOp::create(b, products);
}

Softmax Decode::scoreTile(TileBuilder &b, const Band &band, Value factor,
                          Value key, Value isFirst, Softmax softmax) {
  Value scores = computeScores(b), zero = b.i32(0);
  RankedTensorType type = getTileType(scores);
  Value row = parts.getRows(b).first;
  Logits logits = {scores, factor};
  if (!op.getScore().empty())
    logits = ScoreFunction(b, host, op, {{}, nullptr, row}, key, type)
                 .apply(b, band, logits);
  logits = {band.mask(b, logits.scores, row, key),
            b.max(logits.factor, kSmallestFactor)};
  Value shrink = b.constant(softmax.reference.getType(), 1);
  Probabilities p =
      softmax.encode(b, logits, isFirst, op.getExponential(), &shrink);

  Value codes = p.getCodes(b);
  Value codeSlot = tile::ReserveOp::create(b, codeRing);
  Value weightSlot = tile::ReserveOp::create(b, weightRing);
  tile::StoreOp::create(b, orderAsPackedKeys(b, codes), codeSlot,
                        ValueRange{zero, zero},
                        /*rows=*/nullptr);
  storeColumn(b, p.weight, weightSlot, Weight, zero);
  storeColumn(b, shrink, weightSlot, Shrink, zero);
  tile::PublishOp::create(b, weightSlot);
  tile::PublishOp::create(b, codeSlot);

  // A thread's share of a row cannot overflow f16.
  Value sums = b.reduce(vector::CombiningKind::ADD,
                        b.convert(codes, b.getF16Type()), {kMmaRows, 1});
  softmax.sum = b.fma(sums, p.weight, softmax.sum);
  return softmax;
}

void Decode::finishScores(TileBuilder &b, const KeyPart &part,
                          const Softmax &softmax) {
  QueryRows block = parts.getRows(b);
  Sequence sequence = parts.getQueries(b, part.batch);
  auto [heads, tokens] = block.locate(
      b, b.add(block.first, b.iota(getTileType(softmax.reference), 0)));
  Value sink;
  if (op.getSinks())
    sink = b.select(part.isFirst(b),
                    b.gather(host.getBuffer(op.getSinks()), heads), -INFINITY);
  auto [factor, lse] = softmax.finish(b, sink);

  Value isUsed = b.less(tokens, sequence.length);
  Value scale = loadHeadScale(b, Role::Value, block.keyHead);
  factor = b.select(b.bitAnd(isUsed, b.negate(b.equal(factor, 0))),
                    b.mul(factor, scale), 0);
  Value slot = tile::ReserveOp::create(b, weightRing);
  storeColumn(b, factor, slot, Weight, b.i32(0));
  tile::PublishOp::create(b, slot);

  lse = b.select(isUsed, lse, -INFINITY);
  forResults(b, part, [&](Value entry, Value, Value tensor) {
    if (tensor)
      b.scatter(lse, b.less(tokens, sequence.extent), host.getBuffer(tensor),
                {entry, heads, tokens});
  });
}

void Decode::scorePart(TileBuilder &b, const KeyPart &part) {
  Sequence sequence = parts.getQueries(b, part.batch);
  b.buildFor(b.i32(0), b.i32(plan.rows), b.i32(getQueryTile(b).getDimSize(0)),
             {}, [&](Value row, ValueRange) {
               prepareQueries(b, sequence, row);
               return Values();
             });
  tile::SyncOp::create(b);

  RankedTensorType scores = getAccumulator(b, plan.keys);
  Softmax softmax = Softmax::getEmpty(b, scores, {}, /*tracksMaximum=*/false);
  RankedTensorType row =
      tile::TransposeOp::create(b, softmax.reference).getType();
  Value factor = tile::TransposeOp::create(b, loadRow(b, row, factors, 0));
  Band band = parts.getBand(b, part.batch);
  softmax = softmax.with(
      forEachTile(b, part, softmax.flatten(), [&](Value key, ValueRange state) {
        return scoreTile(b, band, factor, key, b.atMost(key, part.begin),
                         softmax.with(state))
            .flatten();
      }));
  finishScores(b, part, softmax);
  tile::SyncOp::create(b);
}

//===----------------------------------------------------------------------===//
// The summers
//===----------------------------------------------------------------------===//

/// Outside the part's keys the cache may hold NaN, which a probability of zero
/// would not cancel. The scorer is done with the slot by now.
void Decode::clearEdges(TileBuilder &b, const KeyPart &part, Value key,
                        ValueRange slots, Value channel) {
  auto type = RankedTensorType::get({kRowsAtOnce, plan.pieces * kMmaRows},
                                    getElementTypeOrSelf(op.getValue()),
                                    getRowLayout(b));
  auto clear = [&](Value begin, Value end) {
    b.buildFor(begin, end, b.i32(kRowsAtOnce), {}, [&](Value row, ValueRange) {
      for (Value slot : slots)
        tile::StoreOp::create(b, b.constant(type, 0), slot,
                              ValueRange{row, channel}, b.sub(end, row));
      return Values();
    });
  };
  Value begin = b.sub(part.begin, key), end = b.sub(part.end, key);
  b.buildIf(b.bitOr(b.less(0, begin), b.less(end, plan.keys)), [&] {
    // Racecheck does not follow the order that an earlier copy gave the warps.
    tile::SyncOp::create(b);
    clear(b.i32(0), begin);
    clear(end, b.i32(plan.keys));
    tile::SyncOp::create(b);
  });
}

Values Decode::sumTile(TileBuilder &b, const KeyPart &part, Value key,
                       Value channel, Values totals) {
  RankedTensorType type = getAccumulator(b, plan.rows);
  Values rings = {codeRing, weightRing};
  rings.append(valueRings);
  ValueRange slots = tile::AcquireOp::create(b, rings).getSlots();
  Value codes = slots[0], weights = slots[1];
  ValueRange values = slots.drop_front(2);
  clearEdges(b, part, key, values, channel);
  Value hasMoved = tile::AnyOp::create(
      b, b.less(loadRow(b, getLaneRow(b, llvm::divideCeil(plan.rows, 32)),
                        weights, Shrink),
                1));
  auto loadPiece = [&](size_t piece) {
    Value slot = values[piece / plan.pieces];
    Value left = tile::LoadTransposedOp::create(
        b, slot, b.i32(0), b.add(channel, piece % plan.pieces * kMmaRows),
        plan.keys);
    if ((piece + 1) % plan.pieces == 0)
      tile::ReleaseOp::create(b, slot);
    return orderAsPackedKeys(b, b.permute(left, 0, kChannelBits));
  };

  Value kept = plan.loadsAhead ? loadRow(b, type, weights, Weight) : nullptr;
  auto getWeight = [&] {
    return kept ? kept : loadRow(b, type, weights, Weight);
  };
  // The accumulator truncates, so the totals are true f32. Unless a branch
  // holds each addition, ptxas overlaps the products until it spills.
  auto add = [&](Value total, Value product) {
    auto shrinkAndAdd = [&] {
      Value share = b.mul(product, getWeight());
      return Values{b.fma(total, loadRow(b, type, weights, Shrink), share)};
    };
    auto justAdd = [&] { return Values{b.fma(product, getWeight(), total)}; };
    return b.buildIf(hasMoved, shrinkAndAdd, justAdd).front();
  };

  Value next;
  for (auto [piece, total] : llvm::enumerate(totals)) {
    Value left = next ? next : loadPiece(piece);
    Value pending = tile::MmaOp::create(
        b, b.getType<tile::PendingType>(type), left, /*lhsRow=*/nullptr, codes,
        b.i32(0), /*init=*/nullptr, /*column=*/nullptr, plan.keys);
    Value product = tile::WaitOp::create(b, pending);
    if (piece + 1 == totals.size())
      tile::ReleaseOp::create(b, codes);
    else if (plan.loadsAhead)
      next = loadPiece(piece + 1);
    total = add(total, product);
  }
  tile::ReleaseOp::create(b, weights);
  return totals;
}

void Decode::sumPart(TileBuilder &b, const KeyPart &part, Value channel) {
  RankedTensorType type = getAccumulator(b, plan.rows);
  Values zeros(valueRings.size() * plan.pieces, b.constant(type, 0));
  Values totals =
      forEachTile(b, part, zeros, [&](Value key, ValueRange totals) {
        return sumTile(b, part, key, channel, totals);
      });
  Value slot = acquire(b, weightRing);
  Value factor = loadRow(b, type, slot, Weight);
  tile::ReleaseOp::create(b, slot);
  for (Value &total : totals) {
    total = b.mul(total, factor);
    // A row of padding has summed V, which may be NaN.
    if (op.getQueryLengths())
      total = b.select(b.equal(factor, 0), 0, total);
    total = tile::TransposeOp::create(
        b, b.permute(total, 0, invertPermutationVector(kChannelBits)));
  }

  forResults(b, part, [&](Value entry, Value tensor, Value) {
    QueryRows block = parts.getRows(b);
    auto [heads, tokens] = block.locate(
        b, b.add(block.first, b.iota(getTileType(totals.front()), 0)));
    Value memref = getChannelRuns(host, tensor);
    Value isInside = b.less(tokens, b.getSize(memref, attn::Sequence));
    for (auto [index, section] : llvm::enumerate(plan.valueSections)) {
      Value output = tile::ConcatOp::create(
          b, ValueRange(totals).slice(index * plan.pieces, plan.pieces));
      Value first = b.add(channel, section.first);
      tile::ScatterOp::create(
          b, b.convert(output, getElementTypeOrSelf(tensor)), isInside, memref,
          ValueRange{entry, heads, tokens, first}, /*maximum=*/false);
    }
  });
}

void fp8attn::launchDecode(Host &host, attn::FusedOp op, const Target &target) {
  Decode(host, op, target).launch();
}
