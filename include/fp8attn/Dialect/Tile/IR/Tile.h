//===- Tile.h - The tile dialect --------------------------------*- C++ -*-===//

#ifndef FP8ATTN_DIALECT_TILE_IR_TILE_H
#define FP8ATTN_DIALECT_TILE_IR_TILE_H

#include "mlir/Bytecode/BytecodeOpInterface.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/IR/TensorEncoding.h"
#include "mlir/Interfaces/InferTypeOpInterface.h"
#include "mlir/Interfaces/SideEffectInterfaces.h"

#include <array>

#include "fp8attn/Dialect/Tile/IR/TileOpsDialect.h.inc"

#define GET_ATTRDEF_CLASSES
#include "fp8attn/Dialect/Tile/IR/TileOpsAttributes.h.inc"

#define GET_TYPEDEF_CLASSES
#include "fp8attn/Dialect/Tile/IR/TileOpsTypes.h.inc"

namespace fp8attn::tile {

constexpr unsigned kLaneBits = 5;
constexpr int kWarpSize = 1 << kLaneBits;
constexpr int kWarpsPerGroup = 4;
constexpr int kGroupSize = kWarpSize * kWarpsPerGroup;

/// One WGMMA covers this many rows, and sums over this many bytes of each.
constexpr int kMmaRows = 64;
constexpr int kMmaDepthBytes = 32;

/// Tensor memory has this many rows, and this many columns of 32 bits.
constexpr int kTensorLanes = 128;
constexpr int kTensorColumns = 512;

/// What `--tile-allocate` records on a kernel that has slots in tensor memory.
struct TensorMemoryUse {
  static std::optional<TensorMemoryUse> of(mlir::gpu::GPUFuncOp kernel);
  void record(mlir::gpu::GPUFuncOp kernel) const;

  int32_t columns;
  /// Where in shared memory the address of the first column lies.
  int32_t addressOffset;
};

/// The number of warps of the role around `op`; 0 outside the roles.
int32_t getRoleWarps(mlir::Operation *op);

/// Outside the roles, a block's threads form teams of `threads`, each with
/// tiles of its own. This waits for the whole team.
void buildTeamBarrier(mlir::ImplicitLocOpBuilder &b, int64_t threads);
/// The threads of the kernel around `op`, if it states them.
std::optional<int64_t> getBlockThreads(mlir::Operation *op);

/// A row and a column, or a number of each.
using Coordinate = std::array<int64_t, 2>;

/// Whether `type` is a tensor with a `#tile.layout`.
bool isTile(mlir::Type type);
LayoutAttr getLayout(mlir::Type tile);

/// The type with one element for each block of `tile`, where `shape` counts the
/// blocks.
mlir::RankedTensorType getReducedType(mlir::RankedTensorType tile,
                                      Coordinate shape);

/// Moves bit `i` of `index` to bit `bits[i]`.
int64_t permuteBits(int64_t index, llvm::ArrayRef<int64_t> bits);

/// The elements of a tile that one thread holds. Coordinates are relative to
/// the thread's first element.
class Registers {
public:
  explicit Registers(mlir::Type tile);

  int64_t size() const { return offsets[0].size() * offsets[1].size(); }
  Coordinate getCoordinate(int64_t index) const;
  int64_t getIndex(Coordinate coordinate) const;
  /// How many neighbouring columns lie in neighbouring registers.
  int64_t getRunLength() const;

private:
  std::array<llvm::SmallVector<int64_t>, 2> offsets;
};

} // namespace fp8attn::tile

#define GET_OP_CLASSES
#include "fp8attn/Dialect/Tile/IR/TileOps.h.inc"

#endif // FP8ATTN_DIALECT_TILE_IR_TILE_H
