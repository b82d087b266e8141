//===- AttnToTile.cpp - A function of attn ops to kernels and launches ----===//

#include "Attention.h"
#include "Backward.h"
#include "BlackwellForward.h"
#include "BlockScaledBackward.h"
#include "Decode.h"
#include "DecodePlan.h"
#include "GradientOperands.h"
#include "HopperForward.h"
#include "Rebase.h"
#include "RowKernels.h"
#include "Stages.h"
#include "TileProgram.h"

#include "fp8attn/Conversion/Passes.h"

#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Transforms/RegionUtils.h"

namespace fp8attn {
#define GEN_PASS_DEF_ATTNTOTILEPASS
#include "fp8attn/Conversion/Passes.h.inc"
} // namespace fp8attn

using namespace mlir;
using namespace fp8attn;

//===----------------------------------------------------------------------===//
// What can be lowered
//===----------------------------------------------------------------------===//

static FailureOr<func::FuncOp> getOnlyFunction(ModuleOp module) {
  auto ops = module.getOps();
  auto function = llvm::hasSingleElement(ops)
                      ? dyn_cast<func::FuncOp>(*ops.begin())
                      : nullptr;
  if (!function || !function.getBody().hasOneBlock())
    return emitError(module.getLoc())
           << "expected a module that holds one function of one block, and "
              "nothing else";
  return function;
}

static LogicalResult checkSignature(func::FuncOp function) {
  FunctionType type = function.getFunctionType();
  for (Type operand :
       llvm::concat<const Type>(type.getInputs(), type.getResults())) {
    auto tensor = dyn_cast<RankedTensorType>(operand);
    if (!tensor || tensor.getEncoding() ||
        !tensor.getElementType().isIntOrFloat())
      return emitError(function.getLoc())
             << "arguments and results must be ranked tensors of numbers, got "
             << operand;
  }

  DenseSet<Value> computed;
  for (OpOperand &returned :
       function.front().getTerminator()->getOpOperands()) {
    Value value = returned.get();
    while (auto view = value.getDefiningOp<linalg::TransposeOp>())
      value = view.getInput();
    if (!value.getDefiningOp() || Host::isHostOp(value.getDefiningOp()) ||
        !computed.insert(value).second)
      return emitError(returned.getOwner()->getLoc())
             << "result " << returned.getOperandNumber()
             << " must be computed in the function and returned once, as it is "
                "or transposed";
  }
  return success();
}

static LogicalResult checkChannels(Operation *op, Value tensor,
                                   int64_t most = kMaxChannels) {
  int64_t channels =
      cast<ShapedType>(tensor.getType()).getDimSize(attn::Channels);
  if (channels < 1 || channels > most || channels % kChannelRun)
    return emitError(op->getLoc())
           << op->getName()
           << " needs a static head size that is a multiple of " << kChannelRun
           << ", up to " << most << ", got " << tensor.getType();
  return success();
}

/// A swizzle has no kernel: it is part of the op that writes the scales.
static LogicalResult checkSwizzle(attn::SwizzleScalesOp op) {
  auto source = op.getScale().getDefiningOp<attn::ComputeScaleOp>();
  if (source && source.getBlocks() == op.getBlocks())
    return success();
  return emitError(op.getLoc())
         << "attn.swizzle_scales must take the result of an attn.compute_scale "
            "with the same blocks";
}

/// Likewise, its inverse is part of the ops that read them.
static LogicalResult checkUnswizzle(attn::UnswizzleScalesOp op) {
  for (Operation *user : op->getUsers()) {
    auto fused = dyn_cast<attn::AttentionOpInterface>(user);
    if (fused ? llvm::is_contained(fused.getScoreInputs(), op.getScale())
              : !isa<attn::DequantizeOp, attn::QuantizeOp>(user))
      return emitError(op.getLoc())
             << "the result of attn.unswizzle_scales can only be the scale of "
                "an attn op, but "
             << user->getName() << " uses it otherwise";
  }
  return success();
}

/// The kernel for paged caches takes wider queries, also to quantize them.
static bool isRunByDecode(Operation *op) {
  return llvm::any_of(op->getUsers(), [&](Operation *user) {
    auto fused = dyn_cast<attn::FusedOp>(user);
    return fused && fused.getPageTable() &&
           llvm::is_contained(getDecodeQuantizer(fused), op);
  });
}

/// A split has no kernel: the attention that uses it chooses the parts.
static LogicalResult checkSplit(attn::SplitKeysOp op) {
  if (llvm::any_of(op->getUsers(), llvm::IsaPred<attn::FusedOp>))
    return success();
  return emitError(op.getLoc())
         << "attn.split_keys must give the parts of an attn.fused";
}

