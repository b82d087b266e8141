//===- Arithmetic.cpp - FP8 conversions and special functions -------------===//

#include "InlinePTX.h"
#include "Patterns.h"

#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/IR/Matchers.h"

#include <numbers>

using namespace mlir;
using namespace fp8attn::tile;

using NVVM::FPRoundingMode;
using NVVM::SaturationMode;

static bool isFP8(Type type) {
  return isa<Float8E4M3FNType, Float8E5M2Type>(getElementTypeOrSelf(type));
}

/// Conversions take two values at a time, and pack into words of four.
static LogicalResult checkWholeWords(Operation *op, PatternRewriter &rewriter) {
  auto type = dyn_cast<VectorType>(op->getResult(0).getType());
  if (!type || type.getNumElements() % 4)
    return rewriter.notifyMatchFailure(op, "needs whole words of 8-bit values");
  return success();
}

static SmallVector<Value> splitIntoPairs(NVVMBuilder &b, Value vector) {
  SmallVector<Value> elements = b.split(vector), pairs;
  for (size_t i = 0; i < elements.size(); i += 2)
    pairs.push_back(b.join({elements[i], elements[i + 1]}));
  return pairs;
}

static LogicalResult lowerNarrow(NarrowOp op, PatternRewriter &rewriter) {
  if (failed(checkWholeWords(op, rewriter)))
    return failure();
  NVVMBuilder b(op, rewriter);
  Type fp8 = op.getType().getElementType();
  auto narrow = [&](Value pair) -> Value {
    if (getElementTypeOrSelf(pair).isF16())
      return NVVM::ConvertF16x2ToF8x2Op::create(b, b.getI16Type(), pair,
                                                /*relu=*/false, fp8);
    SmallVector<Value> x = b.split(pair);
    return NVVM::ConvertF32x2ToF8x2Op::create(
        b, b.getI16Type(), x[1], x[0], FPRoundingMode::RN,
        SaturationMode::SATFINITE, /*relu=*/false, fp8);
  };
  Value halves =
      b.join(llvm::map_to_vector(splitIntoPairs(b, op.getSource()), narrow));
  // Going through words lets ptxas merge each two results for free.
  auto toWord = [&](Value pair) -> Value {
    return LLVM::BitcastOp::create(b, b.getI32Type(), pair);
  };
  rewriter.replaceOp(
      op,
      b.regroup(b.join(llvm::map_to_vector(splitIntoPairs(b, halves), toWord)),
                fp8));
  return success();
}

static LogicalResult lowerFmaToCount(FmaToCountOp op,
                                     PatternRewriter &rewriter) {
  if (failed(checkWholeWords(op, rewriter)))
    return failure();
  NVVMBuilder b(op, rewriter);
  auto pairType = VectorType::get(2, b.getF16Type());
  SmallVector<Value> words;
  for (auto [lhs, rhs, addend] : llvm::zip_equal(
           splitIntoPairs(b, op.getLhs()), splitIntoPairs(b, op.getRhs()),
           splitIntoPairs(b, op.getAddend()))) {
    Value pair;
    if (lhs.getType() == pairType) {
      pair = LLVM::CallIntrinsicOp::create(
                 b, pairType, b.getStringAttr("llvm.nvvm.fma.rn.relu.f16x2"),
                 {lhs, rhs, addend})
                 .getResult(0);
    } else {
      SmallVector<Value> x = b.split(math::FmaOp::create(b, lhs, rhs, addend));
      pair = NVVM::ConvertF32x2ToF16x2Op::create(
          b, pairType, x[1], x[0], /*random_bits=*/nullptr, FPRoundingMode::RN,
          SaturationMode::NONE, /*relu=*/true);
    }
    words.push_back(LLVM::BitcastOp::create(b, b.getI32Type(), pair));
  }
  rewriter.replaceOp(op, b.regroup(b.join(words), b.getI16Type()));
  return success();
}

/// The f32 `x` of `fptoui(roundeven(maxnumf(x, 0)))`, if that gives whole words
/// of bytes.
static Value getRoundedToBytes(arith::FPToUIOp op) {
  auto type = dyn_cast<VectorType>(op.getType());
  Value x;
  bool matches =
      type && type.getNumElements() % 4 == 0 &&
      type.getElementType().isInteger(8) &&
      getElementTypeOrSelf(op.getIn()).isF32() &&
      matchPattern(op.getIn(), m_Op<math::RoundEvenOp>(m_Op<arith::MaxNumFOp>(
                                   matchers::m_Any(&x), m_AnyZeroFloat())));
  return matches ? x : nullptr;
}

