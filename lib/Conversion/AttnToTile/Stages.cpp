//===- Stages.cpp - Which ops share a launch ------------------------------===//

#include "Stages.h"

#include "Decode.h"
#include "Feed.h"
#include "GradientOperands.h"
#include "HopperPlan.h"
#include "Rebase.h"
#include "TileProgram.h"

using namespace mlir;
using namespace fp8attn;

/// The tensor whose tiles an op works on, through any chain of tile ops.
static Value getSource(Operation *op) {
  Value source = op->getOperand(0);
  while (source.getDefiningOp() && isTileOp(source.getDefiningOp()) &&
         !isSummary(source.getDefiningOp()))
    source = source.getDefiningOp()->getOperand(0);
  return source;
}

static bool haveSameTiles(Operation *lhs, Operation *rhs) {
  return getSource(lhs) == getSource(rhs) && getBounds(lhs) == getBounds(rhs) &&
         getGuard(lhs) == getGuard(rhs);
}

/// Whether each tile of `user` needs only what the same tile of the operand's
/// definition holds in registers.
static bool isTileLocal(Value operand, Operation *user) {
  Operation *definition = operand.getDefiningOp();
  if (!definition || !isTileOp(definition) || !haveSameTiles(definition, user))
    return false;
  // The samples of a mean lie in other tiles.
  if (!isSummary(definition))
    return !isa<attn::KeyMeanOp>(user) || getResampledRotation(operand);
  if (isa<attn::KeyMeanOp>(definition))
    return isa<attn::CenterOp>(user);
  attn::BlocksAttr blocks = getBlocks(definition);
  return blocks == getBlocks(user) && operand != user->getOperand(0) &&
         (isa<attn::ComputeScaleOp>(definition) ||
          fitsInTile(blocks, attn::kPackedKeys));
}

static Values getInputs(Operation *op) {
  Values inputs = op->getOperands();
  if (auto scale = dyn_cast<attn::ComputeScaleOp>(op))
    if (attn::AmaxOp amax = getSeparateAmax(scale))
      inputs.push_back(amax);
  return inputs;
}

/// Puts the quantizer of `data` in front of `job`, if its results have no users
/// but those in `job` and `op`.
static void foldQuantizer(Job &job, Value data, attn::FusedOp op) {
  auto isPrivate = [&](Operation *step) {
    return llvm::all_of(step->getUses(), [&](OpOperand &use) {
      return llvm::is_contained(job, use.getOwner()) ||
             &use == &op.getQueryMutable() ||
             &use == &op.getQueryScaleMutable();
    });
  };
  auto quantize = data.getDefiningOp<attn::QuantizeOp>();
  if (!quantize || !isPrivate(quantize))
    return;
  attn::SequenceBounds bounds = op.getBounds(attn::Role::Query);
  if (quantize.getOffsets() != bounds.offsets ||
      (quantize.getLengths() && quantize.getLengths() != bounds.lengths))
    return;

  // TMA loads the source as 16-bit values, or as MX data to be rebased.
  attn::TensorValue source = quantize.getInput();
  bool rebases =
      getRaisedFlags(source.getDefiningOp()) &&
      source.getType().getDimSize(attn::Channels) % Host::kRowAlignment == 0;
  if (!rebases && source.getType().getElementTypeBitWidth() != 16)
    return;
  // A rotation is in registers already, and FP8 takes less room than its
  // result.
  if (source.getDefiningOp<attn::RotateOp>())
    return;

  attn::BlocksAttr userBlocks =
      job.empty() ? op.getQueryBlocks() : getBlocks(job.front());
  job.insert(job.begin(), quantize);
  if (attn::ComputeScaleOp scale = getOwnScale(quantize);
      scale && fitsInTile(scale.getBlocks(), 1) &&
      scale.getBlocks() == userBlocks && isPrivate(scale))
    job.insert(job.begin(), scale);
  if (rebases) {
    job.insert(job.begin(), source.getDefiningOp());
    foldQuantizer(job, job.front()->getOperand(0), op);
  }
}

/// The ops that quantize Q, if the attention kernel can run them itself; that
/// saves writing Q to memory and reading it back. Otherwise none.
static Job getFoldableQuantizer(attn::FusedOp op, const Target &target) {
  if (op.getPageTable())
    return getDecodeQuantizer(op);
  Job job;
  if (!target.hasTensorMemory && !getGuard(op) &&
      HopperPlan::canQuantizeQueries(op))
    foldQuantizer(job, op.getQuery(), op);
  return job;
}

