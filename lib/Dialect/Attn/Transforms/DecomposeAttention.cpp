//===- DecomposeAttention.cpp - Attention in linalg -----------------------===//

#include "Decompose.h"
#include "SequenceBuilder.h"
#include "fp8attn/Dialect/Attn/IR/Derivative.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/IRMapping.h"

using namespace mlir;
using namespace fp8attn;
using namespace fp8attn::attn;
using arith::CmpIPredicate;
using Span = SequenceBuilder::Span;

namespace {
/// Builds attention on f32 tensors. The loops are batch, head, query, key and
/// channel, in that order.
class AttentionBuilder {
public:
  /// `keys` gives the sizes of K, which are not those of a cache.
  AttentionBuilder(LinalgBuilder &b, AttentionOpInterface op, Value keys)
      : b(b), op(op), scoreSizes(b.getSizes(op.getQuery())),
        querySequences(b, op.getQuery(), op.getBounds(Role::Query)),
        keySequences(b, keys, op.getBounds(Role::Key)),
        located(querySequences.locate()) {
    bindDims(b.getContext(), batch, head, query, key, channel);
    scoreSizes[kKeyAxis] = b.getSizes(keys)[Sequence];
  }

  SmallVector<Value> build(Value q, Value k, Value v,
                           Value probabilityScale = nullptr);
  /// `operands` has a tensor for each `GradientRole`.
  SmallVector<Value> buildGradients(ArrayRef<Value> operands);

private:
  LinalgBuilder::Sizes getRowSizes() {
    return ArrayRef(scoreSizes).drop_back();
  }
  Value isAtMost(Value lhs, Value rhs) {
    return b.make<arith::CmpIOp>(CmpIPredicate::sle, lhs, rhs);
  }
  Value expOfDifference(Value lhs, Value rhs) {
    return b.make<math::ExpOp>(b.make<arith::SubFOp>(lhs, rhs));
  }

  Access broadcast(Value tensor);
  Value repeatHeads(Value tensor);
  Value buildScores(Value q, Value k);
  Value computeLogit(Block *body, Value score, ValueRange scoreInputs,
                     Value mask);
  Value buildLogits(Value scores, Block *body);
  Value buildSinkLogits();
  Value sumKept(Value weights, Value logits, Value tokens, AffineExpr summed);
  Value sumGroups(Value tensor, OpFoldResult keyHeads);
  Block *getScoreBody() {
    return op.getScore().empty() ? nullptr : &op.getScore().front();
  }

  LinalgBuilder &b;
  AttentionOpInterface op;
  AffineExpr batch, head, query, key, channel;
  SmallVector<OpFoldResult> scoreSizes;
  SequenceBuilder querySequences, keySequences;
  Value located;
};
} // namespace

Access AttentionBuilder::broadcast(Value tensor) {
  Access access(tensor);
  for (auto [index, size] :
       llvm::zip(access.indices, cast<ShapedType>(tensor.getType()).getShape()))
    if (size == 1)
      index = b.getAffineConstantExpr(0);
  return access;
}

/// Gives K or V one head per query head. The group size may be dynamic, so this
/// is a gather and no indexing map.
Value AttentionBuilder::repeatHeads(Value tensor) {
  SmallVector<OpFoldResult> sizes = b.getSizes(tensor);
  if (sizes[Heads] == scoreSizes[Heads])
    return tensor;
  Value heads = b.getIndex(scoreSizes[Heads]);
  Value group = b.createOrFold<arith::DivUIOp>(heads, b.getIndex(sizes[Heads]));
  sizes[Heads] = scoreSizes[Heads];
  return b.map(sizes, b.getF32Type(), {}, [&](ValueRange) {
    SmallVector<Value> indices;
    for (unsigned axis = 0; axis < kNumAxes; ++axis)
      indices.push_back(b.getLoopIndex(axis));
    indices[Heads] = b.make<arith::DivUIOp>(indices[Heads], group);
    return b.make<tensor::ExtractOp>(tensor, indices);
  });
}

Value AttentionBuilder::buildScores(Value q, Value k) {
  Access inputs[] = {{q, {batch, head, query, channel}},
                     {repeatHeads(k), {batch, head, key, channel}}};
  return b.reduce(
      inputs, b.fill(scoreSizes, b.getF32(0)), [&](ValueRange elements) {
        return b.make<arith::AddFOp>(
            elements[2], b.make<arith::MulFOp>(elements[0], elements[1]));
      });
}

