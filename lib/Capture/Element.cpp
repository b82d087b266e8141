//===- Element.cpp - One element of a tensor, as an expression ------------===//

#include "Element.h"

#include "llvm/ADT/DenseSet.h"

using namespace mlir;
using namespace fp8attn;
using namespace fp8attn::capture;
using Kind = Element::Kind;

bool capture::isWideFloat(Type type) {
  return isa<FloatType>(type) && type.getIntOrFloatBitWidth() >= 16;
}

bool capture::isWideCast(Expr element) {
  return element->is(Function::Cast) && isWideFloat(element->type) &&
         isWideFloat(element->operands[0]->type);
}

Expr capture::skipWideCasts(Expr element) {
  while (isWideCast(element))
    element = element->operands[0];
  return element;
}

const Access *Element::getInnermost() const {
  const Access *innermost = access;
  while (innermost && innermost->inner)
    innermost = innermost->inner;
  return innermost;
}

static Symbols sortAndUnique(Symbols symbols) {
  llvm::sort(symbols);
  symbols.erase(llvm::unique(symbols), symbols.end());
  return symbols;
}

static Polynomial getSum(ArrayRef<Symbol> symbols) {
  Polynomial sum;
  for (Symbol symbol : symbols)
    sum = sum + Polynomial::get(symbol);
  return sum;
}

//===----------------------------------------------------------------------===//
// Construction
//===----------------------------------------------------------------------===//

Expr Elements::add(Element element) {
  Element &added = elements.emplace_back(std::move(element));
  if (!added.identity) {
    added.identity = &added;
    added.source = current;
  }
  return &added;
}

Expr Elements::getOpaque(Type type, Symbols variables) {
  return add(
      {.kind = Kind::Opaque, .type = type, .variables = std::move(variables)});
}

Expr Elements::getConstant(Type type, double value) {
  return add({.kind = Kind::Constant,
              .type = type,
              .constant = roundTo(type, value),
              .isComputable = true});
}

Expr Elements::getIndex(Type type, const Polynomial &index) {
  if (std::optional<int64_t> constant = index.getConstant())
    return getConstant(type, *constant);
  Symbols variables = space.getVariables(index);
  if (llvm::any_of(variables, [&](Symbol x) { return space.getDivision(x); }))
    return getOpaque(type, variables);
  return add({.kind = Kind::Index,
              .type = type,
              .index = index,
              .variables = variables,
              .isComputable = true});
}

Expr Elements::getNonNegative(const Polynomial &margin) {
  if (space.isNonNegative(margin) || space.isNonNegative(-1 - margin))
    return getBool(space.isNonNegative(margin));
  Expr index = getIndex(types.getI64Type(), margin);
  return add({.kind = Kind::Apply,
              .type = types.getI1Type(),
              .function = Function::LessEqual,
              .operands = {getConstant(index->type, 0), index},
              .variables = index->variables,
              .isComputable = index->isComputable});
}

std::optional<Polynomial> Elements::getMargin(Expr condition) {
  if (condition->is(Function::LessEqual) &&
      condition->operands[0]->getConstant() == 0 &&
      condition->operands[1]->kind == Kind::Index)
    return condition->operands[1]->index;
  return std::nullopt;
}

Expr Elements::withAccess(Expr element, Value tensor,
                          ArrayRef<Polynomial> indices) {
  Element held = *element;
  held.access = &accesses.emplace_back(
      Access{tensor, Polynomials(indices), element->access});
  if (!held.isComputable) {
    held.isComputable = isView(*held.access);
    if (held.isComputable || !element->access)
      held.variables = getVariables(*held.access);
  }
  return add(std::move(held));
}

Expr Elements::apply(Function function, ArrayRef<Expr> operands) {
  bool compares = llvm::is_contained(
      {Function::Equal, Function::Less, Function::LessEqual}, function);
  return apply(function, operands,
               compares ? types.getI1Type() : operands.back()->type);
}

Expr Elements::apply(Function function, ArrayRef<Expr> operands, Type type) {
  if (Expr simpler = simplify(function, operands, type))
    return simpler;
  Element element = {.kind = Kind::Apply,
                     .type = type,
                     .function = function,
                     .operands = SmallVector<Expr, 2>(operands),
                     .isComputable = true};
  for (Expr operand : operands) {
    element.variables.append(operand->variables);
    element.isComputable &= operand->isComputable;
  }
  element.variables = sortAndUnique(element.variables);
  return add(std::move(element));
}

//===----------------------------------------------------------------------===//
// The normal form
//===----------------------------------------------------------------------===//

