//===- CustomOp.cpp - The fused attention node, for ONNX Runtime ----------===//
//
// A node holds an attn function as text. With the CUDA provider it is enqueued
// on that provider's stream. With the CPU provider it still runs on the GPU, or
// on the simulator where there is none, and its tensors are copied there and
// back. docs/onnx.md describes the node.
//
//===----------------------------------------------------------------------===//

#include "Abi.h"
#include "Backend.h"

#include <algorithm>
#include <array>
#include <memory>
#include <numeric>
#include <stdexcept>
#include <vector>

using namespace fp8attn;
using namespace std::string_literals;
using ort::check;

/// The opset of the domain "fp8attn". The Python package writes the same.
constexpr int kVersion = 1;

namespace {
/// An error of ONNX Runtime's, on its way back there.
struct Failure {
  ort::Status *status;
};
} // namespace

static void check(ort::Status *status) {
  if (status)
    throw Failure{status};
}

/// Exceptions end here.
template <typename Action>
static ort::Status *toStatus(const ort::Api &api, Action action) {
  try {
    action();
    return nullptr;
  } catch (const Failure &failure) {
    return failure.status;
  } catch (const std::exception &error) {
    return api.CreateStatus(ort::ErrorCode::Fail, error.what());
  }
}

/// The runtime's name of a type. Booleans and E8M0 scales are bytes to it.
static std::string_view getName(ort::ElementType type) {
  switch (type) {
  case ort::ElementType::Float:
    return "f32";
  case ort::ElementType::Float16:
    return "f16";
  case ort::ElementType::BFloat16:
    return "bf16";
  case ort::ElementType::Float8E4M3FN:
    return "f8E4M3FN";
  case ort::ElementType::Float8E5M2:
    return "f8E5M2";
  case ort::ElementType::UInt8:
    return "f8E8M0FNU";
  case ort::ElementType::Bool:
    return "i8";
  default:
    return "";
  }
}

/// The tensor in row-major order.
static Fp8attnTensor describe(const ort::Api &api, ort::Value *value,
                              const Fp8attnTensorInfo &wanted) {
  if (!value)
    throw std::runtime_error(wanted.name + " is missing"s);
  ort::TensorInfo *info = nullptr;
  check(api.GetTensorTypeAndShape(value, &info));
  auto release = [&](ort::TensorInfo *x) {
    api.ReleaseTensorTypeAndShapeInfo(x);
  };
  std::unique_ptr<ort::TensorInfo, decltype(release)> owned(info, release);

  size_t rank = 0;
  ort::ElementType type = {};
  check(api.GetDimensionsCount(info, &rank));
  check(api.GetTensorElementType(info, &type));
  if (rank != size_t(wanted.rank) || getName(type) != wanted.elementType)
    throw std::runtime_error(wanted.name + " must have rank "s +
                             std::to_string(wanted.rank) + " and type " +
                             wanted.elementType);
  Fp8attnTensor tensor = {};
  check(api.GetTensorMutableData(value, &tensor.data));
  check(api.GetDimensions(info, tensor.sizes, rank));
  for (int64_t stride = 1; rank--; stride *= tensor.sizes[rank])
    tensor.strides[rank] = stride;
  return tensor;
}

namespace {

/// For each axis of one of the function's tensors, that of the node's.
using Permutation = std::array<int64_t, FP8ATTN_MAX_RANK>;

/// One node of one session.
class Kernel {
public:
  Kernel(const ort::Api &api, const ort::KernelInfo *info,
         Fp8attnMemory memory);
  void compute(ort::KernelContext *context) const;

  const ort::Api &api;

private:
  Permutation getPermutation(const char *name, int32_t rank) const;

  Fp8attnMemory memory;
  std::string function;
  std::map<std::string, std::vector<int64_t>, std::less<>> permutations;
};

} // namespace

static Fp8attnTensor transpose(const Fp8attnTensor &tensor,
                               const Permutation &permutation) {
  Fp8attnTensor view = {tensor.data};
  for (size_t axis = 0; axis < permutation.size(); ++axis) {
    view.sizes[axis] = tensor.sizes[permutation[axis]];
    view.strides[axis] = tensor.strides[permutation[axis]];
  }
  return view;
}

Kernel::Kernel(const ort::Api &api, const ort::KernelInfo *info,
               Fp8attnMemory memory)
    : api(api), memory(memory) {
  // The size counts a final null.
  size_t size = 0;
  check(api.KernelInfoGetAttribute_string(info, "function", nullptr, &size));
  function.resize(size - 1);
  check(api.KernelInfoGetAttribute_string(info, "function", function.data(),
                                          &size));
  for (const char *name : {"query", "key", "value", "output"}) {
    std::string attribute = name + "_perm"s;
    if (ort::Status *absent = api.KernelInfoGetAttributeArray_int64(
            info, attribute.c_str(), nullptr, &size)) {
      api.ReleaseStatus(absent);
      continue;
    }
    permutations[name].resize(size);
    check(api.KernelInfoGetAttributeArray_int64(
        info, attribute.c_str(), permutations[name].data(), &size));
  }
  // The CUDA provider names its GPU only with the first tensors.
  if (memory == FP8ATTN_MEMORY_HOST)
    ort::Backend::get(0).compile(function);
}

Permutation Kernel::getPermutation(const char *name, int32_t rank) const {
  Permutation permutation;
  std::ranges::iota(permutation, 0);
  if (auto given = permutations.find(name); given != permutations.end()) {
    if (!std::ranges::is_permutation(given->second,
                                     std::span(permutation).first(rank)))
      throw std::runtime_error(name + "_perm must be a permutation of "s +
                               std::to_string(rank) + " axes");
    std::ranges::copy(given->second, permutation.begin());
  }
  return permutation;
}

