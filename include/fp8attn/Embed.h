//===- Embed.h - fp8attn inside a host compiler -----------------*- C++ -*-===//
//
// See docs/embedding.md.
//
//===----------------------------------------------------------------------===//

#ifndef FP8ATTN_EMBED_H
#define FP8ATTN_EMBED_H

#include "fp8attn/Pipelines.h"

namespace mlir {
class DialectRegistry;
} // namespace mlir

namespace fp8attn {

/// Adds fp8attn's dialects to `registry`, and registers its passes and
/// pipelines for use by name. It may be called more than once.
void registerAll(mlir::DialectRegistry &registry);

struct AttnEmbedOptions : mlir::PassPipelineOptions<AttnEmbedOptions> {
  Option<std::string> target{
      *this, "target",
      llvm::cl::desc("The GPU architectures, separated by commas"),
      llvm::cl::init("sm_90a")};
  Option<std::string> pipelineOptions{
      *this, "options", llvm::cl::desc("More options of --attn-to-nvvm")};
  Option<std::string> ptxas{*this, "ptxas",
                            llvm::cl::desc("The assembler to use")};
  Option<std::string> cache{
      *this, "cache",
      llvm::cl::desc("A directory that keeps artifacts between runs")};
  Option<bool> requireFused{
      *this, "require-fused",
      llvm::cl::desc("Make an attention that does not fuse an error"),
      llvm::cl::init(true)};
};

/// `--attn-embed`: replaces each attention with a call of its compiled kernels
/// through the runtime, and the other attn ops with upstream dialects. It
/// changes nothing else in the module.
void buildAttnEmbedPipeline(mlir::OpPassManager &pm,
                            const AttnEmbedOptions &options);

} // namespace fp8attn

#endif // FP8ATTN_EMBED_H
