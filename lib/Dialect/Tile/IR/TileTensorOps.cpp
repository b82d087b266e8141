//===- TileTensorOps.cpp - Verifiers of operations on tensor memory -------===//

#include "fp8attn/Dialect/Tile/IR/Tile.h"

#include "mlir/Dialect/Utils/StaticValueUtils.h"

using namespace mlir;
using namespace fp8attn::tile;

static LogicalResult verifyAccess(Operation *op, ShapedType tile, SlotType slot,
                                  Value column) {
  if (int32_t warps = getRoleWarps(op); warps % kWarpsPerGroup)
    return op->emitOpError()
           << "needs whole warpgroups, got " << warps << " warps";

  MLIRContext *context = op->getContext();
  Type element = slot.getElementType();
  LayoutAttr layout =
      slot.getRows() == kTensorLanes ? LayoutAttr::getRowPerThread(context)
      : slot.getElementBytes() > 1   ? LayoutAttr::getAccumulator(context)
                                     : LayoutAttr::getLeftOperand(context);
  bool isShare = isa<VectorType>(tile);
  int64_t columns =
      tile.getNumElements() * (isShare ? kGroupSize : 1) / slot.getRows();
  int64_t step = std::max<int64_t>(llvm::NextPowerOf2(layout.getThreadMask(1)),
                                   4 / slot.getElementBytes());
  int64_t first = getConstantIntValue(column).value_or(0);
  if (columns % step || first % step || first < 0 ||
      first + columns > slot.getColumns())
    return op->emitOpError()
           << "takes " << columns << " columns from column " << first
           << ", which must be multiples of " << step << " inside " << slot;
  if (tile.getElementType() != element ||
      (!isShare && getLayout(tile) != layout) ||
      (!isShare && tile.getDimSize(0) != slot.getRows()))
    return op->emitOpError() << "needs the rows and elements of " << slot
                             << " in " << layout << ", got " << tile;
  return success();
}

LogicalResult TensorLoadOp::verify() {
  return verifyAccess(*this, getType(), getSlot().getType(), getColumn());
}

LogicalResult TensorStoreOp::verify() {
  return verifyAccess(*this, getTile().getType(), getSlot().getType(),
                      getColumn());
}

static LogicalResult verifyOneWarp(Operation *op) {
  if (int32_t warps = getRoleWarps(op); warps != 1)
    return op->emitOpError() << "needs a role of one warp, got " << warps;
  return success();
}

static LogicalResult verifyWarpgroups(Operation *op) {
  if (int32_t warps = getRoleWarps(op); !warps || warps % kWarpsPerGroup)
    return op->emitOpError()
           << "needs a role of whole warpgroups, got " << warps << " warps";
  return success();
}

/// Checks that `slot` has `rows` rows from `row` and `columns` columns from
/// `column`.
static LogicalResult verifyInside(Operation *op, SlotType slot, int64_t row,
                                  int64_t rows, int64_t column,
                                  int64_t columns) {
  if (row < 0 || row % 8 || row + rows > slot.getRows() || column < 0 ||
      column + columns > slot.getColumns())
    return op->emitOpError()
           << "takes " << rows << " x " << columns << " elements from (" << row
           << ", " << column << "), which must start at a multiple of 8 rows "
           << "and lie inside " << slot;
  return success();
}

static LogicalResult verifyScales(TensorMmaOp op) {
  if (!op.getLhsScales() && !op.getRhsScales())
    return success();
  int64_t columns =
      CopyScalesOp::kLineBytes *
      llvm::divideCeil(op.getDepth(), CopyScalesOp::kBlocks * kMmaDepthBytes);
  auto fits = [&](TypedValue<SlotType> scales) {
    return scales && scales.getType().getRowBytes() >= columns;
  };
  if (op.getAccumulator().getType().getRows() != kTensorLanes ||
      !op.getAccumulator().getType().getElementType().isF32() ||
      op.getWidth() > kTensorLanes || !fits(op.getLhsScales()) ||
      !fits(op.getRhsScales()))
    return op.emitOpError()
           << "with scales needs 128 rows of f32, a width of at most "
              "128, and "
           << columns << " columns of scales for each operand";
  return success();
}

