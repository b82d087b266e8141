//===- InitAll.cpp - Registration of dialects and passes ------------------===//

#include "fp8attn/InitAll.h"

#include "fp8attn/Capture/Passes.h"
#include "fp8attn/Conversion/Passes.h"
#include "fp8attn/Dialect/Attn/IR/Attn.h"
#include "fp8attn/Dialect/Attn/Transforms/Passes.h"
#include "fp8attn/Dialect/Tile/IR/Tile.h"
#include "fp8attn/Dialect/Tile/Transforms/Passes.h"
#include "fp8attn/Pipelines.h"
#include "mlir/Conversion/ReconcileUnrealizedCasts/ReconcileUnrealizedCasts.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlow.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Transforms/Passes.h"

using namespace mlir;

void fp8attn::registerAllDialects(DialectRegistry &registry) {
  registry.insert<attn::AttnDialect, tile::TileDialect, gpu::GPUDialect,
                  memref::MemRefDialect, LLVM::LLVMDialect, NVVM::NVVMDialect,
                  scf::SCFDialect, vector::VectorDialect, arith::ArithDialect,
                  func::FuncDialect, linalg::LinalgDialect, math::MathDialect,
                  tensor::TensorDialect, cf::ControlFlowDialect>();
}

void fp8attn::registerAllPasses() {
  attn::registerAttnPasses();
  capture::registerCapturePasses();
  tile::registerTilePasses();
  registerConversionPasses();
  registerPipelines();
  registerCanonicalizerPass();
  registerCSEPass();
  registerPass(createReconcileUnrealizedCastsPass);
}
