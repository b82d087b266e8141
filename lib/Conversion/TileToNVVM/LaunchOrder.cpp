//===- LaunchOrder.cpp - The order among launches and their blocks --------===//

#include "Patterns.h"

#include "mlir/Conversion/LLVMCommon/Pattern.h"
#include "mlir/Dialect/SCF/IR/SCF.h"

using namespace mlir;
using namespace fp8attn::tile;

using LLVM::AtomicOrdering;
using Predicate = arith::CmpIPredicate;

/// The default scope, the system, makes every fence wait for the PCIe bus.
constexpr StringLiteral kDevice = "device";

static LogicalResult lowerAwaitPrevious(AwaitPreviousOp op,
                                        PatternRewriter &rewriter) {
  rewriter.replaceOpWithNewOp<NVVM::GriddepcontrolOp>(
      op, NVVM::GridDepActionKind::wait);
  return success();
}

static LogicalResult lowerAdmitNext(AdmitNextOp op, PatternRewriter &rewriter) {
  if (op.getPublishing()) {
    NVVM::Barrier0Op::create(rewriter, op.getLoc());
    LLVM::FenceOp::create(rewriter, op.getLoc(), AtomicOrdering::acq_rel,
                          kDevice);
  }
  rewriter.replaceOpWithNewOp<NVVM::GriddepcontrolOp>(
      op, NVVM::GridDepActionKind::launch_dependents);
  return success();
}

/// The thread's index within its group of `threads`.
static Value getMember(NVVMBuilder &b, int64_t threads) {
  return b.apply<arith::RemUIOp>(NVVM::ThreadIdXOp::create(b, b.getI32Type()),
                                 threads);
}

namespace {
template <typename Op>
struct LowerAtomic : OpRewritePattern<Op> {
  LowerAtomic(const LLVMTypeConverter &converter)
      : OpRewritePattern<Op>(&converter.getContext()), converter(converter) {}

  Value getPointer(NVVMBuilder &b, TypedValue<MemRefType> memref,
                   ValueRange indices) const {
    auto descriptor = UnrealizedConversionCastOp::create(
        b, converter.convertType(memref.getType()), ValueRange{memref});
    auto wide = llvm::map_to_vector(indices, [&](Value index) -> Value {
      return arith::ExtUIOp::create(b, converter.getIndexType(), index);
    });
    return LLVM::getStridedElementPtr(b, b.getLoc(), converter,
                                      memref.getType(), descriptor.getResult(0),
                                      wide);
  }

  const LLVMTypeConverter &converter;
};

struct LowerRaiseFlag : LowerAtomic<RaiseFlagOp> {
  using LowerAtomic::LowerAtomic;

  LogicalResult matchAndRewrite(RaiseFlagOp op,
                                PatternRewriter &rewriter) const override {
    NVVMBuilder b(op, rewriter);
    buildTeamBarrier(b, op.getThreads());
    b.buildIf(b.compare(Predicate::eq, getMember(b, op.getThreads()), 0), [&] {
      LLVM::StoreOp::create(
          b, b.constant(1), getPointer(b, op.getFlags(), op.getIndex()),
          sizeof(int32_t), /*isVolatile=*/false, /*isNonTemporal=*/false,
          /*isInvariantGroup=*/false, AtomicOrdering::release, kDevice);
    });
    rewriter.eraseOp(op);
    return success();
  }
};

struct LowerAwaitFlags : LowerAtomic<AwaitFlagsOp> {
  using LowerAtomic::LowerAtomic;

  /// Each lane polls a flag, and the warp moves on when all 32 are set.
  LogicalResult matchAndRewrite(AwaitFlagsOp op,
                                PatternRewriter &rewriter) const override {
    NVVMBuilder b(op, rewriter);
    auto test = [&](OpBuilder &, Location, ValueRange first) {
      scf::ConditionOp::create(
          b, arith::CmpIOp::create(b, Predicate::slt, first[0], op.getEnd()),
          first);
    };
    auto poll = [&](OpBuilder &, Location, ValueRange first) {
      Value index = arith::MinSIOp::create(
          b, arith::AddIOp::create(b, first[0], getMember(b, kWarpSize)),
          b.apply<arith::SubIOp>(op.getEnd(), 1));
      Value flag = LLVM::LoadOp::create(
          b, b.getI32Type(), getPointer(b, op.getFlags(), index),
          sizeof(int32_t), /*isVolatile=*/false, /*isNonTemporal=*/false,
          /*isInvariant=*/false, /*isInvariantGroup=*/false,
          AtomicOrdering::acquire, kDevice);
      Value areSet = NVVM::VoteSyncOp::create(b, b.getI1Type(), b.constant(-1),
                                              b.compare(Predicate::ne, flag, 0),
                                              NVVM::VoteSyncKind::all);
      Value next = b.apply<arith::AddIOp>(first[0], kWarpSize);
      scf::YieldOp::create(
          b, ValueRange{arith::SelectOp::create(b, areSet, next, first[0])});
    };
    scf::WhileOp::create(b, b.getI32Type(), op.getBegin(), test, poll);
    NVVM::SyncWarpOp::create(b, b.constant(-1));
    NVVM::FenceProxyOp::create(b, NVVM::ProxyKind::async_global,
                               NVVM::SharedSpaceAttr());
    rewriter.eraseOp(op);
    return success();
  }
};

struct LowerIncrement : LowerAtomic<IncrementOp> {
  using LowerAtomic::LowerAtomic;

  LogicalResult matchAndRewrite(IncrementOp op,
                                PatternRewriter &rewriter) const override {
    NVVMBuilder b(op, rewriter);
    auto first = scf::IfOp::create(
        b, b.compare(Predicate::eq, getMember(b, kWarpSize), 0),
        [&](OpBuilder &, Location) {
          Value before = LLVM::AtomicRMWOp::create(
              b, LLVM::AtomicBinOp::add, getPointer(b, op.getCounter(), {}),
              b.constant(1), AtomicOrdering::monotonic, kDevice);
          scf::YieldOp::create(b, before);
        },
        [&](OpBuilder &, Location) { scf::YieldOp::create(b, b.constant(0)); });
    rewriter.replaceOpWithNewOp<NVVM::ShflOp>(
        op, b.getI32Type(), b.constant(-1), first.getResult(0), b.constant(0),
        b.constant(kWarpSize - 1), NVVM::ShflKind::idx, nullptr);
    return success();
  }
};
} // namespace

void fp8attn::tile::populateLaunchOrderPatterns(
    const LLVMTypeConverter &converter, RewritePatternSet &patterns) {
  patterns.add(lowerAwaitPrevious).add(lowerAdmitNext);
  patterns.add<LowerAwaitFlags, LowerIncrement, LowerRaiseFlag>(converter);
}
