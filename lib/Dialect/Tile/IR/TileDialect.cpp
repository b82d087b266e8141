//===- TileDialect.cpp - The tile dialect and its types -------------------===//

#include "fp8attn/Dialect/Tile/IR/Tile.h"

#include "mlir/IR/DialectImplementation.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace fp8attn::tile;

static ParseResult parseMatrix(AsmParser &parser, int64_t &rows,
                               int64_t &columns, Type &elementType,
                               bool &inTensorMemory) {
  SMLoc loc = parser.getCurrentLocation();
  SmallVector<int64_t, 2> shape;
  if (parser.parseDimensionList(shape, /*allowDynamic=*/false))
    return failure();
  if (shape.size() != 2)
    return parser.emitError(loc, "expected two dimensions");
  rows = shape[0];
  columns = shape[1];
  if (parser.parseType(elementType))
    return failure();
  inTensorMemory = succeeded(parser.parseOptionalComma());
  return inTensorMemory ? parser.parseKeyword("tensor")
                        : ParseResult(success());
}

static void printMatrix(AsmPrinter &printer, int64_t rows, int64_t columns,
                        Type elementType, bool inTensorMemory) {
  printer << rows << 'x' << columns << 'x' << elementType
          << (inTensorMemory ? ", tensor" : "");
}

#include "fp8attn/Dialect/Tile/IR/TileOpsDialect.cpp.inc"

#define GET_ATTRDEF_CLASSES
#include "fp8attn/Dialect/Tile/IR/TileOpsAttributes.cpp.inc"

#define GET_TYPEDEF_CLASSES
#include "fp8attn/Dialect/Tile/IR/TileOpsTypes.cpp.inc"

#define GET_OP_CLASSES
#include "fp8attn/Dialect/Tile/IR/TileOps.cpp.inc"

namespace {
struct TileAsmInterface : OpAsmDialectInterface {
  using OpAsmDialectInterface::OpAsmDialectInterface;

  AliasResult getAlias(Attribute attr, raw_ostream &os) const override {
    if (!isa<LayoutAttr>(attr))
      return AliasResult::NoAlias;
    bool isAccumulator = attr == LayoutAttr::getAccumulator(getContext());
    os << (isAccumulator ? "accumulator" : "layout");
    return AliasResult::FinalAlias;
  }
};
} // namespace

void TileDialect::initialize() {
  addAttributes<
#define GET_ATTRDEF_LIST
#include "fp8attn/Dialect/Tile/IR/TileOpsAttributes.cpp.inc"
      >();
  addTypes<
#define GET_TYPEDEF_LIST
#include "fp8attn/Dialect/Tile/IR/TileOpsTypes.cpp.inc"
      >();
  addOperations<
#define GET_OP_LIST
#include "fp8attn/Dialect/Tile/IR/TileOps.cpp.inc"
      >();
  addInterfaces<TileAsmInterface>();
}

static auto getTensorMemoryAttr(gpu::GPUFuncOp kernel) {
  return TileDialect::TensorMemoryAttrHelper(kernel.getContext());
}

std::optional<TensorMemoryUse> TensorMemoryUse::of(gpu::GPUFuncOp kernel) {
  DenseI32ArrayAttr use = getTensorMemoryAttr(kernel).getAttr(kernel);
  if (!use || use.size() != 2)
    return std::nullopt;
  return TensorMemoryUse{use[0], use[1]};
}

void TensorMemoryUse::record(gpu::GPUFuncOp kernel) const {
  getTensorMemoryAttr(kernel).setAttr(
      kernel,
      DenseI32ArrayAttr::get(kernel.getContext(), {columns, addressOffset}));
}

int64_t SlotType::padColumns(int64_t columns, Type elementType) {
  int64_t elementBytes = elementType.getIntOrFloatBitWidth() / 8;
  int64_t bytes = columns * elementBytes;
  return llvm::alignTo(bytes, bytes <= 64 ? 32 : 128) / elementBytes;
}

LogicalResult SlotType::verify(function_ref<InFlightDiagnostic()> emitError,
                               int64_t rows, int64_t columns, Type elementType,
                               bool inTensorMemory) {
  if (!elementType.isIntOrFloat() ||
      !llvm::is_contained({8u, 16u, 32u}, elementType.getIntOrFloatBitWidth()))
    return emitError() << "slot elements must have 8, 16 or 32 bits, got "
                       << elementType;
  constexpr int64_t kMaxSize = 1 << 20;
  if (rows > kMaxSize || columns > kMaxSize)
    return emitError() << "a slot of " << rows << " x " << columns
                       << " elements does not fit in shared memory";
  int64_t bytes = columns * elementType.getIntOrFloatBitWidth() / 8;
  if (inTensorMemory) {
    if ((rows != kMmaRows && rows != kTensorLanes) || columns < 1 ||
        bytes % kTensorColumnBytes)
      return emitError() << "a slot in tensor memory needs 64 or 128 rows of "
                            "whole words, got "
                         << rows << " rows of " << columns << " x "
                         << elementType;
    return success();
  }
  if (rows < 1 || columns < 1 ||
      (bytes != 16 && columns != padColumns(columns, elementType)))
    return emitError()
           << "a slot needs rows of 16, 32, 64 or a multiple of 128 "
              "bytes, got "
           << rows << " rows of " << columns << " x " << elementType;
  return success();
}

LogicalResult RingType::verify(function_ref<InFlightDiagnostic()> emitError,
                               int64_t depth, SlotType slot) {
  // One thread initialises each slot's barriers.
  if (depth < 1 || depth > kGroupSize || !llvm::isPowerOf2_64(depth))
    return emitError() << "ring depth must be a power of two up to "
                       << kGroupSize << ", got " << depth;
  return success();
}

LogicalResult
TensorMapType::verify(function_ref<InFlightDiagnostic()> emitError,
                      ArrayRef<int64_t> box, int64_t swizzle) {
  if (box.size() < 2 || box.size() > 5 ||
      llvm::any_of(box, [](int64_t size) { return size < 1 || size > 256; }))
    return emitError() << "TMA takes 2 to 5 box sizes from 1 to 256, got ["
                       << box << "]";
  if (!llvm::is_contained({32, 64, 128}, swizzle))
    return emitError() << "TMA swizzles 32, 64 or 128 bytes, got " << swizzle;
  return success();
}