Value AttentionBuilder::computeLogit(Block *body, Value score,
                                     ValueRange scoreInputs, Value mask) {
  Value sequence = querySequences.getSequence(located);
  Span queries = querySequences.getSpan(sequence);
  Span keys = keySequences.getSpan(sequence);
  Value row = b.getLoopIndex(kQueryAxis);
  Value column = b.getLoopIndex(kKeyAxis);
  Value keep = querySequences.contains(queries, row);
  auto require = [&](Value condition) {
    keep = b.make<arith::AndIOp>(keep, condition);
  };
  require(keySequences.contains(keys, column));
  if (mask)
    require(mask);

  Value i = b.make<arith::SubIOp>(row, queries.begin);
  Value j = b.make<arith::SubIOp>(column, keys.begin);
  if (BandAttr band = op.getBandAttr()) {
    if (band.isBottomRight()) {
      i = b.make<arith::SubIOp>(row, queries.end);
      i = b.make<arith::AddIOp>(i, b.make<arith::SubIOp>(keys.end, keys.begin));
    }
    Value distance = b.make<arith::SubIOp>(j, i);
    if (std::optional<int64_t> left = band.getLeft())
      require(isAtMost(b.getIndex(-*left), distance));
    if (std::optional<int64_t> right = band.getRight())
      require(isAtMost(distance, b.getIndex(*right)));
  }

  Value logit = b.make<arith::MulFOp>(score, b.getF32(op.getSoftmaxScale()));
  if (body) {
    SmallVector<Value> arguments = {
        logit, b.make<arith::IndexCastOp>(b.getI32Type(), i),
        b.make<arith::IndexCastOp>(b.getI32Type(), j)};
    llvm::append_range(arguments, scoreInputs);
    IRMapping mapping;
    mapping.map(body->getArguments(), arguments);
    for (Operation &nested : body->without_terminator())
      b.clone(nested, mapping);
    logit = mapping.lookup(body->getTerminator()->getOperand(0));
  }
  return b.make<arith::SelectOp>(keep, logit, b.getF32(-INFINITY));
}

/// Minus infinity stands for a key that is dropped.
Value AttentionBuilder::buildLogits(Value scores, Block *body) {
  SmallVector<Access> inputs = {scores};
  for (Value input : op.getScoreInputs())
    inputs.push_back(broadcast(input));
  if (op.getMask())
    inputs.push_back(broadcast(op.getMask()));
  return b.map(scoreSizes, b.getF32Type(), inputs, [&](ValueRange elements) {
    return computeLogit(body, elements[0],
                        elements.slice(1, op.getScoreInputs().size()),
                        op.getMask() ? elements[inputs.size() - 1] : nullptr);
  });
}

/// The sink of each row, or minus infinity.
Value AttentionBuilder::buildSinkLogits() {
  Value none = b.getF32(-INFINITY);
  if (!op.getSinks())
    return b.fill(getRowSizes(), none);
  return b.map(getRowSizes(), b.getF32Type(), Access(op.getSinks(), head),
               [&](ValueRange elements) {
                 Span queries = querySequences.getSpan(
                     querySequences.getSequence(located));
                 Value isUsed = querySequences.contains(
                     queries, b.getLoopIndex(kQueryAxis));
                 return b.make<arith::SelectOp>(isUsed, elements[0], none);
               });
}

/// The weighted sum of `tokens` over the keys, or over the queries. It skips
/// dropped keys: their values may be NaN, and so may the probabilities of a row
/// without keys.
Value AttentionBuilder::sumKept(Value weights, Value logits, Value tokens,
                                AffineExpr summed) {
  SmallVector<OpFoldResult> sizes = scoreSizes;
  sizes[Sequence] = scoreSizes[summed == key ? kQueryAxis : kKeyAxis];
  sizes[Channels] = b.getSizes(tokens)[Channels];
  Access inputs[] = {
      weights, logits, {repeatHeads(tokens), {batch, head, summed, channel}}};
  Access zeros(b.fill(sizes, b.getF32(0)),
               {batch, head, summed == key ? query : key, channel});
  return b.reduce(inputs, zeros, [&](ValueRange elements) {
    Value isDropped = b.make<arith::CmpFOp>(arith::CmpFPredicate::OEQ,
                                            elements[1], b.getF32(-INFINITY));
    Value sum = b.make<arith::AddFOp>(
        elements[3], b.make<arith::MulFOp>(elements[0], elements[2]));
    return b.make<arith::SelectOp>(isDropped, elements[3], sum);
  });
}

