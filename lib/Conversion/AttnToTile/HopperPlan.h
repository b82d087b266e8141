//===- HopperPlan.h - Sizes and choices of the sm_90a forward ---*- C++ -*-===//

#ifndef FP8ATTN_LIB_CONVERSION_ATTNTOTILE_HOPPERPLAN_H
#define FP8ATTN_LIB_CONVERSION_ATTNTOTILE_HOPPERPLAN_H

#include "fp8attn/Dialect/Attn/IR/Attn.h"
#include "fp8attn/Dialect/Tile/IR/Tile.h"

namespace fp8attn {

/// What fits in a multiprocessor's registers and shared memory. It follows from
/// the op's head sizes and clauses, never from its lengths.
struct HopperPlan {
  /// V^T gets this many rows of ones, so that the tensor cores also sum P.
  static constexpr int64_t kSumRows = 8;

  /// Whether shared memory has room for Q in 16 bits.
  static bool canQuantizeQueries(attn::FusedOp op);

  /// `querySource` is the tensor that the kernel reads Q from.
  HopperPlan(attn::FusedOp op, mlir::Value querySource, bool promotes);

  int64_t getRows() const { return groups * tile::kMmaRows; }

  /// The warpgroups that compute, and each role's registers per thread.
  int32_t groups, groupRegisters, loaderRegisters;

  /// The channels of Q and K, padded to whole steps of a product.
  int64_t depth;
  /// V's channels go in equal pieces, each with a slot and a product of its
  /// own, since only so much fits in registers beside the totals.
  int64_t pieces, pieceChannels;
  /// A product with MX scales takes this many keys at a time, which
  /// leaves registers for the scales.
  int64_t scaledKeys;
  /// Whether a warpgroup has both products under way at once.
  bool overlaps;
  /// Whether the scores are f16. An f32 accumulator takes most of the register
  /// file's bandwidth from the softmax that runs beside its product.
  bool hasHalfScores;

  /// Whether Q passes through registers before its first product.
  bool preparesQueries;
  /// Where it goes then; null if it can stay there.
  tile::SlotType preparedQueries;
  tile::RingType queries, keys, values;
};

} // namespace fp8attn

#endif // FP8ATTN_LIB_CONVERSION_ATTNTOTILE_HOPPERPLAN_H
