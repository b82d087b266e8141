//===- ScoreRegion.cpp - What is left of the logit ------------------------===//

#include "Matcher.h"

#include "mlir/Dialect/Arith/IR/Arith.h"

using namespace mlir;
using namespace fp8attn;
using namespace fp8attn::capture;
using Kind = Element::Kind;

/// Builds the score region, in f32, i32 and i1.
class Matcher::RegionBuilder {
public:
  RegionBuilder(Matcher &m, Block &block)
      : m(m), e(m.e), block(block),
        b(m.result.candidate.softmax.getLoc(), e.types.getContext()) {
    b.setInsertionPointToEnd(&block);
  }

  /// Null after a refusal.
  Value build(Expr element);
  /// The constant that `element` is of the score, if it is a multiple.
  std::optional<double> getMultiple(Expr element) const;

private:
  Type getType(Type type) {
    return isa<FloatType>(type) ? Type(b.getF32Type())
           : type.isInteger(1)  ? type
                                : b.getI32Type();
  }
  Value getConstant(Type type, double value) {
    return arith::ConstantOp::create(b, getScalarAttr(getType(type), value));
  }
  bool hasScore(Expr element) const {
    return Elements::contains(
        element, [&](Expr x) { return x->identity == m.score->identity; });
  }
  bool isDense(Expr element) const {
    return e.dependsOn(element, m.query) && e.dependsOn(element, m.key);
  }
  bool isWorthComputing(Expr element) const;
  Value buildOnce(Expr element);
  Value buildIndex(Expr element);
  Value buildInput(Expr element);

  Matcher &m;
  Elements &e;
  Block &block;
  ImplicitLocOpBuilder b;
  DenseMap<Expr, Value> values;
};

std::optional<double> Matcher::RegionBuilder::getMultiple(Expr element) const {
  element = skipWideCasts(element);
  if (element->identity == m.score->identity)
    return 1;
  auto scaling = Scaling::match(element, [](Expr, Expr factor) {
    return factor->getConstant().has_value();
  });
  std::optional<double> inner =
      scaling ? getMultiple(scaling->data) : std::nullopt;
  if (!inner)
    return std::nullopt;
  return scaling->isDivision ? *inner / scaling->factor->constant
                             : *inner * scaling->factor->constant;
}

/// Whether the kernel can compute a term for each score without reading a value
/// for each score.
bool Matcher::RegionBuilder::isWorthComputing(Expr element) const {
  bool hasDenseInput = false, hasInput = false;
  e.rewrite(element, [&](Expr part) -> Expr {
    // A floor would turn the last bit of an approximate quotient into a step.
    bool isArithmetic =
        part->kind == Kind::Apply && !part->is(Function::Bitcast) &&
        !part->is(Function::Floor) && llvm::all_of(part->operands, [](Expr x) {
          return isWideFloat(x->type) || x->type.isInteger(1) ||
                 x->kind == Kind::Index || x->getConstant() ||
                 (x->kind == Kind::Apply && !isa<FloatType>(x->type));
        });
    if (isArithmetic || part->kind == Kind::Index || part->getConstant())
      return nullptr;
    hasInput = true;
    hasDenseInput |= isDense(part);
    return part;
  });
  return element->kind == Kind::Apply &&
         (!hasInput || (isDense(element) && !hasDenseInput));
}

Value Matcher::RegionBuilder::buildInput(Expr element) {
  if (!element->isComputable) {
    (void)m.refuse(element->source,
                   "a term of the logits is no tensor of the graph",
                   "compute it in an op of its own");
    return nullptr;
  }
  Expr input = element;
  while (isWideCast(input) && input->type.isF32())
    input = input->operands[0];
  if (!input->type.isF16() && !input->type.isBF16())
    input = e.cast(input,
                   input->type.isInteger(1) ? b.getF16Type() : b.getF32Type());
  m.result.scoreInputs.push_back(m.steps.build(input, m.getScoreLayout()));
  Value wide = buildScalar(b, Function::Cast, b.getF32Type(),
                           block.addArgument(input->type, b.getLoc()));
  return buildScalar(b, Function::Cast, getType(element->type), wide);
}

