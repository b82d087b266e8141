//===- Backend.h - The devices that fused nodes run on ----------*- C++ -*-===//

#ifndef FP8ATTN_LIB_ONNXRUNTIME_BACKEND_H
#define FP8ATTN_LIB_ONNXRUNTIME_BACKEND_H

#include "fp8attn-c/Session.h"

#include <map>
#include <mutex>
#include <span>
#include <string>

namespace fp8attn::ort {

/// Takes over an error, and throws its message.
void check(Fp8attnError *error);

struct Program {
  std::string artifact;
  uint64_t key;
  Fp8attnProgram *loaded;
};

/// One GPU, or the simulator where there is none, and the programs that the
/// models on it share.
class Backend {
public:
  /// It is never destroyed, since the driver may go first.
  static Backend &get(int ordinal);

  const Program &compile(const std::string &function);
  void run(const Program &program, std::span<const Fp8attnTensor> tensors,
           Fp8attnMemory memory, void *stream);

private:
  explicit Backend(int ordinal);

  std::mutex turn;
  Fp8attnDevice *device = nullptr;
  std::map<std::string, Program> programs;
  /// Each has a workspace, which the calls on one stream can share.
  std::map<std::pair<Fp8attnMemory, void *>, Fp8attnSession *> sessions;
};

} // namespace fp8attn::ort

#endif // FP8ATTN_LIB_ONNXRUNTIME_BACKEND_H
