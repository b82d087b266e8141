//===- DecodePlan.cpp - Sizes and choices of paged attention --------------===//

#include "DecodePlan.h"

#include "mlir/Dialect/Tensor/IR/Tensor.h"

using namespace mlir;
using namespace fp8attn;

using tile::kMmaRows;
using tile::RingType;
using tile::SlotType;
using Registers = DecodePlan::Registers;

/// What the slots of K and V may take of shared memory, beside the widest Q.
constexpr int64_t kRingBytes = 160 * 1024;
/// A warpgroup's totals take up to 32 registers for each piece.
constexpr int64_t kMaxPieces = 4;
constexpr int64_t kShortTile = 64, kLongTile = 128;
/// The loader has registers for so many boxes of a tile, or of MLA's.
constexpr int64_t kMaxBoxes = 8, kMaxWideBoxes = 4;
/// Two blocks with a wider Q would not fit in shared memory.
constexpr int64_t kMaxSharedDepth = 256;

static int64_t countRows(attn::FusedOp op) {
  ArrayRef<int64_t> query = op.getQuery().getType().getShape();
  int64_t keyHeads = op.getKey().getType().getDimSize(attn::Heads);
  if (ShapedType::isDynamicShape(
          {query[attn::Heads], query[attn::Sequence], keyHeads}))
    return kMmaRows;
  int64_t rows = std::min<int64_t>(query[attn::Heads] / keyHeads, kMmaRows) *
                 std::min<int64_t>(query[attn::Sequence], kMmaRows);
  return std::clamp<int64_t>(llvm::PowerOf2Ceil(rows), 8, kMmaRows);
}

/// The other sizes of a slice must be those of K, which a call checks.
static bool startsKeys(Value value, Value key) {
  auto slice = value.getDefiningOp<tensor::ExtractSliceOp>();
  return value == key || (slice && slice.getSource() == key &&
                          slice.hasZeroOffset() && slice.hasUnitStride());
}

/// What each role gets when its block has a multiprocessor to itself.
static Registers getAllRegisters(int32_t groups, int64_t rows) {
  if (groups == 1)
    return {56, 208, 240};
  // The totals of 64 rows by 512 channels take half of the registers.
  return rows == kMmaRows ? Registers{32, 96, 192} : Registers{56, 168, 144};
}

/// What each role of one warpgroup gets when two blocks share a multiprocessor,
/// if that is enough.
static std::optional<Registers> getHalfRegisters(int64_t rows, int64_t keys,
                                                 int64_t pieces) {
  constexpr int32_t kAll = 240, kLoader = 32;
  // A summer holds totals, a product, a piece of V and some weights. The scorer
  // holds scores.
  int64_t tiles = (pieces + 1) * rows / 2 + keys / 8;
  auto summer = std::max<int32_t>(
      llvm::alignTo(tiles + (rows < kMmaRows ? rows / 4 : 0) + 24, 8), 72);
  int32_t scorer = kAll - kLoader - summer;
  if (scorer < keys / 2 + 48)
    return std::nullopt;
  return Registers{kLoader, scorer, summer};
}

DecodePlan::DecodePlan(attn::FusedOp op, const Target &target)
    : rows(countRows(op)),
      valuesAreKeys(startsKeys(op.getValue(), op.getKey())),
      readsOnce(rows < kMmaRows) {
  RankedTensorType key = op.getKey().getType(), value = op.getValue().getType();
  int64_t pageSize = key.getDimSize(attn::Sequence);
  int64_t depth =
      llvm::alignTo(key.getDimSize(attn::Channels), tile::kMmaDepthBytes);
  int64_t allPieces =
      llvm::divideCeil(value.getDimSize(attn::Channels), kMmaRows);
  groups = llvm::divideCeil(allPieces, kMaxPieces);
  pieces = llvm::divideCeil(allPieces, groups);
  int64_t width = int64_t(groups) * pieces * kMmaRows;

  auto padColumns = [&](int64_t columns) {
    return SlotType::padColumns(llvm::alignTo(columns, kMmaRows),
                                key.getElementType());
  };
  int64_t ringKeys =
      kRingBytes / (valuesAreKeys ? padColumns(std::max(depth, width))
                                  : padColumns(depth) + padColumns(width));
  // With four slots, one loads while both readers hold one. But where the
  // products set the pace, a long tile is worth more: it halves the promotions.
  // Its two slots then come in sections, so that half of each loads early.
  int64_t boxes = kLongTile / std::gcd(kLongTile, pageSize);
  bool isSectioned = boxes <= kMaxWideBoxes && valuesAreKeys &&
                     rows == kMmaRows && width == kMaxValueChannels &&
                     !target.hasTensorMemory;
  bool isLong = boxes <= kMaxBoxes && groups == 1 && ringKeys >= 4 * kLongTile;
  keys = isLong || isSectioned ? kLongTile : kShortTile;

  // A warpgroup mostly waits for its own results, so a second block is worth
  // more than a long tile.
  std::optional<Registers> half;
  if (groups == 1 && depth <= kMaxSharedDepth && ringKeys >= 4 * keys &&
      !target.hasTensorMemory) {
    half = getHalfRegisters(rows, keys, pieces);
    if (!half && (half = getHalfRegisters(rows, kShortTile, pieces)))
      keys = kShortTile;
  }
  residents = half ? 2 : 1;
  registers = half.value_or(getAllRegisters(groups, rows));
  loadsAhead = rows < kMmaRows || (groups == 1 && !half);
  boxKeys = std::gcd(keys, pageSize);
  // A prefetch costs the loader as much as a copy.
  prefetches = isSectioned && boxKeys >= kShortTile;

  MLIRContext *context = op.getContext();
  auto getRing = [&](int64_t slots, int64_t height, int64_t columns,
                     Type element) {
    return RingType::get(context, slots,
                         SlotType::get(context, height, columns, element));
  };
  int64_t slots =
      std::min<int64_t>(llvm::bit_floor<uint64_t>(ringKeys / keys), 8) /
      residents;
  auto getSection = [&](ShapedType cache, int64_t first, int64_t channels,
                        int64_t columns) {
    return Section{first, channels,
                   getRing(slots, keys, padColumns(std::max(channels, columns)),
                           cache.getElementType())};
  };
  if (isSectioned) {
    width /= 2;
    pieces /= 2;
    keySections = {getSection(key, width, depth - width, width),
                   getSection(key, 0, width, width)};
  } else {
    keySections = {getSection(key, 0, depth, valuesAreKeys ? width : 0)};
  }
  valueSections = keySections;
  if (!valuesAreKeys)
    valueSections = {getSection(value, 0, width, width)};
  codeRing = getRing(2, kMmaRows, keys, Float8E4M3FNType::get(context));
  weightRing = getRing(2, 2, kMmaRows, Float32Type::get(context));
}
