//===- Session.h - The programs that a host's code calls --------*- C++ -*-===//

#ifndef FP8ATTN_RUNTIME_SESSION_H
#define FP8ATTN_RUNTIME_SESSION_H

#include "fp8attn/Runtime/Executable.h"

#include <unordered_map>

namespace fp8attn::runtime {

/// An artifact in a host's code.
struct LinkedArtifact {
  std::string_view bytes;
  /// A hash of the bytes. Their address says nothing, since a JIT reuses it.
  uint64_t key;
};

/// Loads each artifact on its first call, and lends the calls their workspace.
/// See fp8attn-c/Session.h.
class Session {
public:
  /// Without a device, every call fails.
  Session(std::shared_ptr<Device> device, bool takesHostMemory, void *stream)
      : device(std::move(device)), takesHostMemory(takesHostMemory),
        stream(stream) {}
  Session(const Session &) = delete;
  ~Session();

  /// Writes the results' sizes as far as they are known. The caller goes on
  /// after a failed call, and must not then overrun its buffers.
  void inferShapes(LinkedArtifact artifact, std::span<Tensor> tensors);
  Status run(LinkedArtifact artifact, std::span<const Tensor> tensors);

private:
  struct Program {
    /// Of any target, for its signature. Null if the artifact is unreadable.
    std::unique_ptr<artifact::PlanT> plan;
    std::unique_ptr<Executable> executable;
  };

  Program &getProgram(LinkedArtifact artifact);
  Status reserve(size_t bytes);
  Status launch(Program &program, std::string_view artifact,
                std::span<const Tensor> tensors);
  Status launchOnCopies(const Executable &executable,
                        std::span<const Tensor> tensors, size_t workspaceBytes);

  std::shared_ptr<Device> device;
  bool takesHostMemory;
  void *stream;
  std::unordered_map<uint64_t, Program> programs;
  /// The last is in use. Launches in flight and CUDA graphs may use the others.
  std::vector<MemoryRange> scratch;
};

} // namespace fp8attn::runtime

#endif // FP8ATTN_RUNTIME_SESSION_H
