//===- Rotation.h - attn.rotate on one tile ---------------------*- C++ -*-===//

#ifndef FP8ATTN_LIB_CONVERSION_ATTNTOTILE_ROTATION_H
#define FP8ATTN_LIB_CONVERSION_ATTNTOTILE_ROTATION_H

#include "TileBuilder.h"

#include "fp8attn/Dialect/Attn/IR/Attn.h"

namespace fp8attn {

/// The result of `op` for a tile whose columns are channels.
mlir::Value buildRotation(TileBuilder &b, attn::RotateOp op, mlir::Value tile);

} // namespace fp8attn

#endif // FP8ATTN_LIB_CONVERSION_ATTNTOTILE_ROTATION_H
