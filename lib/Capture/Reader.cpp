//===- Reader.cpp - From upstream ops to elements -------------------------===//

#include "Reader.h"

#include "fp8attn/Dialect/Attn/IR/Attn.h"

#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/Matchers.h"
#include "llvm/ADT/TypeSwitch.h"
#include "llvm/Support/SaveAndRestore.h"

#include <numbers>

using namespace mlir;
using namespace fp8attn::capture;
using Kind = Element::Kind;

/// These bound the work for one attention, whatever the size of the graph. What
/// lies beyond them is opaque.
constexpr unsigned kMaxDepth = 160, kMaxReads = 4096;

static std::optional<double> getNumber(Attribute attribute) {
  if (auto number = dyn_cast<FloatAttr>(attribute))
    return number.getValueAsDouble();
  auto integer = dyn_cast<IntegerAttr>(attribute);
  if (!integer)
    return std::nullopt;
  return integer.getValue().roundToDouble(!integer.getType().isInteger(1));
}

static std::optional<Function> getFunction(Operation *op) {
  auto is = [](Function function) {
    return [=](Operation *) { return function; };
  };
  return TypeSwitch<Operation *, std::optional<Function>>(op)
      .Case<math::AbsFOp, math::AbsIOp>(is(Function::Abs))
      .Case<arith::AddFOp, arith::AddIOp>(is(Function::Add))
      .Case<arith::BitcastOp>(is(Function::Bitcast))
      .Case<arith::ExtFOp, arith::FPToSIOp, arith::IndexCastOp>(
          is(Function::Cast))
      .Case<arith::DivFOp>(is(Function::Div))
      .Case<math::ExpOp>(is(Function::Exp))
      .Case<math::FloorOp>(is(Function::Floor))
      .Case<math::LogOp>(is(Function::Log))
      .Case<arith::MaximumFOp, arith::MaxNumFOp, arith::MaxSIOp>(
          is(Function::Max))
      .Case<arith::MinimumFOp, arith::MinNumFOp, arith::MinSIOp>(
          is(Function::Min))
      .Case<arith::MulFOp, arith::MulIOp>(is(Function::Mul))
      .Case<arith::NegFOp>(is(Function::Neg))
      .Case<arith::SelectOp>(is(Function::Select))
      .Case<math::SqrtOp>(is(Function::Sqrt))
      .Case<arith::SubFOp, arith::SubIOp>(is(Function::Sub))
      .Case<math::TanhOp>(is(Function::Tanh))
      .Default(std::nullopt);
}

/// The function of an op on i1.
static std::optional<Function> getLogic(Operation *op) {
  if (isa<arith::AndIOp, arith::MulIOp>(op))
    return Function::And;
  return isa<arith::OrIOp>(op) ? std::optional(Function::Or) : std::nullopt;
}

Expr Reader::read(Value tensor, ArrayRef<Polynomial> unresolved) {
  auto indices = llvm::map_to_vector<4>(
      unresolved, [&](const Polynomial &x) { return e.space.resolve(x); });
  Expr &element = known[{tensor.getAsOpaquePointer(), indices}];
  if (element)
    return element;
  llvm::SaveAndRestore deeper(depth, depth + 1);
  llvm::SaveAndRestore source(e.current, tensor);
  Expr inner = nullptr;
  if (auto result = dyn_cast<OpResult>(tensor);
      result && depth < kMaxDepth && known.size() < kMaxReads &&
      (result.getParentBlock() == &block || matchPattern(result, m_Constant())))
    inner = readResult(result, indices);
  return element = e.withAccess(
             inner ? inner : e.getOpaque(getElementTypeOrSelf(tensor)), tensor,
             indices);
}

