//===- Npy.cpp - Fuzzes the reader of NumPy's files -----------------------===//

#include "Npy.h"

extern "C" int LLVMFuzzerTestOneInput(const char *data, size_t size) {
  llvm::consumeError(fp8attn::tools::parseNpy({data, size}).takeError());
  return 0;
}
