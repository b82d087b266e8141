//===- Element.h - One element of a tensor, as an expression ----*- C++ -*-===//

#ifndef FP8ATTN_LIB_CAPTURE_ELEMENT_H
#define FP8ATTN_LIB_CAPTURE_ELEMENT_H

#include "Function.h"
#include "IndexSpace.h"
#include "Sizes.h"

#include <deque>

namespace fp8attn::capture {

/// A place where the graph holds an element.
struct Access {
  Value tensor;
  Polynomials indices;
  /// The same element behind the view that defines `tensor`, if one does.
  const Access *inner;
};

struct Element;
using Expr = const Element *;

/// What a tensor holds at symbolic indices. Views leave no trace in it but
/// their accesses, so a matcher sees the same expression in every layout.
struct Element {
  enum class Kind {
    /// Nothing is known of how it is computed.
    Opaque,
    Constant,
    /// An integer, of any type that holds it exactly.
    Index,
    Apply,
    /// `function` over `getPart(i)`, for all `i` below `extents`.
    Reduce,
    /// One of `getPart({n})`, where `n` is below `extents[0]` and follows from
    /// `index`.
    Concat
  };

  bool is(Function wanted) const {
    return kind == Kind::Apply && function == wanted;
  }
  bool reduces(Function wanted) const {
    return kind == Kind::Reduce && function == wanted;
  }
  std::optional<double> getConstant() const {
    return kind == Kind::Constant ? std::optional(constant) : std::nullopt;
  }
  /// The access behind all views; null if there is none.
  const Access *getInnermost() const;

  Kind kind;
  Type type;
  Function function = {};
  SmallVector<Expr, 2> operands;
  double constant = 0;
  Polynomial index;
  Polynomials extents;
  std::function<Expr(ArrayRef<Polynomial>)> getPart;

  /// The outermost access.
  const Access *access = nullptr;
  /// What all accesses of one element have in common.
  Expr identity = nullptr;
  /// The tensor that was being read when the element was met, for messages.
  Value source;
  /// The variables that it changes with, some of which may be split by now.
  Symbols variables;
  /// Whether views and elementwise ops can make a tensor of it.
  bool isComputable = false;
};

/// Owns elements, and keeps them in a normal form: constants are folded,
/// integer arithmetic on indices is a polynomial, and whatever has two values
/// is a `Select` of constants.
class Elements {
public:
  Elements(MLIRContext *context, Sizes &sizes) : types(context), sizes(sizes) {}

  Expr getOpaque(Type type, Symbols variables = {});
  Expr getConstant(Type type, double value);
  Expr getBool(bool value) { return getConstant(types.getI1Type(), value); }
  Expr getIndex(Type type, const Polynomial &index);
  /// Of the last operand's type, or i1 for a comparison.
  Expr apply(Function function, ArrayRef<Expr> operands);
  Expr apply(Function function, ArrayRef<Expr> operands, Type type);
  Expr cast(Expr element, Type type) {
    return apply(Function::Cast, element, type);
  }
  /// Whether `margin` is at least zero.
  Expr getNonNegative(const Polynomial &margin);
  /// The inverse of `getNonNegative`.
  static std::optional<Polynomial> getMargin(Expr condition);
  Expr add(Element element);
  Expr withAccess(Expr element, Value tensor, ArrayRef<Polynomial> indices);

  /// Replaces each part for which `replace` is not null, and simplifies.
  Expr rewrite(Expr element, function_ref<Expr(Expr)> replace);
  /// Visits each part once, operands first.
  static void walk(Expr element, function_ref<void(Expr)> visit);
  static bool contains(Expr element, function_ref<bool(Expr)> isWanted);

  bool areSame(Expr lhs, Expr rhs) const;
  Symbols getVariables(Expr element) const;
  Symbols getVariables(const Access &access) const;
  bool dependsOn(Expr element, const Polynomial &index) const;
  /// Whether slices, reshapes and transposes can line up the access's digits.
  bool isView(const Access &access) const;

  Builder types;
  Sizes &sizes;
  IndexSpace space;
  /// The `source` of new elements.
  Value current;

private:
  Expr simplify(Function function, ArrayRef<Expr> x, Type type);
  Expr simplifyIndices(Function function, ArrayRef<Expr> x, Type type);
  Expr simplifyChoice(Function function, ArrayRef<Expr> x, Type type);
  Expr simplifySelect(ArrayRef<Expr> x);

  std::deque<Element> elements;
  std::deque<Access> accesses;
};

/// A float of 16 bits or more. Casts among these are no quantizers.
bool isWideFloat(Type type);
bool isWideCast(Expr element);
Expr skipWideCasts(Expr element);

} // namespace fp8attn::capture

#endif // FP8ATTN_LIB_CAPTURE_ELEMENT_H
