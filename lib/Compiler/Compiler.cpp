//===- Compiler.cpp - From MLIR text to an artifact -----------------------===//

#include "fp8attn/Compiler/Compiler.h"

#include "Cache.h"
#include "Limits.h"
#include "fp8attn/Compiler/Source.h"
#include "fp8attn/Pipelines.h"
#include "fp8attn/Target/DeviceCode.h"
#include "fp8attn/Target/LaunchPlan.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/Pass/PassManager.h"

using namespace mlir;
using namespace fp8attn;

namespace {

class Compiler {
public:
  Compiler(StringRef text, const CompileOptions &options)
      : text(text), options(options), diagnostics(result.diagnostics),
        source(text, options.sourceName, diagnostics) {
    DialectRegistry registry;
    registerPTXTranslation(registry);
    source.getContext().appendDialectRegistry(registry);
  }

  Compilation run();

private:
  LogicalResult checkOptions();
  std::optional<CacheEntry> openCache();
  void warnAboutCache(llvm::Error error);
  FailureOr<std::string> build();
  LogicalResult runPipeline(ModuleOp module, StringRef target);
  FailureOr<gpu::GPUModuleOp> lower(ModuleOp module, StringRef target);

  StringRef text;
  const CompileOptions &options;
  Compilation result;
  llvm::raw_string_ostream diagnostics;
  Source source;
  SmallVector<StringRef> targets;
  std::string ptxas;
};

} // namespace

LogicalResult Compiler::checkOptions() {
  Location location = source.getLocation();
  StringRef(options.target).split(targets, ',', -1, /*KeepEmpty=*/false);
  if (targets.empty())
    return emitError(location, "no target was given, such as sm_90a");
  if (targets.size() > 1 && options.emit != FP8ATTN_EMIT_ARTIFACT)
    return emitError(location, "only an artifact can hold several targets");
  if (options.emit == FP8ATTN_EMIT_NVVM || options.emit == FP8ATTN_EMIT_PTX)
    return success();
  ptxas = findPtxas(options.ptxas, location).value_or("");
  return success(!ptxas.empty());
}

void Compiler::warnAboutCache(llvm::Error error) {
  if (error)
    emitWarning(source.getLocation(), "cannot use the cache: ")
        << toString(std::move(error));
}

std::optional<CacheEntry> Compiler::openCache() {
  if (options.cacheDirectory.empty() || options.emit != FP8ATTN_EMIT_ARTIFACT)
    return std::nullopt;
  std::optional<CacheEntry> entry;
  warnAboutCache(CacheEntry::open(text, options, ptxas).moveInto(entry));
  return entry;
}

Compilation Compiler::run() {
  if (failed(checkOptions()))
    return result;
  std::optional<CacheEntry> entry = openCache();
  if (std::optional<Compilation> cached = entry ? entry->load() : std::nullopt)
    return *cached;
  if (FailureOr<std::string> output = build(); succeeded(output))
    result.output = std::move(*output);
  if (entry && result.output)
    warnAboutCache(entry->store(result));
  return result;
}

LogicalResult Compiler::runPipeline(ModuleOp module, StringRef target) {
  if (failed(checkProgramLimits(module)))
    return failure();
  AttnToNVVMOptions pipeline;
  std::string reason;
  llvm::raw_string_ostream reasonStream(reason);
  if (failed(pipeline.parseFromString(options.pipelineOptions, reasonStream)))
    return emitError(source.getLocation(), "invalid pipeline options '")
           << options.pipelineOptions << "'" << (reason.empty() ? "" : ": ")
           << StringRef(reason).trim().str();
  pipeline.target = target.str();
  PassManager passes(module.getContext());
  buildProgramPipeline(passes, pipeline);
  return passes.run(module);
}

/// A module that already has kernels is taken as it is.
FailureOr<gpu::GPUModuleOp> Compiler::lower(ModuleOp module, StringRef target) {
  if (module.getOps<gpu::GPUModuleOp>().empty() &&
      failed(runPipeline(module, target)))
    return failure();
  auto kernels = module.getOps<gpu::GPUModuleOp>();
  if (!llvm::hasSingleElement(kernels))
    return emitError(module.getLoc(), "expected one gpu.module, but found ")
           << llvm::range_size(kernels);
  gpu::GPUModuleOp result = *kernels.begin();
  auto isTarget = [&](Attribute attribute) {
    auto nvvm = dyn_cast<NVVM::NVVMTargetAttr>(attribute);
    return nvvm && nvvm.getChip() == target;
  };
  if (!result.getTargets() || llvm::none_of(*result.getTargets(), isTarget))
    return emitError(result.getLoc(), "these kernels have no #nvvm.target for ")
           << target;
  return result;
}

FailureOr<std::string> Compiler::build() {
  OwningOpRef<ModuleOp> input = source.parse();
  if (!input || !getEntryPoint(*input))
    return failure();

  artifact::ArtifactT artifact;
  artifact.version = artifact::kArtifactVersion;
  for (StringRef target : targets) {
    OwningOpRef<ModuleOp> module = input->clone();
    FailureOr<gpu::GPUModuleOp> kernels = lower(*module, target);
    if (failed(kernels))
      return failure();
    if (options.emit == FP8ATTN_EMIT_NVVM) {
      std::string printed;
      llvm::raw_string_ostream(printed) << *module << '\n';
      return printed;
    }

    auto &program =
        *artifact.programs.emplace_back(std::make_unique<artifact::ProgramT>());
    func::FuncOp host = getEntryPoint(*module);
    if (!host || failed(exportLaunchPlan(host, program)))
      return failure();
    FailureOr<std::string> ptx = translateToPTX(*kernels, target);
    if (failed(ptx) || options.emit == FP8ATTN_EMIT_PTX)
      return ptx;

    FailureOr<Cubin> cubin = assemble(*ptx, target, ptxas, host.getLoc());
    if (failed(cubin))
      return failure();
    result.report += cubin->report;
    if (options.emit == FP8ATTN_EMIT_CUBIN)
      return cubin->bytes;
    program.target = target;
    program.ptx = std::move(*ptx);
    program.cubin.assign(cubin->bytes.begin(), cubin->bytes.end());
  }
  return artifact::write(artifact);
}

Compilation fp8attn::compile(std::string_view source,
                             const CompileOptions &options) {
  return Compiler(source, options).run();
}
