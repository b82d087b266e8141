//===- TileOps.cpp - Verifiers and inference of tile operations -----------===//

#include "fp8attn/Dialect/Tile/IR/Tile.h"

#include "mlir/Dialect/Utils/IndexingUtils.h"
#include "mlir/Dialect/Utils/StaticValueUtils.h"
#include "mlir/IR/Matchers.h"
#include "mlir/IR/PatternMatch.h"

using namespace mlir;
using namespace fp8attn::tile;

//===----------------------------------------------------------------------===//
// The host function
//===----------------------------------------------------------------------===//

static LogicalResult verifyCount(Operation *op, StringRef what, size_t count,
                                 size_t rank) {
  if (count != rank)
    return op->emitOpError()
           << "has " << count << " " << what << " for " << rank << " axes";
  return success();
}

LogicalResult BindShapeOp::verify() {
  return verifyCount(*this, "sizes", getSizes().size(),
                     getMemref().getType().getRank());
}

LogicalResult RequireOp::canonicalize(RequireOp op, PatternRewriter &rewriter) {
  if (!matchPattern(op.getCondition(), m_One()))
    return failure();
  rewriter.eraseOp(op);
  return success();
}

LogicalResult TensorMapOp::verify() {
  MemRefType memref = getMemref().getType();
  ArrayRef<int64_t> box = getType().getBox();
  if (failed(verifyCount(*this, "box sizes", box.size(), memref.getRank())))
    return failure();
  if (!memref.isLastDimUnitStride() ||
      !memref.getElementType().isIntOrFloat() ||
      box.back() * memref.getElementTypeBitWidth() !=
          8 * getType().getSwizzle())
    return emitOpError() << "needs contiguous box rows of "
                         << getType().getSwizzle() << " bytes, got "
                         << box.back() << " elements of " << memref;
  return success();
}

//===----------------------------------------------------------------------===//
// Roles
//===----------------------------------------------------------------------===//

unsigned RolesOp::getRoleOf(Operation *op) {
  while (op->getParentOp() != *this)
    op = op->getParentOp();
  return op->getParentRegion()->getRegionNumber();
}

int32_t RolesOp::getFirstWarp(unsigned role) {
  if (role == 0)
    return 0;
  int32_t previous = getFirstWarp(role - 1);
  int32_t next = previous + getWarps()[role - 1];
  bool joins =
      previous % kWarpsPerGroup + getWarps()[role - 1] + getWarps()[role] <=
          kWarpsPerGroup &&
      getRegisters()[role] == getRegisters()[role - 1];
  return joins ? next : llvm::alignTo(next, kWarpsPerGroup);
}

LogicalResult RolesOp::verify() {
  if (getWarps().size() != getNumRegions() ||
      getRegisters().size() != getNumRegions())
    return emitOpError() << "needs a warp and a register count for each of its "
                         << getNumRegions() << " roles";
  constexpr int64_t kRegisterFile = 1 << 16;
  int64_t groups = 0, used = 0;
  for (auto [index, role, warps, registers] :
       llvm::enumerate(getRoles(), getWarps(), getRegisters())) {
    if (role.getNumArguments() != 1 ||
        !role.getArgument(0).getType().isSignlessInteger(32))
      return emitOpError() << "role " << index << " needs one i32 argument";
    if (warps < 1 || registers < 24 || registers > 256 || registers % 8)
      return emitOpError() << "role " << index
                           << " needs warps, and 24 to 256 registers in steps "
                              "of 8, got "
                           << warps << " and " << registers;
    groups += getNumGroups(index);
    used += int64_t(getNumGroups(index)) * kGroupSize * registers;
  }
  // A block has at most 1024 threads.
  constexpr int64_t kMaxGroups = 8;
  if (groups < 1 || groups > kMaxGroups)
    return emitOpError() << "needs 1 to " << kMaxGroups << " warpgroups, got "
                         << groups;
  if (used > kRegisterFile)
    return emitOpError() << "uses " << used << " of a multiprocessor's "
                         << kRegisterFile << " registers";
  if (!isa_and_present<gpu::ReturnOp>((*this)->getNextNode()))
    return emitOpError("must be the kernel's last op");
  return success();
}

int32_t fp8attn::tile::getRoleWarps(Operation *op) {
  auto roles = op->getParentOfType<RolesOp>();
  return roles ? roles.getWarps()[roles.getRoleOf(op)] : 0;
}

