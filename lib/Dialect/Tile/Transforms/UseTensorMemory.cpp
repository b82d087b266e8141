//===- UseTensorMemory.cpp - A warpgroup's products in tensor memory ------===//
//
// Each warpgroup has columns of its own. Its products have 64 rows, so two
// warpgroups share the same columns by taking half of the lanes each.
//
//===----------------------------------------------------------------------===//

#include "Residence.h"
#include "Timetable.h"

#include "fp8attn/Dialect/Tile/Transforms/Passes.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Transforms/GreedyPatternRewriteDriver.h"

namespace fp8attn::tile {
#define GEN_PASS_DEF_TILEUSETENSORMEMORYPASS
#include "fp8attn/Dialect/Tile/Transforms/Passes.h.inc"
} // namespace fp8attn::tile

using namespace mlir;
using namespace fp8attn::tile;

/// Products start at multiples of this many columns.
constexpr int64_t kColumnAlignment = 16;

static SlotType getSlotType(Value tile) {
  auto type = cast<ShapedType>(tile.getType());
  return SlotType::get(type.getContext(), kMmaRows, type.getDimSize(1),
                       type.getElementType(), /*inTensorMemory=*/true);
}

static Operation *getFirst(ArrayRef<Operation *> opsOfOneBlock) {
  return *llvm::min_element(opsOfOneBlock, [](Operation *a, Operation *b) {
    return a->isBeforeInBlock(b);
  });
}

/// Whether the warpgroup has started a product, and no warp has touched tensor
/// memory or a signal since.
static bool followsProduct(Operation *op) {
  while ((op = op->getPrevNode()) && !op->getNumRegions() &&
         !isa<TensorLoadOp, TensorStoreOp, AwaitOp>(op))
    if (isa<CommitOp>(op))
      return true;
  return false;
}

namespace {
/// Plans, and then rewrites, the products of one role.
class RoleRewriter {
public:
  explicit RoleRewriter(Region &role);

  /// `firstGroup` counts the warpgroups of earlier roles that have products.
  /// Each pair of warpgroups has `stride` columns of `memory`.
  void rewrite(Value memory, int64_t stride, ValueRange signals,
               int64_t firstGroup);

  Region &role;
  /// What each of its warpgroups needs.
  int64_t numColumns, numSignals;

private:
  /// A left operand from registers.
  struct Operand {
    /// Those that contain its products, in the block where it is stored.
    SmallVector<Operation *> users;
    unsigned claim;
  };

  unsigned claimColumns(Value tile, ArrayRef<Operation *> users) {
    return columnTable.claim(
        llvm::alignTo(getSlotType(tile).getTensorColumns(), kColumnAlignment),
        users);
  }
  Value constant(int64_t value, unsigned bits = 32) {
    return arith::ConstantIntOp::create(b, value, bits);
  }
  void moveTo(Operation *op) {
    b.setInsertionPoint(op);
    b.setLoc(op->getLoc());
  }
  Value getSlot(Value tile, unsigned claim);
  void storeBefore(Operation *op, Value tile, unsigned claim);
  void loadForReads(const Residence &residence, unsigned claim);
  void start(MmaOp op, unsigned claim, Value signal);
  void eraseValues(const Residence &residence);

  ImplicitLocOpBuilder b;
  Timetable columnTable, signalTable;
  /// Their claims have the same numbers.
  std::vector<Residence> residences;
  llvm::MapVector<Value, Operand> operands;
  /// Each product, in the order of their signals' claims, with its residence.
  SmallVector<std::pair<MmaOp, unsigned>> products;
  Value memory, half, firstColumn;
  /// What may have become dead, or carry dead values.
  llvm::SetVector<Operation *> leftovers;
};
} // namespace

