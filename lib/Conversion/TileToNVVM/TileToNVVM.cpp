//===- TileToNVVM.cpp - Distributed tile kernels to NVVM ------------------===//

#include "Patterns.h"

#include "fp8attn/Conversion/Passes.h"
#include "fp8attn/Target/Targets.h"

#include "mlir/Conversion/ArithToLLVM/ArithToLLVM.h"
#include "mlir/Conversion/ControlFlowToLLVM/ControlFlowToLLVM.h"
#include "mlir/Conversion/GPUToNVVM/GPUToNVVMPass.h"
#include "mlir/Conversion/LLVMCommon/Pattern.h"
#include "mlir/Conversion/MathToLLVM/MathToLLVM.h"
#include "mlir/Conversion/MemRefToLLVM/MemRefToLLVM.h"
#include "mlir/Conversion/SCFToControlFlow/SCFToControlFlow.h"
#include "mlir/Conversion/UBToLLVM/UBToLLVM.h"
#include "mlir/Conversion/VectorToLLVM/ConvertVectorToLLVM.h"
#include "mlir/Dialect/Arith/Transforms/Passes.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlow.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/SCF/Transforms/Patterns.h"

namespace fp8attn {
#define GEN_PASS_DEF_TILETONVVMPASS
#include "fp8attn/Conversion/Passes.h.inc"
} // namespace fp8attn

using namespace mlir;
using namespace fp8attn::tile;

/// The alignment is the one attribute of a parameter that survives upstream's
/// lowering of kernels, so it also marks the tensor maps.
static void alignTensorMaps(gpu::GPUFuncOp kernel) {
  for (auto [index, type] : llvm::enumerate(kernel.getArgumentTypes()))
    if (isa<TensorMapType>(type))
      kernel.setArgAttr(index, LLVM::LLVMDialect::getAlignAttrName(),
                        Builder(kernel).getI64IntegerAttr(64));
}

/// TMA reads a tensor map straight from the kernel's parameters.
static void passTensorMapsByValue(LLVM::LLVMFuncOp kernel) {
  Builder b(kernel);
  for (unsigned index : llvm::seq(kernel.getNumArguments())) {
    if (!kernel.getArgAttr(index, LLVM::LLVMDialect::getAlignAttrName()))
      continue;
    kernel.setArgAttr(
        index, LLVM::LLVMDialect::getByValAttrName(),
        TypeAttr::get(LLVM::LLVMArrayType::get(b.getI8Type(), 128)));
    kernel.setArgAttr(index, NVVM::NVVMDialect::getGridConstantAttrName(),
                      b.getUnitAttr());
  }
}

static LogicalResult lowerTileOps(gpu::GPUModuleOp module,
                                  const LLVMTypeConverter &llvmConverter) {
  MLIRContext *context = module.getContext();
  IRRewriter rewriter(context);
  OwnLanes lanes = allocateTensorMemory(rewriter, module);

  TypeConverter converter;
  converter.addConversion([](Type type) { return type; });
  converter.addConversion([](PendingType type) { return type.getValue(); });
  converter.addConversion([&](SlotType type) {
    return NVVMBuilder::getSlotStruct(
        NVVMBuilder::getPointerType(context, type.getInTensorMemory()));
  });
  converter.addConversion(
      [&](RingType) { return LLVM::LLVMPointerType::get(context); });
  converter.addConversion(
      [&](SignalType) { return LLVM::LLVMPointerType::get(context); });
  converter.addConversion(
      [&](TensorMapType) { return LLVM::LLVMPointerType::get(context); });

  ConversionTarget target(*context);
  target.markUnknownOpDynamicallyLegal([](Operation *) { return true; });
  target.addIllegalDialect<TileDialect>();
  target.addDynamicallyLegalOp<gpu::GPUFuncOp>([&](gpu::GPUFuncOp op) {
    return converter.isSignatureLegal(op.getFunctionType());
  });

  RewritePatternSet patterns(context);
  populateFunctionOpInterfaceTypeConversionPattern<gpu::GPUFuncOp>(patterns,
                                                                   converter);
  scf::populateSCFStructuralTypeConversionsAndLegality(converter, patterns,
                                                       target);
  populateSharedMemoryPatterns(converter, llvmConverter, patterns);
  populateSignalPatterns(converter, patterns);
  populateTensorMemoryPatterns(converter, lanes, patterns);
  populateWgmmaPatterns(converter, patterns);
  populateArithmeticPatterns(target, patterns);
  populateLaunchOrderPatterns(llvmConverter, patterns);
  return applyFullConversion(module, target, std::move(patterns));
}

namespace {
/// The NVPTX back end drops `llvm.prefetch`.
struct LowerMemRefPrefetch : ConvertOpToLLVMPattern<memref::PrefetchOp> {
  using ConvertOpToLLVMPattern::ConvertOpToLLVMPattern;

  LogicalResult
  matchAndRewrite(memref::PrefetchOp op, OpAdaptor adaptor,
                  ConversionPatternRewriter &rewriter) const override {
    Value pointer =
        getStridedElementPtr(rewriter, op.getLoc(), op.getMemRefType(),
                             adaptor.getMemref(), adaptor.getIndices());
    rewriter.replaceOpWithNewOp<NVVM::PrefetchOp>(
        op,
        rewriter.getAttr<NVVM::PrefetchCacheLevelAttr>(
            NVVM::PrefetchCacheLevel::L2),
        /*evictPriority=*/nullptr, pointer, /*predicate=*/nullptr);
    return success();
  }
};
} // namespace