static LogicalResult verifyInWarpgroups(Operation *op, int32_t fewest) {
  int32_t warps = getRoleWarps(op);
  if (warps < fewest * kWarpsPerGroup || warps % kWarpsPerGroup)
    return op->emitOpError() << "needs a role of at least " << fewest
                             << " whole warpgroups, got " << warps << " warps";
  return success();
}

LogicalResult SyncOp::verify() {
  return getRoleWarps(*this) == 1 ? success() : verifyInWarpgroups(*this, 1);
}

//===----------------------------------------------------------------------===//
// Shared memory
//===----------------------------------------------------------------------===//

LogicalResult RingOp::verify() {
  if (!llvm::isPowerOf2_64(getNumBuffers()) ||
      getNumBuffers() > getType().getDepth())
    return emitOpError() << "needs a power of two of buffers up to its depth, "
                            "got "
                         << getBuffers();
  llvm::SmallDenseSet<unsigned> writers, readers;
  for (Operation *user : getRing().getUsers()) {
    if (getType().getSlot().getInTensorMemory() &&
        !isa<AcquireOp, ReserveOp, SkipOp>(user))
      return emitOpError() << "is in tensor memory, which " << user->getName()
                           << " cannot write";
    if (isa<FillOp, SkipOp>(user))
      continue;
    auto roles = user->getParentOfType<RolesOp>();
    if (!roles || !isa<CopyOp, SendOp, ReserveOp, AcquireOp>(user))
      return emitOpError() << "can only be filled, or copied into and acquired "
                              "from inside a role, but is used by "
                           << user->getName();
    (isa<AcquireOp>(user) ? readers : writers).insert(roles.getRoleOf(user));
  }
  if (writers.empty() && readers.empty())
    return success();
  if (writers.size() != 1 || readers.empty() ||
      readers.contains(*writers.begin()))
    return emitOpError()
           << "needs one role that copies and others that acquire, got "
           << writers.size() << " copying and " << readers.size()
           << " acquiring";
  return success();
}

/// The declaration has the ring's addresses.
static LogicalResult verifyDeclared(Operation *op, Value ring) {
  if (!ring.getDefiningOp<RingOp>())
    return op->emitOpError("needs a ring straight from tile.ring");
  return success();
}

LogicalResult AcquireOp::inferReturnTypes(MLIRContext *,
                                          std::optional<Location> loc,
                                          Adaptor adaptor,
                                          SmallVectorImpl<Type> &types) {
  TypeRange rings = adaptor.getRings().getTypes();
  if (rings.empty() || !llvm::all_of(rings, llvm::IsaPred<RingType>))
    return emitOptionalError(loc, "expected one or more rings");
  for (Type ring : rings)
    types.push_back(cast<RingType>(ring).getSlot());
  return success();
}

LogicalResult FillOp::verify() {
  SlotType slot = getRing().getType().getSlot();
  if (!isa<FloatAttr>(getValue()) ||
      getValue().getType() != slot.getElementType() ||
      getFirstRow() >= slot.getRows() || slot.getNumPanels() != 1)
    return emitOpError() << "needs a float element and a row of a slot with "
                            "one panel, got "
                         << getValue() << " and row " << getFirstRow() << " of "
                         << slot;
  return verifyDeclared(*this, getRing());
}

static LogicalResult verifyWriter(Operation *op, Value ring) {
  if (int32_t warps = getRoleWarps(op); warps != 1)
    return op->emitOpError() << "needs a role of one warp, got " << warps;
  return verifyDeclared(op, ring);
}

LogicalResult SendOp::verify() {
  SlotType slot = getRing().getType().getSlot();
  if (getValues().size() > 4 || !slot.getElementType().isSignlessInteger(32))
    return emitOpError() << "sends up to 4 values to a slot of i32, got "
                         << getValues().size() << " and " << slot;
  return verifyWriter(*this, getRing());
}

/// Checks that the indices are those of one or more boxes.
template <typename Op>
static LogicalResult verifyBoxes(Op op) {
  size_t count = op.getIndices().size();
  size_t rank = op.getMap().getType().getBox().size();
  return count && count % rank == 0 ? success()
                                    : verifyCount(op, "indices", count, rank);
}

LogicalResult PrefetchOp::verify() { return verifyBoxes(*this); }

