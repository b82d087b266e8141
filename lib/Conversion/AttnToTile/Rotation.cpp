//===- Rotation.cpp - attn.rotate on one tile -----------------------------===//

#include "Rotation.h"

using namespace mlir;
using namespace fp8attn;

/// Turns each pair (x, y) of columns that differ in `bit` into (x + y, x - y).
/// The difference is the sum less 2y, so only the sum passes between threads.
static Value buildButterfly(TileBuilder &b, Value tile, int64_t bit) {
  auto swap = llvm::to_vector(llvm::seq(bit + 1));
  std::swap(swap.front(), swap.back());
  Value pairs = b.permute(tile, 1, swap);
  RankedTensorType type = getTileType(pairs);
  Value sums = b.reduce(vector::CombiningKind::ADD, pairs,
                        {type.getDimSize(0), type.getDimSize(1) / 2});
  Value isFirst = b.equal(b.bitAnd(b.iota(type, 1), 1), 0);
  return b.permute(b.select(isFirst, sums, b.fma(pairs, -2, sums)), 1, swap);
}

Value fp8attn::buildRotation(TileBuilder &b, attn::RotateOp op, Value tile) {
  int64_t group = op.getGroupSize();
  tile = b.mul(b.convert(tile, b.getF32Type()), 1 / std::sqrt(group));
  for (int64_t bit : llvm::seq<int64_t>(llvm::Log2_64(group)))
    tile = buildButterfly(b, tile, bit);
  return b.convert(tile, op.getType().getElementType());
}
