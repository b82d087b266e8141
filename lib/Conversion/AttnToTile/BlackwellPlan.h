//===- BlackwellPlan.h - Sizes and choices of the sm_100a forward -*- C++ -*-=//

#ifndef FP8ATTN_LIB_CONVERSION_ATTNTOTILE_BLACKWELLPLAN_H
#define FP8ATTN_LIB_CONVERSION_ATTNTOTILE_BLACKWELLPLAN_H

#include "fp8attn/Dialect/Attn/IR/Attn.h"
#include "fp8attn/Dialect/Tile/IR/Tile.h"

namespace fp8attn {

/// What fits in a multiprocessor's tensor memory, shared memory and registers.
/// It follows from the op's head sizes and scales, never from its lengths.
struct BlackwellPlan {
  /// The queries of a tile, and the most channels of one product with V.
  static constexpr int64_t kTileRows = tile::kTensorLanes, kPieceChannels = 128;
  /// The narrowest product, which sums P against ones.
  static constexpr int64_t kSumColumns = 16;

  explicit BlackwellPlan(attn::FusedOp op);

  int64_t getRows() const { return tiles * kTileRows; }
  int64_t getNumPieces() const {
    return llvm::divideCeil(channels, kPieceChannels);
  }

  /// The query tiles that take turns, each with a softmax warpgroup.
  int32_t tiles;
  /// The registers per thread of each warpgroup.
  int32_t softmaxRegisters, correctionRegisters, issuerRegisters;
  /// The correction rescales this many columns of the totals at a time.
  int64_t rescaledColumns;

  /// The channels of Q and K, and those of V, padded to whole steps.
  int64_t depth, channels;
  /// Which products apply MX scales.
  bool scalesScores, scalesValues;

  /// In shared memory. A slot of `tops` has each row's largest logit in a tile.
  tile::RingType queries, keys, values, tops;
  /// A scale for each key of a tile; null unless K has many.
  tile::RingType scaleRows;
  /// In tensor memory, with a slot for each query tile. The sums of the last
  /// key tile's codes follow the totals' channels.
  tile::RingType scores, probabilities, totals;
  /// The query tiles take turns in this many buffers of scores.
  int32_t scoreBuffers;
};

} // namespace fp8attn

#endif // FP8ATTN_LIB_CONVERSION_ATTNTOTILE_BLACKWELLPLAN_H