SmallVector<Value> AttentionBuilder::build(Value q, Value k, Value v,
                                           Value probabilityScale) {
  Type f32 = b.getF32Type();
  auto max = [&](ValueRange x) { return b.make<arith::MaxNumFOp>(x[0], x[1]); };
  auto exp = [&](ValueRange x) { return expOfDifference(x[0], x[1]); };

  if (Value mean = op.getKeyMean())
    k = buildShift(b, k, mean, /*sign=*/1, op.getBounds(Role::Key));
  Value logits = buildLogits(buildScores(q, k), getScoreBody());
  Value sinks = buildSinkLogits();

  // A finite maximum keeps exp(-inf - max) at 0 in a row without keys.
  Value rowMax = b.map(getRowSizes(), f32, {sinks}, [&](ValueRange x) {
    return b.make<arith::MaxNumFOp>(x[0], b.getF32(-getLargestFinite(f32)));
  });
  rowMax = b.reduce({logits}, rowMax, max);
  Value weights = b.map(scoreSizes, f32, {logits, rowMax}, exp);
  Value sinkWeights = b.map(getRowSizes(), f32, {sinks, rowMax}, exp);
  Value rowSum = b.reduce({weights}, sinkWeights, [&](ValueRange x) {
    return b.make<arith::AddFOp>(x[0], x[1]);
  });
  Value probabilities =
      b.map(scoreSizes, f32, {weights, rowSum},
            [&](ValueRange x) { return b.make<arith::DivFOp>(x[0], x[1]); });
  if (probabilityScale) {
    BlocksAttr blocks = BlocksAttr::getPerTensor(b.getContext());
    Value codes = buildQuantize(b, probabilities, probabilityScale, blocks,
                                b.getType<Float8E4M3FNType>());
    probabilities = buildDequantize(b, codes, probabilityScale, blocks);
  }

  SmallVector<Value> results = {sumKept(probabilities, logits, v, key)};
  if (op.getLse())
    results.push_back(
        b.map(getRowSizes(), f32, {rowMax, rowSum}, [&](ValueRange x) {
          return b.make<arith::AddFOp>(x[0], b.make<math::LogOp>(x[1]));
        }));
  if (op.getMaxLogit())
    results.push_back(b.reduce(
        {logits}, {b.fill(scoreSizes[Heads], b.getF32(-INFINITY)), head}, max));
  return results;
}

/// The adjoint of `repeatHeads`.
Value AttentionBuilder::sumGroups(Value tensor, OpFoldResult keyHeads) {
  SmallVector<OpFoldResult> sizes = b.getSizes(tensor);
  if (keyHeads == scoreSizes[Heads])
    return tensor;
  Value group = b.createOrFold<arith::DivUIOp>(b.getIndex(scoreSizes[Heads]),
                                               b.getIndex(keyHeads));
  sizes[Heads] = keyHeads;
  // The loops are those of the result, and then the query head.
  AffineExpr token = b.getAffineDimExpr(Sequence),
             column = b.getAffineDimExpr(Channels),
             queryHead = b.getAffineDimExpr(kNumAxes);
  return b.reduce(
      Access(tensor, {batch, queryHead, token, column}),
      b.fill(sizes, b.getF32(0)), [&](ValueRange x) {
        Value isMember = b.make<arith::CmpIOp>(
            CmpIPredicate::eq, b.getLoopIndex(Heads),
            b.make<arith::DivUIOp>(b.getLoopIndex(kNumAxes), group));
        return b.make<arith::SelectOp>(isMember,
                                       b.make<arith::AddFOp>(x[0], x[1]), x[1]);
      });
}

