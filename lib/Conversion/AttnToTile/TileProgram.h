//===- TileProgram.h - Quantizer ops, evaluated on one tile -----*- C++ -*-===//

#ifndef FP8ATTN_LIB_CONVERSION_ATTNTOTILE_TILEPROGRAM_H
#define FP8ATTN_LIB_CONVERSION_ATTNTOTILE_TILEPROGRAM_H

#include "Scales.h"

namespace fp8attn {

/// A thread moves this many neighbouring channels at a time.
constexpr int64_t kChannelRun = 8;
constexpr int64_t kMaxChannels = 256;

/// Ops that work tile by tile on their first operand: the quantizer ops of
/// `attn`, float casts and copies.
bool isTileOp(mlir::Operation *op);

/// The blocks of a tile op, or null if it has none.
attn::BlocksAttr getBlocks(mlir::Operation *op);

/// The tokens in use of a tile op's first operand.
attn::SequenceBounds getBounds(mlir::Operation *op);

/// Whether a tile op gives scales or a mean, rather than a value per element.
bool isSummary(mlir::Operation *op);

/// Checks a tile op's operands, and records the sizes of its result.
void inferSizes(Host &host, mlir::Operation *op);

/// The sizes that `attn.pack` gives to data of these sizes.
Values getPackedSizes(Host &host, mlir::ValueRange sizes,
                      mlir::RankedTensorType packed, mlir::Value offsets);

/// The sizes of `attn.key_mean`, likewise.
Values getMeanSizes(Host &host, mlir::ValueRange sizes, mlir::Value offsets);

/// The memref of a rank-4 or packed tensor, for accesses of `kChannelRun`.
mlir::Value getChannelRuns(Host &host, mlir::Value tensor);

/// A tile of 128 tokens for one warpgroup, or two if it `isWide`. A thread
/// holds runs of 8 channels, and a warp reads whole sectors. If it `packs`, a
/// thread also holds 8 tokens that are neighbours once packed, so it transposes
/// in its own registers.
mlir::RankedTensorType getTokenTile(mlir::Builder &b, int64_t channels,
                                    bool isWide, bool packs);

/// Writes a tile of 128 tokens to `memref`, as `attn.pack` arranges it.
void storePacked(TileBuilder &b, const TileOrigin &origin, mlir::Value value,
                 mlir::Value memref);

/// Runs tile ops on one tile of their common source. A result goes to memory if
/// it has a buffer, and an operand comes from there if no earlier op gave it.
/// Centering and dequantizing without a buffer wait for their first use: their
/// results take more registers than their operands.
class TileProgram {
public:
  /// `tile` gives the shape and layout.
  TileProgram(TileBuilder &b, Host &host, TileOrigin origin,
              mlir::RankedTensorType tile)
      : b(b), host(host), origin(origin), tile(tile) {}

  /// Supplies a tile that is loaded already. Tokens not in use become zeros.
  void bind(mlir::Value tensor, mlir::Value value);
  void run(mlir::Operation *op);
  /// Where `isStored` holds, an earlier launch has run `op`.
  void runUnlessStored(attn::KeyMeanOp op, mlir::Value isStored);

  mlir::Value getData(mlir::Value tensor);
  mlir::Value getScales(mlir::Value tensor, attn::BlocksAttr blocks);
  /// The scales of an op on `bounds`, with 1 for tokens that are not in use.
  mlir::Value getScalesInUse(mlir::Value tensor, attn::BlocksAttr blocks,
                             attn::SequenceBounds bounds);

private:
  mlir::Value getMean(mlir::Value tensor);
  mlir::Value computeMean(attn::KeyMeanOp op);
  mlir::Value getKeySamples(mlir::Value tensor);
  mlir::Value getAmax(mlir::Value tensor, attn::BlocksAttr blocks);
  mlir::Value getScale(attn::ComputeScaleOp op);
  /// The result of an op that gives a value per element.
  mlir::Value evaluate(mlir::Operation *op);

  void setData(mlir::Value tensor, mlir::Value value);
  void setScales(mlir::Value tensor, attn::BlocksAttr blocks, mlir::Value value,
                 bool maximum = false);
  void keepPacked(mlir::Value tensor);

  TileBuilder &b;
  Host &host;
  TileOrigin origin;
  mlir::RankedTensorType tile;
  llvm::DenseMap<mlir::Value, mlir::Value> values;
  llvm::DenseMap<std::pair<mlir::Value, attn::BlocksAttr>, mlir::Value>
      loadedScales;
};

/// The `attn.amax` that a scale follows from, if an earlier launch must find it
/// because its blocks span tiles.
attn::AmaxOp getSeparateAmax(attn::ComputeScaleOp op);

/// The rotation that gives these keys, if its input is in memory. Their mean
/// then rotates its own samples, rather than wait for the other tiles.
attn::RotateOp getResampledRotation(mlir::Value keys);

} // namespace fp8attn

#endif // FP8ATTN_LIB_CONVERSION_ATTNTOTILE_TILEPROGRAM_H
