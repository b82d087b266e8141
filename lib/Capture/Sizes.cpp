//===- Sizes.cpp - The symbolic sizes of a block's tensors ----------------===//

#include "Sizes.h"

#include "fp8attn/Dialect/Attn/IR/Attn.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/Matchers.h"

using namespace mlir;
using namespace fp8attn::capture;

static bool isRankedTensor(Value value) {
  return isa<RankedTensorType>(value.getType());
}

std::optional<GuardedIndex> GuardedIndex::match(Value value) {
  auto select = value.getDefiningOp<arith::SelectOp>();
  if (!select || !matchPattern(select.getTrueValue(), m_Zero()))
    return std::nullopt;
  auto test = select.getCondition().getDefiningOp<arith::CmpIOp>();
  auto index = select.getFalseValue().getDefiningOp<linalg::IndexOp>();
  if (!test || !index || test.getPredicate() != arith::CmpIPredicate::eq ||
      !matchPattern(test.getRhs(), m_One()) ||
      test.getLhs().getParentBlock() == index->getBlock() ||
      !llvm::all_of(value.getUsers(), llvm::IsaPred<tensor::ExtractOp>))
    return std::nullopt;
  return GuardedIndex{test.getLhs(), index};
}

Sizes::Sizes(Block &block) {
  auto declare = [&](Value value) {
    if (isRankedTensor(value))
      getShape(value);
    else if (value.getType().isIntOrIndex())
      getInteger(value);
  };
  llvm::for_each(block.getArguments(), declare);
  for (Operation &op : block) {
    if (auto structured = dyn_cast<linalg::LinalgOp>(op);
        structured && structured.hasPureTensorSemantics())
      equateLoops(structured);
    for (OpResult result : op.getResults()) {
      if (auto type = dyn_cast<RankedTensorType>(result.getType())) {
        if (std::optional<Polynomials> shape = inferShape(result)) {
          for (auto [size, known] : llvm::zip_equal(*shape, type.getShape()))
            if (ShapedType::isStatic(known))
              equate(std::exchange(size, known), known);
          shapes[result] = *shape;
        }
      } else if (result.getType().isIntOrIndex()) {
        if (std::optional<Polynomial> integer = inferInteger(&op))
          integers[result] = *integer;
      }
      declare(result);
    }
  }
}

Polynomial Sizes::addSymbol(Value value, std::optional<unsigned> axis) {
  origins.push_back({value, axis});
  return Polynomial::get(origins.size() - 1);
}

Polynomial Sizes::resolve(const Polynomial &size) const {
  return size.substitute([&](Symbol symbol) {
    auto binding = bindings.find(symbol);
    return binding == bindings.end() ? Polynomial::get(symbol)
                                     : resolve(binding->second);
  });
}

/// The latest symbol gives way, so a size's symbols are defined before it.
void Sizes::equate(const Polynomial &lhs, const Polynomial &rhs) {
  Polynomial difference = resolve(lhs - rhs);
  if (difference.getConstant())
    return;
  Symbol latest = difference.getSymbols().back();
  Polynomial coefficient = difference.getCoefficient(latest);
  if (coefficient == 1 || coefficient == -1)
    bindings[latest] = Polynomial::get(latest) - difference * coefficient;
}

void Sizes::equateLoops(linalg::LinalgOp op) {
  DenseMap<unsigned, Polynomial> loops;
  auto equateLoop = [&](unsigned loop, const Polynomial &size) {
    equate(loops.try_emplace(loop, size).first->second, size);
  };
  for (OpOperand &operand : op->getOpOperands())
    if (isRankedTensor(operand.get()))
      for (auto [index, size] :
           llvm::zip(op.getMatchingIndexingMap(&operand).getResults(),
                     getShape(operand.get())))
        if (auto loop = dyn_cast<AffineDimExpr>(index))
          equateLoop(loop.getPosition(), size);
  for (auto select : op.getBlock()->getOps<arith::SelectOp>())
    if (auto guarded = GuardedIndex::match(select))
      if (Polynomial size = getInteger(guarded->size); size != 1)
        equateLoop(guarded->index.getDim(), size);
}

Polynomials Sizes::getShape(Value tensor) {
  auto [entry, isNew] = shapes.try_emplace(tensor);
  if (isNew)
    for (auto [axis, size] :
         llvm::enumerate(cast<ShapedType>(tensor.getType()).getShape()))
      entry->second.push_back(
          ShapedType::isStatic(size) ? size : addSymbol(tensor, axis));
  for (Polynomial &size : entry->second)
    size = resolve(size);
  return entry->second;
}

Polynomial Sizes::getInteger(OpFoldResult integer) {
  if (std::optional<int64_t> constant = getConstantIntValue(integer))
    return *constant;
  auto [entry, isNew] = integers.try_emplace(cast<Value>(integer));
  if (isNew)
    entry->second = addSymbol(entry->first, std::nullopt);
  return resolve(entry->second);
}

Polynomials Sizes::getIntegers(ArrayRef<OpFoldResult> values) {
  return llvm::map_to_vector<4>(
      values, [&](OpFoldResult value) { return getInteger(value); });
}

