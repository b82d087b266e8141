//===- Steps.cpp - The tensors around a captured attention ----------------===//

#include "Steps.h"

#include "mlir/Dialect/Utils/IndexingUtils.h"

using namespace mlir;
using namespace fp8attn::capture;
using Kind = Step::Kind;

RankedTensorType Step::getTensorType() const {
  return RankedTensorType::get(
      llvm::map_to_vector(shape,
                          [](const Polynomial &size) {
                            return size.getConstant().value_or(
                                ShapedType::kDynamic);
                          }),
      type);
}

static Symbols flatten(const Layout &layout) {
  Symbols digits;
  for (const Symbols &axis : layout)
    digits.append(axis);
  return digits;
}

Polynomials StepBuilder::getShape(const Layout &layout) const {
  return llvm::map_to_vector<4>(
      layout, [&](const Symbols &axis) { return e.space.getExtent(axis); });
}

const Step *StepBuilder::reshape(const Step *input, const Polynomials &shape) {
  if (input->kind == Kind::Reshape)
    input = input->inputs[0];
  return input->shape == shape
             ? input
             : add({Kind::Reshape, input->type, shape, {input}});
}

const Step *StepBuilder::transpose(const Step *input,
                                   ArrayRef<int64_t> permutation) {
  if (isIdentityPermutation(permutation))
    return input;
  return add({.kind = Kind::Transpose,
              .type = input->type,
              .shape = Polynomials(applyPermutation(input->shape, permutation)),
              .inputs = {input},
              .permutation = SmallVector<int64_t>(permutation)});
}

const Step *StepBuilder::broadcast(const Step *input,
                                   const Polynomials &shape) {
  if (input->shape == shape)
    return input;
  if (input->kind == Kind::Constant &&
      llvm::all_of(shape, [](const Polynomial &n) { return n.getConstant(); }))
    return add({.kind = Kind::Constant,
                .type = input->type,
                .shape = shape,
                .constant = input->constant});
  return add({Kind::Broadcast, input->type, shape, {input}});
}

const Step *StepBuilder::apply(Function function, Type type,
                               ArrayRef<const Step *> x) {
  Polynomials shape = x[0]->shape;
  for (const Step *input : x)
    for (auto [size, other] : llvm::zip_equal(shape, input->shape))
      if (size == 1)
        size = other;
  return add({.kind = Kind::Apply,
              .type = type,
              .shape = shape,
              .inputs = SmallVector<const Step *, 2>(x),
              .function = function});
}

/// The permutation that takes whole axes from one layout to the other.
static std::optional<SmallVector<int64_t>> findPermutation(const Layout &from,
                                                           const Layout &to) {
  if (from.size() != to.size())
    return std::nullopt;
  SmallVector<int64_t> permutation;
  for (const Symbols &axis : to) {
    auto axes = llvm::seq<int64_t>(from.size());
    auto found = llvm::find_if(axes, [&](int64_t n) {
      return from[n] == axis && !llvm::is_contained(permutation, n);
    });
    if (found == axes.end())
      return std::nullopt;
    permutation.push_back(*found);
  }
  return permutation;
}

/// Splits axes into runs of digits that stay together, permutes the runs,
/// repeats along those that `from` lacks, and joins them again.
const Step *StepBuilder::arrange(const Step *input, const Layout &from,
                                 Layout to) {
  Symbols present = flatten(from);
  auto getPlace = [&](Symbol digit) {
    return llvm::find(present, digit) - present.begin();
  };
  auto isPresent = [&](Symbol x) { return llvm::is_contained(present, x); };
  for (Symbols &axis : to)
    if (llvm::none_of(axis, isPresent))
      axis.clear();
  if (flatten(to) == present)
    return reshape(input, getShape(to));
  if (auto permutation = findPermutation(from, to))
    return transpose(input, *permutation);

  auto startsAxis = [&](Symbol digit) {
    return llvm::any_of(from, [&](const Symbols &axis) {
      return !axis.empty() && axis.front() == digit;
    });
  };
  Layout runs;
  for (const Symbols &axis : to)
    for (auto [n, digit] : llvm::enumerate(axis)) {
      if (!n || !isPresent(digit) || startsAxis(digit) ||
          getPlace(digit) != getPlace(axis[n - 1]) + 1)
        runs.emplace_back();
      runs.back().push_back(digit);
    }
  auto order = llvm::to_vector(llvm::seq<int64_t>(runs.size()));
  llvm::sort(order, [&](int64_t a, int64_t b) {
    return std::pair(getPlace(runs[a][0]), a) <
           std::pair(getPlace(runs[b][0]), b);
  });
  Polynomials split;
  for (int64_t run : order)
    split.push_back(isPresent(runs[run][0]) ? e.space.getExtent(runs[run]) : 1);
  const Step *permuted =
      transpose(reshape(input, split), invertPermutationVector(order));
  return reshape(broadcast(permuted, getShape(runs)), getShape(to));
}

