/* A CUDA driver that prints its calls. It is compiled with the toolkit's
 * cuda.h, so it checks the runtime's own declarations of the driver's ABI.
 * $MOCK_MAJOR is the compute capability, and $MOCK_INIT what cuInit returns. */

#include <cuda.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static char primary;
static _Thread_local CUcontext current;
/* Device memory is cut from this, and never reused. */
static alignas(256) char memory[64 << 20];
static size_t used;

static int getSetting(const char *name, int otherwise) {
  const char *text = getenv(name);
  return text ? (int)strtol(text, nullptr, 10) : otherwise;
}

static CUresult inContext() {
  return current == (CUcontext)&primary ? CUDA_SUCCESS
                                        : CUDA_ERROR_INVALID_CONTEXT;
}

CUresult cuInit(unsigned flags) { return getSetting("MOCK_INIT", 0); }

CUresult cuGetErrorString(CUresult error, const char **text) {
  *text = "mock error";
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetCount(int *count) {
  *count = 1;
  return CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice *device, int ordinal) {
  *device = ordinal;
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetName(char *name, int length, CUdevice device) {
  snprintf(name, length, "Mock GPU");
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute,
                              CUdevice device) {
  if (attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)
    *value = getSetting("MOCK_MAJOR", 9);
  else if (attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)
    *value = 0;
  else if (attribute == CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)
    *value = 132;
  else if (attribute == CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)
    *value = 232448;
  else
    return CUDA_ERROR_INVALID_VALUE;
  return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device) {
  *context = (CUcontext)&primary;
  return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRelease(CUdevice device) {
  fprintf(stderr, "release, with %s context current\n", current ? "a" : "no");
  return CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext *context) {
  *context = current;
  return CUDA_SUCCESS;
}

CUresult cuCtxPushCurrent(CUcontext context) {
  current = context;
  return CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent(CUcontext *context) {
  *context = current;
  current = nullptr;
  return CUDA_SUCCESS;
}

CUresult cuCtxSynchronize() {
  fprintf(stderr, "synchronize\n");
  return inContext();
}

CUresult cuModuleLoadData(CUmodule *module, const void *image) {
  fprintf(stderr, "load %.3s\n", (const char *)image + 1);
  *module = (CUmodule)&primary;
  return inContext();
}

CUresult cuModuleUnload(CUmodule module) {
  fprintf(stderr, "unload\n");
  return inContext();
}

CUresult cuModuleGetFunction(CUfunction *function, CUmodule module,
                             const char *name) {
  *function = (CUfunction)strdup(name);
  return inContext();
}

CUresult cuFuncGetAttribute(int *value, CUfunction_attribute attribute,
                            CUfunction function) {
  *value = 448;
  return attribute == CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES
             ? inContext()
             : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuFuncSetAttribute(CUfunction function, CUfunction_attribute attribute,
                            int value) {
  fprintf(stderr, "allow %s %d shared bytes\n", (char *)function, value);
  return attribute == CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
             ? inContext()
             : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuLaunchKernelEx(const CUlaunchConfig *config, CUfunction function,
                          void **parameters, void **extra) {
  fprintf(stderr, "launch %s grid %u,%u,%u block %u,%u,%u shared %u",
          (char *)function, config->gridDimX, config->gridDimY,
          config->gridDimZ, config->blockDimX, config->blockDimY,
          config->blockDimZ, config->sharedMemBytes);
  for (unsigned i = 0; i < config->numAttrs; ++i) {
    CUlaunchAttribute attribute = config->attrs[i];
    if (attribute.id == CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION)
      fprintf(stderr, " overlap %d",
              attribute.value.programmaticStreamSerializationAllowed);
  }
  fprintf(stderr, " parameter 4 is %lld\n", *(long long *)parameters[4]);
  return extra || config->hStream ? CUDA_ERROR_INVALID_VALUE : inContext();
}

CUresult cuTensorMapEncodeTiled(
    CUtensorMap *map, CUtensorMapDataType type, cuuint32_t rank, void *address,
    const cuuint64_t *sizes, const cuuint64_t *strides, const cuuint32_t *box,
    const cuuint32_t *steps, CUtensorMapInterleave interleave,
    CUtensorMapSwizzle swizzle, CUtensorMapL2promotion promotion,
    CUtensorMapFloatOOBfill fill) {
  if ((uintptr_t)map % 64 || !address || rank != 2 ||
      type != CU_TENSOR_MAP_DATA_TYPE_UINT32 ||
      interleave != CU_TENSOR_MAP_INTERLEAVE_NONE ||
      swizzle != CU_TENSOR_MAP_SWIZZLE_128B ||
      promotion != CU_TENSOR_MAP_L2_PROMOTION_L2_128B ||
      fill != CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE)
    return CUDA_ERROR_INVALID_VALUE;
  fprintf(stderr, "map sizes %lu,%lu stride %lu box %u,%u steps %u,%u\n",
          sizes[0], sizes[1], strides[0], box[0], box[1], steps[0], steps[1]);
  return inContext();
}

CUresult cuMemsetD8Async(CUdeviceptr address, unsigned char value, size_t bytes,
                         CUstream stream) {
  fprintf(stderr, "fill %zu bytes with %d\n", bytes, value);
  return inContext();
}

CUresult cuMemAlloc(CUdeviceptr *address, size_t bytes) {
  *address = (CUdeviceptr)&memory[used];
  used += (bytes + 255) / 256 * 256;
  if (used > sizeof(memory))
    return CUDA_ERROR_OUT_OF_MEMORY;
  return bytes ? inContext() : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuMemFree(CUdeviceptr address) { return inContext(); }

CUresult cuMemAllocHost(void **address, size_t bytes) {
  fprintf(stderr, "pin %zu bytes\n", bytes);
  *address = malloc(bytes);
  return inContext();
}

CUresult cuMemFreeHost(void *address) {
  free(address);
  return inContext();
}

CUresult cuPointerGetAttributes(unsigned count, CUpointer_attribute *attributes,
                                void **values, CUdeviceptr address) {
  int isOnDevice = address - (CUdeviceptr)memory < sizeof(memory);
  for (unsigned i = 0; i < count; ++i) {
    if (attributes[i] == CU_POINTER_ATTRIBUTE_MEMORY_TYPE)
      *(unsigned *)values[i] = isOnDevice ? CU_MEMORYTYPE_DEVICE : 0;
    else if (attributes[i] == CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL)
      *(int *)values[i] = isOnDevice ? 0 : CU_DEVICE_INVALID;
    else
      return CUDA_ERROR_INVALID_VALUE;
  }
  return CUDA_SUCCESS;
}

CUresult cuMemcpy(CUdeviceptr to, CUdeviceptr from, size_t bytes) {
  memcpy((void *)to, (void *)from, bytes);
  return inContext();
}
