//===- Evaluator.cpp - A float64 evaluator of attn ops --------------------===//

#include "fp8attn/Dialect/Attn/Evaluator.h"

#include "Kernels.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Dialect/Utils/IndexingUtils.h"
#include "mlir/IR/TypeUtilities.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace fp8attn;
using namespace fp8attn::attn;

using Shape = SmallVector<int64_t>;

static HostTensor roundTo(Type type, HostTensor tensor) {
  if (isa<FloatType>(type)) {
    FloatFormat format(type);
    for (double &value : tensor.values)
      value = format.round(value);
  }
  return tensor;
}

namespace {
class Evaluator {
public:
  /// Gives `value` its contents, unless they do not fit its type.
  LogicalResult define(Value value, HostTensor tensor);
  LogicalResult evaluate(Operation *op);
  const HostTensor &get(Value value) const { return environment.at(value); }

private:
  Shape getIntegers(ArrayRef<OpFoldResult> values) const;
  LogicalResult verifySizes(Operation *op, ArrayRef<Shape> resultShapes);
  FailureOr<HostTensor> compute(Operation *op);
  FailureOr<HostTensor> visit(SequenceOpInterface op);
  FailureOr<HostTensor> visit(arith::ConstantOp op);
  FailureOr<HostTensor> visit(linalg::TransposeOp op);
  FailureOr<HostTensor> visit(tensor::CollapseShapeOp op);
  FailureOr<HostTensor> visit(tensor::DimOp op);
  FailureOr<HostTensor> visit(tensor::ExtractSliceOp op);
  FailureOr<HostTensor> visitElementwise(Operation *op);
  LogicalResult visitAttention(AttentionOpInterface op);
  LogicalResult visitMerge(MergeOp op);
  LogicalResult defineResults(Operation *op, std::vector<HostTensor> tensors);

  Environment environment;
};
} // namespace

LogicalResult Evaluator::define(Value value, HostTensor tensor) {
  auto type = dyn_cast<ShapedType>(value.getType());
  bool fits =
      type ? !type.hasRank() ||
                 succeeded(verifyCompatibleShape(type.getShape(), tensor.shape))
           : tensor.shape.empty();
  if (!fits ||
      ShapedType::getNumElements(tensor.shape) != std::ssize(tensor.values))
    return emitError(value.getLoc())
           << "cannot make a " << value.getType() << " of "
           << tensor.values.size() << " values in shape [" << tensor.shape
           << "]";
  environment[value] = std::move(tensor);
  return success();
}

Shape Evaluator::getIntegers(ArrayRef<OpFoldResult> values) const {
  return llvm::map_to_vector(values, [&](OpFoldResult value) {
    if (auto dynamic = dyn_cast<Value>(value))
      return static_cast<int64_t>(get(dynamic).values.front());
    return cast<IntegerAttr>(cast<Attribute>(value)).getInt();
  });
}

/// Checks dynamic sizes by verifying a copy of `op` in which they are static.
LogicalResult Evaluator::verifySizes(Operation *op,
                                     ArrayRef<Shape> resultShapes) {
  auto withShape = [](Value value, ArrayRef<int64_t> shape) {
    return cast<RankedTensorType>(value.getType()).clone(shape);
  };
  Block operands;
  for (Value operand : op->getOperands())
    operands.addArgument(withShape(operand, get(operand).shape), op->getLoc());
  OwningOpRef<Operation *> copy = op->clone();
  copy->setOperands(operands.getArguments());
  for (auto [result, shape] : llvm::zip_equal(copy->getResults(), resultShapes))
    result.setType(withShape(result, shape));
  return copy->getName().verifyInvariants(*copy);
}

FailureOr<HostTensor> Evaluator::visit(SequenceOpInterface op) {
  const HostTensor &input = get(op.getInput());
  // Only (Q2) needs a static result: `define` checks the others' sizes.
  auto type = cast<ShapedType>(op->getResult(0).getType());
  Shape shape = isa<QuantizeOp, DequantizeOp, CenterOp, RotateOp>(op)
                    ? input.shape
                    : Shape(type.getShape());
  if (failed(verifySizes(op, shape)) ||
      failed(checkOffsets(op, "offsets", op.getOffsets(), environment)))
    return failure();

  HostSequences sequences(input.shape, op.getBounds(), environment);
  Type f32 = Float32Type::get(op.getContext()),
       elementType = type.getElementType();
  return llvm::TypeSwitch<Operation *, HostTensor>(op)
      .Case([&](QuantizeOp op) {
        return quantize(input, sequences, get(op.getScale()), op.getBlocks(),
                        elementType, op.getStrict());
      })
      .Case([&](DequantizeOp op) {
        return roundTo(elementType, roundTo(f32, dequantize(input, sequences,
                                                            get(op.getScale()),
                                                            op.getBlocks())));
      })
      .Case([&](AmaxOp op) {
        return computeAmax(input, sequences, op.getBlocks());
      })
      .Case(
          [&](ComputeScaleOp op) { return computeScale(input, sequences, op); })
      .Case([&](PackOp) { return pack(input, sequences); })
      .Case([&](UnswizzleScalesOp op) {
        return unswizzle(get(op.getSwizzled()), op.getBlocks(),
                         op.getBlocks().getScaleShape(
                             input.shape, sequences.getNumRagged()));
      })
      .Case([&](KeyMeanOp) {
        return roundTo(f32, computeKeyMean(input, sequences));
      })
      .Case([&](CenterOp op) {
        return roundTo(f32,
                       shift(input, sequences, get(op.getMean()), /*sign=*/-1));
      })
      .Case([&](RotateOp op) {
        return roundTo(elementType,
                       rotate(input, sequences, op.getGroupSize()));
      })
      .DefaultUnreachable("unknown op on sequences");
}

