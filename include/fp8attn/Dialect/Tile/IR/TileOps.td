//===- TileOps.td - Tile dialect operations ----------------*- tablegen -*-===//

#ifndef FP8ATTN_DIALECT_TILE_IR_TILEOPS_TD
#define FP8ATTN_DIALECT_TILE_IR_TILEOPS_TD

include "fp8attn/Dialect/Tile/IR/TileBase.td"
include "mlir/Dialect/Vector/IR/VectorAttributes.td"
include "mlir/IR/BuiltinAttributeInterfaces.td"
include "mlir/Interfaces/InferTypeOpInterface.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

class Tile_Op<string mnemonic, list<Trait> traits = []>
    : Op<Tile_Dialect, mnemonic, traits>;

//===----------------------------------------------------------------------===//
// The host function
//===----------------------------------------------------------------------===//

def Tile_BindShapeOp : Tile_Op<"bind_shape"> {
  let summary = "States the sizes that an argument must have";
  let description = [{
    For an input this is a check. For a result it also tells the caller what to
    allocate.
  }];
  let arguments = (ins AnyMemRef:$memref, Variadic<Index>:$sizes);
  let assemblyFormat = "$memref `[` $sizes `]` attr-dict `:` type($memref)";
  let hasVerifier = 1;
}

def Tile_RequireOp : Tile_Op<"require"> {
  let summary = "Refuses the call unless a condition holds";
  let description = [{
    In the message, `{0}`, `{1}` and so on stand for the values.
  }];
  let arguments = (ins I1:$condition, StrAttr:$message,
                       Variadic<Index>:$values);
  let assemblyFormat = "$condition `,` $message `(` $values `)` attr-dict";
  let hasCanonicalizeMethod = 1;
}

def Tile_MultiprocessorCountOp : Tile_Op<"multiprocessor_count", [Pure]> {
  let summary = "The number of multiprocessors of the device";
  let results = (outs Index:$result);
  let assemblyFormat = "attr-dict `:` type($result)";
}

def Tile_TensorMapOp : Tile_Op<"tensor_map", [Pure]> {
  let summary = "Describes a memref to TMA";
  let arguments = (ins AnyMemRef:$memref);
  let results = (outs Tile_TensorMapType:$result);
  let assemblyFormat = [{
    $memref attr-dict `:` type($memref) `->` qualified(type($result))
  }];
  let hasVerifier = 1;
}

//===----------------------------------------------------------------------===//
// Roles
//===----------------------------------------------------------------------===//

def Tile_RolesOp : Tile_Op<"roles",
    [SingleBlock, NoTerminator, HasParent<"::mlir::gpu::GPUFuncOp">]> {
  let summary = "Splits the block's warps among concurrent roles";
  let description = [{
    Role `i` runs on `warps[i]` warps, with `registers[i]` registers per thread.
    A role joins the warpgroup of the one before it if both fit in it and have
    the same registers. Otherwise it starts a new one. Its argument numbers its
    warpgroups. All roles see what the kernel did before this op, and only the
    return may follow it.
  }];
  let arguments = (ins DenseI32ArrayAttr:$warps, DenseI32ArrayAttr:$registers);
  let regions = (region VariadicRegion<SizedRegion<1>>:$roles);
  let assemblyFormat =
      "`warps` $warps `registers` $registers attr-dict-with-keyword $roles";
  let hasVerifier = 1;
  let extraClassDeclaration = [{
    int32_t getFirstWarp(unsigned role);
    /// The warpgroups that a role starts; none if it joins one.
    int32_t getNumGroups(unsigned role) {
      return getFirstWarp(role) % kWarpsPerGroup
                 ? 0 : ::llvm::divideCeil(getWarps()[role], kWarpsPerGroup);
    }
    /// The index of the role that holds `op`.
    unsigned getRoleOf(::mlir::Operation *op);
  }];
}

