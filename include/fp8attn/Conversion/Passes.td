//===- Passes.td - Conversion passes -----------------------*- tablegen -*-===//

#ifndef FP8ATTN_CONVERSION_PASSES_TD
#define FP8ATTN_CONVERSION_PASSES_TD

include "mlir/Pass/PassBase.td"

def AttnToTilePass : Pass<"attn-to-tile", "::mlir::ModuleOp"> {
  let summary = "Turn a function of attn ops into kernels and their launches";
  let description = [{
    The module must hold one function, made of `attn` ops other than
    `attn.sdpa`, float casts, constants, transposes and slices. It becomes a
    host function on memrefs, with the results as trailing arguments.

    Each `attn.fused` becomes a persistent, warp-specialised kernel. The other
    ops that are ready at the same time share one launch, which reads each
    tensor once and keeps intermediate values in registers. Transposes and
    slices become strides.
  }];
  let options = [
    Option<"target", "target", "std::string", "\"sm_90a\"",
           "The GPU architecture">,
    Option<"promote", "promote", "bool", "true",
           "Add each key tile's product into true f32. Without this, Hopper's "
           "13-bit accumulator shrinks long sums">,
    Option<"overlapQuantizer", "overlap-quantizer", "bool", "false",
           "On sm_90a, run the quantizer beside attention rather than before it">,
  ];
  let dependentDialects = [
    "::fp8attn::tile::TileDialect", "::mlir::arith::ArithDialect",
    "::mlir::gpu::GPUDialect", "::mlir::linalg::LinalgDialect",
    "::mlir::math::MathDialect", "::mlir::memref::MemRefDialect",
    "::mlir::NVVM::NVVMDialect", "::mlir::scf::SCFDialect"];
}

def TileToNVVMPass : Pass<"tile-to-nvvm", "::mlir::gpu::GPUModuleOp"> {
  let summary = "Lower distributed, allocated kernels to NVVM";
  let description = [{
    Roles become branches with `setmaxnreg`, rings become mbarriers, copies TMA
    transfers and products WGMMA. Upstream patterns lower the rest, so that only
    the LLVM and NVVM dialects remain.
  }];
  let dependentDialects = [
    "::mlir::arith::ArithDialect", "::mlir::cf::ControlFlowDialect",
    "::mlir::LLVM::LLVMDialect", "::mlir::NVVM::NVVMDialect",
    "::mlir::scf::SCFDialect", "::mlir::vector::VectorDialect"];
}

#endif // FP8ATTN_CONVERSION_PASSES_TD
