//===- TensorMemory.cpp - Tensor memory and its products, as tcgen05 ------===//
//
// An address holds a lane in its high half and a column of 32 bits in its low
// half. A warp reaches the quarter of the lanes that its place in its warpgroup
// gives; a slot of 64 rows uses one half of each quarter.
//
//===----------------------------------------------------------------------===//

#include "Descriptors.h"
#include "InlinePTX.h"

#include "mlir/Dialect/Utils/IndexingUtils.h"

using namespace mlir;
using namespace fp8attn::tile;

using NVVM::Tcgen05FenceKind;
using NVVM::Tcgen05LdStShape;

constexpr int64_t kColumnBytes = SlotType::kTensorColumnBytes;
constexpr int64_t kLaneShift = 16;

//===----------------------------------------------------------------------===//
// Allocation
//===----------------------------------------------------------------------===//

static void synchronizeBlock(NVVMBuilder &b) {
  NVVM::Tcgen05FenceOp::create(b, Tcgen05FenceKind::BEFORE_THREAD_SYNC);
  NVVM::Barrier0Op::create(b);
  NVVM::Tcgen05FenceOp::create(b, Tcgen05FenceKind::AFTER_THREAD_SYNC);
}

Value fp8attn::tile::getTensorMemory(NVVMBuilder &b, Operation *op,
                                     int64_t column) {
  auto use = TensorMemoryUse::of(op->getParentOfType<gpu::GPUFuncOp>());
  Value base =
      LLVM::LoadOp::create(b, b.getI32Type(), b.getShared(use->addressOffset));
  return LLVM::IntToPtrOp::create(
      b, NVVMBuilder::getPointerType(b.getContext(), /*inTensorMemory=*/true),
      b.apply<arith::AddIOp>(b.makeUniform(base), column));
}

/// Returns the offset of the warp's lanes. Found anew for each transfer, it
/// would put a shuffle between every wait and the load that follows.
static Value allocate(RewriterBase &rewriter, gpu::GPUFuncOp kernel,
                      TensorMemoryUse use) {
  NVVMBuilder b(kernel, rewriter);
  auto inFirstWarp = [&](function_ref<void()> body) {
    b.buildIf(b.compare(arith::CmpIPredicate::eq, b.getWarpId(), 0), body);
  };
  // This precedes `tile.admit_next`: a block of the next launch could otherwise
  // take the memory, and hold it while it waits for this one.
  b.setInsertionPointToStart(&kernel.front());
  inFirstWarp([&] {
    NVVM::Tcgen05AllocOp::create(b, b.getShared(use.addressOffset),
                                 b.constant(use.columns));
    NVVM::Tcgen05RelinquishAllocPermitOp::create(b);
  });
  synchronizeBlock(b);
  Value lanes = b.apply<arith::MulIOp>(
      b.apply<arith::RemUIOp>(b.getWarpId(), kWarpsPerGroup),
      kWarpSize << kLaneShift);

  kernel.walk([&](gpu::ReturnOp end) {
    b.setInsertionPoint(end);
    synchronizeBlock(b);
    inFirstWarp([&] {
      NVVM::Tcgen05DeallocOp::create(b, getTensorMemory(b, end, 0),
                                     b.constant(use.columns));
    });
  });
  return lanes;
}

OwnLanes fp8attn::tile::allocateTensorMemory(RewriterBase &rewriter,
                                             gpu::GPUModuleOp module) {
  OwnLanes lanes;
  for (gpu::GPUFuncOp kernel : module.getOps<gpu::GPUFuncOp>())
    if (std::optional<TensorMemoryUse> use = TensorMemoryUse::of(kernel))
      lanes[kernel] = allocate(rewriter, kernel, *use);
  return lanes;
}

//===----------------------------------------------------------------------===//
// Loads and stores
//===----------------------------------------------------------------------===//

namespace {
/// The instructions that move a thread's share of a tile.
class Transfer {
public:
  Transfer(NVVMBuilder &b, SlotType type, Value ownRows, Value column,
           ShapedType share)
      : words(share.getNumElements() * type.getElementBytes() / kColumnBytes),
        order(llvm::to_vector(llvm::seq(words))),
        packs(type.getElementType().isF16()), columnsPerWord(packs ? 2 : 1) {
    if (type.getRows() != kTensorLanes) {
      bool isWide = type.getElementType().isF32();
      shape = isWide ? Tcgen05LdStShape::SHAPE_16X256B
                     : Tcgen05LdStShape::SHAPE_16X128B;
      order = interleaveRows(words, isWide ? 2 : 1);
      columnsPerWord *= 2;
    }
    address = b.advance(
        ownRows, b.apply<arith::DivUIOp>(column, type.getColumns() /
                                                     type.getTensorColumns()));
  }