//===----------------------------------------------------------------------===//
// Shared memory
//===----------------------------------------------------------------------===//

def Tile_RingOp : Tile_Op<"ring", [HasParent<"::mlir::gpu::GPUFuncOp">]> {
  let summary = "Declares a ring";
  let description = [{
    One role fills the slots in order. Every warp of the roles that acquire from
    the ring reads each slot. `--tile-allocate` sets where the slots and their
    barriers lie, and how many warps read and write each.

    With `buffers`, a power of two, the slots take turns in that many places: a
    slot is free once the slot that many before it has been released.
  }];
  let arguments = (ins OptionalAttr<I32Attr>:$offset,
                       OptionalAttr<I32Attr>:$barriers,
                       OptionalAttr<I32Attr>:$readers,
                       DefaultValuedOptionalAttr<I32Attr, "1">:$writers,
                       DefaultValuedOptionalAttr<I32Attr, "0">:$buffers);
  let results = (outs Tile_RingType:$ring);
  let assemblyFormat = "attr-dict `:` qualified(type($ring))";
  let hasVerifier = 1;
  let extraClassDeclaration = [{
    /// Each slot has two 8-byte barriers: one says full, the other free.
    static constexpr int64_t kBarrierBytes = 16;

    int64_t getNumBuffers() {
      return getBuffers() ? getBuffers() : getType().getDepth();
    }
  }];
}

def Tile_FillOp : Tile_Op<"fill", [HasParent<"::mlir::gpu::GPUFuncOp">]> {
  let summary = "Sets the last rows of every slot to a constant";
  let description = [{
    Copies of fewer rows leave these rows alone, so a product can read them
    along with each slot's data.
  }];
  let arguments = (ins Tile_RingType:$ring, I32Attr:$firstRow,
                       TypedAttrInterface:$value);
  let assemblyFormat = [{
    $ring `from` $firstRow `with` `(` $value `)` attr-dict `:`
    qualified(type($ring))
  }];
  let hasVerifier = 1;
}

def Tile_CopyOp : Tile_Op<"copy"> {
  let summary = "Fills a ring's next slot from global memory";
  let description = [{
    Waits until the slot is free and starts the transfer, one box for each of
    the slot's panels. Elements outside the memref arrive as zeros. The role
    must have one warp.

    The indices of several boxes may follow one another. The boxes then lie one
    below the other, and each must have a multiple of 8 rows. With `once`, L2
    gives up these data before any others.
  }];
  let arguments = (ins Tile_TensorMapType:$map, Variadic<I32>:$indices,
                       Tile_RingType:$ring, UnitAttr:$once);
  let assemblyFormat = [{
    (`once` $once^)? $map `[` $indices `]` `into` $ring attr-dict `:`
    qualified(type($map)) `,` qualified(type($ring))
  }];
  let hasVerifier = 1;
}

def Tile_PrefetchOp : Tile_Op<"prefetch"> {
  let summary = "Starts to bring into L2 what a later copy will read";
  let description = [{
    The indices are those of a `tile.copy` into a slot of so many panels.
  }];
  let arguments = (ins Tile_TensorMapType:$map, Variadic<I32>:$indices,
      ConfinedAttr<I32Attr, [IntPositive, IntMaxValue<64>]>:$panels);
  let assemblyFormat = [{
    $map `[` $indices `]` `panels` $panels attr-dict `:` qualified(type($map))
  }];
  let hasVerifier = 1;
}

def Tile_SendOp : Tile_Op<"send"> {
  let summary = "Fills a ring's next slot with up to four integers";
  let description = [{
    Waits until the slot is free, and writes the start of its first row. The role
    must have one warp.
  }];
  let arguments = (ins Variadic<I32>:$values, Tile_RingType:$ring);
  let assemblyFormat =
      "$values `into` $ring attr-dict `:` qualified(type($ring))";
  let hasVerifier = 1;
}

