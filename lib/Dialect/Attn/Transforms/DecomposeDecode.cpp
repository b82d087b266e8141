//===- DecomposeDecode.cpp - Paged caches and merging in linalg -----------===//

#include "Decompose.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

using namespace mlir;
using namespace fp8attn;
using namespace fp8attn::attn;
using arith::CmpIPredicate;

static Value toIndex(LinalgBuilder &b, Value integer) {
  return b.make<arith::IndexCastOp>(b.getIndexType(), integer);
}

static Value isWithin(LinalgBuilder &b, Value index, Value begin, Value end) {
  return b.make<arith::AndIOp>(
      b.make<arith::CmpIOp>(CmpIPredicate::sle, begin, index),
      b.make<arith::CmpIOp>(CmpIPredicate::slt, index, end));
}

/// An element of `tensor`, or `otherwise` if the indices are outside it.
static Value extractOr(LinalgBuilder &b, Value tensor, ValueRange indices,
                       Value otherwise) {
  Value isInside = b.make<arith::ConstantIntOp>(1, 1);
  for (auto [index, size] : llvm::zip_equal(indices, b.getSizes(tensor)))
    isInside = b.make<arith::AndIOp>(
        isInside, isWithin(b, index, b.getIndex(0), b.getIndex(size)));
  return scf::IfOp::create(
             b, isInside,
             [&](OpBuilder &, Location) {
               scf::YieldOp::create(b,
                                    b.make<tensor::ExtractOp>(tensor, indices));
             },
             [&](OpBuilder &, Location) { scf::YieldOp::create(b, otherwise); })
      .getResult(0);
}

/// The page of a key, which is -1 outside the table, and its place there.
static std::pair<Value, Value> locateKey(LinalgBuilder &b, Value cache,
                                         Value table, Value batch, Value key) {
  Value pageSize = b.getIndex(b.getSize(cache, Sequence));
  Value page =
      extractOr(b, table, {batch, b.make<arith::DivUIOp>(key, pageSize)},
                b.make<arith::ConstantIntOp>(-1, 32));
  Value isNegative =
      b.make<arith::CmpIOp>(CmpIPredicate::slt, key, b.getIndex(0));
  return {b.make<arith::SelectOp>(isNegative, b.getIndex(-1), toIndex(b, page)),
          b.make<arith::RemUIOp>(key, pageSize)};
}

Value attn::buildGatherPages(LinalgBuilder &b, Value cache, Value table) {
  SmallVector<OpFoldResult> sizes = b.getSizes(cache);
  sizes[Batch] = b.getSize(table, 0);
  sizes[Sequence] = b.applyToSize<arith::MulIOp>(
      b.getSize(table, 1), *getConstantIntValue(sizes[Sequence]));
  Type element = getElementTypeOrSelf(cache);
  return b.map(sizes, element, {}, [&](ValueRange) {
    auto [page, slot] = locateKey(b, cache, table, b.getLoopIndex(Batch),
                                  b.getLoopIndex(Sequence));
    return extractOr(
        b, cache, {page, b.getLoopIndex(Heads), slot, b.getLoopIndex(Channels)},
        b.make<arith::ConstantOp>(b.getZeroAttr(element)));
  });
}

/// Each element of the cache looks for a token that goes to its place.
Value attn::buildAppend(LinalgBuilder &b, AppendOp op) {
  Value codes = buildQuantize(b, op.getTokens(), op.getScale(), op.getBlocks(),
                              op.getType().getElementType(), /*strict=*/true);
  AffineExpr page, head, slot, channel, batch, token;
  bindDims(b.getContext(), page, head, slot, channel, batch, token);
  constexpr unsigned kBatchLoop = kNumAxes, kTokenLoop = kNumAxes + 1;
  Value tokens = b.getIndex(b.getSize(codes, Sequence));
  Access inputs[] = {{codes, {batch, head, token, channel}},
                     {op.getLengths(), batch}};
  return b.reduce(inputs, op.getCache(), [&](ValueRange elements) {
    Value entry = b.getLoopIndex(kBatchLoop), count = tokens;
    if (op.getCounts())
      count = b.make<arith::MinSIOp>(
          toIndex(b, b.make<tensor::ExtractOp>(op.getCounts(), entry)), tokens);
    Value index = b.getLoopIndex(kTokenLoop);
    Value key = b.make<arith::AddIOp>(
        b.make<arith::SubIOp>(toIndex(b, elements[1]), count), index);
    auto [ownPage, ownSlot] =
        locateKey(b, op.getCache(), op.getPageTable(), entry, key);
    Value goesHere = b.make<arith::CmpIOp>(CmpIPredicate::slt, index, count);
    for (auto [own, axis] : {std::pair{ownPage, Batch}, {ownSlot, Sequence}})
      goesHere = b.make<arith::AndIOp>(
          goesHere,
          b.make<arith::CmpIOp>(CmpIPredicate::eq, own, b.getLoopIndex(axis)));
    return b.make<arith::SelectOp>(goesHere, elements[0], elements[2]);
  });
}

