//===- Abi.h - The part of ONNX Runtime's ABI that we use -------*- C++ -*-===//
//
// Declared here so that building needs no ONNX Runtime, whose headers are in
// neither its wheels nor Debian 12. Its C API is a table of functions that only
// ever grows at the end. The tests load the library into the real runtime.
//
//===----------------------------------------------------------------------===//

#ifndef FP8ATTN_LIB_ONNXRUNTIME_ABI_H
#define FP8ATTN_LIB_ONNXRUNTIME_ABI_H

#include <cstddef>
#include <cstdint>

namespace fp8attn::ort {

/// That of release 1.17, which let an op state its opset.
constexpr uint32_t kApiVersion = 17;

struct Domain;
struct KernelContext;
struct KernelInfo;
struct MemoryInfo;
struct SessionOptions;
struct Status;
struct TensorInfo;
struct Value;

enum class ErrorCode { Fail = 1 };
enum class Arity { Variadic = 2 };
enum class MemoryType { Default = 0 };
/// As in ONNX's `TensorProto`.
enum class ElementType {
  Any = 0,
  Float = 1,
  UInt8 = 2,
  Bool = 9,
  Float16 = 10,
  BFloat16 = 16,
  Float8E4M3FN = 17,
  Float8E5M2 = 19
};

struct Api;

/// `OrtCustomOp`.
struct Op {
  uint32_t version = kApiVersion;
  void *createKernelV1 = nullptr;
  const char *(*getName)(const Op *);
  const char *(*getProvider)(const Op *);
  ElementType (*getInputType)(const Op *, size_t);
  size_t (*getNumInputs)(const Op *);
  ElementType (*getOutputType)(const Op *, size_t);
  size_t (*getNumOutputs)(const Op *);
  void *computeV1 = nullptr;
  void (*destroyKernel)(void *);
  Arity (*getInputArity)(const Op *, size_t);
  Arity (*getOutputArity)(const Op *, size_t);
  MemoryType (*getInputMemoryType)(const Op *, size_t);
  int (*getLeastInputs)(const Op *);
  int (*hasInputsOfOneType)(const Op *);
  int (*getLeastOutputs)(const Op *);
  int (*hasOutputsOfOneType)(const Op *);
  Status *(*createKernel)(const Op *, const Api *, const KernelInfo *, void **);
  Status *(*compute)(void *, KernelContext *);
  void *inferShapes = nullptr;
  int (*getFirstOpset)(const Op *);
  int (*getLastOpset)(const Op *);
};

/// X(position in `OrtApi`, name, result, parameters...).
#define FP8ATTN_ORT_FUNCTIONS(X)                                               \
  X(0, CreateStatus, Status *, ErrorCode, const char *)                        \
  X(26, CreateCustomOpDomain, Status *, const char *, Domain **)               \
  X(27, CustomOpDomain_Add, Status *, Domain *, const Op *)                    \
  X(28, AddCustomOpDomain, Status *, SessionOptions *, Domain *)               \
  X(51, GetTensorMutableData, Status *, Value *, void **)                      \
  X(60, GetTensorElementType, Status *, const TensorInfo *, ElementType *)     \
  X(61, GetDimensionsCount, Status *, const TensorInfo *, size_t *)            \
  X(62, GetDimensions, Status *, const TensorInfo *, int64_t *, size_t)        \
  X(65, GetTensorTypeAndShape, Status *, const Value *, TensorInfo **)         \
  X(72, MemoryInfoGetId, Status *, const MemoryInfo *, int *)                  \
  X(87, KernelInfoGetAttribute_string, Status *, const KernelInfo *,           \
    const char *, char *, size_t *)                                            \
  X(88, KernelContext_GetInputCount, Status *, KernelContext *, size_t *)      \
  X(89, KernelContext_GetOutputCount, Status *, KernelContext *, size_t *)     \
  X(90, KernelContext_GetInput, Status *, KernelContext *, size_t, Value **)   \
  X(91, KernelContext_GetOutput, Status *, KernelContext *, size_t,            \
    const int64_t *, size_t, Value **)                                         \
  X(93, ReleaseStatus, void, Status *)                                         \
  X(99, ReleaseTensorTypeAndShapeInfo, void, TensorInfo *)                     \
  X(163, KernelInfoGetAttributeArray_int64, Status *, const KernelInfo *,      \
    const char *, int64_t *, size_t *)                                         \
  X(193, KernelContext_GetGPUComputeStream, Status *, KernelContext *,         \
    void **)                                                                   \
  X(194, GetTensorMemoryInfo, Status *, const Value *, const MemoryInfo **)

struct Api {
  // NOLINTBEGIN(readability-identifier-naming, bugprone-macro-parentheses)
#define DEFINE(position, name, Result, ...)                                    \
  template <typename... Arguments>                                             \
  Result name(Arguments... arguments) const {                                  \
    return reinterpret_cast<Result (*const *)(__VA_ARGS__)>(this)[position](   \
        arguments...);                                                         \
  }
  FP8ATTN_ORT_FUNCTIONS(DEFINE)
#undef DEFINE
  // NOLINTEND(readability-identifier-naming, bugprone-macro-parentheses)
};

/// `OrtApiBase`.
struct ApiBase {
  /// Null if the runtime is older than `version`.
  const Api *(*getApi)(uint32_t version);
};

} // namespace fp8attn::ort

#endif // FP8ATTN_LIB_ONNXRUNTIME_ABI_H
