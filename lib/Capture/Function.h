//===- Function.h - The scalar functions that capture knows -----*- C++ -*-===//

#ifndef FP8ATTN_LIB_CAPTURE_FUNCTION_H
#define FP8ATTN_LIB_CAPTURE_FUNCTION_H

#include "mlir/IR/Builders.h"

namespace fp8attn::capture {

/// Each stands for the arith or math ops of its meaning, on any type. Integers
/// are signed, and comparisons are false for NaN.
enum class Function {
  Abs,
  Add,
  And,
  Bitcast,
  Cast,
  /// To a narrower float, rounding up.
  CastUp,
  Div,
  Equal,
  Exp,
  Floor,
  Less,
  LessEqual,
  Log,
  Max,
  Min,
  Mul,
  Neg,
  Not,
  Or,
  Select,
  Sqrt,
  Sub,
  Tanh
};

/// "less_equal", and so on.
llvm::StringRef getName(Function function);

/// Rounds to the nearest value of `type`.
double roundTo(mlir::Type type, double value);

/// The value before it is rounded, unless the function depends on the type.
std::optional<double> evaluate(Function function, llvm::ArrayRef<double> x);

mlir::TypedAttr getScalarAttr(mlir::Type type, double value);
mlir::Value buildScalar(mlir::ImplicitLocOpBuilder &b, Function function,
                        mlir::Type type, mlir::ValueRange x);

} // namespace fp8attn::capture

#endif // FP8ATTN_LIB_CAPTURE_FUNCTION_H