  /// Calls `body` with each instruction's address, first word and word count.
  void forEach(NVVMBuilder &b,
               function_ref<void(Value, int64_t, int64_t)> body) const {
    // Short pieces let ptxas start on the first while the others move, and
    // spare it long runs of neighbouring registers.
    constexpr uint64_t kMostWords = 32;
    for (int64_t first = 0, count; first < words; first += count) {
      count = std::min(kMostWords, llvm::bit_floor<uint64_t>(words - first));
      body(b.advance(address, first * columnsPerWord), first, count);
    }
  }

  int64_t words;
  /// The row-major index of each word that the instructions move.
  SmallVector<int64_t> order;
  Tcgen05LdStShape shape = Tcgen05LdStShape::SHAPE_32X32B;
  /// A word holds the f16 values of two columns.
  bool packs;

private:
  int64_t columnsPerWord;
  Value address;
};

template <typename Op>
struct LowerTransfer : OpConversionPattern<Op> {
  LowerTransfer(const TypeConverter &converter, MLIRContext *context,
                const OwnLanes &lanes)
      : OpConversionPattern<Op>(converter, context), lanes(lanes) {}

  /// `slot` is the converted one.
  Transfer plan(NVVMBuilder &b, Op op, Value slot) const {
    Value own = lanes.at(op->template getParentOfType<gpu::GPUFuncOp>());
    return {b, op.getSlot().getType(), b.advance(b.getSlotData(slot), own),
            op.getColumn(), op.getTile().getType()};
  }

  const OwnLanes &lanes;
};

struct LowerTensorLoad : LowerTransfer<TensorLoadOp> {
  using LowerTransfer::LowerTransfer;

  LogicalResult
  matchAndRewrite(TensorLoadOp op, OpAdaptor adaptor,
                  ConversionPatternRewriter &rewriter) const override {
    NVVMBuilder b(op, rewriter);
    Transfer transfer = plan(b, op, adaptor.getSlot());
    SmallVector<Value> words;
    transfer.forEach(b, [&](Value address, int64_t, int64_t count) {
      Type type = b.getI32Type();
      Value loaded = NVVM::Tcgen05LdOp::create(
          b, count == 1 ? type : VectorType::get(count, type), transfer.packs,
          transfer.shape, address, /*offset=*/nullptr);
      words.append(count == 1 ? SmallVector<Value>{loaded} : b.split(loaded));
    });
    NVVM::Tcgen05WaitOp::create(b, NVVM::Tcgen05WaitKind::LOAD);
    // Nothing else keeps LLVM from moving a use above the wait.
    for (Value &word : words)
      word = buildPin(b, word);
    words = applyPermutation(words, invertPermutationVector(transfer.order));
    rewriter.replaceOp(op,
                       b.regroup(b.join(words), op.getType().getElementType()));
    return success();
  }
};

struct LowerTensorStore : LowerTransfer<TensorStoreOp> {
  using LowerTransfer::LowerTransfer;

  LogicalResult
  matchAndRewrite(TensorStoreOp op, OpAdaptor adaptor,
                  ConversionPatternRewriter &rewriter) const override {
    NVVMBuilder b(op, rewriter);
    Transfer transfer = plan(b, op, adaptor.getSlot());
    SmallVector<Value> words = applyPermutation(
        b.split(b.regroup(op.getTile(), b.getI32Type())), transfer.order);
    transfer.forEach(b, [&](Value address, int64_t first, int64_t count) {
      NVVM::Tcgen05StOp::create(
          b, transfer.packs, transfer.shape, address,
          count == 1 ? words[first]
                     : b.join(ArrayRef(words).slice(first, count)),
          /*offset=*/nullptr);
    });
    if (op.getAwaited())
      NVVM::Tcgen05WaitOp::create(b, NVVM::Tcgen05WaitKind::STORE);
    rewriter.eraseOp(op);
    return success();
  }
};

struct LowerTensorView : OpConversionPattern<TensorViewOp> {
  using Base::Base;

  LogicalResult
  matchAndRewrite(TensorViewOp op, OpAdaptor adaptor,
                  ConversionPatternRewriter &rewriter) const override {
    NVVMBuilder b(op, rewriter);
    Value lane =
        b.apply<arith::MulIOp>(op.getHalf(), kWarpSize / 2 << kLaneShift);
    Value data = b.advance(b.advance(b.getSlotData(adaptor.getSource()), lane),
                           op.getColumn());
    rewriter.replaceOp(op, b.makeSlot(data, /*barriers=*/nullptr));
    return success();
  }
};
} // namespace

//===----------------------------------------------------------------------===//
// Products
//===----------------------------------------------------------------------===//

/// The instruction descriptor of one step of the sum.
static uint32_t describeProduct(TensorMmaOp op, uint32_t step) {
  auto getFormat = [](SlotType slot) -> uint32_t {
    return isa<Float8E5M2Type>(slot.getElementType());
  };
  SlotType accumulator = op.getAccumulator().getType();
  uint32_t rows = accumulator.getRows();
  uint32_t bits = getFormat(op.getLhs().getType()) << 7 |
                  getFormat(op.getRhs().getType()) << 10 |
                  uint32_t(op.getTransposed()) << 16 | op.getWidth() / 8 << 17 |
                  rows / 16 << 24;
  constexpr uint32_t kF32Accumulator = 1 << 4, kE8M0Scales = 1 << 23;
  if (!op.getLhsScales())
    return accumulator.getElementType().isF32() ? bits | kF32Accumulator : bits;
  // Each operand's scale is this byte of its word.
  uint32_t byte = step % CopyScalesOp::kBlocks;
  return bits | kE8M0Scales | byte << 4 | byte << 29;
}

