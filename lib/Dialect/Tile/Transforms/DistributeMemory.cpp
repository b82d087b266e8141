//===- DistributeMemory.cpp - Each thread's accesses to a tile ------------===//

#include "Distribute.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Utils/StaticValueUtils.h"

using namespace mlir;
using namespace fp8attn::tile;

constexpr int64_t kWidestAccessBytes = 16;

static SmallVector<Value> toIndices(ThreadBuilder &b, ValueRange values) {
  return llvm::map_to_vector(values, [&](Value value) {
    return b.createOrFold<arith::IndexCastUIOp>(b.getIndexType(), value);
  });
}

static Value both(ThreadBuilder &b, Value lhs, Value rhs) {
  return lhs ? arith::AndIOp::create(b, lhs, rhs) : rhs;
}

/// Builds `body` under `condition`, if there is one. Where the condition fails
/// the result is zero.
static Value buildIf(ThreadBuilder &b, Value condition, Type resultType,
                     function_ref<Value()> body) {
  if (!condition)
    return body();
  auto buildThen = [&](OpBuilder &nested, Location) {
    OpBuilder::InsertionGuard guard(b);
    b.setInsertionPointToEnd(nested.getBlock());
    Value result = body();
    scf::YieldOp::create(b, result ? ValueRange(result) : ValueRange());
  };
  if (!resultType) {
    scf::IfOp::create(b, condition, buildThen);
    return nullptr;
  }
  Value zero = arith::ConstantOp::create(b, b.getZeroAttr(resultType));
  auto buildElse = [&](OpBuilder &nested, Location loc) {
    scf::YieldOp::create(nested, loc, zero);
  };
  return scf::IfOp::create(b, condition, buildThen, buildElse).getResult(0);
}

/// Whether this thread is the first of those that hold the same elements; null
/// if the layout has no copies.
static Value isFirstHolder(ThreadBuilder &b, Type tile) {
  LayoutAttr layout = getLayout(tile);
  int64_t copies = 0;
  for (unsigned bit : llvm::seq(layout.getNumThreadBits()))
    if (!layout.getRows()[bit] && !layout.getColumns()[bit])
      copies |= 1 << bit;
  if (!copies)
    return nullptr;
  return arith::CmpIOp::create(
      b, arith::CmpIPredicate::eq,
      arith::AndIOp::create(b, b.getThreadId(), b.constant(copies)),
      b.constant(0));
}

namespace {
/// Neighbouring elements that one instruction moves.
struct Run {
  Value memref;
  SmallVector<Value> indices;
  VectorType type;
  llvm::Align alignment;
  /// Null if the run is always in bounds.
  Value inBounds;
};
} // namespace

/// The number of elements that one instruction moves.
static int64_t getRunLength(RankedTensorType tile) {
  return std::gcd(Registers(tile).getRunLength(),
                  8 * kWidestAccessBytes / tile.getElementTypeBitWidth());
}

/// The last two axes from `indices` on. LLVM would repeat this arithmetic in
/// the branch of each run.
static Value viewFrom(ThreadBuilder &b, Value memref, ValueRange indices,
                      RankedTensorType tile) {
  auto layout = memref::ExtractStridedMetadataOp::create(b, memref);
  SmallVector<OpFoldResult> strides = layout.getConstifiedMixedStrides();
  Value offset = getValueOrCreateConstantIndexOp(
      b, b.getLoc(), layout.getConstifiedMixedOffset());
  for (auto [index, stride] : llvm::zip_equal(toIndices(b, indices), strides))
    offset = arith::AddIOp::create(
        b, offset,
        arith::MulIOp::create(
            b, index, getValueOrCreateConstantIndexOp(b, b.getLoc(), stride)));
  return memref::ReinterpretCastOp::create(
      b, memref, OpFoldResult(offset),
      getAsIndexOpFoldResult(b.getContext(), tile.getShape()),
      ArrayRef(strides).take_back(2));
}

