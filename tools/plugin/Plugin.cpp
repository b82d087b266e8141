//===- Plugin.cpp - fp8attn's dialects and passes for mlir-opt ------------===//

#include "fp8attn/Embed.h"

#include "mlir/IR/DialectRegistry.h"
#include "mlir/Tools/Plugins/DialectPlugin.h"
#include "mlir/Tools/Plugins/PassPlugin.h"

using namespace mlir;

extern "C" DialectPluginLibraryInfo mlirGetDialectPluginInfo() {
  return {MLIR_PLUGIN_API_VERSION, "fp8attn", FP8ATTN_VERSION,
          [](DialectRegistry *registry) { fp8attn::registerAll(*registry); }};
}

extern "C" PassPluginLibraryInfo mlirGetPassPluginInfo() {
  return {MLIR_PLUGIN_API_VERSION, "fp8attn", FP8ATTN_VERSION, [] {
            DialectRegistry unused;
            fp8attn::registerAll(unused);
          }};
}
