//===- Polynomial.h - Sizes and indices as polynomials ----------*- C++ -*-===//

#ifndef FP8ATTN_LIB_CAPTURE_POLYNOMIAL_H
#define FP8ATTN_LIB_CAPTURE_POLYNOMIAL_H

#include "mlir/Support/LLVM.h"
#include "llvm/ADT/STLFunctionalExtras.h"
#include "llvm/ADT/SmallVector.h"

#include <map>
#include <optional>

namespace fp8attn::capture {

using namespace mlir;

/// An unknown integer: a dynamic size, or an index.
using Symbol = unsigned;
using Symbols = SmallVector<Symbol>;

/// Affine expressions cannot say that a stride is `batch * 64`, or cancel it.
class Polynomial {
public:
  /// Its symbols descend.
  using Monomial = SmallVector<Symbol, 2>;
  struct GreaterMonomial {
    bool operator()(const Monomial &lhs, const Monomial &rhs) const {
      return lhs.size() != rhs.size() ? lhs.size() > rhs.size() : rhs < lhs;
    }
  };
  using Terms = std::map<Monomial, int64_t, GreaterMonomial>;

  Polynomial(int64_t constant = 0) { addTerm({}, constant); }
  static Polynomial get(Symbol symbol);
  static Polynomial getProduct(ArrayRef<Polynomial> factors);

  const Terms &getTerms() const { return terms; }
  std::optional<int64_t> getConstant() const;
  /// The symbol, if that is all there is.
  std::optional<Symbol> getSymbol() const;
  /// Ascending.
  Symbols getSymbols() const;
  /// The terms that have `symbol`, divided by it.
  Polynomial getCoefficient(Symbol symbol) const;
  /// Whether that is evident, given that no symbol is negative.
  bool isNonNegative() const;

  /// The quotient, and the terms that do not divide.
  std::pair<Polynomial, Polynomial> divide(const Polynomial &divisor) const;
  std::optional<Polynomial> divideExactly(const Polynomial &divisor) const;
  Polynomial substitute(function_ref<Polynomial(Symbol)> getValue) const;

  friend Polynomial operator+(Polynomial lhs, const Polynomial &rhs);
  friend Polynomial operator-(const Polynomial &lhs, const Polynomial &rhs);
  friend Polynomial operator*(const Polynomial &lhs, const Polynomial &rhs);
  friend bool operator==(const Polynomial &lhs, const Polynomial &rhs) {
    return lhs.terms == rhs.terms;
  }
  friend bool operator<(const Polynomial &lhs, const Polynomial &rhs) {
    return lhs.terms < rhs.terms;
  }

private:
  void addTerm(const Monomial &monomial, int64_t coefficient);

  Terms terms;
};

using Polynomials = SmallVector<Polynomial, 4>;

} // namespace fp8attn::capture

#endif // FP8ATTN_LIB_CAPTURE_POLYNOMIAL_H
