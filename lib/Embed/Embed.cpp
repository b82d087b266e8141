//===- Embed.cpp - fp8attn inside a host compiler -------------------------===//

#include "fp8attn/Embed.h"

#include "fp8attn/Dialect/Attn/Transforms/Passes.h"
#include "fp8attn/Embed/Passes.h"
#include "fp8attn/InitAll.h"

#include "mlir/Dialect/Bufferization/IR/Bufferization.h"

#include <mutex>

using namespace mlir;
using namespace fp8attn;

void fp8attn::buildAttnEmbedPipeline(OpPassManager &pm,
                                     const AttnEmbedOptions &options) {
  buildFusionPipeline(pm, options.requireFused);
  pm.addPass(createAttnOutlinePass());
  pm.addPass(createAttnLinkPass({.target = options.target,
                                 .pipelineOptions = options.pipelineOptions,
                                 .ptxas = options.ptxas,
                                 .cache = options.cache}));
  pm.addPass(attn::createAttnDecomposePass());
}

void fp8attn::registerAll(DialectRegistry &registry) {
  registerAllDialects(registry);
  // What --attn-link leaves must parse.
  registry.insert<bufferization::BufferizationDialect>();
  static std::once_flag registered;
  std::call_once(registered, [] {
    registerAllPasses();
    registerEmbedPasses();
    PassPipelineRegistration<AttnEmbedOptions>(
        "attn-embed", "Fuse and compile attention, and call it from the host",
        buildAttnEmbedPipeline);
  });
}
