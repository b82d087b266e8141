//===- RowKernels.cpp - Kernels that work token by token ------------------===//

#include "RowKernels.h"

#include "TileProgram.h"

#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

#include <cfloat>

using namespace mlir;
using namespace fp8attn;

/// A thread holds this many neighbouring channels, and one row or this many.
constexpr int64_t kRun = 4, kRowsPerThread = 4;
/// So many loads in flight for each of those rows fill the memory bus.
constexpr int64_t kPartsAtOnce = 4;
constexpr int64_t kBlocksPerMultiprocessor = 4;
/// The channels that a block takes where its threads share out the parts.
constexpr int64_t kStrip = 64;

namespace {
/// Some tokens and heads of one batch entry, with all their channels.
struct Rows {
  Value load(TileBuilder &b, Value memref, Value batch) const {
    return tile::GatherOp::create(b, type.clone(getElementTypeOrSelf(memref)),
                                  memref, ValueRange{batch, heads, tokens});
  }
  void store(TileBuilder &b, Value data, Value memref, Value batch,
             Value channel = nullptr) const {
    tile::ScatterOp::create(
        b, b.convert(data, getElementTypeOrSelf(memref)), isInside, memref,
        ValueRange{batch, heads, tokens, channel ? channel : b.i32(0)},
        /*maximum=*/false);
  }

  mutable RankedTensorType type;
  /// Columns. A row that is not inside repeats the last.
  Value heads, tokens, isInside;
};

/// Deals the rows of a tensor to blocks, each of which stays in one batch
/// entry. Heads vary fastest: the usual layouts keep them close in memory.
/// With `inStrips`, there are blocks enough for `forEachStrip`.
class RowGrid {
public:
  RowGrid(Host &host, Value tensor, bool inStrips = false)
      : channels(cast<ShapedType>(tensor.getType()).getShape().back()) {
    TileBuilder &b = host.builder();
    Values sizes = host.getSizes(tensor);
    Value count = b.mul(sizes[attn::Heads], sizes[attn::Sequence]);
    host.require(b.atMost(count, Sequences::kMaxTokens),
                 "a batch entry has {0} rows; the limit is " +
                     Twine(Sequences::kMaxTokens),
                 count);
    Value most = b.div(
        b.mul(tile::MultiprocessorCountOp::create(b), kBlocksPerMultiprocessor),
        b.max(sizes[attn::Batch], 1));
    Value wanted = inStrips ? b.mul(count, getStripsPerRow())
                            : b.ceilDiv(count, getTile(b, 1).getDimSize(0));
    Value perEntry = b.min(wanted, b.max(most, 1));
    numBlocks = b.mul(sizes[attn::Batch], perEntry);
    blocks = b.convert(numBlocks, b.getI32Type());
    entryBlocks = Divisor(host, perEntry);
    heads = b.convert(b.max(sizes[attn::Heads], 1), b.getI32Type());
    rows = b.convert(count, b.getI32Type());
  }

  Value getNumBlocks() const { return numBlocks; }
  /// Whether this block of a larger grid is one of them.
  Value hasBlock(TileBuilder &b) const {
    return b.less(b.getBlockId(), blocks);
  }
  Value getBatch(TileBuilder &b) const {
    return entryBlocks.divide(b, b.getBlockId()).first;
  }

  void forEach(TileBuilder &b, int64_t rowsPerThread,
               function_ref<void(const Rows &)> body) const {
    RankedTensorType type = getTile(b, rowsPerThread);
    Value block = entryBlocks.divide(b, b.getBlockId()).second;
    int64_t step = type.getDimSize(0);
    b.buildFor(b.mul(block, step), rows, b.mul(entryBlocks.get(), step), {},
               [&](Value first, ValueRange) {
                 Value row = b.add(first, b.iota(type, 0));
                 Value inside = b.min(row, b.sub(rows, 1));
                 Value tokens = b.div(inside, heads);
                 body({type, b.sub(inside, b.mul(tokens, heads)), tokens,
                       b.less(row, rows)});
                 return Values();
               });
  }