SmallVector<Value> AttentionBuilder::buildGradients(ArrayRef<Value> operands) {
  auto get = [&](GradientRole role) {
    return operands[llvm::to_underlying(role)];
  };
  Type f32 = b.getF32Type();
  auto multiply = [&](Value lhs, Value rhs) {
    return b.make<arith::MulFOp>(lhs, rhs);
  };
  auto gradient = cast<GradientOpInterface>(op.getOperation());
  Value zeros = b.fill(getRowSizes(), b.getF32(0));
  Value negatedDelta = b.reduce(
      {get(GradientRole::OutputGrad), b.toF32(op.getOutput())},
      gradient.getLseGrad() ? gradient.getLseGrad() : zeros, [&](ValueRange x) {
        return b.make<arith::SubFOp>(x[2], multiply(x[0], x[1]));
      });

  Value scores = buildScores(get(GradientRole::Query), get(GradientRole::Key));
  Value logits = buildLogits(scores, getScoreBody());
  Value p = b.map(scoreSizes, f32, {logits, op.getLse()},
                  [&](ValueRange x) { return expOfDifference(x[0], x[1]); });
  SmallVector<Access> factors = {
      p, buildScores(get(GradientRole::OutputGrad), get(GradientRole::Value)),
      negatedDelta};
  if (Block *body = getScoreBody())
    factors.push_back(buildLogits(scores, differentiateScore(*body).get()));
  Value ds = b.map(scoreSizes, f32, factors, [&](ValueRange x) {
    Value product = multiply(x[0], b.make<arith::AddFOp>(x[1], x[2]));
    if (getScoreBody())
      product = multiply(product, x[3]);
    return multiply(product, b.getF32(op.getSoftmaxScale()));
  });

  OpFoldResult keyHeads = b.getSize(get(GradientRole::Key), Heads);
  SmallVector<Value> results = {
      sumKept(ds, logits, get(GradientRole::ColumnwiseKey), key),
      sumGroups(sumKept(ds, logits, get(GradientRole::ColumnwiseQuery), query),
                keyHeads),
      sumGroups(
          sumKept(p, logits, get(GradientRole::ColumnwiseOutputGrad), query),
          keyHeads)};
  if (!gradient.getSinksGrad())
    return results;
  results.push_back(b.reduce(
      {buildSinkLogits(), op.getLse(), negatedDelta},
      {b.fill(scoreSizes[Heads], b.getF32(0)), head}, [&](ValueRange x) {
        Value isDropped = b.make<arith::CmpFOp>(arith::CmpFPredicate::OEQ, x[0],
                                                b.getF32(-INFINITY));
        Value sum = b.make<arith::AddFOp>(
            x[3], multiply(expOfDifference(x[0], x[1]), x[2]));
        return b.make<arith::SelectOp>(isDropped, x[3], sum);
      }));
  return results;
}

SmallVector<Value> attn::buildGradients(LinalgBuilder &b,
                                        GradientOpInterface op) {
  SmallVector<Value> operands;
  for (GradientRole role : kGradientRoles) {
    auto [data, scale, blocks] = op.getScaledOperand(role);
    GradientRole rowwise = getRowwise(role);
    if (!data) {
      operands.push_back(operands[llvm::to_underlying(rowwise)]);
      continue;
    }
    SequenceBounds bounds = op.getBounds(getSide(role));
    Value tensor = data;
    if (data.getType().getRank() != kNumAxes) {
      TensorValue model = op.getScaledOperand(rowwise).data;
      tensor = buildUnpack(b, data, model, model.getType().getDimSize(Channels),
                           bounds);
    }
    tensor = scale ? buildDequantize(b, tensor, scale, blocks, bounds)
                   : b.toF32(tensor);
    if (rowwise == GradientRole::Key && op.getKeyMean())
      tensor = buildShift(b, tensor, op.getKeyMean(), /*sign=*/1, bounds);
    operands.push_back(tensor);
  }
  return AttentionBuilder(b, op, op.getKey()).buildGradients(operands);
}

SmallVector<Value> attn::buildAttention(LinalgBuilder &b, SdpaOp op) {
  Value q = b.toF32(op.getQuery());
  Value k = b.toF32(op.getKey());
  Value v = b.toF32(op.getValue());
  return AttentionBuilder(b, op, k).build(q, k, v, op.getProbabilityScale());
}

SmallVector<Value> attn::buildAttention(LinalgBuilder &b, FusedOp op) {
  Type outputType = op.getOutput().getType().getElementType();
  auto dequantize = [&](Role role) {
    auto [data, scale, blocks] = op.getScaledOperand(role);
    Value codes = data;
    if (role == Role::Value && op.hasPackedValue())
      codes =
          buildUnpack(b, data, op.getKey(), op.getLogicalValueShape()[Channels],
                      op.getBounds(role));
    else if (role != Role::Query && op.getPageTable())
      codes = buildGatherPages(b, data, op.getPageTable());
    return buildDequantize(b, codes, scale, blocks, op.getBounds(role));
  };
  Value q = dequantize(Role::Query);
  Value k = dequantize(Role::Key);
  Value v = dequantize(Role::Value);
  SmallVector<Value> results = AttentionBuilder(b, op, k).build(q, k, v);
  if (Value scale = op.getOutputScale())
    results[0] =
        buildQuantize(b, results[0], scale,
                      BlocksAttr::getPerTensor(b.getContext()), outputType);
  return results;
}
