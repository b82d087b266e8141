//===- IndexSpace.cpp - Which axis is which, through views ----------------===//

#include "IndexSpace.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/Sequence.h"
#include "llvm/ADT/SmallVectorExtras.h"

using namespace mlir;
using namespace fp8attn::capture;

Polynomial IndexSpace::addVariable(const Polynomial &extent) {
  if (extent == 1)
    return 0;
  variables.push_back({extent});
  return Polynomial::get(kFirstVariable + variables.size() - 1);
}

Polynomials IndexSpace::addVariables(ArrayRef<Polynomial> extents) {
  return llvm::map_to_vector<4>(
      extents, [&](const Polynomial &extent) { return addVariable(extent); });
}

Polynomial IndexSpace::resolve(const Polynomial &index) const {
  return index.substitute([&](Symbol symbol) {
    return isVariable(symbol) && get(symbol).split ? resolve(*get(symbol).split)
                                                   : Polynomial::get(symbol);
  });
}

Symbols IndexSpace::getVariables(const Polynomial &index) const {
  return llvm::filter_to_vector(resolve(index).getSymbols(), isVariable);
}

Polynomial IndexSpace::getExtent(ArrayRef<Symbol> digits) const {
  Polynomial extent = 1;
  for (Symbol digit : digits)
    extent = extent * getExtent(digit);
  return extent;
}

std::optional<IndexSpace::Number>
IndexSpace::getNumber(const Polynomial &index) const {
  Number number = {{}, resolve(index)};
  Symbols rest = getVariables(index);
  for (Polynomial stride = 1; !rest.empty();) {
    Symbol *digit = llvm::find_if(rest, [&](Symbol variable) {
      return number.offset.getCoefficient(variable) == stride;
    });
    if (digit == rest.end())
      return std::nullopt;
    number.digits.insert(number.digits.begin(), *digit);
    number.offset = number.offset - Polynomial::get(*digit) * stride;
    stride = stride * getExtent(*digit);
    rest.erase(digit);
  }
  return number;
}

Symbols IndexSpace::getDigits(ArrayRef<Polynomial> indices) const {
  Symbols digits;
  for (const Polynomial &index : indices)
    digits.append(getNumber(index)->digits);
  return digits;
}

std::optional<std::pair<Polynomial, Polynomial>>
IndexSpace::divide(const Polynomial &index, const Polynomial &divisor,
                   const Polynomial &bound) {
  if (!getVariables(divisor).empty() || divisor == 0)
    return std::nullopt;
  for (Symbol variable : getVariables(index)) {
    auto low = divisor.divideExactly(resolve(index).getCoefficient(variable));
    auto high = low ? getExtent(variable).divideExactly(*low) : std::nullopt;
    if (high && *low != 1 && *high != 1 && !get(variable).divisor) {
      Polynomial major = addVariable(*high), minor = addVariable(*low);
      variables[variable - kFirstVariable].split = major * *low + minor;
    }
  }
  Polynomial dividend = resolve(index);
  auto result = dividend.divide(divisor);
  if (isWithin(result.second, divisor))
    return result;

  std::optional<int64_t> block = divisor.getConstant();
  if (!block || *block < 0 || bound == 0)
    return std::nullopt;
  auto *known = llvm::find_if(variables, [&](const Variable &variable) {
    return variable.divisor == *block && variable.extent == bound &&
           resolve(variable.dividend) == dividend;
  });
  Polynomial quotient =
      Polynomial::get(kFirstVariable + (known - variables.begin()));
  if (known == variables.end())
    variables.push_back({bound, std::nullopt, dividend, *block});
  return std::pair(quotient, dividend - quotient * divisor);
}

std::optional<std::pair<Polynomial, int64_t>>
IndexSpace::getDivision(Symbol variable) const {
  if (int64_t divisor = get(variable).divisor)
    return std::pair(resolve(get(variable).dividend), divisor);
  return std::nullopt;
}

bool IndexSpace::dependsOn(const Polynomial &lhs, const Polynomial &rhs) const {
  Symbols wanted = getVariables(rhs);
  return llvm::any_of(getVariables(lhs), [&](Symbol variable) {
    return llvm::is_contained(wanted, variable) ||
           (get(variable).divisor && dependsOn(get(variable).dividend, rhs));
  });
}

bool IndexSpace::isNonNegative(const Polynomial &index) const {
  Polynomial least = resolve(index);
  for (Symbol variable : getVariables(least)) {
    Polynomial slope = least.getCoefficient(variable);
    if (!getVariables(slope).empty())
      return false;
    least = least - slope * Polynomial::get(variable);
    if (slope.isNonNegative())
      continue;
    if (!(0 - slope).isNonNegative())
      return false;
    least = least + slope * (getExtent(variable) - 1);
  }
  return least.isNonNegative();
}

Polynomial IndexSpace::linearize(ArrayRef<Polynomial> indices,
                                 ArrayRef<Polynomial> shape) {
  Polynomial position;
  for (auto [index, size] : llvm::zip_equal(indices, shape))
    position = position * size + index;
  return position;
}

std::optional<Polynomials>
IndexSpace::unreshape(ArrayRef<Polynomial> indices, ArrayRef<Polynomial> shape,
                      ArrayRef<Polynomial> sourceShape) {
  auto getWideAxes = [](ArrayRef<Polynomial> sizes) {
    return llvm::filter_to_vector(
        llvm::seq(sizes.size()), [&](size_t axis) { return sizes[axis] != 1; });
  };
  SmallVector<size_t> axes = getWideAxes(shape),
                      sourceAxes = getWideAxes(sourceShape);
  Polynomials result(sourceShape.size());

  // Axes that the reshape leaves alone need no proof about their range.
  ArrayRef<size_t> from = axes, to = sourceAxes;
  auto keep = [&](size_t axis, size_t sourceAxis) {
    if (shape[axis] != sourceShape[sourceAxis])
      return false;
    result[sourceAxis] = indices[axis];
    return true;
  };
  while (!from.empty() && !to.empty() && keep(from.front(), to.front()))
    from = from.drop_front(), to = to.drop_front();
  while (!from.empty() && !to.empty() && keep(from.back(), to.back()))
    from = from.drop_back(), to = to.drop_back();

  Polynomial position;
  for (size_t axis : from)
    position = position * shape[axis] + indices[axis];
  for (; to.size() > 1; to = to.drop_back()) {
    auto parts = divide(position, sourceShape[to.back()],
                        Polynomial::getProduct(sourceShape.slice(
                            to.front(), to.back() - to.front())));
    if (!parts)
      return std::nullopt;
    std::tie(position, result[to.back()]) = *parts;
  }
  if (!to.empty())
    result[to.front()] = position;
  return result;
}
