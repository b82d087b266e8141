//===- TileBase.td - Tile dialect, attributes and types ----*- tablegen -*-===//

#ifndef FP8ATTN_DIALECT_TILE_IR_TILEBASE_TD
#define FP8ATTN_DIALECT_TILE_IR_TILEBASE_TD

include "mlir/IR/AttrTypeBase.td"
include "mlir/IR/OpBase.td"
include "mlir/IR/TensorEncoding.td"

def Tile_Dialect : Dialect {
  let name = "tile";
  let cppNamespace = "::fp8attn::tile";
  let summary = "How a kernel runs: warp roles, rings and register tiles";
  let description = [{
    The `tile` dialect states a schedule without attention vocabulary.

    A *register tile* is a two-dimensional builtin tensor with a `#tile.layout`
    encoding, so arithmetic on it is ordinary `arith` and `math`. Whatever
    produces a tile states its layout, and no op moves data between threads
    except `tile.reduce`.

    A *ring* is a queue of slots between warp roles, in shared or tensor memory.
    Barriers and their phases do not exist at this level.

    A few ops belong to the host function, where they join `memref` and
    `gpu.launch_func` to describe a launch plan.
  }];
  let dependentDialects = ["::mlir::vector::VectorDialect"];
  let discardableAttrs = (ins
    "::mlir::StringAttr":$name,
    "::mlir::UnitAttr":$result,
    "::mlir::IntegerAttr":$alignment,
    "::mlir::DenseI32ArrayAttr":$tensor_memory,
    "::mlir::UnitAttr":$overlaps_previous);
  let useDefaultAttributePrinterParser = 1;
  let useDefaultTypePrinterParser = 1;
}

//===----------------------------------------------------------------------===//
// Attributes
//===----------------------------------------------------------------------===//

def Tile_LayoutAttr : AttrDef<Tile_Dialect, "Layout",
    [DeclareAttrInterfaceMethods<VerifiableTensorEncoding>]> {
  let mnemonic = "layout";
  let summary = "Which thread holds which elements of a register tile";
  let description = [{
    Bit `i` of a thread's index moves it by `rows[i]` rows or `columns[i]`
    columns: a power of two along at most one axis. If both are zero, the
    threads that differ in this bit hold copies. The coordinate bits that no
    thread bit takes index a thread's registers, in row-major order.

    WGMMA's accumulator, for example:

    ```mlir
    #tile.layout<rows = [0, 0, 1, 2, 4, 16, 32], columns = [2, 4, 0, 0, 0, 0, 0]>
    ```
  }];
  let parameters = (ins ArrayRefParameter<"int64_t">:$rows,
                        ArrayRefParameter<"int64_t">:$columns);
  let assemblyFormat = [{
    `<` `rows` `=` `[` $rows `]` `,` `columns` `=` `[` $columns `]` `>`
  }];
  let genVerifyDecl = 1;
  let extraClassDeclaration = [{
    static LayoutAttr getAccumulator(::mlir::MLIRContext *context);
    /// WGMMA's 8-bit left operand in registers.
    static LayoutAttr getLeftOperand(::mlir::MLIRContext *context);
    /// Thread `i` of `threads` holds all of row `i`.
    static LayoutAttr getRowPerThread(::mlir::MLIRContext *context,
                                      int64_t threads = 128);

    unsigned getNumThreadBits() const { return getRows().size(); }
    ::llvm::ArrayRef<int64_t> getSteps(unsigned axis) const {
      return axis == 0 ? getRows() : getColumns();
    }
    /// The coordinate bits along `axis` that thread bits take.
    int64_t getThreadMask(unsigned axis) const;
    /// Replaces each nonzero step along `axis` by `map(step)`.
    LayoutAttr mapSteps(unsigned axis,
                        ::llvm::function_ref<int64_t(int64_t)> map) const;
  }];
}

//===----------------------------------------------------------------------===//
// Types
//===----------------------------------------------------------------------===//

class Tile_Type<string name, string typeMnemonic>
    : TypeDef<Tile_Dialect, name> {
  let mnemonic = typeMnemonic;
}