  /// The strips that a block takes in turn.
  Value countStrips(TileBuilder &b) const {
    return entryBlocks
        .divide(b, b.add(b.mul(rows, getStripsPerRow()),
                         b.sub(entryBlocks.get(), 1)))
        .first;
  }
  /// Builds `body(head, token, channel)` for `kStrip` channels of one row.
  void forEachStrip(TileBuilder &b,
                    function_ref<void(Value, Value, Value)> body) const {
    int64_t strips = getStripsPerRow();
    b.buildFor(entryBlocks.divide(b, b.getBlockId()).second,
               b.mul(rows, strips), entryBlocks.get(), {},
               [&](Value strip, ValueRange) {
                 Value row = b.div(strip, strips);
                 body(b.rem(row, heads), b.div(row, heads),
                      b.mul(b.rem(strip, strips), kStrip));
                 return Values();
               });
  }

private:
  int64_t getStripsPerRow() const { return llvm::divideCeil(channels, kStrip); }

  /// The threads run along the channels, and then along the rows.
  RankedTensorType getTile(TileBuilder &b, int64_t rowsPerThread) const {
    SmallVector<int64_t> rowSteps, columnSteps;
    int64_t height = 1, width = kRun;
    for (int64_t threads = 1; threads < tile::kGroupSize; threads *= 2) {
      bool isNarrow = width < channels;
      rowSteps.push_back(isNarrow ? 0 : height);
      columnSteps.push_back(isNarrow ? width : 0);
      (isNarrow ? width : height) *= 2;
    }
    return RankedTensorType::get(
        {height * rowsPerThread, int64_t(llvm::alignTo(channels, width))},
        b.getF32Type(), b.getAttr<tile::LayoutAttr>(rowSteps, columnSteps));
  }

  int64_t channels;
  Value numBlocks, blocks, heads, rows;
  Divisor entryBlocks;
};
} // namespace

//===----------------------------------------------------------------------===//
// attn.merge
//===----------------------------------------------------------------------===//

void fp8attn::inferRowSizes(Host &host, attn::MergeOp op) {
  Values sizes = host.getSizes(op.getOutputs().front());
  for (auto [output, lse] : llvm::zip_equal(op.getOutputs(), op.getLses())) {
    host.requireSizes(output, "a part's output", sizes);
    host.requireSizes(lse, "a part's log-sum-exp",
                      ValueRange(sizes).drop_back());
  }
  if (op.getParts()) {
    sizes[attn::Batch] = host.getSizes(op.getParts()).front();
    host.requireSizes(op.getParts(), "the parts",
                      {sizes[attn::Batch], host.builder().index(2)});
  }
  Value channels =
      host.builder().index(op.getOutput().getType().getDimSize(attn::Channels));
  host.require(host.builder().equal(sizes[attn::Channels], channels),
               "a part has {0} channels, but the result has {1}",
               {sizes[attn::Channels], channels});
  host.setSizes(op.getOutput(), sizes);
  if (op.getLse())
    host.setSizes(op.getLse(), ValueRange(sizes).drop_back());
}

namespace {
struct Part {
  Value output, lse;
};

/// The parts so far, weighted relative to the largest log-sum-exp. If it has
/// one row, it adds each row of a `Part` as a part of its own.
struct Merged {
  static Merged getEmpty(TileBuilder &b, RankedTensorType type) {
    Type column = tile::getReducedType(type, {type.getDimSize(0), 1});
    return {b.constant(column, -FLT_MAX), b.constant(column, 0),
            b.constant(type, 0)};
  }
  Values flatten() const { return {top, sum, total}; }
  static Merged from(ValueRange x) { return {x[0], x[1], x[2]}; }

  Merged add(TileBuilder &b, ArrayRef<Part> parts) const {
    auto fold = [&](vector::CombiningKind kind, Value tile) {
      RankedTensorType type = getTileType(tile);
      return type.getDimSize(0) == getTileType(top).getDimSize(0)
                 ? tile
                 : b.reduce(kind, tile, {1, type.getDimSize(1)});
    };
    Merged next = {top};
    for (const Part &part : parts)
      next.top =
          b.max(next.top, fold(vector::CombiningKind::MAXIMUMF, part.lse));
    auto getWeight = [&](Value lse) -> Value {
      return math::ExpOp::create(b, b.sub(lse, next.top));
    };
    Value shrink = getWeight(top);
    next.sum = b.mul(sum, shrink);
    next.total = b.mul(total, shrink);
    for (auto [output, lse] : parts) {
      Value weight = getWeight(lse);
      Value share = b.select(b.equal(lse, -INFINITY), 0,
                             b.mul(b.convert(output, b.getF32Type()), weight));
      next.sum = b.add(next.sum, fold(vector::CombiningKind::ADD, weight));
      next.total = b.add(next.total, fold(vector::CombiningKind::ADD, share));
    }
    return next;
  }

  Value top, sum, total;
};
} // namespace