LogicalResult CopyOp::verify() {
  if (failed(verifyBoxes(*this)))
    return failure();
  TensorMapType map = getMap().getType();
  SlotType slot = getRing().getType().getSlot();
  ArrayRef<int64_t> box = map.getBox();
  int64_t boxes = std::ssize(getIndices()) / std::ssize(box);
  int64_t rows = computeProduct(box.drop_back());
  if (boxes > 1 && (rows % 8 || boxes * rows > slot.getRows()))
    return emitOpError() << "cannot stack " << boxes << " boxes of " << rows
                         << " rows in " << slot;
  if (map.getSwizzle() != slot.getSwizzleBytes() ||
      box.back() * slot.getElementBytes() != map.getSwizzle() ||
      rows > slot.getRows())
    return emitOpError() << "cannot fit " << map << " in a panel of " << slot;
  return verifyWriter(*this, getRing());
}

LogicalResult AcquireOp::verify() {
  return success(llvm::all_of(getRings(), [&](Value ring) {
    return succeeded(verifyDeclared(*this, ring));
  }));
}

LogicalResult ReleaseOp::verify() {
  if (!getRoleWarps(*this))
    return emitOpError("must be inside a role");
  return success();
}

LogicalResult ReserveOp::verify() { return verifyDeclared(*this, getRing()); }

LogicalResult PublishOp::verify() {
  if (!getSlot().getDefiningOp<ReserveOp>())
    return emitOpError("needs a slot straight from tile.reserve");
  return success();
}

LogicalResult SkipOp::verify() {
  return success(succeeded(verifyDeclared(*this, getRing())) &&
                 succeeded(verifyInWarpgroups(*this, 2)));
}

LogicalResult ScratchOp::verify() {
  if (!(*this)->getParentOfType<gpu::GPUFuncOp>())
    return emitOpError("must be inside a kernel");
  // It has no barriers, so it must not reach a release, even through a loop.
  for (Operation *user : getSlot().getUsers())
    if (isa<ReleaseOp>(user) || user->getDialect() != (*this)->getDialect())
      return emitOpError() << "can only be read and written, but is used by "
                           << user->getName();
  return success();
}

LogicalResult RunOp::verify() {
  SlotType slot = getSlot().getType();
  MemRefType run = getType();
  if (run.getRank() != 1 || !run.getLayout().isIdentity() ||
      run.getElementType() != slot.getElementType() ||
      !gpu::GPUDialect::hasWorkgroupMemoryAddressSpace(run) ||
      run.getNumElements() > 16 / slot.getElementBytes())
    return emitOpError() << "views up to 16 bytes of " << slot
                         << " as a 1-D memref in workgroup memory, got "
                         << getType();
  return success();
}

//===----------------------------------------------------------------------===//
// Tensor cores
//===----------------------------------------------------------------------===//

/// Checks that a product can read `count` rows of `slot` from `first`.
static LogicalResult verifyRows(Operation *op, SlotType slot, Value first,
                                int64_t count) {
  int64_t row = getConstantIntValue(first).value_or(0);
  if (row < 0 || row % 8 || row + count > slot.getRows())
    return op->emitOpError()
           << "reads " << count << " rows from row " << row
           << ", which must be a multiple of 8 and keep them inside " << slot;
  return success();
}

LogicalResult MmaOp::verify() {
  if (getResult().use_empty() ||
      !llvm::all_of(getResult().getUsers(), llvm::IsaPred<WaitOp>))
    return emitOpError("must be used by tile.wait, and by nothing else");
  if (getRoleWarps(*this) && failed(verifyInWarpgroups(*this, 1)))
    return failure();
  ShapedType product = getType().getValue();
  SlotType rhs = getRhs().getType();
  auto lhsSlot = dyn_cast<SlotType>(getLhs().getType());
  if (bool(lhsSlot) != bool(getLhsRow()))
    return emitOpError("takes a row for its left operand only from a slot");
  if (getInit() && getInit().getType() != product)
    return emitOpError() << "adds " << getInit().getType()
                         << " to a product of " << product;
  for (SlotType slot : {lhsSlot, rhs})
    if (slot &&
        (!isa<Float8E4M3FNType, Float8E5M2Type>(slot.getElementType()) ||
         getDepth() == 0 || getDepth() % kMmaDepthBytes ||
         getDepth() > slot.getColumns()))
      return emitOpError() << "sums FP8 columns in steps of 32, got "
                           << getDepth() << " of " << slot;

  // After distribution, each thread has its share of the same two tiles.
  auto share = dyn_cast<VectorType>(product);
  auto getOperandType = [&](int64_t columns, Type element,
                            LayoutAttr layout) -> Type {
    if (share)
      return VectorType::get(kMmaRows * columns / kGroupSize, element);
    return RankedTensorType::get({kMmaRows, columns}, element, layout);
  };
  int64_t columns =
      !product.hasStaticShape()
          ? 0
          : product.getNumElements() * (share ? kGroupSize : 1) / kMmaRows;
  if (columns < 8 || columns > 256 || columns % 8 ||
      product != getOperandType(columns, product.getElementType(),
                                LayoutAttr::getAccumulator(getContext())))
    return emitOpError() << "gives 64 rows of 8 to 256 columns in the "
                            "accumulator layout, not "
                         << product;
  if (failed(verifyRows(*this, rhs, getRhsRow(), columns)))
    return failure();
  if (lhsSlot)
    return verifyRows(*this, lhsSlot, getLhsRow(), kMmaRows);
  Type expected = getOperandType(getDepth(), getElementTypeOrSelf(getLhs()),
                                 LayoutAttr::getLeftOperand(getContext()));
  if (getLhs().getType() != expected)
    return emitOpError() << "needs a left operand of " << expected << ", got "
                         << getLhs().getType();
  return success();
}

