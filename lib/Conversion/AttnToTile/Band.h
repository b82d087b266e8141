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
  /// `attr` may be null. With `rowsPerToken`, a query here is one of that many
  /// neighbouring rows that share a token.
  Band(TileBuilder &b, attn::BandAttr attr, const Sequence &queries,
       const Sequence &keys, mlir::Value rowsPerToken = nullptr);

  /// The queries that each key is kept by: the same band, with the two sides in
  /// each other's place.
  Band transpose(TileBuilder &b) const;

  /// The key that a query, or each of a tile of them, is aligned with.
  mlir::Value getPosition(TileBuilder &b, mlir::Value query) const {
    return b.add(rowsPerToken ? b.div(query, rowsPerToken) : query, offset);
  }

  /// The range of keys that `rows` queries from `query` keep; it ends at 0 if
  /// there are none.
  std::pair<mlir::Value, mlir::Value> getKeys(TileBuilder &b, mlir::Value query,
                                              int64_t rows) const;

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
  mlir::Value offset, queryCount, keyCount, rowsPerToken;
};

} // namespace fp8attn

#endif // FP8ATTN_LIB_CONVERSION_ATTNTOTILE_BAND_H
