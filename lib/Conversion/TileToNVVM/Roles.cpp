//===- Roles.cpp - Warp roles and the order among them --------------------===//

#include "Patterns.h"

#include "mlir/Dialect/SCF/IR/SCF.h"

using namespace mlir;
using namespace fp8attn::tile;

using Predicate = arith::CmpIPredicate;

/// Barrier 0 belongs to the whole block, and each warpgroup has the next.
static void lowerSync(RewriterBase &rewriter, Operation *op, Value group,
                      int32_t firstGroup) {
  rewriter.setInsertionPoint(op);
  NVVMBuilder b(op, rewriter);
  bool ordersTensorMemory = isa<TensorSyncOp>(op);
  if (ordersTensorMemory)
    NVVM::Tcgen05FenceOp::create(b, NVVM::Tcgen05FenceKind::BEFORE_THREAD_SYNC);
  else
    b.fenceAsyncProxy();
  if (getRoleWarps(op) == 1)
    NVVM::SyncWarpOp::create(b, b.constant(-1));
  else
    NVVM::BarrierOp::create(b, Type(),
                            b.apply<arith::AddIOp>(group, firstGroup + 1),
                            b.constant(kGroupSize), nullptr, nullptr);
  if (ordersTensorMemory)
    NVVM::Tcgen05FenceOp::create(b, NVVM::Tcgen05FenceKind::AFTER_THREAD_SYNC);
  rewriter.eraseOp(op);
}

/// A product and the commit that follows it share a branch. That has a join of
/// its own, or ptxas would take the role's counters out of uniform registers.
static void leaveToFirstWarp(RewriterBase &rewriter, Operation *op,
                             Value isFirst) {
  auto branch = dyn_cast_if_present<scf::IfOp>(op->getPrevNode());
  if (!branch || branch.getCondition() != isFirst) {
    rewriter.setInsertionPoint(op);
    NVVMBuilder b(op, rewriter);
    b.buildIf(isFirst, [&] { NVVM::SyncWarpOp::create(b, b.constant(-1)); });
    branch = cast<scf::IfOp>(op->getPrevNode());
  }
  rewriter.moveOpBefore(op, branch.thenYield()->getPrevNode());
}

void fp8attn::tile::lowerRoles(RewriterBase &rewriter, RolesOp op) {
  rewriter.setInsertionPoint(op);
  NVVMBuilder b(op, rewriter);
  b.fenceAsyncProxy();
  NVVM::Barrier0Op::create(b);
  Value warp = b.getWarpId();
  Value isFirst = b.compare(Predicate::eq,
                            b.apply<arith::RemUIOp>(warp, kWarpsPerGroup), 0);

  int32_t totalGroups = 0, totalRegisters = 0;
  for (unsigned role : llvm::seq(op.getNumRegions())) {
    Region &region = op.getRoles()[role];
    region.walk([&](Operation *step) {
      if (isa<SyncOp, TensorSyncOp>(step))
        lowerSync(rewriter, step, region.getArgument(0), totalGroups);
      else if (isa<TensorMmaOp, CommitOp>(step) && op.getWarps()[role] > 1)
        leaveToFirstWarp(rewriter, step, isFirst);
    });
    totalGroups += op.getNumGroups(role);
    totalRegisters += op.getNumGroups(role) * op.getRegisters()[role];
  }
  // Without a bound on the blocks per multiprocessor, ptxas ignores setmaxnreg.
  StringRef bound = NVVM::NVVMDialect::getMinctasmAttrName();
  if (Operation *kernel = op->getParentOp(); !kernel->hasAttr(bound))
    kernel->setAttr(bound, rewriter.getI32IntegerAttr(1));

  for (unsigned role = 0, count = op.getNumRegions(); role < count;) {
    // The roles up to `end` share a warpgroup, which has one register count.
    unsigned end = role + 1;
    while (end < count && !op.getNumGroups(end))
      ++end;
    auto getOwnWarp = [&] {
      return b.apply<arith::SubIOp>(warp, op.getFirstWarp(role));
    };
    // ptxas wants each role as one branch of a single chain.
    scf::IfOp branch;
    if (end < count) {
      branch =
          scf::IfOp::create(b,
                            b.compare(Predicate::ult, getOwnWarp(),
                                      op.getNumGroups(role) * kWarpsPerGroup),
                            /*withElseRegion=*/true);
      b.setInsertionPointToStart(branch.thenBlock());
    }
    int32_t registers = op.getRegisters()[role];
    NVVM::SetMaxRegisterOp::create(b, registers,
                                   registers * totalGroups < totalRegisters
                                       ? NVVM::SetMaxRegisterAction::decrease
                                       : NVVM::SetMaxRegisterAction::increase);
    for (; role < end; ++role) {
      Value ownWarp = getOwnWarp();
      Value group = b.apply<arith::DivUIOp>(ownWarp, kWarpsPerGroup);
      scf::IfOp own;
      if (int32_t warps = op.getWarps()[role]; warps % kWarpsPerGroup) {
        own = scf::IfOp::create(b, b.compare(Predicate::ult, ownWarp, warps),
                                /*withElseRegion=*/role + 1 < end);
        b.setInsertionPointToStart(own.thenBlock());
      }
      rewriter.inlineBlockBefore(&op.getRoles()[role].front(),
                                 b.getInsertionBlock(), b.getInsertionPoint(),
                                 group);
      if (own && own.elseBlock())
        b.setInsertionPointToStart(own.elseBlock());
    }
    if (branch)
      b.setInsertionPointToStart(branch.elseBlock());
  }
  rewriter.eraseOp(op);
}