LogicalResult WaitOp::verify() {
  auto mma = getProduct().getDefiningOp<MmaOp>();
  if (!mma || mma->getBlock() != (*this)->getBlock())
    return emitOpError("needs a product that started in the same block");
  return success();
}

//===----------------------------------------------------------------------===//
// Loads and stores
//===----------------------------------------------------------------------===//

static LogicalResult verifyElementType(Operation *op, RankedTensorType tile,
                                       Type expected) {
  if (tile.getElementType() != expected)
    return op->emitOpError()
           << "needs elements of " << expected << ", got " << tile;
  return success();
}

static LogicalResult verifyRows(Operation *op, MemRefType memref) {
  if (memref.getRank() < 2 || !memref.isLastDimUnitStride() ||
      memref.isDynamicDim(memref.getRank() - 1))
    return op->emitOpError()
           << "needs contiguous rows of a static size, got " << memref;
  return success();
}

template <typename Op>
static LogicalResult verifyTransfer(Op op) {
  RankedTensorType tile = op.getTile().getType();
  auto memref = dyn_cast<MemRefType>(op.getBase().getType());
  auto slot = dyn_cast<SlotType>(op.getBase().getType());
  if (memref && failed(verifyRows(op, memref)))
    return failure();
  if (!llvm::is_contained({8, 16, 32, 64}, tile.getElementTypeBitWidth()))
    return op.emitOpError() << "moves elements of 8, 16, 32 or 64 bits, got "
                            << tile.getElementType();
  if (slot && (tile.getDimSize(1) > slot.getColumns() ||
               (!op.getRows() && tile.getDimSize(0) > slot.getRows())))
    return op.emitOpError() << "cannot fit " << tile << " in " << slot;
  if (failed(verifyCount(op, "indices", op.getIndices().size(),
                         memref ? memref.getRank() : 2)))
    return failure();
  return verifyElementType(
      op, tile, memref ? memref.getElementType() : slot.getElementType());
}

LogicalResult LoadOp::verify() { return verifyTransfer(*this); }
LogicalResult StoreOp::verify() { return verifyTransfer(*this); }

template <typename Op>
static LogicalResult verifyIndexed(Op op, bool takesRows = false) {
  RankedTensorType tile = op.getTile().getType();
  if (takesRows)
    tile = getReducedType(tile, {tile.getDimSize(0), 1});
  MemRefType memref = op.getBase().getType();
  for (Type type : op->getOperandTypes())
    if (isTile(type) && type != tile.clone(getElementTypeOrSelf(type)))
      return op.emitOpError() << "needs the shape and layout of " << tile
                              << " throughout, got " << type;
  if (failed(verifyCount(op, "indices", op.getIndices().size(),
                         memref.getRank() - takesRows)))
    return failure();
  return verifyElementType(op, tile, memref.getElementType());
}

LogicalResult ClampedLoadOp::verify() {
  if (MemRefType memref = getBase().getType(); memref.getRank() < 2)
    return emitOpError() << "needs at least two axes, got " << memref;
  return verifyIndexed(*this);
}

LogicalResult GatherOp::verify() {
  if (takesRows() && failed(verifyRows(*this, getBase().getType())))
    return failure();
  return verifyIndexed(*this, takesRows());
}

