//===- Handles.h - What the C API's files share -----------------*- C++ -*-===//

#ifndef FP8ATTN_LIB_CAPI_HANDLES_H
#define FP8ATTN_LIB_CAPI_HANDLES_H

#include "fp8attn-c/Runtime.h"
#include "fp8attn/Runtime/Device.h"

struct Fp8attnError {
  std::string message;
};

struct Fp8attnDevice {
  std::shared_ptr<fp8attn::runtime::Device> device;
  std::string name = device->getName();
  std::string target = device->getTarget();
};

inline Fp8attnError *wrap(const fp8attn::runtime::Status &status) {
  return status.failed() ? new Fp8attnError{status.message()} : nullptr;
}

#define REQUIRE(pointer)                                                       \
  if (!(pointer))                                                              \
  return new Fp8attnError{std::string(__func__) + ": '" #pointer "' is null"}

#endif // FP8ATTN_LIB_CAPI_HANDLES_H
