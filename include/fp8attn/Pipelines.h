//===- Pipelines.h - From attn ops to NVVM ----------------------*- C++ -*-===//

#ifndef FP8ATTN_PIPELINES_H
#define FP8ATTN_PIPELINES_H

#include "mlir/Pass/PassOptions.h"

namespace mlir {
class OpPassManager;
} // namespace mlir

namespace fp8attn {

struct AttnToNVVMOptions : mlir::PassPipelineOptions<AttnToNVVMOptions> {
  Option<std::string> target{*this, "target",
                             llvm::cl::desc("The GPU architecture"),
                             llvm::cl::init("sm_90a")};
  Option<bool> promote{
      *this, "promote",
      llvm::cl::desc("Add each key tile's product into true f32"),
      llvm::cl::init(true)};
  Option<bool> overlapQuantizer{
      *this, "overlap-quantizer",
      llvm::cl::desc(
          "Run the quantizer beside attention rather than before it"),
      llvm::cl::init(false)};
  Option<bool> splitKeys{
      *this, "split-keys",
      llvm::cl::desc("Let several blocks share the keys of a paged sequence"),
      llvm::cl::init(true)};
};

/// Inserts the quantizers that recipes ask for, and fuses.
void buildFusionPipeline(mlir::OpPassManager &pm, bool requireFused);

/// Fuses, and lowers a program, which is a module of one function, to a
/// `gpu.module` of NVVM kernels and a host function that launches them. An
/// `attn.sdpa` that does not fuse is an error.
void buildProgramPipeline(mlir::OpPassManager &pm,
                          const AttnToNVVMOptions &options);

/// The same for each attention of any module, which is outlined into a program
/// first. A module that is a program as a whole is lowered in place.
void buildAttnToNVVMPipeline(mlir::OpPassManager &pm,
                             const AttnToNVVMOptions &options);

/// Registers the last as `attn-to-nvvm`.
void registerPipelines();

} // namespace fp8attn

#endif // FP8ATTN_PIPELINES_H