LogicalResult LoadTransposedOp::inferReturnTypes(MLIRContext *context,
                                                 std::optional<Location> loc,
                                                 Adaptor adaptor,
                                                 SmallVectorImpl<Type> &types) {
  auto slot = dyn_cast<SlotType>(adaptor.getSlot().getType());
  int64_t rows = adaptor.getRows();
  if (!slot || slot.getElementBytes() != 1 || slot.getColumns() < kMmaRows ||
      rows == 0 || rows % kWarpSize || rows > slot.getRows())
    return emitOptionalError(loc, "expected a multiple of 32 rows of an 8-bit "
                                  "slot that has at least 64 columns");
  types.push_back(RankedTensorType::get(
      {kMmaRows, rows}, slot.getElementType(),
      LayoutAttr::getAccumulator(context).mapSteps(
          0, [](int64_t step) { return step < 8 ? 2 * step : step; })));
  return success();
}

static LogicalResult verifyRowScatter(ScatterOp op) {
  MemRefType memref = op.getBase().getType();
  if (failed(verifyRows(op, memref)) ||
      failed(
          verifyCount(op, "indices", op.getIndices().size(), memref.getRank())))
    return failure();
  if (op.getMaximum() || isTile(op.getIndices().back().getType()))
    return op.emitOpError(
        "writes whole rows only from a scalar column, and without a maximum");
  RankedTensorType tile = op.getTile().getType();
  RankedTensorType column = getReducedType(tile, {tile.getDimSize(0), 1});
  for (Type type : llvm::drop_begin(op->getOperandTypes()))
    if (isTile(type) && type != column.clone(getElementTypeOrSelf(type)))
      return op.emitOpError() << "needs the shape and layout of " << column
                              << " for each row, got " << type;
  return verifyElementType(op, tile, memref.getElementType());
}

LogicalResult ExtractOp::verify() {
  RankedTensorType row = getSource().getType();
  ArrayRef<int64_t> lanes = getLayout(row).getColumns().take_front(kLaneBits);
  if (row.getNumElements() != 1 && (row.getNumElements() != kWarpSize ||
                                    lanes != ArrayRef<int64_t>{1, 2, 4, 8, 16}))
    return emitOpError() << "needs one element, or a row with one for each "
                            "thread of a warp in order, got "
                         << row;
  return success();
}

LogicalResult ScatterOp::verify() {
  if (takesRows())
    return verifyRowScatter(*this);
  if (getMaximum() && failed(verifyElementType(*this, getTile().getType(),
                                               Float32Type::get(getContext()))))
    return failure();
  return verifyIndexed(*this);
}

//===----------------------------------------------------------------------===//
// Blocks: broadcast and reduce
//===----------------------------------------------------------------------===//

/// Checks that `reduced` has one element for each block of `tile`.
static LogicalResult verifyBlocks(Operation *op, RankedTensorType tile,
                                  RankedTensorType reduced) {
  for (const auto &[axis, size, count] :
       llvm::enumerate(tile.getShape(), reduced.getShape()))
    if (size % count || (count > 1 && !llvm::isPowerOf2_64(size / count)))
      return op->emitOpError()
             << "cannot cut the " << size << " elements of axis " << axis
             << " into " << count << " blocks of a power of two";
  RankedTensorType expected =
      getReducedType(tile, {reduced.getDimSize(0), reduced.getDimSize(1)});
  if (reduced != expected)
    return op->emitOpError() << "expected the blocks of " << tile << " as "
                             << expected << ", got " << reduced;
  return success();
}

LogicalResult ColumnsBeforeOp::verify() {
  RankedTensorType limit = getLimit().getType();
  if (limit.getDimSize(0) != getType().getDimSize(0) ||
      limit.getDimSize(1) != 1)
    return emitOpError() << "needs one limit for each row, got " << limit;
  return verifyBlocks(*this, getType().clone(limit.getElementType()), limit);
}

LogicalResult BroadcastOp::verify() {
  if (auto source = dyn_cast<RankedTensorType>(getSource().getType()))
    return verifyBlocks(*this, getType(), source);
  return verifyElementType(*this, getType(), getSource().getType());
}

Coordinate BroadcastOp::getSourceCoordinate(Coordinate coordinate) {
  auto source = cast<RankedTensorType>(getSource().getType());
  for (unsigned axis : {0, 1})
    coordinate[axis] /= getType().getDimSize(axis) / source.getDimSize(axis);
  return coordinate;
}

SmallVector<unsigned> ReduceOp::getReducedThreadBits() {
  LayoutAttr source = getLayout(getSource().getType());
  LayoutAttr result = getLayout(getType());
  auto moves = [](LayoutAttr layout, unsigned bit) {
    return layout.getRows()[bit] || layout.getColumns()[bit];
  };
  return llvm::filter_to_vector(
      llvm::seq(source.getNumThreadBits()),
      [&](unsigned bit) { return moves(source, bit) && !moves(result, bit); });
}

