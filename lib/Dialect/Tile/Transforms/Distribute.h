//===- Distribute.h - Pieces shared by the distribution patterns -*- C++ -*-==//

#ifndef FP8ATTN_LIB_DIALECT_TILE_TRANSFORMS_DISTRIBUTE_H
#define FP8ATTN_LIB_DIALECT_TILE_TRANSFORMS_DISTRIBUTE_H

#include "fp8attn/Dialect/Tile/IR/ScalarBuilder.h"
#include "fp8attn/Dialect/Tile/IR/Tile.h"

#include "mlir/Transforms/DialectConversion.h"

namespace fp8attn::tile {

/// Builds one thread's share of a tile op.
class ThreadBuilder : public ScalarBuilder {
public:
  using ScalarBuilder::ScalarBuilder;

  mlir::Value add(mlir::Value value, int64_t offset);
  mlir::Value getThreadId();
  /// The coordinate of this thread's first element along `axis`.
  mlir::Value getOrigin(mlir::Type tile, unsigned axis);

  /// `length` elements of a slot as a memref.
  mlir::Value getRun(mlir::Value slot, mlir::Value row, mlir::Value column,
                     int64_t length);
};

/// Patterns for loads, stores, gathers and scatters.
void populateDistributeMemoryPatterns(const mlir::TypeConverter &converter,
                                      mlir::RewritePatternSet &patterns);

/// Rewrites distributed conversions so that fewer values are live at a time.
void saveRegisters(mlir::Operation *root);

} // namespace fp8attn::tile

#endif // FP8ATTN_LIB_DIALECT_TILE_TRANSFORMS_DISTRIBUTE_H