Stages::Stages(Block &body, const Target &target) {
  DenseMap<Operation *, Job> quantizers;
  DenseSet<Operation *> folded;
  for (attn::FusedOp op : body.getOps<attn::FusedOp>())
    folded.insert_range(quantizers[op] = getFoldableQuantizer(op, target));
  for (attn::FusedGradOp op : body.getOps<attn::FusedGradOp>())
    folded.insert_range(quantizers[op] = getGradientQuantizer(op));

  for (Operation &op : body) {
    if (auto fused = dyn_cast<attn::FusedOp>(op);
        fused && !fused.getPageTable())
      placeKernel(fused, quantizers[fused])
          .attentions.push_back({fused, {quantizers[fused]}});
    else if (isa<attn::AppendOp, attn::FusedGradOp, attn::FusedOp,
                 attn::MergeOp>(op))
      placeKernel(&op, quantizers.lookup(&op)).others.push_back(&op);
    else if (auto swizzle = dyn_cast<attn::SwizzleScalesOp>(op))
      place(swizzle, stageOf.at(swizzle.getScale().getDefiningOp()));
    else if (!isTileOp(&op))
      stored.insert_range(op.getOperands());
    else if (!folded.contains(&op))
      placeTileOp(&op);
  }
}

void Stages::findFeeds() {
  for (auto [before, stage] : llvm::zip(stages, llvm::drop_begin(stages)))
    if (before.attentions.empty() && stage.jobs.empty() &&
        !stage.attentions.empty() &&
        Feed::canRun(before.jobs, stage.attentions.front().first))
      stage.attentions.front().second.feed = std::exchange(before.jobs, {});
}

/// The first stage that can read `operand` from memory.
unsigned Stages::getStageAfter(Value operand) const {
  Operation *definition = operand.getDefiningOp();
  if (!definition || !isa<ShapedType>(operand.getType()))
    return 0;
  if (auto found = stageOf.find(definition); found != stageOf.end())
    return found->second + 1;
  // A view.
  return definition->getNumOperands() ? getStageAfter(definition->getOperand(0))
                                      : 0;
}

/// A guarded op waits for everything that may raise its flags.
unsigned Stages::getFirstStage(Operation *op) const {
  return flagsSettled.lookup(getGuard(op));
}

Stage &Stages::place(Operation *op, unsigned stage) {
  stageOf[op] = stage;
  stages.resize(std::max<size_t>(stages.size(), stage + 1));
  return stages[stage];
}

/// Centering again is cheaper than reading its result, which is f32.
void Stages::storeFor(Value operand, Operation *user) {
  auto center = operand.getDefiningOp<attn::CenterOp>();
  if (center && operand == user->getOperand(0) && isTileLocal(operand, user))
    stored.insert_range(center->getOperands());
  else
    stored.insert(operand);
}

void Stages::placeTileOp(Operation *op) {
  Values inputs = getInputs(op);
  unsigned stage = getFirstStage(op);
  for (Value input : inputs)
    stage = std::max(stage, getStageAfter(input) - isTileLocal(input, op));
  for (Value input : inputs)
    if (getStageAfter(input) <= stage)
      storeFor(input, op);

  SmallVector<Job> &jobs = place(op, stage).jobs;
  auto *job = llvm::find_if(
      jobs, [&](const Job &job) { return haveSameTiles(job.front(), op); });
  (job == jobs.end() ? jobs.emplace_back() : *job).push_back(op);
}

unsigned Stages::storeInputs(Operation *op, const Job &quantizer) {
  Values inputs = op->getOperands();
  for (Operation *step : quantizer)
    llvm::append_range(inputs, step->getOperands());
  llvm::erase_if(inputs, [&](Value input) {
    return llvm::is_contained(quantizer, input.getDefiningOp());
  });
  stored.insert_range(inputs);

  unsigned stage = getFirstStage(op);
  for (Value input : inputs)
    stage = std::max(stage, getStageAfter(input));
  return stage;
}

Stage &Stages::placeKernel(Operation *op, const Job &quantizer) {
  unsigned stage = storeInputs(op, quantizer);
  if (Attribute flags = getRaisedFlags(op))
    flagsSettled[flags] = stage + 1;
  // The fast op's results are final after its fallback.
  if (Operation *fast = getFastOp(op))
    stageOf[fast] = stage;
  return place(op, stage);
}

bool Stages::needsBuffer(Value result) const {
  if (result.getDefiningOp<attn::UnswizzleScalesOp>())
    return false;
  return stored.contains(result) ||
         isa<attn::FusedOp, attn::MergeOp>(result.getDefiningOp());
}
