//===- Scales.h - Scale tensors, and the arithmetic of quantizers -*- C++ -*-=//
//
// A tile here has tokens for rows and channels for columns. Its scales are f32:
// a smaller tile that broadcasts over it, or a scalar.
//
//===----------------------------------------------------------------------===//

#ifndef FP8ATTN_LIB_CONVERSION_ATTNTOTILE_SCALES_H
#define FP8ATTN_LIB_CONVERSION_ATTNTOTILE_SCALES_H

#include "Sequences.h"

#include "fp8attn/Dialect/Attn/IR/Attn.h"
#include "fp8attn/Dialect/Attn/IR/Packing.h"
#include "fp8attn/Dialect/Attn/IR/Swizzle.h"

namespace fp8attn {

/// A scale tensor in global memory. Swizzling only changes its indices.
class ScaleBuffer {
public:
  /// The result of `attn.unswizzle_scales` is read from that op's operand.
  ScaleBuffer(Host &host, mlir::Value tensor, attn::BlocksAttr blocks);
  /// The scales that `op` takes, in the place of its result.
  ScaleBuffer(Host &host, attn::SwizzleScalesOp op);

  attn::BlocksAttr getBlocks() const { return blocks; }

  /// The scales of a tile of type `tile`.
  mlir::Value load(TileBuilder &b, const TileOrigin &origin,
                   mlir::RankedTensorType tile) const;
  /// The scales of rows that each have a head and a token of their own, and one
  /// scale for all channels. The batch is dense.
  mlir::Value loadRows(TileBuilder &b, mlir::Value batch, mlir::Value heads,
                       mlir::Value tokens) const;
  /// With `maximum`, each entry keeps the largest value that any tile gives it.
  void store(TileBuilder &b, const TileOrigin &origin,
             mlir::RankedTensorType tile, mlir::Value scales,
             bool maximum = false) const;
  /// Zeroes the padding among the swizzled scales of the `number`th 128 tokens.
  void clearPadding(TileBuilder &b, mlir::Value batch, mlir::Value head,
                    mlir::Value number, mlir::RankedTensorType tile) const;

private:
  /// Sizes and indices are those of the plain scales, until `locate`.
  mlir::Value getSize(TileBuilder &b, unsigned axis) const;
  Values locate(TileBuilder &b, const Values &indices) const;
  Values getIndices(TileBuilder &b, const TileOrigin &origin,
                    mlir::RankedTensorType tile) const;

  mlir::Value memref;
  attn::BlocksAttr blocks;
  std::optional<attn::Swizzle> swizzle;
  Values plainSizes;
};

/// The ops that swizzle the result of `op`. Its tiles write their results too.
inline auto getSwizzles(mlir::Operation *op) {
  return llvm::map_range(
      llvm::make_filter_range(op->getUsers(),
                              llvm::IsaPred<attn::SwizzleScalesOp>),
      llvm::CastTo<attn::SwizzleScalesOp>);
}

/// Checks the operands of a swizzle or its inverse, and records the sizes of
/// its result.
void inferSwizzleSizes(Host &host, attn::SwizzleScalesOp op);
void inferSwizzleSizes(Host &host, attn::UnswizzleScalesOp op);

/// The sizes of the scale tensor for data of these sizes. `offsets` is a
/// tensor, or null.
Values getScaleSizes(Host &host, mlir::ValueRange sizes,
                     attn::BlocksAttr blocks, mlir::Value offsets);

/// Whether no block reaches beyond a tile of `rows` whole tokens.
bool fitsInTile(attn::BlocksAttr blocks, int64_t rows);

/// How many pieces of a tile, along each axis, have one scale throughout.
tile::Coordinate countPieces(attn::BlocksAttr blocks,
                             mlir::RankedTensorType tile);
/// The first token of each piece, counted from the sequence's start.
mlir::Value getPieceTokens(TileBuilder &b, const TileOrigin &origin,
                           attn::BlocksAttr blocks,
                           mlir::RankedTensorType tile);

/// Writes a tile of one scale to all of `memref`, serially.
void fillScales(TileBuilder &b, mlir::Value memref, mlir::Value scale);

/// The op that computes `op`'s scale from the same blocks of its input, if any.
attn::ComputeScaleOp getOwnScale(attn::QuantizeOp op);

/// NaN for each infinity. 16-bit values stay packed.
mlir::Value poisonInfinities(TileBuilder &b, mlir::Value tile);

/// Reduces to `shape`, ignoring NaN; 0 where there is nothing else.
mlir::Value buildLargest(TileBuilder &b, mlir::Value magnitudes,
                         tile::Coordinate shape);
/// The largest finite magnitude of each block, or of its part in this tile.
mlir::Value buildAmax(TileBuilder &b, mlir::Value tile,
                      attn::BlocksAttr blocks);
mlir::Value buildScale(TileBuilder &b, mlir::Value amax, mlir::Type fp8,
                       attn::Rounding rounding);
/// What `op` makes of `tile`.
mlir::Value buildQuantize(TileBuilder &b, attn::QuantizeOp op, mlir::Value tile,
                          mlir::Value scales);
/// `tile / scales`, rounded to `fp8`, saturating.
mlir::Value buildSaturatingQuantize(TileBuilder &b, mlir::Value tile,
                                    mlir::Value scales, mlir::Type fp8);

} // namespace fp8attn

#endif // FP8ATTN_LIB_CONVERSION_ATTNTOTILE_SCALES_H
