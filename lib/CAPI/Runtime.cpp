//===- Runtime.cpp - The runtime's C API ----------------------------------===//

#include "fp8attn-c/Runtime.h"

#include "Handles.h"
#include "fp8attn/Runtime/CudaDevice.h"
#include "fp8attn/Runtime/Executable.h"
#include "fp8attn/Simulator/Simulator.h"

using namespace fp8attn;

struct Fp8attnProgram {
  std::unique_ptr<runtime::Executable> executable;
  std::vector<Fp8attnTensorInfo> signature;
};

const char *fp8attnErrorGetMessage(const Fp8attnError *error) {
  return error ? error->message.c_str() : "";
}

void fp8attnErrorDestroy(Fp8attnError *error) { delete error; }

//===----------------------------------------------------------------------===//
// Devices
//===----------------------------------------------------------------------===//

Fp8attnError *fp8attnGetCudaDeviceCount(int32_t *count) {
  REQUIRE(count);
  return wrap(runtime::getCudaDeviceCount(*count));
}

Fp8attnError *fp8attnDeviceOpenCuda(int32_t ordinal, Fp8attnDevice **device) {
  REQUIRE(device);
  std::unique_ptr<runtime::Device> opened;
  Fp8attnError *error = wrap(runtime::createCudaDevice(ordinal, opened));
  *device = error ? nullptr : new Fp8attnDevice{std::move(opened)};
  return error;
}

Fp8attnError *fp8attnDeviceOpenSimulator(const char *target, int32_t completion,
                                         uint64_t seed,
                                         Fp8attnDevice **device) {
  REQUIRE(device);
  *device = nullptr;
  REQUIRE(target);
  sim::Options options = {.target = target, .seed = seed};
  if (completion == FP8ATTN_COMPLETION_EARLY)
    options.completion = sim::Completion::Early;
  else if (completion == FP8ATTN_COMPLETION_LATE)
    options.completion = sim::Completion::Late;
  else if (completion == FP8ATTN_COMPLETION_RANDOM)
    options.completion = sim::Completion::Random;
  else
    return new Fp8attnError{"'completion' is not an Fp8attnCompletion"};
  std::unique_ptr<runtime::Device> opened;
  Fp8attnError *error = wrap(sim::createDevice(options, opened));
  *device = error ? nullptr : new Fp8attnDevice{std::move(opened)};
  return error;
}

void fp8attnDeviceDestroy(Fp8attnDevice *device) { delete device; }

const char *fp8attnDeviceGetName(const Fp8attnDevice *device) {
  return device ? device->name.c_str() : "";
}

const char *fp8attnDeviceGetTarget(const Fp8attnDevice *device) {
  return device ? device->target.c_str() : "";
}

Fp8attnError *fp8attnDeviceAllocate(Fp8attnDevice *device, size_t bytes,
                                    void **address) {
  REQUIRE(device);
  REQUIRE(address);
  return wrap(device->device->allocate(bytes, *address));
}

void fp8attnDeviceDeallocate(Fp8attnDevice *device, void *address) {
  if (device && address)
    device->device->deallocate(address);
}

Fp8attnError *fp8attnDeviceCopy(Fp8attnDevice *device, void *to,
                                const void *from, size_t bytes) {
  REQUIRE(device);
  if (bytes) {
    REQUIRE(to);
    REQUIRE(from);
  }
  return wrap(device->device->copy(to, from, bytes));
}

//===----------------------------------------------------------------------===//
// Programs
//===----------------------------------------------------------------------===//

static Fp8attnTensorInfo getInfo(const artifact::PlanT &plan, size_t index) {
  const artifact::TensorT &tensor = getTensor(plan, index);
  Fp8attnTensorInfo info = {tensor.name.c_str(), tensor.elementType.c_str(),
                            tensor.elementBytes, int32_t(tensor.axes.size())};
  for (int32_t axis = 0; axis < info.rank; ++axis) {
    auto rule = tensor.axes[axis]->size;
    if (!rule)
      info.sizes[axis] = FP8ATTN_SIZE_FREE;
    else if (plan.expressions[*rule].opcode() == artifact::Opcode::Literal)
      info.sizes[axis] = plan.expressions[*rule].literal();
    else
      info.sizes[axis] = FP8ATTN_SIZE_DERIVED;
  }
  return info;
}

Fp8attnError *fp8attnProgramLoad(Fp8attnDevice *device, const void *artifact,
                                 size_t size, Fp8attnProgram **program) {
  REQUIRE(program);
  *program = nullptr;
  REQUIRE(device);
  REQUIRE(artifact);
  auto loaded = std::make_unique<Fp8attnProgram>();
  if (Fp8attnError *error = wrap(runtime::Executable::load(
          device->device, {static_cast<const char *>(artifact), size},
          loaded->executable)))
    return error;
  const artifact::PlanT &plan = loaded->executable->getPlan();
  for (size_t i = 0; i < getNumTensors(plan); ++i)
    loaded->signature.push_back(getInfo(plan, i));
  *program = loaded.release();
  return nullptr;
}

void fp8attnProgramDestroy(Fp8attnProgram *program) { delete program; }

size_t fp8attnProgramGetNumArguments(const Fp8attnProgram *program) {
  return program ? program->executable->getPlan().arguments.size() : 0;
}

size_t fp8attnProgramGetNumResults(const Fp8attnProgram *program) {
  return program ? program->executable->getPlan().results.size() : 0;
}

const Fp8attnTensorInfo *
fp8attnProgramGetTensorInfo(const Fp8attnProgram *program, size_t index) {
  return program && index < program->signature.size()
             ? &program->signature[index]
             : nullptr;
}

Fp8attnError *fp8attnProgramInferShapes(const Fp8attnProgram *program,
                                        Fp8attnTensor *tensors, size_t count,
                                        size_t *workspaceBytes) {
  REQUIRE(program);
  REQUIRE(tensors);
  REQUIRE(workspaceBytes);
  return wrap(
      program->executable->inferShapes({tensors, count}, *workspaceBytes));
}

Fp8attnError *fp8attnProgramRun(const Fp8attnProgram *program,
                                const Fp8attnTensor *tensors, size_t count,
                                void *workspace, size_t workspaceBytes,
                                void *stream) {
  REQUIRE(program);
  REQUIRE(tensors);
  return wrap(program->executable->run({tensors, count},
                                       {workspace, workspaceBytes}, stream));
}