/// This thread's runs of a load or a store, in register order.
template <typename Op>
static SmallVector<Run> getRuns(ThreadBuilder &b, Op op) {
  RankedTensorType tile = op.getTile().getType();
  Registers registers(tile);
  int64_t elementBytes = tile.getElementTypeBitWidth() / 8;
  int64_t length = getRunLength(tile);
  auto memref = dyn_cast<MemRefType>(op.getBase().getType());
  ValueRange corner = op.getIndices().take_back(2);
  std::optional<int64_t> firstColumn = getConstantIntValue(corner[1]);
  bool checksColumns =
      memref && (!firstColumn ||
                 *firstColumn + tile.getDimSize(1) > memref.getShape().back());
  auto isBelow = [&](Value value, Value limit) -> Value {
    return arith::CmpIOp::create(b, arith::CmpIPredicate::slt, value, limit);
  };

  Value originRow = b.getOrigin(tile, 0);
  Value row = arith::AddIOp::create(b, corner[0], originRow);
  Value column = arith::AddIOp::create(b, corner[1], b.getOrigin(tile, 1));
  SmallVector<Value> origin = op.getIndices().drop_back(2);
  origin.append({row, column});
  Value view = memref ? viewFrom(b, op.getBase(), origin, tile) : nullptr;

  SmallVector<Run> runs;
  for (int64_t index = 0; index < registers.size(); index += length) {
    Coordinate at = registers.getCoordinate(index);
    Run &run = runs.emplace_back();
    run.type = VectorType::get(length, tile.getElementType());
    run.alignment = llvm::Align(length * elementBytes);
    if (op.getRows())
      run.inBounds = isBelow(b.add(originRow, at[0]), op.getRows());
    if (checksColumns)
      run.inBounds = both(
          b, run.inBounds,
          isBelow(b.add(column, at[1]), b.constant(memref.getShape().back())));
    if (!memref) {
      run.memref = b.getRun(op.getBase(), b.add(row, at[0]),
                            b.add(column, at[1]), length);
      run.indices = {arith::ConstantIndexOp::create(b, 0)};
      continue;
    }
    run.memref = view;
    for (int64_t offset : at)
      run.indices.push_back(arith::ConstantIndexOp::create(b, offset));
  }
  return runs;
}

/// The indices of each of a thread's `count` elements.
static SmallVector<SmallVector<Value>>
getElementIndices(ThreadBuilder &b, ValueRange indices, int64_t count) {
  SmallVector<SmallVector<Value>> result(count);
  for (Value index : indices) {
    SmallVector<Value> values = isa<VectorType>(index.getType())
                                    ? toIndices(b, b.split(index))
                                    : toIndices(b, index);
    for (auto [element, list] : llvm::enumerate(result))
      list.push_back(values[element % values.size()]);
  }
  return result;
}

/// This thread's runs of a gather of rows, in register order.
static SmallVector<Run> getRuns(ThreadBuilder &b, GatherOp op,
                                ValueRange indices) {
  RankedTensorType tile = op.getType();
  Registers registers(tile),
      rows(getReducedType(tile, {tile.getDimSize(0), 1}));
  SmallVector<SmallVector<Value>> starts =
      getElementIndices(b, indices, rows.size());
  int64_t length = getRunLength(tile);
  int64_t columns = op.getBase().getType().getShape().back();

  SmallVector<Run> runs;
  for (int64_t index = 0; index < registers.size(); index += length) {
    Coordinate at = registers.getCoordinate(index);
    Value column = b.add(b.getOrigin(tile, 1), at[1]);
    Run &run = runs.emplace_back();
    run.memref = op.getBase();
    run.indices = starts[rows.getIndex({at[0], 0})];
    run.indices.append(toIndices(b, column));
    run.type = VectorType::get(length, tile.getElementType());
    run.alignment = llvm::Align(length * tile.getElementTypeBitWidth() / 8);
    if (tile.getDimSize(1) > columns)
      run.inBounds = arith::CmpIOp::create(b, arith::CmpIPredicate::slt, column,
                                           b.constant(columns));
  }
  return runs;
}

