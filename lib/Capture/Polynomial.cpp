//===- Polynomial.cpp - Sizes and indices as polynomials ------------------===//

#include "Polynomial.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/Support/MathExtras.h"

using namespace mlir;
using namespace fp8attn::capture;

void Polynomial::addTerm(const Monomial &monomial, int64_t coefficient) {
  int64_t &sum = terms[monomial];
  llvm::AddOverflow(sum, coefficient, sum);
  if (!sum)
    terms.erase(monomial);
}

Polynomial Polynomial::get(Symbol symbol) {
  Polynomial result;
  result.addTerm({symbol}, 1);
  return result;
}

Polynomial Polynomial::getProduct(ArrayRef<Polynomial> factors) {
  Polynomial result = 1;
  for (const Polynomial &factor : factors)
    result = result * factor;
  return result;
}

std::optional<int64_t> Polynomial::getConstant() const {
  if (terms.empty())
    return 0;
  const auto &[monomial, coefficient] = *terms.begin();
  return monomial.empty() ? std::optional(coefficient) : std::nullopt;
}

std::optional<Symbol> Polynomial::getSymbol() const {
  Symbols symbols = getSymbols();
  if (symbols.size() == 1 && *this == get(symbols[0]))
    return symbols[0];
  return std::nullopt;
}

Symbols Polynomial::getSymbols() const {
  Symbols symbols;
  for (const Monomial &monomial : llvm::make_first_range(terms))
    symbols.append(monomial);
  llvm::sort(symbols);
  symbols.erase(llvm::unique(symbols), symbols.end());
  return symbols;
}

Polynomial Polynomial::getCoefficient(Symbol symbol) const {
  return divide(get(symbol)).first;
}

bool Polynomial::isNonNegative() const {
  // Slices to the end are spelled with the largest integer, which no size
  // nears.
  auto constant = terms.find({});
  return (constant != terms.end() && constant->second >= int64_t(1) << 60) ||
         llvm::all_of(llvm::make_second_range(terms),
                      [](int64_t coefficient) { return coefficient > 0; });
}

std::pair<Polynomial, Polynomial>
Polynomial::divide(const Polynomial &divisor) const {
  if (divisor.terms.empty() || divisor.terms.begin()->second < 0)
    return {0, *this};
  const auto &[lead, leadCoefficient] = *divisor.terms.begin();
  Polynomial quotient, remainder, rest = *this;
  while (!rest.terms.empty()) {
    auto [monomial, coefficient] = *rest.terms.begin();
    Monomial others;
    std::set_difference(monomial.begin(), monomial.end(), lead.begin(),
                        lead.end(), std::back_inserter(others),
                        std::greater<>());
    int64_t times = llvm::divideFloorSigned(coefficient, leadCoefficient);
    if (times && others.size() + lead.size() == monomial.size() &&
        (monomial.empty() || coefficient % leadCoefficient == 0)) {
      Polynomial term;
      term.addTerm(others, times);
      quotient = quotient + term;
      rest = rest - term * divisor;
    } else {
      remainder.addTerm(monomial, coefficient);
      rest.terms.erase(rest.terms.begin());
    }
  }
  return {quotient, remainder};
}

std::optional<Polynomial>
Polynomial::divideExactly(const Polynomial &divisor) const {
  auto [quotient, remainder] = divide(divisor);
  return remainder == 0 ? std::optional(quotient) : std::nullopt;
}

Polynomial
Polynomial::substitute(function_ref<Polynomial(Symbol)> getValue) const {
  Polynomial result;
  for (const auto &[monomial, coefficient] : terms) {
    Polynomial term = coefficient;
    for (Symbol symbol : monomial)
      term = term * getValue(symbol);
    result = result + term;
  }
  return result;
}

namespace fp8attn::capture {

Polynomial operator+(Polynomial lhs, const Polynomial &rhs) {
  for (const auto &[monomial, coefficient] : rhs.terms)
    lhs.addTerm(monomial, coefficient);
  return lhs;
}

Polynomial operator-(const Polynomial &lhs, const Polynomial &rhs) {
  return lhs + rhs * -1;
}

Polynomial operator*(const Polynomial &lhs, const Polynomial &rhs) {
  Polynomial result;
  for (const auto &[left, x] : lhs.terms) {
    for (const auto &[right, y] : rhs.terms) {
      Polynomial::Monomial monomial;
      std::merge(left.begin(), left.end(), right.begin(), right.end(),
                 std::back_inserter(monomial), std::greater<>());
      int64_t product = 0;
      llvm::MulOverflow(x, y, product);
      result.addTerm(monomial, product);
    }
  }
  return result;
}

} // namespace fp8attn::capture
