//===- PTX.cpp - Fuzzes the simulator's parser and decoder ----------------===//

#include "Parser.h"

using namespace fp8attn::sim;

extern "C" int LLVMFuzzerTestOneInput(const char *data, size_t size) {
  llvm::StringRef ptx(data, size);
  std::vector<Kernel> kernels;
  (void)parsePTX(ptx, ptx.contains("sm_100a") ? Target::Sm100a : Target::Sm90a,
                 kernels);
  return 0;
}
