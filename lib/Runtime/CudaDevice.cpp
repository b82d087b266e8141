//===- CudaDevice.cpp - A GPU behind the CUDA driver ----------------------===//

#include "fp8attn/Runtime/CudaDevice.h"

#include "CudaDriver.h"
#include "Support.h"

#include "fp8attn/Target/Targets.h"

#include <algorithm>
#include <cstring>
#include <dlfcn.h>
#include <mutex>
#include <thread>
#include <vector>

using namespace fp8attn::runtime;
using cuda::Result;

/// Calls the driver, and returns its failure.
#define CALL(symbol, ...)                                                      \
  RETURN_IF_FAILED(getDriver().check(#symbol, getDriver().symbol(__VA_ARGS__)))

namespace {

struct Driver : cuda::Functions {
  Driver() { status = open(); }

  Status check(const char *symbol, Result result) const {
    if (result == Result::Success)
      return Status::success();
    const char *text = nullptr;
    cuGetErrorString(result, &text);
    return fail(symbol, " failed with CUDA error ", int(result), ": ",
                text ? text : "unknown error");
  }

  /// Whether the failure only means that this machine has no GPU.
  bool absent = false;
  Status status = Status::success();

private:
  Status open() {
    void *library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
    if (!library) {
      absent = true;
      return fail("cannot open the CUDA driver: ", dlerror());
    }
#define RESOLVE(symbol, ...)                                                   \
  symbol = reinterpret_cast<decltype(symbol)>(dlsym(library, #symbol));        \
  if (!symbol)                                                                 \
    return fail("the CUDA driver is too old: it lacks " #symbol);
    FP8ATTN_CUDA_FUNCTIONS(RESOLVE)
#undef RESOLVE
    Result result = cuInit(0);
    absent = result == Result::NoDevice || result == Result::StubLibrary;
    return check("cuInit", result);
  }
};

const Driver &getDriver() {
  // Never destroyed: callers may release programs while the process exits.
  static const Driver *driver = new Driver;
  return *driver;
}

/// Makes a context current, and leaves the thread as it found it. If that
/// fails, so does the call in its scope.
class ContextScope {
public:
  explicit ContextScope(cuda::Context context) {
    cuda::Context current = nullptr;
    getDriver().cuCtxGetCurrent(&current);
    pushed = current != context &&
             getDriver().cuCtxPushCurrent_v2(context) == Result::Success;
  }
  ContextScope(const ContextScope &) = delete;
  ~ContextScope() {
    cuda::Context popped;
    if (pushed)
      getDriver().cuCtxPopCurrent_v2(&popped);
  }

private:
  bool pushed;
};

struct Place {
  /// Unknown for pageable memory, which the driver never saw.
  cuda::MemoryType type = cuda::MemoryType::Unknown;
  int device = -1;
};

/// Asking for a single attribute would be an error for pageable memory.
Place locate(const void *address) {
  Place place;
  constexpr cuda::PointerAttribute kWanted[] = {
      cuda::PointerAttribute::MemoryType,
      cuda::PointerAttribute::DeviceOrdinal};
  void *values[] = {&place.type, &place.device};
  getDriver().cuPointerGetAttributes(std::size(values), kWanted, values,
                                     address);
  return place;
}

/// The driver moves pageable memory through a pinned buffer at the speed of one
/// core's memcpy, which is a fraction of the bus's. This does it on several.
class Staging {
public:
  static constexpr size_t kChunkBytes = 1 << 20, kMaxThreads = 8;

  explicit Staging(cuda::Context context) : context(context) {}
  Staging(const Staging &) = delete;
  ~Staging() {
    ContextScope scope(context);
    if (pinned)
      getDriver().cuMemFreeHost(pinned);
  }

  Status copy(std::byte *to, const std::byte *from, size_t bytes,
              bool isUpload) {
    std::scoped_lock lock(turn);
    if (!pinned)
      CALL(cuMemAllocHost_v2, &pinned, kMaxThreads * kChunkBytes);
    size_t count =
        std::clamp<size_t>(std::thread::hardware_concurrency(), 1, kMaxThreads);
    auto copyShare = [&](size_t thread) {
      ContextScope scope(context);
      void *slot = static_cast<std::byte *>(pinned) + thread * kChunkBytes;
      for (size_t at = thread * kChunkBytes; at < bytes;
           at += count * kChunkBytes) {
        size_t size = std::min(kChunkBytes, bytes - at);
        if (isUpload) {
          CALL(cuMemcpy, to + at, std::memcpy(slot, from + at, size), size);
        } else {
          CALL(cuMemcpy, slot, from + at, size);
          std::memcpy(to + at, slot, size);
        }
      }
      return Status::success();
    };
    std::vector results(count, Status::success());
    std::vector<std::jthread> threads;
    for (size_t n = 0; n < count; ++n)
      threads.emplace_back([&, n] { results[n] = copyShare(n); });
    threads.clear();
    for (Status &result : results)
      RETURN_IF_FAILED(std::move(result));
    return Status::success();
  }

private:
  cuda::Context context;
  std::mutex turn;
  void *pinned = nullptr;
};

class CudaModule : public Module {
public:
  explicit CudaModule(cuda::Context context) : context(context) {}
  ~CudaModule() override {
    ContextScope scope(context);
    if (module)
      getDriver().cuModuleUnload(module);
  }

  Status load(std::span<const uint8_t> cubin,
              std::span<const std::string> kernels, int maxSharedBytes) {
    if (cubin.empty())
      return fail("the program has no cubin");
    ContextScope scope(context);
    CALL(cuModuleLoadData, &module, cubin.data());
    for (const std::string &kernel : kernels) {
      cuda::Function &function = functions.emplace_back();
      CALL(cuModuleGetFunction, &function, module, kernel.c_str());
      // More than 48 KiB of shared memory must be asked for in advance.
      int staticBytes;
      CALL(cuFuncGetAttribute, &staticBytes,
           cuda::FunctionAttribute::StaticSharedBytes, function);
      CALL(cuFuncSetAttribute, function,
           cuda::FunctionAttribute::MaxDynamicSharedBytes,
           maxSharedBytes - staticBytes);
    }
    return Status::success();
  }

  Status launch(unsigned kernel, const Launch &launch) override {
    cuda::LaunchAttribute overlap = {
        cuda::LaunchAttributeId::ProgrammaticStreamSerialization, {1}};
    cuda::LaunchConfig config = {
        .grid = {launch.grid[0], launch.grid[1], launch.grid[2]},
        .block = {launch.threads, 1, 1},
        .sharedBytes = launch.sharedBytes,
        .stream = launch.stream,
        .attributes = &overlap,
        .numAttributes = launch.overlapsPrevious ? 1u : 0u};
    ContextScope scope(context);
    CALL(cuLaunchKernelEx, &config, functions[kernel], launch.parameters.data(),
         nullptr);
    return Status::success();
  }

private:
  cuda::Context context;
  cuda::ModuleRef module = nullptr;
  std::vector<cuda::Function> functions;
};

class CudaDevice : public Device {
public:
  ~CudaDevice() override {
    staging.reset();
    if (context)
      getDriver().cuDevicePrimaryCtxRelease_v2(handle);
  }

  Status open(int ordinal) {
    using cuda::DeviceAttribute;
    CALL(cuDeviceGet, &handle, ordinal);
    CALL(cuDeviceGetName, name, sizeof(name), handle);
    int major, minor;
    CALL(cuDeviceGetAttribute, &major, DeviceAttribute::CapabilityMajor,
         handle);
    CALL(cuDeviceGetAttribute, &minor, DeviceAttribute::CapabilityMinor,
         handle);
    const auto *found = fp8attn::Target::find(major, minor);
    if (!found)
      return fail(getName(), " has compute capability ", major, ".", minor,
                  ", but fp8attn supports only ",
                  fp8attn::Target::describeAll());
    target = found->name;
    CALL(cuDeviceGetAttribute, &multiprocessors,
         DeviceAttribute::MultiprocessorCount, handle);
    CALL(cuDeviceGetAttribute, &maxSharedBytes,
         DeviceAttribute::MaxSharedBytesOptIn, handle);
    CALL(cuDevicePrimaryCtxRetain, &context, handle);
    staging = std::make_unique<Staging>(context);
    return Status::success();
  }

  std::string getName() const override { return name; }
  std::string getTarget() const override { return target; }
  unsigned getMultiprocessorCount() const override { return multiprocessors; }

  Status load(std::string_view, std::span<const uint8_t> cubin,
              std::span<const std::string> kernels,
              std::unique_ptr<Module> &module) override {
    auto loaded = std::make_unique<CudaModule>(context);
    RETURN_IF_FAILED(loaded->load(cubin, kernels, maxSharedBytes));
    module = std::move(loaded);
    return Status::success();
  }

  Status encode(const TensorMapSpec &spec, TensorMap &map) override {
    using cuda::DataType;
    using cuda::Swizzle;
    DataType type = spec.elementBytes == 1   ? DataType::UInt8
                    : spec.elementBytes == 2 ? DataType::UInt16
                    : spec.elementBytes == 4 ? DataType::UInt32
                                             : DataType::UInt64;
    Swizzle swizzle = spec.swizzleBytes == 0    ? Swizzle::None
                      : spec.swizzleBytes == 32 ? Swizzle::Bytes32
                      : spec.swizzleBytes == 64 ? Swizzle::Bytes64
                                                : Swizzle::Bytes128;
    constexpr uint32_t kEveryElement[TensorMapSpec::kMaxRank] = {1, 1, 1, 1, 1};
    ContextScope scope(context);
    // The driver's strides leave out the innermost axis.
    CALL(cuTensorMapEncodeTiled, &map, type, spec.rank, spec.address,
         spec.sizes.data(), &spec.strides[1], spec.box.data(), kEveryElement,
         cuda::Interleave::None, swizzle, cuda::L2Promotion::Bytes128,
         cuda::OutOfBoundsFill::Zero);
    return Status::success();
  }

  Status zero(MemoryRange range, void *stream) override {
    ContextScope scope(context);
    CALL(cuMemsetD8Async, range.address, 0, range.bytes, stream);
    return Status::success();
  }

  Status allocate(size_t bytes, void *&address) override {
    ContextScope scope(context);
    // The driver refuses to allocate nothing.
    CALL(cuMemAlloc_v2, &address, bytes ? bytes : 1);
    return Status::success();
  }

  void deallocate(void *address) override {
    ContextScope scope(context);
    getDriver().cuMemFree_v2(address);
  }

  Status copy(void *to, const void *from, size_t bytes) override {
    ContextScope scope(context);
    // cuMemcpy is not ordered with non-blocking streams, and may return before
    // pageable memory has reached the device.
    CALL(cuCtxSynchronize);
    auto isStaged = [&](const void *host, const void *device) {
      return bytes >= Staging::kMaxThreads * Staging::kChunkBytes &&
             locate(host).type == cuda::MemoryType::Unknown && owns(device);
    };
    if (bool isUpload = isStaged(from, to); isUpload || isStaged(to, from)) {
      RETURN_IF_FAILED(staging->copy(static_cast<std::byte *>(to),
                                     static_cast<const std::byte *>(from),
                                     bytes, isUpload));
    } else if (bytes) {
      CALL(cuMemcpy, to, from, bytes);
    }
    CALL(cuCtxSynchronize);
    return Status::success();
  }

  bool owns(const void *address) const override {
    ContextScope scope(context);
    Place place = locate(address);
    return place.type == cuda::MemoryType::Device && place.device == handle;
  }

private:
  int handle = 0;
  cuda::Context context = nullptr;
  std::unique_ptr<Staging> staging;
  char name[256] = {};
  std::string target;
  int multiprocessors = 0;
  int maxSharedBytes = 0;
};

} // namespace

Status fp8attn::runtime::getCudaDeviceCount(int &count) {
  count = 0;
  if (getDriver().absent)
    return Status::success();
  RETURN_IF_FAILED(getDriver().status);
  CALL(cuDeviceGetCount, &count);
  return Status::success();
}

Status fp8attn::runtime::createCudaDevice(int ordinal,
                                          std::unique_ptr<Device> &device) {
  RETURN_IF_FAILED(getDriver().status);
  int count;
  CALL(cuDeviceGetCount, &count);
  if (ordinal < 0 || ordinal >= count)
    return fail("there is no CUDA device ", ordinal, ": the driver sees ",
                count);
  auto opened = std::make_unique<CudaDevice>();
  RETURN_IF_FAILED(opened->open(ordinal));
  device = std::move(opened);
  return Status::success();
}