static LogicalResult lowerUpstreamOps(gpu::GPUModuleOp module,
                                      const LLVMTypeConverter &converter) {
  RewritePatternSet patterns(module.getContext());
  populateSCFToControlFlowConversionPatterns(patterns);
  arith::populateCeilFloorDivExpandOpsPatterns(patterns);
  arith::populateArithToLLVMConversionPatterns(converter, patterns);
  cf::populateControlFlowToLLVMConversionPatterns(converter, patterns);
  populateMathToLLVMConversionPatterns(converter, patterns);
  populateFinalizeMemRefToLLVMConversionPatterns(converter, patterns);
  patterns.add<LowerMemRefPrefetch>(converter, /*benefit=*/2);
  ub::populateUBToLLVMConversionPatterns(converter, patterns);
  populateVectorToLLVMConversionPatterns(converter, patterns);
  // These include calls into libdevice, which the patterns above must beat.
  populateGpuToNVVMConversionPatterns(converter, patterns, /*benefit=*/0);

  ConversionTarget target(*module.getContext());
  target.addLegalDialect<LLVM::LLVMDialect, NVVM::NVVMDialect>();
  target.addLegalOp<gpu::GPUModuleOp, UnrealizedConversionCastOp>();
  return applyFullConversion(module, target, std::move(patterns));
}

/// Whether `op` declares tensor memory, or waits for what writes it.
static bool usesTensorMemory(Operation *op) {
  if (auto ring = dyn_cast<RingOp>(op))
    return ring.getType().getSlot().getInTensorMemory();
  if (auto scratch = dyn_cast<ScratchOp>(op))
    return scratch.getType().getInTensorMemory();
  if (isa<SignalOp, TensorSyncOp>(op))
    return true;
  if (auto publish = dyn_cast<PublishOp>(op))
    return publish.getAfterProducts();
  auto release = dyn_cast<ReleaseOp>(op);
  return release && release.getAfterProducts();
}

/// LLVM ends the process at an instruction that the target lacks.
static LogicalResult checkTarget(gpu::GPUModuleOp module,
                                 const fp8attn::Target &target) {
  WalkResult result = module.walk([&](Operation *op) -> WalkResult {
    if (usesTensorMemory(op) && !target.hasTensorMemory)
      return op->emitOpError() << "needs tensor memory, which "
                               << StringRef(target.name) << " lacks";
    if (isa<MmaOp>(op) && target.hasTensorMemory)
      return op->emitOpError()
             << "needs WGMMA, which " << StringRef(target.name)
             << " lacks; run --tile-use-tensor-memory first";
    return WalkResult::advance();
  });
  return failure(result.wasInterrupted());
}

/// Reports what an earlier pass should have done.
static LogicalResult checkPrepared(gpu::GPUModuleOp module) {
  WalkResult result = module.walk([](Operation *op) -> WalkResult {
    if (llvm::any_of(op->getResultTypes(), isTile))
      return op->emitOpError(
          "has a register tile; run --tile-distribute first");
    auto ring = dyn_cast<RingOp>(op);
    auto scratch = dyn_cast<ScratchOp>(op);
    auto signal = dyn_cast<SignalOp>(op);
    if ((signal && !signal.getBarriers()) ||
        (ring &&
         !(ring.getOffset() && ring.getBarriers() && ring.getReaders())) ||
        (scratch && !scratch.getOffset()) ||
        (usesTensorMemory(op) &&
         !TensorMemoryUse::of(op->getParentOfType<gpu::GPUFuncOp>())))
      return op->emitOpError("has no address; run --tile-allocate first");
    return WalkResult::advance();
  });
  return failure(result.wasInterrupted());
}

namespace {
struct TileToNVVMPass : fp8attn::impl::TileToNVVMPassBase<TileToNVVMPass> {
  void runOnOperation() override {
    gpu::GPUModuleOp module = getOperation();
    if (failed(checkPrepared(module)))
      return signalPassFailure();
    if (ArrayAttr chips = module.getTargetsAttr())
      for (Attribute chip : chips)
        if (auto nvvm = dyn_cast<NVVM::NVVMTargetAttr>(chip))
          if (const auto *target = fp8attn::Target::find(nvvm.getChip());
              target && failed(checkTarget(module, *target)))
            return signalPassFailure();

    IRRewriter rewriter(&getContext());
    rewriter.setInsertionPointToStart(module.getBody());
    LLVM::GlobalOp::create(
        rewriter, module.getLoc(),
        LLVM::LLVMArrayType::get(rewriter.getI8Type(), 0), /*isConstant=*/false,
        LLVM::Linkage::External, kSharedMemoryName, /*value=*/nullptr,
        SlotType::kAlignment,
        static_cast<unsigned>(NVVM::NVVMMemorySpace::Shared));
    module.walk(alignTensorMaps);
    module.walk([&](RolesOp roles) { lowerRoles(rewriter, roles); });

    LLVMTypeConverter converter(&getContext());
    configureGpuToNVVMTypeConverter(converter);
    if (failed(lowerTileOps(module, converter)) ||
        failed(lowerUpstreamOps(module, converter)))
      return signalPassFailure();
    module.walk(passTensorMapsByValue);
  }
};
} // namespace
