//===- Pipelines.cpp - From attn ops to NVVM ------------------------------===//

#include "fp8attn/Pipelines.h"

#include "fp8attn/Capture/Passes.h"
#include "fp8attn/Conversion/Passes.h"
#include "fp8attn/Dialect/Attn/Transforms/Passes.h"
#include "fp8attn/Dialect/Tile/Transforms/Passes.h"
#include "fp8attn/Embed/Passes.h"
#include "fp8attn/Target/Targets.h"

#include "mlir/Conversion/ReconcileUnrealizedCasts/ReconcileUnrealizedCasts.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Pass/PassManager.h"
#include "mlir/Pass/PassRegistry.h"
#include "mlir/Transforms/Passes.h"

using namespace mlir;

void fp8attn::buildFusionPipeline(OpPassManager &pm, bool requireFused) {
  // An attention that is not captured is still the host's to compile.
  pm.addPass(capture::createAttnCapturePass({.onlyFusible = true}));
  pm.addPass(attn::createAttnInsertQuantizersPass());
  pm.addPass(attn::createAttnFusePass({.requireFused = requireFused}));
}

void fp8attn::buildProgramPipeline(OpPassManager &pm,
                                   const AttnToNVVMOptions &options) {
  buildFusionPipeline(pm, /*requireFused=*/true);
  pm.addPass(createCSEPass());
  if (options.splitKeys)
    pm.addPass(attn::createAttnSplitKeysPass());
  pm.addPass(
      createAttnToTilePass({.target = options.target,
                            .promote = options.promote,
                            .overlapQuantizer = options.overlapQuantizer}));
  pm.addPass(createCSEPass());
  if (const Target *target = Target::find(options.target);
      target && target->hasTensorMemory)
    pm.addNestedPass<gpu::GPUModuleOp>(tile::createTileUseTensorMemoryPass());
  pm.addNestedPass<gpu::GPUModuleOp>(tile::createTileDistributePass());
  pm.addPass(tile::createTileAllocatePass());
  OpPassManager &kernels = pm.nest<gpu::GPUModuleOp>();
  kernels.addPass(createTileToNVVMPass());
  kernels.addPass(createReconcileUnrealizedCastsPass());
}

void fp8attn::buildAttnToNVVMPipeline(OpPassManager &pm,
                                      const AttnToNVVMOptions &options) {
  buildFusionPipeline(pm, /*requireFused=*/true);
  pm.addPass(createAttnOutlinePass({.keepProgram = true}));
  OpPassManager lowering(ModuleOp::getOperationName());
  buildProgramPipeline(lowering, options);
  pm.addPass(createAttnOnProgramsPass({.pipelines = {lowering}}));
}

void fp8attn::registerPipelines() {
  PassPipelineRegistration<AttnToNVVMOptions>(
      "attn-to-nvvm", "Fuse attention, and lower it to NVVM kernels",
      buildAttnToNVVMPipeline);
}
