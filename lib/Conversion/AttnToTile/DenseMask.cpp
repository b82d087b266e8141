//===- DenseMask.cpp - The tiles that a boolean mask keeps ----------------===//

#include "DenseMask.h"

#include "fp8attn/Dialect/Attn/IR/Attn.h"
#include "fp8attn/Dialect/Attn/IR/Packing.h"

#include "fp8attn/Target/Targets.h"

#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/Utils/IndexingUtils.h"

using namespace mlir;
using namespace fp8attn;

using attn::kPackedKeys;
using vector::CombiningKind;

/// A tile's kind is the union of what its elements do.
constexpr int kKeeps = 1, kDrops = 2;

/// The fields of a list's entry lie side by side, so the loader's read of the
/// first brings the second into L1 for the warps that compute.
constexpr int kTileField = 0, kCellField = 1;

constexpr int64_t kWordBits = 32;
constexpr int64_t kWordsPerRow = kPackedKeys / kWordBits;
/// Bit `i` of a key becomes bit `kBitOrder[i]` of its place in a row of bits.
/// That puts the keys that one thread has scores of in one word.
constexpr int64_t kBitOrder[] = {0, 5, 6, 1, 2, 3, 4};

constexpr int64_t kClassifyingThreads = 2 * tile::kGroupSize;
/// More rows would not fit in the registers of a classifying block.
constexpr int64_t kMostRowsAtOnce = 128;

/// For each multiprocessor: enough loads in flight to fill the memory's
/// bandwidth. Left alone, ptxas spends far more registers on the path for
/// unaligned masks. For Blackwell it spills with a third block.
static int32_t countClassifyingBlocks(Operation *kernel) {
  ArrayAttr chips =
      kernel->getParentOfType<gpu::GPUModuleOp>().getTargetsAttr();
  StringRef name = cast<NVVM::NVVMTargetAttr>(chips[0]).getChip();
  return Target::find(name)->hasTensorMemory ? 2 : 3;
}

/// The bit of its word that each column of a row of bits has.
static Value getColumnBits(TileBuilder &b, RankedTensorType type) {
  return b.shiftLeft(1, b.bitAnd(b.iota(type, 1), kWordBits - 1));
}

DenseMask::DenseMask(Host &host, Location loc, Value tensor, Value keyCount,
                     int64_t rows, Value counter)
    : mask(host.getBuffer(tensor)), rows(rows) {
  TileBuilder &b = host.builder();
  Values sizes = host.getSizes(tensor);
  Value down = b.ceilDiv(sizes[attn::kQueryAxis], rows);
  Value across = b.ceilDiv(keyCount, kPackedKeys);
  Value lists = b.mul(b.mul(sizes[attn::Batch], sizes[attn::Heads]), down);
  Value cells = b.mul(lists, b.add(across, 1));
  host.require(b.atMost(cells, INT32_MAX),
               "the mask has {0} tiles; the limit is " + Twine(INT32_MAX),
               cells);
  heads = Divisor(host, sizes[attn::Heads]);
  queryTiles = Divisor(host, down);
  keyTiles = b.convert(across, b.getI32Type());
  Divisor tilesPerList(host, across);

  for (Value *array : {&kinds, &positions})
    *array = memref::AllocOp::create(b, {OpFoldResult(cells)}, b.getI32Type());
  entries =
      memref::AllocOp::create(b, {cells, b.getIndexAttr(2)}, b.getI32Type());
  words = memref::AllocOp::create(
      b, {cells, b.getIndexAttr(rows), b.getIndexAttr(kWordsPerRow)},
      b.getI32Type());

  host.launch("classify_mask", loc, b.mul(lists, across), kClassifyingThreads,
              [&](TileBuilder &b) {
                Value block = b.getBlockId();
                auto [list, keyTile] = tilesPerList.divide(b, block);
                auto [matrix, queryTile] = queryTiles.divide(b, list);
                auto [batch, head] = heads.divide(b, matrix);
                classify(b, b.add(block, list),
                         {batch, head, b.mul(queryTile, rows),
                          b.mul(keyTile, kPackedKeys)});
              });
  host.launch("list_tiles", loc, lists, tile::kWarpSize, [&](TileBuilder &b) {
    b.buildIf(b.equal(b.getBlockId(), 0),
              [&] { memref::StoreOp::create(b, b.i32(0), counter); });
    list(b);
  });
}