constexpr int64_t kScaleColumns = CopyScalesOp::kLineBytes / kColumnBytes;

namespace {
struct LowerTensorMma : OpConversionPattern<TensorMmaOp> {
  using Base::Base;

  LogicalResult
  matchAndRewrite(TensorMmaOp op, OpAdaptor adaptor,
                  ConversionPatternRewriter &rewriter) const override {
    NVVMBuilder b(op, rewriter);
    auto getColumn = [&](Value slot, int64_t column) {
      return b.advance(b.getSlotData(slot), column);
    };
    SharedMatrix left = {op.getLhs().getType(), adaptor.getLhs(),
                         op.getLhsRow(), op.getFirstSummed()};
    SharedMatrix right = {op.getRhs().getType(), adaptor.getRhs(),
                          op.getRhsStart(), op.getFirstSummed()};
    if (op.getTransposed())
      right = {right.type, right.slot, b.constant(0), op.getRhsStart(),
               /*isTransposed=*/true};
    Value accumulator = getColumn(adaptor.getAccumulator(), op.getColumn());

    b.buildElected([&] {
      Value accumulate = op.getAccumulate();
      for (int64_t step : llvm::seq(op.getDepth() / kMmaDepthBytes)) {
        // Made all at once, a long sum's descriptors would not fit in uniform
        // registers, and ptxas would then do without those in the whole kernel.
        Value lhs =
            left.type.getInTensorMemory()
                ? getColumn(left.slot, step * kMmaDepthBytes / kColumnBytes)
                : getDescriptor(b, left, step, DescriptorVersion::Tcgen05);
        Value rhs = getDescriptor(b, right, step, DescriptorVersion::Tcgen05);
        Value instruction = b.constant(describeProduct(op, step));
        int64_t scales = step / CopyScalesOp::kBlocks * kScaleColumns;
        if (op.getLhsScales())
          NVVM::Tcgen05MMABlockScaleOp::create(
              b, NVVM::MMABlockScaleKind::MXF8F6F4, NVVM::CTAGroupKind::CTA_1,
              NVVM::Tcgen05MMABlockScale::BLOCK32,
              NVVM::Tcgen05MMACollectorOp::DISCARD, accumulator, lhs, rhs,
              instruction, accumulate,
              getColumn(adaptor.getLhsScales(), scales),
              getColumn(adaptor.getRhsScales(), scales));
        else
          NVVM::Tcgen05MMAOp::create(
              b, NVVM::Tcgen05MMAKind::F8F6F4, NVVM::CTAGroupKind::CTA_1,
              NVVM::Tcgen05MMACollectorOp::DISCARD, /*aShift=*/false,
              accumulator, lhs, rhs, instruction, accumulate,
              /*scaleInputD=*/nullptr, /*disableOutputLane=*/nullptr);
        accumulate = arith::ConstantIntOp::create(b, 1, 1);
      }
    });
    rewriter.eraseOp(op);
    return success();
  }
};

struct LowerCopyScales : OpConversionPattern<CopyScalesOp> {
  using Base::Base;

  LogicalResult
  matchAndRewrite(CopyScalesOp op, OpAdaptor adaptor,
                  ConversionPatternRewriter &rewriter) const override {
    NVVMBuilder b(op, rewriter);
    b.buildElected([&] {
      for (int64_t tile : llvm::seq(
               op.getTarget().getType().getTensorColumns() / kScaleColumns)) {
        SharedMatrix lines = {
            op.getSource().getType(), adaptor.getSource(),
            b.constant(op.getRow() + tile * CopyScalesOp::kLines)};
        // Every quarter of the lanes gets all 32 lines.
        NVVM::Tcgen05CpOp::create(
            b, NVVM::Tcgen05CpShape::SHAPE_32x128b, NVVM::CTAGroupKind::CTA_1,
            NVVM::Tcgen05CpMulticast::WARPX4, /*srcFormat=*/nullptr,
            b.advance(b.getSlotData(adaptor.getTarget()), tile * kScaleColumns),
            getDescriptor(b, lines, 0, DescriptorVersion::Tcgen05));
      }
    });
    rewriter.eraseOp(op);
    return success();
  }
};
} // namespace

void fp8attn::tile::populateTensorMemoryPatterns(const TypeConverter &converter,
                                                 const OwnLanes &lanes,
                                                 RewritePatternSet &patterns) {
  MLIRContext *context = patterns.getContext();
  patterns.add<LowerCopyScales, LowerTensorMma, LowerTensorView>(converter,
                                                                 context);
  patterns.add<LowerTensorLoad, LowerTensorStore>(converter, context, lanes);
}
