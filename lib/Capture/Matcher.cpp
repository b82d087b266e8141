//===- Matcher.cpp - The two products, and the layout ---------------------===//

#include "Matcher.h"

#include "mlir/Dialect/Tensor/IR/Tensor.h"

using namespace mlir;
using namespace fp8attn;
using namespace fp8attn::capture;
using attn::Role;

Matcher::Matcher(Attention &result, Sizes &sizes, Tables &tables)
    : result(result), tables(tables),
      e(result.candidate.softmax.getContext(), sizes),
      reader(e, *result.candidate.softmax.getParentBlock()),
      steps(e, result.steps) {}

LogicalResult Matcher::refuse(Value blocker, const Twine &reason,
                              const Twine &fix) {
  result.refusal = {blocker ? blocker : result.candidate.softmax, reason.str(),
                    fix.str()};
  return failure();
}

Polynomial Matcher::getExtent(const Polynomial &index) const {
  return e.space.getExtent(e.space.getVariables(index));
}

std::optional<std::pair<Expr, Expr>> Matcher::openProduct(Expr sum,
                                                          Polynomial &index) {
  if (!sum->reduces(Function::Add))
    return std::nullopt;
  Polynomial extent = Polynomial::getProduct(sum->extents);
  index = e.space.addVariable(extent);
  auto indices = e.space.unreshape(index, extent, sum->extents);
  Expr part = indices ? skipWideCasts(sum->getPart(*indices)) : nullptr;
  if (!part || !part->is(Function::Mul))
    return std::nullopt;
  return std::pair(part->operands[0], part->operands[1]);
}

/// Where a product reads its operand, which its region may go on to cast.
static const Access *getOuterAccess(Expr operand) {
  while (!operand->access && operand->is(Function::Cast))
    operand = operand->operands[0];
  return operand->access;
}

LogicalResult Matcher::matchOutput() {
  Value values = result.candidate.values;
  if (!values) {
    auto users = result.candidate.softmax.getUsers();
    return refuse(
        users.empty() || !users.begin()->getNumResults()
            ? Value()
            : users.begin()->getResult(0),
        "no matrix product with V follows the softmax",
        "multiply the probabilities by V with a plain matrix product");
  }
  auto isProduct = [&](Expr x) {
    return x->reduces(Function::Add) && x->source == values;
  };
  Expr product = nullptr;
  SmallVector<Value> outputs = findOutputs(result.candidate);
  for (Value output : llvm::reverse(outputs)) {
    result.replaced = output;
    outputIndices = e.space.addVariables(e.sizes.getShape(output));
    outputFactors = {};
    product = skipWideCasts(reader.read(output, outputIndices));
    while (auto scaling = Scaling::match(product, [&](Expr x, Expr) {
             return Elements::contains(x, isProduct);
           })) {
      outputFactors.multiply(e, scaling->factor, scaling->isDivision);
      product = skipWideCasts(scaling->data);
    }
    if (isProduct(product) && product->access &&
        e.isView(*product->getInnermost()))
      break;
  }

  auto factors = isProduct(product) ? openProduct(product, key) : std::nullopt;
  if (!factors || !getOuterAccess(factors->first) ||
      !getOuterAccess(factors->second))
    return refuse(values,
                  "the second product is not a plain sum of products that "
                  "starts from zero",
                  "use a matrix product, and add to its result afterwards");
  auto [probability, value] = *factors;
  if (isProbability(value))
    std::swap(probability, value);
  const Access &p = *getOuterAccess(probability), &v = *getOuterAccess(value);
  if (!e.isView(p))
    return refuse(values,
                  "the second product indexes the probabilities unevenly",
                  "use a matrix product");

  // Of the axes that V lacks, the last is the queries'; the others are heads.
  for (const Polynomial &index : p.indices)
    if (!e.space.dependsOn(index, key))
      batches.push_back(index);
  if (key == 0 && !batches.empty() && batches.back() == 0)
    batches.pop_back();
  for (auto *axis = batches.end(); axis-- != batches.begin();)
    if (llvm::none_of(v.indices, [&](const Polynomial &index) {
          return e.space.dependsOn(index, *axis);
        })) {
      query = *axis;
      batches.erase(axis);
      break;
    }

  FailureOr<Expr> logit = matchSoftmax(probability);
  if (failed(logit) || failed(matchScores(*logit)))
    return failure();
  operands[2] = matchQuantizer(value, Role::Value);
  operands[2].source = v.tensor;
  return matchMasks(*logit);
}