/// This thread's runs of a scatter of rows, in register order.
static SmallVector<Run> getRuns(ThreadBuilder &b, ScatterOp op,
                                ScatterOp::Adaptor adaptor) {
  RankedTensorType tile = op.getTile().getType();
  Registers registers(tile);
  int64_t length = getRunLength(tile),
          rows = Registers(op.getMask().getType()).size();
  int64_t columns = op.getBase().getType().getShape().back();
  Value first = op.getIndices().back();
  Value column = arith::AddIOp::create(b, first, b.getOrigin(tile, 1));
  SmallVector<SmallVector<Value>> indices(rows);
  for (Value index : adaptor.getIndices().drop_back())
    for (auto [row, list] : llvm::enumerate(indices))
      list.push_back(isa<VectorType>(index.getType()) ? b.split(index)[row]
                                                      : index);

  SmallVector<Run> runs;
  for (auto [row, list] : llvm::enumerate(indices)) {
    list.push_back(column);
    Value view = viewFrom(b, op.getBase(), list, tile);
    for (int64_t index = 0; index < registers.size() / rows; index += length) {
      int64_t offset = registers.getCoordinate(index)[1];
      Run &run = runs.emplace_back();
      run.memref = view;
      run.indices = {arith::ConstantIndexOp::create(b, 0),
                     arith::ConstantIndexOp::create(b, offset)};
      run.type = VectorType::get(length, tile.getElementType());
      run.alignment = llvm::Align(length * tile.getElementTypeBitWidth() / 8);
      if (!isZeroInteger(first) || tile.getDimSize(1) > columns)
        run.inBounds = arith::CmpIOp::create(
            b, arith::CmpIPredicate::slt, column, b.constant(columns - offset));
    }
  }
  return runs;
}

static void storeRuns(ThreadBuilder &b, ArrayRef<Run> runs,
                      ArrayRef<Value> elements) {
  for (const Run &run : runs) {
    Value value = b.join(elements.take_front(run.type.getNumElements()));
    elements = elements.drop_front(run.type.getNumElements());
    buildIf(b, run.inBounds, /*resultType=*/nullptr, [&] {
      vector::StoreOp::create(b, value, run.memref, run.indices,
                              /*nontemporal=*/false, run.alignment);
      return Value();
    });
  }
}

/// Without a join of their own, divergent branches would end where uniform ones
/// do, and ptxas would take a role's counters out of uniform registers.
static void joinWarp(ThreadBuilder &b, Operation *op) {
  if (op->getParentOfType<RolesOp>())
    NVVM::SyncWarpOp::create(b, b.constant(-1));
}

/// All loads start before the first value is used.
static Value loadRuns(ThreadBuilder &b, ArrayRef<Run> runs) {
  SmallVector<Value> loaded, elements;
  for (const Run &run : runs)
    loaded.push_back(buildIf(b, run.inBounds, run.type, [&] {
      return vector::LoadOp::create(b, run.type, run.memref, run.indices,
                                    /*nontemporal=*/false, run.alignment);
    }));
  for (Value run : loaded)
    elements.append(b.split(run));
  return b.join(elements);
}

/// Floats that are not negative order like their bits, and only integers have
/// an atomic maximum.
static void updateMaximum(ThreadBuilder &b, Value value, Value memref,
                          ValueRange indices) {
  Type bits = b.getI32Type();
  Type memrefOfBits = cast<ShapedType>(memref.getType()).clone(bits);
  memref::AtomicRMWOp::create(
      b, arith::AtomicRMWKind::maxs, arith::BitcastOp::create(b, bits, value),
      arith::BitcastOp::create(b, memrefOfBits, memref), indices);
}

