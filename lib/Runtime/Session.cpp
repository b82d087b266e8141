//===- Session.cpp - The programs that a host's code calls ----------------===//

#include "fp8attn/Runtime/Session.h"

#include "Call.h"
#include "Support.h"

#include <algorithm>
#include <utility>

using namespace fp8attn;
using namespace fp8attn::artifact;
using namespace fp8attn::runtime;

static size_t countBytes(const TensorT &type, const runtime::Tensor &tensor) {
  size_t bytes = type.elementBytes;
  for (size_t axis = 0; axis < type.axes.size(); ++axis)
    bytes *= tensor.sizes[axis];
  return bytes;
}

/// Whether a tensor is row-major but for the order of its outer axes. Kernels
/// take such strides as they are.
static bool isDense(const TensorT &type, const runtime::Tensor &tensor) {
  std::vector<std::pair<int64_t, int64_t>> axes;
  for (size_t axis = 0; axis < type.axes.size(); ++axis)
    if (tensor.sizes[axis] != 1)
      axes.emplace_back(tensor.strides[axis], tensor.sizes[axis]);
  if (!axes.empty() && axes.back().first != 1)
    return false;
  std::ranges::sort(axes);
  int64_t elements = 1;
  return std::ranges::all_of(axes, [&](auto axis) {
    return axis.first == std::exchange(elements, elements * axis.second);
  });
}

/// Appends the elements along `axis` and those after it, in row-major order.
static void gather(const TensorT &type, const runtime::Tensor &tensor,
                   size_t axis, const char *from, std::string &packed) {
  size_t rank = type.axes.size();
  if (axis == rank)
    packed.append(from, type.elementBytes);
  else if (axis + 1 == rank && tensor.strides[axis] == 1)
    packed.append(from, tensor.sizes[axis] * type.elementBytes);
  else
    for (int64_t i = 0; i < tensor.sizes[axis]; ++i)
      gather(type, tensor, axis + 1,
             from + i * tensor.strides[axis] * type.elementBytes, packed);
}

Session::~Session() {
  for (MemoryRange range : scratch)
    device->deallocate(range.address);
}

Session::Program &Session::getProgram(LinkedArtifact artifact) {
  Program &program = programs[artifact.key];
  if (program.plan)
    return program;
  if (ArtifactT contents;
      !read(artifact.bytes, contents).failed() && !contents.programs.empty())
    program.plan = std::move(contents.programs.front()->plan);
  return program;
}

void Session::inferShapes(LinkedArtifact artifact,
                          std::span<runtime::Tensor> tensors) {
  const PlanT *plan = getProgram(artifact).plan.get();
  if (!plan || tensors.size() != getNumTensors(*plan))
    return;
  Call(*plan, tensors, {.multiprocessors = 1}).deriveSizes(tensors);
  for (runtime::Tensor &result : tensors.subspan(plan->arguments.size()))
    for (int64_t &size : result.sizes)
      size = std::max<int64_t>(size, 0);
}

Status Session::reserve(size_t bytes) {
  size_t present = scratch.empty() ? 0 : scratch.back().bytes;
  if (bytes <= present && !scratch.empty())
    return Status::success();
  if (takesHostMemory && !scratch.empty()) {
    device->deallocate(scratch.back().address);
    scratch.clear();
  } else {
    // Doubling keeps those that stay behind below the size of the last.
    bytes = std::max({bytes, 2 * present, kWorkspaceAlignment});
  }
  void *address;
  RETURN_IF_FAILED(device->allocate(bytes, address));
  scratch.push_back({address, bytes});
  return Status::success();
}

Status Session::launchOnCopies(const Executable &executable,
                               std::span<const runtime::Tensor> tensors,
                               size_t workspaceBytes) {
  const PlanT &plan = executable.getPlan();
  // The tensors that are not on the device yet, and their places there.
  std::vector<std::pair<size_t, size_t>> moved;
  size_t end = workspaceBytes;
  for (size_t i = 0; i < tensors.size(); ++i) {
    if (device->owns(tensors[i].data))
      continue;
    moved.emplace_back(i, end + -end % kWorkspaceAlignment);
    end = moved.back().second + countBytes(getTensor(plan, i), tensors[i]);
  }
  RETURN_IF_FAILED(reserve(end));
  auto *start = static_cast<std::byte *>(scratch.back().address);

  std::vector<runtime::Tensor> copies(tensors.begin(), tensors.end());
  for (auto [i, offset] : moved) {
    const TensorT &type = getTensor(plan, i);
    copies[i].data = start + offset;
    bool isPacked = !isDense(type, tensors[i]);
    int64_t stride = 1;
    for (size_t axis = type.axes.size(); isPacked && axis--;
         stride *= copies[i].sizes[axis])
      copies[i].strides[axis] = stride;
    if (i >= plan.arguments.size())
      continue;
    const char *from = static_cast<const char *>(tensors[i].data);
    std::string packed;
    if (isPacked) {
      gather(type, tensors[i], 0, from, packed);
      from = packed.data();
    }
    RETURN_IF_FAILED(
        device->copy(copies[i].data, from, countBytes(type, tensors[i])));
  }
  RETURN_IF_FAILED(executable.run(copies, {start, workspaceBytes}, stream));
  // A result that is not moved is copied as nothing, which still waits for it.
  for (size_t i = plan.arguments.size(); i < tensors.size(); ++i)
    RETURN_IF_FAILED(
        device->copy(tensors[i].data, copies[i].data,
                     copies[i].data == tensors[i].data
                         ? 0
                         : countBytes(getTensor(plan, i), tensors[i])));
  return Status::success();
}

Status Session::launch(Program &program, std::string_view artifact,
                       std::span<const runtime::Tensor> tensors) {
  if (!device)
    return fail("there is no device to run on");
  if (!program.executable)
    RETURN_IF_FAILED(Executable::load(device, artifact, program.executable));
  std::vector<runtime::Tensor> inferred(tensors.begin(), tensors.end());
  size_t workspaceBytes;
  RETURN_IF_FAILED(program.executable->inferShapes(inferred, workspaceBytes));
  if (takesHostMemory)
    return launchOnCopies(*program.executable, tensors, workspaceBytes);
  RETURN_IF_FAILED(reserve(workspaceBytes));
  return program.executable->run(tensors, scratch.back(), stream);
}

Status Session::run(LinkedArtifact artifact,
                    std::span<const runtime::Tensor> tensors) {
  Program &program = getProgram(artifact);
  Status status = launch(program, artifact.bytes, tensors);
  const PlanT *plan = program.plan.get();
  // All ones are NaN in every float type.
  if (status.failed() && takesHostMemory && plan &&
      tensors.size() == getNumTensors(*plan))
    for (size_t i = plan->arguments.size(); i < tensors.size(); ++i)
      if (!device || !device->owns(tensors[i].data))
        std::fill_n(static_cast<uint8_t *>(tensors[i].data),
                    countBytes(getTensor(*plan, i), tensors[i]), 0xFF);
  return status;
}
