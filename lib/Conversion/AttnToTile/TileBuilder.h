//===- TileBuilder.h - Arithmetic on scalars and register tiles -*- C++ -*-===//

#ifndef FP8ATTN_LIB_CONVERSION_ATTNTOTILE_TILEBUILDER_H
#define FP8ATTN_LIB_CONVERSION_ATTNTOTILE_TILEBUILDER_H

#include "fp8attn/Dialect/Tile/IR/Tile.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"

namespace fp8attn {

using Values = llvm::SmallVector<mlir::Value>;

/// A value, or a literal that takes the element type of the values beside it.
struct Operand {
  template <typename T>
    requires std::is_convertible_v<T, mlir::Value>
  Operand(T value) : value(value) {}
  template <typename T>
    requires std::is_arithmetic_v<T>
  Operand(T literal) : literal(static_cast<double>(literal)) {}

  mlir::Value value;
  double literal = 0;
};

/// Builds formulas. Operands are broadcast to the largest tile among them, and
/// integers are signed.
class TileBuilder : public mlir::ImplicitLocOpBuilder {
  using Value = mlir::Value;

public:
  using ImplicitLocOpBuilder::ImplicitLocOpBuilder;

  Value constant(mlir::Type type, double value);
  Value i32(int64_t value) { return constant(getI32Type(), value); }
  Value index(int64_t value) { return constant(getIndexType(), value); }

  Value add(Operand lhs, Operand rhs);
  Value sub(Operand lhs, Operand rhs);
  Value mul(Operand lhs, Operand rhs);
  Value fma(Operand lhs, Operand rhs, Operand addend);
  /// NaN wins.
  Value max(Operand lhs, Operand rhs);
  Value min(Operand lhs, Operand rhs);
  Value clamp(Operand value, Operand low, Operand high);
  Value abs(Value value);
  /// To within an ulp or two, for normal numbers.
  Value reciprocal(Value value);

  /// For integers that are not negative.
  Value div(Operand lhs, Operand rhs);
  Value ceilDiv(Operand lhs, Operand rhs);
  Value rem(Operand lhs, Operand rhs);

  Value bitAnd(Operand lhs, Operand rhs);
  Value bitOr(Operand lhs, Operand rhs);
  Value shiftLeft(Operand lhs, Operand rhs);
  Value shiftRight(Operand lhs, Operand rhs);

  /// False if an operand is NaN.
  Value less(Operand lhs, Operand rhs);
  Value atMost(Operand lhs, Operand rhs);
  Value equal(Operand lhs, Operand rhs);
  Value negate(Value condition);
  Value select(Value condition, Operand ifTrue, Operand ifFalse);

  /// Changes the element type. Integers are not negative; FP8 saturates.
  Value convert(Value value, mlir::Type element);
  Value bitcast(Value value, mlir::Type element);

  /// Broadcasts to the shape and layout of `tile`, if that is a tile.
  Value broadcast(Value value, mlir::Type tile);
  /// Broadcasts all operands to one shape and layout.
  Values unify(llvm::ArrayRef<Operand> operands);
  /// Floats give f32.
  Value reduce(mlir::vector::CombiningKind kind, Value tile,
               tile::Coordinate shape);
  Value permute(Value tile, unsigned axis, llvm::ArrayRef<int64_t> bits);
  Value slice(Value tile, int64_t column, int64_t columns);
  /// The coordinates of `tile` along `axis`, as one column or one row.
  Value iota(mlir::RankedTensorType tile, unsigned axis);

  Value getBlockId();
  /// The size of a memref's axis, as an i32.
  Value getSize(Value memref, unsigned axis);
  /// Reads at i32 indices: a tile if one of them is a tile, else a scalar.
  Value gather(Value memref, mlir::ValueRange indices);
  void scatter(Value value, Value mask, Value memref, mlir::ValueRange indices,
               bool maximum = false);

  /// On the host: a map whose boxes fill the first `rows` rows of `slot`.
  Value getTensorMap(Value memref, tile::SlotType slot, int64_t rows);
  /// Two roles: a warp that loads, and warpgroups, which get their number.
  void buildRoles(int32_t loaderRegisters, llvm::function_ref<void()> loader,
                  int32_t groups, int32_t groupRegisters,
                  llvm::function_ref<void(Value)> group);

  using Branch = llvm::function_ref<Values()>;
  Values buildIf(Value condition, Branch thenBranch, Branch elseBranch);
  void buildIf(Value condition, llvm::function_ref<void()> body);
  Values buildFor(Value begin, Value end, Value step, mlir::ValueRange initial,
                  llvm::function_ref<Values(Value, mlir::ValueRange)> body);
  Values buildWhile(mlir::ValueRange initial,
                    llvm::function_ref<Value(mlir::ValueRange)> condition,
                    llvm::function_ref<Values(mlir::ValueRange)> body);

private:
  template <typename IntegerOp, typename FloatOp = IntegerOp>
  Value apply(Operand lhs, Operand rhs);
  Value compare(mlir::arith::CmpIPredicate integer,
                mlir::arith::CmpFPredicate real, Operand lhs, Operand rhs);
};

inline mlir::RankedTensorType getTileType(mlir::Value tile) {
  return llvm::cast<mlir::RankedTensorType>(tile.getType());
}

} // namespace fp8attn

#endif // FP8ATTN_LIB_CONVERSION_ATTNTOTILE_TILEBUILDER_H