RoleRewriter::RoleRewriter(Region &role)
    : role(role), b(role.getLoc(), role.getContext()),
      columnTable(role.getParentOp()), signalTable(role.getParentOp()),
      residences(Residence::findAll(role)) {
  for (const Residence &residence : residences) {
    SmallVector<Operation *> users;
    for (Operation *product : residence.products)
      users.append({product, getWait(cast<MmaOp>(product))});
    if (residence.isChain)
      for (OpOperand *use :
           llvm::concat<OpOperand *const>(residence.edges, residence.reads))
        users.push_back(use->getOwner());
    unsigned claim = claimColumns(residence.values.front(), users);
    for (Operation *product : residence.products)
      products.emplace_back(cast<MmaOp>(product), claim);
  }

  for (MmaOp product : llvm::make_first_range(products)) {
    signalTable.claim(1, {product, getWait(product)});
    Value lhs = product.getLhs();
    if (isa<SlotType>(lhs.getType()))
      continue;
    Block *home = role.isAncestor(lhs.getParentRegion()) ? lhs.getParentBlock()
                                                         : &role.front();
    operands[lhs].users.append(
        {home->findAncestorOpInBlock(*product),
         home->findAncestorOpInBlock(*getWait(product))});
  }
  for (auto &[lhs, operand] : operands)
    operand.claim = claimColumns(lhs, operand.users);
  numColumns = columnTable.place();
  numSignals = signalTable.place();
}

Value RoleRewriter::getSlot(Value tile, unsigned claim) {
  return TensorViewOp::create(
      b, getSlotType(tile), memory, half,
      b.createOrFold<arith::AddIOp>(firstColumn,
                                    constant(columnTable.getOffset(claim))));
}

void RoleRewriter::storeBefore(Operation *op, Value tile, unsigned claim) {
  moveTo(op);
  Value slot = getSlot(tile, claim);
  TensorStoreOp::create(b, tile, slot, constant(0), /*awaited=*/true);
}

/// A chain's value is loaded once in each block that reads it.
void RoleRewriter::loadForReads(const Residence &residence, unsigned claim) {
  llvm::MapVector<std::pair<Value, Operation *>, SmallVector<OpOperand *>>
      loads;
  for (OpOperand *read : residence.reads) {
    Value value = read->get();
    Operation *position = read->getOwner();
    if (!residence.isChain)
      position = value.getDefiningOp();
    for (OpOperand *other : residence.reads)
      if (other->get() == value &&
          other->getOwner()->getBlock() == position->getBlock())
        position = getFirst({position, other->getOwner()});
    loads[{value, position}].push_back(read);
  }
  for (auto &[load, reads] : loads) {
    auto [value, position] = load;
    moveTo(position);
    if (!residence.isChain)
      b.setInsertionPointAfter(position);
    Value slot = getSlot(value, claim);
    Value tile = TensorLoadOp::create(b, value.getType(), slot, constant(0));
    for (OpOperand *read : reads)
      read->set(tile);
  }
}

void RoleRewriter::start(MmaOp op, unsigned claim, Value signal) {
  moveTo(op);
  Value result = getWait(op), lhs = op.getLhs(), row = op.getLhsRow();
  if (!row) {
    lhs = getSlot(lhs, operands[lhs].claim);
    row = constant(0);
  }
  Value accumulator = getSlot(result, claim);
  Value accumulates = constant(bool(op.getInit()), /*bits=*/1);
  // One warp starts it, after the others' stores and loads.
  if (!followsProduct(op))
    TensorSyncOp::create(b);
  TensorMmaOp::create(b, lhs, row, op.getRhs(), op.getRhsRow(), accumulator,
                      accumulates, /*lhsScales=*/nullptr, /*rhsScales=*/nullptr,
                      /*column=*/0, getSlotType(result).getColumns(),
                      op.getDepth(), /*transposed=*/false, op.getColumn());
  CommitOp::create(b, signal);
}

/// Nothing reads them any more, so loops and branches carry a constant.
void RoleRewriter::eraseValues(const Residence &residence) {
  b.setInsertionPointToStart(&role.front());
  Type type = residence.values.front().getType();
  auto zero = arith::ConstantOp::create(b, b.getZeroAttr(type));
  leftovers.insert(zero);
  for (OpOperand *edge : residence.edges)
    edge->set(zero);
  for (Value value : residence.values) {
    Operation *op = value.getDefiningOp();
    if (isa_and_present<WaitOp, AnchorOp>(op))
      op->erase();
    else if (op)
      leftovers.insert(op);
  }
  for (Operation *product : residence.products)
    product->erase();
}