Expr Reader::readResult(OpResult tensor, ArrayRef<Polynomial> indices) {
  Operation *op = tensor.getOwner();
  Type type = getElementTypeOrSelf(tensor);
  if (!type.isSignlessIntOrIndexOrFloat() ||
      llvm::any_of(op->getOperandTypes(), llvm::IsaPred<UnrankedTensorType>))
    return nullptr;
  Iteration outside;
  Polynomials shape = e.sizes.getShape(tensor);
  std::optional<int64_t> position =
      IndexSpace::linearize(indices, shape).getConstant();

  if (DenseElementsAttr table; matchPattern(tensor, m_Constant(&table))) {
    if (table.isSplat())
      position = 0;
    if (!position || *position < 0 || *position >= table.size())
      return nullptr;
    return e.getConstant(type,
                         *getNumber(table.getValues<Attribute>()[*position]));
  }
  if (auto list = dyn_cast<tensor::FromElementsOp>(op)) {
    if (!position || size_t(*position) >= list.getElements().size())
      return nullptr;
    return readScalar(list.getElements()[*position], outside);
  }
  if (auto splat = dyn_cast<tensor::SplatOp>(op))
    return readScalar(splat.getInput(), outside);
  if (auto generate = dyn_cast<tensor::GenerateOp>(op)) {
    Iteration iteration = {op, Polynomials(indices)};
    return readScalar(generate.getBody().front().getTerminator()->getOperand(0),
                      iteration);
  }
  if (isa<tensor::CastOp, tensor::CollapseShapeOp, tensor::ExpandShapeOp,
          tensor::ReshapeOp>(op)) {
    Value source = op->getOperand(0);
    auto before = e.space.unreshape(indices, shape, e.sizes.getShape(source));
    return before ? read(source, *before) : nullptr;
  }
  if (auto slice = dyn_cast<tensor::ExtractSliceOp>(op)) {
    llvm::SmallBitVector dropped = slice.getDroppedDims();
    Polynomials before = e.sizes.getIntegers(slice.getMixedOffsets());
    for (auto [axis, step] : llvm::enumerate(slice.getMixedStrides()))
      if (!dropped[axis])
        before[axis] =
            before[axis] + indices.consume_front() * e.sizes.getInteger(step);
    return read(slice.getSource(), before);
  }
  if (isa<tensor::InsertSliceOp, tensor::PadOp>(op))
    return readInsertion(op, indices);
  if (auto concat = dyn_cast<tensor::ConcatOp>(op))
    return readConcat(concat.getInputs(), concat.getDim(), indices);
  if (auto softmax = dyn_cast<linalg::SoftmaxOp>(op))
    return readSoftmax(softmax, indices);
  if (auto structured = dyn_cast<linalg::LinalgOp>(op))
    return readStructured(structured, tensor, indices);
  if (isa<attn::DequantizeOp>(op))
    return readDequantize(op, indices);
  if (!op->hasTrait<OpTrait::Elementwise>())
    return nullptr;
  return readElementwise(
      op, llvm::map_to_vector(op->getOperands(), [&](Value operand) {
        return isa<TensorType>(operand.getType())
                   ? read(operand, indices)
                   : readScalar(operand, outside);
      }));
}

Expr Reader::readDequantize(Operation *op, ArrayRef<Polynomial> indices) {
  auto dequantize = cast<attn::DequantizeOp>(op);
  if (dequantize.getBounds())
    return nullptr;
  attn::BlocksAttr blocks = dequantize.getBlocks();
  Polynomials scaleIndices;
  for (auto [axis, size] : llvm::zip_equal(
           blocks.getBlockedAxes(), e.sizes.getShape(dequantize.getScale()))) {
    auto parts = e.space.divide(indices[axis], blocks.getBlock(axis), size);
    if (!parts)
      return nullptr;
    scaleIndices.push_back(parts->first);
  }
  Type f32 = e.types.getF32Type();
  return e.cast(
      e.apply(Function::Mul,
              {e.cast(read(dequantize.getInput(), indices), f32),
               e.cast(read(dequantize.getScale(), scaleIndices), f32)}),
      dequantize.getType().getElementType());
}

