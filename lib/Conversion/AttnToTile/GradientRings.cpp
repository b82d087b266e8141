//===- GradientRings.cpp - The kernel around a gradient pass --------------===//

#include "GradientRings.h"
#include "Schedule.h"

using namespace mlir;
using namespace fp8attn;

using attn::Role;
using enum BackwardPlan::Input;
using Input = BackwardPlan::Input;

/// The passes read what was there before the first, and not each other's
/// results. So a later one fills the multiprocessors as they become free, and
/// only must not end before the one that it follows.
void GradientRings::launch(
    bool isFirstPass, Host::KernelPart buildScaler,
    function_ref<void(TileBuilder &, Value)> buildGroup) {
  auto buildKernel = [&](TileBuilder &b) {
    for (auto [ring, type] : llvm::zip_equal(rings, plan.rings))
      if (type)
        ring = declareRing(b, type);
    if (isFirstPass)
      tile::AwaitPreviousOp::create(b);
    tile::AdmitNextOp::create(b);

    SmallVector<int32_t> warps(buildScaler ? 2 : 1, 1);
    SmallVector<int32_t> registers(warps.size(),
                                   BackwardPlan::kLoaderRegisters);
    warps.push_back(BackwardPlan::kGroups * tile::kWarpsPerGroup);
    registers.push_back(BackwardPlan::kGroupRegisters);
    auto roles = tile::RolesOp::create(b, warps, registers, warps.size());
    OpBuilder::InsertionGuard guard(b);
    auto enter = [&, role = roles.getRoles().begin()]() mutable {
      return b.createBlock(role++, {}, b.getI32Type(), b.getLoc())
          ->getArgument(0);
    };
    enter();
    buildLoader(b);
    if (!isFirstPass)
      tile::AwaitPreviousOp::create(b);
    if (buildScaler) {
      enter();
      buildScaler(b);
    }
    buildGroup(b, b.mul(enter(), tile::kMmaRows));
  };
  std::string name = terms ? "" : "block_scaled_";
  for (Role role : llvm::reverse(plan.gradients))
    name += (stringifyRole(role) + "_").str();
  host.launchUnordered(name + "grad", op.getLoc(), pass.getNumBlocks(),
                       (1 + BackwardPlan::kGroups) * tile::kGroupSize,
                       buildKernel);
}

Value GradientRings::getSource(Input input) {
  auto getRows = [&](Value tensor) {
    return host.getRows(tensor, Host::kRowAlignment);
  };
  bool isKeySide = (input < ScoreColumns) == plan.hasKeyRows();
  switch (input) {
  case ScoreRows:
  case ScoreColumns:
    return getRows(isKeySide ? op.getKey() : op.getQuery());
  case ProductRows:
  case ProductColumns:
    if (isKeySide)
      return getRows(op.getValue());
    return terms ? terms->outputGrad : getRows(op.getOutputGrad());
  case RowTerms:
  case ColumnTerms:
    return terms->terms;
  case Deltas:
    return terms->halfDeltas;
  default:
    if (input == FirstSummands || !plan.hasProducts())
      return terms ? terms->packedOutputGrad
                   : getRows(op.getColumnwiseOutputGrad());
    return getRows(isKeySide ? op.getColumnwiseKey() : op.getColumnwiseQuery());
  }
}

void GradientRings::buildLoader(TileBuilder &b) {
  Slots maps;
  for (auto [input, type] : llvm::enumerate(plan.rings))
    if (type && input != Factors)
      maps[input] = host.builder().getTensorMap(
          getSource(Input(input)), type.getSlot(), type.getSlot().getRows());
  auto copy = [&](unsigned begin, unsigned end, const TileOrigin &origin) {
    for (unsigned input : llvm::seq(begin, end)) {
      if (!maps[input])
        continue;
      bool isPlain =
          cast<tile::TensorMapType>(maps[input].getType()).getBox().size() ==
          attn::kNumAxes;
      Values indices =
          isPlain ? origin.getIndices(b) : origin.getPackedIndices(b);
      if (input == ColumnTerms)
        indices[attn::PackedChannel] = b.i32(GradientTerms::kFirstOfColumns);
      tile::CopyOp::create(b, maps[input], indices, rings[input]);
    }
  };
  pass.forEachWork(b, [&](const GradientWork &work) {
    copy(ScoreRows, ScoreColumns, work.rows);
    work.forEachTile(b, [&](const TileOrigin &columns) {
      copy(ScoreColumns, kNumInputs, columns);
    });
  });
}

GradientRings::Slots GradientRings::acquire(TileBuilder &b,
                                            ArrayRef<Input> inputs,
                                            Slots slots) const {
  auto missing = llvm::filter_to_vector(
      inputs, [&](Input input) { return rings[input] && !slots[input]; });
  if (missing.empty())
    return slots;
  auto taken = tile::AcquireOp::create(
      b,
      llvm::map_to_vector(missing, [&](Input input) { return rings[input]; }));
  for (auto [input, slot] : llvm::zip_equal(missing, taken.getResults()))
    slots[input] = slot;
  return slots;
}

void fp8attn::release(TileBuilder &b, ArrayRef<Value> slots) {
  for (Value slot : slots)
    if (slot)
      tile::ReleaseOp::create(b, slot);
}
