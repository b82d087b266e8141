//===- IndexSpace.h - Which axis is which, through views --------*- C++ -*-===//

#ifndef FP8ATTN_LIB_CAPTURE_INDEXSPACE_H
#define FP8ATTN_LIB_CAPTURE_INDEXSPACE_H

#include "Polynomial.h"

namespace fp8attn::capture {

/// The index variables of one attention. An index is a mixed-radix number whose
/// digits are variables, so a reshape only regroups digits, and splits one in
/// two where it must: a head becomes a KV head and a place in its group.
class IndexSpace {
public:
  /// An index made of whole digits, the major one first, plus an offset.
  struct Number {
    Symbols digits;
    Polynomial offset;
  };

  static bool isVariable(Symbol symbol) { return symbol >= kFirstVariable; }

  /// A new index in [0, extent).
  Polynomial addVariable(const Polynomial &extent);
  Polynomials addVariables(ArrayRef<Polynomial> extents);
  /// In terms of the variables that have not been split.
  Polynomial resolve(const Polynomial &index) const;
  Symbols getVariables(const Polynomial &index) const;
  Polynomial getExtent(Symbol variable) const { return get(variable).extent; }
  Polynomial getExtent(ArrayRef<Symbol> digits) const;
  /// Nothing if the digits leave gaps, or overlap.
  std::optional<Number> getNumber(const Polynomial &index) const;
  /// The digits of indices that are known to be numbers.
  Symbols getDigits(ArrayRef<Polynomial> indices) const;

  /// The quotient, which is below `bound`, and the remainder.
  std::optional<std::pair<Polynomial, Polynomial>>
  divide(const Polynomial &index, const Polynomial &divisor,
         const Polynomial &bound);
  /// Where no split gives a quotient, as when the last block of an axis is
  /// short, it is a variable of its own. Then this is its dividend and divisor.
  std::optional<std::pair<Polynomial, int64_t>>
  getDivision(Symbol variable) const;

  /// Whether `lhs` changes with a variable of `rhs`.
  bool dependsOn(const Polynomial &lhs, const Polynomial &rhs) const;
  /// Whether that is evident for all values of the variables.
  bool isNonNegative(const Polynomial &index) const;
  bool isWithin(const Polynomial &index, const Polynomial &extent) const {
    return isNonNegative(index) && isNonNegative(extent - 1 - index);
  }

  /// The indices that an element had before a row-major reshape.
  std::optional<Polynomials> unreshape(ArrayRef<Polynomial> indices,
                                       ArrayRef<Polynomial> shape,
                                       ArrayRef<Polynomial> sourceShape);
  static Polynomial linearize(ArrayRef<Polynomial> indices,
                              ArrayRef<Polynomial> shape);

private:
  static constexpr Symbol kFirstVariable = 1 << 30;

  struct Variable {
    Polynomial extent;
    std::optional<Polynomial> split;
    Polynomial dividend;
    int64_t divisor = 0;
  };
  const Variable &get(Symbol symbol) const {
    return variables[symbol - kFirstVariable];
  }

  SmallVector<Variable, 0> variables;
};

} // namespace fp8attn::capture

#endif // FP8ATTN_LIB_CAPTURE_INDEXSPACE_H