Value attn::buildSingleParts(LinalgBuilder &b, Value lengths) {
  return b.map({b.getSize(lengths, 0), b.getIndexAttr(2)}, b.getI32Type(), {},
               [&](ValueRange) {
                 return b.make<arith::IndexCastOp>(
                     b.getI32Type(), b.make<arith::AddIOp>(b.getLoopIndex(0),
                                                           b.getLoopIndex(1)));
               });
}

/// Folds `fold(soFar, lse, elements)` over the parts of each row or element of
/// `init`. The elements are those of `others`, which are indexed like `init`,
/// and then of the part's output if `init` has channels.
static Value foldParts(LinalgBuilder &b, MergeOp op, Value init,
                       ArrayRef<Access> others,
                       function_ref<Value(Value, Value, ValueRange)> fold) {
  unsigned rank = cast<ShapedType>(init.getType()).getRank();
  for (auto [output, lse] : llvm::zip_equal(op.getOutputs(), op.getLses())) {
    SmallVector<Access> inputs = {lse};
    if (rank == kNumAxes)
      inputs.emplace_back(output);
    // With spans, one more loop runs over the operands' batch entries.
    if (op.getParts())
      for (Access &input : inputs)
        input.indices[Batch] = b.getAffineDimExpr(rank);
    inputs.insert(std::next(inputs.begin()), others.begin(), others.end());
    init = b.reduce(inputs, init, [&](ValueRange x) {
      Value counts = b.make<arith::CmpFOp>(arith::CmpFPredicate::UNE, x.front(),
                                           b.getF32(-INFINITY));
      if (Value spans = op.getParts()) {
        auto getBound = [&](int64_t side) {
          return toIndex(b, b.make<tensor::ExtractOp>(
                                spans, ValueRange{b.getLoopIndex(Batch),
                                                  b.getIndex(side)}));
        };
        Value begin = getBound(0), end = getBound(1);
        counts = b.make<arith::AndIOp>(
            counts, isWithin(b, b.getLoopIndex(rank), begin, end));
      }
      Value next = fold(x.back(), x.front(), x.drop_front().drop_back());
      return b.make<arith::SelectOp>(counts, next, x.back());
    });
  }
  return init;
}

SmallVector<Value> attn::buildMerge(LinalgBuilder &b, MergeOp op) {
  SmallVector<OpFoldResult> sizes = b.getSizes(op.getOutputs().front());
  if (op.getParts())
    sizes[Batch] = b.getSize(op.getParts(), 0);
  ArrayRef<OpFoldResult> rows = ArrayRef(sizes).drop_back();
  auto getWeight = [&](Value lse, Value top) {
    return b.make<math::ExpOp>(b.make<arith::SubFOp>(lse, top));
  };

  Value top = foldParts(b, op, b.fill(rows, b.getF32(-INFINITY)), {},
                        [&](Value soFar, Value lse, ValueRange) {
                          return b.make<arith::MaximumFOp>(soFar, lse);
                        });
  Value sum =
      foldParts(b, op, b.fill(rows, b.getF32(0)), {top},
                [&](Value soFar, Value lse, ValueRange x) {
                  return b.make<arith::AddFOp>(soFar, getWeight(lse, x[0]));
                });
  SmallVector<Value> results = {foldParts(
      b, op, b.fill(sizes, b.getF32(0)), {top, sum},
      [&](Value soFar, Value lse, ValueRange x) {
        Value share = b.make<arith::DivFOp>(getWeight(lse, x[0]), x[1]);
        return b.make<arith::AddFOp>(
            soFar, b.make<arith::MulFOp>(share, b.toF32(x[2])));
      })};
  if (op.getLse())
    results.push_back(
        b.map(rows, b.getF32Type(), {top, sum}, [&](ValueRange x) {
          return b.make<arith::AddFOp>(x[0], b.make<math::LogOp>(x[1]));
        }));
  return results;
}
