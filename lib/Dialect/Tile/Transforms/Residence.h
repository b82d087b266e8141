//===- Residence.h - Sums that can stay in tensor memory --------*- C++ -*-===//

#ifndef FP8ATTN_LIB_DIALECT_TILE_TRANSFORMS_RESIDENCE_H
#define FP8ATTN_LIB_DIALECT_TILE_TRANSFORMS_RESIDENCE_H

#include "fp8attn/Dialect/Tile/IR/Tile.h"

#include "llvm/ADT/SetVector.h"

namespace fp8attn::tile {

/// The products that share one accumulator, and the values that it holds in
/// turn: their results, and what carries those through loops and branches to
/// the next `init`.
struct Residence {
  /// Puts each product, which must have exactly one wait, in a residence.
  static std::vector<Residence> findAll(mlir::Region &role);

  llvm::SetVector<mlir::Operation *> products;
  llvm::SetVector<mlir::Value> values;
  /// The uses that put a value in the accumulator, unless it is there already.
  llvm::SetVector<mlir::OpOperand *> edges;
  /// The uses that need a value in registers.
  llvm::SmallVector<mlir::OpOperand *> reads;
  /// Otherwise it has one product, whose result moves to registers at once.
  bool isChain = false;
};

WaitOp getWait(MmaOp product);

} // namespace fp8attn::tile

#endif // FP8ATTN_LIB_DIALECT_TILE_TRANSFORMS_RESIDENCE_H