//===----------------------------------------------------------------------===//
// Ahead of the attention kernel
//===----------------------------------------------------------------------===//

/// The bytes of `rows` rows, from `row` of the tile at `corner`, as i32.
static Value read(TileBuilder &b, Value mask, Values corner, Value row,
                  int64_t rows, tile::LayoutAttr layout) {
  corner[attn::kQueryAxis] = b.add(corner[attn::kQueryAxis], row);
  auto type = RankedTensorType::get({rows, kPackedKeys}, b.getI8Type(), layout);
  return b.convert(tile::ClampedLoadOp::create(b, type, mask, corner),
                   b.getI32Type());
}

void DenseMask::classify(TileBuilder &b, Value cell, ValueRange corner) const {
  Operation *kernel = b.getBlock()->getParentOp();
  kernel->setAttr(NVVM::NVVMDialect::getMinctasmAttrName(),
                  b.getI32IntegerAttr(countClassifyingBlocks(kernel)));
  // A thread reads runs of 16 keys. Should true bytes differ, a full tile may
  // pass for a partial one, which is harmless.
  auto layout = tile::LayoutAttr::get(b.getContext(), {0, 0, 0, 1, 2, 4, 8, 16},
                                      {16, 32, 64, 0, 0, 0, 0, 0});
  int64_t strip = rows / llvm::divideCeil(rows, kMostRowsAtOnce);
  Value zero = b.i32(0);
  auto addStrip = [&](Value row, ValueRange soFar) {
    Value bytes = read(b, mask, corner, row, strip, layout);
    auto isZero = [&](CombiningKind kind) {
      return b.equal(b.reduce(kind, bytes, {strip, kPackedKeys / 16}), 0);
    };
    Value runs = b.bitOr(b.select(isZero(CombiningKind::OR), zero, kKeeps),
                         b.select(isZero(CombiningKind::AND), kDrops, zero));
    return Values{b.bitOr(soFar[0], runs)};
  };
  RankedTensorType type = tile::getReducedType(
      RankedTensorType::get({strip, kPackedKeys}, b.getI32Type(), layout),
      {strip, kPackedKeys / 16});
  Value runs = b.buildFor(zero, b.i32(rows), b.i32(strip), b.constant(type, 0),
                          addStrip)[0];
  Value kind = b.reduce(CombiningKind::OR, runs, {1, 1});
  b.scatter(kind, b.constant(b.getI1Type(), 1), kinds, cell);
  b.buildIf(tile::AnyOp::create(b, b.equal(kind, kKeeps | kDrops)),
            [&] { pack(b, cell, corner); });
}

/// Reads the tile again, from cache, with the columns that the scores have.
void DenseMask::pack(TileBuilder &b, Value cell, ValueRange corner) const {
  auto layout = tile::LayoutAttr::get(
      b.getContext(), {0, 0, 1, 2, 4, 8, 16, 32}, {2, 4, 0, 0, 0, 0, 0, 0});
  constexpr int64_t kStrip = tile::kMmaRows;
  b.buildFor(
      b.i32(0), b.i32(rows), b.i32(kStrip), {}, [&](Value row, ValueRange) {
        Value sorted =
            b.permute(read(b, mask, corner, row, kStrip, layout), 1, kBitOrder);
        Value bits = b.select(b.equal(sorted, 0), 0,
                              getColumnBits(b, getTileType(sorted)));
        Value packed =
            b.reduce(CombiningKind::OR, bits, {kStrip, kWordsPerRow});
        RankedTensorType type = getTileType(packed);
        b.scatter(packed, b.constant(b.getI1Type(), 1), words,
                  {cell, b.add(row, b.iota(type, 0)), b.iota(type, 1)});
        return Values();
      });
}

