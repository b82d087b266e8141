//===- DecodePlan.h - Sizes and choices of paged attention ------*- C++ -*-===//

#ifndef FP8ATTN_LIB_CONVERSION_ATTNTOTILE_DECODEPLAN_H
#define FP8ATTN_LIB_CONVERSION_ATTNTOTILE_DECODEPLAN_H

#include "fp8attn/Dialect/Attn/IR/Attn.h"
#include "fp8attn/Dialect/Tile/IR/Tile.h"

namespace fp8attn {

/// What fits in a multiprocessor's registers and shared memory. It follows from
/// the op's static sizes, never from its lengths.
struct DecodePlan {
  /// MLA's latent, and the part of it that is V.
  static constexpr int64_t kMaxKeyChannels = 576, kMaxValueChannels = 512;
  /// A copy fills whole groups of rows of a swizzled slot.
  static constexpr int64_t kPageMultiple = 8;

  explicit DecodePlan(attn::FusedOp op);

  /// The rows of a tile of queries that can be in use: 8, 16, 32 or 64.
  int64_t rows;
  /// The keys of a tile, and those of one copy, which lie in one page.
  int64_t keys, boxKeys;
  /// The channels of Q and K, padded to whole steps of a product.
  int64_t depth;
  /// Whether V is the first channels of K, and so needs no copy of its own.
  bool valuesAreKeys;

  /// The warpgroups that sum V, and the pieces of 64 channels that each takes.
  int32_t groups, pieces;
  int32_t loaderRegisters, scorerRegisters, summerRegisters;

  tile::SlotType queries;
  /// `valueRing` is null if the values are keys.
  tile::RingType keyRing, valueRing, codeRing, weightRing;
};

} // namespace fp8attn

#endif // FP8ATTN_LIB_CONVERSION_ATTNTOTILE_DECODEPLAN_H
