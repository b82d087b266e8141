//===- DecodePlan.cpp - Sizes and choices of paged attention --------------===//

#include "DecodePlan.h"

#include "mlir/Dialect/Tensor/IR/Tensor.h"

using namespace mlir;
using namespace fp8attn;

using tile::kMmaRows;
using tile::RingType;
using tile::SlotType;

/// What the slots of K and V may take of shared memory, beside the widest Q.
constexpr int64_t kRingBytes = 160 * 1024;
/// A warpgroup's totals take up to 32 registers for each piece.
constexpr int64_t kMaxPieces = 4;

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

DecodePlan::DecodePlan(attn::FusedOp op)
    : rows(countRows(op)),
      valuesAreKeys(startsKeys(op.getValue(), op.getKey())) {
  RankedTensorType key = op.getKey().getType(), value = op.getValue().getType();
  depth = llvm::alignTo(key.getDimSize(attn::Channels), tile::kMmaDepthBytes);
  int64_t allPieces =
      llvm::divideCeil(value.getDimSize(attn::Channels), kMmaRows);
  groups = llvm::divideCeil(allPieces, kMaxPieces);
  pieces = llvm::divideCeil(allPieces, groups);

  bool isCrowded = groups > 1 && rows == kMmaRows;
  loaderRegisters = isCrowded ? 32 : 56;
  summerRegisters = groups == 1 ? 240 : isCrowded ? 200 : 144;
  scorerRegisters = groups == 1 ? 208 : isCrowded ? 80 : 168;

  auto padColumns = [&](int64_t columns) {
    return SlotType::padColumns(llvm::alignTo(columns, kMmaRows),
                                key.getElementType());
  };
  int64_t keyColumns = padColumns(depth);
  int64_t valueColumns = padColumns(int64_t(groups) * pieces * kMmaRows);
  if (valuesAreKeys)
    keyColumns = std::max(keyColumns, std::exchange(valueColumns, 0));
  // With fewer than four slots, none loads while both readers hold one.
  int64_t slots = kRingBytes / (keyColumns + valueColumns);
  keys = slots >= 4 * 128 && groups == 1 ? 128 : 64;
  slots = std::min<int64_t>(llvm::bit_floor<uint64_t>(slots / keys), 8);
  boxKeys = std::gcd(keys, key.getDimSize(attn::Sequence));

  MLIRContext *context = op.getContext();
  auto getRing = [&](int64_t depth, int64_t rows, int64_t columns, Type type) {
    return RingType::get(context, depth,
                         SlotType::get(context, rows, columns, type));
  };
  queries = SlotType::get(context, kMmaRows, padColumns(depth),
                          getElementTypeOrSelf(op.getQuery()));
  keyRing = getRing(slots, keys, keyColumns, key.getElementType());
  if (!valuesAreKeys)
    valueRing = getRing(slots, keys, valueColumns, value.getElementType());
  codeRing = getRing(2, kMmaRows, keys, Float8E4M3FNType::get(context));
  weightRing = getRing(2, 2, kMmaRows, Float32Type::get(context));
}