void Kernel::compute(ort::KernelContext *context) const {
  ort::Value *value = nullptr;
  const ort::MemoryInfo *place = nullptr;
  int ordinal = 0;
  void *stream = nullptr;
  check(api.KernelContext_GetInput(context, 0, &value));
  if (value && memory == FP8ATTN_MEMORY_DEVICE) {
    check(api.GetTensorMemoryInfo(value, &place));
    check(api.MemoryInfoGetId(place, &ordinal));
    check(api.KernelContext_GetGPUComputeStream(context, &stream));
  }
  ort::Backend &backend = ort::Backend::get(ordinal);
  const ort::Program &program = backend.compile(function);

  size_t inputs = 0, outputs = 0, workspace = 0;
  check(api.KernelContext_GetInputCount(context, &inputs));
  check(api.KernelContext_GetOutputCount(context, &outputs));
  size_t arguments = fp8attnProgramGetNumArguments(program.loaded),
         results = fp8attnProgramGetNumResults(program.loaded);
  if (inputs != arguments || outputs != results)
    throw std::runtime_error("the node's function has " +
                             std::to_string(arguments) + " arguments and " +
                             std::to_string(results) + " results");

  std::vector<Fp8attnTensor> tensors(inputs + outputs);
  for (size_t n = 0; n < inputs; ++n) {
    const auto &info = *fp8attnProgramGetTensorInfo(program.loaded, n);
    check(api.KernelContext_GetInput(context, n, &value));
    tensors[n] = transpose(describe(api, value, info),
                           getPermutation(info.name, info.rank));
  }
  check(fp8attnProgramInferShapes(program.loaded, tensors.data(),
                                  tensors.size(), &workspace));
  for (size_t n = inputs; n < tensors.size(); ++n) {
    const auto &info = *fp8attnProgramGetTensorInfo(program.loaded, n);
    Permutation permutation =
        getPermutation(n == inputs ? "output" : "", info.rank);
    std::array<int64_t, FP8ATTN_MAX_RANK> sizes = {};
    for (int32_t axis = 0; axis < info.rank; ++axis)
      sizes[permutation[axis]] = tensors[n].sizes[axis];
    check(api.KernelContext_GetOutput(context, n - inputs, sizes.data(),
                                      info.rank, &value));
    tensors[n] = transpose(describe(api, value, info), permutation);
  }
  backend.run(program, tensors, memory, stream);
}

template <Fp8attnMemory Memory>
static ort::Status *createKernel(const ort::Op *, const ort::Api *api,
                                 const ort::KernelInfo *info, void **kernel) {
  return toStatus(*api, [&] { *kernel = new Kernel(*api, info, Memory); });
}

static ort::Status *compute(void *opaque, ort::KernelContext *context) {
  auto *kernel = static_cast<Kernel *>(opaque);
  return toStatus(kernel->api, [&] { kernel->compute(context); });
}

template <auto Answer>
constexpr auto kAlways = [](auto...) { return Answer; };

/// The node's function decides how many tensors it has, and their types.
template <Fp8attnMemory Memory>
constexpr ort::Op kAttention = {
    .getName = [](const ort::Op *) { return "FusedAttention"; },
    .getProvider =
        [](const ort::Op *) {
          return Memory == FP8ATTN_MEMORY_HOST ? "CPUExecutionProvider"
                                               : "CUDAExecutionProvider";
        },
    .getInputType = kAlways<ort::ElementType::Any>,
    .getNumInputs = kAlways<size_t(1)>,
    .getOutputType = kAlways<ort::ElementType::Any>,
    .getNumOutputs = kAlways<size_t(1)>,
    .destroyKernel = [](void *kernel) { delete static_cast<Kernel *>(kernel); },
    .getInputArity = kAlways<ort::Arity::Variadic>,
    .getOutputArity = kAlways<ort::Arity::Variadic>,
    .getInputMemoryType = kAlways<ort::MemoryType::Default>,
    .getLeastInputs = kAlways<1>,
    .hasInputsOfOneType = kAlways<0>,
    .getLeastOutputs = kAlways<1>,
    .hasOutputsOfOneType = kAlways<0>,
    .createKernel = createKernel<Memory>,
    .compute = compute,
    .getFirstOpset = kAlways<kVersion>,
    .getLastOpset = kAlways<kVersion>};

// NOLINTNEXTLINE(readability-identifier-naming): ONNX Runtime looks for it.
extern "C" ort::Status *RegisterCustomOps(ort::SessionOptions *options,
                                          const ort::ApiBase *base) {
  const ort::Api *api = base->getApi(ort::kApiVersion);
  if (!api)
    return base->getApi(1)->CreateStatus(
        ort::ErrorCode::Fail, "fp8attn needs ONNX Runtime 1.17 or later");
  return toStatus(*api, [&] {
    // It must outlive every session.
    static ort::Domain *domain = [&] {
      ort::Domain *created = nullptr;
      check(api->CreateCustomOpDomain("fp8attn", &created));
      for (const ort::Op *op : {&kAttention<FP8ATTN_MEMORY_HOST>,
                                &kAttention<FP8ATTN_MEMORY_DEVICE>})
        check(api->CustomOpDomain_Add(created, op));
      return created;
    }();
    check(api->AddCustomOpDomain(options, domain));
  });
}
