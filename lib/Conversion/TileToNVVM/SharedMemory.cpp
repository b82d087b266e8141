//===- SharedMemory.cpp - Rings as mbarriers, copies as TMA ---------------===//
//
// A ring becomes a thread-private count of the slots that its role has taken.
// The count's low bits select the slot, and the next bit is the barriers'
// phase. In tensor memory, the address of the first slot follows the count.
//
//===----------------------------------------------------------------------===//

#include "Patterns.h"

#include "mlir/Conversion/LLVMCommon/MemRefBuilder.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Utils/IndexingUtils.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace fp8attn::tile;

constexpr int64_t kFreeBarrierOffset = RingOp::kBarrierBytes / 2;
/// What `createpolicy.fractional.L2::evict_first` gives.
constexpr int64_t kEvictFirst = 0x12F0'0000'0000'0000;

namespace {
struct RingPosition {
  Value data;
  Value fullBarrier;
  /// The parity of the number of times that the slot has been used.
  Value phase;
  /// The number of slots before it.
  Value count;
};
} // namespace

static Value getTensorAddressVariable(NVVMBuilder &b, Value counter) {
  return b.advance(counter, sizeof(int32_t));
}

static RingPosition locateSlot(NVVMBuilder &b, RingOp ring, Value counter,
                               Value count) {
  int64_t depth = ring.getType().getDepth();
  SlotType slot = ring.getType().getSlot();
  Value index = b.apply<arith::RemUIOp>(count, depth);
  Value round = b.apply<arith::DivUIOp>(count, depth);
  Value buffer = b.apply<arith::RemUIOp>(count, ring.getNumBuffers());
  Value first =
      slot.getInTensorMemory()
          ? LLVM::LoadOp::create(b,
                                 NVVMBuilder::getPointerType(
                                     b.getContext(), /*inTensorMemory=*/true),
                                 getTensorAddressVariable(b, counter))
          : b.getShared(*ring.getOffset());
  return {b.advance(first, b.apply<arith::MulIOp>(buffer, slot.getExtent())),
          b.advance(b.getShared(*ring.getBarriers()),
                    b.apply<arith::MulIOp>(index, RingOp::kBarrierBytes)),
          b.apply<arith::AndIOp>(round, 1), count};
}

static RingPosition takeNextSlot(NVVMBuilder &b, Value ringValue,
                                 Value counter) {
  Value count = LLVM::LoadOp::create(b, b.getI32Type(), counter);
  LLVM::StoreOp::create(b, b.apply<arith::AddIOp>(count, 1), counter);
  return locateSlot(b, ringValue.getDefiningOp<RingOp>(), counter, count);
}

static RingPosition takeFreeSlot(NVVMBuilder &b, Value ring, Value counter) {
  RingPosition next = takeNextSlot(b, ring, counter);
  // The slot that had this buffer last must be free. A new barrier counts the
  // phase before its first as complete.
  auto op = ring.getDefiningOp<RingOp>();
  RingPosition last = next;
  if (op.getBuffers())
    last = locateSlot(b, op, counter,
                      b.apply<arith::SubIOp>(next.count, op.getBuffers()));
  Value free = b.advance(last.fullBarrier, kFreeBarrierOffset);
  b.waitForPhases(free, op.getBuffers()
                            ? last.phase
                            : b.apply<arith::XOrIOp>(next.phase, 1));
  return next;
}

/// A barrier orders tensor memory only between a pair of fences.
static void fenceAfterWait(NVVMBuilder &b, TypeRange slots) {
  if (llvm::any_of(slots, [](Type slot) {
        return cast<SlotType>(slot).getInTensorMemory();
      }))
    NVVM::Tcgen05FenceOp::create(b, NVVM::Tcgen05FenceKind::AFTER_THREAD_SYNC);
}

/// The slots that a ring gives to `Take` ops.
template <typename Take>
static SmallVector<Value> getSlots(Value ring) {
  SmallVector<Value> slots;
  for (OpOperand &use : ring.getUses())
    if (isa<Take>(use.getOwner()))
      slots.push_back(use.getOwner()->getResult(use.getOperandNumber()));
  return slots;
}

