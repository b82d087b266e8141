//===- Check.cpp - Comparing results with the float64 evaluator -----------===//

#include "Check.h"

#include "fp8attn/Capture/Passes.h"
#include "fp8attn/Compiler/Source.h"
#include "fp8attn/Dialect/Attn/Transforms/Passes.h"
#include "mlir/Pass/PassManager.h"

using namespace mlir;
using namespace fp8attn;
using namespace fp8attn::tools;

FailureOr<std::vector<Array>>
tools::computeReference(ModuleOp module, ArrayRef<Array> arguments) {
  PassManager passes(module.getContext());
  passes.addPass(capture::createAttnCapturePass({.onlyFusible = true}));
  passes.addPass(attn::createAttnInsertQuantizersPass());
  if (failed(passes.run(module)))
    return failure();
  return attn::evaluate(getEntryPoint(module), arguments);
}

Difference tools::compare(const Array &actual, const Array &reference) {
  if (actual.shape != reference.shape)
    return {INFINITY, 0};
  double error = 0, dot = 0, actualNorm = 0, referenceNorm = 0;
  for (auto [x, y] : llvm::zip_equal(actual.values, reference.values)) {
    if (!std::isfinite(x) || !std::isfinite(y)) {
      if (x == y || (std::isnan(x) && std::isnan(y)))
        continue;
      return {INFINITY, 0};
    }
    error += (x - y) * (x - y);
    dot += x * y;
    actualNorm += x * x;
    referenceNorm += y * y;
  }
  if (error == 0)
    return {0, 1};
  return {std::sqrt(error / referenceNorm),
          dot == 0 ? 0 : dot / std::sqrt(actualNorm * referenceNorm)};
}