def Tile_AcquireOp : Tile_Op<"acquire", [InferTypeOpAdaptor]> {
  let summary = "Waits until the next slot of each ring is full";
  let description = [{
    One wait for several rings costs the latency of one barrier.
  }];
  let arguments = (ins Variadic<Tile_RingType>:$rings);
  let results = (outs Variadic<Tile_AnySlot>:$slots);
  let assemblyFormat = "$rings attr-dict `:` type($rings)";
  let hasVerifier = 1;
}

def Tile_ReleaseOp : Tile_Op<"release"> {
  let summary = "Ends this warp's reading of an acquired slot";
  let description = [{
    With `after_products`, it ends once all that the warp has started with
    `tile.tensor_mma` and `tile.copy_scales` has finished. The warp goes on.
  }];
  let arguments = (ins Tile_AnySlot:$slot, UnitAttr:$afterProducts);
  let assemblyFormat = [{
    $slot (`after_products` $afterProducts^)? attr-dict `:`
    qualified(type($slot))
  }];
  let hasVerifier = 1;
}

def Tile_ReserveOp : Tile_Op<"reserve", [
    TypesMatchWith<"result is the ring's slot", "ring", "slot",
                   "::llvm::cast<RingType>($_self).getSlot()">]> {
  let summary = "Waits until a ring's next slot is free, to write it";
  let description = [{
    The slot holds what its last writers and readers left there.
  }];
  let arguments = (ins Tile_RingType:$ring);
  let results = (outs Tile_AnySlot:$slot);
  let assemblyFormat = "$ring attr-dict `:` qualified(type($ring))";
  let hasVerifier = 1;
}

def Tile_PublishOp : Tile_Op<"publish"> {
  let summary = "Ends this warp's writing of a reserved slot";
  let description = [{
    The slot is full once all its writers have done this. `after_products` is as
    in `tile.release`.
  }];
  let arguments = (ins Tile_AnySlot:$slot, UnitAttr:$afterProducts);
  let assemblyFormat = [{
    $slot (`after_products` $afterProducts^)? attr-dict `:`
    qualified(type($slot))
  }];
  let hasVerifier = 1;
}

def Tile_SkipOp : Tile_Op<"skip"> {
  let summary = "Leaves a ring's next slots to the role's other warpgroups";
  let description = [{
    In a role that skips, each of the ring's slots is for one warpgroup. It must
    be the same one each time round, since a barrier tells only neighbouring
    rounds apart.
  }];
  let arguments = (ins Tile_RingType:$ring, I32:$count);
  let assemblyFormat = "$ring `by` $count attr-dict `:` qualified(type($ring))";
  let hasVerifier = 1;
}

def Tile_ScratchOp : Tile_Op<"scratch"> {
  let summary = "Declares a slot outside any ring";
  let description = [{
    `tile.sync` orders its uses. `--tile-allocate` sets the offset.
  }];
  let arguments = (ins OptionalAttr<I32Attr>:$offset);
  let results = (outs Tile_AnySlot:$slot);
  let assemblyFormat = "attr-dict `:` qualified(type($slot))";
  let hasVerifier = 1;
}

def Tile_SyncOp : Tile_Op<"sync"> {
  let summary = "Orders shared memory among a warpgroup and its products";
  let description = "In a role of one warp, it orders that warp's.";
  let assemblyFormat = "attr-dict";
  let hasVerifier = 1;
}

def Tile_RunOp : Tile_Op<"run", [Pure]> {
  let summary = "Views neighbouring elements of a slot as a memref";
  let description = [{
    The run must lie within 16 aligned bytes, which the swizzle keeps together.
  }];
  let arguments = (ins Tile_SlotType:$slot, I32:$row, I32:$column);
  let results = (outs AnyStaticShapeMemRef:$result);
  let assemblyFormat = [{
    $slot `[` $row `,` $column `]` attr-dict `:` qualified(type($slot)) `->`
    type($result)
  }];
  let hasVerifier = 1;
}

