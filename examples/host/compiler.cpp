// A host compiler, from tensors to LLVM IR for the CPU. Attention goes to the
// GPU through two calls: registerAll and buildAttnEmbedPipeline.

#include "fp8attn/Embed.h"

#include "mlir/IR/BuiltinOps.h"
#include "mlir/InitAllDialects.h"
#include "mlir/InitAllExtensions.h"
#include "mlir/InitAllPasses.h"
#include "mlir/Parser/Parser.h"
#include "mlir/Pass/PassManager.h"
#include "mlir/Pass/PassRegistry.h"
#include "mlir/Target/LLVMIR/Dialect/Builtin/BuiltinToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Dialect/LLVMIR/LLVMToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Export.h"
#include "llvm/IR/Module.h"
#include "llvm/Support/SourceMgr.h"

constexpr llvm::StringLiteral kOwnPasses =
    "convert-elementwise-to-linalg,"
    "one-shot-bufferize{bufferize-function-boundaries},"
    "buffer-deallocation-pipeline,convert-bufferization-to-memref,"
    "convert-linalg-to-loops,expand-strided-metadata,lower-affine,"
    "convert-scf-to-cf,convert-to-llvm,reconcile-unrealized-casts";

int main(int argc, char **argv) {
  if (argc != 2) {
    llvm::errs() << "usage: compiler FILE.mlir > FILE.ll\n";
    return 2;
  }
  mlir::DialectRegistry registry;
  mlir::registerAllDialects(registry);
  mlir::registerAllExtensions(registry);
  mlir::registerBuiltinDialectTranslation(registry);
  mlir::registerLLVMDialectTranslation(registry);
  mlir::registerAllPasses();
  fp8attn::registerAll(registry);

  mlir::MLIRContext context(registry);
  llvm::SourceMgr sources;
  mlir::SourceMgrDiagnosticHandler diagnostics(sources, &context);
  auto module =
      mlir::parseSourceFile<mlir::ModuleOp>(argv[1], sources, &context);

  mlir::PassManager passes(&context);
  fp8attn::AttnEmbedOptions options;
  options.target = "sm_90a,sm_100a";
  fp8attn::buildAttnEmbedPipeline(passes, options);
  if (!module || failed(mlir::parsePassPipeline(kOwnPasses, passes)) ||
      failed(passes.run(*module)))
    return 1;

  llvm::LLVMContext llvmContext;
  auto translated = mlir::translateModuleToLLVMIR(*module, llvmContext);
  if (!translated)
    return 1;
  llvm::outs() << *translated;
  return 0;
}
