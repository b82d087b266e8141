//===- TileTensorOps.td - Operations on tensor memory ------*- tablegen -*-===//

#ifndef FP8ATTN_DIALECT_TILE_IR_TILETENSOROPS_TD
#define FP8ATTN_DIALECT_TILE_IR_TILETENSOROPS_TD

def Tile_InTensorMemory : Tile_RegistersOf<[F16, F32, F8E4M3FN, F8E5M2]>;

def Tile_TensorLoadOp : Tile_Op<"tensor_load"> {
  let summary = "Reads all rows of a slot in tensor memory, from a column on";
  let description = [{
    A warpgroup does this together. With 128 rows, each thread takes one. With
    64, an f32 or f16 tile has the accumulator's layout, and an FP8 tile that of
    a left operand in registers.
  }];
  let arguments = (ins Tile_TensorSlot:$slot, I32:$column);
  let results = (outs Tile_InTensorMemory:$tile);
  let assemblyFormat = [{
    $slot `[` $column `]` attr-dict `:` qualified(type($slot)) `->` type($tile)
  }];
  let hasVerifier = 1;
}

def Tile_TensorStoreOp : Tile_Op<"tensor_store"> {
  let summary = "Writes all rows of a slot in tensor memory, from a column on";
  let description = [{
    The counterpart of `tile.tensor_load`. The write is complete once the slot
    is published or released, or at once if it is `awaited`.
  }];
  let arguments = (ins Tile_InTensorMemory:$tile, Tile_TensorSlot:$slot,
                       I32:$column, UnitAttr:$awaited);
  let assemblyFormat = [{
    $tile `,` $slot `[` $column `]` (`awaited` $awaited^)? attr-dict `:`
    type($tile) `,` qualified(type($slot))
  }];
  let hasVerifier = 1;
}

def Tile_TensorMmaOp : Tile_Op<"tensor_mma", [AttrSizedOperandSegments]> {
  let summary = "Starts a product whose result stays in tensor memory";
  let description = [{
    Sets `width` columns of the accumulator, from `column`, to
    `lhs * transpose(rhs)` over `depth` columns, or adds that to them if
    `accumulate` holds. `lhs` and `rhs` contribute their rows from the given
    ones; in tensor memory that must be 0. In shared memory, the sum starts at
    column `firstSummed`, a multiple of 32.

    A `transposed` right operand is summed along its first `depth` rows instead.
    `rhsStart` is then the first column of a panel, which holds all `width`.

    With scales from `tile.copy_scales`, each 32 columns of a row of either
    operand have an E8M0 factor. That needs 128 rows.

    One warp starts the product, and goes on: the role's only one, or the first
    of each warpgroup. `tile.commit`, or `tile.publish` and `tile.release` with
    `after_products`, tell when it has finished. Until then only a product of
    the same shape may use its accumulator. An f32 sum keeps all its fraction
    bits and truncates; an f16 sum rounds to nearest and can overflow.
  }];
  let arguments = (ins Tile_AnySlot:$lhs, I32:$lhsRow, Tile_SlotType:$rhs,
                       I32:$rhsStart, Tile_TensorSlot:$accumulator,
                       I1:$accumulate, Optional<Tile_TensorSlot>:$lhsScales,
                       Optional<Tile_TensorSlot>:$rhsScales, I32Attr:$column,
                       I32Attr:$width, I32Attr:$depth, UnitAttr:$transposed,
                       Optional<I32>:$firstSummed);
  let builders = [
    OpBuilder<(ins "::mlir::Value":$lhs, "::mlir::Value":$lhsRow,
        "::mlir::Value":$rhs, "::mlir::Value":$rhsStart,
        "::mlir::Value":$accumulator, "::mlir::Value":$accumulate,
        "::mlir::Value":$lhsScales, "::mlir::Value":$rhsScales,
        "uint32_t":$column, "uint32_t":$width, "uint32_t":$depth,
        CArg<"bool", "false">:$transposed), [{
      build($_builder, $_state, lhs, lhsRow, rhs, rhsStart, accumulator,
            accumulate, lhsScales, rhsScales, column, width, depth, transposed,
            /*firstSummed=*/nullptr);
    }]>];
  let assemblyFormat = [{
    $lhs `[` $lhsRow `]` `,` (`transposed` $transposed^)? $rhs `[` $rhsStart `]`
    `into` $accumulator `[` $column `]` `plus` $accumulate
    (`scales` `(` $lhsScales^ `,` $rhsScales `:` qualified(type($lhsScales)) `,`
     qualified(type($rhsScales)) `)`)?
    `width` $width (`from` $firstSummed^)? `depth` $depth attr-dict `:`
    qualified(type($lhs)) `,` qualified(type($rhs)) `,`
    qualified(type($accumulator))
  }];
  let hasVerifier = 1;
}

def Tile_CopyScalesOp : Tile_Op<"copy_scales"> {
  let summary = "Starts to copy MX scales to where a product reads them";
  let description = [{
    The E8M0 codes of 128 rows and 4 blocks form 32 lines of 16 bytes: that of
    row `r` and block `s` is byte `r / 32 * 4 + s` of line `r % 32`. Each 16
    columns of `target` take the next 32 lines of `source`, from `row` on.

    The warp's later products see the copy. Earlier ones that read `target` must
    be known to have finished.
  }];
  let arguments = (ins Tile_SlotType:$source, I32Attr:$row,
                       Tile_TensorSlot:$target);
  let assemblyFormat = [{
    $source `[` $row `]` `into` $target attr-dict `:` qualified(type($source))
    `,` qualified(type($target))
  }];
  let hasVerifier = 1;
  let extraClassDeclaration = [{
    static constexpr int64_t kLines = 32, kLineBytes = 16, kBlocks = 4;
  }];
}

include "fp8attn/Dialect/Tile/IR/TileGroupOps.td"

#endif // FP8ATTN_DIALECT_TILE_IR_TILETENSOROPS_TD