FailureOr<HostTensor> Evaluator::visit(arith::ConstantOp op) {
  if (isa<IntegerAttr, FloatAttr>(op.getValue()))
    return getFilled({}, getScalar(op.getValue()));
  auto dense = dyn_cast<DenseElementsAttr>(op.getValue());
  if (!dense || !dense.getElementType().isIntOrIndexOrFloat())
    return op.emitOpError("must be a scalar, or a dense tensor of integers or "
                          "floats, for the float64 evaluator");
  HostTensor tensor = getFilled(dense.getType().getShape());
  llvm::transform(dense.getValues<Attribute>(), tensor.values.begin(),
                  getScalar);
  return tensor;
}

FailureOr<HostTensor> Evaluator::visit(linalg::TransposeOp op) {
  const HostTensor &input = get(op.getInput());
  HostTensor output =
      getFilled(applyPermutation(input.shape, op.getPermutation()));
  Shape strides =
      applyPermutation(computeStrides(input.shape), op.getPermutation());
  forEachIndex(output.shape, [&](ArrayRef<int64_t> index, int64_t position) {
    output.values[position] = input.values[linearize(index, strides)];
  });
  return output;
}

FailureOr<HostTensor> Evaluator::visit(tensor::CollapseShapeOp op) {
  const HostTensor &input = get(op.getSrc());
  Shape shape;
  for (ReassociationIndices &group : op.getReassociationIndices())
    shape.push_back(ShapedType::getNumElements(
        ArrayRef(input.shape).slice(group.front(), group.size())));
  return HostTensor{shape, input.values};
}

FailureOr<HostTensor> Evaluator::visit(tensor::DimOp op) {
  const Shape &shape = get(op.getSource()).shape;
  int64_t axis = getIntegers({op.getIndex()}).front();
  if (axis < 0 || axis >= std::ssize(shape))
    return op.emitOpError()
           << "reads axis " << axis << " of a tensor of rank " << shape.size();
  return getFilled({}, static_cast<double>(shape[axis]));
}

FailureOr<HostTensor> Evaluator::visit(tensor::ExtractSliceOp op) {
  const HostTensor &input = get(op.getSource());
  Shape offsets = getIntegers(op.getMixedOffsets());
  Shape sizes = getIntegers(op.getMixedSizes());
  Shape steps = getIntegers(op.getMixedStrides());
  for (const auto &[axis, bound, offset, size, step] :
       llvm::enumerate(input.shape, offsets, sizes, steps)) {
    auto [low, high] = std::minmax({offset, offset + (size - 1) * step});
    if (size < 0 || (size > 0 && (low < 0 || high >= bound)))
      return op.emitOpError() << "takes " << size << " elements from offset "
                              << offset << " with stride " << step
                              << ", but axis " << axis << " has " << bound;
  }

  HostTensor output = getFilled(sizes);
  Shape strides = computeStrides(input.shape);
  int64_t first = linearize(offsets, strides);
  strides = computeElementwiseMul(strides, steps);
  forEachIndex(sizes, [&](ArrayRef<int64_t> index, int64_t position) {
    output.values[position] = input.values[first + linearize(index, strides)];
  });
  llvm::SmallBitVector dropped = op.getDroppedDims();
  output.shape.clear();
  for (auto [axis, size] : llvm::enumerate(sizes))
    if (!dropped[axis])
      output.shape.push_back(size);
  return output;
}

FailureOr<HostTensor> Evaluator::visitElementwise(Operation *op) {
  FailureOr<ScalarFunction> function = getScalarFunction(op);
  if (failed(function))
    return failure();
  HostTensor output = getFilled(get(op->getOperands().back()).shape);
  SmallVector<const HostTensor *> inputs;
  for (Value operand : op->getOperands()) {
    const HostTensor *input = inputs.emplace_back(&get(operand));
    if (!input->shape.empty() && input->shape != output.shape)
      return op->emitOpError() << "has operands of shapes [" << input->shape
                               << "] and [" << output.shape << "]";
  }
  for (size_t i = 0; i < output.values.size(); ++i)
    output.values[i] = (*function)(
        llvm::map_to_vector<3>(inputs, [&](const HostTensor *input) {
          return input->values[input->shape.empty() ? 0 : i];
        }));
  return roundTo(getElementTypeOrSelf(op->getResult(0)), std::move(output));
}