static Part loadPart(TileBuilder &b, Host &host, attn::MergeOp op,
                     unsigned operand, const Rows &rows, Value entry) {
  return {rows.load(b, getChannelRuns(host, op.getOutputs()[operand]), entry),
          b.gather(host.getBuffer(op.getLses()[operand]),
                   {entry, rows.heads, rows.tokens})};
}

static void storeMerged(TileBuilder &b, Host &host, attn::MergeOp op,
                        const Rows &rows, Value batch, const Merged &merged,
                        Value channel = nullptr) {
  Value factor = b.select(b.equal(merged.sum, 0), 0, b.reciprocal(merged.sum));
  rows.store(b, b.mul(merged.total, factor),
             getChannelRuns(host, op.getOutput()), batch, channel);
  if (op.getLse())
    b.scatter(b.add(merged.top, math::LogOp::create(b, merged.sum)),
              rows.isInside, host.getBuffer(op.getLse()),
              {batch, rows.heads, rows.tokens});
}

static void mergeOperands(TileBuilder &b, Host &host, attn::MergeOp op,
                          const RowGrid &grid) {
  Value batch = grid.getBatch(b);
  grid.forEach(b, kRowsPerThread, [&](const Rows &rows) {
    Merged merged = Merged::getEmpty(b, rows.type);
    SmallVector<Part> parts;
    for (unsigned operand : llvm::seq(op.getOutputs().size())) {
      parts.push_back(loadPart(b, host, op, operand, rows, batch));
      if (parts.size() == kPartsAtOnce || operand + 1 == op.getOutputs().size())
        merged = merged.add(b, std::exchange(parts, {}));
    }
    storeMerged(b, host, op, rows, batch, merged);
  });
}

/// Merges the entries from `begin` up to `end`, a few for many rows at a time.
static void mergeByRows(TileBuilder &b, Host &host, attn::MergeOp op,
                        const RowGrid &grid, Value begin, Value end) {
  grid.forEach(b, kRowsPerThread, [&](const Rows &rows) {
    auto addParts = [&](Value first, ValueRange soFar) {
      SmallVector<Part> parts;
      for (int64_t index : llvm::seq(kPartsAtOnce)) {
        Value entry = b.add(first, index);
        Part &part = parts.emplace_back(
            loadPart(b, host, op, 0, rows, b.min(entry, b.sub(end, 1))));
        part.lse = b.select(b.less(entry, end), part.lse, -INFINITY);
      }
      return Merged::from(soFar).add(b, parts).flatten();
    };
    Values merged =
        b.buildFor(begin, end, b.i32(kPartsAtOnce),
                   Merged::getEmpty(b, rows.type).flatten(), addParts);
    storeMerged(b, host, op, rows, grid.getBatch(b), Merged::from(merged));
  });
}

/// The same, `step` entries for a strip of one row at a time. They lie along
/// the rows of a tile, and within a warp.
static void mergeByStrips(TileBuilder &b, Host &host, attn::MergeOp op,
                          const RowGrid &grid, Value begin, Value end,
                          int64_t step) {
  Value outputs = memref::TransposeOp::create(
      b, getChannelRuns(host, op.getOutputs().front()),
      AffineMapAttr::get(AffineMap::getPermutationMap(
          ArrayRef<unsigned>{attn::Heads, attn::Sequence, attn::Batch,
                             attn::Channels},
          b.getContext())));
  auto type = RankedTensorType::get(
      {step, kStrip}, getElementTypeOrSelf(outputs),
      b.getAttr<tile::LayoutAttr>(ArrayRef<int64_t>{0, 0, 1, 2, 4, 0, 0},
                                  ArrayRef<int64_t>{4, 8, 0, 0, 0, 16, 32}));
  RankedTensorType strip =
      tile::getReducedType(type, {1, kStrip}).clone(b.getF32Type());
  grid.forEachStrip(b, [&](Value head, Value token, Value channel) {
    auto addParts = [&](Value first, ValueRange soFar) {
      Value entries = b.add(first, b.iota(type, 0));
      Value lse = b.gather(host.getBuffer(op.getLses().front()),
                           {b.min(entries, b.sub(end, 1)), head, token});
      Part part = {tile::LoadOp::create(b, type, outputs,
                                        ValueRange{head, token, first, channel},
                                        b.sub(end, first)),
                   b.select(b.less(entries, end), lse, -INFINITY)};
      return Merged::from(soFar).add(b, part).flatten();
    };
    Values merged = b.buildFor(begin, end, b.i32(step),
                               Merged::getEmpty(b, strip).flatten(), addParts);
    Value always = b.constant(getTileType(merged[0]).clone(b.getI1Type()), 1);
    storeMerged(b, host, op, {strip, head, token, always}, grid.getBatch(b),
                Merged::from(merged), channel);
  });
}

