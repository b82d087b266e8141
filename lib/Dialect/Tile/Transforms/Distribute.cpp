//===- Distribute.cpp - Register tiles to per-thread vectors --------------===//

#include "Distribute.h"

#include "fp8attn/Dialect/Tile/Transforms/Passes.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/SCF/Transforms/Patterns.h"

namespace fp8attn::tile {
#define GEN_PASS_DEF_TILEDISTRIBUTEPASS
#include "fp8attn/Dialect/Tile/Transforms/Passes.h.inc"
} // namespace fp8attn::tile

using namespace mlir;
using namespace fp8attn::tile;

//===----------------------------------------------------------------------===//
// ThreadBuilder
//===----------------------------------------------------------------------===//

Value ThreadBuilder::add(Value value, int64_t offset) {
  return offset ? arith::AddIOp::create(*this, value, constant(offset)) : value;
}

Value ThreadBuilder::getThreadId() {
  return arith::IndexCastUIOp::create(
      *this, getI32Type(), gpu::ThreadIdOp::create(*this, gpu::Dimension::x));
}

Value ThreadBuilder::getOrigin(Type tile, unsigned axis) {
  // Thread bits that move by the same distance share a mask and a shift.
  std::map<int, int64_t> masks;
  for (auto [bit, step] : llvm::enumerate(getLayout(tile).getSteps(axis)))
    if (step)
      masks[int(llvm::Log2_64(step)) - int(bit)] |= 1 << bit;

  Value origin = constant(0);
  for (auto [shift, mask] : masks) {
    Value bits = arith::AndIOp::create(*this, getThreadId(), constant(mask));
    bits = shift < 0 ? createOrFold<arith::ShRUIOp>(bits, constant(-shift))
                     : createOrFold<arith::ShLIOp>(bits, constant(shift));
    origin = createOrFold<arith::OrIOp>(bits, origin);
  }
  return origin;
}

Value ThreadBuilder::getRun(Value slot, Value row, Value column,
                            int64_t length) {
  auto type = MemRefType::get(
      length, cast<SlotType>(slot.getType()).getElementType(), AffineMap(),
      getAttr<gpu::AddressSpaceAttr>(gpu::AddressSpace::Workgroup));
  return RunOp::create(*this, type, slot, row, column);
}

//===----------------------------------------------------------------------===//
// Patterns
//===----------------------------------------------------------------------===//

namespace {
/// Ops that mean the same on a thread's share as on the whole tile.
struct RetypeOp : ConversionPattern {
  RetypeOp(const TypeConverter &converter, MLIRContext *context)
      : ConversionPattern(converter, MatchAnyOpTypeTag(), 1, context) {}

  LogicalResult
  matchAndRewrite(Operation *op, ArrayRef<Value> operands,
                  ConversionPatternRewriter &rewriter) const override {
    if (!op->hasTrait<OpTrait::Elementwise>() &&
        !isa<AnchorOp, MmaOp, TensorLoadOp, TensorStoreOp, WaitOp>(op))
      return failure();
    SmallVector<Type> types;
    if (failed(getTypeConverter()->convertTypes(op->getResultTypes(), types)))
      return failure();
    rewriter.replaceOp(op, clone(rewriter, op, types, operands));
    return success();
  }
};

struct DistributeConstant : OpConversionPattern<arith::ConstantOp> {
  using Base::Base;

  LogicalResult
  matchAndRewrite(arith::ConstantOp op, OpAdaptor adaptor,
                  ConversionPatternRewriter &rewriter) const override {
    auto splat = dyn_cast<SplatElementsAttr>(op.getValue());
    if (!splat)
      return rewriter.notifyMatchFailure(op, "not a splat");
    rewriter.replaceOpWithNewOp<arith::ConstantOp>(
        op, splat.resizeSplat(
                getTypeConverter()->convertType<VectorType>(op.getType())));
    return success();
  }
};

template <typename Op>
struct DistributeView : OpConversionPattern<Op> {
  using OpConversionPattern<Op>::OpConversionPattern;

