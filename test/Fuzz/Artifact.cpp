//===- Artifact.cpp - Fuzzes reading an artifact and running its plan -----===//

#include "fp8attn/Runtime/Executable.h"

using namespace fp8attn::runtime;

namespace {

struct IdleModule : Module {
  Status launch(unsigned, const Launch &) override { return Status::success(); }
};

/// Device code is trusted, so nothing runs it.
struct IdleDevice : Device {
  std::string getName() const override { return "idle"; }
  std::string getTarget() const override { return "sm_90a"; }
  unsigned getMultiprocessorCount() const override { return 4; }
  Status load(std::string_view, std::span<const uint8_t>,
              std::span<const std::string>,
              std::unique_ptr<Module> &module) override {
    module = std::make_unique<IdleModule>();
    return Status::success();
  }
  Status encode(const TensorMapSpec &, TensorMap &) override {
    return Status::success();
  }
  Status zero(MemoryRange, void *) override { return Status::success(); }
  Status allocate(size_t bytes, void *&address) override {
    address = operator new(bytes);
    return Status::success();
  }
  void deallocate(void *address) override { operator delete(address); }
  Status copy(void *, const void *, size_t) override {
    return Status::success();
  }
};

} // namespace

extern "C" int LLVMFuzzerTestOneInput(const char *data, size_t size) {
  std::unique_ptr<Executable> executable;
  if (Executable::load(std::make_shared<IdleDevice>(), {data, size}, executable)
          .failed())
    return 0;

  alignas(FP8ATTN_WORKSPACE_ALIGNMENT) static char memory;
  const fp8attn::artifact::PlanT &plan = executable->getPlan();
  std::vector<Tensor> tensors(getNumTensors(plan), {.data = &memory});
  for (size_t i = 0; i < tensors.size(); ++i)
    for (size_t axis = 0; const auto &rule : getTensor(plan, i).axes)
      tensors[i].sizes[axis++] = rule->size ? FP8ATTN_SIZE_DERIVED : 16;
  size_t workspaceBytes = 0;
  (void)executable->inferShapes(tensors, workspaceBytes);

  for (size_t i = 0; i < tensors.size(); ++i) {
    uint64_t stride = 1;
    for (size_t axis = getTensor(plan, i).axes.size(); axis--;
         stride *= tensors[i].sizes[axis])
      tensors[i].strides[axis] = stride;
  }
  (void)executable->run(tensors, {&memory, workspaceBytes}, nullptr);
  return 0;
}