LogicalResult Matcher::matchScores(Expr logit) {
  // A bias may be a product too, but Q and K are the quantized one.
  Expr blocker = nullptr;
  Elements::walk(logit, [&](Expr part) {
    if (!part->operands.empty() || (key != 0 && !e.dependsOn(part, key)) ||
        (scores && operands[0].fp8Type))
      return;
    if (part->kind != Element::Kind::Index && !part->getConstant() &&
        (!blocker || isa<BlockArgument>(blocker->source)))
      blocker = part;
    Polynomial index;
    auto factors = openProduct(part, index);
    if (!factors)
      return;
    auto [q, k] = *factors;
    if (e.dependsOn(q, key) || e.dependsOn(k, query))
      std::swap(q, k);
    if (e.dependsOn(q, key) || e.dependsOn(k, query) || !getOuterAccess(q) ||
        !getOuterAccess(k))
      return;
    Polynomial earlier = std::exchange(channel, index);
    Quantized quantized = matchQuantizer(q, Role::Query);
    if (scores && !quantized.fp8Type) {
      channel = earlier;
      return;
    }
    scores = part;
    operands[0] = quantized;
    operands[0].source = getOuterAccess(q)->tensor;
    operands[1] = matchQuantizer(k, Role::Key);
    operands[1].source = getOuterAccess(k)->tensor;
  });
  if (!scores)
    return refuse(blocker ? blocker->source : Value(),
                  "the softmax's input comes from here, and not from a product "
                  "of Q and K",
                  "between the product and the softmax, use only views and "
                  "elementwise arithmetic");
  result.candidate.scores = scores->source;
  return success();
}

/// The attn ops have one batch axis and one of heads, in which the query heads
/// of one KV head are neighbours. Any order of the digits will do, since the
/// output is arranged afterwards.
LogicalResult Matcher::chooseLayout() {
  auto isInKeys = [&](Symbol digit) {
    return llvm::any_of(llvm::drop_begin(operands), [&](const Quantized &x) {
      return llvm::any_of(
          ArrayRef<Expr>{x.data, x.divisor, x.scale}, [&](Expr part) {
            return part && e.dependsOn(part, Polynomial::get(digit));
          });
    });
  };
  Symbols digits = e.space.getDigits(batches), groups;
  // Where the product has one axis for both, Q's own axes tell them apart.
  size_t leading =
      batches.size() > 1 ? e.space.getDigits(batches[0]).size() : 0;
  if (const Access *q = operands[0].data->getInnermost();
      q && batches.size() == 1 && digits.size() > 1)
    leading = llvm::none_of(q->indices, [&](const Polynomial &index) {
      return e.space.dependsOn(index, Polynomial::get(digits[0])) &&
             e.space.dependsOn(index, Polynomial::get(digits[1]));
    });
  for (auto [n, digit] : llvm::enumerate(digits)) {
    bool isBatch =
        n < leading && !(sink && e.dependsOn(sink, Polynomial::get(digit)));
    (isBatch ? batch : isInKeys(digit) ? keyHeads : groups).push_back(digit);
  }
  heads = keyHeads;
  heads.append(groups);

  digits.append(e.space.getDigits(query));
  valueChannels = llvm::filter_to_vector(
      e.space.getDigits(outputIndices),
      [&](Symbol digit) { return !llvm::is_contained(digits, digit); });
  for (Role role : {Role::Key, Role::Value})
    if (!e.space.getExtent(getLayout(role).back()).getConstant())
      return refuse(operands[unsigned(role)].source,
                    "the " + attn::stringifyRole(role) +
                        "'s head size is dynamic",
                    "export the model with a static head size");
  if (sink && (e.dependsOn(sink, query) || !sink->isComputable ||
               llvm::any_of(batch, [&](Symbol digit) {
                 return e.dependsOn(sink, Polynomial::get(digit));
               })))
    return refuse(sink->source, "the sink logit differs from query to query",
                  "use one sink logit for each head");
  return success();
}

Layout Matcher::getLayout(Role role) const {
  return {batch, role == Role::Query ? heads : keyHeads,
          e.space.getDigits(role == Role::Query ? query : key),
          role == Role::Value ? valueChannels : e.space.getDigits(channel)};
}

