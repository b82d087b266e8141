//===- Residence.cpp - Sums that can stay in tensor memory ----------------===//

#include "Residence.h"

#include "mlir/Dialect/SCF/IR/SCF.h"
#include "llvm/ADT/EquivalenceClasses.h"
#include "llvm/ADT/MapVector.h"

using namespace mlir;
using namespace fp8attn::tile;

WaitOp fp8attn::tile::getWait(MmaOp product) {
  return cast<WaitOp>(*product->user_begin());
}

/// A loop's result stands for its argument too.
static Value getLeader(Value value) {
  if (auto argument = dyn_cast<BlockArgument>(value))
    if (auto loop = dyn_cast<scf::ForOp>(argument.getOwner()->getParentOp()))
      if (OpResult result = loop.getTiedLoopResult(argument))
        return result;
  return value;
}

/// The uses whose values `value` continues, or nothing if it is computed in
/// registers.
static std::optional<SmallVector<OpOperand *>> getEdges(Value value) {
  auto result = dyn_cast<OpResult>(getLeader(value));
  if (!result)
    return std::nullopt;
  unsigned index = result.getResultNumber();
  if (auto loop = dyn_cast<scf::ForOp>(result.getOwner()))
    return {{&loop.getInitArgsMutable()[index],
             &loop.getBody()->getTerminator()->getOpOperand(index)}};
  if (auto branch = dyn_cast<scf::IfOp>(result.getOwner()))
    return {{&branch.thenYield()->getOpOperand(index),
             &branch.elseYield()->getOpOperand(index)}};
  if (auto anchor = dyn_cast<AnchorOp>(result.getOwner());
      anchor && getEdges(anchor.getValue()))
    return {{&anchor.getValueMutable()}};
  auto wait = dyn_cast<WaitOp>(result.getOwner());
  if (!wait)
    return std::nullopt;
  SmallVector<OpOperand *> edges;
  for (OpOperand &init :
       wait.getProduct().getDefiningOp<MmaOp>().getInitMutable())
    edges.push_back(&init);
  return edges;
}

static void add(Residence &residence, Value value) {
  residence.values.insert(value);
  residence.edges.insert_range(*getEdges(value));
  if (auto loop = value.getDefiningOp<scf::ForOp>())
    residence.values.insert(loop.getTiedLoopRegionIterArg(
        loop.getTiedLoopInit(cast<OpResult>(value))));
  else if (auto wait = value.getDefiningOp<WaitOp>())
    residence.products.insert(wait.getProduct().getDefiningOp());
}

namespace {
/// Follows what an accumulator holds, to see that each use finds its value.
class Occupancy {
public:
  explicit Occupancy(const Residence &residence) : residence(residence) {}

  bool isConsistent(Region &role) {
    visit(role.front(), nullptr);
    return consistent;
  }

private:
  /// These return what it holds afterwards: null if that is unknown, and a
  /// pending value while a product writes it.
  Value visit(Block &block, Value held);
  Value visit(Operation &op, Value held);

  Value findAmong(ValueRange values) {
    auto own = llvm::filter_to_vector(
        values, [&](Value value) { return residence.values.contains(value); });
    consistent &= own.size() < 2;
    return own.empty() ? nullptr : own.front();
  }

  const Residence &residence;
  bool consistent = true;
};
} // namespace

Value Occupancy::visit(Block &block, Value held) {
  if (Value argument = findAmong(block.getArguments()))
    held = argument;
  for (Operation &op : block)
    held = visit(op, held);
  return held;
}

Value Occupancy::visit(Operation &op, Value held) {
  bool writes = residence.products.contains(&op);
  // What is read is loaded before anything is stored.
  for (OpOperand &use : op.getOpOperands()) {
    if (residence.values.contains(use.get()))
      consistent &= use.get() == held;
    else
      writes |= residence.edges.contains(&use);
  }
  if (writes) {
    consistent &= !held || !isa<PendingType>(held.getType());
    held = residence.products.contains(&op) ? op.getResult(0) : Value();
  }

  bool changes = false;
  for (Region &region : op.getRegions())
    for (Block &block : region)
      changes |= visit(block, held) != held;
  // The next round of a loop starts with what this one left.
  if (changes && !isa<scf::IfOp>(op))
    for (Region &region : op.getRegions())
      for (Block &block : region)
        visit(block, nullptr);
  if (Value result = findAmong(op.getResults()))
    return result;
  return changes ? nullptr : held;
}

std::vector<Residence> Residence::findAll(Region &role) {
  // Join each product's result with all that may reach its `init`.
  llvm::EquivalenceClasses<Value> chains;
  llvm::SetVector<Value> values;
  role.walk([&](WaitOp wait) { values.insert(wait); });
  for (size_t index = 0; index < values.size(); ++index) {
    Value value = values[index];
    chains.insert(value);
    SmallVector<OpOperand *> edges = *getEdges(value);
    for (OpOperand *edge : edges) {
      if (!getEdges(edge->get()) ||
          !role.isAncestor(edge->get().getParentRegion()))
        continue;
      values.insert(getLeader(edge->get()));
      chains.unionSets(value, getLeader(edge->get()));
    }
  }

  llvm::MapVector<Value, Residence> candidates;
  for (Value value : values)
    add(candidates[chains.getLeaderValue(value)], value);
  std::vector<Residence> residences;
  for (Residence &chain : llvm::make_second_range(candidates)) {
    // It must save a store of some product's result.
    bool pays = llvm::any_of(chain.edges, [](OpOperand *edge) {
      return edge->get().getDefiningOp<WaitOp>();
    });
    if (pays && Occupancy(chain).isConsistent(role)) {
      chain.isChain = true;
      residences.push_back(std::move(chain));
      continue;
    }
    for (Operation *product : chain.products)
      add(residences.emplace_back(), getWait(cast<MmaOp>(product)));
  }
  for (Residence &residence : residences)
    for (Value value : residence.values)
      for (OpOperand &use : value.getUses())
        if (!residence.edges.contains(&use))
          residence.reads.push_back(&use);
  return residences;
}
