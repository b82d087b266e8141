//===- Wgmma.cpp - Products on Hopper's tensor cores ----------------------===//

#include "Descriptors.h"
#include "InlinePTX.h"

#include "mlir/Dialect/Utils/IndexingUtils.h"

using namespace mlir;
using namespace fp8attn::tile;

static Type getRegisterType(Type vector) {
  Type element = getElementTypeOrSelf(vector);
  return element.isF32() ? element : IntegerType::get(vector.getContext(), 32);
}

static SmallVector<Value> pinRegisters(NVVMBuilder &b, Value vector) {
  return llvm::map_to_vector(
      b.split(b.regroup(vector, getRegisterType(vector.getType()))),
      [&](Value value) { return buildPin(b, value); });
}

static Value pin(NVVMBuilder &b, Value vector) {
  return b.regroup(b.join(pinRegisters(b, vector)),
                   getElementTypeOrSelf(vector));
}

namespace {
struct LowerMma : OpConversionPattern<MmaOp> {
  using Base::Base;

  LogicalResult
  matchAndRewrite(MmaOp op, OpAdaptor adaptor,
                  ConversionPatternRewriter &rewriter) const override {
    NVVMBuilder b(op, rewriter);
    int64_t steps = op.getDepth() / kMmaDepthBytes;
    auto describe = [&](SlotType type, Value slot, Value row) {
      return llvm::map_to_vector(llvm::seq(steps), [&](int64_t step) {
        return getDescriptor(b, {type, slot, row, op.getColumn()}, step,
                             DescriptorVersion::Wgmma);
      });
    };
    SlotType rhsType = op.getRhs().getType();
    SmallVector<Value> rhs =
        describe(rhsType, adaptor.getRhs(), op.getRhsRow());

    SmallVector<Value> lhs;
    Type lhsElement;
    if (auto slot = dyn_cast<SlotType>(op.getLhs().getType())) {
      lhs = describe(slot, adaptor.getLhs(), op.getLhsRow());
      lhsElement = slot.getElementType();
    } else {
      lhs = pinRegisters(b, op.getLhs());
      lhs = applyPermutation(lhs, interleaveRows(lhs.size(), 1));
      lhsElement = getElementTypeOrSelf(op.getLhs());
    }

    // The accumulator alternates every two columns.
    ShapedType product = op.getType().getValue();
    int64_t run = product.getElementTypeBitWidth() / 16;
    SmallVector<int64_t> order =
        interleaveRows(product.getNumElements() / 2 * run, run);
    SmallVector<Value> accumulator;
    if (op.getInit())
      accumulator = applyPermutation(pinRegisters(b, op.getInit()), order);

    NVVM::WgmmaFenceAlignedOp::create(b);
    size_t perStep = lhs.size() / steps;
    for (int64_t step : llvm::seq(steps))
      accumulator = buildWgmma(
          b, {ValueRange(lhs).slice(step * perStep, perStep), lhsElement,
              rhs[step], rhsType.getElementType(), accumulator,
              getRegisterType(product), 2 * product.getNumElements()});
    NVVM::WgmmaGroupSyncAlignedOp::create(b);
    Value registers =
        b.join(applyPermutation(accumulator, invertPermutationVector(order)));
    rewriter.replaceOp(op, b.regroup(registers, product.getElementType()));
    return success();
  }
};

struct LowerWait : OpConversionPattern<WaitOp> {
  using Base::Base;

  LogicalResult
  matchAndRewrite(WaitOp op, OpAdaptor adaptor,
                  ConversionPatternRewriter &rewriter) const override {
    NVVMBuilder b(op, rewriter);
    Operation *mma = op.getProduct().getDefiningOp();
    NVVM::WgmmaWaitGroupSyncOp::create(
        b, std::count_if(std::next(mma->getIterator()), op->getIterator(),
                         llvm::IsaPred<NVVM::WgmmaGroupSyncAlignedOp>));
    rewriter.replaceOp(op, pin(b, adaptor.getProduct()));
    return success();
  }
};

struct LowerAnchor : OpConversionPattern<AnchorOp> {
  using Base::Base;

  LogicalResult
  matchAndRewrite(AnchorOp op, OpAdaptor adaptor,
                  ConversionPatternRewriter &rewriter) const override {
    NVVMBuilder b(op, rewriter);
    rewriter.replaceOp(op, pin(b, op.getValue()));
    return success();
  }
};
} // namespace

void fp8attn::tile::populateWgmmaPatterns(const TypeConverter &converter,
                                          RewritePatternSet &patterns) {
  patterns.add<LowerAnchor, LowerMma, LowerWait>(converter,
                                                 patterns.getContext());
}
