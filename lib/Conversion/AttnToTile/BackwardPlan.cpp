//===- BackwardPlan.cpp - Sizes and choices of a gradient pass ------------===//

#include "BackwardPlan.h"

#include "GradientOperands.h"
#include "GradientTerms.h"
#include "Rebase.h"
#include "Schedule.h"

#include "fp8attn/Dialect/Attn/IR/Packing.h"

using namespace mlir;
using namespace fp8attn;

using attn::Role;
using tile::SlotType;

constexpr int64_t kTileSize = attn::kPackedKeys;
/// What is left beside the barriers, and the ring that hands out work.
constexpr int64_t kRingBytes = kSharedMemoryBytes - 2 * SlotType::kAlignment;
/// What is left beside addresses, scales and values on their way.
constexpr int64_t kTileRegisters = 208;

/// A thread's registers for `columns` of 64 rows.
static int64_t countRegisters(int64_t columns, int64_t bytes) {
  return tile::kMmaRows * columns * bytes / tile::kGroupSize / 4;
}

/// The registers of the sums, of the scores, and of the last product's weights.
static int64_t countLeastRegisters(const BackwardPlan &plan) {
  int64_t count = countRegisters(kTileSize, 4) + countRegisters(kTileSize, 1);
  for (Role role : plan.gradients)
    count += countRegisters(plan.getChannels(role), 4);
  return count;
}

/// A score region and a dense mask take many registers of their own.
static bool hasPlainScores(attn::FusedGradOp op) {
  return op.getScore().empty() && !op.getMask();
}

SmallVector<BackwardPlan, 3> BackwardPlan::getPasses(attn::FusedGradOp op) {
  SmallVector<BackwardPlan, 3> passes;
  for (Role role : attn::kRoles)
    if (isWanted(op, role))
      passes.emplace_back(op, role);

  // One pass for dK and dV computes the scores only once.
  BackwardPlan both(op, {Role::Value, Role::Key});
  if (isWanted(op, Role::Key) && isWanted(op, Role::Value) && !getGuard(op) &&
      hasPlainScores(op) && countLeastRegisters(both) <= kTileRegisters) {
    passes.pop_back();
    passes.back() = both;
  }
  return passes;
}

BackwardPlan::BackwardPlan(attn::FusedGradOp op, ArrayRef<Role> gradients)
    : gradients(gradients) {
  auto pad = [](attn::TensorValue tensor) -> int64_t {
    return llvm::alignTo(tensor.getType().getDimSize(attn::Channels),
                         tile::kMmaDepthBytes);
  };
  scoreDepth = pad(op.getQuery());
  productDepth = pad(op.getValue());

  int64_t free =
      hasPlainScores(op) ? kTileRegisters - countLeastRegisters(*this) : 0;
  auto take = [&](int64_t count) { return (free -= count) >= 0; };
  // Columns of queries bring an offset each, and a thread has a quarter.
  if (hasKeyRows())
    take(kTileSize / 4);
  startsTogether = hasProducts() && take(countRegisters(kTileSize, 2));
  keepsRows =
      take(countRegisters(scoreDepth + hasProducts() * productDepth, 1));

  scoreColumns = startsTogether ? kTileSize : kTileSize / 2;
  MLIRContext *context = op.getContext();
  auto getTokens = [&](int64_t depth, Value tensor) {
    Type element = getElementTypeOrSelf(tensor);
    return SlotType::get(context, kTileSize,
                         SlotType::padColumns(depth, element), element);
  };
  auto getPacked = [&](Role role) {
    Value tensor =
        role == Role::Value
            ? (getGuard(op) ? op.getColumnwiseOutputGrad() : op.getOutputGrad())
        : role == Role::Key ? op.getColumnwiseQuery()
                            : op.getColumnwiseKey();
    return SlotType::get(context, getChannels(role), kTileSize,
                         getElementTypeOrSelf(tensor ? tensor : op.getKey()));
  };
  auto getTerms = [&](int64_t count, Type element) {
    return SlotType::get(context, count, kTileSize, element);
  };

  std::array<SlotType, kNumInputs> slots;
  slots[ScoreRows] = getTokens(scoreDepth, op.getQuery());
  slots[ScoreColumns] = getTokens(scoreDepth, op.getKey());
  Type i32 = IntegerType::get(context, 32);
  slots[Factors] = SlotType::get(context, 1, SlotType::padColumns(1, i32), i32);
  if (hasProducts()) {
    slots[ProductRows] = getTokens(productDepth, op.getOutputGrad());
    slots[ProductColumns] = getTokens(productDepth, op.getValue());
  }
  if (hasKeyRows()) {
    std::swap(slots[ScoreRows], slots[ScoreColumns]);
    std::swap(slots[ProductRows], slots[ProductColumns]);
    slots[ColumnTerms] =
        getTerms(GradientTerms::kNumOfColumns, Float32Type::get(context));
    if (hasProducts())
      slots[Deltas] = getTerms(1, Float16Type::get(context));
  } else {
    slots[RowTerms] =
        getTerms(GradientTerms::kNumOfRows, Float32Type::get(context));
  }
  if (gradients.size() > 1)
    slots[FirstSummands] = getPacked(gradients.front());
  slots[Summands] = getPacked(gradients.back());

  // A fallback loads its scales and terms itself.
  if (getGuard(op))
    for (Input input : {RowTerms, Factors, ColumnTerms, Deltas})
      slots[input] = nullptr;

  // The depths of the rings of rows, of what the scores need, and of the rest,
  // which is held longer. A second slot of rows is for the next work item.
  enum Group { Rows, Early, Late };
  using Depths = std::array<int64_t, 3>;
  Depths depths = {1, 1, 1};
  auto getDepth = [](const Depths &depths, size_t input) {
    return depths[input < ScoreColumns     ? Rows
                  : input < ProductColumns ? Early
                                           : Late];
  };
  auto deepen = [&](Group group) {
    Depths deeper = depths;
    deeper[group] *= 2;
    int64_t bytes = 0;
    for (auto [input, slot] : llvm::enumerate(slots))
      if (slot)
        bytes += getDepth(deeper, input) *
                 llvm::alignTo(slot.getBytes(), SlotType::kAlignment);
    if (bytes <= kRingBytes)
      depths = deeper;
  };
  deepen(Late);
  deepen(Early);
  if (!keepsRows)
    deepen(Rows);
  deepen(Late);
  deepen(Early);
  for (auto [input, slot] : llvm::enumerate(slots))
    if (slot)
      rings[input] =
          tile::RingType::get(context, getDepth(depths, input), slot);
}

RankedTensorType BackwardPlan::getAccumulator(int64_t columns) const {
  MLIRContext *context = rings.front().getContext();
  return RankedTensorType::get({tile::kMmaRows, columns},
                               Float32Type::get(context),
                               tile::LayoutAttr::getAccumulator(context));
}