/// One instruction for each pair. It also saturates, where `op` is undefined.
static LogicalResult lowerRoundToBytes(arith::FPToUIOp op,
                                       PatternRewriter &rewriter) {
  NVVMBuilder b(op, rewriter);
  SmallVector<Value> x = b.split(getRoundedToBytes(op)), words;
  for (size_t i = 0; i < x.size(); i += 4) {
    Value upper = buildRoundToBytes(b, x[i + 3], x[i + 2], b.constant(0));
    words.push_back(buildRoundToBytes(b, x[i + 1], x[i], upper));
  }
  rewriter.replaceOp(op, b.regroup(b.join(words), b.getI8Type()));
  return success();
}

static bool takesLowBytes(arith::TruncIOp op) {
  auto type = dyn_cast<VectorType>(op.getIn().getType());
  return type && type.getNumElements() % 4 == 0 &&
         type.getElementType().isInteger(16) &&
         getElementTypeOrSelf(op.getType()).isInteger(8);
}

/// One byte permutation for each word of the result; LLVM would use three.
static LogicalResult lowerLowBytes(arith::TruncIOp op,
                                   PatternRewriter &rewriter) {
  constexpr int kEvenBytes = 0x6420;
  NVVMBuilder b(op, rewriter);
  SmallVector<Value> pairs = b.split(b.regroup(op.getIn(), b.getI32Type())),
                     words;
  for (size_t i = 0; i < pairs.size(); i += 2)
    words.push_back(NVVM::PermuteOp::create(
        b, b.getI32Type(), pairs[i], pairs[i + 1], b.constant(kEvenBytes),
        NVVM::PermuteMode::DEFAULT));
  rewriter.replaceOp(op, b.regroup(b.join(words), b.getI8Type()));
  return success();
}

static bool shiftsPairs(arith::ShLIOp op) {
  auto type = dyn_cast<VectorType>(op.getType());
  APInt bits;
  return type && type.getNumElements() % 2 == 0 &&
         type.getElementType().isInteger(16) && op.hasNoUnsignedWrap() &&
         matchPattern(op.getRhs(), m_ConstantInt(&bits));
}

/// If no bit leaves an element, one shift serves two of them.
static LogicalResult lowerPairedShift(arith::ShLIOp op,
                                      PatternRewriter &rewriter) {
  NVVMBuilder b(op, rewriter);
  APInt bits;
  matchPattern(op.getRhs(), m_ConstantInt(&bits));
  SmallVector<Value> words = b.split(b.regroup(op.getLhs(), b.getI32Type()));
  for (Value &word : words)
    word = buildPin(
        b, b.apply<arith::ShLIOp>(buildPin(b, word), bits.getZExtValue()));
  rewriter.replaceOp(op, b.regroup(b.join(words), b.getI16Type()));
  return success();
}

/// The comparison of `select(x < y, a, b)`, if all four are pairs of f16.
static arith::CmpFOp getPairedCondition(arith::SelectOp op) {
  auto type = dyn_cast<VectorType>(op.getType());
  auto less = op.getCondition().getDefiningOp<arith::CmpFOp>();
  bool isPaired = type && type.getElementType().isF16() &&
                  type.getNumElements() % 2 == 0 && less &&
                  less.getLhs().getType() == type &&
                  less.getPredicate() == arith::CmpFPredicate::OLT;
  return isPaired ? less : nullptr;
}

/// Two instructions for each pair; LLVM would use five.
static LogicalResult lowerPairedSelect(arith::SelectOp op,
                                       PatternRewriter &rewriter) {
  NVVMBuilder b(op, rewriter);
  auto toWords = [&](Value vector) {
    return b.regroup(vector, b.getI32Type());
  };
  arith::CmpFOp less = getPairedCondition(op);
  SmallVector<Value> masks;
  for (auto [lhs, rhs] : llvm::zip_equal(b.split(toWords(less.getLhs())),
                                         b.split(toWords(less.getRhs()))))
    masks.push_back(buildLessMask(b, lhs, rhs));
  Value otherwise = toWords(op.getFalseValue());
  Value changes =
      arith::XOrIOp::create(b, toWords(op.getTrueValue()), otherwise);
  Value words = arith::XOrIOp::create(
      b, arith::AndIOp::create(b, changes, b.join(masks)), otherwise);
  rewriter.replaceOp(op, b.regroup(words, b.getF16Type()));
  return success();
}

/// Every FP8 value is an f16 value.
static LogicalResult lowerExtendFP8(arith::ExtFOp op,
                                    PatternRewriter &rewriter) {
  Type wide = getElementTypeOrSelf(op.getType());
  if (!isFP8(op.getIn().getType()) || wide.isBF16() ||
      failed(checkWholeWords(op, rewriter)))
    return failure();
  NVVMBuilder b(op, rewriter);
  SmallVector<Value> halves;
  for (Value pair : splitIntoPairs(b, b.regroup(op.getIn(), b.getI8Type())))
    halves.append(b.split(NVVM::ConvertF8x2ToF16x2Op::create(
        b, VectorType::get(2, b.getF16Type()), pair, /*relu=*/false,
        getElementTypeOrSelf(op.getIn()))));
  Value result = b.join(halves);
  rewriter.replaceOp(op, wide.isF16()
                             ? result
                             : arith::ExtFOp::create(b, op.getType(), result));
  return success();
}

