//===- TileGroupOps.td - A warpgroup's own tensor memory ---*- tablegen -*-===//

#ifndef FP8ATTN_DIALECT_TILE_IR_TILEGROUPOPS_TD
#define FP8ATTN_DIALECT_TILE_IR_TILEGROUPOPS_TD

def Tile_SignalType : Tile_Type<"Signal", "signal"> {
  let summary = "Tells a warpgroup that its own products have finished";
}

def Tile_TensorViewOp : Tile_Op<"tensor_view", [Pure]> {
  let summary = "Views part of a slot in tensor memory as one of 64 rows";
  let description = [{
    Two slots of 64 rows fit in the columns of one of 128; `half` is 0 or 1.
    `column` counts words. A product needs all its slots in the same half.
  }];
  let arguments = (ins Tile_TensorSlot:$source, I32:$half, I32:$column);
  let results = (outs Tile_TensorSlot:$result);
  let assemblyFormat = [{
    $source `[` $half `,` $column `]` attr-dict `:` qualified(type($source))
    `->` qualified(type($result))
  }];
  let hasVerifier = 1;
}

def Tile_TensorSyncOp : Tile_Op<"tensor_sync"> {
  let summary = "Orders tensor memory among a warpgroup and its products";
  let description = "It covers loads, and stores that are `awaited`.";
  let assemblyFormat = "attr-dict";
  let hasVerifier = 1;
}

def Tile_SignalOp : Tile_Op<"signal", [HasParent<"::mlir::gpu::GPUFuncOp">]> {
  let summary = "Declares a signal, of which each warpgroup has its own";
  let description = "`--tile-allocate` sets where the barriers lie.";
  let arguments = (ins OptionalAttr<I32Attr>:$barriers);
  let results = (outs Tile_SignalType:$signal);
  let assemblyFormat = "attr-dict";
  let hasVerifier = 1;
  let extraClassDeclaration = [{
    /// One barrier for each warpgroup that a block can have.
    static constexpr int64_t kBarriers = 8, kBarrierBytes = 8;
  }];
}

def Tile_CommitOp : Tile_Op<"commit"> {
  let summary = "Raises a signal once the warpgroup's products have finished";
  let description = [{
    The warpgroup goes on. Before it commits to the signal again, it must have
    passed `tile.await` and then `tile.tensor_sync`.
  }];
  let arguments = (ins Tile_SignalType:$signal);
  let assemblyFormat = "$signal attr-dict";
  let hasVerifier = 1;
}

def Tile_AwaitOp : Tile_Op<"await"> {
  let summary = "Waits for the products that a signal was last committed to";
  let arguments = (ins Tile_SignalType:$signal);
  let assemblyFormat = "$signal attr-dict";
  let hasVerifier = 1;
}

#endif // FP8ATTN_DIALECT_TILE_IR_TILEGROUPOPS_TD