/// An element that is evidently inside the inserted tensor, or outside it.
Expr Reader::readInsertion(Operation *op, ArrayRef<Polynomial> indices) {
  auto insert = dyn_cast<tensor::InsertSliceOp>(op);
  if (insert && (!insert.hasUnitStride() || insert.getDroppedDims().any()))
    return nullptr;
  Polynomials inner =
      e.sizes.getIntegers(insert ? insert.getMixedOffsets()
                                 : cast<tensor::PadOp>(op).getMixedLowPad());
  bool isInside = true, isOutside = false;
  for (auto [index, outer, size] :
       llvm::zip_equal(inner, indices, e.sizes.getShape(op->getOperand(0)))) {
    index = outer - index;
    isInside &= e.space.isWithin(index, size);
    isOutside |= e.space.isNonNegative(-1 - index) ||
                 e.space.isNonNegative(index - size);
  }
  if (isInside)
    return read(op->getOperand(0), inner);
  if (!isOutside)
    return nullptr;
  if (insert)
    return read(insert.getDest(), indices);
  Iteration outside;
  Value padding = cast<tensor::PadOp>(op).getConstantPaddingValue();
  return padding ? readScalar(padding, outside) : nullptr;
}

Expr Reader::readConcat(ValueRange pieces, unsigned axis,
                        ArrayRef<Polynomial> indices) {
  Polynomials inner(indices);
  Polynomial first = e.sizes.getShape(pieces[0])[axis];
  if (llvm::all_equal(pieces))
    if (auto parts = e.space.divide(inner[axis], first, 0)) {
      inner[axis] = parts->second;
      return read(pieces[0], inner);
    }

  SmallVector<std::pair<Value, Polynomials>> parts;
  for (Value piece : pieces) {
    Polynomial size = e.sizes.getShape(piece)[axis];
    if (e.space.isWithin(inner[axis], size))
      return read(piece, inner);
    if (size != 0)
      parts.emplace_back(piece, inner);
    inner[axis] = inner[axis] - size;
  }
  return e.add({.kind = Kind::Concat,
                .type = getElementTypeOrSelf(pieces[0]),
                .index = indices[axis],
                .extents = {Polynomial(parts.size())},
                .getPart = [this, parts](ArrayRef<Polynomial> n) {
                  const auto &[piece, at] = parts[*n[0].getConstant()];
                  return read(piece, at);
                }});
}

Expr Reader::readSoftmax(linalg::SoftmaxOp op, ArrayRef<Polynomial> indices) {
  unsigned axis = op.getDimension();
  auto getPart = [this, op, axis,
                  row = Polynomials(indices)](ArrayRef<Polynomial> at) mutable {
    row[axis] = at[0];
    Expr logit = read(op.getInput(), row);
    llvm::SaveAndRestore source(e.current, Value(op->getResult(0)));
    return e.apply(Function::Exp, logit);
  };
  Element sum = {.kind = Kind::Reduce,
                 .type = getElementTypeOrSelf(op.getInput()),
                 .function = Function::Add,
                 .extents = {e.sizes.getShape(op.getInput())[axis]},
                 .getPart = getPart};
  for (auto [other, index] : llvm::enumerate(indices))
    if (other != axis)
      sum.variables.append(e.space.getVariables(index));
  return e.apply(Function::Div, {getPart(indices[axis]), e.add(sum)});
}

