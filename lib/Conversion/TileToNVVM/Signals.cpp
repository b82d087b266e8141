//===- Signals.cpp - Signals as mbarriers ---------------------------------===//
//
// A signal becomes a thread-private variable with the phase of its next wait,
// and then the number of the warpgroup.
//
//===----------------------------------------------------------------------===//

#include "Patterns.h"

using namespace mlir;
using namespace fp8attn::tile;

static Value getBarrier(NVVMBuilder &b, SignalOp signal, Value group) {
  return b.advance(b.getShared(*signal.getBarriers()),
                   b.apply<arith::MulIOp>(group, SignalOp::kBarrierBytes));
}

static Value getGroupVariable(NVVMBuilder &b, Value phase) {
  return b.advance(phase, sizeof(int32_t));
}

template <typename Op>
static Value getOwnBarrier(NVVMBuilder &b, Op op, Value phase) {
  return getBarrier(
      b, op.getSignal().template getDefiningOp<SignalOp>(),
      LLVM::LoadOp::create(b, b.getI32Type(), getGroupVariable(b, phase)));
}

namespace {
struct LowerSignal : OpConversionPattern<SignalOp> {
  using Base::Base;

  LogicalResult
  matchAndRewrite(SignalOp op, OpAdaptor adaptor,
                  ConversionPatternRewriter &rewriter) const override {
    NVVMBuilder b(op, rewriter);
    Value phase = b.makeCounter(/*words=*/2);
    LLVM::StoreOp::create(
        b, b.apply<arith::DivUIOp>(b.getWarpId(), kWarpsPerGroup),
        getGroupVariable(b, phase));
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
    Value barrier = getOwnBarrier(b, op, adaptor.getSignal());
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
    b.waitForPhases(getOwnBarrier(b, op, adaptor.getSignal()), phase);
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
