//===- fp8attn-opt.cpp - Runs fp8attn's passes on MLIR files --------------===//

#include "fp8attn/Embed.h"

#include "mlir/IR/DialectRegistry.h"
#include "mlir/Tools/mlir-opt/MlirOptMain.h"

int main(int argc, char **argv) {
  mlir::DialectRegistry registry;
  fp8attn::registerAll(registry);
  return mlir::asMainReturnCode(
      mlir::MlirOptMain(argc, argv, "fp8attn optimizer driver\n", registry));
}