LogicalResult Evaluator::visitAttention(AttentionOpInterface op) {
  Shape output = get(op.getQuery()).shape;
  output[Channels] = op.getOutput().getType().getDimSize(Channels);
  SmallVector<Shape> shapes = {output};
  if (op.getLse())
    shapes.emplace_back(ArrayRef(output).drop_back());
  if (op.getMaxLogit())
    shapes.push_back({output[Heads]});
  if (isa<GradientOpInterface>(op.getOperation())) {
    shapes = {get(op.getQuery()).shape,
              get(op.getKey()).shape,
              get(op.getValue()).shape,
              {output[Heads]}};
    shapes.truncate(op->getNumResults());
  }
  if (failed(verifySizes(op, shapes)))
    return failure();

  FailureOr<std::vector<HostTensor>> tensors =
      computeAttention(op, environment);
  return failed(tensors) ? failure() : defineResults(op, std::move(*tensors));
}

LogicalResult Evaluator::visitMerge(MergeOp op) {
  Shape output = get(op.getOutputs().front()).shape;
  if (op.getParts())
    output[Batch] = get(op.getParts()).shape.front();
  SmallVector<Shape> shapes = {output};
  if (op.getLse())
    shapes.emplace_back(ArrayRef(output).drop_back());
  if (failed(verifySizes(op, shapes)))
    return failure();
  return defineResults(op, computeMerge(op, environment, output));
}

LogicalResult Evaluator::defineResults(Operation *op,
                                       std::vector<HostTensor> tensors) {
  for (auto [result, tensor] : llvm::zip_equal(op->getResults(), tensors))
    if (failed(define(result, std::move(tensor))))
      return failure();
  return success();
}

/// Evaluates an op of one result.
FailureOr<HostTensor> Evaluator::compute(Operation *op) {
  if (op->getNumResults() != 1)
    return op->emitOpError("is not supported by the float64 evaluator");
  return llvm::TypeSwitch<Operation *, FailureOr<HostTensor>>(op)
      .Case<SequenceOpInterface, arith::ConstantOp, linalg::TransposeOp,
            tensor::CollapseShapeOp, tensor::DimOp, tensor::ExtractSliceOp>(
          [&](auto op) { return visit(op); })
      .Case([&](SwizzleScalesOp op) {
        return swizzle(get(op.getScale()), op.getBlocks());
      })
      .Case([&](AppendOp op) -> FailureOr<HostTensor> {
        if (failed(verifySizes(op, get(op.getCache()).shape)))
          return failure();
        return computeAppend(op, environment);
      })
      .Case([&](SplitKeysOp op) {
        return getSingleParts(get(op.getLengths()).shape.front());
      })
      .Case([&](tensor::CastOp op) { return get(op.getSource()); })
      .Case([&](tensor::EmptyOp op) -> FailureOr<HostTensor> {
        Shape shape = getIntegers(op.getMixedSizes());
        if (llvm::any_of(shape, [](int64_t size) { return size < 0; }))
          return op.emitOpError() << "has a negative size in [" << shape << "]";
        return getFilled(shape);
      })
      .Case([&](tensor::ExpandShapeOp op) {
        return HostTensor{getIntegers(op.getMixedOutputShape()),
                          get(op.getSrc()).values};
      })
      .Default([&](Operation *op) { return visitElementwise(op); });
}

LogicalResult Evaluator::evaluate(Operation *op) {
  if (auto attention = dyn_cast<AttentionOpInterface>(op))
    return visitAttention(attention);
  if (auto merge = dyn_cast<MergeOp>(op))
    return visitMerge(merge);
  FailureOr<HostTensor> tensor = compute(op);
  if (failed(tensor))
    return failure();
  return define(op->getResult(0), std::move(*tensor));
}

FailureOr<std::vector<HostTensor>>
attn::evaluate(func::FuncOp function, ArrayRef<HostTensor> arguments) {
  if (!function.getBody().hasOneBlock() ||
      !isa<func::ReturnOp>(function.front().getTerminator()))
    return function.emitOpError(
        "must be one block that returns, for the float64 evaluator");
  if (arguments.size() != function.getNumArguments())
    return function.emitOpError() << "takes " << function.getNumArguments()
                                  << " arguments, but got " << arguments.size();

  Evaluator evaluator;
  for (auto [argument, tensor] : llvm::zip(function.getArguments(), arguments))
    if (failed(evaluator.define(argument, tensor)))
      return failure();
  for (Operation &op : function.front().without_terminator())
    if (failed(evaluator.evaluate(&op)))
      return failure();
  std::vector<HostTensor> results;
  for (Value result : function.front().getTerminator()->getOperands())
    results.push_back(evaluator.get(result));
  return results;
}
