//===- DecodePlan.h - Sizes and choices of paged attention ------*- C++ -*-===//

#ifndef FP8ATTN_LIB_CONVERSION_ATTNTOTILE_DECODEPLAN_H
#define FP8ATTN_LIB_CONVERSION_ATTNTOTILE_DECODEPLAN_H

#include "fp8attn/Dialect/Attn/IR/Attn.h"
#include "fp8attn/Dialect/Tile/IR/Tile.h"
#include "fp8attn/Target/Targets.h"

namespace fp8attn {

/// What fits in a multiprocessor's registers and shared memory. It follows from
/// the op's static sizes, never from its lengths.
struct DecodePlan {
  /// MLA's latent, and the part of it that is V.
  static constexpr int64_t kMaxKeyChannels = 576, kMaxValueChannels = 512;
  /// A copy fills whole groups of rows of a swizzled slot.
  static constexpr int64_t kPageMultiple = 8;

  /// Some channels of a cache, which have a ring of their own.
  struct Section {
    /// The count is padded to whole steps of a product.
    int64_t first, channels;
    tile::RingType ring;
  };

  /// For each thread of a role.
  struct Registers {
    int32_t loader, scorer, summer;
  };

  DecodePlan(attn::FusedOp op, const Target &target);

  /// The rows of a tile of queries that can be in use: 8, 16, 32 or 64.
  int64_t rows;
  /// The keys of a tile, and those of one copy, which lie in one page.
  int64_t keys, boxKeys;
  /// Whether V is the first channels of K, and so needs no copy of its own.
  bool valuesAreKeys;
  /// In the order of their use. Those of V are those of K, or else one.
  llvm::SmallVector<Section, 2> keySections, valueSections;
  /// Whether one block surely has all the queries of a KV head, so that L2 need
  /// not keep what it has read.
  bool readsOnce;
  /// Whether the loader asks L2 for each tile while the one before it loads.
  bool prefetches;

  /// The warpgroups that sum V, and the pieces of 64 channels that each takes
  /// of a section.
  int32_t groups, pieces;
  /// The blocks that share a multiprocessor: 1 or 2.
  int32_t residents;
  Registers registers;
  /// Whether a summer has room to load weights and V before it needs them.
  bool loadsAhead;

  tile::RingType codeRing, weightRing;
};

} // namespace fp8attn

#endif // FP8ATTN_LIB_CONVERSION_ATTNTOTILE_DECODEPLAN_H