//===----------------------------------------------------------------------===//
// Tensor cores
//===----------------------------------------------------------------------===//

def Tile_MmaOp : Tile_Op<"mma", [AttrSizedOperandSegments]> {
  let summary = "Starts the product of one matrix with another's transpose";
  let description = [{
    Computes `init + lhs * transpose(rhs)` over `depth` columns. A slot operand
    contributes those from `column`, a multiple of 32, and as many rows as the result needs from
    the given row, a multiple of 8. Products finish in order.

    An f32 sum keeps 13 fraction bits and truncates; an f16 sum rounds to
    nearest and can overflow.
  }];
  let arguments = (ins
      AnyTypeOf<[Tile_SlotType, Tile_RegistersOf<[F8E4M3FN, F8E5M2]>]>:$lhs,
      Optional<I32>:$lhsRow, Tile_SlotType:$rhs, I32:$rhsRow,
      Optional<Tile_RegistersOf<[F16, F32]>>:$init,
      Optional<I32>:$column, I32Attr:$depth);
  let results = (outs Tile_PendingType:$result);
  let assemblyFormat = [{
    $lhs (`[` $lhsRow^ `]`)? `,` $rhs `[` $rhsRow `]`
    (`plus` $init^ `:` type($init))? (`from` $column^)? `depth` $depth
    attr-dict `:` type($lhs) `,`
    qualified(type($rhs)) `->` qualified(type($result))
  }];
  let hasVerifier = 1;
}

def Tile_WaitOp : Tile_Op<"wait", [
    TypesMatchWith<"result is the pending value", "product", "result",
                   "::llvm::cast<PendingType>($_self).getValue()">]> {
  let summary = "Waits for a product";
  let description = [{
    The only way to a product's value, so SSA forbids an early read. The product
    must have started in the same block; later ones stay in flight.
  }];
  let arguments = (ins Tile_PendingType:$product);
  let results = (outs Tile_RegistersOf<[F16, F32]>:$result);
  let assemblyFormat = "$product attr-dict `:` qualified(type($product))";
  let hasVerifier = 1;
}

def Tile_Anchored
    : Tile_RegistersOf<[F32, I32, F16, BF16, I16, F8E4M3FN, F8E5M2]>;

def Tile_AnchorOp : Tile_Op<"anchor", [SameOperandsAndResultType]> {
  let summary = "Ties a value to this point of the schedule";
  let description = [{
    LLVM moves arithmetic past the start of a product and the wait for it, but
    not past an anchor: what computes the value stays above, and what uses the
    result stays below. It must fill whole registers.
  }];
  let arguments = (ins Tile_Anchored:$value);
  let results = (outs Tile_Anchored:$result);
  let assemblyFormat = "$value attr-dict `:` type($value)";
}

//===----------------------------------------------------------------------===//
// Loads and stores
//===----------------------------------------------------------------------===//

def Tile_LoadOp : Tile_Op<"load", [AttrSizedOperandSegments]> {
  let summary = "Reads a tile from the last two axes of a memref or a slot";
  let description = [{
    Only the first `rows` rows, and the columns inside the memref, are read; the
    rest is zero. Each thread reads its runs of neighbouring columns whole, up
    to 16 bytes at a time, and they must be aligned.
  }];
  let arguments = (ins
      Arg<AnyTypeOf<[AnyMemRef, Tile_SlotType]>, "", [MemRead]>:$base,
      Variadic<I32>:$indices, Optional<I32>:$rows);
  let results = (outs Tile_Tile:$tile);
  let assemblyFormat = [{
    $base `[` $indices `]` (`rows` $rows^)? attr-dict `:` type($base) `->`
    type($tile)
  }];
  let hasVerifier = 1;
}

