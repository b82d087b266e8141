//===- Explain.cpp - From a translated graph to its attentions ------------===//

#include "fp8attn/Capture/Graph.h"
#include "fp8attn/Compiler/Compiler.h"
#include "fp8attn/Compiler/Source.h"
#include "fp8attn/Pipelines.h"
#include "fp8attn/Target/Targets.h"

#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Pass/PassManager.h"

using namespace mlir;
using namespace fp8attn;

static FailureOr<std::string> explainGraph(Source &source,
                                           const Fp8attnExplainOptions &given) {
  MLIRContext &context = source.getContext();
  context.allowUnregisteredDialects();
  context
      .loadDialect<arith::ArithDialect, attn::AttnDialect, math::MathDialect>();

  AttnToNVVMOptions pipeline;
  if (given.target)
    pipeline.target = given.target;
  if (!Target::find(pipeline.target))
    return emitError(source.getLocation(), "unknown target '")
           << pipeline.target.getValue() << "'; the targets are "
           << Target::describeAll();
  auto lower = [&](ModuleOp module) {
    PassManager passes(&context);
    buildProgramPipeline(passes, pipeline);
    return passes.run(module);
  };
  capture::ExplainOptions options = {.lower = lower};
  if (given.recipe && !(options.recipe = attn::symbolizeRecipe(given.recipe)))
    return emitError(source.getLocation(), "unknown recipe '")
           << given.recipe << "'";
  if (given.readConstant)
    options.readConstant = [&](StringRef name) {
      size_t size = 0;
      const void *data =
          given.readConstant(given.userData, name.str().c_str(), &size);
      return ArrayRef(static_cast<const char *>(data), data ? size : 0);
    };

  OwningOpRef<ModuleOp> module = source.parse();
  func::FuncOp graph = module ? getEntryPoint(*module) : nullptr;
  if (!graph)
    return failure();
  if (!graph.getBody().hasOneBlock())
    return emitError(graph.getLoc(), "expected a function of one block");
  std::string text;
  llvm::raw_string_ostream(text) << llvm::json::Value(
      llvm::json::Object{{"attentions", capture::explain(graph, options)}});
  return text;
}

Compilation fp8attn::explain(std::string_view graph,
                             const Fp8attnExplainOptions &options) {
  Compilation result;
  llvm::raw_string_ostream diagnostics(result.diagnostics);
  Source source(graph, "<graph>", diagnostics);
  if (FailureOr<std::string> rows = explainGraph(source, options);
      succeeded(rows))
    result.output = std::move(*rows);
  return result;
}