Expr Reader::readStructured(linalg::LinalgOp op, OpResult tensor,
                            ArrayRef<Polynomial> indices) {
  OpOperand *init = op.getDpsInitOperand(tensor.getResultNumber());
  AffineMap map = op.getMatchingIndexingMap(init);
  Iteration iteration = {op, Polynomials(op.getNumLoops())};
  for (auto [loop, index] : llvm::zip_equal(map.getResults(), indices)) {
    if (auto dim = dyn_cast<AffineDimExpr>(loop))
      iteration.loops[dim.getPosition()] = index;
    else if (loop != 0 || index != 0)
      return nullptr;
  }
  Value yielded = op.getMatchingYieldValue(init)->get();
  auto summed =
      llvm::filter_to_vector(llvm::seq(op.getNumLoops()), [&](unsigned loop) {
        return !map.isFunctionOfDim(loop);
      });
  if (summed.empty())
    return readScalar(yielded, iteration);

  Operation *combiner = yielded.getDefiningOp();
  Value accumulator = op.getMatchingBlockArgument(init);
  if (!combiner || combiner->getNumOperands() != 2 ||
      llvm::count(combiner->getOperands(), accumulator) != 1)
    return nullptr;
  std::optional<Function> function = yielded.getType().isInteger(1)
                                         ? getLogic(combiner)
                                         : getFunction(combiner);
  if (!llvm::is_contained({Function::Add, Function::And, Function::Max,
                           Function::Min, Function::Or},
                          function))
    return nullptr;
  Element reduction = {
      .kind = Kind::Reduce, .type = yielded.getType(), .function = *function};
  for (unsigned loop : summed) {
    Value operand;
    unsigned axis = 0;
    if (failed(op.mapIterationSpaceDimToOperandDim(loop, operand, axis)))
      return nullptr;
    reduction.extents.push_back(e.sizes.getShape(operand)[axis]);
  }
  Value part = combiner->getOperand(combiner->getOperand(0) == accumulator);
  reduction.getPart = [this, iteration, summed, part,
                       tensor](ArrayRef<Polynomial> at) -> Expr {
    llvm::SaveAndRestore source(e.current, Value(tensor));
    Iteration step = iteration;
    for (auto [loop, index] : llvm::zip_equal(summed, at))
      step.loops[loop] = index;
    // No part may depend on an accumulator.
    for (Value sum : cast<linalg::LinalgOp>(step.op).getRegionOutputArgs())
      step.scalars[sum] = e.getOpaque(sum.getType());
    return readScalar(part, step);
  };
  for (const Polynomial &index : indices)
    reduction.variables.append(e.space.getVariables(index));
  return e.apply(*function, {read(init->get(), indices), e.add(reduction)});
}

std::optional<Polynomial> Reader::evaluate(AffineExpr expr,
                                           ArrayRef<Polynomial> loops,
                                           const Polynomial &bound) {
  if (auto dim = dyn_cast<AffineDimExpr>(expr))
    return loops[dim.getPosition()];
  if (auto constant = dyn_cast<AffineConstantExpr>(expr))
    return constant.getValue();
  auto binary = dyn_cast<AffineBinaryOpExpr>(expr);
  auto lhs = binary ? evaluate(binary.getLHS(), loops, 0) : std::nullopt;
  auto rhs = binary ? evaluate(binary.getRHS(), loops, 0) : std::nullopt;
  if (!lhs || !rhs || expr.getKind() == AffineExprKind::CeilDiv)
    return std::nullopt;
  if (expr.getKind() == AffineExprKind::Add)
    return *lhs + *rhs;
  if (expr.getKind() == AffineExprKind::Mul)
    return *lhs * *rhs;
  bool isMod = expr.getKind() == AffineExprKind::Mod;
  auto parts = e.space.divide(*lhs, *rhs, isMod ? 0 : bound);
  if (!parts)
    return std::nullopt;
  return isMod ? parts->second : parts->first;
}

Expr Reader::readOperand(OpOperand &operand, const Iteration &iteration) {
  Iteration outside;
  if (!isa<ShapedType>(operand.get().getType()))
    return readScalar(operand.get(), outside);
  if (!isa<RankedTensorType>(operand.get().getType()))
    return nullptr;
  AffineMap map =
      cast<linalg::LinalgOp>(iteration.op).getMatchingIndexingMap(&operand);
  Polynomials indices;
  for (auto [expr, size] :
       llvm::zip_equal(map.getResults(), e.sizes.getShape(operand.get()))) {
    std::optional<Polynomial> index = evaluate(expr, iteration.loops, size);
    if (!index)
      return nullptr;
    indices.push_back(*index);
  }
  return read(operand.get(), indices);
}

