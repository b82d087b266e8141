//===- SharedMemory.cpp - Shared memory and its races ---------------------===//

#include "SharedMemory.h"

#include "llvm/Support/FormatVariadic.h"

using namespace fp8attn::sim;

static bool isPlainCopy(const Event &event) {
  return event.agent >= kCopyAgents && event.agent < kBulkStoreAgents;
}

static std::string describeAgent(uint32_t agent) {
  if (agent >= kMbarrierAgents)
    return "the bulk load";
  if (agent >= kProductAgents)
    return llvm::formatv("warp {0}'s tcgen05.mma or cp",
                         agent - kProductAgents);
  if (agent >= kWgmmaAgents)
    return llvm::formatv("warpgroup {0}'s wgmma", agent - kWgmmaAgents);
  if (agent >= kBulkStoreAgents)
    return llvm::formatv("warp {0}'s bulk store", agent - kBulkStoreAgents);
  if (agent >= kCopyAgents)
    return llvm::formatv("warp {0}'s cp.async", agent - kCopyAgents);
  return llvm::formatv("warp {0}", agent);
}

std::string SharedMemory::Hazard::describe(uint32_t address) const {
  static constexpr const char *kFormats[] = {
      "read before its wait: nothing orders the write of shared address {0:x} "
      "by {1} at line {2} before this read",
      "missing proxy fence: {1} wrote shared address {0:x} at line {2}, and no "
      "fence.proxy.async lies between that and this asynchronous read",
      "overwritten while in use: nothing orders the write of shared address "
      "{0:x} by {1} at line {2} before this write",
      "overwritten while in use: nothing orders the read of shared address "
      "{0:x} by {1} at line {2} before this write"};
  return llvm::formatv(kFormats[kind], address, describeAgent(earlier.agent),
                       earlier.line);
}

SharedMemory::SharedMemory(uint32_t end)
    : bytes(end, kPoison), writes(end / kChunkBytes + 1) {}

std::optional<SharedMemory::Hazard>
SharedMemory::read(uint32_t address, Event event, const Clock &clock) {
  uint32_t chunk = address / kChunkBytes;
  const Event &last = writes[chunk];
  if ((event.isAsynchronous() || last.isAsynchronous()) && !clock.covers(last))
    return Hazard{Hazard::ReadBeforeWrite, last};
  if (event.isAsynchronous() && !last.isAsynchronous() &&
      clock.get(kFencedAgents + last.agent) < last.time)
    return Hazard{Hazard::MissingProxyFence, last};

  std::vector<Event> &own = reads[event.agent];
  if (own.empty()) {
    own.resize(writes.size());
    readers.push_back(event.agent);
  }
  own[chunk] = event;
  return std::nullopt;
}

std::optional<SharedMemory::Hazard>
SharedMemory::write(uint32_t address, Event event, const Clock &clock) {
  uint32_t chunk = address / kChunkBytes;
  auto races = [&](const Event &earlier) {
    return (event.isAsynchronous() || earlier.isAsynchronous()) &&
           !clock.covers(earlier);
  };
  for (uint32_t reader : readers)
    if (races(reads[reader][chunk]))
      return Hazard{Hazard::WriteInUse, reads[reader][chunk]};
  // Several threads may copy the same data with one instruction.
  Event &last = writes[chunk];
  bool replicated = isPlainCopy(event) && event.line == last.line;
  if (!replicated && races(last))
    return Hazard{Hazard::Overwrite, last};
  last = event;
  return std::nullopt;
}