static LogicalResult checkOp(Operation *op) {
  if (auto split = dyn_cast<attn::SplitKeysOp>(op))
    return checkSplit(split);
  if (isa<attn::AppendOp, attn::MergeOp>(op))
    return checkChannels(op, op->getResult(0), DecodePlan::kMaxKeyChannels);
  if (auto fused = dyn_cast<attn::FusedOp>(op); fused && fused.getPageTable())
    return failure(failed(checkChannels(op, fused.getQuery(),
                                        DecodePlan::kMaxKeyChannels)) ||
                   failed(checkChannels(op, fused.getOutput(),
                                        DecodePlan::kMaxValueChannels)) ||
                   failed(checkDecode(fused)));
  if (auto swizzle = dyn_cast<attn::SwizzleScalesOp>(op))
    return checkSwizzle(swizzle);
  if (auto unswizzle = dyn_cast<attn::UnswizzleScalesOp>(op))
    return checkUnswizzle(unswizzle);
  if (isa<attn::SdpaOp, attn::SdpaGradOp>(op))
    return emitError(op->getLoc())
           << op->getName()
           << " has no kernel: it must fuse first, and --attn-fuse "
              "says why it does not";
  if (isTileOp(op))
    return isRunByDecode(op) ? success() : checkChannels(op, op->getOperand(0));
  if (auto fused = dyn_cast<attn::AttentionOpInterface>(op))
    return success(succeeded(checkChannels(op, fused.getQuery())) &&
                   succeeded(checkChannels(op, fused.getOutput())));
  if (!Host::isHostOp(op))
    return emitError(op->getLoc())
           << op->getName()
           << " has no kernel: the function may hold attn ops, float casts of "
              "rank-4 tensors, constants, transposes and slices";
  for (OpOperand &use : op->getUses())
    if (isa<tensor::EmptyOp>(op) && !isa<tensor::DimOp>(use.getOwner())) {
      auto user = dyn_cast<DestinationStyleOpInterface>(use.getOwner());
      if (!user || !user.isDpsInit(&use))
        return emitError(op->getLoc()) << "an empty tensor is read";
    }
  return success();
}

//===----------------------------------------------------------------------===//
// The operands that the kernels take
//===----------------------------------------------------------------------===//

/// FP8 WGMMA cannot transpose.
static void packValue(OpBuilder &builder, attn::FusedOp op) {
  builder.setInsertionPoint(op);
  if (!op.hasPackedValue())
    op.getValueMutable().assign(attn::PackOp::create(
        builder, op.getLoc(), op.getValue(), op.getBounds(attn::Role::Value)));
}

/// TMA needs rows of a multiple of 16 bytes, which a copy into the workspace
/// has.
template <typename Op>
static void alignRows(OpBuilder &builder, Op op) {
  builder.setInsertionPoint(op);
  for (OpOperand *operand :
       {&op.getQueryMutable(), &op.getKeyMutable(), &op.getValueMutable()}) {
    Value data = operand->get();
    int64_t bytes = cast<ShapedType>(data.getType()).getShape().back();
    if (bytes % Host::kRowAlignment == 0 ||
        (data.hasOneUse() && data.getDefiningOp<attn::QuantizeOp>()))
      continue;
    operand->set(
        linalg::CopyOp::create(builder, op.getLoc(), data, data).getResult(0));
  }
}

/// See `getSeparateAmax`.
static void separateAmax(OpBuilder &builder, attn::ComputeScaleOp op) {
  if (fitsInTile(op.getBlocks(), attn::kPackedKeys))
    return;
  builder.setInsertionPoint(op);
  attn::AmaxOp::create(builder, op.getLoc(),
                       op.getType().clone(builder.getF32Type()), op.getInput(),
                       op.getBlocks(), op.getLengths(), op.getOffsets());
}

/// Packing forgets how many tokens V has.
static void checkValueSizes(Host &host, attn::FusedOp op) {
  auto pack = op.getValue().getDefiningOp<attn::PackOp>();
  if (!pack)
    return;
  Values sizes = host.getSizes(op.getKey());
  sizes[attn::Channels] = host.getSizes(pack.getInput())[attn::Channels];
  host.requireSizes(pack.getInput(), "the value", sizes);
}

/// A cache is read as it is.
static SmallVector<attn::FusedOp> getDenseAttentions(Block &body) {
  return llvm::filter_to_vector(
      body.getOps<attn::FusedOp>(),
      [](attn::FusedOp op) { return !op.getPageTable(); });
}

static void launchOthers(Host &host, const Target &chip,
                         ArrayRef<Operation *> ops) {
  SmallVector<attn::AppendOp> appends;
  for (Operation *op : ops) {
    host.builder().setLoc(op->getLoc());
    if (auto append = dyn_cast<attn::AppendOp>(op))
      appends.push_back(append);
    else if (auto merge = dyn_cast<attn::MergeOp>(op))
      launchMerge(host, merge);
    else if (auto gradient = dyn_cast<attn::FusedGradOp>(op))
      (getGuard(op) ? launchBlockScaledBackward : launchBackward)(host,
                                                                  gradient);
    else
      launchDecode(host, cast<attn::FusedOp>(op), chip);
  }
  if (!appends.empty())
    launchAppends(host, appends);
}