/// Whether a slot goes where its ring cannot be told from it, or ends with an
/// arrival of the tensor cores.
static bool needsWarpArrival(Value slot) {
  return llvm::any_of(slot.getUsers(), [](Operation *user) {
    return llvm::TypeSwitch<Operation *, bool>(user)
        .Case<PublishOp, ReleaseOp>(
            [](auto end) { return end.getAfterProducts(); })
        .Default(!isa_and_present<TileDialect>(user->getDialect()));
  });
}

/// Whether each thread arrives for itself at the slots that `Take` gives. It
/// does in a ring that threads write: compute-sanitizer's racecheck does not
/// carry a warp's barrier over to the arrival of one of its threads.
template <typename Take>
static bool arrivesByThread(Value ring) {
  return !cast<RingType>(ring.getType()).getSlot().getInTensorMemory() &&
         llvm::none_of(ring.getUsers(), llvm::IsaPred<CopyOp>) &&
         (std::is_same_v<Take, AcquireOp> ||
          llvm::none_of(ring.getUsers(), llvm::IsaPred<SendOp>)) &&
         llvm::none_of(getSlots<Take>(ring), needsWarpArrival);
}

/// Arrives for the warp, once it has finished with `op`'s slot.
template <typename Take, typename Op>
static void arrive(NVVMBuilder &b, Op op, Value barrier) {
  TypedValue<SlotType> slot = op.getSlot();
  bool afterProducts = op.getAfterProducts();
  if (auto take = slot.getDefiningOp<Take>();
      take && arrivesByThread<Take>(
                  take->getOperand(cast<OpResult>(slot).getResultNumber()))) {
    NVVM::MBarrierArriveOp::create(b, Type(), barrier, /*count=*/nullptr);
    return;
  }
  bool usesTensorMemory = slot.getType().getInTensorMemory() && !afterProducts;
  if (usesTensorMemory) {
    if (llvm::any_of(slot.getUsers(), llvm::IsaPred<TensorStoreOp>))
      NVVM::Tcgen05WaitOp::create(b, NVVM::Tcgen05WaitKind::STORE);
    NVVM::Tcgen05FenceOp::create(b, NVVM::Tcgen05FenceKind::BEFORE_THREAD_SYNC);
  }
  if (usesTensorMemory || llvm::any_of(slot.getUsers(), llvm::IsaPred<RunOp>))
    NVVM::SyncWarpOp::create(b, b.constant(-1));
  // A warp always elects the same thread, which has started its products.
  b.buildElected([&] {
    if (afterProducts)
      NVVM::Tcgen05CommitOp::create(b, barrier, /*multicastMask=*/nullptr);
    else
      NVVM::MBarrierArriveOp::create(b, Type(), barrier, /*count=*/nullptr);
  });
  // Without a join of its own, that branch would end where a uniform one does,
  // and ptxas would take tcgen05's addresses out of uniform registers.
  if ((usesTensorMemory || afterProducts) &&
      isa<scf::IfOp>(op->getParentOp()) && isa<scf::YieldOp>(op->getNextNode()))
    NVVM::SyncWarpOp::create(b, b.constant(-1));
}

/// Whether a ring's readers do more than load from its slots.
static bool feedsTensorCores(Value ring) {
  return !llvm::all_of(getSlots<AcquireOp>(ring), [](Value slot) {
    return llvm::all_of(slot.getUsers(), llvm::IsaPred<ReleaseOp, RunOp>);
  });
}

/// Whether two rings are only ever acquired side by side, so that their readers
/// need one count for both.
static bool advanceTogether(Value lhs, Value rhs) {
  auto isBeside = [](Value ring, Value other, int distance) {
    return llvm::all_of(ring.getUses(), [&](OpOperand &use) {
      Operation *user = use.getOwner();
      unsigned index = use.getOperandNumber() + distance;
      return !isa<AcquireOp, SkipOp>(user) ||
             (index < user->getNumOperands() &&
              user->getOperand(index) == other);
    });
  };
  return lhs != rhs && isBeside(lhs, rhs, 1) && isBeside(rhs, lhs, -1);
}

/// Calls `body(index, panel, coordinates)` for each panel of each box. TMA
/// takes the innermost coordinate first.
static void forEachBox(NVVMBuilder &b, ArrayRef<int64_t> box,
                       ValueRange indices, int64_t panels,
                       function_ref<void(int64_t, int64_t, ValueRange)> body) {
  for (int64_t index : llvm::seq<int64_t>(indices.size() / box.size())) {
    auto coordinates =
        llvm::to_vector(indices.slice(index * box.size(), box.size()));
    std::ranges::reverse(coordinates);
    for (int64_t panel : llvm::seq(panels)) {
      body(index, panel, coordinates);
      coordinates[0] = b.apply<arith::AddIOp>(coordinates[0], box.back());
    }
  }
}