const Step *StepBuilder::buildView(const Access &access, const Layout &layout) {
  const Step *step = add({.kind = Kind::Graph,
                          .type = getElementTypeOrSelf(access.tensor),
                          .shape = e.sizes.getShape(access.tensor),
                          .value = access.tensor});
  Layout from;
  Polynomials offsets;
  for (const Polynomial &index : access.indices) {
    IndexSpace::Number number = *e.space.getNumber(index);
    from.push_back(number.digits);
    offsets.push_back(number.offset);
  }
  if (getShape(from) != step->shape)
    step = add({.kind = Kind::Slice,
                .type = step->type,
                .shape = getShape(from),
                .inputs = {step},
                .offsets = offsets});
  return arrange(step, from, layout);
}

const Step *StepBuilder::buildIndex(const Polynomial &index,
                                    const Layout &layout) {
  Type i64 = e.types.getI64Type();
  auto getSize = [&](const Polynomial &size) {
    return add({.kind = Kind::Size,
                .type = i64,
                .shape = Polynomials(layout.size(), 1),
                .offsets = {size}});
  };
  Polynomial rest = e.space.resolve(index);
  const Step *sum = nullptr;
  auto accumulate = [&](const Step *term) {
    sum = sum ? apply(Function::Add, i64, {sum, term}) : term;
  };
  for (Symbol digit : e.space.getVariables(rest)) {
    Polynomial slope = rest.getCoefficient(digit);
    rest = rest - slope * Polynomial::get(digit);
    const Step *iota = arrange(
        add({Kind::Iota, i64, {e.space.getExtent(digit)}}), {{digit}}, layout);
    accumulate(slope == 1 ? iota
                          : apply(Function::Mul, i64, {iota, getSize(slope)}));
  }
  if (!sum || rest != 0)
    accumulate(getSize(rest));
  return sum;
}

const Step *StepBuilder::buildOnce(Expr element, const Layout &layout) {
  if (outputElement && element->identity == outputElement->identity)
    return arrange(output, outputLayout, layout);
  if (element->kind == Element::Kind::Constant)
    return add({.kind = Kind::Constant,
                .type = element->type,
                .shape = Polynomials(layout.size(), 1),
                .constant = element->constant});

  // The innermost view has the fewest copies behind it.
  const Access *view = nullptr;
  Symbols variables = e.getVariables(element);
  for (const Access *access = element->access; access; access = access->inner)
    if (e.isView(*access) && e.getVariables(*access) == variables)
      view = access;
  if (view)
    return buildView(*view, layout);
  if (element->kind == Element::Kind::Index) {
    const Step *index = buildIndex(element->index, layout);
    return index->type == element->type
               ? index
               : apply(Function::Cast, element->type, index);
  }
  assert(element->kind == Element::Kind::Apply && "it is not computable");
  return apply(element->function, element->type,
               llvm::map_to_vector(element->operands, [&](Expr operand) {
                 return build(operand, layout);
               }));
}

const Step *StepBuilder::build(Expr element, const Layout &layout) {
  const Step *&step = built[{element, layout}];
  if (!step)
    step = buildOnce(element, layout);
  return step;
}

const Step *StepBuilder::buildFull(Expr element, const Layout &layout) {
  return broadcast(build(element, layout), getShape(layout));
}

const Step *StepBuilder::addOutput(Expr element, const Layout &layout) {
  outputElement = element;
  outputLayout = layout;
  return output = add({Kind::Output, element->type, getShape(layout)});
}
