//===- Schedule.h - Steps that every schedule takes -------------*- C++ -*-===//

#ifndef FP8ATTN_LIB_CONVERSION_ATTNTOTILE_SCHEDULE_H
#define FP8ATTN_LIB_CONVERSION_ATTNTOTILE_SCHEDULE_H

#include "Host.h"

#include "fp8attn/Dialect/Attn/IR/Packing.h"

#include "mlir/Dialect/Utils/IndexingUtils.h"

namespace fp8attn {

/// What a block may have, on every target.
constexpr int64_t kSharedMemoryBytes = 227 * 1024;

/// `b` must be outside the roles.
inline tile::RingOp declareRing(TileBuilder &b, tile::RingType type) {
  return tile::RingOp::create(b, type, nullptr, nullptr, nullptr);
}

/// Waits for a ring's next slot.
inline mlir::Value acquire(TileBuilder &b, mlir::Value ring) {
  return tile::AcquireOp::create(b, ring).getResult(0);
}

/// A map of `tensor` whose boxes fill the first `rows` rows of `slot`.
inline mlir::Value mapRows(Host &host, mlir::Value tensor, tile::SlotType slot,
                           int64_t rows) {
  return host.builder().getTensorMap(host.getRows(tensor, Host::kRowAlignment),
                                     slot, rows);
}

/// Puts a tile's columns in the order that `attn.pack` gives the keys.
inline mlir::Value orderAsPackedKeys(TileBuilder &b, mlir::Value tile) {
  return b.permute(tile, 1,
                   mlir::invertPermutationVector(
                       llvm::to_vector_of<int64_t>(attn::kPackedKeyBits)));
}

} // namespace fp8attn

#endif // FP8ATTN_LIB_CONVERSION_ATTNTOTILE_SCHEDULE_H