namespace {
struct LowerRing : OpConversionPattern<RingOp> {
  using Base::Base;

  LogicalResult
  matchAndRewrite(RingOp op, OpAdaptor adaptor,
                  ConversionPatternRewriter &rewriter) const override {
    NVVMBuilder b(op, rewriter);
    bool inTensorMemory = op.getType().getSlot().getInTensorMemory();
    Value counter = b.makeCounter(/*words=*/1 + inTensorMemory);
    if (inTensorMemory)
      LLVM::StoreOp::create(b, getTensorMemory(b, op, *op.getOffset()),
                            getTensorAddressVariable(b, counter));

    int64_t writers =
        op.getWriters() * (arrivesByThread<ReserveOp>(op) ? kWarpSize : 1);
    int64_t readers =
        *op.getReaders() * (arrivesByThread<AcquireOp>(op) ? kWarpSize : 1);
    Value thread = NVVM::ThreadIdXOp::create(b, b.getI32Type());
    b.buildIf(b.compare(arith::CmpIPredicate::eq, thread, 0), [&] {
      for (int64_t index : llvm::seq(op.getType().getDepth())) {
        Value full =
            b.getShared(*op.getBarriers() + index * RingOp::kBarrierBytes);
        NVVM::MBarrierInitOp::create(b, full, b.constant(writers), nullptr);
        NVVM::MBarrierInitOp::create(b, b.advance(full, kFreeBarrierOffset),
                                     b.constant(readers), nullptr);
      }
    });
    rewriter.replaceOp(op, counter);
    return success();
  }
};

struct LowerFill : OpConversionPattern<FillOp> {
  using Base::Base;

  LogicalResult
  matchAndRewrite(FillOp op, OpAdaptor adaptor,
                  ConversionPatternRewriter &rewriter) const override {
    NVVMBuilder b(op, rewriter);
    auto ring = op.getRing().getDefiningOp<RingOp>();
    SlotType slot = ring.getType().getSlot();
    APInt word = APInt::getSplat(
        32, cast<FloatAttr>(op.getValue()).getValue().bitcastToAPInt());

    // The swizzle only moves bytes within a row.
    auto loop = scf::ForOp::create(
        b,
        b.apply<arith::AddIOp>(
            b.apply<arith::MulIOp>(NVVM::ThreadIdXOp::create(b, b.getI32Type()),
                                   sizeof(uint32_t)),
            op.getFirstRow() * slot.getRowBytes()),
        b.constant(slot.getRows() * slot.getRowBytes()),
        b.apply<arith::MulIOp>(NVVM::BlockDimXOp::create(b, b.getI32Type()),
                               sizeof(uint32_t)));
    b.setInsertionPointToStart(loop.getBody());
    for (int64_t index : llvm::seq(ring.getNumBuffers()))
      LLVM::StoreOp::create(
          b, b.constant(word.getSExtValue()),
          b.advance(b.getShared(*ring.getOffset() + index * slot.getBytes()),
                    loop.getInductionVar()));
    rewriter.eraseOp(op);
    return success();
  }
};

struct LowerCopy : OpConversionPattern<CopyOp> {
  using Base::Base;

  LogicalResult
  matchAndRewrite(CopyOp op, OpAdaptor adaptor,
                  ConversionPatternRewriter &rewriter) const override {
    NVVMBuilder b(op, rewriter);
    SlotType slot = op.getRing().getType().getSlot();
    ArrayRef<int64_t> box = op.getMap().getType().getBox();
    RingPosition next = takeFreeSlot(b, op.getRing(), adaptor.getRing());
    b.buildElected([&] {
      int64_t boxes = op.getIndices().size() / box.size();
      int64_t boxBytes = computeProduct(box) * slot.getElementBytes();
      int64_t bytes = boxes * boxBytes * slot.getNumPanels();
      NVVM::MBarrierArriveExpectTxOp::create(
          b, Type(), next.fullBarrier, b.constant(bytes),
          NVVM::MemScopeKind::CTA, /*relaxed=*/false, /*predicate=*/nullptr);
      Value policy;
      if (op.getOnce())
        policy = arith::ConstantIntOp::create(b, kEvictFirst, 64);
      forEachBox(b, box, op.getIndices(), slot.getNumPanels(),
                 [&](int64_t index, int64_t panel, ValueRange coordinates) {
                   NVVM::CpAsyncBulkTensorGlobalToSharedClusterOp::create(
                       b,
                       b.advance(next.data, panel * slot.getPanelBytes() +
                                                index * boxBytes),
                       adaptor.getMap(), coordinates, next.fullBarrier,
                       /*im2colOffsets=*/{}, /*multicastMask=*/nullptr, policy,
                       NVVM::TMALoadMode::TILE, /*isCTAOnly=*/true,
                       /*group=*/nullptr,
                       /*predicate=*/nullptr);
                 });
    });
    rewriter.eraseOp(op);
    return success();
  }
};

struct LowerPrefetch : OpConversionPattern<PrefetchOp> {
  using Base::Base;