Value Matcher::RegionBuilder::buildIndex(Expr element) {
  Polynomial rest = e.space.resolve(element->index);
  Polynomial offset = m.result.band && m.result.band.isBottomRight()
                          ? m.getExtent(m.key) - m.getExtent(m.query)
                          : 0;
  SmallVector<std::pair<unsigned, int64_t>> terms;
  for (const auto &[argument, index] : {std::pair(attn::QueryPosition, m.query),
                                        std::pair(attn::KeyPosition, m.key)}) {
    Symbols digits = e.space.getDigits(index);
    std::optional<int64_t> slope =
        digits.empty() ? 0 : rest.getCoefficient(digits.back()).getConstant();
    if (!slope || !*slope)
      continue;
    terms.emplace_back(argument, *slope);
    rest = rest - (e.space.resolve(index) +
                   (argument == attn::QueryPosition ? offset : 0)) *
                      *slope;
  }
  if (terms.empty() || e.space.dependsOn(rest, m.query + m.key))
    return buildInput(element);
  Type i32 = b.getI32Type();
  Value sum = build(e.getIndex(i32, rest));
  for (auto [argument, slope] : terms)
    sum = b.createOrFold<arith::AddIOp>(
        b.createOrFold<arith::MulIOp>(block.getArgument(argument),
                                      getConstant(i32, slope)),
        sum);
  return buildScalar(b, Function::Cast, getType(element->type), sum);
}

Value Matcher::RegionBuilder::buildOnce(Expr element) {
  if (std::optional<double> multiple = getMultiple(element))
    return b.createOrFold<arith::MulFOp>(
        block.getArgument(attn::Score),
        getConstant(element->type, *multiple / m.result.scale));
  if (element->getConstant())
    return getConstant(
        element->type,
        isa<FloatType>(element->type)
            ? element->constant
            : std::clamp<double>(element->constant, INT32_MIN, INT32_MAX));
  if (element->kind == Kind::Index)
    return buildIndex(element);
  if (!hasScore(element) && !isWorthComputing(element))
    return buildInput(element);
  if (element->is(Function::Bitcast) || element->is(Function::CastUp) ||
      (!element->type.isIndex() && !element->type.isInteger(1) &&
       element->type.getIntOrFloatBitWidth() < 16)) {
    (void)m.refuse(element->source, "the scores are rounded to a narrow type",
                   "remove the quantizer between the first product and the "
                   "softmax");
    return nullptr;
  }

  SmallVector<Value> operands;
  for (Expr operand : element->operands)
    if (!operands.emplace_back(build(operand)))
      return nullptr;
  Value value =
      buildScalar(b, element->function, getType(element->type), operands);
  // In 16 bits a large fill swallows the score that is added to it, and that
  // decides what a masked row gives.
  if (isWideFloat(element->type) &&
      element->type.getIntOrFloatBitWidth() == 16 &&
      llvm::is_contained({Function::Add, Function::Cast, Function::Sub},
                         element->function) &&
      m.mayBeHuge(element))
    for (Type type : {element->type, value.getType()})
      value = buildScalar(b, Function::Cast, type, value);
  return value;
}

Value Matcher::RegionBuilder::build(Expr element) {
  if (Value value = values.lookup(element->identity))
    return value;
  Value value = buildOnce(element);
  return values[element->identity] = value;
}

LogicalResult Matcher::buildScoreRegion() {
  Location location = result.candidate.softmax.getLoc();
  Block &block = result.score.emplaceBlock();
  Type i32 = e.types.getI32Type();
  for (Type type : {score->type, i32, i32})
    block.addArgument(type, location);
  RegionBuilder builder(*this, block);

  // The op's scale takes the constants that are next to the score.
  std::optional<double> multiple;
  e.rewrite(logit, [&](Expr part) {
    if (!multiple)
      multiple = builder.getMultiple(part);
    return multiple ? part : nullptr;
  });
  if (!multiple || !std::isnormal(float(*multiple)))
    return refuse(scores->source, "the logits do not depend on this product",
                  "check the softmax scale and the mask");
  result.scale = std::abs(*multiple);
  if (builder.getMultiple(logit) > 0) {
    result.score.getBlocks().clear();
    return success();
  }
  Value value = builder.build(logit);
  if (!value)
    return failure();
  OpBuilder end(location.getContext());
  end.setInsertionPointToEnd(&block);
  attn::YieldOp::create(end, location, value);
  for (Operation &op : llvm::make_early_inc_range(llvm::reverse(block)))
    if (isOpTriviallyDead(&op))
      op.erase();
  return success();
}