  LogicalResult
  matchAndRewrite(Op op, typename Op::Adaptor adaptor,
                  ConversionPatternRewriter &rewriter) const override {
    Value source = adaptor.getSource();
    Registers to(op.getType());
    if (!isa<VectorType>(source.getType())) {
      rewriter.replaceOpWithNewOp<vector::BroadcastOp>(
          op, VectorType::get(to.size(), source.getType()), source);
      return success();
    }
    Registers from(op.getSource().getType());
    auto mask = llvm::map_to_vector(llvm::seq(to.size()), [&](int64_t index) {
      return from.getIndex(op.getSourceCoordinate(to.getCoordinate(index)));
    });
    rewriter.replaceOpWithNewOp<vector::ShuffleOp>(op, source, source, mask);
    return success();
  }
};

struct DistributeConcat : OpConversionPattern<ConcatOp> {
  using Base::Base;

  LogicalResult
  matchAndRewrite(ConcatOp op, OpAdaptor adaptor,
                  ConversionPatternRewriter &rewriter) const override {
    ThreadBuilder b(op, rewriter);
    auto type = cast<RankedTensorType>(op.getSources().front().getType());
    auto sources = llvm::map_to_vector(
        adaptor.getSources(), [&](Value source) { return b.split(source); });
    Registers from(type), to(op.getType());
    int64_t width = type.getDimSize(1);
    rewriter.replaceOp(
        op,
        b.join(llvm::map_to_vector(llvm::seq(to.size()), [&](int64_t index) {
          auto [row, column] = to.getCoordinate(index);
          return sources[column / width][from.getIndex({row, column % width})];
        })));
    return success();
  }
};
} // namespace

/// Each register's distance from the thread's first element along `axis`.
static Value getOffsets(ThreadBuilder &b, Type tile, unsigned axis) {
  Registers registers(tile);
  auto offsets =
      llvm::map_to_vector(llvm::seq(registers.size()), [&](int64_t index) {
        return int32_t(registers.getCoordinate(index)[axis]);
      });
  return arith::ConstantOp::create(b, b.getI32VectorAttr(offsets));
}

namespace {
struct DistributeIota : OpConversionPattern<IotaOp> {
  using Base::Base;

  LogicalResult
  matchAndRewrite(IotaOp op, OpAdaptor adaptor,
                  ConversionPatternRewriter &rewriter) const override {
    ThreadBuilder b(op, rewriter);
    Value offsets = getOffsets(b, op.getType(), op.getAxis());
    Value origin = vector::BroadcastOp::create(
        b, offsets.getType(), b.getOrigin(op.getType(), op.getAxis()));
    rewriter.replaceOpWithNewOp<arith::AddIOp>(op, origin, offsets);
    return success();
  }
};

struct DistributeColumnsBefore : OpConversionPattern<ColumnsBeforeOp> {
  using Base::Base;

  LogicalResult
  matchAndRewrite(ColumnsBeforeOp op, OpAdaptor adaptor,
                  ConversionPatternRewriter &rewriter) const override {
    ThreadBuilder b(op, rewriter);
    auto toLimitType = [&](Value value, Type type) -> Value {
      return value.getType() == type
                 ? value
                 : b.createOrFold<arith::SIToFPOp>(type, value);
    };
    Type element = op.getLimit().getType().getElementType();
    Value origin = toLimitType(b.getOrigin(op.getType(), 1), element);
    SmallVector<Value> rows = b.split(adaptor.getLimit()), limits;
    for (Value limit : rows)
      limits.append(Registers(op.getType()).size() / rows.size(),
                    element.isF16()
                        ? b.createOrFold<arith::SubFOp>(limit, origin)
                        : b.createOrFold<arith::SubIOp>(limit, origin));
    Value limit = b.join(limits);
    Value columns =
        toLimitType(getOffsets(b, op.getType(), 1), limit.getType());
    if (element.isF16())
      rewriter.replaceOpWithNewOp<arith::CmpFOp>(op, arith::CmpFPredicate::OLT,
                                                 columns, limit);
    else
      rewriter.replaceOpWithNewOp<arith::CmpIOp>(op, arith::CmpIPredicate::slt,
                                                 columns, limit);
    return success();
  }
};

struct DistributeReduce : OpConversionPattern<ReduceOp> {
  using Base::Base;