namespace {
/// One thread's share of a `tile.clamped_load`. Offsets and strides count
/// elements.
class ClampedReader {
public:
  ClampedReader(ThreadBuilder &b, ClampedLoadOp op)
      : b(b), op(op), tile(op.getType()), registers(tile),
        corner(op.getIndices().take_back(2)) {
    auto layout = memref::ExtractStridedMetadataOp::create(b, op.getBase());
    auto toValues = [&](ArrayRef<OpFoldResult> values) {
      return getValueOrCreateConstantIndexOp(b, b.getLoc(), values);
    };
    sizes = toValues(layout.getConstifiedMixedSizes());
    strides = toValues(layout.getConstifiedMixedStrides());
    matrix = toValues(layout.getConstifiedMixedOffset()).front();
    for (auto [index, stride] :
         llvm::zip(op.getIndices().drop_back(2), strides))
      matrix = advance(matrix, index, stride);
    for (int64_t index : llvm::seq(registers.size()))
      if (auto [row, column] = registers.getCoordinate(index); column == 0)
        rows[row] =
            advance(matrix, clamp(0, b.add(getFirst(0), row)), getStride(0));
  }

  /// The same for all threads.
  Value canReadRuns() {
    int64_t bytes = tile.getElementTypeBitWidth() / 8;
    Value offsets = advance(matrix, corner[1], getIndex(1));
    if (!isOneInteger(getSize(0)))
      offsets = arith::OrIOp::create(b, offsets, getStride(0));
    Value addresses = arith::OrIOp::create(
        b, memref::ExtractAlignedPointerAsIndexOp::create(b, op.getBase()),
        arith::MulIOp::create(b, offsets, getIndex(bytes)));
    Value misalignment = arith::AndIOp::create(
        b, addresses, getIndex(getRunLength(tile) * bytes - 1));
    auto equals = [&](Value value, int64_t expected) {
      return arith::CmpIOp::create(b, arith::CmpIPredicate::eq, value,
                                   getIndex(expected));
    };
    Value isInside = arith::CmpIOp::create(
        b, arith::CmpIPredicate::sle, b.add(corner[1], tile.getDimSize(1) - 1),
        getLast(1));
    return both(b, both(b, equals(misalignment, 0), equals(getStride(1), 1)),
                isInside);
  }

  /// Each row has one address, from which its runs lie at constant distances.
  Value readRuns() {
    auto type = VectorType::get(getRunLength(tile), tile.getElementType());
    llvm::Align alignment(type.getNumElements() *
                          type.getElementTypeBitWidth() / 8);
    Value column = getFirst(1);
    SmallVector<Value> elements;
    for (int64_t index = 0; index < registers.size();
         index += type.getNumElements()) {
      Coordinate at = registers.getCoordinate(index);
      Value row =
          view(advance(rows[at[0]], column, getIndex(1)), tile.getDimSize(1));
      elements.append(
          b.split(vector::LoadOp::create(b, type, row, getIndex(at[1]),
                                         /*nontemporal=*/false, alignment)));
    }
    return b.join(elements);
  }

  Value readElements() {
    // Without the anchor, LLVM hoists each column's offset out of any loop.
    Value first = b.split(AnchorOp::create(b, b.join(getFirst(1)))).front();
    SmallVector<Value> elements;
    for (int64_t index : llvm::seq(registers.size())) {
      Coordinate at = registers.getCoordinate(index);
      Value offset =
          advance(rows[at[0]], clamp(1, b.add(first, at[1])), getStride(1));
      elements.push_back(
          memref::LoadOp::create(b, view(offset, 1), getIndex(0)));
    }
    return b.join(elements);
  }

private:
  Value getIndex(int64_t value) {
    return arith::ConstantIndexOp::create(b, value);
  }
  Value advance(Value offset, Value count, Value stride) {
    return arith::AddIOp::create(
        b, offset, arith::MulIOp::create(b, toIndices(b, count)[0], stride));
  }
  Value view(Value offset, int64_t length) {
    return memref::ReinterpretCastOp::create(
        b, op.getBase(), OpFoldResult(offset),
        ArrayRef<OpFoldResult>{b.getIndexAttr(length)},
        ArrayRef<OpFoldResult>{b.getIndexAttr(1)});
  }

  // These take an axis of the tile.
  Value getSize(unsigned axis) { return ArrayRef(sizes).take_back(2)[axis]; }
  Value getStride(unsigned axis) {
    return ArrayRef(strides).take_back(2)[axis];
  }
  Value getLast(unsigned axis) {
    return b.add(arith::IndexCastUIOp::create(b, b.getI32Type(), getSize(axis)),
                 -1);
  }
  Value getFirst(unsigned axis) {
    return arith::AddIOp::create(b, corner[axis], b.getOrigin(tile, axis));
  }
  Value clamp(unsigned axis, Value coordinate) {
    return arith::MinUIOp::create(b, coordinate, getLast(axis));
  }