namespace {
struct AttnToTilePass : fp8attn::impl::AttnToTilePassBase<AttnToTilePass> {
  using Base::Base;

  void runOnOperation() override {
    if (failed(convert(getOperation())))
      signalPassFailure();
  }

  LogicalResult convert(ModuleOp module) {
    const Target *chip = Target::find(target);
    if (!chip)
      return emitError(module.getLoc())
             << "unsupported target '" << target << "'; there are "
             << Target::describeAll();
    FailureOr<func::FuncOp> function = getOnlyFunction(module);
    if (failed(function))
      return failure();
    IRRewriter rewriter(&getContext());
    (void)runRegionDCE(rewriter, function->getBody());
    Block &body = function->front();
    if (failed(checkSignature(*function)))
      return failure();
    for (Operation &op : body.without_terminator()) {
      if (failed(checkOp(&op)))
        return failure();
      // Rebasing marks ops, and must not meet marks of the input's.
      op.setDiscardableAttrs(ArrayRef<NamedAttribute>());
    }

    for (attn::FusedOp op : getDenseAttentions(body)) {
      if (!chip->transposesFP8)
        packValue(rewriter, op);
      if (!chip->scalesBlocks && failed(rebaseMXOperands(rewriter, op)))
        return failure();
    }
    for (attn::FusedOp op : getDenseAttentions(body))
      alignRows(rewriter, op);
    for (auto op : llvm::to_vector(body.getOps<attn::FusedGradOp>()))
      prepareOperands(op);
    for (attn::FusedGradOp op : body.getOps<attn::FusedGradOp>())
      alignRows(rewriter, op);
    for (attn::ComputeScaleOp op : body.getOps<attn::ComputeScaleOp>())
      separateAmax(rewriter, op);
    Stages stages(body, *chip);
    if (overlapQuantizer && !chip->hasTensorMemory)
      stages.findFeeds();

    rewriter.setInsertionPointToStart(module.getBody());
    module->setAttr(gpu::GPUDialect::getContainerModuleAttrName(),
                    rewriter.getUnitAttr());
    auto kernels = gpu::GPUModuleOp::create(
        rewriter, module.getLoc(), (function->getName() + "_kernels").str(),
        ArrayRef<Attribute>{NVVM::NVVMTargetAttr::get(
            &getContext(), /*optLevel=*/3, "nvptx64-nvidia-cuda", target,
            "+ptx88")});
    Host host(*function, kernels);
    for (Operation &op : body.without_terminator()) {
      host.builder().setLoc(op.getLoc());
      if (Host::isHostOp(&op)) {
        if (failed(host.translate(&op)))
          return failure();
        continue;
      }
      if (auto fused = dyn_cast<attn::FusedOp>(op);
          fused && fused.getPageTable()) {
        inferDecodeSizes(host, fused, *chip);
      } else if (fused) {
        checkValueSizes(host, fused);
        Attention::inferSizes(host, fused);
      } else if (auto gradient = dyn_cast<attn::FusedGradOp>(op)) {
        inferGradientSizes(host, gradient);
      } else if (auto swizzle = dyn_cast<attn::SwizzleScalesOp>(op)) {
        inferSwizzleSizes(host, swizzle);
      } else if (auto unswizzle = dyn_cast<attn::UnswizzleScalesOp>(op)) {
        inferSwizzleSizes(host, unswizzle);
      } else if (auto split = dyn_cast<attn::SplitKeysOp>(op)) {
        host.setSizes(split, {host.getSizes(split.getLengths()).front(),
                              host.builder().index(2)});
      } else if (auto merge = dyn_cast<attn::MergeOp>(op)) {
        inferRowSizes(host, merge);
      } else if (auto append = dyn_cast<attn::AppendOp>(op)) {
        inferRowSizes(host, append);
      } else {
        inferSizes(host, &op);
      }
      if (auto attention = dyn_cast<attn::AttentionOpInterface>(op);
          attention && getRaisedFlags(attention))
        allocateFlags(host, attention);
      if (Operation *fast = getFastOp(&op))
        for (auto [result, first] :
             llvm::zip_equal(op.getResults(), fast->getResults()))
          host.share(result, first);
      for (Value result : op.getResults())
        if (stages.needsBuffer(result))
          host.allocate(result);
      if (auto amax = dyn_cast<attn::AmaxOp>(op);
          amax && !fitsInTile(amax.getBlocks(), attn::kPackedKeys))
        host.zero(host.getBuffer(amax));
    }

    for (const Stage &stage : stages) {
      if (!stage.jobs.empty())
        launchQuantizeKernel(host, stage.jobs);
      for (const auto &[op, jobs] : stage.attentions)
        if (chip->hasTensorMemory)
          launchBlackwellForward(host, op);
        else
          launchHopperForward(host, op, jobs,
                              {.target = target, .promote = promote});
      launchOthers(host, *chip, stage.others);
    }
    host.finish();
    return success();
  }
};
} // namespace