static LogicalResult lowerPairedExp2(math::Exp2Op op,
                                     PatternRewriter &rewriter) {
  auto type = dyn_cast<VectorType>(op.getType());
  if (!type || !type.getElementType().isF16() || type.getNumElements() % 2)
    return rewriter.notifyMatchFailure(op, "needs pairs of f16");
  NVVMBuilder b(op, rewriter);
  SmallVector<Value> results;
  for (Value pair : splitIntoPairs(b, op.getOperand()))
    results.append(
        b.split(LLVM::CallIntrinsicOp::create(
                    b, pair.getType(),
                    b.getStringAttr("llvm.nvvm.ex2.approx.v2f16"), pair)
                    .getResult(0)));
  rewriter.replaceOp(op, b.join(results));
  return success();
}

namespace {
/// `outer * intrinsic(inner * x)` on the special function unit, which is good
/// to about 22 bits (11 for tanh).
template <typename Op>
struct LowerToSpecialFunction : OpRewritePattern<Op> {
  LowerToSpecialFunction(MLIRContext *context, StringRef intrinsic,
                         float inner = 1, float outer = 1)
      : OpRewritePattern<Op>(context), intrinsic(intrinsic), inner(inner),
        outer(outer) {}

  LogicalResult matchAndRewrite(Op op,
                                PatternRewriter &rewriter) const override {
    if (!getElementTypeOrSelf(op.getType()).isF32())
      return rewriter.notifyMatchFailure(op, "needs f32");
    NVVMBuilder b(op, rewriter);
    auto times = [&](Value value, float factor) {
      return b.createOrFold<arith::MulFOp>(
          value, arith::ConstantOp::create(b, b.getF32FloatAttr(factor)));
    };
    auto apply = [&](Value value) {
      auto call = LLVM::CallIntrinsicOp::create(
          b, b.getF32Type(), b.getStringAttr(intrinsic), times(value, inner),
          b.getAttr<LLVM::FastmathFlagsAttr>(LLVM::FastmathFlags::afn));
      return times(call.getResult(0), outer);
    };
    Value operand = op.getOperand();
    rewriter.replaceOp(
        op, isa<VectorType>(op.getType())
                ? b.join(llvm::map_to_vector(b.split(operand), apply))
                : apply(operand));
    return success();
  }

  StringRef intrinsic;
  float inner, outer;
};
} // namespace

void fp8attn::tile::populateArithmeticPatterns(ConversionTarget &target,
                                               RewritePatternSet &patterns) {
  target.addIllegalDialect<math::MathDialect>();
  target.addLegalOp<math::AbsFOp, math::AbsIOp, math::CeilOp, math::CopySignOp,
                    math::CtPopOp, math::FloorOp, math::FmaOp,
                    math::RoundEvenOp, math::SqrtOp, math::TruncOp>();
  target.addDynamicallyLegalOp<arith::ExtFOp, arith::TruncFOp>(
      [](Operation *op) {
        return !isFP8(op->getOperand(0).getType()) &&
               !isFP8(op->getResult(0).getType());
      });

  target.addDynamicallyLegalOp<arith::SelectOp>(
      std::not_fn(getPairedCondition));
  target.addDynamicallyLegalOp<arith::ShLIOp>(std::not_fn(shiftsPairs));
  target.addDynamicallyLegalOp<arith::TruncIOp>(std::not_fn(takesLowBytes));
  target.addDynamicallyLegalOp<arith::FPToUIOp>(std::not_fn(getRoundedToBytes));

  constexpr StringLiteral kExp2 = "llvm.nvvm.ex2.approx.ftz.f32";
  constexpr StringLiteral kLog2 = "llvm.nvvm.lg2.approx.ftz.f";
  MLIRContext *context = patterns.getContext();
  patterns.add(lowerNarrow)
      .add(lowerFmaToCount)
      .add(lowerRoundToBytes)
      .add(lowerLowBytes)
      .add(lowerPairedShift)
      .add(lowerPairedSelect)
      .add(lowerPairedExp2)
      .add(lowerExtendFP8);
  patterns.add<LowerToSpecialFunction<math::Exp2Op>>(context, kExp2)
      .add<LowerToSpecialFunction<math::ExpOp>>(context, kExp2,
                                                std::numbers::log2e_v<float>)
      .add<LowerToSpecialFunction<math::Log2Op>>(context, kLog2)
      .add<LowerToSpecialFunction<math::LogOp>>(context, kLog2, 1,
                                                std::numbers::ln2_v<float>)
      .add<LowerToSpecialFunction<math::RsqrtOp>>(context,
                                                  "llvm.nvvm.rsqrt.approx.f")
      .add<LowerToSpecialFunction<math::TanhOp>>(context, "llvm.tanh.f32");
}
