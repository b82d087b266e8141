//===- ScalarBuilder.h - One thread's integers and vectors ------*- C++ -*-===//

#ifndef FP8ATTN_DIALECT_TILE_IR_SCALARBUILDER_H
#define FP8ATTN_DIALECT_TILE_IR_SCALARBUILDER_H

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"

namespace fp8attn::tile {

/// Builds the code of one thread, at the location of `op`. Integers are i32.
class ScalarBuilder : public mlir::ImplicitLocOpBuilder {
public:
  ScalarBuilder(mlir::Operation *op, mlir::OpBuilder &rewriter)
      : ImplicitLocOpBuilder(op->getLoc(), rewriter) {}

  mlir::Value constant(int64_t value) {
    return mlir::arith::ConstantIntOp::create(*this, value, 32);
  }
  llvm::SmallVector<mlir::Value> split(mlir::Value vector) {
    return llvm::to_vector_of<mlir::Value>(
        mlir::vector::ToElementsOp::create(*this, vector).getResults());
  }
  mlir::Value join(mlir::ValueRange elements) {
    auto type =
        mlir::VectorType::get(std::ssize(elements), elements.front().getType());
    return mlir::vector::FromElementsOp::create(*this, type, elements);
  }
};

} // namespace fp8attn::tile

#endif // FP8ATTN_DIALECT_TILE_IR_SCALARBUILDER_H
