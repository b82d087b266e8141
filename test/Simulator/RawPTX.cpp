//===- RawPTX.cpp - Runs PTX without a launch plan ------------------------===//
//
// What raw_ptx.py calls. Each function returns an error message, or null.
//
//===----------------------------------------------------------------------===//

#include "fp8attn/Simulator/Simulator.h"

#include <cstring>

using namespace fp8attn;
using runtime::Status;

static const char *toMessage(const Status &status) {
  static thread_local std::string message;
  if (!status.failed())
    return nullptr;
  message = status.message();
  return message.c_str();
}

extern "C" const char *encodeTensorMap(const runtime::TensorMapSpec *spec,
                                       void *bytes) {
  std::unique_ptr<runtime::Device> device;
  if (Status status = sim::createDevice({}, device); status.failed())
    return toMessage(status);
  runtime::TensorMap map = {};
  Status status = device->encode(*spec, map);
  std::memcpy(bytes, &map, sizeof(map));
  return toMessage(status);
}

extern "C" const char *runKernel(const char *ptx, const char *name,
                                 const std::array<uint32_t, 3> *grid,
                                 uint32_t threads, uint32_t sharedBytes,
                                 void **parameters, uint32_t parameterCount,
                                 const runtime::MemoryRange *memory,
                                 uint32_t memoryCount,
                                 sim::Completion completion, uint32_t seed,
                                 const char *target, sim::Ordering ordering) {
  std::unique_ptr<runtime::Device> device;
  if (Status status = sim::createDevice({.target = target,
                                         .completion = completion,
                                         .seed = seed,
                                         .ordering = ordering},
                                        device);
      status.failed())
    return toMessage(status);
  std::unique_ptr<runtime::Module> module;
  std::string names[] = {name};
  if (Status status = device->load(ptx, {}, names, module); status.failed())
    return toMessage(status);
  return toMessage(
      module->launch(0, {.grid = *grid,
                         .threads = threads,
                         .sharedBytes = sharedBytes,
                         .parameters = {parameters, parameterCount},
                         .memory = {memory, memoryCount}}));
}