  ThreadBuilder &b;
  ClampedLoadOp op;
  RankedTensorType tile;
  Registers registers;
  ValueRange corner;
  SmallVector<Value> sizes, strides;
  /// The offset of the last two axes.
  Value matrix;
  /// The offsets of this thread's rows, by their distance from its first.
  DenseMap<int64_t, Value> rows;
};

struct DistributeClampedLoad : OpConversionPattern<ClampedLoadOp> {
  using Base::Base;

  LogicalResult
  matchAndRewrite(ClampedLoadOp op, OpAdaptor adaptor,
                  ConversionPatternRewriter &rewriter) const override {
    ThreadBuilder b(op, rewriter);
    ClampedReader reader(b, op);
    if (getRunLength(op.getType()) == 1) {
      rewriter.replaceOp(op, reader.readElements());
      return success();
    }
    // `scf` moves the insertion point of the builder that it is given.
    auto branch = scf::IfOp::create(
        b, reader.canReadRuns(),
        [&](OpBuilder &, Location) {
          scf::YieldOp::create(b, reader.readRuns());
        },
        [&](OpBuilder &, Location) {
          scf::YieldOp::create(b, reader.readElements());
        });
    rewriter.replaceOp(op, branch);
    return success();
  }
};

struct DistributeLoad : OpConversionPattern<LoadOp> {
  using Base::Base;

  LogicalResult
  matchAndRewrite(LoadOp op, OpAdaptor adaptor,
                  ConversionPatternRewriter &rewriter) const override {
    ThreadBuilder b(op, rewriter);
    rewriter.replaceOp(op, loadRuns(b, getRuns(b, op)));
    return success();
  }
};

struct DistributeStore : OpConversionPattern<StoreOp> {
  using Base::Base;

  LogicalResult
  matchAndRewrite(StoreOp op, OpAdaptor adaptor,
                  ConversionPatternRewriter &rewriter) const override {
    ThreadBuilder b(op, rewriter);
    SmallVector<Value> elements = b.split(adaptor.getTile());
    storeRuns(b, getRuns(b, op), elements);
    if (op.getRows())
      joinWarp(b, op);
    rewriter.eraseOp(op);
    return success();
  }
};

/// `ldmatrix` transposes 16-bit elements, which are pairs of columns. It gives
/// a thread both columns of two rows in a word, and permutations part them.
struct DistributeLoadTransposed : OpConversionPattern<LoadTransposedOp> {
  using Base::Base;

