//===- Softmax.h - The online softmax, on register tiles --------*- C++ -*-===//
//
// Each key tile is normalised by its own row maxima, so its probabilities use
// all of E4M3's range whatever came before. Its product with V then joins f32
// totals, weighted by how far its maxima lie from a per-row reference. See
// docs/numerics.md.
//
//===----------------------------------------------------------------------===//

#ifndef FP8ATTN_LIB_CONVERSION_ATTNTOTILE_SOFTMAX_H
#define FP8ATTN_LIB_CONVERSION_ATTNTOTILE_SOFTMAX_H

#include "TileBuilder.h"

#include "fp8attn/Dialect/Attn/IR/Attn.h"

namespace fp8attn {

/// Reorders the columns so that each thread's are neighbours (`threadsFirst`
/// false), or so that the first columns are one from each thread.
mlir::Value sortColumnsByThread(TileBuilder &b, mlir::Value tile,
                                bool threadsFirst);
int64_t getThreadsPerRow(mlir::Type tile);

/// `value` without its fraction bits.
mlir::Value roundDownToPowerOfTwo(TileBuilder &b, mlir::Value value);

/// A tile of logits as a product, which saves a multiplication for each.
struct Logits {
  mlir::Value scores;
  /// Positive; a scalar, or one for each row.
  mlir::Value factor;
};

/// E4M3 queries as `queries * unit`, where each row's magnitudes sum to between
/// 64 and 128. Then no score with E4M3 keys can overflow f16.
struct BoundedQueries {
  mlir::Value queries, unit;
};
BoundedQueries boundQueries(TileBuilder &b, mlir::Value queries);

/// One key tile's share of the softmax: `codes * weight`.
struct Probabilities {
  /// E4M3 values.
  mlir::Value getCodes(TileBuilder &b) const;

  /// The codes, one in each i16. Packing them is left until their registers are
  /// free, since copying them there would serialise the MMAs.
  mlir::Value wideCodes;
  /// One for each row.
  mlir::Value weight;
};

/// The codes that `Softmax::encode` gives, where the rest of the softmax is
/// done elsewhere. `announce` gets each row's largest logit as soon as it is
/// known. Only rows that are `inUse` decide how their warp encodes, so that the
/// next sequence's queries change no bit.
mlir::Value encodeAlone(TileBuilder &b, Logits logits, mlir::Value inUse,
                        attn::Exponential exponential,
                        llvm::function_ref<void(mlir::Value)> announce);

/// What is known of some rows after some of their key tiles.
struct Softmax {
  /// `columns` gives the channels of each piece of the output.
  static Softmax getEmpty(TileBuilder &b, mlir::RankedTensorType scores,
                          llvm::ArrayRef<int64_t> columns, bool tracksMaximum);

  /// For carrying the state through loops and branches.
  Values flatten() const;
  Softmax with(mlir::ValueRange flattened) const;

  /// Starts a key tile. This may move the reference, which rescales the totals
  /// and `pendingWeight`, the weight of a tile that has yet to be added.
  /// A warp encodes all its rows alike; only those `inUse` have a say in how.
  Probabilities encode(TileBuilder &b, Logits logits, mlir::Value isFirst,
                       attn::Exponential exponential,
                       mlir::Value *pendingWeight = nullptr,
                       mlir::Value inUse = nullptr);

  /// Moves the reference up to `top`, if that is higher. Returns the factor by
  /// which this shrinks the sum and the totals.
  mlir::Value raiseReference(TileBuilder &b, mlir::Value top);

  /// Adds `weight * product` to a piece of the output.
  void addValues(TileBuilder &b, unsigned piece, mlir::Value product,
                 mlir::Value weight);
  /// Adds the codes' row sums, which every column of `sums` holds.
  void addSums(TileBuilder &b, mlir::Value sums, mlir::Value weight);

  /// As if `offset` had been added to each logit of a row.
  void shift(TileBuilder &b, mlir::Value offset);

  struct Normalization {
    /// Turns the totals into the output.
    mlir::Value factor;
    mlir::Value lse;
  };
  /// `sink` is a logit that only joins the denominator, or null.
  Normalization finish(TileBuilder &b, mlir::Value sink) const;

  /// The logit that has weight 1, for each row.
  mlir::Value reference;
  /// The weighted sum of the codes, once for each thread of a row.
  mlir::Value sum;
  /// The weighted sums of the codes times V.
  Values totals;
  /// The largest logit of each row; null unless tracked.
  mlir::Value maximum;
};

} // namespace fp8attn

#endif // FP8ATTN_LIB_CONVERSION_ATTNTOTILE_SOFTMAX_H