def Tile_StoreOp : Tile_Op<"store", [AttrSizedOperandSegments]> {
  let summary = "Writes a tile to the last two axes of a memref or a slot";
  let description = "The counterpart of `tile.load`, with the same rules.";
  let arguments = (ins Tile_Tile:$tile,
      Arg<AnyTypeOf<[AnyMemRef, Tile_SlotType]>, "", [MemWrite]>:$base,
      Variadic<I32>:$indices, Optional<I32>:$rows);
  let assemblyFormat = [{
    $tile `,` $base `[` $indices `]` (`rows` $rows^)? attr-dict `:` type($tile)
    `,` type($base)
  }];
  let hasVerifier = 1;
}

def Tile_LoadTransposedOp : Tile_Op<"load_transposed", [InferTypeOpAdaptor]> {
  let summary = "Reads 64 columns of an 8-bit slot as the rows of a tile";
  let description = [{
    The tile has a column for each of `rows` rows, a multiple of 32. The first
    column read is a multiple of 16. A thread gets two neighbouring rows of the
    tile and the columns that it has of an accumulator, so permuting both axes
    gives a product's left operand.
  }];
  let arguments = (ins Arg<Tile_SlotType, "", [MemRead]>:$slot, I32:$row,
                       I32:$column, I32Attr:$rows);
  let results = (outs Tile_Tile:$tile);
  let assemblyFormat = [{
    $slot `[` $row `,` $column `]` `rows` $rows attr-dict `:`
    qualified(type($slot))
  }];
}

def Tile_ClampedLoadOp : Tile_Op<"clamped_load"> {
  let summary = "Reads a tile from the last two axes of a memref of any strides";
  let description = [{
    Past the end of an axis, its last element repeats. A test at run time picks
    whole runs, as in `tile.load`, if they are contiguous, aligned and inside the
    memref; otherwise each element is read alone.
  }];
  let arguments = (ins Arg<AnyStridedMemRef, "", [MemRead]>:$base,
                       Variadic<I32>:$indices);
  let results = (outs Tile_Tile:$tile);
  let assemblyFormat =
      "$base `[` $indices `]` attr-dict `:` type($base) `->` type($tile)";
  let hasVerifier = 1;
}

def Tile_GatherOp : Tile_Op<"gather"> {
  let summary = "Reads each element at its own indices";
  let description = [{
    An index is a tile of the result's shape, or a scalar. Without an index for
    the last axis, an index tile is one column, and each row is read as by
    `tile.load`.
  }];
  let arguments = (ins Arg<AnyMemRef, "", [MemRead]>:$base,
      Variadic<AnyTypeOf<[I32, Tile_TileOf<[I32]>]>>:$indices);
  let results = (outs Tile_Tile:$tile);
  let assemblyFormat = [{
    $base `[` $indices `]` attr-dict `:` functional-type(operands, results)
  }];
  let hasVerifier = 1;
  let extraClassDeclaration = [{
    bool takesRows() {
      return !getIndices().empty() &&
             std::ssize(getIndices()) + 1 == getBase().getType().getRank();
    }
  }];
}

def Tile_ScatterOp : Tile_Op<"scatter"> {
  let summary = "Writes each selected element at its own indices";
  let description = [{
    With `maximum`, an atomic update keeps the larger value; neither may be
    negative or NaN.

    If the mask is one column, so is each index tile, and the last index is a
    scalar. Each selected row is then written from there, as by `tile.store`.
  }];
  let arguments = (ins Tile_Tile:$tile, Tile_TileOf<[I1]>:$mask,
      Arg<AnyMemRef, "", [MemRead, MemWrite]>:$base,
      Variadic<AnyTypeOf<[I32, Tile_TileOf<[I32]>]>>:$indices,
      UnitAttr:$maximum);
  let assemblyFormat = [{
    (`maximum` $maximum^)? $tile `if` $mask `,` $base `[` $indices `]` attr-dict
    `:` type(operands)
  }];
  let hasVerifier = 1;
  let extraClassDeclaration = [{
    bool takesRows() {
      return getMask().getType().getDimSize(1) == 1 &&
             getTile().getType().getDimSize(1) > 1;
    }
  }];
}

