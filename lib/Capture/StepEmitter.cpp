//===- StepEmitter.cpp - From steps to upstream ops -----------------------===//

#include "Steps.h"

#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

using namespace mlir;
using namespace fp8attn::capture;
using Kind = Step::Kind;

OpFoldResult StepEmitter::emit(const Polynomial &size) {
  if (std::optional<int64_t> constant = size.getConstant())
    return b.getIndexAttr(*constant);
  Value sum = arith::ConstantIndexOp::create(b, 0);
  for (const auto &[monomial, coefficient] : size.getTerms()) {
    Value term = arith::ConstantIndexOp::create(b, coefficient);
    for (Symbol symbol : monomial) {
      auto [value, axis] = sizes.getOrigin(symbol);
      if (axis)
        value = tensor::DimOp::create(b, value, *axis);
      else if (!value.getType().isIndex())
        value = arith::IndexCastOp::create(b, b.getIndexType(), value);
      term = b.createOrFold<arith::MulIOp>(value, term);
    }
    sum = b.createOrFold<arith::AddIOp>(term, sum);
  }
  return sum;
}

SmallVector<OpFoldResult> StepEmitter::emit(ArrayRef<Polynomial> shape) {
  return llvm::map_to_vector(
      shape, [&](const Polynomial &size) { return emit(size); });
}

Value StepEmitter::cast(Value tensor, Type type) {
  return tensor.getType() == type ? tensor
                                  : tensor::CastOp::create(b, type, tensor);
}

/// A collapse to the finest shape that both sides have in common, and an
/// expansion.
Value StepEmitter::emitReshape(const Step &step) {
  ArrayRef<Polynomial> from = step.inputs[0]->shape, to = step.shape;
  SmallVector<ReassociationIndices> collapse, expand;
  Polynomials common;
  size_t i = 0, j = 0;
  auto isOne = [](const Polynomial &size) { return size == 1; };
  while (!llvm::all_of(from.drop_front(i), isOne)) {
    // The first ends of both sides whose products agree, or else all the rest.
    std::pair ends(from.size(), to.size());
    for (size_t m = from.size(); m > i; --m)
      for (size_t n = to.size(); n > j; --n)
        if (Polynomial size = Polynomial::getProduct(from.slice(i, m - i));
            size != 1 && size == Polynomial::getProduct(to.slice(j, n - j)))
          ends = {m, n};
    if (llvm::all_of(from.drop_front(ends.first), isOne))
      ends = {from.size(), to.size()};
    common.push_back(Polynomial::getProduct(from.slice(i, ends.first - i)));
    collapse.push_back(llvm::to_vector<2>(llvm::seq<int64_t>(i, ends.first)));
    expand.push_back(llvm::to_vector<2>(llvm::seq<int64_t>(j, ends.second)));
    std::tie(i, j) = ends;
  }
  Value value = emit(step.inputs[0]);
  if (common.size() < from.size())
    value = tensor::CollapseShapeOp::create(b, value, collapse);
  if (common.size() < to.size())
    value = tensor::ExpandShapeOp::create(b, step.getTensorType(), value,
                                          expand, emit(to));
  return cast(value, step.getTensorType());
}

Value StepEmitter::emitGeneric(const Step &step,
                               function_ref<Value(ValueRange)> body) {
  unsigned rank = step.shape.size();
  SmallVector<Value> inputs;
  SmallVector<AffineMap> maps;
  for (const Step *input : step.inputs) {
    inputs.push_back(emit(input));
    SmallVector<AffineExpr> indices;
    for (unsigned axis : llvm::seq(rank))
      indices.push_back(input->shape[axis] == step.shape[axis]
                            ? b.getAffineDimExpr(axis)
                            : b.getAffineConstantExpr(0));
    maps.push_back(AffineMap::get(rank, 0, indices, b.getContext()));
  }
  maps.push_back(b.getMultiDimIdentityMap(rank));
  Value init = tensor::EmptyOp::create(b, emit(step.shape), step.type);
  return linalg::GenericOp::create(
             b, init.getType(), inputs, init, maps,
             SmallVector<utils::IteratorType>(rank,
                                              utils::IteratorType::parallel),
             [&](OpBuilder &, Location, ValueRange x) {
               linalg::YieldOp::create(b, body(x.drop_back()));
             })
      .getResult(0);
}

Value StepEmitter::emitFloatCast(const Step &step) {
  Value input = emit(step.inputs[0]);
  if (step.type.getIntOrFloatBitWidth() >
      step.inputs[0]->type.getIntOrFloatBitWidth())
    return arith::ExtFOp::create(b, step.getTensorType(), input);
  return arith::TruncFOp::create(b, step.getTensorType(), input);
}

Value StepEmitter::emitOnce(const Step &step) {
  RankedTensorType type = step.getTensorType();
  auto toInteger = [&](Value index) -> Value {
    return arith::IndexCastOp::create(b, step.type, index);
  };
  switch (step.kind) {
  case Kind::Graph:
    return cast(step.value, type);
  case Kind::Output:
    llvm_unreachable("the output is set before it is used");
  case Kind::Constant:
    return arith::ConstantOp::create(
        b,
        DenseElementsAttr::get(type, getScalarAttr(step.type, step.constant)));
  case Kind::Size:
    return tensor::SplatOp::create(b, type,
                                   toInteger(getValueOrCreateConstantIndexOp(
                                       b, b.getLoc(), emit(step.offsets[0]))));
  case Kind::Iota:
    return emitGeneric(step, [&](ValueRange) {
      return toInteger(linalg::IndexOp::create(b, 0));
    });
  case Kind::Slice: {
    Value whole = emit(step.inputs[0]);
    SmallVector<OpFoldResult> offsets = emit(step.offsets);
    return tensor::ExtractSliceOp::create(
        b, type, whole, offsets, emit(step.shape),
        SmallVector<OpFoldResult>(type.getRank(), b.getIndexAttr(1)));
  }
  case Kind::Reshape:
    return emitReshape(step);
  case Kind::Transpose: {
    Value input = emit(step.inputs[0]);
    Value init = tensor::EmptyOp::create(b, emit(step.shape), step.type);
    return linalg::TransposeOp::create(b, input, init, step.permutation)
        ->getResult(0);
  }
  case Kind::Broadcast:
    return emitGeneric(step, [](ValueRange x) { return x[0]; });
  case Kind::Apply:
    // A cast on whole tensors is what the kernels take.
    if (step.function == Function::Cast && isWideFloat(step.type) &&
        isWideFloat(step.inputs[0]->type) &&
        step.type.getIntOrFloatBitWidth() !=
            step.inputs[0]->type.getIntOrFloatBitWidth())
      return emitFloatCast(step);
    return emitGeneric(step, [&](ValueRange x) {
      return buildScalar(b, step.function, step.type, x);
    });
  }
  llvm_unreachable("unknown step");
}

Value StepEmitter::emit(const Step *step) {
  if (Value value = values.lookup(step))
    return value;
  Value value = emitOnce(*step);
  return values[step] = value;
}
