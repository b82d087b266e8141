//===- CustomOp.cpp - The fused attention node, for ONNX Runtime ----------===//
//
// A node holds an attn function as text. It is compiled when a session is
// created, and runs on the GPU, or on the simulator where there is none. The op
// belongs to the CPU provider, so its tensors are copied to the GPU and back.
//
//===----------------------------------------------------------------------===//

#include "Abi.h"

#include "fp8attn-c/Compiler.h"
#include "fp8attn-c/Session.h"

#include <cstdio>
#include <cstdlib>
#include <map>
#include <memory>
#include <mutex>
#include <stdexcept>
#include <string>
#include <vector>

using namespace fp8attn;

/// The opset of the domain "fp8attn". The Python package writes the same.
constexpr int kVersion = 1;

static void check(Fp8attnError *error) {
  if (std::unique_ptr<Fp8attnError, void (*)(Fp8attnError *)> owned{
          error, fp8attnErrorDestroy})
    throw std::runtime_error(fp8attnErrorGetMessage(error));
}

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

static std::string getVariable(const char *name, const char *otherwise = "") {
  const char *value = std::getenv(name);
  return value && *value ? value : otherwise;
}

/// The Python package's.
static std::string getCacheDirectory() {
  if (const char *directory = std::getenv("FP8ATTN_CACHE_DIR"))
    return directory;
  if (std::string root = getVariable("XDG_CACHE_HOME"); !root.empty())
    return root + "/fp8attn";
  std::string home = getVariable("HOME");
  return home.empty() ? "" : home + "/.cache/fp8attn";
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

static Fp8attnTensor describe(const ort::Api &api, ort::Value *value,
                              const Fp8attnTensorInfo &wanted) {
  using namespace std::string_literals;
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

struct Program {
  std::string artifact;
  uint64_t key;
  Fp8attnProgram *loaded;
};

/// The process's device, and the programs that its models share.
class Backend {
public:
  /// It is never destroyed, since the driver may go first.
  static Backend &get() {
    static auto *backend = new Backend;
    return *backend;
  }

  const Program &compile(const std::string &function);
  void run(const Program &program, const std::vector<Fp8attnTensor> &tensors);

private:
  Backend();

  std::mutex turn;
  Fp8attnDevice *device = nullptr;
  Fp8attnSession *session = nullptr;
  std::map<std::string, Program> programs;
};

/// One node of one session.
struct Kernel {
  void compute(ort::KernelContext *context) const;

  const ort::Api &api;
  const Program &program;
};

} // namespace

Backend::Backend() {
  int32_t gpus = 0;
  check(fp8attnGetCudaDeviceCount(&gpus));
  std::string target = getVariable("FP8ATTN_SIMULATE", "sm_90a");
  check(gpus ? fp8attnDeviceOpenCuda(0, &device)
             : fp8attnDeviceOpenSimulator(
                   target.c_str(), FP8ATTN_COMPLETION_RANDOM, 0, &device));
  check(fp8attnSessionCreate(device, FP8ATTN_MEMORY_HOST, nullptr, &session));
  if (!gpus)
    std::fprintf(stderr,
                 "fp8attn: there is no GPU, so attention runs on the %s "
                 "simulator\n",
                 target.c_str());
}

const Program &Backend::compile(const std::string &function) {
  std::scoped_lock lock(turn);
  if (auto known = programs.find(function); known != programs.end())
    return known->second;
  std::string cache = getCacheDirectory();
  Fp8attnCompileOptions options = {.target = fp8attnDeviceGetTarget(device),
                                   .sourceName = "function",
                                   .cacheDirectory =
                                       cache.empty() ? nullptr : cache.c_str()};
  std::unique_ptr<Fp8attnCompilation, void (*)(Fp8attnCompilation *)> compiled(
      fp8attnCompile(function.data(), function.size(), &options),
      fp8attnCompilationDestroy);
  size_t size = 0;
  const void *artifact = fp8attnCompilationGetOutput(compiled.get(), &size);
  if (!artifact)
    throw std::runtime_error(fp8attnCompilationGetDiagnostics(compiled.get()));
  Program program = {{static_cast<const char *>(artifact), size},
                     programs.size()};
  check(fp8attnProgramLoad(device, artifact, size, &program.loaded));
  return programs[function] = std::move(program);
}

void Backend::run(const Program &program,
                  const std::vector<Fp8attnTensor> &tensors) {
  std::scoped_lock lock(turn);
  Fp8attnSession *previous = fp8attnSessionMakeCurrent(session);
  fp8attnLinkedRun(program.artifact.data(), program.artifact.size(),
                   program.key, tensors.data(), tensors.size());
  fp8attnSessionMakeCurrent(previous);
  check(fp8attnSessionCheck(session));
}

void Kernel::compute(ort::KernelContext *context) const {
  size_t inputs = 0, outputs = 0, workspace = 0;
  check(api.KernelContext_GetInputCount(context, &inputs));
  check(api.KernelContext_GetOutputCount(context, &outputs));
  size_t arguments = fp8attnProgramGetNumArguments(program.loaded),
         results = fp8attnProgramGetNumResults(program.loaded);
  if (inputs != arguments || outputs != results)
    throw std::runtime_error("the node's function has " +
                             std::to_string(arguments) + " arguments and " +
                             std::to_string(results) + " results");

  auto getInfo = [&](size_t n) {
    return *fp8attnProgramGetTensorInfo(program.loaded, n);
  };
  std::vector<Fp8attnTensor> tensors(inputs + outputs);
  ort::Value *value = nullptr;
  for (size_t n = 0; n < inputs; ++n) {
    check(api.KernelContext_GetInput(context, n, &value));
    tensors[n] = describe(api, value, getInfo(n));
  }
  check(fp8attnProgramInferShapes(program.loaded, tensors.data(),
                                  tensors.size(), &workspace));
  for (size_t n = inputs; n < tensors.size(); ++n) {
    check(api.KernelContext_GetOutput(context, n - inputs, tensors[n].sizes,
                                      getInfo(n).rank, &value));
    tensors[n] = describe(api, value, getInfo(n));
  }
  Backend::get().run(program, tensors);
}

static ort::Status *createKernel(const ort::Op *, const ort::Api *api,
                                 const ort::KernelInfo *info, void **kernel) {
  return toStatus(*api, [&] {
    // The size counts a final null.
    size_t size = 0;
    check(api->KernelInfoGetAttribute_string(info, "function", nullptr, &size));
    std::string function(size - 1, '\0');
    check(api->KernelInfoGetAttribute_string(info, "function", function.data(),
                                             &size));
    *kernel = new Kernel{*api, Backend::get().compile(function)};
  });
}

static ort::Status *compute(void *opaque, ort::KernelContext *context) {
  auto *kernel = static_cast<Kernel *>(opaque);
  return toStatus(kernel->api, [&] { kernel->compute(context); });
}

template <auto Answer>
constexpr auto kAlways = [](auto...) { return Answer; };

/// The node's function decides how many tensors it has, and their types.
constexpr ort::Op kAttention = {
    .getName = [](const ort::Op *) { return "FusedAttention"; },
    .getProvider = kAlways<static_cast<const char *>(nullptr)>,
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
    .createKernel = createKernel,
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
      check(api->CustomOpDomain_Add(created, &kAttention));
      return created;
    }();
    check(api->AddCustomOpDomain(options, domain));
  });
}
