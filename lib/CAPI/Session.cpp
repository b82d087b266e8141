//===- Session.cpp - The C API of sessions --------------------------------===//

#include "fp8attn-c/Session.h"

#include "Handles.h"
#include "fp8attn/Runtime/Session.h"

#include <cstdio>
#include <cstdlib>
#include <mutex>
#include <utility>

using namespace fp8attn;

struct Fp8attnSession {
  runtime::Session session;
  std::unique_ptr<Fp8attnError> firstError;
};

static thread_local Fp8attnSession *current = nullptr;

Fp8attnError *fp8attnSessionCreate(Fp8attnDevice *device, int32_t memory,
                                   void *stream, Fp8attnSession **session) {
  REQUIRE(session);
  *session = nullptr;
  REQUIRE(device);
  if (memory != FP8ATTN_MEMORY_HOST && memory != FP8ATTN_MEMORY_DEVICE)
    return new Fp8attnError{"'memory' is not an Fp8attnMemory"};
  *session = new Fp8attnSession{
      {device->device, memory == FP8ATTN_MEMORY_HOST, stream}};
  return nullptr;
}

void fp8attnSessionDestroy(Fp8attnSession *session) {
  if (current == session)
    current = nullptr;
  delete session;
}

Fp8attnSession *fp8attnSessionMakeCurrent(Fp8attnSession *session) {
  return std::exchange(current, session);
}

Fp8attnError *fp8attnSessionCheck(Fp8attnSession *session) {
  REQUIRE(session);
  return session->firstError.release();
}

static void printError(const std::string &message) {
  std::fprintf(stderr, "fp8attn: error: %s\n", message.c_str());
}

static std::shared_ptr<runtime::Device> openDefaultDevice() {
  const char *target = std::getenv("FP8ATTN_SIMULATE");
  Fp8attnDevice *device;
  std::unique_ptr<Fp8attnError> error(
      target && *target ? fp8attnDeviceOpenSimulator(
                              target, FP8ATTN_COMPLETION_RANDOM, 0, &device)
                        : fp8attnDeviceOpenCuda(0, &device));
  if (!error)
    return std::unique_ptr<Fp8attnDevice>(device)->device;
  printError(error->message + "; to use the simulator, set FP8ATTN_SIMULATE "
                              "to the target, such as sm_90a");
  return nullptr;
}

/// Threads without a session take turns with this one. It is never destroyed,
/// since the driver may go first.
static runtime::Session &getSharedSession() {
  static auto *shared = new runtime::Session(
      openDefaultDevice(), /*takesHostMemory=*/true, /*stream=*/nullptr);
  return *shared;
}
static std::mutex turn;

template <typename Action>
static auto withSession(Action action) {
  if (current)
    return action(current->session);
  std::scoped_lock lock(turn);
  return action(getSharedSession());
}

static runtime::LinkedArtifact unwrap(const void *artifact, size_t size,
                                      uint64_t key) {
  return {{static_cast<const char *>(artifact), size}, key};
}

void fp8attnLinkedInferShapes(const void *artifact, size_t size, uint64_t key,
                              Fp8attnTensor *tensors, size_t count) {
  withSession([&](runtime::Session &session) {
    session.inferShapes(unwrap(artifact, size, key), {tensors, count});
  });
}

void fp8attnLinkedRun(const void *artifact, size_t size, uint64_t key,
                      const Fp8attnTensor *tensors, size_t count) {
  runtime::Status status = withSession([&](runtime::Session &session) {
    return session.run(unwrap(artifact, size, key), {tensors, count});
  });
  if (!status.failed())
    return;
  if (!current)
    printError(status.message());
  else if (!current->firstError)
    current->firstError.reset(wrap(status));
}