/// A warp makes one list, with a lane for each of 32 cells at a time.
void DenseMask::list(TileBuilder &b) const {
  auto type = RankedTensorType::get(
      {1, tile::kWarpSize}, b.getI32Type(),
      b.getAttr<tile::LayoutAttr>(ArrayRef<int64_t>{0, 0, 0, 0, 0},
                                  ArrayRef<int64_t>{1, 2, 4, 8, 16}));
  Value cells = b.add(keyTiles, 1), firstCell = b.mul(b.getBlockId(), cells);
  Value ownBit = getColumnBits(b, type);
  auto count = [&](Value bits) -> Value {
    return math::CtPopOp::create(b, bits);
  };
  b.buildFor(
      b.i32(0), cells, b.i32(tile::kWarpSize),
      b.broadcast(firstCell, tile::getReducedType(type, {1, 1})),
      [&](Value firstTile, ValueRange next) {
        Value tile = b.add(firstTile, b.iota(type, 1));
        Value cell = b.add(firstCell, b.min(tile, keyTiles));
        Value kind = b.select(b.less(tile, keyTiles), b.gather(kinds, cell), 0);
        Value isListed = b.less(0, b.bitAnd(kind, kKeeps));
        Value listed =
            b.reduce(CombiningKind::OR, b.select(isListed, ownBit, 0), {1, 1});
        Value position =
            b.add(next[0], count(b.bitAnd(listed, b.sub(ownBit, 1))));
        b.scatter(position, b.less(tile, cells), positions, cell);
        b.scatter(tile, isListed, entries, {position, b.i32(kTileField)});
        b.scatter(b.select(b.equal(kind, kKeeps), -1, cell), isListed, entries,
                  {position, b.i32(kCellField)});
        return Values{b.add(next[0], count(listed))};
      });
}

//===----------------------------------------------------------------------===//
// In the attention kernel
//===----------------------------------------------------------------------===//

std::pair<Value, Value> DenseMask::getPositions(TileBuilder &b, Value batch,
                                                Value head, Value queryTile,
                                                Value begin, Value end) const {
  auto own = [&](unsigned axis, Value index) {
    return cast<MemRefType>(mask.getType()).getDimSize(axis) == 1 ? b.i32(0)
                                                                  : index;
  };
  Value matrix = b.add(b.mul(own(attn::Batch, batch), heads.get()),
                       own(attn::Heads, head));
  Value list =
      b.add(b.mul(matrix, queryTiles.get()), own(attn::kQueryAxis, queryTile));
  Value firstCell = b.mul(list, b.add(keyTiles, 1));
  return {b.gather(positions, b.add(firstCell, b.min(begin, end))),
          b.gather(positions, b.add(firstCell, end))};
}

Value DenseMask::getKeyTile(TileBuilder &b, Value position) const {
  return b.gather(entries, {position, b.i32(kTileField)});
}

DenseMask::Bits DenseMask::load(TileBuilder &b, Value position,
                                Value firstQuery,
                                RankedTensorType scores) const {
  tile::LayoutAttr sorted = tile::getLayout(scores).mapSteps(
      1, [](int64_t step) { return tile::permuteBits(step, kBitOrder); });
  RankedTensorType type = tile::getReducedType(
      RankedTensorType::get(scores.getShape(), b.getI32Type(), sorted),
      {scores.getDimSize(0), kWordsPerRow});
  Value cell = b.gather(entries, {position, b.i32(kCellField)});
  Value isPartial = b.atMost(0, cell);
  auto gather = [&] {
    Value row = b.add(b.rem(firstQuery, rows), b.iota(type, 0));
    return Values{b.gather(words, {cell, row, b.iota(type, 1)})};
  };
  return {isPartial, b.buildIf(isPartial, gather, [&] {
                        return Values{b.constant(type, 0)};
                      }).front()};
}

Value DenseMask::Bits::apply(TileBuilder &b, Value scores) const {
  auto maskScores = [&] {
    Value sorted = b.permute(scores, 1, kBitOrder);
    // Without the anchor, LLVM tests the bits before the branch, for all tiles.
    Value bits = b.bitAnd(tile::AnchorOp::create(b, words),
                          getColumnBits(b, getTileType(sorted)));
    return Values{b.permute(b.select(b.equal(bits, 0), -INFINITY, sorted), 1,
                            invertPermutationVector(kBitOrder))};
  };
  return b.buildIf(isPartial, maskScores, [&] { return Values{scores}; })
      .front();
}