  LogicalResult
  matchAndRewrite(ReduceOp op, OpAdaptor adaptor,
                  ConversionPatternRewriter &rewriter) const override {
    ThreadBuilder b(op, rewriter);
    SmallVector<Value> values = reduceRegisters(b, op, adaptor.getSource());
    unsigned warpMask = 0;
    SmallVector<unsigned> bits = op.getReducedThreadBits();
    // One instruction sums the integers of a whole warp.
    if (op.getKind() == vector::CombiningKind::ADD &&
        op.getType().getElementType().isInteger() && bits.size() >= kLaneBits &&
        bits[kLaneBits - 1] < kLaneBits) {
      for (Value &value : values)
        value = NVVM::ReduxOp::create(b, value.getType(), value,
                                      NVVM::ReduxKind::ADD, b.constant(-1));
      bits.erase(bits.begin(), bits.begin() + kLaneBits);
    }
    for (unsigned bit : bits) {
      if (bit >= kLaneBits) {
        warpMask |= 1 << (bit - kLaneBits);
        continue;
      }
      for (Value &value : values) {
        auto other = gpu::ShuffleOp::create(b, value, 1 << bit, kWarpSize,
                                            gpu::ShuffleMode::XOR);
        value = combine(b, op, value, other.getShuffleResult());
      }
    }
    if (warpMask)
      reduceWarps(b, op, warpMask, values);
    rewriter.replaceOp(op, b.join(values));
    return success();
  }

  static Value combine(ThreadBuilder &b, ReduceOp op, Value lhs, Value rhs) {
    if (!lhs || !rhs)
      return lhs ? lhs : rhs;
    return vector::makeArithReduction(b, b.getLoc(), op.getKind(), lhs, rhs);
  }

  /// Two chains for each block cover the arithmetic's latency, and so does one
  /// for each of many blocks. A tree would need more registers.
  static SmallVector<Value> reduceRegisters(ThreadBuilder &b, ReduceOp op,
                                            Value source) {
    constexpr int64_t kManyBlocks = 8;
    RankedTensorType sourceType = op.getSource().getType();
    Registers from(sourceType), to(op.getType());
    auto getBlock = [&](int64_t index) {
      Coordinate at = from.getCoordinate(index);
      for (unsigned axis : {0, 1})
        at[axis] /= sourceType.getDimSize(axis) / op.getType().getDimSize(axis);
      return to.getIndex(at);
    };

    // A register holds two 16-bit values, which may belong to two blocks.
    bool isPacked =
        sourceType.getElementTypeBitWidth() == 16 && from.size() % 2 == 0;
    SmallVector<Value> elements = b.split(source);
    std::map<std::pair<int64_t, int64_t>, std::pair<Value, Value>> chains;
    for (int64_t index = 0; index < from.size(); index += 1 + isPacked) {
      Value value = isPacked ? b.join(ArrayRef(elements).slice(index, 2))
                             : elements[index];
      auto &[next, last] =
          chains[{getBlock(index), getBlock(index + isPacked)}];
      next = combine(b, op, next, value);
      if (to.size() < kManyBlocks)
        std::swap(next, last);
    }

    Type element = op.getType().getElementType();
    SmallVector<Value> results(to.size());
    auto add = [&](int64_t block, Value value) {
      if (value.getType() != element)
        value = arith::ExtFOp::create(b, element, value);
      results[block] = combine(b, op, results[block], value);
    };
    for (auto [blocks, chain] : chains) {
      Value value = combine(b, op, chain.first, chain.second);
      if (!isPacked) {
        add(blocks.first, value);
        continue;
      }
      SmallVector<Value> halves = b.split(value);
      add(blocks.first, halves[0]);
      add(blocks.second, halves[1]);
    }
    return results;
  }

