//===- BlackwellPlan.cpp - Sizes and choices of the sm_100a forward -------===//

#include "BlackwellPlan.h"

#include "Attention.h"
#include "Schedule.h"

using namespace mlir;
using namespace fp8attn;

using attn::kPackedKeys;
using attn::Role;
using tile::RingType;
using tile::SlotType;

/// For the constants, the barriers, and the ring that hands out work.
constexpr int64_t kOtherBytes = 5 * SlotType::kAlignment;
/// The most that the rings of MX scales take.
constexpr int64_t kBlockScaleBytes = 16 * 1024;

/// Whether a key tile needs nothing from memory but its scores and one scale.
static bool hasPlainScores(attn::FusedOp op) {
  return op.getScore().empty() && !op.getMask() &&
         (hasMXScales(op, Role::Key) ||
          op.getKeyBlocks().getBlock(attn::Sequence) % kPackedKeys == 0);
}

BlackwellPlan::BlackwellPlan(attn::FusedOp op) {
  auto pad = [](attn::TensorValue tensor) {
    return llvm::alignTo(tensor.getType().getDimSize(attn::Channels),
                         tile::kMmaDepthBytes);
  };
  depth = pad(op.getQuery());
  channels = pad(op.getOutput());
  scalesScores = hasMXScales(op, Role::Query) || hasMXScales(op, Role::Key);
  scalesValues = hasMXScales(op, Role::Value);

  // At 128 channels, two tiles' totals and probabilities leave room for one
  // buffer of scores, and 32 columns of scales. One buffer also shows that the
  // previous product has finished with its scales.
  tiles = channels <= kPieceChannels ? 2 : 1;
  scoreBuffers = channels <= kPieceChannels / 2 && !scalesScores ? 2 : 1;

  // A softmax that does more takes registers from the correction, which then
  // has the time for narrower strips. ptxas keeps two strips at once.
  bool isCrowded = tiles > 1 && !hasPlainScores(op);
  rescaledColumns = isCrowded ? 16 : 32;
  issuerRegisters = tiles == 1 ? 80 : isCrowded ? 40 : 48;
  correctionRegisters = tiles == 1 ? 184 : isCrowded ? 88 : 128;
  softmaxRegisters = tiles == 1 ? 240 : isCrowded ? 192 : 168;

  MLIRContext *context = op.getContext();
  Type f32 = Float32Type::get(context);
  auto inTensorMemory = [&](int64_t columns, Type element) {
    return RingType::get(context, tiles,
                         SlotType::get(context, kTileRows, columns, element,
                                       /*inTensorMemory=*/true));
  };
  scores = inTensorMemory(kPackedKeys, f32);
  probabilities = inTensorMemory(kPackedKeys, Float8E4M3FNType::get(context));
  totals = inTensorMemory(channels + kSumColumns, f32);
  tops = RingType::get(context, 2 * tiles,
                       SlotType::get(context, kTileRows, 4, f32));
  if (hasManyKeyScales(op))
    scaleRows =
        RingType::get(context, 4, SlotType::get(context, 1, kPackedKeys, f32));

  auto getSlot = [&](int64_t rows, int64_t columns, Value tensor) {
    Type element = getElementTypeOrSelf(tensor);
    return SlotType::get(context, rows, SlotType::padColumns(columns, element),
                         element);
  };
  SlotType query = getSlot(getRows(), depth, op.getQuery());
  SlotType key = getSlot(kPackedKeys, depth, op.getKey());
  SlotType value = op.hasPackedValue()
                       ? getSlot(channels, kPackedKeys, op.getValue())
                       : getSlot(kPackedKeys, channels, op.getValue());
  // Each ring doubles while there is room, in the order of what it hides.
  int64_t free = kSharedMemoryBytes - kOtherBytes - query.getBytes() -
                 2 * (key.getBytes() + value.getBytes());
  for (RingType ring : {tops, scaleRows})
    free -= ring ? ring.getDepth() * ring.getSlot().getBytes() : 0;
  if (scalesScores || scalesValues)
    free -= kBlockScaleBytes;
  auto grow = [&](int64_t slots, SlotType slot) {
    bool fits = slots * slot.getBytes() <= free;
    free -= fits ? slots * slot.getBytes() : 0;
    return RingType::get(context, fits ? 2 * slots : slots, slot);
  };
  queries = grow(1, query);
  keys = grow(2, key);
  values = grow(2, value);
}