/// Whether the order of the sums may depend on the batch.
static bool mayUseStrips(attn::MergeOp op) {
  auto fused = op.getOutputs().front().getDefiningOp<attn::FusedOp>();
  return op.getParts() && !(fused && fused.getBatchInvariant());
}

/// Each round of loads costs a latency, so the way with the fewest wins.
static void mergeSpan(TileBuilder &b, Host &host, attn::MergeOp op,
                      const RowGrid &grid) {
  Value batch = grid.getBatch(b), spans = host.getBuffer(op.getParts());
  Value entries = b.getSize(host.getBuffer(op.getLses().front()), attn::Batch);
  Value begin = b.gather(spans, {batch, b.i32(0)});
  Value end = b.gather(spans, {batch, b.i32(1)});
  bool isSplit = op.getParts().getDefiningOp<attn::SplitKeysOp>() != nullptr;
  if (!isSplit) {
    begin = b.clamp(begin, 0, entries);
    end = b.clamp(end, 0, entries);
  }

  // See `launchDecode`.
  Value count = b.sub(end, begin);
  Value remains = isSplit ? b.less(1, count) : b.constant(b.getI1Type(), 1);
  Value byRows = remains;
  if (mayUseStrips(op)) {
    constexpr int64_t kFew = 32, kMany = 128;
    Value byStrips = b.bitAnd(
        remains, b.atMost(grid.countStrips(b), b.ceilDiv(count, kPartsAtOnce)));
    Value hasFew = b.atMost(count, kFew);
    b.buildIf(b.bitAnd(byStrips, hasFew),
              [&] { mergeByStrips(b, host, op, grid, begin, end, kFew); });
    b.buildIf(b.bitAnd(byStrips, b.negate(hasFew)),
              [&] { mergeByStrips(b, host, op, grid, begin, end, kMany); });
    byRows = b.bitAnd(remains, b.negate(byStrips));
  }
  b.buildIf(byRows, [&] { mergeByRows(b, host, op, grid, begin, end); });
}

void fp8attn::launchMerge(Host &host, attn::MergeOp op) {
  RowGrid grid(host, op.getOutput(), mayUseStrips(op));
  Value blocks = grid.getNumBlocks();
  // Without room for parts, no sequence has been cut.
  if (op.getParts() && op.getParts().getDefiningOp<attn::SplitKeysOp>())
    blocks = host.builder().mul(
        blocks, host.builder().min(host.getSizes(op.getLses()[0]).front(), 1));
  host.launch("merge", op.getLoc(), blocks, tile::kGroupSize,
              [&](TileBuilder &b) {
                (op.getParts() ? mergeSpan : mergeOperands)(b, host, op, grid);
              });
}

//===----------------------------------------------------------------------===//
// attn.append
//===----------------------------------------------------------------------===//

void fp8attn::inferRowSizes(Host &host, attn::AppendOp op) {
  Values tokens = host.getSizes(op.getTokens());
  Values cache = host.getSizes(op.getCache());
  Value batches = tokens[attn::Batch];
  host.requireSizes(op.getCache(), "the cache",
                    {cache[attn::Batch], tokens[attn::Heads],
                     cache[attn::Sequence], tokens[attn::Channels]});
  host.requireSizes(op.getScale(), "the scale",
                    getScaleSizes(host, tokens, op.getBlocks(), nullptr));
  host.requireSizes(op.getPageTable(), "the page table",
                    {batches, host.getSizes(op.getPageTable()).back()});
  host.requireSizes(op.getLengths(), "the lengths", batches);
  host.requireSizes(op.getCounts(), "the counts", batches);
  host.setSizes(op, cache);
}

/// Whether nothing but one op reads the elements of `tensor`, or of what it is
/// a view of.
static bool isReadOnce(Value tensor) {
  Operation *view = tensor.getDefiningOp();
  if (view && !Host::isHostOp(view))
    return true;
  return llvm::count_if(tensor.getUsers(),
                        std::not_fn(llvm::IsaPred<tensor::DimOp>)) == 1 &&
         (!view || !view->getNumOperands() || isReadOnce(view->getOperand(0)));
}