void RoleRewriter::rewrite(Value tensorMemory, int64_t stride,
                           ValueRange signals, int64_t firstGroup) {
  memory = tensorMemory;
  b.setInsertionPointToStart(&role.front());
  Value group =
      b.createOrFold<arith::AddIOp>(role.getArgument(0), constant(firstGroup));
  Value two = constant(2);
  half = arith::RemUIOp::create(b, group, two);
  Value pair = arith::DivUIOp::create(b, group, two);
  firstColumn = arith::MulIOp::create(b, pair, constant(stride));

  for (auto [claim, residence] : llvm::enumerate(residences))
    loadForReads(residence, claim);
  for (auto [claim, residence] : llvm::enumerate(residences))
    for (OpOperand *edge : residence.edges)
      if (!residence.values.contains(edge->get()))
        storeBefore(edge->getOwner(), edge->get(), claim);
  for (auto &[lhs, operand] : operands)
    storeBefore(getFirst(operand.users), lhs, operand.claim);

  DenseMap<Operation *, std::pair<unsigned, Value>> places;
  for (auto [index, product] : llvm::enumerate(products)) {
    Value signal = signals[signalTable.getOffset(index)];
    places[product.first] = {product.second, signal};
    moveTo(getWait(product.first));
    AwaitOp::create(b, signal);
  }
  role.walk([&](MmaOp op) { start(op, places[op].first, places[op].second); });
  for (const Residence &residence : residences)
    eraseValues(residence);

  MLIRContext *context = role.getContext();
  RewritePatternSet patterns(context);
  scf::ForOp::getCanonicalizationPatterns(patterns, context);
  scf::IfOp::getCanonicalizationPatterns(patterns, context);
  (void)applyOpPatternsGreedily(
      leftovers.getArrayRef(), std::move(patterns),
      GreedyRewriteConfig().setScope(&role).setStrictness(
          GreedyRewriteStrictness::ExistingAndNewOps));
}

/// Leaves the product with only its first wait.
static void mergeWaits(MmaOp op) {
  SmallVector<Operation *> waits(op->getUsers());
  Operation *first = getFirst(waits);
  for (Operation *wait : waits) {
    if (wait == first)
      continue;
    wait->replaceAllUsesWith(first);
    wait->erase();
  }
}

static LogicalResult useTensorMemory(RolesOp roles) {
  SmallVector<RoleRewriter, 1> rewriters;
  int64_t groups = 0, columns = 0, numSignals = 0;
  for (Region &role : roles.getRoles()) {
    RoleRewriter rewriter(role);
    if (!rewriter.numSignals)
      continue;
    groups += roles.getNumGroups(role.getRegionNumber());
    columns = std::max(columns, rewriter.numColumns);
    numSignals = std::max(numSignals, rewriter.numSignals);
    rewriters.push_back(std::move(rewriter));
  }
  if (!groups)
    return success();
  int64_t pairs = llvm::divideCeil(groups, 2);
  if (pairs * columns > kTensorColumns)
    return roles.emitOpError()
           << "has products that need " << columns
           << " columns of tensor memory at once, but each of its " << groups
           << " warpgroups has " << kTensorColumns / pairs;

  ImplicitLocOpBuilder b(roles.getLoc(), roles);
  Value memory = ScratchOp::create(
      b,
      SlotType::get(b.getContext(), kTensorLanes, pairs * columns,
                    b.getF32Type(), /*inTensorMemory=*/true),
      nullptr);
  SmallVector<Value> signals;
  while (std::ssize(signals) < numSignals)
    signals.push_back(SignalOp::create(b, b.getType<SignalType>(), nullptr));
  int64_t firstGroup = 0;
  for (RoleRewriter &rewriter : rewriters) {
    rewriter.rewrite(memory, columns, signals, firstGroup);
    firstGroup += roles.getNumGroups(rewriter.role.getRegionNumber());
  }
  return success();
}

namespace {
struct TileUseTensorMemoryPass
    : fp8attn::tile::impl::TileUseTensorMemoryPassBase<
          TileUseTensorMemoryPass> {
  void runOnOperation() override {
    SmallVector<MmaOp> products;
    getOperation().walk([&](MmaOp op) { products.push_back(op); });
    for (MmaOp op : products) {
      if (!getRoleWarps(op) || !isTile(op.getType().getValue())) {
        op.emitOpError("must be inside a role, and precede --tile-distribute");
        return signalPassFailure();
      }
      mergeWaits(op);
    }
    SmallVector<RolesOp> schedules;
    getOperation().walk([&](RolesOp roles) { schedules.push_back(roles); });
    for (RolesOp roles : schedules)
      if (failed(useTensorMemory(roles)))
        return signalPassFailure();
  }
};
} // namespace