  /// Each warp writes a row of a scratch slot, and reads its partners' rows.
  /// Combining them as a butterfly gives all warps the same rounding.
  static void reduceWarps(ThreadBuilder &b, ReduceOp op, unsigned warpMask,
                          MutableArrayRef<Value> values) {
    int64_t team = 1 << getLayout(op.getType()).getNumThreadBits();
    int64_t warps = getBlockThreads(op).value_or(team) / kWarpSize;
    Value scratch = ScratchOp::create(
        b,
        b.getType<SlotType>(warps * std::ssize(values), kWarpSize,
                            op.getType().getElementType()),
        /*offset=*/nullptr);
    Value thread = b.getThreadId();
    Value warp = arith::ShRUIOp::create(b, thread, b.constant(kLaneBits));
    Value lane = arith::AndIOp::create(b, thread, b.constant(kWarpSize - 1));
    Value zero = arith::ConstantIndexOp::create(b, 0);
    auto getCell = [&](int64_t index, unsigned partner) {
      Value row = b.createOrFold<arith::XOrIOp>(warp, b.constant(partner));
      return b.getRun(scratch, b.add(row, index * warps), lane, 1);
    };

    for (auto [index, value] : llvm::enumerate(values))
      memref::StoreOp::create(b, value, getCell(index, 0), zero);
    buildTeamBarrier(b, team);
    for (auto [index, value] : llvm::enumerate(values)) {
      SmallVector<Value> parts = {value};
      for (unsigned partner = 1; partner <= warpMask; ++partner)
        if (!(partner & ~warpMask))
          parts.push_back(
              memref::LoadOp::create(b, getCell(index, partner), zero));
      for (size_t step = 1; step < parts.size(); step *= 2)
        for (size_t i = 0; i < parts.size(); i += 2 * step)
          parts[i] = combine(b, op, parts[i], parts[i + step]);
      value = parts.front();
    }
    // The next iteration writes the same slot.
    if (op->getParentOfType<LoopLikeOpInterface>())
      buildTeamBarrier(b, team);
  }
};

struct DistributeExtract : OpConversionPattern<ExtractOp> {
  using Base::Base;

  LogicalResult
  matchAndRewrite(ExtractOp op, OpAdaptor adaptor,
                  ConversionPatternRewriter &rewriter) const override {
    ThreadBuilder b(op, rewriter);
    Value element = b.split(adaptor.getSource()).front();
    if (op.getSource().getType().getNumElements() > 1)
      element =
          gpu::ShuffleOp::create(b, element, op.getColumn(),
                                 b.constant(kWarpSize), gpu::ShuffleMode::IDX)
              .getShuffleResult();
    rewriter.replaceOp(op, element);
    return success();
  }
};

struct DistributeAny : OpConversionPattern<AnyOp> {
  using Base::Base;

  LogicalResult
  matchAndRewrite(AnyOp op, OpAdaptor adaptor,
                  ConversionPatternRewriter &rewriter) const override {
    ThreadBuilder b(op, rewriter);
    SmallVector<Value> flags = b.split(adaptor.getSource());
    Value any = flags.pop_back_val();
    for (Value flag : flags)
      any = arith::OrIOp::create(b, any, flag);
    rewriter.replaceOpWithNewOp<NVVM::VoteSyncOp>(
        op, b.getI1Type(), b.constant(-1), any, NVVM::VoteSyncKind::any);
    return success();
  }
};

struct TileDistributePass
    : fp8attn::tile::impl::TileDistributePassBase<TileDistributePass> {
  void runOnOperation() override {
    TypeConverter converter;
    converter.addConversion([](Type type) -> Type {
      if (!isTile(type))
        return type;
      return VectorType::get(Registers(type).size(),
                             getElementTypeOrSelf(type));
    });
    converter.addConversion([&](PendingType type) {
      return PendingType::get(
          type.getContext(),
          converter.convertType<ShapedType>(type.getValue()));
    });

    ConversionTarget target(getContext());
    target.markUnknownOpDynamicallyLegal(
        [&](Operation *op) { return converter.isLegal(op); });
    RewritePatternSet patterns(&getContext());
    patterns.add<RetypeOp, DistributeAny, DistributeColumnsBefore,
                 DistributeConcat, DistributeConstant, DistributeExtract,
                 DistributeIota, DistributeReduce, DistributeView<BroadcastOp>,
                 DistributeView<PermuteOp>, DistributeView<SliceOp>,
                 DistributeView<TransposeOp>>(converter, &getContext());
    populateDistributeMemoryPatterns(converter, patterns);
    scf::populateSCFStructuralTypeConversionsAndLegality(converter, patterns,
                                                         target);
    if (failed(
            applyFullConversion(getOperation(), target, std::move(patterns))))
      return signalPassFailure();
    saveRegisters(getOperation());
  }
};
} // namespace