LogicalResult TensorMmaOp::verify() {
  SlotType lhs = getLhs().getType(), rhs = getRhs().getType();
  SlotType accumulator = getAccumulator().getType();
  int64_t rows = accumulator.getRows(), width = getWidth(), depth = getDepth();
  for (SlotType slot : {lhs, rhs})
    if (!isa<Float8E4M3FNType, Float8E5M2Type>(slot.getElementType()) ||
        slot.getRowBytes() < kMmaDepthBytes || !depth || depth % kMmaDepthBytes)
      return emitOpError() << "sums FP8 values in steps of 32, got " << depth
                           << " of " << slot;
  int64_t step = rows == kTensorLanes || getTransposed() ? 16 : 8;
  if (!isa<Float16Type, Float32Type>(accumulator.getElementType()) || !width ||
      width > 256 || width % step || getColumn() % step)
    return emitOpError() << "gives up to 256 columns of f32 or f16 in steps of "
                         << step << ", not " << width << " from " << getColumn()
                         << " of " << accumulator;
  if (lhs.getInTensorMemory() &&
      (lhs.getRows() != rows || !isZeroInteger(getLhsRow())))
    return emitOpError() << "needs the accumulator's " << rows
                         << " rows, from row 0, in " << lhs;

  if (getFirstSummed() && (getTransposed() || getLhsScales()))
    return emitOpError(
        "with scales or a transposed operand sums from column 0");

  int64_t lhsRow = getConstantIntValue(getLhsRow()).value_or(0);
  int64_t start = getConstantIntValue(getRhsStart()).value_or(0);
  if (getTransposed() &&
      (start % rhs.getSwizzleBytes() || width > rhs.getSwizzleBytes()))
    return emitOpError() << "transposes the start of one panel, got " << width
                         << " columns from " << start << " of " << rhs;
  return success(
      succeeded(
          verifyInside(*this, accumulator, 0, rows, getColumn(), width)) &&
      succeeded(verifyInside(*this, lhs, lhsRow, rows, 0, depth)) &&
      succeeded(getTransposed()
                    ? verifyInside(*this, rhs, 0, depth, start, width)
                    : verifyInside(*this, rhs, start, width, 0, depth)) &&
      succeeded(verifyScales(*this)) &&
      (getRoleWarps(*this) == 1 || succeeded(verifyWarpgroups(*this))));
}

LogicalResult CopyScalesOp::verify() {
  SlotType source = getSource().getType(), target = getTarget().getType();
  if (!source.getElementType().isInteger(8) ||
      !target.getElementType().isInteger(8) ||
      source.getColumns() != kLineBytes || target.getColumns() % kLineBytes ||
      target.getRows() != kTensorLanes)
    return emitOpError() << "copies lines of 16 x i8 to 128 rows of whole "
                            "lines, got "
                         << source << " and " << target;
  return success(
      succeeded(verifyInside(*this, source, getRow(),
                             target.getColumns() / kLineBytes * kLines, 0,
                             kLineBytes)) &&
      succeeded(verifyOneWarp(*this)));
}

LogicalResult TensorViewOp::verify() {
  SlotType source = getSource().getType(), result = getType();
  int64_t half = getConstantIntValue(getHalf()).value_or(0);
  int64_t column = getConstantIntValue(getColumn()).value_or(0);
  if (source.getRows() != kTensorLanes || result.getRows() != kMmaRows ||
      half < 0 || half > 1 || column < 0 ||
      column + result.getTensorColumns() > source.getTensorColumns())
    return emitOpError() << "views 64 rows inside a half of 128, got " << result
                         << " at half " << half << ", column " << column
                         << " of " << source;
  return success();
}

LogicalResult SignalOp::verify() {
  for (Operation *user : getSignal().getUsers())
    if (!isa<CommitOp, AwaitOp>(user))
      return emitOpError() << "can only be committed to and awaited, but is "
                              "used by "
                           << user->getName();
  return success();
}

/// The declaration has the signal's address.
static LogicalResult verifySignalUser(Operation *op, Value signal) {
  if (!signal.getDefiningOp<SignalOp>())
    return op->emitOpError("needs a signal straight from tile.signal");
  return verifyWarpgroups(op);
}

LogicalResult CommitOp::verify() {
  return verifySignalUser(*this, getSignal());
}

LogicalResult AwaitOp::verify() { return verifySignalUser(*this, getSignal()); }

LogicalResult TensorSyncOp::verify() { return verifyWarpgroups(*this); }
