//===- Dialects.cpp - Fuzzes the parsers, verifiers and printers ----------===//

#include "fp8attn/Compiler/Source.h"

extern "C" int LLVMFuzzerTestOneInput(const char *data, size_t size) {
  fp8attn::Source source({data, size}, "input", llvm::nulls());
  if (mlir::OwningOpRef<mlir::ModuleOp> module = source.parse())
    module->print(llvm::nulls());
  return 0;
}
