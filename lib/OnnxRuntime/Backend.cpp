//===- Backend.cpp - The devices that fused nodes run on ------------------===//

#include "Backend.h"

#include "fp8attn-c/Compiler.h"

#include <cstdio>
#include <cstdlib>
#include <memory>
#include <stdexcept>

using namespace fp8attn;
using ort::Backend, ort::Program;

void ort::check(Fp8attnError *error) {
  if (std::unique_ptr<Fp8attnError, void (*)(Fp8attnError *)> owned{
          error, fp8attnErrorDestroy})
    throw std::runtime_error(fp8attnErrorGetMessage(error));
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

Backend &Backend::get(int ordinal) {
  static std::mutex opening;
  static auto *backends = new std::map<int, Backend *>;
  std::scoped_lock lock(opening);
  Backend *&backend = (*backends)[ordinal];
  if (!backend)
    backend = new Backend(ordinal);
  return *backend;
}

Backend::Backend(int ordinal) {
  int32_t gpus = 0;
  check(fp8attnGetCudaDeviceCount(&gpus));
  if (gpus) {
    check(fp8attnDeviceOpenCuda(ordinal, &device));
    return;
  }
  std::string target = getVariable("FP8ATTN_SIMULATE", "sm_90a");
  check(fp8attnDeviceOpenSimulator(target.c_str(), FP8ATTN_COMPLETION_RANDOM, 0,
                                   &device));
  std::fprintf(
      stderr,
      "fp8attn: there is no GPU, so attention runs on the %s simulator\n",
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
                  std::span<const Fp8attnTensor> tensors, Fp8attnMemory memory,
                  void *stream) {
  std::scoped_lock lock(turn);
  Fp8attnSession *&session = sessions[{memory, stream}];
  if (!session)
    check(fp8attnSessionCreate(device, memory, stream, &session));
  Fp8attnSession *previous = fp8attnSessionMakeCurrent(session);
  fp8attnLinkedRun(program.artifact.data(), program.artifact.size(),
                   program.key, tensors.data(), tensors.size());
  fp8attnSessionMakeCurrent(previous);
  check(fp8attnSessionCheck(session));
}