LogicalResult ReduceOp::verify() {
  RankedTensorType source = getSource().getType();
  if (source.getElementType().isFloat(16))
    source = source.clone(Float32Type::get(getContext()));
  if (failed(verifyBlocks(*this, source, getType())))
    return failure();
  Type element = getType().getElementType();
  if (!element.isF32() && !element.isSignlessInteger(32))
    return emitOpError() << "combines f32 or i32, got " << element;
  using enum vector::CombiningKind;
  if (!llvm::is_contained({ADD, MUL}, getKind()) &&
      element.isF32() !=
          llvm::is_contained({MINNUMF, MAXNUMF, MINIMUMF, MAXIMUMF}, getKind()))
    return emitOpError() << "cannot combine " << element << " by "
                         << stringifyCombiningKind(getKind());
  if (getRoleWarps(*this) &&
      llvm::any_of(getReducedThreadBits(),
                   [](unsigned bit) { return bit >= kLaneBits; }))
    return emitOpError("cannot span warps inside a role");
  return success();
}

//===----------------------------------------------------------------------===//
// Views
//===----------------------------------------------------------------------===//

LogicalResult TransposeOp::inferReturnTypes(MLIRContext *context,
                                            std::optional<Location> loc,
                                            Adaptor adaptor,
                                            SmallVectorImpl<Type> &types) {
  if (!isTile(adaptor.getSource().getType()))
    return emitOptionalError(loc, "expected a register tile");
  auto source = cast<RankedTensorType>(adaptor.getSource().getType());
  LayoutAttr layout = getLayout(source);
  types.push_back(RankedTensorType::get(
      {source.getDimSize(1), source.getDimSize(0)}, source.getElementType(),
      LayoutAttr::get(context, layout.getColumns(), layout.getRows())));
  return success();
}

Coordinate TransposeOp::getSourceCoordinate(Coordinate coordinate) {
  return {coordinate[1], coordinate[0]};
}

LogicalResult PermuteOp::inferReturnTypes(MLIRContext *context,
                                          std::optional<Location> loc,
                                          Adaptor adaptor,
                                          SmallVectorImpl<Type> &types) {
  auto source = dyn_cast<RankedTensorType>(adaptor.getSource().getType());
  ArrayRef<int64_t> bits = adaptor.getBits();
  unsigned axis = adaptor.getAxis();
  if (!source || !isTile(source) || axis > 1 || !isPermutationVector(bits) ||
      bits.size() >
          size_t(llvm::countr_zero<uint64_t>(source.getDimSize(axis))))
    return emitOptionalError(loc, "expected a permutation of the low index "
                                  "bits of an axis of a register tile");
  types.push_back(source.cloneWithEncoding(getLayout(source).mapSteps(
      axis, [&](int64_t step) { return permuteBits(step, bits); })));
  return success();
}

Coordinate PermuteOp::getSourceCoordinate(Coordinate coordinate) {
  coordinate[getAxis()] =
      permuteBits(coordinate[getAxis()], invertPermutationVector(getBits()));
  return coordinate;
}

LogicalResult SliceOp::verify() {
  RankedTensorType source = getSource().getType();
  int64_t columns = getType().getDimSize(1);
  int64_t period = llvm::NextPowerOf2(getLayout(source).getThreadMask(1));
  if (getType() != source.clone({source.getDimSize(0), columns}) ||
      getColumn() % period || getColumn() + columns > source.getDimSize(1))
    return emitOpError() << "must keep the rows and the layout of " << source
                         << ", and stay inside it from a multiple of " << period
                         << " columns, got " << getType() << " from "
                         << getColumn();
  return success();
}

LogicalResult ConcatOp::inferReturnTypes(MLIRContext *,
                                         std::optional<Location> loc,
                                         Adaptor adaptor,
                                         SmallVectorImpl<Type> &types) {
  ValueRange sources = adaptor.getSources();
  if (sources.empty() || !isTile(sources.front().getType()))
    return emitOptionalError(loc, "expected one or more register tiles");
  auto source = cast<RankedTensorType>(sources.front().getType());
  types.push_back(source.clone(
      {source.getDimSize(0), source.getDimSize(1) * std::ssize(sources)}));
  return success();
}

Coordinate SliceOp::getSourceCoordinate(Coordinate coordinate) {
  return {coordinate[0], coordinate[1] + getColumn()};
}
