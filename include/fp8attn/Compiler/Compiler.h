//===- Compiler.h - From MLIR text to an artifact ---------------*- C++ -*-===//

#ifndef FP8ATTN_COMPILER_COMPILER_H
#define FP8ATTN_COMPILER_COMPILER_H

#include "fp8attn-c/Compiler.h"

#include <optional>
#include <string>
#include <string_view>

namespace fp8attn {

/// See Fp8attnCompileOptions.
struct CompileOptions {
  std::string target;
  std::string pipelineOptions;
  std::string sourceName;
  std::string ptxas;
  std::string cacheDirectory;
  Fp8attnEmit emit;
};

struct Compilation {
  /// Absent after an error.
  std::optional<std::string> output;
  std::string diagnostics;
  std::string report;
};

Compilation compile(std::string_view source, const CompileOptions &options);

/// See fp8attnExplain.
Compilation explain(std::string_view graph,
                    const Fp8attnExplainOptions &options);

} // namespace fp8attn

#endif // FP8ATTN_COMPILER_COMPILER_H
