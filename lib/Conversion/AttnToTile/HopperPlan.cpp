//===- HopperPlan.cpp - Sizes and choices of the sm_90a forward -----------===//

#include "HopperPlan.h"

#include "Attention.h"
#include "Schedule.h"

using namespace mlir;
using namespace fp8attn;

using attn::kPackedKeys;
using attn::Role;
using tile::RingType;
using tile::SlotType;

/// For the barriers, and for the ring that hands out work.
constexpr int64_t kOtherBytes = 2 * SlotType::kAlignment;

/// E5M2 products can overflow f16, and a score region or a scale for each key
/// would widen the scores again. A large logit's rounding hardly moves the
/// softmax that it dominates, but shows in full in a result that is a logit.
static bool allowsHalfScores(attn::FusedOp op) {
  return op.getExponential() == attn::Exponential::Direct &&
         op.getScore().empty() && !op.getLse() && !op.getMaxLogit() &&
         !hasMXScales(op, Role::Query) &&
         op.getKeyBlocks().getBlock(attn::Sequence) % kPackedKeys == 0 &&
         isa<Float8E4M3FNType>(getElementTypeOrSelf(op.getQuery())) &&
         isa<Float8E4M3FNType>(getElementTypeOrSelf(op.getKey()));
}

bool HopperPlan::canQuantizeQueries(attn::FusedOp op) {
  return op.getQuery().getType().getDimSize(attn::Channels) <= 128 ||
         op.getOutput().getType().getDimSize(attn::Channels) <= 192;
}

HopperPlan::HopperPlan(attn::FusedOp op, Value querySource, bool promotes) {
  depth = llvm::alignTo(op.getQuery().getType().getDimSize(attn::Channels),
                        tile::kMmaDepthBytes);
  int64_t channels = op.getValue().getType().getDimSize(attn::PackedChannel);
  scaledKeys = channels > 128 ? 32 : 64;
  int64_t widest = hasMXScales(op, Role::Value) ? 64 : 160;
  pieces = llvm::PowerOf2Ceil(llvm::divideCeil(channels, widest));
  pieceChannels =
      llvm::alignTo(channels / pieces, attn::kPackedChannelMultiple);

  bool hasMX = llvm::any_of(attn::kRoles,
                            [&](Role role) { return hasMXScales(op, role); });
  hasHalfScores = allowsHalfScores(op);
  overlaps = promotes && !hasMX && channels <= 128;
  preparesQueries =
      hasHalfScores || querySource != op.getQuery() || observesKeyMean(op);
  bool keepsQueries = hasHalfScores && overlaps && depth <= 128;

  // A third warpgroup hides more latency, if each can do with 160 registers.
  bool isNarrow = keepsQueries && depth <= 64 && channels <= 64;
  groups = isNarrow ? 3 : 2;
  groupRegisters = isNarrow ? 160 : 240;
  loaderRegisters = isNarrow ? 32 : 24;

  MLIRContext *context = op.getContext();
  auto getSlot = [&](int64_t rows, int64_t columns, Value tensor) {
    return SlotType::get(context, rows, columns, getElementTypeOrSelf(tensor));
  };
  int64_t columns =
      SlotType::padColumns(depth, getElementTypeOrSelf(op.getKey()));
  if (preparesQueries && !keepsQueries)
    preparedQueries = getSlot(getRows(), columns, op.getQuery());
  SlotType query = getSlot(getRows(), columns, querySource);
  SlotType key = getSlot(kPackedKeys, columns, op.getKey());
  SlotType value =
      getSlot(pieceChannels + kSumRows, kPackedKeys, op.getValue());

  // Once prepared, Q leaves its slot to the next tile.
  queries = RingType::get(context, preparesQueries ? 1 : 2, query);
  int64_t free = kSharedMemoryBytes - kOtherBytes -
                 queries.getDepth() * query.getBytes() -
                 (preparedQueries ? preparedQueries.getBytes() : 0);
  int64_t ringDepth =
      4 * (key.getBytes() + pieces * value.getBytes()) <= free ? 4 : 2;
  keys = RingType::get(context, ringDepth, key);
  values = RingType::get(context, ringDepth * pieces, value);
}
