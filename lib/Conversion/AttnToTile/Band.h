//===- Band.h - The keys that a tile of queries keeps -----------*- C++ -*-===//

#ifndef FP8ATTN_LIB_CONVERSION_ATTNTOTILE_BAND_H
#define FP8ATTN_LIB_CONVERSION_ATTNTOTILE_BAND_H

#include "Sequences.h"

#include "fp8attn/Dialect/Attn/IR/Attn.h"

namespace fp8attn {

/// The band of one sequence, cut to its keys. Tokens count from the start of
/// the sequence.
class Band {
public:
  /// `attr` may be null.
  Band(TileBuilder &b, attn::BandAttr attr, const Sequence &queries,
       const Sequence &keys);

  /// The queries that each key is kept by: the same band, with the two sides in
  /// each other's place.
  Band transpose(TileBuilder &b) const;

  /// The key that a query, or each of a tile of them, is aligned with.
  mlir::Value getPosition(TileBuilder &b, mlir::Value query) const {
    return b.add(query, offset);
  }

  /// The range of key tiles in which `rows` queries from `query` keep a key.
  std::pair<mlir::Value, mlir::Value> getTiles(TileBuilder &b,
                                               mlir::Value query, int64_t rows,
                                               int64_t keysPerTile) const;

  /// Sets the scores outside the band to `fill`. A tile in the interior only
  /// pays for a branch.
  mlir::Value mask(TileBuilder &b, mlir::Value scores, mlir::Value query,
                   mlir::Value key, double fill = -INFINITY) const;

private:
  /// A query keeps the keys from its begin up to its end.
  mlir::Value getBegin(TileBuilder &b, mlir::Value query) const;
  mlir::Value getEnd(TileBuilder &b, mlir::Value query) const;

  std::optional<int64_t> left, right;
  mlir::Value offset, queryCount, keyCount;
};

} // namespace fp8attn

#endif // FP8ATTN_LIB_CONVERSION_ATTNTOTILE_BAND_H
