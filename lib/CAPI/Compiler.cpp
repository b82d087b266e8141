//===- Compiler.cpp - The compiler's C API --------------------------------===//

#include "fp8attn-c/Compiler.h"

#include "Recovery.h"
#include "fp8attn/Compiler/Compiler.h"

struct Fp8attnCompilation : fp8attn::Compilation {};

static void runOrRecover(llvm::function_ref<fp8attn::Compilation()> run,
                         const std::string &sourceName,
                         fp8attn::Compilation &compilation) {
  if (const char *reason = fp8attn::recoverFrom([&] { compilation = run(); }))
    compilation.diagnostics = sourceName + ": error: " + reason + "\n";
}

Fp8attnCompilation *fp8attnCompile(const char *source, size_t size,
                                   const Fp8attnCompileOptions *options) {
  auto *compilation = new Fp8attnCompilation;
  auto text = [](const char *string) { return string ? string : ""; };
  if (!source || !options) {
    compilation->diagnostics = "error: the source or the options are null\n";
  } else if (options->emit < 0 || options->emit > FP8ATTN_EMIT_CUBIN) {
    compilation->diagnostics = "error: 'emit' is not an Fp8attnEmit\n";
  } else {
    fp8attn::CompileOptions copy = {
        .target = text(options->target),
        .pipelineOptions = text(options->pipelineOptions),
        .sourceName = options->sourceName ? options->sourceName : "<source>",
        .ptxas = text(options->ptxas),
        .cacheDirectory = text(options->cacheDirectory),
        .emit = Fp8attnEmit(options->emit)};
    runOrRecover([&] { return fp8attn::compile({source, size}, copy); },
                 copy.sourceName, *compilation);
  }
  return compilation;
}

Fp8attnCompilation *fp8attnExplain(const char *graph, size_t size,
                                   const Fp8attnExplainOptions *options) {
  auto *compilation = new Fp8attnCompilation;
  if (!graph || !options)
    compilation->diagnostics = "error: the graph or the options are null\n";
  else
    runOrRecover([&] { return fp8attn::explain({graph, size}, *options); },
                 "<graph>", *compilation);
  return compilation;
}

void fp8attnCompilationDestroy(Fp8attnCompilation *compilation) {
  delete compilation;
}

const void *fp8attnCompilationGetOutput(const Fp8attnCompilation *compilation,
                                        size_t *size) {
  const std::string *output =
      compilation && compilation->output ? &*compilation->output : nullptr;
  if (size)
    *size = output ? output->size() : 0;
  return output ? output->data() : nullptr;
}

const char *
fp8attnCompilationGetDiagnostics(const Fp8attnCompilation *compilation) {
  return compilation ? compilation->diagnostics.c_str() : "";
}

const char *fp8attnCompilationGetReport(const Fp8attnCompilation *compilation) {
  return compilation ? compilation->report.c_str() : "";
}