def Tile_AnySlot : Tile_Type<"Slot", "slot"> {
  let summary = "A matrix in shared or tensor memory";
  let description = [{
    In shared memory, a row has 16, 32 or 64 bytes, or a multiple of 128. Wide
    matrices are stored as panels of 128-byte rows, and each panel is swizzled
    as TMA and the tensor cores expect for its row width.

    A slot in tensor memory, such as `!tile.slot<128x144xf32, tensor>`, has 64
    or 128 rows of whole 32-bit words. An f16 takes a word of its own there.
  }];
  let parameters = (ins "int64_t":$rows, "int64_t":$columns,
                        "::mlir::Type":$elementType, "bool":$inTensorMemory);
  let builders = [
    TypeBuilder<(ins "int64_t":$rows, "int64_t":$columns,
                     "::mlir::Type":$elementType), [{
      return $_get($_ctxt, rows, columns, elementType, false);
    }]>];
  let assemblyFormat = [{
    `<` custom<Matrix>($rows, $columns, $elementType, $inTensorMemory) `>`
  }];
  let genVerifyDecl = 1;
  let extraClassDeclaration = [{
    /// The swizzle repeats every eight rows, on absolute addresses.
    static constexpr int64_t kAlignment = 1024;
    static constexpr int64_t kTensorColumnBytes = 4;

    /// The fewest columns of a swizzled slot that can hold `columns`.
    static int64_t padColumns(int64_t columns, ::mlir::Type elementType);

    int64_t getElementBytes() const {
      return getElementType().getIntOrFloatBitWidth() / 8;
    }
    int64_t getRowBytes() const { return getColumns() * getElementBytes(); }
    int64_t getSwizzleBytes() const {
      return std::min<int64_t>(getRowBytes(), 128);
    }
    int64_t getNumPanels() const { return getRowBytes() / getSwizzleBytes(); }
    int64_t getPanelBytes() const {
      return ::llvm::alignTo(getRows() * getSwizzleBytes(), kAlignment);
    }
    int64_t getBytes() const { return getNumPanels() * getPanelBytes(); }

    int64_t getTensorColumns() const {
      return getElementType().isF16() ? getColumns()
                                      : getRowBytes() / kTensorColumnBytes;
    }
    /// Its size in the unit of its memory's addresses.
    int64_t getExtent() const {
      return getInTensorMemory() ? getTensorColumns() : getBytes();
    }
  }];
}

class Tile_SlotIn<string memory, string test> : Type<
    And<[Tile_AnySlot.predicate,
         CPred<test # "::llvm::cast<::fp8attn::tile::SlotType>($_self)"
                      ".getInTensorMemory()">]>,
    "slot in " # memory # " memory", "::fp8attn::tile::SlotType">;
def Tile_SlotType : Tile_SlotIn<"shared", "!">;
def Tile_TensorSlot : Tile_SlotIn<"tensor", "">;

def Tile_RingType : Tile_Type<"Ring", "ring"> {
  let summary = "A queue of slots; its depth is a power of two";
  let parameters = (ins "int64_t":$depth, "SlotType":$slot);
  let assemblyFormat = "`<` $depth `,` $slot `>`";
  let genVerifyDecl = 1;
}

def Tile_TensorMapType : Tile_Type<"TensorMap", "tensor_map"> {
  let summary = "A TMA view of global memory";
  let description = [{
    One transfer moves a `box`, whose axes are those of the memref, into a panel
    with rows of `swizzle` bytes.
  }];
  let parameters = (ins ArrayRefParameter<"int64_t">:$box, "int64_t":$swizzle);
  let assemblyFormat =
      "`<` `box` `=` `[` $box `]` `,` `swizzle` `=` $swizzle `>`";
  let genVerifyDecl = 1;
}

def Tile_PendingType : Tile_Type<"Pending", "pending"> {
  let summary = "A product that the tensor cores may still be writing";
  let parameters = (ins "::mlir::ShapedType":$value);
  let assemblyFormat = "`<` $value `>`";
}

def Tile_Tile : Type<CPred<"::fp8attn::tile::isTile($_self)">,
                     "register tile", "::mlir::RankedTensorType">;

class Tile_TileOf<list<Type> elements> : ShapedContainerType<
    elements, Tile_Tile.predicate, "register tile", "::mlir::RankedTensorType">;

// A tile, or one thread's share of it after `--tile-distribute`.
class Tile_RegistersOf<list<Type> elements> : ShapedContainerType<
    elements, Or<[Tile_Tile.predicate, IsFixedVectorOfRankPred<[1]>]>,
    "register tile or 1-D vector", "::mlir::ShapedType">;

#endif // FP8ATTN_DIALECT_TILE_IR_TILEBASE_TD