Expr Reader::readScalar(Value scalar, Iteration &iteration) {
  if (Expr element = iteration.scalars.lookup(scalar))
    return element;
  llvm::SaveAndRestore deeper(depth, depth + 1);
  Type type = scalar.getType();
  Operation *op = scalar.getDefiningOp();
  bool isInside = scalar.getParentBlock()->getParentOp() == iteration.op;
  auto readAll = [&](ValueRange values) {
    return llvm::map_to_vector(
        values, [&](Value value) { return readScalar(value, iteration); });
  };
  auto compute = [&]() -> Expr {
    if (!type.isSignlessIntOrIndexOrFloat() || depth > 2 * kMaxDepth)
      return nullptr;
    if (Attribute constant; matchPattern(scalar, m_Constant(&constant))) {
      std::optional<double> number = getNumber(constant);
      return number ? e.getConstant(type, *number) : nullptr;
    }
    if (!isInside && type.isIntOrIndex() && !type.isInteger(1)) {
      // Sizes takes its symbols to be sizes, which other integers may not be.
      Polynomial integer = e.sizes.getInteger(scalar);
      auto isSize = [&](Symbol symbol) {
        const Sizes::Origin &origin = e.sizes.getOrigin(symbol);
        return origin.axis || origin.value.getType().isIndex();
      };
      return llvm::all_of(integer.getSymbols(), isSize)
                 ? e.getIndex(type, integer)
                 : nullptr;
    }
    if (auto argument = dyn_cast<BlockArgument>(scalar)) {
      if (!isInside)
        return nullptr;
      if (auto structured = dyn_cast<linalg::LinalgOp>(iteration.op))
        return readOperand(*structured.getMatchingOpOperand(argument),
                           iteration);
      return e.getIndex(type, iteration.loops[argument.getArgNumber()]);
    }
    if (auto index = dyn_cast<linalg::IndexOp>(op))
      return e.getIndex(type, iteration.loops[index.getDim()]);
    if (auto guarded = GuardedIndex::match(scalar))
      return e.sizes.getInteger(guarded->size) == 1
                 ? e.getConstant(type, 0)
                 : readScalar(guarded->index, iteration);
    if (auto extract = dyn_cast<tensor::ExtractOp>(op)) {
      Polynomials indices;
      for (Expr index : readAll(extract.getIndices())) {
        if (index->kind != Kind::Index && !index->getConstant())
          return nullptr;
        indices.push_back(index->index + int64_t(index->constant));
      }
      return read(extract.getTensor(), indices);
    }
    if (!op->hasTrait<OpTrait::Elementwise>())
      return nullptr;
    return readElementwise(op, readAll(op->getOperands()));
  };
  Expr element = compute();
  if (!element) {
    Symbols variables;
    if (isInside)
      for (const Polynomial &loop : iteration.loops)
        variables.append(e.space.getVariables(loop));
    element = e.getOpaque(type, variables);
  }
  return iteration.scalars[scalar] = element;
}

Expr Reader::readComparison(Operation *op, Expr lhs, Expr rhs) {
  StringRef predicate =
      isa<arith::CmpFOp>(op)
          ? stringifyEnum(cast<arith::CmpFOp>(op).getPredicate())
          : stringifyEnum(cast<arith::CmpIOp>(op).getPredicate());
  auto test = [&](Function function, Expr a, Expr b, bool holds = true) {
    Expr result = e.apply(function, {a, b});
    return holds ? result : e.apply(Function::Not, result);
  };
  if (predicate == "uno" || predicate == "ord")
    return e.areSame(lhs, rhs)
               ? test(Function::Equal, lhs, rhs, predicate == "ord")
               : nullptr;
  if (llvm::is_contained({"eq", "oeq", "ne", "une"}, predicate))
    return test(Function::Equal, lhs, rhs, predicate.ends_with("eq"));
  if (predicate == "one")
    return e.apply(Function::Or, {test(Function::Less, lhs, rhs),
                                  test(Function::Less, rhs, lhs)});
  if (predicate.size() != 3 || !StringRef("gl").contains(predicate[1]) ||
      lhs->type.isInteger(1) || (predicate[0] == 'u' && isa<arith::CmpIOp>(op)))
    return nullptr;
  if (predicate[1] == 'g')
    std::swap(lhs, rhs);
  bool isStrict = predicate[2] == 't';
  // An unordered comparison is the negation of the opposite one.
  if (predicate[0] == 'u')
    return test(isStrict ? Function::LessEqual : Function::Less, rhs, lhs,
                /*holds=*/false);
  return test(isStrict ? Function::Less : Function::LessEqual, lhs, rhs);
}

