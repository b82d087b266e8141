//===- TileLayout.cpp - The algebra of register layouts -------------------===//

#include "fp8attn/Dialect/Tile/IR/Tile.h"

using namespace mlir;
using namespace fp8attn;
using namespace fp8attn::tile;

/// A block has at most 1024 threads.
constexpr unsigned kMaxThreadBits = 10;
/// Well above the bits of a multiprocessor's registers.
constexpr int64_t kMaxElements = 1 << 22;

LayoutAttr LayoutAttr::getAccumulator(MLIRContext *context) {
  return get(context, {0, 0, 1, 2, 4, 16, 32}, {2, 4, 0, 0, 0, 0, 0});
}

LayoutAttr LayoutAttr::getLeftOperand(MLIRContext *context) {
  return getAccumulator(context).mapSteps(
      1, [](int64_t step) { return 2 * step; });
}

LayoutAttr LayoutAttr::getRowPerThread(MLIRContext *context, int64_t threads) {
  SmallVector<int64_t> rows;
  for (int64_t step = 1; step < threads; step *= 2)
    rows.push_back(step);
  return get(context, rows, SmallVector<int64_t>(rows.size()));
}

int64_t LayoutAttr::getThreadMask(unsigned axis) const {
  return llvm::accumulate(getSteps(axis), int64_t(0), std::bit_or<>());
}

LayoutAttr LayoutAttr::mapSteps(unsigned axis,
                                function_ref<int64_t(int64_t)> map) const {
  SmallVector<int64_t> steps = llvm::map_to_vector(
      getSteps(axis), [&](int64_t step) { return step ? map(step) : 0; });
  return axis == 0 ? get(getContext(), steps, getColumns())
                   : get(getContext(), getRows(), steps);
}

LogicalResult LayoutAttr::verify(function_ref<InFlightDiagnostic()> emitError,
                                 ArrayRef<int64_t> rows,
                                 ArrayRef<int64_t> columns) {
  if (rows.size() != columns.size() || rows.size() < kLaneBits ||
      rows.size() > kMaxThreadBits)
    return emitError() << "expected a row and a column step for each of 5 to "
                          "10 thread bits, got "
                       << rows.size() << " and " << columns.size();
  int64_t takenRows = 0, takenColumns = 0;
  for (const auto &[bit, row, column] : llvm::enumerate(rows, columns)) {
    if (row < 0 || column < 0 ||
        llvm::popcount<uint64_t>(row) + llvm::popcount<uint64_t>(column) > 1 ||
        (row & takenRows) || (column & takenColumns))
      return emitError() << "thread bit " << bit
                         << " must take at most one unused coordinate bit, but "
                            "steps by ("
                         << row << ", " << column << ")";
    takenRows |= row;
    takenColumns |= column;
  }
  return success();
}

LogicalResult
LayoutAttr::verifyEncoding(ArrayRef<int64_t> shape, Type elementType,
                           function_ref<InFlightDiagnostic()> emitError) const {
  if (shape.size() != 2 || shape[0] < 1 || shape[1] < 1)
    return emitError() << "a register tile needs two static, nonzero sizes";
  if (!elementType.isIntOrFloat())
    return emitError() << "a register tile holds integers or floats, got "
                       << elementType;
  if (shape[0] > kMaxElements / shape[1])
    return emitError() << "a tile of " << shape[0] << " x " << shape[1]
                       << " elements does not fit in registers";
  for (auto [axis, size] : llvm::enumerate(shape))
    if (int64_t period = llvm::NextPowerOf2(getThreadMask(axis)); size % period)
      return emitError() << "axis " << axis << " has " << size
                         << " elements, but its threads repeat every "
                         << period;
  return success();
}

bool tile::isTile(Type type) {
  auto tensor = dyn_cast<RankedTensorType>(type);
  return tensor && isa_and_present<LayoutAttr>(tensor.getEncoding());
}

LayoutAttr tile::getLayout(Type tile) {
  return cast<LayoutAttr>(cast<RankedTensorType>(tile).getEncoding());
}

RankedTensorType tile::getReducedType(RankedTensorType tile, Coordinate shape) {
  LayoutAttr layout = getLayout(tile);
  for (unsigned axis : {0, 1}) {
    int64_t block = tile.getDimSize(axis) / shape[axis];
    layout = layout.mapSteps(axis, [&](int64_t step) { return step / block; });
  }
  return RankedTensorType::get(shape, tile.getElementType(), layout);
}

int64_t tile::permuteBits(int64_t index, ArrayRef<int64_t> bits) {
  int64_t result = index >> bits.size() << bits.size();
  for (auto [from, to] : llvm::enumerate(bits))
    result |= (index >> from & 1) << to;
  return result;
}

Registers::Registers(Type tile) {
  for (auto [axis, size] : llvm::enumerate(cast<ShapedType>(tile).getShape())) {
    int64_t threadMask = getLayout(tile).getThreadMask(axis);
    for (int64_t offset = 0; offset < size; ++offset)
      if (!(offset & threadMask))
        offsets[axis].push_back(offset);
  }
}

Coordinate Registers::getCoordinate(int64_t index) const {
  int64_t columns = offsets[1].size();
  return {offsets[0][index / columns], offsets[1][index % columns]};
}

int64_t Registers::getIndex(Coordinate coordinate) const {
  auto find = [&](unsigned axis) {
    const int64_t *found = llvm::lower_bound(offsets[axis], coordinate[axis]);
    assert(*found == coordinate[axis] && "another thread holds this element");
    return found - offsets[axis].begin();
  };
  return find(0) * int64_t(offsets[1].size()) + find(1);
}

int64_t Registers::getRunLength() const {
  int64_t length = 1;
  while (length < std::ssize(offsets[1]) && offsets[1][length] == length)
    ++length;
  return length;
}