  LogicalResult
  matchAndRewrite(PrefetchOp op, OpAdaptor adaptor,
                  ConversionPatternRewriter &rewriter) const override {
    NVVMBuilder b(op, rewriter);
    auto mode = b.getAttr<NVVM::TMALoadModeAttr>(NVVM::TMALoadMode::TILE);
    b.buildElected([&] {
      forEachBox(b, op.getMap().getType().getBox(), op.getIndices(),
                 op.getPanels(), [&](int64_t, int64_t, ValueRange coordinates) {
                   NVVM::CpAsyncBulkTensorPrefetchOp::create(
                       b, adaptor.getMap(), coordinates, /*im2colOffsets=*/{},
                       mode, /*l2CacheHint=*/nullptr);
                 });
    });
    rewriter.eraseOp(op);
    return success();
  }
};

struct LowerSend : OpConversionPattern<SendOp> {
  using Base::Base;

  LogicalResult
  matchAndRewrite(SendOp op, OpAdaptor adaptor,
                  ConversionPatternRewriter &rewriter) const override {
    NVVMBuilder b(op, rewriter);
    RingPosition next = takeFreeSlot(b, op.getRing(), adaptor.getRing());
    b.buildElected([&] {
      for (auto [index, value] : llvm::enumerate(adaptor.getValues()))
        LLVM::StoreOp::create(b, value,
                              b.advance(next.data, index * sizeof(int32_t)));
      NVVM::MBarrierArriveOp::create(b, Type(), next.fullBarrier,
                                     /*count=*/nullptr);
    });
    rewriter.eraseOp(op);
    return success();
  }
};

struct LowerAcquire : OpConversionPattern<AcquireOp> {
  using Base::Base;

  LogicalResult
  matchAndRewrite(AcquireOp op, OpAdaptor adaptor,
                  ConversionPatternRewriter &rewriter) const override {
    NVVMBuilder b(op, rewriter);
    SmallVector<Value> barriers, phases, slots;
    Value count;
    for (const auto &[index, ring, counter] :
         llvm::enumerate(op.getRings(), adaptor.getRings())) {
      RingPosition next =
          index && advanceTogether(op.getRings()[index - 1], ring)
              ? locateSlot(b, ring.getDefiningOp<RingOp>(), counter, count)
              : takeNextSlot(b, ring, counter);
      count = next.count;
      barriers.push_back(next.fullBarrier);
      phases.push_back(next.phase);
      slots.push_back(b.makeSlot(next.data, next.fullBarrier));
    }
    b.waitForPhases(barriers, phases);
    fenceAfterWait(b, op.getResultTypes());
    rewriter.replaceOp(op, slots);
    return success();
  }
};

struct LowerRelease : OpConversionPattern<ReleaseOp> {
  using Base::Base;

  LogicalResult
  matchAndRewrite(ReleaseOp op, OpAdaptor adaptor,
                  ConversionPatternRewriter &rewriter) const override {
    NVVMBuilder b(op, rewriter);
    Value free =
        b.advance(b.getSlotBarriers(adaptor.getSlot()), kFreeBarrierOffset);
    arrive<AcquireOp>(b, op, free);
    rewriter.eraseOp(op);
    return success();
  }
};

struct LowerReserve : OpConversionPattern<ReserveOp> {
  using Base::Base;