  LogicalResult
  matchAndRewrite(LoadTransposedOp op, OpAdaptor adaptor,
                  ConversionPatternRewriter &rewriter) const override {
    constexpr int64_t kMatrices = 4, kColumnBytes[] = {0x6420, 0x7531};
    ThreadBuilder b(op, rewriter);
    Type i32 = b.getI32Type();
    auto offsetBy = [&](Value start, Value value, int64_t mask) -> Value {
      return arith::AddIOp::create(
          b, start, arith::AndIOp::create(b, value, b.constant(mask)));
    };
    // Each thread gives the address of 16 bytes of one row.
    Value row = offsetBy(op.getRow(), b.getThreadId(), kWarpSize - 1);
    Value column =
        offsetBy(op.getColumn(),
                 arith::ShRUIOp::create(b, b.getThreadId(), b.constant(1)),
                 kMmaRows - kWidestAccessBytes);

    SmallVector<Value> words[2];
    for (int64_t first = 0; first < op.getRows(); first += kWarpSize) {
      Value address = memref::ExtractAlignedPointerAsIndexOp::create(
          b, b.getRun(op.getSlot(), b.add(row, first), column,
                      kWidestAccessBytes));
      Value matrices = NVVM::LdMatrixOp::create(
          b,
          LLVM::LLVMStructType::getLiteral(b.getContext(),
                                           SmallVector<Type>(kMatrices, i32)),
          LLVM::IntToPtrOp::create(
              b,
              b.getType<LLVM::LLVMPointerType>(
                  static_cast<unsigned>(NVVM::NVVMMemorySpace::Shared)),
              arith::IndexCastUIOp::create(b, b.getI64Type(), address),
              /*dereferenceable=*/nullptr),
          kMatrices, NVVM::MMALayout::col,
          b.getAttr<NVVM::LdStMatrixShapeAttr>(8, 8),
          NVVM::LdStMatrixEltType::B16);
      for (int64_t matrix = 0; matrix < kMatrices; matrix += 2) {
        Value low = LLVM::ExtractValueOp::create(b, matrices, matrix);
        Value high = LLVM::ExtractValueOp::create(b, matrices, matrix + 1);
        for (auto [list, bytes] : llvm::zip_equal(words, kColumnBytes))
          list.push_back(NVVM::PermuteOp::create(b, i32, low, high,
                                                 b.constant(bytes),
                                                 NVVM::PermuteMode::DEFAULT));
      }
    }
    words[0].append(words[1]);
    rewriter.replaceOpWithNewOp<vector::BitCastOp>(
        op, getTypeConverter()->convertType<VectorType>(op.getType()),
        b.join(words[0]));
    return success();
  }
};

struct DistributeGather : OpConversionPattern<GatherOp> {
  using Base::Base;

  LogicalResult
  matchAndRewrite(GatherOp op, OpAdaptor adaptor,
                  ConversionPatternRewriter &rewriter) const override {
    ThreadBuilder b(op, rewriter);
    if (op.takesRows()) {
      rewriter.replaceOp(op, loadRuns(b, getRuns(b, op, adaptor.getIndices())));
      return success();
    }
    SmallVector<Value> elements;
    for (ValueRange indices : getElementIndices(b, adaptor.getIndices(),
                                                Registers(op.getType()).size()))
      elements.push_back(memref::LoadOp::create(b, op.getBase(), indices));
    rewriter.replaceOp(op, b.join(elements));
    return success();
  }
};

struct DistributeScatter : OpConversionPattern<ScatterOp> {
  using Base::Base;

  LogicalResult
  matchAndRewrite(ScatterOp op, OpAdaptor adaptor,
                  ConversionPatternRewriter &rewriter) const override {
    ThreadBuilder b(op, rewriter);
    SmallVector<Value> elements = b.split(adaptor.getTile());
    Value writes = isFirstHolder(b, op.getTile().getType());
    if (op.takesRows()) {
      SmallVector<Value> rows = b.split(adaptor.getMask());
      SmallVector<Run> runs = getRuns(b, op, adaptor);
      size_t count = runs.size() / rows.size();
      size_t width = elements.size() / rows.size();
      for (auto [row, selected] : llvm::enumerate(rows))
        buildIf(b, both(b, writes, selected), /*resultType=*/nullptr, [&] {
          storeRuns(b, ArrayRef(runs).slice(row * count, count),
                    ArrayRef(elements).slice(row * width, width));
          return Value();
        });
      joinWarp(b, op);
      rewriter.eraseOp(op);
      return success();
    }
    for (auto [element, selected, indices] : llvm::zip_equal(
             elements, b.split(adaptor.getMask()),
             getElementIndices(b, adaptor.getIndices(), elements.size())))
      buildIf(b, both(b, writes, selected), /*resultType=*/nullptr, [&] {
        if (op.getMaximum())
          updateMaximum(b, element, op.getBase(), indices);
        else
          memref::StoreOp::create(b, element, op.getBase(), indices);
        return Value();
      });
    rewriter.eraseOp(op);
    return success();
  }
};
} // namespace

void fp8attn::tile::populateDistributeMemoryPatterns(
    const TypeConverter &converter, RewritePatternSet &patterns) {
  patterns.add<DistributeClampedLoad, DistributeGather, DistributeLoad,
               DistributeLoadTransposed, DistributeScatter, DistributeStore>(
      converter, patterns.getContext());
}
