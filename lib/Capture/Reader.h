//===- Reader.h - From upstream ops to elements -----------------*- C++ -*-===//

#ifndef FP8ATTN_LIB_CAPTURE_READER_H
#define FP8ATTN_LIB_CAPTURE_READER_H

#include "Element.h"

#include "mlir/Dialect/Linalg/IR/Linalg.h"

namespace fp8attn::capture {

/// Follows an element of a tensor back through the ops of one block, as far as
/// a reduction or an op that it does not know.
class Reader {
public:
  Reader(Elements &elements, Block &block) : e(elements), block(block) {}

  Expr read(Value tensor, ArrayRef<Polynomial> indices);

private:
  /// One execution of the region of a linalg op or a `tensor.generate`.
  struct Iteration {
    Iteration(Operation *op = nullptr, Polynomials loops = {})
        : op(op), loops(std::move(loops)) {}

    Operation *op;
    Polynomials loops;
    DenseMap<Value, Expr> scalars;
  };

  Expr readResult(OpResult tensor, ArrayRef<Polynomial> indices);
  Expr readStructured(linalg::LinalgOp op, OpResult tensor,
                      ArrayRef<Polynomial> indices);
  Expr readSoftmax(linalg::SoftmaxOp op, ArrayRef<Polynomial> indices);
  Expr readConcat(ValueRange pieces, unsigned axis,
                  ArrayRef<Polynomial> indices);
  Expr readInsertion(Operation *op, ArrayRef<Polynomial> indices);
  Expr readDequantize(Operation *op, ArrayRef<Polynomial> indices);
  Expr readOperand(OpOperand &operand, const Iteration &iteration);
  Expr readScalar(Value scalar, Iteration &iteration);
  Expr readElementwise(Operation *op, ArrayRef<Expr> x);
  Expr readComparison(Operation *op, Expr lhs, Expr rhs);
  std::optional<Polynomial> evaluate(AffineExpr expr,
                                     ArrayRef<Polynomial> loops,
                                     const Polynomial &bound);

  Elements &e;
  Block &block;
  std::map<std::pair<void *, Polynomials>, Expr> known;
  unsigned depth = 0;
};

} // namespace fp8attn::capture

#endif // FP8ATTN_LIB_CAPTURE_READER_H
