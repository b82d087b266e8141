//===- Simulator.cpp - A device that interprets PTX on the CPU ------------===//

#include "fp8attn/Simulator/Simulator.h"

#include "Grid.h"
#include "Parser.h"
#include "TensorMap.h"

#include "llvm/ADT/STLExtras.h"

#include <cstring>
#include <new>

using namespace fp8attn;
using namespace fp8attn::sim;
using runtime::Status;

/// Marks a message as the simulator's.
static Status attribute(Status status) {
  return status.failed() ? Status::failure("simulator: " + status.message())
                         : status;
}

namespace {

class SimulatedModule final : public runtime::Module {
public:
  SimulatedModule(std::string_view ptx, Options options)
      : ptx(ptx), options(std::move(options)) {}

  Status load(Target target, std::span<const std::string> names) {
    if (Status status = parsePTX(ptx, target, kernels); status.failed())
      return status;
    for (const std::string &name : names) {
      auto found = llvm::find_if(
          kernels, [&](const Kernel &kernel) { return kernel.name == name; });
      if (found == kernels.end())
        return Status::failure("the PTX has no kernel '" + name + "'");
      entries.push_back(&*found);
    }
    return Status::success();
  }

  Status launch(unsigned kernel, const runtime::Launch &launch) override {
    return attribute(Grid(*entries[kernel], launch, options).run());
  }

private:
  const std::string ptx;
  const Options options;
  std::vector<Kernel> kernels;
  std::vector<const Kernel *> entries;
};

class SimulatedDevice final : public runtime::Device {
public:
  SimulatedDevice(Target target, Options options)
      : target(target), options(std::move(options)) {}

  std::string getName() const override { return "simulated " + options.target; }
  std::string getTarget() const override { return options.target; }
  unsigned getMultiprocessorCount() const override {
    return options.multiprocessors;
  }

  Status load(std::string_view ptx, std::span<const uint8_t> cubin,
              std::span<const std::string> kernels,
              std::unique_ptr<runtime::Module> &module) override {
    auto loaded = std::make_unique<SimulatedModule>(ptx, options);
    Status status = loaded->load(target, kernels);
    if (!status.failed())
      module = std::move(loaded);
    return attribute(status);
  }

  Status encode(const runtime::TensorMapSpec &spec,
                runtime::TensorMap &map) override {
    return attribute(encodeTensorMap(spec, map));
  }

  Status zero(runtime::MemoryRange range, void *stream) override {
    std::fill_n(static_cast<uint8_t *>(range.address), range.bytes, 0);
    return Status::success();
  }

  Status allocate(size_t bytes, void *&address) override {
    address = operator new(bytes, kAlignment, std::nothrow);
    if (!address)
      return attribute(Status::failure("cannot allocate " +
                                       std::to_string(bytes) + " bytes"));
    std::memset(address, kPoison, bytes);
    return Status::success();
  }

  void deallocate(void *address) override {
    operator delete(address, kAlignment);
  }

  Status copy(void *to, const void *from, size_t bytes) override {
    std::copy_n(static_cast<const uint8_t *>(from), bytes,
                static_cast<uint8_t *>(to));
    return Status::success();
  }

private:
  /// As the driver's allocations.
  static constexpr std::align_val_t kAlignment{256};

  const Target target;
  const Options options;
};

} // namespace

Status sim::createDevice(const Options &options,
                         std::unique_ptr<runtime::Device> &device) {
  Target target = options.target == getName(Target::Sm100a) ? Target::Sm100a
                                                            : Target::Sm90a;
  if (options.target != getName(target))
    return attribute(Status::failure("cannot simulate '" + options.target +
                                     "'; the targets are sm_90a and sm_100a"));
  if (options.multiprocessors == 0)
    return attribute(
        Status::failure("there must be at least one multiprocessor"));
  device = std::make_unique<SimulatedDevice>(target, options);
  return Status::success();
}