/// On the host: whether a call has put the result where the cache is.
static Value isInPlace(Host &host, attn::AppendOp op) {
  TileBuilder &b = host.builder();
  auto describe = [&](Value tensor) {
    Value memref = host.getBuffer(tensor);
    auto layout = memref::ExtractStridedMetadataOp::create(b, memref);
    Value base = memref::ExtractAlignedPointerAsIndexOp::create(b, memref);
    return std::pair(b.add(base, layout.getOffset()), layout.getStrides());
  };
  auto [from, fromStrides] = describe(op.getCache());
  auto [to, toStrides] = describe(op);
  Values sizes = host.getSizes(op);
  Value isMoved = b.negate(b.equal(from, to));
  Value isHarmless = b.bitOr(
      isMoved, b.equal(b.min(sizes[attn::Batch], sizes[attn::Heads]), 0));
  for (const auto &[axis, size, old, stride] :
       llvm::enumerate(sizes, fromStrides, toStrides))
    host.require(
        b.bitOr(isHarmless, b.bitOr(b.atMost(size, 1), b.equal(old, stride))),
        "to append in place, the result needs the cache's stride {0} on axis " +
            Twine(axis) + ", but has {1}",
        {old, stride});
  if (!isReadOnce(op.getCache()))
    host.require(isHarmless,
                 "cannot append in place, since the function also reads the "
                 "old cache",
                 {});
  return b.negate(isMoved);
}

static void launchCopy(Host &host, attn::AppendOp op) {
  RowGrid grid(host, op);
  Value blocks =
      host.builder().select(isInPlace(host, op), 0, grid.getNumBlocks());
  host.launch(
      "copy_cache", op.getLoc(), blocks, tile::kGroupSize, [&](TileBuilder &b) {
        Value page = grid.getBatch(b);
        grid.forEach(b, kRowsPerThread, [&](const Rows &rows) {
          rows.store(b, rows.load(b, getChannelRuns(host, op.getCache()), page),
                     getChannelRuns(host, op), page);
        });
      });
}

static void append(TileBuilder &b, Host &host, attn::AppendOp op, Value batch,
                   Rows rows) {
  Value source = getChannelRuns(host, op.getTokens());
  Value cache = getChannelRuns(host, op);
  Value table = host.getBuffer(op.getPageTable());
  Value scales = ScaleBuffer(host, op.getScale(), op.getBlocks())
                     .loadRows(b, batch, rows.heads, rows.tokens);
  Value codes = buildSaturatingQuantize(
      b, poisonInfinities(b, rows.load(b, source, batch)), scales,
      op.getType().getElementType());

  Value count = b.getSize(source, attn::Sequence);
  if (op.getCounts())
    count = b.clamp(b.gather(host.getBuffer(op.getCounts()), batch), 0, count);
  Value length = b.max(b.gather(host.getBuffer(op.getLengths()), batch), 0);
  Value keys = b.add(b.sub(length, count), b.min(rows.tokens, count));
  int64_t pageSize = op.getType().getDimSize(attn::Sequence);
  // As unsigned, a negative key is past any table.
  Value columns = b.div(keys, pageSize), width = b.getSize(table, 1);
  Value isListed = b.bitAnd(b.atMost(0, keys), b.less(columns, width));
  Value pages = b.gather(table, {batch, b.select(isListed, columns, 0)});
  for (Value condition :
       {b.less(rows.tokens, count), isListed, b.atMost(0, pages),
        b.less(pages, b.getSize(cache, attn::Batch))})
    rows.isInside = b.bitAnd(rows.isInside, condition);
  rows.tokens = b.rem(keys, pageSize);
  rows.store(b, codes, cache, pages);
}

void fp8attn::launchAppends(Host &host, ArrayRef<attn::AppendOp> ops) {
  SmallVector<RowGrid, 2> grids;
  Value blocks = host.builder().index(0);
  for (attn::AppendOp op : ops) {
    launchCopy(host, op);
    blocks = host.builder().max(
        blocks, grids.emplace_back(host, op.getTokens()).getNumBlocks());
  }
  host.launch("append", ops.front()->getLoc(), blocks, tile::kGroupSize,
              [&](TileBuilder &b) {
                for (auto [index, grid] : llvm::enumerate(grids)) {
                  attn::AppendOp op = ops[index];
                  Value width = b.getSize(host.getBuffer(op.getPageTable()), 1);
                  b.buildIf(b.bitAnd(grid.hasBlock(b), b.less(0, width)), [&] {
                    grid.forEach(b, kRowsPerThread, [&](const Rows &rows) {
                      append(b, host, op, grid.getBatch(b), rows);
                    });
                  });
                }
              });
}