/// Whether a type holds every position in a sequence exactly.
static bool holdsIndices(Type type) {
  return type.isIndex() || type.getIntOrFloatBitWidth() >= 32;
}

static std::optional<Polynomial> asIndex(Expr element) {
  if (element->kind == Kind::Index)
    return element->index;
  std::optional<double> x = element->getConstant();
  if (x && std::abs(*x) < 0x1p40 && *x == std::trunc(*x))
    return int64_t(*x);
  return std::nullopt;
}

Expr Elements::simplifyIndices(Function function, ArrayRef<Expr> x, Type type) {
  // |n| <= w is a window on both sides.
  if ((function == Function::Less || function == Function::LessEqual))
    for (unsigned side : {0, 1})
      if (x[side]->is(Function::Abs) && asIndex(x[side]->operands[0])) {
        SmallVector<Expr, 2> plus(x), minus(x);
        plus[side] = x[side]->operands[0];
        minus[side] = getIndex(x[side]->type, 0 - *asIndex(plus[side]));
        return apply(side ? Function::Or : Function::And,
                     {apply(function, plus), apply(function, minus)});
      }

  if (!llvm::all_of(x, [](Expr operand) { return asIndex(operand); }))
    return nullptr;
  Polynomial a = *asIndex(x.front()), b = *asIndex(x.back());
  switch (function) {
  case Function::Cast:
    return holdsIndices(type) ? getIndex(type, a) : nullptr;
  case Function::Neg:
    return getIndex(type, 0 - a);
  case Function::Add:
    return getIndex(type, a + b);
  case Function::Sub:
    return getIndex(type, a - b);
  case Function::Mul:
    if (!space.getVariables(a).empty() && !space.getVariables(b).empty())
      return nullptr;
    // A float's product need not be small enough to be exact.
    return isa<FloatType>(type) ? nullptr : getIndex(type, a * b);
  case Function::Less:
    return getNonNegative(b - a - 1);
  case Function::LessEqual:
    return getNonNegative(b - a);
  case Function::Equal:
    return apply(Function::And, {getNonNegative(b - a), getNonNegative(a - b)});
  case Function::Max:
  case Function::Min:
    if (space.isNonNegative(a - b) || space.isNonNegative(b - a))
      return x[space.isNonNegative(a - b) != (function == Function::Max)];
    return nullptr;
  default:
    return nullptr;
  }
}

static bool isChoice(Expr element) {
  return element->is(Function::Select) && element->operands[1]->getConstant() &&
         element->operands[2]->getConstant();
}

/// Moves a function of one two-valued operand onto the two values.
Expr Elements::simplifyChoice(Function function, ArrayRef<Expr> x, Type type) {
  auto varying = llvm::filter_to_vector(
      x, [](Expr operand) { return !operand->getConstant(); });
  if (varying.size() != 1 || function == Function::Not ||
      function == Function::Select)
    return nullptr;
  Expr choice = varying.front();
  bool isBool = choice->type.isInteger(1);
  if (!isBool && !isChoice(choice))
    return nullptr;
  auto given = [&](bool holds) {
    SmallVector<Expr, 2> operands(x);
    llvm::replace(operands, choice,
                  isBool ? getBool(holds) : choice->operands[holds ? 1 : 2]);
    return apply(function, operands, type);
  };
  return apply(Function::Select, {isBool ? choice : choice->operands[0],
                                  given(true), given(false)});
}

Expr Elements::simplifySelect(ArrayRef<Expr> x) {
  if (std::optional<double> holds = x[0]->getConstant())
    return x[*holds ? 1 : 2];
  if (areSame(x[1], x[2]))
    return x[1];
  if (x[1]->type.isInteger(1) && x[1]->getConstant() && x[2]->getConstant())
    return x[1]->constant ? x[0] : apply(Function::Not, x[0]);
  if (x[0]->is(Function::Not))
    return apply(Function::Select, {x[0]->operands[0], x[2], x[1]});
  if (x[0]->is(Function::Less) || x[0]->is(Function::LessEqual))
    for (unsigned side : {0, 1})
      if (areSame(x[0]->operands[side], x[1]) &&
          areSame(x[0]->operands[1 - side], x[2]))
        return apply(side ? Function::Max : Function::Min, x.drop_front());
  return nullptr;
}

