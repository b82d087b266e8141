//===- KeyMean.h - attn.key_mean and attn.center on one tile ----*- C++ -*-===//
//
// A mean is one f32 row of a tile's channels, and 0 past the head size.
//
//===----------------------------------------------------------------------===//

#ifndef FP8ATTN_LIB_CONVERSION_ATTNTOTILE_KEYMEAN_H
#define FP8ATTN_LIB_CONVERSION_ATTNTOTILE_KEYMEAN_H

#include "Scales.h"

namespace fp8attn {

/// The samples of the tile's sequence and head in the memref `keys`, which is
/// not empty.
mlir::Value loadKeySamples(TileBuilder &b, const TileOrigin &origin,
                           mlir::RankedTensorType tile, mlir::Value keys);
/// Every tile derives the same bits, which saves a launch.
mlir::Value buildKeyMean(TileBuilder &b, const TileOrigin &origin,
                         mlir::Value samples);

mlir::Value loadKeyMean(TileBuilder &b, const TileOrigin &origin,
                        mlir::RankedTensorType tile, mlir::Value memref);
/// Only a sequence's first tile writes.
void storeKeyMean(TileBuilder &b, const TileOrigin &origin, mlir::Value mean,
                  mlir::Value memref);

mlir::Value buildCenter(TileBuilder &b, const TileOrigin &origin,
                        mlir::Value keys, mlir::Value mean);
/// `buildAmax` of `buildCenter`, without holding the tile in f32. The blocks
/// must take all of its rows, and the mean must be `attn.key_mean`'s, which is
/// too small to make a finite key overflow.
mlir::Value buildCenteredAmax(TileBuilder &b, const TileOrigin &origin,
                              mlir::Value keys, mlir::Value mean,
                              attn::BlocksAttr blocks);

} // namespace fp8attn

#endif // FP8ATTN_LIB_CONVERSION_ATTNTOTILE_KEYMEAN_H