Layout Matcher::getScoreLayout() const {
  return {batch, heads, e.space.getDigits(query), e.space.getDigits(key)};
}

LogicalResult Matcher::buildSteps() {
  // A factor on V is one on the output, which a constant scale can absorb.
  Quantized &value = operands[2];
  outputFactors.constant *= value.factors.constant;
  outputFactors.others.append(value.factors.others);
  if (value.scale && value.scale->getConstant() && outputFactors.constant > 0)
    value.scale = e.getConstant(e.types.getF32Type(),
                                value.scale->constant *
                                    std::exchange(outputFactors.constant, 1));
  for (Role role : attn::kRoles)
    if (failed(buildOperand(role)))
      return failure();
  if (mask)
    result.mask = steps.build(mask, getScoreLayout());
  if (sink)
    result.sinks = steps.buildFull(e.cast(sink, e.types.getF32Type()), {heads});
  if (failed(buildScoreRegion()))
    return failure();

  Type type = getElementTypeOrSelf(result.replaced);
  bool isScaled =
      float(outputFactors.constant) != 1 || !outputFactors.others.empty();
  Layout layout = getLayout(Role::Query);
  layout.back() = valueChannels;
  Expr output = e.add({.kind = Element::Kind::Opaque,
                       .type = isScaled || !(type.isF16() || type.isBF16())
                                   ? e.types.getF32Type()
                                   : type,
                       .variables = e.space.getDigits(outputIndices),
                       .isComputable = true});
  result.output = steps.addOutput(output, layout);
  if (isScaled)
    output = outputFactors.applyTo(e, output);
  for (Expr guard : rowGuards)
    output = e.apply(Function::Select,
                     {guard, output, e.getConstant(output->type, 0)});
  if (!output->isComputable)
    return refuse(result.candidate.values,
                  "a factor on the probabilities is no tensor of the graph",
                  "compute it in an op of its own");
  result.replacement = steps.buildFull(
      e.cast(output, type),
      llvm::map_to_vector<4>(outputIndices, [&](const Polynomial &index) {
        return e.space.getDigits(index);
      }));
  return success();
}

/// Fusing saves nothing if the scores must be computed anyway.
LogicalResult Matcher::checkInterior() {
  Operation *last = result.replaced.getDefiningOp();
  auto refuseUse = [&](Value value) {
    bool isLate = value == result.candidate.softmax ||
                  result.candidate.softmax.getDefiningOp()->isBeforeInBlock(
                      value.getDefiningOp());
    StringRef what = isLate ? "probabilities" : "scores";
    return refuse(value,
                  "the " + what +
                      " are also used outside the attention, and a fused "
                      "kernel never stores them",
                  "do not return or reuse the " + what);
  };
  SetVector<Value> interior;
  interior.insert(scores->source);
  for (size_t n = 0; n < interior.size(); ++n) {
    Value value = interior[n];
    if (value == result.replaced)
      continue;
    for (Operation *use : value.getUsers()) {
      if (isa<tensor::DimOp>(use))
        continue;
      Operation *user = last->getBlock()->findAncestorOpInBlock(*use);
      if (!isRemovable(user) ||
          (last->isBeforeInBlock(user) && !user->use_empty()))
        return refuseUse(value);
      interior.insert_range(user->getResults());
    }
  }
  for (const Step &step : result.steps)
    if (interior.contains(step.value))
      return refuseUse(step.value);
  result.interior = interior.takeVector();
  llvm::sort(result.interior, [](Value a, Value b) {
    return a.getDefiningOp()->isBeforeInBlock(b.getDefiningOp());
  });
  return success();
}

LogicalResult Matcher::run() {
  return success(succeeded(matchOutput()) && succeeded(chooseLayout()) &&
                 succeeded(buildSteps()) && succeeded(checkInterior()));
}

std::unique_ptr<Attention> capture::match(const Candidate &candidate,
                                          Sizes &sizes, Tables &tables) {
  auto attention = std::make_unique<Attention>(candidate);
  Matcher matcher(*attention, sizes, tables);
  if (failed(matcher.run()) && !candidate.isPlausible &&
      !matcher.hasFoundProducts())
    return nullptr;
  return attention;
}