//===----------------------------------------------------------------------===//
// Coordinates
//===----------------------------------------------------------------------===//

def Tile_Axis : ConfinedAttr<I32Attr, [IntMinValue<0>, IntMaxValue<1>]>;

def Tile_IotaOp : Tile_Op<"iota", [Pure]> {
  let summary = "Each element's coordinate along an axis";
  let arguments = (ins Tile_Axis:$axis);
  let results = (outs Tile_TileOf<[I32]>:$result);
  let assemblyFormat = "`axis` $axis attr-dict `:` type($result)";
}

def Tile_ColumnsBeforeOp : Tile_Op<"columns_before", [Pure]> {
  let summary = "True in each row's columns before its limit";
  let description = [{
    Unlike a comparison with `tile.iota`, this keeps no coordinates in
    registers: each element costs one comparison with a constant, and f16 limits
    compare two at a time.
  }];
  let arguments = (ins Tile_TileOf<[I32, F16]>:$limit);
  let results = (outs Tile_TileOf<[I1]>:$result);
  let assemblyFormat = "$limit attr-dict `:` type($limit) `->` type($result)";
  let hasVerifier = 1;
}

//===----------------------------------------------------------------------===//
// Views: the same registers under other coordinates
//===----------------------------------------------------------------------===//

class Tile_ViewOp<string mnemonic, list<Trait> traits = []>
    : Tile_Op<mnemonic, traits # [Pure]> {
  let results = (outs Tile_Tile:$result);
  let extraClassDeclaration = [{
    /// The element of the source that the result has at `coordinate`.
    Coordinate getSourceCoordinate(Coordinate coordinate);
  }];
}

def Tile_BroadcastOp : Tile_ViewOp<"broadcast"> {
  let summary = "Repeats a scalar, or each element of a tile over a block";
  let description = [{
    A tile must have the layout that `tile.reduce` gives for these blocks.
  }];
  let arguments = (ins
      AnyTypeOf<[AnySignlessInteger, AnyFloat, Tile_Tile]>:$source);
  let assemblyFormat = "$source attr-dict `:` type($source) `->` type($result)";
  let hasVerifier = 1;
}

def Tile_TransposeOp : Tile_ViewOp<"transpose", [InferTypeOpAdaptor]> {
  let summary = "Swaps the axes";
  let arguments = (ins Tile_Tile:$source);
  let assemblyFormat = "$source attr-dict `:` type($source)";
}

def Tile_PermuteOp : Tile_ViewOp<"permute", [InferTypeOpAdaptor]> {
  let summary = "Reorders an axis by permuting the low bits of its index";
  let description = [{
    Bit `i` of the source's index becomes bit `bits[i]` of the result's.
  }];
  let arguments = (ins Tile_Tile:$source, Tile_Axis:$axis,
                       DenseI64ArrayAttr:$bits);
  let assemblyFormat =
      "$source `axis` $axis `bits` $bits attr-dict `:` type($source)";
}

def Tile_SliceOp : Tile_ViewOp<"slice"> {
  let summary = "Takes a range of columns that every thread has a share of";
  let arguments = (ins Tile_Tile:$source, I32Attr:$column);
  let assemblyFormat = [{
    $source `from` $column attr-dict `:` type($source) `->` type($result)
  }];
  let hasVerifier = 1;
}

def Tile_ConcatOp : Tile_Op<"concat",
    [Pure, SameTypeOperands, InferTypeOpAdaptor]> {
  let summary = "Puts tiles side by side";
  let arguments = (ins Variadic<Tile_Tile>:$sources);
  let results = (outs Tile_Tile:$result);
  let assemblyFormat = "$sources attr-dict `:` type($sources)";
}

//===----------------------------------------------------------------------===//
// Reductions
//===----------------------------------------------------------------------===//

