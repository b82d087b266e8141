//===- ScoreFunction.h - A score region, on register tiles ------*- C++ -*-===//

#ifndef FP8ATTN_LIB_CONVERSION_ATTNTOTILE_SCOREFUNCTION_H
#define FP8ATTN_LIB_CONVERSION_ATTNTOTILE_SCOREFUNCTION_H

#include "Band.h"
#include "Softmax.h"

namespace fp8attn {

/// The elements of a mask or a score input for a tile of scores. `corner` has
/// the batch entry, the head, the first query and the first key.
mlir::Value loadAtScores(TileBuilder &b, mlir::Value memref, Values corner,
                         mlir::RankedTensorType scores);

/// The score region of an attention, for one tile of scores.
class ScoreFunction {
  using Value = mlir::Value;

public:
  /// Starts to load the inputs that are the same for all keys. The others would
  /// take too many registers this early. `body` may stand in for the region.
  ScoreFunction(TileBuilder &b, Host &host, attn::AttentionOpInterface op,
                const TileOrigin &queries, Value firstKey,
                mlir::RankedTensorType scores, mlir::Block *body = nullptr);

  /// The same function, for `columns` of the keys from `column`.
  ScoreFunction slice(TileBuilder &b, int64_t column, int64_t columns) const;
  Logits apply(TileBuilder &b, const Band &band, Logits logits) const;

private:
  mlir::Block *body;
  mlir::RankedTensorType type;
  Values corner;
  /// Each input's memref, or its elements once they are loaded.
  Values inputs;
};

} // namespace fp8attn

#endif // FP8ATTN_LIB_CONVERSION_ATTNTOTILE_SCOREFUNCTION_H
