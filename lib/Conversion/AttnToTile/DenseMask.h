//===- DenseMask.h - The tiles that a boolean mask keeps --------*- C++ -*-===//

#ifndef FP8ATTN_LIB_CONVERSION_ATTNTOTILE_DENSEMASK_H
#define FP8ATTN_LIB_CONVERSION_ATTNTOTILE_DENSEMASK_H

#include "Sequences.h"

namespace fp8attn {

/// A mask, digested by two launches ahead of the attention kernel. The first
/// finds whether each tile is empty, partial or full, and packs the partial
/// ones into bits. The second lists the key tiles of each query tile that are
/// not empty. Both work in the mask's own shape, so heads and batch entries
/// that share a mask share the work.
///
/// All lists lie in one array, and a *position* is an index into it.
class DenseMask {
  using Value = mlir::Value;

public:
  /// `keyCount` is an index. A query tile has `rows` rows. The launches also
  /// zero the i32 memref `counter`.
  DenseMask(Host &host, mlir::Location loc, Value tensor, Value keyCount,
            int64_t rows, Value counter);

  /// The positions of a query tile's key tiles from `begin` up to `end`.
  std::pair<Value, Value> getPositions(TileBuilder &b, Value batch, Value head,
                                       Value queryTile, Value begin,
                                       Value end) const;
  Value getKeyTile(TileBuilder &b, Value position) const;

  /// What a tile of scores keeps.
  struct Bits {
    Value isPartial;
    /// A word for each row and thread, if the tile is partial.
    Value words;

    /// Sets the other scores to minus infinity. A full tile only pays for a
    /// branch.
    Value apply(TileBuilder &b, Value scores) const;
  };
  Bits load(TileBuilder &b, Value position, Value firstQuery,
            mlir::RankedTensorType scores) const;

private:
  void classify(TileBuilder &b, Value cell, mlir::ValueRange corner) const;
  void pack(TileBuilder &b, Value cell, mlir::ValueRange corner) const;
  void list(TileBuilder &b) const;

  Value mask;
  int64_t rows;
  /// These count the mask's own heads and query tiles.
  Divisor heads, queryTiles;
  /// An i32. Each list has a *cell* for each key tile, and one for its end.
  Value keyTiles;
  /// For each cell: its tile's kind and bits, and the position of the first
  /// tile from there on that is not empty.
  Value kinds, words, positions;
  /// For each position: its key tile, and its cell if that is partial, else -1.
  Value entries;
};

} // namespace fp8attn

#endif // FP8ATTN_LIB_CONVERSION_ATTNTOTILE_DENSEMASK_H
