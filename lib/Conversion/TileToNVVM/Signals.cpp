//===- Signals.cpp - Signals as mbarriers ---------------------------------===//
//
// A signal becomes a thread-private variable with the phase of its next wait.
//
//===----------------------------------------------------------------------===//

#include "Patterns.h"

using namespace mlir;
using namespace fp8attn::tile;

static Value getBarrier(NVVMBuilder &b, Value signal, Value group) {
  return b.advance(b.getShared(*signal.getDefiningOp<SignalOp>().getBarriers()),
                   b.apply<arith::MulIOp>(group, SignalOp::kBarrierBytes));
}

static Value getOwnBarrier(NVVMBuilder &b, Value signal) {
  return getBarrier(b, signal,
                    b.apply<arith::DivUIOp>(b.getWarpId(), kWarpsPerGroup));
}

namespace {
struct LowerSignal : OpConversionPattern<SignalOp> {
  using Base::Base;

  LogicalResult
  matchAndRewrite(SignalOp op, OpAdaptor adaptor,
                  ConversionPatternRewriter &rewriter) const override {
    NVVMBuilder b(op, rewriter);
    Value phase = b.makeCounter(/*words=*/1);
    Value thread = NVVM::ThreadIdXOp::create(b, b.getI32Type());
    b.buildIf(b.compare(arith::CmpIPredicate::ult, thread, SignalOp::kBarriers),
              [&] {
                NVVM::MBarrierInitOp::create(b, getBarrier(b, op, thread),
                                             b.constant(1), nullptr);
              });
    rewriter.replaceOp(op, phase);
    return success();
  }
};

struct LowerCommit : OpConversionPattern<CommitOp> {
  using Base::Base;

  LogicalResult
  matchAndRewrite(CommitOp op, OpAdaptor adaptor,
                  ConversionPatternRewriter &rewriter) const override {
    NVVMBuilder b(op, rewriter);
    Value barrier = getOwnBarrier(b, op.getSignal());
    b.buildElected([&] {
      NVVM::Tcgen05CommitOp::create(b, barrier, /*multicastMask=*/nullptr);
    });
    rewriter.eraseOp(op);
    return success();
  }
};

struct LowerAwait : OpConversionPattern<AwaitOp> {
  using Base::Base;

  LogicalResult
  matchAndRewrite(AwaitOp op, OpAdaptor adaptor,
                  ConversionPatternRewriter &rewriter) const override {
    NVVMBuilder b(op, rewriter);
    Value phase = LLVM::LoadOp::create(b, b.getI32Type(), adaptor.getSignal());
    LLVM::StoreOp::create(b, b.apply<arith::XOrIOp>(phase, 1),
                          adaptor.getSignal());
    b.waitForPhases(getOwnBarrier(b, op.getSignal()), phase);
    NVVM::Tcgen05FenceOp::create(b, NVVM::Tcgen05FenceKind::AFTER_THREAD_SYNC);
    rewriter.eraseOp(op);
    return success();
  }
};
} // namespace

void fp8attn::tile::populateSignalPatterns(const TypeConverter &converter,
                                           RewritePatternSet &patterns) {
  patterns.add<LowerAwait, LowerCommit, LowerSignal>(converter,
                                                     patterns.getContext());
}
