//===- Allocate.cpp - Place rings and scratch slots in memory -------------===//

#include "fp8attn/Dialect/Tile/IR/Tile.h"
#include "fp8attn/Dialect/Tile/Transforms/Passes.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "llvm/ADT/SmallSet.h"

namespace fp8attn::tile {
#define GEN_PASS_DEF_TILEALLOCATEPASS
#include "fp8attn/Dialect/Tile/Transforms/Passes.h.inc"
} // namespace fp8attn::tile

using namespace mlir;
using namespace fp8attn::tile;

/// The warps that take each slot of a ring with an op of this kind.
template <typename Op>
static int32_t countWarps(RingOp ring) {
  llvm::SmallSet<unsigned, 2> takers, skippers;
  RolesOp roles;
  for (Operation *user : ring->getUsers())
    if (isa<Op, SkipOp>(user)) {
      roles = user->getParentOfType<RolesOp>();
      (isa<Op>(user) ? takers : skippers).insert(roles.getRoleOf(user));
    }
  int32_t warps = 0;
  for (unsigned role : takers)
    warps += skippers.contains(role) ? kWarpsPerGroup : roles.getWarps()[role];
  return warps;
}

namespace {
/// What a kernel has taken of shared and tensor memory.
struct Memory {
  int64_t takeBytes(int64_t count) {
    return std::exchange(bytes, bytes + count);
  }
  int64_t take(SlotType slot, int64_t count) {
    if (!slot.getInTensorMemory())
      return takeBytes(count * slot.getBytes());
    // Products start at multiples of 16 columns, and scales at multiples of 4.
    columns = llvm::alignTo(columns, slot.getTensorColumns() < 16 ? 4 : 16);
    return std::exchange(columns, columns + count * slot.getTensorColumns());
  }

  int64_t bytes = 0, columns = 0;
};
} // namespace

/// Lays out the slots, then the barriers.
static Memory allocate(gpu::GPUFuncOp kernel) {
  Memory memory;
  auto placeScratch = [&](bool inTensorMemory) {
    kernel.walk([&](ScratchOp scratch) {
      if (scratch.getType().getInTensorMemory() == inTensorMemory)
        scratch.setOffset(memory.take(scratch.getType(), 1));
    });
  };
  placeScratch(/*inTensorMemory=*/false);
  for (RingOp ring : kernel.getOps<RingOp>())
    ring.setOffset(memory.take(ring.getType().getSlot(), ring.getNumBuffers()));
  // These are the narrow ones, which would leave gaps before the rings.
  placeScratch(/*inTensorMemory=*/true);

  for (RingOp ring : kernel.getOps<RingOp>()) {
    ring.setBarriers(
        memory.takeBytes(ring.getType().getDepth() * RingOp::kBarrierBytes));
    ring.setReaders(countWarps<AcquireOp>(ring));
    if (int32_t writers = countWarps<ReserveOp>(ring))
      ring.setWriters(writers);
  }
  for (SignalOp signal : kernel.getOps<SignalOp>())
    signal.setBarriers(
        memory.takeBytes(SignalOp::kBarriers * SignalOp::kBarrierBytes));
  if (memory.columns) {
    constexpr uint64_t kFewestColumns = 32;
    TensorMemoryUse{
        int32_t(std::max(llvm::PowerOf2Ceil(memory.columns), kFewestColumns)),
        int32_t(memory.takeBytes(sizeof(int32_t)))}
        .record(kernel);
  }
  return memory;
}

namespace {
struct TileAllocatePass
    : fp8attn::tile::impl::TileAllocatePassBase<TileAllocatePass> {
  using Base::Base;

  void runOnOperation() override {
    DenseMap<Operation *, int64_t> sizes;
    WalkResult result =
        getOperation().walk([&](gpu::GPUFuncOp kernel) -> WalkResult {
          auto [bytes, columns] = allocate(kernel);
          sizes[kernel] = bytes;
          if (columns > kTensorColumns)
            return kernel.emitError()
                   << "needs " << columns
                   << " columns of tensor memory, but a block has "
                   << kTensorColumns;
          if (bytes <= capacity)
            return WalkResult::advance();
          return kernel.emitError()
                 << "needs " << bytes
                 << " bytes of shared memory, but a block has "
                 << capacity.getValue();
        });
    if (result.wasInterrupted())
      return signalPassFailure();
    getOperation().walk([&](gpu::LaunchFuncOp launch) {
      // A kernel that is already lowered keeps the size that it has.
      auto size = sizes.find(
          SymbolTable::lookupNearestSymbolFrom(launch, launch.getKernel()));
      if (size == sizes.end())
        return;
      OpBuilder builder(launch);
      launch.getDynamicSharedMemorySizeMutable().assign(
          arith::ConstantIntOp::create(builder, launch.getLoc(), size->second,
                                       32));
    });
  }
};
} // namespace
