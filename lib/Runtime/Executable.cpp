//===- Executable.cpp - Loading and running a launch plan -----------------===//

#include "fp8attn/Runtime/Executable.h"

#include "Call.h"
#include "Support.h"

#include <algorithm>
#include <bit>

using namespace fp8attn;
using namespace fp8attn::artifact;
using namespace fp8attn::runtime;

static_assert(kMaxRank == FP8ATTN_MAX_RANK);
static_assert(kWorkspaceAlignment == FP8ATTN_WORKSPACE_ALIGNMENT);
static_assert(std::endian::native == std::endian::little,
              "a 32-bit parameter is read from the start of a 64-bit value");

/// As many as keep the constants behind them aligned.
constexpr size_t kZeroBytes = kWorkspaceAlignment;

static std::vector<const CheckT *> findShapeChecks(const PlanT &plan) {
  std::vector<bool> readsLayout;
  for (const Expression &expression : plan.expressions) {
    Opcode opcode = expression.opcode();
    readsLayout.push_back(
        opcode == Opcode::Address || opcode == Opcode::Stride ||
        opcode == Opcode::WorkspaceAddress ||
        opcode == Opcode::ConstantsAddress ||
        std::ranges::any_of(getOperands(expression), [&](uint32_t i) -> bool {
          return readsLayout[i];
        }));
  }
  std::vector<const CheckT *> checks;
  for (const auto &check : plan.checks)
    if (!readsLayout[check->condition])
      checks.push_back(check.get());
  return checks;
}

Status Executable::load(std::shared_ptr<Device> device, std::string_view bytes,
                        std::unique_ptr<Executable> &executable) {
  ArtifactT artifact;
  RETURN_IF_FAILED(read(bytes, artifact));
  ProgramT *program = nullptr;
  std::string targets;
  for (const auto &candidate : artifact.programs) {
    targets += concat(targets.empty() ? "" : ", ", candidate->target);
    if (candidate->target == device->getTarget())
      program = candidate.get();
  }
  if (!program)
    return fail("the artifact was compiled for ", targets, ", but ",
                device->getName(), " needs ", device->getTarget());

  std::unique_ptr<Executable> loaded(new Executable);
  loaded->device = device;
  loaded->plan = std::move(program->plan);
  loaded->shapeChecks = findShapeChecks(*loaded->plan);
  RETURN_IF_FAILED(device->load(program->ptx, program->cubin, program->kernels,
                                loaded->module));

  std::vector<uint8_t> contents = loaded->plan->constants;
  contents.insert(contents.begin(), kZeroBytes, 0);
  void *resident;
  RETURN_IF_FAILED(device->allocate(contents.size(), resident));
  loaded->resident = static_cast<std::byte *>(resident);
  RETURN_IF_FAILED(device->copy(resident, contents.data(), contents.size()));
  executable = std::move(loaded);
  return Status::success();
}

Executable::~Executable() {
  if (resident)
    device->deallocate(resident);
}

static Status checkCount(const PlanT &plan, size_t count) {
  if (count == getNumTensors(plan))
    return Status::success();
  return fail("expected ", getNumTensors(plan), " tensors (",
              plan.arguments.size(), " arguments, then the results), but got ",
              count);
}

Status Executable::inferShapes(std::span<runtime::Tensor> tensors,
                               size_t &workspaceBytes) const {
  RETURN_IF_FAILED(checkCount(*plan, tensors.size()));
  Call call(*plan, tensors, {device->getMultiprocessorCount()});
  call.deriveSizes(tensors);
  RETURN_IF_FAILED(call.checkShapes());
  for (const CheckT *check : shapeChecks)
    RETURN_IF_FAILED(call.check(*check));
  RETURN_IF_FAILED(call.checkOverflow());

  for (size_t i = plan->arguments.size(); i < tensors.size(); ++i) {
    int64_t stride = 1;
    for (size_t axis = getTensor(*plan, i).axes.size(); axis--;) {
      tensors[i].strides[axis] = stride;
      if (__builtin_mul_overflow(
              stride, std::max<int64_t>(tensors[i].sizes[axis], 1), &stride))
        return fail(describeTensor(*plan, i), " has more than 2^63 elements");
    }
  }
  workspaceBytes = call[plan->workspaceBytes];
  return Status::success();
}

static Status checkWorkspace(MemoryRange workspace, size_t needed) {
  if (needed == 0)
    return Status::success();
  if (size_t bytes = workspace.address ? workspace.bytes : 0; bytes < needed)
    return fail("the workspace has ", bytes, " bytes, but this call needs ",
                needed);
  if (auto excess =
          reinterpret_cast<uintptr_t>(workspace.address) % kWorkspaceAlignment)
    return fail("the address of the workspace must be a multiple of ",
                kWorkspaceAlignment, " bytes, but is ", excess, " past one");
  return Status::success();
}

Status Executable::run(std::span<const runtime::Tensor> tensors,
                       MemoryRange workspace, void *stream) const {
  RETURN_IF_FAILED(checkCount(*plan, tensors.size()));
  Call call(*plan, tensors,
            {device->getMultiprocessorCount(), workspace.address,
             resident + kZeroBytes});
  call.evaluate();

  std::array<MemoryRange, kMaxTensors + kMaxBuffers + 1> memory;
  size_t ranges = 0;
  RETURN_IF_FAILED(call.checkShapes());
  for (size_t i = 0; i < tensors.size(); ++i)
    RETURN_IF_FAILED(call.checkLayout(i, memory[ranges++]));
  for (const auto &check : plan->checks)
    RETURN_IF_FAILED(call.check(*check));
  RETURN_IF_FAILED(call.checkOverflow());
  RETURN_IF_FAILED(checkWorkspace(workspace, call[plan->workspaceBytes]));
  for (const Range &buffer : plan->buffers)
    memory[ranges++] = {call.getAddress(buffer.address()),
                        size_t(call[buffer.bytes()])};
  memory[ranges++] = {resident, kZeroBytes};

  std::array<runtime::TensorMap, kMaxTensorMaps> maps;
  for (size_t i = 0; i < plan->tensorMaps.size(); ++i) {
    TensorMapSpec spec;
    RETURN_IF_FAILED(call.describe(*plan->tensorMaps[i], resident, spec));
    RETURN_IF_FAILED(device->encode(spec, maps[i]));
  }

  std::array<void *, kMaxParameters> parameters;
  for (const auto &step : plan->steps) {
    if (const ZeroT *zero = step->action.AsZero()) {
      if (size_t bytes = call[zero->bytes])
        RETURN_IF_FAILED(
            device->zero({call.getAddress(zero->address), bytes}, stream));
      continue;
    }
    const LaunchT &launch = *step->action.AsLaunch();
    std::array<uint32_t, 3> grid;
    std::ranges::transform(launch.grid, grid.begin(),
                           [&](uint32_t extent) { return call[extent]; });
    if (std::ranges::count(grid, 0u))
      continue;
    std::ranges::transform(launch.parameters, parameters.begin(),
                           [&](const Parameter &parameter) -> void * {
                             if (parameter.kind() == ParameterKind::TensorMap)
                               return &maps[parameter.index()];
                             return &call[parameter.index()];
                           });
    RETURN_IF_FAILED(module->launch(
        launch.kernel,
        {.grid = grid,
         .threads = uint32_t(call[launch.threads]),
         .sharedBytes = uint32_t(call[launch.sharedBytes]),
         .overlapsPrevious = launch.overlapsPrevious,
         .parameters = {parameters.data(), launch.parameters.size()},
         .memory = {memory.data(), ranges},
         .stream = stream}));
  }
  return Status::success();
}
