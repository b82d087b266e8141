//===- Feed.h - A quantizer that runs beside its attention ------*- C++ -*-===//

#ifndef FP8ATTN_LIB_CONVERSION_ATTNTOTILE_FEED_H
#define FP8ATTN_LIB_CONVERSION_ATTNTOTILE_FEED_H

#include "QuantizeKernel.h"
#include "Sequences.h"

#include "fp8attn/Dialect/Attn/IR/Attn.h"

namespace fp8attn {

/// Quantizing is bound by memory and attention is not, so they share the card.
/// The feed's blocks fill some multiprocessors, go through the heads in
/// attention's order, and raise a flag for each tile. Attention starts on the
/// others, and waits for a head's flags instead of for the launch.
///
/// Attention cannot start before every block of the feed has, and the feed
/// waits for nothing, so this cannot deadlock however the blocks are scheduled.
class Feed {
  using Value = mlir::Value;

public:
  /// Whether each head of `op` needs only its own tiles of these jobs.
  static bool canRun(llvm::ArrayRef<Job> jobs, attn::FusedOp op);

  /// Launches the jobs. They also clear `counter`.
  Feed(Host &host, llvm::ArrayRef<Job> jobs, attn::FusedOp op, Value counter);

  /// At the start of attention, in place of waiting for the previous launch.
  void awaitStart(TileBuilder &b) const;
  /// In one warp of attention: waits for all that goes with a head of K and V.
  void await(TileBuilder &b, Value batch, Value keyHead) const;

private:
  /// The tiles of one job among those that go with a head of K.
  struct Share {
    const Job &job;
    Sequences sequences;
    Divisor tiles;
    Value heads, begin, end, isEmpty;
  };

  int64_t getTeams() const;
  void launchMeans(Value heads) const;
  void launch(mlir::Location loc, Value blocks, Value counter) const;

  Value runsBeside(TileBuilder &b) const;
  void buildStart(TileBuilder &b, Value first, Value stride,
                  Value counter) const;
  /// Builds `body` for each job, under the condition that `tile` is one of its.
  void
  locate(TileBuilder &b, Value tile,
         llvm::function_ref<void(const Job &, const TileOrigin &)> body) const;
  void buildTile(TileBuilder &b, Value tile, Value next) const;

  Host &host;
  JobShape shape;
  llvm::SmallVector<Share, 3> shares;
  /// 1 if the call is large enough to share the card, else 0.
  Value isBeside;
  Value flags, flagsPerHead, numTiles;
  Divisor keyHeads, tilesPerHead;
};

} // namespace fp8attn

#endif // FP8ATTN_LIB_CONVERSION_ATTNTOTILE_FEED_H
