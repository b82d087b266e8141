//===- Teams.cpp - Groups of threads with tiles of their own --------------===//

#include "fp8attn/Dialect/Tile/IR/Tile.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"

using namespace mlir;
using namespace fp8attn;

std::optional<int64_t> tile::getBlockThreads(Operation *op) {
  for (; op; op = op->getParentOp())
    if (auto kernel = dyn_cast<gpu::GPUFuncOp>(op);
        kernel && kernel.getKnownBlockSize())
      return kernel.getKnownBlockSize()->front();
  return std::nullopt;
}

void tile::buildTeamBarrier(ImplicitLocOpBuilder &b, int64_t threads) {
  if (getBlockThreads(b.getBlock()->getParentOp()) <= threads) {
    gpu::BarrierOp::create(b);
    return;
  }
  // Barrier 0 belongs to the whole block.
  Value size = arith::ConstantIntOp::create(b, threads, 32);
  Value team = arith::DivUIOp::create(
      b, NVVM::ThreadIdXOp::create(b, b.getI32Type()), size);
  Value barrier =
      arith::AddIOp::create(b, team, arith::ConstantIntOp::create(b, 1, 32));
  NVVM::BarrierOp::create(b, Type(), barrier, size, nullptr, nullptr);
}