std::optional<Polynomials> Sizes::inferShape(OpResult tensor) {
  Operation *op = tensor.getOwner();
  auto type = cast<RankedTensorType>(tensor.getType());
  auto fromDynamic = [&](ValueRange dynamic) {
    return getIntegers(
        getMixedValues(type.getShape(), dynamic, op->getContext()));
  };
  if (auto tied = dyn_cast<DestinationStyleOpInterface>(op))
    return getShape(tied.getTiedOpOperand(tensor)->get());
  if (isa<tensor::EmptyOp, tensor::GenerateOp>(op))
    return fromDynamic(op->getOperands());
  if (auto splat = dyn_cast<tensor::SplatOp>(op))
    return fromDynamic(splat.getDynamicSizes());
  if (auto reshape = dyn_cast<tensor::ReshapeOp>(op)) {
    auto shape = reshape.getShape().getDefiningOp<tensor::FromElementsOp>();
    if (!shape)
      return std::nullopt;
    return getIntegers(getAsOpFoldResult(shape.getElements()));
  }
  if (auto expand = dyn_cast<tensor::ExpandShapeOp>(op))
    return getIntegers(expand.getMixedOutputShape());

  auto tensors = llvm::filter_to_vector(op->getOperands(), isRankedTensor);
  if (tensors.empty())
    return std::nullopt;
  Polynomials shape;
  if (auto collapse = dyn_cast<tensor::CollapseShapeOp>(op)) {
    Polynomials source = getShape(tensors[0]);
    for (const ReassociationIndices &group : collapse.getReassociationIndices())
      shape.push_back(Polynomial::getProduct(
          ArrayRef(source).slice(group.front(), group.size())));
  } else if (auto slice = dyn_cast<tensor::ExtractSliceOp>(op)) {
    llvm::SmallBitVector dropped = slice.getDroppedDims();
    for (auto [axis, size] : llvm::enumerate(slice.getMixedSizes()))
      if (!dropped[axis])
        shape.push_back(getInteger(size));
  } else if (auto pad = dyn_cast<tensor::PadOp>(op)) {
    for (auto [size, low, high] : llvm::zip_equal(
             getShape(tensors[0]), pad.getMixedLowPad(), pad.getMixedHighPad()))
      shape.push_back(size + getInteger(low) + getInteger(high));
  } else if (isa<tensor::CastOp, attn::DequantizeOp, attn::QuantizeOp>(op)) {
    shape = getShape(tensors[0]);
  } else if (isa<tensor::ConcatOp>(op) ||
             op->hasTrait<OpTrait::Elementwise>()) {
    auto concat = dyn_cast<tensor::ConcatOp>(op);
    shape = getShape(tensors[0]);
    for (Value other : llvm::drop_begin(tensors))
      for (auto [axis, size, more] : llvm::enumerate(shape, getShape(other)))
        if (concat && axis == concat.getDim())
          size = size + more;
        else
          equate(size, more);
  } else {
    return std::nullopt;
  }
  return shape;
}

std::optional<bool> Sizes::decide(Value condition) {
  auto compare = condition.getDefiningOp<arith::CmpIOp>();
  if (!compare)
    return std::nullopt;
  Polynomial excess =
      getInteger(compare.getLhs()) - getInteger(compare.getRhs());
  auto holds = [](const Polynomial &margin) -> std::optional<bool> {
    if (margin.isNonNegative())
      return true;
    return (-1 - margin).isNonNegative() ? std::optional(false) : std::nullopt;
  };
  switch (compare.getPredicate()) {
  case arith::CmpIPredicate::sge:
    return holds(excess);
  case arith::CmpIPredicate::sgt:
    return holds(excess - 1);
  case arith::CmpIPredicate::sle:
    return holds(0 - excess);
  case arith::CmpIPredicate::slt:
    return holds(-1 - excess);
  case arith::CmpIPredicate::eq:
    if (excess == 0)
      return true;
    if (holds(excess - 1) == true || holds(-1 - excess) == true)
      return false;
    return std::nullopt;
  default:
    return std::nullopt;
  }
}

std::optional<Polynomial> Sizes::inferInteger(Operation *op) {
  auto operand = [&](unsigned n) { return getInteger(op->getOperand(n)); };
  if (op->getResult(0).getType().isInteger(1))
    return std::nullopt;
  if (auto dim = dyn_cast<tensor::DimOp>(op)) {
    std::optional<int64_t> axis = dim.getConstantIndex();
    if (!axis || !isRankedTensor(dim.getSource()))
      return std::nullopt;
    Polynomials shape = getShape(dim.getSource());
    return size_t(*axis) < shape.size() ? std::optional(shape[*axis])
                                        : std::nullopt;
  }
  if (isa<arith::IndexCastOp>(op))
    return operand(0);
  if (isa<arith::AddIOp>(op))
    return operand(0) + operand(1);
  if (isa<arith::SubIOp>(op))
    return operand(0) - operand(1);
  if (isa<arith::MulIOp>(op))
    return operand(0) * operand(1);
  if (isa<arith::CeilDivSIOp, arith::DivSIOp, arith::DivUIOp,
          arith::FloorDivSIOp>(op))
    return operand(0).divideExactly(operand(1));
  if (isa<arith::MaxSIOp, arith::MinSIOp>(op))
    for (unsigned larger : {0, 1})
      if ((operand(larger) - operand(1 - larger)).isNonNegative())
        return operand(isa<arith::MaxSIOp>(op) ? larger : 1 - larger);
  if (auto select = dyn_cast<arith::SelectOp>(op)) {
    if (operand(1) == operand(2))
      return operand(1);
    if (std::optional<bool> holds = decide(select.getCondition()))
      return operand(*holds ? 1 : 2);
  }
  return std::nullopt;
}