Expr Elements::simplify(Function function, ArrayRef<Expr> x, Type type) {
  if (llvm::all_of(x, [](Expr operand) { return operand->getConstant(); }))
    if (std::optional<double> value = evaluate(
            function,
            llvm::map_to_vector(x, [](Expr known) { return known->constant; })))
      return getConstant(type, *value);

  switch (function) {
  case Function::Select:
    return simplifySelect(x);
  case Function::Bitcast:
    if (x[0]->is(function) && x[0]->operands[0]->type == type)
      return x[0]->operands[0];
    return x[0]->type == type ? x[0] : nullptr;
  case Function::Cast:
    if (x[0]->type == type)
      return x[0];
    break;
  case Function::Exp:
    // A log-softmax that is exponentiated again.
    if (x[0]->is(Function::Log))
      return x[0]->operands[0];
    break;
  case Function::Not:
    if (x[0]->is(function))
      return x[0]->operands[0];
    if (std::optional<Polynomial> margin = getMargin(x[0]))
      return getNonNegative(-1 - *margin);
    return nullptr;
  default:
    break;
  }

  if (x.size() == 2) {
    for (unsigned side : {0, 1}) {
      std::optional<double> known = x[side]->getConstant();
      if ((function == Function::Add && known == 0) ||
          (function == Function::Sub && known == 0 && side) ||
          (function == Function::Mul && known == 1) ||
          (function == Function::Div && known == 1 && side) ||
          (function == Function::Max && known == -INFINITY) ||
          (function == Function::Min && known == INFINITY))
        return x[1 - side];
      // A product with zero is how graphs ignore an operand, whatever it holds.
      if (function == Function::Mul && known == 0 && !isChoice(x[1 - side]))
        return getConstant(type, 0);
    }
  }
  if (Expr simpler = simplifyChoice(function, x, type))
    return simpler;
  return simplifyIndices(function, x, type);
}

//===----------------------------------------------------------------------===//
// Traversal and queries
//===----------------------------------------------------------------------===//

Expr Elements::rewrite(Expr root, function_ref<Expr(Expr)> replace) {
  DenseMap<Expr, Expr> done;
  auto visit = [&](auto &self, Expr element) -> Expr {
    if (Expr known = done.lookup(element))
      return known;
    Expr result = replace(element);
    if (!result) {
      auto operands = llvm::map_to_vector<2>(
          element->operands, [&](Expr operand) { return self(self, operand); });
      current = element->source;
      result = operands == element->operands
                   ? element
                   : apply(element->function, operands, element->type);
    }
    return done[element] = result;
  };
  return visit(visit, root);
}

void Elements::walk(Expr root, function_ref<void(Expr)> visit) {
  DenseSet<Expr> seen;
  auto descend = [&](auto &self, Expr element) -> void {
    if (!seen.insert(element->identity).second)
      return;
    for (Expr operand : element->operands)
      self(self, operand);
    visit(element);
  };
  descend(descend, root);
}

bool Elements::contains(Expr root, function_ref<bool(Expr)> isWanted) {
  bool found = false;
  walk(root, [&](Expr element) { found = found || isWanted(element); });
  return found;
}

bool Elements::areSame(Expr lhs, Expr rhs) const {
  auto isSameIndex = [&](const Polynomial &a, const Polynomial &b) {
    return space.resolve(a - b) == 0;
  };
  // Parts that are assumed to be the same keep shared operands from being
  // compared once for each path to them.
  DenseSet<std::pair<Expr, Expr>> assumed;
  auto compare = [&](auto &self, Expr a, Expr b) -> bool {
    if (a->identity == b->identity ||
        !assumed.insert({a->identity, b->identity}).second)
      return true;
    if (a->type != b->type)
      return false;
    for (const Access *x = a->access; x; x = x->inner)
      for (const Access *y = b->access; y; y = y->inner)
        if (x->tensor == y->tensor &&
            llvm::equal(x->indices, y->indices, isSameIndex))
          return true;
    if (a->kind != b->kind)
      return false;
    if (a->kind == Kind::Constant)
      return a->constant == b->constant;
    if (a->kind == Kind::Index)
      return isSameIndex(a->index, b->index);
    return a->is(b->function) &&
           llvm::equal(a->operands, b->operands,
                       [&](Expr x, Expr y) { return self(self, x, y); });
  };
  return compare(compare, lhs, rhs);
}

Symbols Elements::getVariables(Expr element) const {
  return space.getVariables(getSum(element->variables));
}

Symbols Elements::getVariables(const Access &access) const {
  Symbols variables;
  for (const Polynomial &index : access.indices)
    variables.append(space.getVariables(index));
  return sortAndUnique(variables);
}

bool Elements::dependsOn(Expr element, const Polynomial &index) const {
  return space.dependsOn(getSum(element->variables), index);
}

bool Elements::isView(const Access &access) const {
  size_t count = 0;
  for (const Polynomial &index : access.indices) {
    std::optional<IndexSpace::Number> number = space.getNumber(index);
    if (!number)
      return false;
    count += number->digits.size();
  }
  return count == getVariables(access).size();
}