  LogicalResult
  matchAndRewrite(ReserveOp op, OpAdaptor adaptor,
                  ConversionPatternRewriter &rewriter) const override {
    NVVMBuilder b(op, rewriter);
    RingPosition next = takeFreeSlot(b, op.getRing(), adaptor.getRing());
    fenceAfterWait(b, op->getResultTypes());
    rewriter.replaceOp(op, b.makeSlot(next.data, next.fullBarrier));
    return success();
  }
};

struct LowerPublish : OpConversionPattern<PublishOp> {
  using Base::Base;

  LogicalResult
  matchAndRewrite(PublishOp op, OpAdaptor adaptor,
                  ConversionPatternRewriter &rewriter) const override {
    NVVMBuilder b(op, rewriter);
    if (!op.getSlot().getType().getInTensorMemory() &&
        feedsTensorCores(op.getSlot().getDefiningOp<ReserveOp>().getRing()))
      b.fenceAsyncProxy();
    arrive<ReserveOp>(b, op, b.getSlotBarriers(adaptor.getSlot()));
    rewriter.eraseOp(op);
    return success();
  }
};

struct LowerSkip : OpConversionPattern<SkipOp> {
  using Base::Base;

  LogicalResult
  matchAndRewrite(SkipOp op, OpAdaptor adaptor,
                  ConversionPatternRewriter &rewriter) const override {
    NVVMBuilder b(op, rewriter);
    Value count = LLVM::LoadOp::create(b, b.getI32Type(), adaptor.getRing());
    LLVM::StoreOp::create(b, arith::AddIOp::create(b, count, op.getCount()),
                          adaptor.getRing());
    rewriter.eraseOp(op);
    return success();
  }
};

struct LowerScratch : OpConversionPattern<ScratchOp> {
  using Base::Base;

  LogicalResult
  matchAndRewrite(ScratchOp op, OpAdaptor adaptor,
                  ConversionPatternRewriter &rewriter) const override {
    NVVMBuilder b(op, rewriter);
    Value data = op.getType().getInTensorMemory()
                     ? getTensorMemory(b, op, *op.getOffset())
                     : b.getShared(*op.getOffset());
    rewriter.replaceOp(op, b.makeSlot(data, /*barriers=*/nullptr));
    return success();
  }
};

struct LowerRun : OpConversionPattern<RunOp> {
  LowerRun(const TypeConverter &converter,
           const LLVMTypeConverter &llvmConverter)
      : Base(converter, &llvmConverter.getContext()),
        llvmConverter(llvmConverter) {}

  LogicalResult
  matchAndRewrite(RunOp op, OpAdaptor adaptor,
                  ConversionPatternRewriter &rewriter) const override {
    NVVMBuilder b(op, rewriter);
    SlotType slot = op.getSlot().getType();
    int64_t width = slot.getSwizzleBytes();
    Value byte = b.apply<arith::MulIOp>(op.getColumn(), slot.getElementBytes());
    Value panel = b.apply<arith::MulIOp>(b.apply<arith::DivUIOp>(byte, width),
                                         slot.getPanelBytes());
    Value row = b.apply<arith::MulIOp>(op.getRow(), width);
    // The swizzle adds the address bits from 7 up to those from 4 up, mod 2.
    Value twist =
        b.apply<arith::AndIOp>(b.apply<arith::ShRUIOp>(row, 3), width - 16);
    Value column =
        arith::XOrIOp::create(b, b.apply<arith::RemUIOp>(byte, width), twist);

    Value pointer = b.getSlotData(adaptor.getSlot());
    for (Value offset : {row, column, panel})
      pointer = b.advance(pointer, offset);
    Value descriptor = MemRefDescriptor::fromStaticShape(
        b, op.getLoc(), llvmConverter, op.getType(), pointer);
    rewriter.replaceOpWithNewOp<UnrealizedConversionCastOp>(op, op.getType(),
                                                            descriptor);
    return success();
  }

  const LLVMTypeConverter &llvmConverter;
};
} // namespace

void fp8attn::tile::populateSharedMemoryPatterns(
    const TypeConverter &converter, const LLVMTypeConverter &llvmConverter,
    RewritePatternSet &patterns) {
  patterns.add<LowerAcquire, LowerCopy, LowerFill, LowerPrefetch, LowerPublish,
               LowerRelease, LowerReserve, LowerRing, LowerScratch, LowerSend,
               LowerSkip>(converter, patterns.getContext());
  patterns.add<LowerRun>(converter, llvmConverter);
}
