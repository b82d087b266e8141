//===- Attention.h - The target-independent steps of attn.fused -*- C++ -*-===//

#ifndef FP8ATTN_LIB_CONVERSION_ATTNTOTILE_ATTENTION_H
#define FP8ATTN_LIB_CONVERSION_ATTNTOTILE_ATTENTION_H

#include "DenseMask.h"
#include "Feed.h"
#include "Scales.h"
#include "ScoreFunction.h"
#include "WorkOrder.h"

namespace fp8attn {

/// A tile of queries and the key tiles that it needs.
struct Work {
  TileOrigin queries;
  Sequence keys;
  mlir::Value keyHead;
  Band band;
  /// The key tiles have the positions from `begin` up to `end`; there may be
  /// none. Without a dense mask, a tile's position is its number.
  mlir::Value begin, end;
  const DenseMask *mask;
  /// V's scale, if there is one for all its keys and channels; else null.
  mlir::Value valueScale;

  /// The work of some of the queries, which may need fewer key tiles.
  Work takeRows(TileBuilder &b, mlir::Value first, int64_t rows) const;
  TileOrigin getKeys(TileBuilder &b, mlir::Value position) const;
  /// The start of the sequence, for what all key tiles have in common.
  TileOrigin getAllKeys(TileBuilder &b) const;
};

/// A row's logits are `factor * scores + offset`.
struct QueryTerms {
  mlir::Value factor;
  /// What K's mean adds; null if nothing depends on that.
  mlir::Value offset;
};

/// Keeps the factor of the logits positive when scales underflow, so that it
/// turns a masked score into minus infinity rather than NaN.
constexpr double kSmallestFactor = 0x1p-100;

/// A negative scale would turn a row's maximum into its minimum.
mlir::Value poisonNegative(TileBuilder &b, mlir::Value scales);

/// Checks K's sizes against Q's, and those of the operands of the clauses.
void requireClauseSizes(Host &host, attn::AttentionOpInterface op);
/// The query heads that share a head of K and V, as an index.
mlir::Value getGroupSize(Host &host, attn::AttentionOpInterface op);
/// A counter for `WorkOrder`. Unless this `clears` it, a launch must.
mlir::Value allocateCounter(Host &host, bool clears);

/// Whether an operand's scales vary along the axis that its product sums.
bool hasMXScales(attn::FusedOp op, attn::Role role);

/// Whether K's other scales take too many registers to be loaded early.
bool hasManyKeyScales(attn::FusedOp op);

/// Whether a result depends on `key_mean`. The softmax alone does not, since
/// the mean moves all logits of a row alike.
bool observesKeyMean(attn::FusedOp op);

/// What the logits of one key tile need besides Q K^T.
struct KeyTile {
  mlir::Value firstKey;
  /// K's scales; null if the query factor has them, or if they are many.
  mlir::Value scales;
  std::optional<DenseMask::Bits> bits;
  std::optional<ScoreFunction> function;
  /// Whether K's scales are many, and the scores do not have them yet.
  bool lacksScales = false;
};

/// Addressing, scales, masks and results of one `attn.fused`. A schedule calls
/// these steps around its products.
class Attention {
  using Value = mlir::Value;

public:
  /// Checks the operands, and records the sizes of the results.
  static void inferSizes(Host &host, attn::FusedOp op);

  /// A block takes `rows` queries at a time. See `Feed` for the jobs.
  Attention(Host &host, attn::FusedOp op, int64_t rows,
            llvm::ArrayRef<Job> feedJobs = {});

  /// Launches the kernel, and what must follow it. See `Host::launch`.
  void launch(int64_t threads, Host::KernelPart body,
              Host::KernelPart setup) const;

  Value getNumBlocks() const { return order.getNumBlocks(); }
  void forEachWork(TileBuilder &b,
                   llvm::function_ref<void(const Work &)> body) const;

  /// The softmax scale times Q's scales, and K's if it is the same for all
  /// keys.
  Value getQueryFactor(TileBuilder &b, const Work &work, Value queryScales,
                       mlir::RankedTensorType scores) const;
  /// K's scales for a tile of scores; null if they are applied elsewhere.
  Value loadKeyScales(TileBuilder &b, const TileOrigin &keys,
                      mlir::RankedTensorType scores) const;
  /// V's scale for a key tile; 1 if it is the same for all of them.
  Value loadValueScale(TileBuilder &b, const Work &work, Value position,
                       mlir::RankedTensorType scores) const;

  /// The logits of quantized queries with K's mean.
  Value getMeanLogits(TileBuilder &b, const Work &work, Value queries,
                      Value queryScales) const;

  /// The MX scales of Q times those of K, for the block from `channel`.
  Value loadScoreBlockScales(TileBuilder &b, const TileOrigin &queries,
                             const TileOrigin &keys, Value channel,
                             mlir::RankedTensorType scores) const;
  /// V's MX scales for one block of keys, with the channels in packed order.
  Value loadValueBlockScales(TileBuilder &b, const TileOrigin &block,
                             mlir::RankedTensorType totals) const;

  /// Starts loads that `getLogits` needs, so call it while Q K^T is under way.
  KeyTile loadKeyTile(TileBuilder &b, const Work &work, Value position,
                      mlir::RankedTensorType scores) const;
  /// Applies the scales, the score region and the masks to Q K^T.
  Logits getLogits(TileBuilder &b, const Work &work, const KeyTile &tile,
                   Value scores, QueryTerms terms) const;

  /// The totals' columns are V's channels, in packed order if V is packed.
  void storeResults(TileBuilder &b, const Work &work, Softmax softmax,
                    QueryTerms terms) const;

  /// The same in steps, for totals that do not fit in registers. This stores
  /// the results that a row has one of, and gives the factor for `storeOutput`.
  Value storeRowResults(TileBuilder &b, const Work &work, Softmax softmax,
                        QueryTerms terms) const;
  Value unpackChannels(TileBuilder &b, Value total) const;
  /// Stores the channels from `channel` on.
  void storeOutput(TileBuilder &b, const Work &work, Value total, Value factor,
                   Value channel) const;

private:
  ScaleBuffer getScales(attn::Role role) const;

  Logits transformScores(TileBuilder &b, const Work &work, const KeyTile &tile,
                         Logits logits, Value offset, int64_t column) const;
  Value padRows(TileBuilder &b, const TileOrigin &origin, Value value,
                double padding) const;

  Host &host;
  mutable attn::FusedOp op;
  int64_t rows;
  Sequences queries, keys;
  Divisor groupSize;
  Value counter;
  WorkOrder order;
  std::optional<DenseMask> mask;
  std::optional<Feed> feed;
  /// The largest logit of each row, if the op returns that of each head.
  Value rowMaxima;
};

} // namespace fp8attn

#endif // FP8ATTN_LIB_CONVERSION_ATTNTOTILE_ATTENTION_H
