//===- CudaDriver.h - The part of the driver's ABI that we call -*- C++ -*-===//
//
// Declared here so that building needs no CUDA toolkit. The tests call it
// against a driver that is compiled with the toolkit's cuda.h.
//
//===----------------------------------------------------------------------===//

#ifndef FP8ATTN_LIB_RUNTIME_CUDADRIVER_H
#define FP8ATTN_LIB_RUNTIME_CUDADRIVER_H

#include <cstddef>
#include <cstdint>

namespace fp8attn::runtime::cuda {

using Context = struct ContextHandle *;
using ModuleRef = struct ModuleHandle *;
using Function = struct FunctionHandle *;

enum class Result { Success = 0, StubLibrary = 34, NoDevice = 100 };
enum class DeviceAttribute {
  MultiprocessorCount = 16,
  CapabilityMajor = 75,
  CapabilityMinor = 76,
  MaxSharedBytesOptIn = 97,
};
enum class FunctionAttribute {
  StaticSharedBytes = 1,
  MaxDynamicSharedBytes = 8
};
enum class PointerAttribute { MemoryType = 2, DeviceOrdinal = 9 };
enum class MemoryType { Unknown = 0, Device = 2 };
enum class DataType { UInt8 = 0, UInt16 = 1, UInt32 = 2, UInt64 = 4 };
enum class Interleave { None = 0 };
enum class Swizzle { None = 0, Bytes32 = 1, Bytes64 = 2, Bytes128 = 3 };
enum class L2Promotion { Bytes128 = 2 };
enum class OutOfBoundsFill { Zero = 0 };
enum class LaunchAttributeId { ProgrammaticStreamSerialization = 6 };

struct LaunchAttribute {
  LaunchAttributeId id;
  /// A 64-byte union, of which we use an `int`.
  alignas(8) int value[16];
};

struct LaunchConfig {
  unsigned grid[3];
  unsigned block[3];
  unsigned sharedBytes;
  void *stream;
  LaunchAttribute *attributes;
  unsigned numAttributes;
};

/// X(symbol, parameters...). All return a Result. A CUdevice is an `int`, and
/// a CUdeviceptr is passed like a pointer.
#define FP8ATTN_CUDA_FUNCTIONS(X)                                              \
  X(cuInit, unsigned)                                                          \
  X(cuGetErrorString, Result, const char **)                                   \
  X(cuDeviceGetCount, int *)                                                   \
  X(cuDeviceGet, int *, int)                                                   \
  X(cuDeviceGetName, char *, int, int)                                         \
  X(cuDeviceGetAttribute, int *, DeviceAttribute, int)                         \
  X(cuDevicePrimaryCtxRetain, Context *, int)                                  \
  X(cuDevicePrimaryCtxRelease_v2, int)                                         \
  X(cuCtxGetCurrent, Context *)                                                \
  X(cuCtxPushCurrent_v2, Context)                                              \
  X(cuCtxPopCurrent_v2, Context *)                                             \
  X(cuCtxSynchronize, void)                                                    \
  X(cuModuleLoadData, ModuleRef *, const void *)                               \
  X(cuModuleUnload, ModuleRef)                                                 \
  X(cuModuleGetFunction, Function *, ModuleRef, const char *)                  \
  X(cuFuncGetAttribute, int *, FunctionAttribute, Function)                    \
  X(cuFuncSetAttribute, Function, FunctionAttribute, int)                      \
  X(cuLaunchKernelEx, const LaunchConfig *, Function, void **, void **)        \
  X(cuTensorMapEncodeTiled, void *, DataType, uint32_t, void *,                \
    const uint64_t *, const uint64_t *, const uint32_t *, const uint32_t *,    \
    Interleave, Swizzle, L2Promotion, OutOfBoundsFill)                         \
  X(cuMemsetD8Async, void *, unsigned char, size_t, void *)                    \
  X(cuMemAlloc_v2, void **, size_t)                                            \
  X(cuMemFree_v2, void *)                                                      \
  X(cuMemAllocHost_v2, void **, size_t)                                        \
  X(cuMemFreeHost, void *)                                                     \
  X(cuPointerGetAttributes, unsigned, const PointerAttribute *, void *const *, \
    const void *)                                                              \
  X(cuMemcpy, void *, const void *, size_t)

struct Functions {
#define DECLARE(symbol, ...) Result (*symbol)(__VA_ARGS__) = nullptr;
  FP8ATTN_CUDA_FUNCTIONS(DECLARE) // NOLINT(readability-identifier-naming)
#undef DECLARE
};

} // namespace fp8attn::runtime::cuda

#endif // FP8ATTN_LIB_RUNTIME_CUDADRIVER_H
