//===- DecomposeCentering.cpp - Centering and rotation in linalg ----------===//

#include "Decompose.h"
#include "SequenceBuilder.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

using namespace mlir;
using namespace fp8attn;
using namespace fp8attn::attn;

/// Sums the squares of each sequence and head.
static Value sumSquares(LinalgBuilder &b, Value tensor) {
  OpFoldResult sizes[] = {b.getSize(tensor, Batch), b.getSize(tensor, Heads)};
  return b.reduce({tensor}, b.fill(sizes, b.getF32(0)), [&](ValueRange x) {
    return b.make<arith::AddFOp>(x[1], b.make<arith::MulFOp>(x[0], x[0]));
  });
}

Value attn::buildKeyMean(LinalgBuilder &b, Value keys, SequenceBounds bounds) {
  Value samples =
      b.toF32(SequenceBuilder(b, keys, bounds).sample(keys, kKeyMeanSamples));
  SmallVector<OpFoldResult> sizes = b.getSizes(samples);
  sizes.erase(sizes.begin() + Sequence);
  AffineExpr sequence, head, sample, channel;
  bindDims(b.getContext(), sequence, head, sample, channel);
  Value share = b.getF32(1.0 / kKeyMeanSamples);
  Value mean = b.reduce(
      {samples}, {b.fill(sizes, b.getF32(0)), {sequence, head, channel}},
      [&](ValueRange x) {
        return b.make<arith::AddFOp>(x[1], b.make<arith::MulFOp>(x[0], share));
      });

  // An ordered comparison fails if the samples' squares are infinite or NaN.
  Value factor =
      b.getF32(kKeyMeanThreshold * kKeyMeanThreshold / kKeyMeanSamples);
  return b.map(sizes, b.getF32Type(),
               {mean, sumSquares(b, mean), sumSquares(b, samples)},
               [&](ValueRange x) {
                 Value matters =
                     b.make<arith::CmpFOp>(arith::CmpFPredicate::OGT, x[1],
                                           b.make<arith::MulFOp>(x[2], factor));
                 return b.make<arith::SelectOp>(matters, x[0], b.getF32(0));
               });
}

Value attn::buildShift(LinalgBuilder &b, Value keys, Value mean, double sign,
                       SequenceBounds bounds) {
  // A token that is in no sequence reads a mean of padding.
  SequenceBuilder sequences(b, keys, bounds);
  SmallVector<OpFoldResult> sizes = b.getSizes(mean);
  Value padding = b.getIndex(sizes[Batch]);
  sizes[Batch] = b.applyToSize<arith::AddIOp>(sizes[Batch], 1);
  Value padded = b.pad(mean, sizes);
  Value located = sequences.locate();
  return b.map(b.getSizes(keys), b.getF32Type(), {keys}, [&](ValueRange x) {
    Value sequence = sequences.getSequence(located);
    SequenceBuilder::Span span = sequences.getSpan(sequence);
    Value isUsed = sequences.contains(span, b.getLoopIndex(Sequence));
    Value indices[] = {b.make<arith::SelectOp>(isUsed, sequence, padding),
                       b.getLoopIndex(Heads), b.getLoopIndex(Channels)};
    Value element = b.make<tensor::ExtractOp>(padded, indices);
    Value shift = b.make<arith::MulFOp>(element, b.getF32(sign));
    Value sum = b.make<arith::AddFOp>(b.toF32(x[0]), shift);
    return b.make<arith::SelectOp>(isUsed, sum, b.getF32(0));
  });
}

Value attn::buildRotate(LinalgBuilder &b, RotateOp op) {
  int64_t group = op.getGroupSize();
  Value input = SequenceBuilder(b, op.getInput(), op.getBounds())
                    .align(op.getInput(), /*block=*/1);
  Value magnitude = b.getF32(1 / std::sqrt(group));
  Value matrix =
      b.map({b.getIndexAttr(group), b.getIndexAttr(group)}, b.getF32Type(), {},
            [&](ValueRange) {
              Value common =
                  b.make<arith::AndIOp>(b.getLoopIndex(0), b.getLoopIndex(1));
              Value count = b.make<math::CtPopOp>(
                  b.make<arith::IndexCastOp>(b.getI32Type(), common));
              return b.make<arith::SelectOp>(
                  b.make<arith::TruncIOp>(b.getI1Type(), count),
                  b.make<arith::NegFOp>(magnitude), magnitude);
            });

  SmallVector<ReassociationIndices> groups = {
      {Batch}, {Heads}, {Sequence}, {Channels, Channels + 1}};
  SmallVector<OpFoldResult> sizes = b.getSizes(input);
  sizes.back() = b.getIndexAttr(op.getType().getDimSize(Channels) / group);
  sizes.push_back(b.getIndexAttr(group));
  Value zeros = b.fill(sizes, b.getF32(0));
  Value grouped = b.make<tensor::ExpandShapeOp>(zeros.getType(), b.toF32(input),
                                                groups, sizes);
  AffineExpr batch, head, token, part, i, j;
  bindDims(b.getContext(), batch, head, token, part, i, j);
  Value rotated = b.reduce(
      {{grouped, {batch, head, token, part, j}}, {matrix, {i, j}}}, zeros,
      [&](ValueRange x) {
        return b.make<arith::AddFOp>(x[2], b.make<arith::MulFOp>(x[0], x[1]));
      });
  return b.make<tensor::CollapseShapeOp>(rotated, groups);
}