Expr Reader::readElementwise(Operation *op, ArrayRef<Expr> x) {
  if (op->getNumResults() != 1 || x.empty())
    return nullptr;
  Type type = getElementTypeOrSelf(op->getResult(0));
  auto constant = [&](double value) { return e.getConstant(type, value); };
  bool onBooleans = x[0]->type.isInteger(1) && !isa<arith::SelectOp>(op);
  if (isa<arith::CmpFOp, arith::CmpIOp>(op))
    return readComparison(op, x[0], x[1]);
  if (onBooleans) {
    if (isa<arith::ExtUIOp, arith::UIToFPOp>(op))
      return e.cast(x[0], type);
    if (isa<arith::XOrIOp>(op))
      return e.apply(Function::Not, e.apply(Function::Equal, x));
    std::optional<Function> logic = getLogic(op);
    return logic ? e.apply(*logic, x) : nullptr;
  }
  if (isa<arith::ExtSIOp, arith::SIToFPOp>(op) ||
      (isa<arith::TruncIOp>(op) && type.getIntOrFloatBitWidth() >= 32))
    return e.cast(x[0], type);
  if (auto narrow = dyn_cast<arith::TruncFOp>(op)) {
    auto mode =
        narrow.getRoundingmode().value_or(arith::RoundingMode::to_nearest_even);
    if (mode == arith::RoundingMode::upward)
      return e.apply(Function::CastUp, x, type);
    return mode == arith::RoundingMode::to_nearest_even ? e.cast(x[0], type)
                                                        : nullptr;
  }
  if (std::optional<Function> function = getFunction(op))
    return e.apply(*function, x, type);

  if (isa<math::ClampFOp>(op))
    return e.apply(Function::Min,
                   {e.apply(Function::Max, x.take_front(2)), x[2]});
  if (isa<math::FmaOp>(op))
    return e.apply(Function::Add,
                   {e.apply(Function::Mul, x.take_front(2)), x[2]});
  if (isa<math::RsqrtOp>(op))
    return e.apply(Function::Div, {constant(1), e.apply(Function::Sqrt, x)});
  if (isa<math::CeilOp>(op))
    return e.apply(Function::Neg,
                   e.apply(Function::Floor, e.apply(Function::Neg, x)));
  if (isa<math::Exp2Op>(op) ||
      (isa<math::PowFOp>(op) && x[0]->getConstant() == 2 &&
       !x[1]->getConstant()))
    return e.apply(
        Function::Exp,
        e.apply(Function::Mul, {x.back(), constant(std::numbers::ln2)}));
  if (isa<math::IsNaNOp>(op))
    return e.apply(Function::Not, e.apply(Function::Equal, {x[0], x[0]}));
  if (x.size() != 2 || !x[1]->getConstant())
    return nullptr;
  if (isa<math::FPowIOp, math::PowFOp>(op) && x[0]->getConstant())
    return constant(std::pow(x[0]->constant, x[1]->constant));
  bool isRemainder = isa<arith::RemSIOp, arith::RemUIOp>(op);
  if ((isRemainder ||
       isa<arith::DivSIOp, arith::DivUIOp, arith::FloorDivSIOp>(op)) &&
      x[0]->kind == Kind::Index && e.space.isNonNegative(x[0]->index))
    if (auto parts = e.space.divide(x[0]->index, int64_t(x[1]->constant), 0))
      return e.getIndex(type, isRemainder ? parts->second : parts->first);
  return nullptr;
}
