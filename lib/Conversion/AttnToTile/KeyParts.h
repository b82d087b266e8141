//===- KeyParts.h - Which block takes which keys of a cache -----*- C++ -*-===//

#ifndef FP8ATTN_LIB_CONVERSION_ATTNTOTILE_KEYPARTS_H
#define FP8ATTN_LIB_CONVERSION_ATTNTOTILE_KEYPARTS_H

#include "Band.h"
#include "DecodePlan.h"

namespace fp8attn {

/// Some keys of one sequence, in i32 values of a kernel.
struct KeyPart {
  Values flatten() const { return {batch, begin, end, tag}; }
  static KeyPart from(mlir::ValueRange x) { return {x[0], x[1], x[2], x[3]}; }

  /// Whether the sequence has no other part.
  mlir::Value isWhole(TileBuilder &b) const { return b.less(tag, 0); }
  mlir::Value isFirst(TileBuilder &b) const {
    return b.equal(b.bitAnd(tag, 1), 1);
  }
  /// Its batch entry in the op's results, unless it is whole.
  mlir::Value getEntry(TileBuilder &b) const { return b.shiftRight(tag, 1); }

  mlir::Value batch;
  /// The keys from `begin` up to `end`. Both are 0 if there are none.
  mlir::Value begin, end;
  mlir::Value tag;
};

/// The queries of a block: up to 64 rows, where the query heads of one KV head
/// take turns, token by token.
struct QueryRows {
  /// The head and the token of each of a tile of rows.
  std::pair<mlir::Value, mlir::Value> locate(TileBuilder &b,
                                             mlir::Value rows) const;

  mlir::Value keyHead, first, rowsPerToken;
};

/// Divides the work of a paged `attn.fused`, on the device.
///
/// A team has one block for each `QueryRows`, so its blocks read the same pages
/// at the same time. The key tiles of all sequences lie end to end, and each
/// team takes an equal stretch. A sequence is cut where a stretch ends; for
/// batch invariance it is instead cut by its own length, and each part goes to
/// the stretch in which it starts.
class KeyParts {
  using Value = mlir::Value;

public:
  KeyParts(Host &host, attn::FusedOp op, const DecodePlan &plan);

  /// On the host: the grid, and the batch size of the op's results if they are
  /// parts.
  Value getNumBlocks() const { return numBlocks; }
  Value getNumEntries() const { return numEntries; }

  QueryRows getRows(TileBuilder &b) const;
  /// `batch` may be a tile.
  Sequence getQueries(TileBuilder &b, Value batch) const;
  Band getBand(TileBuilder &b, Value batch) const;

  /// Builds a warp's loop over this block's parts, and writes the spans of
  /// `attn.split_keys`.
  void forEach(TileBuilder &b,
               llvm::function_ref<void(const KeyPart &)> body) const;

private:
  /// The stretch of a team, in steps of `2 ** -stepBits` tile.
  struct Stretch {
    Value begin, length;
  };
  /// The first tile that a sequence's queries keep, and how many there are, but
  /// at least one.
  std::pair<Value, Value> getTiles(TileBuilder &b, Value batch) const;
  /// In tiles, for a row of sequences from `begin` on, and 0 from `end` on.
  Value getCosts(TileBuilder &b, mlir::RankedTensorType row, Value begin,
                 Value end) const;
  Value sumCosts(TileBuilder &b, Value costs) const;
  Value sumCosts(TileBuilder &b, Value begin, Value end) const;
  /// The sequence at a position, and where it starts.
  Values find(TileBuilder &b, Value position) const;
  /// Returns where the next sequence starts.
  Value visit(TileBuilder &b, Value batch, Value start, const Stretch &stretch,
              llvm::function_ref<void(const KeyPart &)> body) const;

  mutable attn::FusedOp op;
  const DecodePlan &plan;
  Sequences queries, keys;
  Value spans, numBlocks, numEntries;
  Value batches, stepBits, rowsPerToken, mostParts;
  Divisor teams, keyHeads, teamSize;
};

/// A row that has a column for each thread of a warp, `repeats` times over.
mlir::RankedTensorType getLaneRow(TileBuilder &b, int64_t repeats = 1);

} // namespace fp8attn

#endif // FP8ATTN_LIB_CONVERSION_ATTNTOTILE_KEYPARTS_H