def Tile_ReduceOp : Tile_Op<"reduce"> {
  let summary = "Combines the elements of each block";
  let description = [{
    The two shapes give the block, whose sides are powers of two or whole axes.
    Each thread that holds part of a block gets the result. A block may span
    warps only outside `tile.roles`, and then all threads of the team that
    holds the tile must take part. 16-bit floats give f32, but a thread combines its own in pairs,
    in their type.
  }];
  let arguments = (ins Vector_CombiningKindAttr:$kind, Tile_Tile:$source);
  let results = (outs Tile_Tile:$result);
  let assemblyFormat =
      "$kind $source attr-dict `:` type($source) `->` type($result)";
  let hasVerifier = 1;
  let extraClassDeclaration = [{
    /// The thread bits in which the holders of one block differ.
    ::llvm::SmallVector<unsigned> getReducedThreadBits();
  }];
}

def Tile_ExtractOp : Tile_Op<"extract", [
    TypesMatchWith<"result is an element", "source", "result",
                   "::mlir::getElementTypeOrSelf($_self)">]> {
  let summary = "Gives a warp one element of a row";
  let description = [{
    The row has one column, or thread `i` of each warp holds column `i` of 32.
  }];
  let arguments = (ins Tile_TileOf<[I32, F32]>:$source, I32:$column);
  let results = (outs AnyTypeOf<[I32, F32]>:$result);
  let assemblyFormat = "$source `[` $column `]` attr-dict `:` type($source)";
  let hasVerifier = 1;
}

def Tile_AnyOp : Tile_Op<"any"> {
  let summary = "Whether this warp holds a true element";
  let arguments = (ins Tile_TileOf<[I1]>:$source);
  let results = (outs I1:$result);
  let assemblyFormat = "$source attr-dict `:` type($source)";
}

//===----------------------------------------------------------------------===//
// Conversions that `arith` lacks
//===----------------------------------------------------------------------===//

class Tile_KeepsLayout<string operand> : PredOpTrait<
    "result has the " # operand # "'s shape and layout",
    CPred<"$result.getType() == ::llvm::cast<::mlir::ShapedType>($" # operand #
          ".getType()).clone(::mlir::getElementTypeOrSelf($result))">>;

def Tile_NarrowOp : Tile_Op<"narrow",
    [Pure, Elementwise, Tile_KeepsLayout<"source">]> {
  let summary = "Rounds to the nearest FP8 value, saturating";
  let arguments = (ins Tile_RegistersOf<[F16, F32]>:$source);
  let results = (outs Tile_RegistersOf<[F8E4M3FN, F8E5M2]>:$result);
  let assemblyFormat = "$source attr-dict `:` type($source) `to` type($result)";
}

def Tile_FmaToCountOp : Tile_Op<"fma_to_count",
    [Pure, Elementwise, Tile_KeepsLayout<"lhs">,
     AllTypesMatch<["lhs", "rhs", "addend"]>]> {
  let summary = "Rounds a multiply-add to a count of 2^-24, clamped at zero";
  let description = [{
    The count must not exceed 2048; NaN gives 32767. In this unit the count is
    the bit pattern of an f16, so one instruction rounds and clamps two values.
  }];
  let arguments = (ins Tile_RegistersOf<[F16, F32]>:$lhs,
                       Tile_RegistersOf<[F16, F32]>:$rhs,
                       Tile_RegistersOf<[F16, F32]>:$addend);
  let results = (outs Tile_RegistersOf<[I16]>:$result);
  let assemblyFormat = "operands attr-dict `:` type($lhs) `to` type($result)";
  let extraClassDeclaration = [{ static constexpr double kUnit = 0x1p-24; }];
}

include "fp8attn/Dialect/Tile/IR/TileLaunchOps.td"
include "fp8attn/Dialect/Tile/IR/TileTensorOps.td"

#endif // FP8ATTN_DIALECT_TILE_IR_TILEOPS_TD
