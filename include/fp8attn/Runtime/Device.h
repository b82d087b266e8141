//===- Device.h - What a launch plan runs on --------------------*- C++ -*-===//
//
// The runtime evaluates a plan into calls of this interface, which the CUDA
// driver and the simulator both implement.
//
//===----------------------------------------------------------------------===//

#ifndef FP8ATTN_RUNTIME_DEVICE_H
#define FP8ATTN_RUNTIME_DEVICE_H

#include "fp8attn/Runtime/Status.h"

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>

namespace fp8attn::runtime {

/// A tiled TMA view of global memory. Axes run from the innermost outwards.
/// Elements outside `sizes` read as zero and are not written.
struct TensorMapSpec {
  static constexpr unsigned kMaxRank = 5;

  void *address;
  unsigned elementBytes;
  unsigned rank;
  std::array<uint64_t, kMaxRank> sizes;
  /// In bytes; the innermost stride is `elementBytes`.
  std::array<uint64_t, kMaxRank> strides;
  std::array<uint32_t, kMaxRank> box;
  /// 0 (none), 32, 64 or 128.
  unsigned swizzleBytes;
};

/// A tensor map as a kernel parameter. Only the device knows its encoding.
struct alignas(64) TensorMap {
  std::array<std::byte, 128> opaque;
};

/// Global memory that a kernel may touch.
struct MemoryRange {
  void *address;
  size_t bytes;
};

struct Launch {
  std::array<uint32_t, 3> grid;
  uint32_t threads;
  uint32_t sharedBytes;
  /// May start while the previous launch drains; the kernel then orders itself
  /// with `griddepcontrol.wait`.
  bool overlapsPrevious;
  /// One pointer to each parameter's value.
  std::span<void *> parameters;
  /// The call's tensors and workspace, for devices that check accesses.
  std::span<const MemoryRange> memory;
  void *stream;
};

/// Device code that is ready to launch, from any thread.
class Module {
public:
  virtual ~Module() = default;
  /// `kernel` indexes the names that the module was loaded with.
  virtual Status launch(unsigned kernel, const Launch &launch) = 0;
};

class Device {
public:
  virtual ~Device() = default;

  virtual std::string getName() const = 0;
  /// The architecture that programs must be compiled for, such as "sm_90a".
  virtual std::string getTarget() const = 0;
  virtual unsigned getMultiprocessorCount() const = 0;

  virtual Status load(std::string_view ptx, std::span<const uint8_t> cubin,
                      std::span<const std::string> kernels,
                      std::unique_ptr<Module> &module) = 0;
  virtual Status encode(const TensorMapSpec &spec, TensorMap &map) = 0;
  virtual Status zero(MemoryRange range, void *stream) = 0;

  /// For callers without a framework; running a plan uses none of these.
  virtual Status allocate(size_t bytes, void *&address) = 0;
  virtual void deallocate(void *address) = 0;
  /// Copies in either direction, after all earlier work has finished.
  virtual Status copy(void *to, const void *from, size_t bytes) = 0;
  /// Whether an address is known to lie in this device's own memory.
  virtual bool owns(const void *address) const { return false; }
};

} // namespace fp8attn::runtime

#endif // FP8ATTN_RUNTIME_DEVICE_H
