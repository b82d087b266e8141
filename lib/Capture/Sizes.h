//===- Sizes.h - The symbolic sizes of a block's tensors --------*- C++ -*-===//

#ifndef FP8ATTN_LIB_CAPTURE_SIZES_H
#define FP8ATTN_LIB_CAPTURE_SIZES_H

#include "Polynomial.h"

#include "mlir/Dialect/Linalg/IR/Linalg.h"

namespace fp8attn::capture {

/// `size == 1 ? 0 : index`, which is how torch-mlir reads along an axis that
/// might broadcast. Capture takes it that a dynamic size never does.
struct GuardedIndex {
  static std::optional<GuardedIndex> match(Value value);

  Value size;
  linalg::IndexOp index;
};

/// Gives each size and each integer of a block as a polynomial in the fewest
/// symbols. Sizes that an op needs to agree are taken to be equal.
class Sizes {
public:
  /// A symbol is an axis of a tensor or, without one, an integer.
  struct Origin {
    Value value;
    std::optional<unsigned> axis;
  };

  explicit Sizes(Block &block);

  /// Of a ranked tensor.
  Polynomials getShape(Value tensor);
  Polynomial getInteger(OpFoldResult integer);
  Polynomials getIntegers(ArrayRef<OpFoldResult> integers);
  const Origin &getOrigin(Symbol symbol) const { return origins[symbol]; }

private:
  Polynomial addSymbol(Value value, std::optional<unsigned> axis);
  Polynomial resolve(const Polynomial &size) const;
  void equate(const Polynomial &lhs, const Polynomial &rhs);
  void equateLoops(linalg::LinalgOp op);
  std::optional<Polynomials> inferShape(OpResult tensor);
  std::optional<Polynomial> inferInteger(Operation *op);
  std::optional<bool> decide(Value condition);

  SmallVector<Origin> origins;
  DenseMap<Symbol, Polynomial> bindings;
  DenseMap<Value, Polynomials> shapes;
  DenseMap<Value, Polynomial> integers;
};

} // namespace fp8attn::capture

#endif // FP8ATTN_LIB_CAPTURE_SIZES_H
