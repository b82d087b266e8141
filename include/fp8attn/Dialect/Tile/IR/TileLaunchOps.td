//===- TileLaunchOps.td - The order among launches ---------*- tablegen -*-===//

#ifndef FP8ATTN_DIALECT_TILE_IR_TILELAUNCHOPS_TD
#define FP8ATTN_DIALECT_TILE_IR_TILELAUNCHOPS_TD

def Tile_AwaitPreviousOp : Tile_Op<"await_previous"> {
  let summary = "Waits for the launch that this one overlaps";
  let assemblyFormat = "attr-dict";
}

def Tile_AdmitNextOp : Tile_Op<"admit_next"> {
  let summary = "Lets an overlapping launch start";
  let description = [{
    With `publishing`, all threads of the block must take part, and that launch
    sees what they have written so far.
  }];
  let arguments = (ins UnitAttr:$publishing);
  let assemblyFormat = "(`publishing` $publishing^)? attr-dict";
}

def Tile_RaiseFlagOp : Tile_Op<"raise_flag"> {
  let summary = "Sets a flag in global memory once a team's writes are visible";
  let description = [{
    A block's threads form teams of `threads`, and a whole team takes part.
  }];
  let arguments = (ins Arg<MemRefRankOf<[I32], [1]>, "", [MemWrite]>:$flags,
      I32:$index,
      ConfinedAttr<I32Attr, [IntMinValue<64>, IntPowerOf2]>:$threads);
  let assemblyFormat =
      "$flags `[` $index `]` `team` $threads attr-dict `:` type($flags)";
}

def Tile_AwaitFlagsOp : Tile_Op<"await_flags"> {
  let summary = "Has a warp wait until a range of flags is set";
  let description = [{
    Its later loads and copies see what was written before each flag was raised.
  }];
  let arguments = (ins MemRefRankOf<[I32], [1]>:$flags, I32:$begin, I32:$end);
  let assemblyFormat =
      "$flags `[` $begin `to` $end `]` attr-dict `:` type($flags)";
}

def Tile_IncrementOp : Tile_Op<"increment"> {
  let summary = "Atomically adds one for the warp, and gives the value before";
  let description = "It orders no other access.";
  let arguments = (ins Arg<MemRefRankOf<[I32], [0]>, "",
                           [MemRead, MemWrite]>:$counter);
  let results = (outs I32:$result);
  let assemblyFormat = "$counter attr-dict `:` type($counter)";
}

#endif // FP8ATTN_DIALECT_TILE_IR_TILELAUNCHOPS_TD
