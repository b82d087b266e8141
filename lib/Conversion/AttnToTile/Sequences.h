//===- Sequences.h - Where each sequence's tokens lie -----------*- C++ -*-===//

#ifndef FP8ATTN_LIB_CONVERSION_ATTNTOTILE_SEQUENCES_H
#define FP8ATTN_LIB_CONVERSION_ATTNTOTILE_SEQUENCES_H

#include "Host.h"

namespace fp8attn {

/// Division by a number that the host knows, as one multiplication.
class Divisor {
public:
  Divisor() = default;
  /// `divisor` is an index below 2^31.
  Divisor(Host &host, mlir::Value divisor);

  mlir::Value get() const { return divisor; }
  /// The quotient and the remainder of an i32 that is not negative.
  std::pair<mlir::Value, mlir::Value> divide(TileBuilder &b,
                                             mlir::Value dividend) const;

private:
  mlir::Value divisor, inverse;
};

/// One sequence of a batch, in i32 values of a kernel.
struct Sequence {
  /// The batch entry that holds it.
  mlir::Value batch;
  /// Its first token there, its tokens in use, and its tokens with padding.
  mlir::Value start, length, extent;
  /// Its place in a ragged batch; null in a dense one.
  mlir::Value number;

  /// The index of its first block of `block` tokens. In a ragged batch, blocks
  /// start anew with each sequence.
  mlir::Value getFirstBlock(TileBuilder &b, int64_t block) const;
};

/// Where a tile of a [batch, heads, sequence, channels] tensor starts.
struct TileOrigin {
  Sequence sequence;
  mlir::Value head;
  /// Counted from the sequence's start.
  mlir::Value token;
  /// Null for 0.
  mlir::Value channel;
  /// Whether the token is known to be in the sequence.
  bool isInside = false;

  /// A column that tells which rows of a tile are tokens in use.
  mlir::Value getRowsInUse(TileBuilder &b, mlir::RankedTensorType tile) const;
  mlir::Value getChannel(TileBuilder &b) const {
    return channel ? channel : b.i32(0);
  }
  /// The indices of the first element in the tensor.
  Values getIndices(TileBuilder &b) const;
  /// The same after `attn.pack`; the tile must be one of its tiles.
  Values getPackedIndices(TileBuilder &b) const;
};

/// The sequences of a tensor: dense, padded to `lengths`, or ragged.
///
/// The tokens before and after a ragged batch's sequences count as two more,
/// numbered -1 and n, that are all padding.
class Sequences {
public:
  /// Sums of a few positions must fit in an i32.
  static constexpr int64_t kMaxTokens = int64_t(1) << 29;

  /// `lengths` and `offsets` are tensors, or null.
  Sequences(Host &host, mlir::Value tensor, mlir::Value lengths,
            mlir::Value offsets)
      : Sequences(host, host.getSizes(tensor), lengths, offsets) {}
  Sequences(Host &host, const Values &sizes, mlir::Value lengths,
            mlir::Value offsets);

  bool isRagged() const { return bool(offsets); }
  /// Whether a sequence may have tokens that are not in use.
  bool hasPadding() const { return lengths || offsets; }

  /// On the host: the tiles of `rows` tokens in one batch entry and head. A few
  /// of a ragged batch's are empty.
  mlir::Value countTiles(Host &host, int64_t rows) const;
  /// The number of the ragged sequence that has a tile; null in a dense batch.
  mlir::Value findSequence(TileBuilder &b, mlir::Value tile,
                           int64_t rows) const;
  /// `number` saves the search, if `findSequence` has already given it.
  TileOrigin locate(TileBuilder &b, mlir::Value batch, mlir::Value head,
                    mlir::Value tile, int64_t rows,
                    mlir::Value number = nullptr) const;
  /// The sequence here that goes with one of another tensor.
  Sequence getPartner(TileBuilder &b, const Sequence &other) const;

private:
  Sequence getDense(TileBuilder &b, mlir::Value batch) const;
  Sequence getRagged(TileBuilder &b, mlir::Value number) const;
  mlir::Value getStart(TileBuilder &b, mlir::Value number) const;
  mlir::Value getFirstTile(TileBuilder &b, mlir::Value number,
                           int64_t rows) const;

  mlir::Value lengths, offsets;
  /// The sequence axis's size, as an index and as an i32.
  mlir::Value size, tokens;
  /// The number of ragged sequences, likewise.
  mlir::Value count, last;
};

} // namespace fp8attn

#endif // FP8ATTN_LIB_CONVERSION_ATTNTOTILE_SEQUENCES_H
