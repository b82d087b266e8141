//===- Candidates.cpp - Where to look for attention -----------------------===//

#include "Attention.h"

#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

using namespace mlir;
using namespace fp8attn;
using namespace fp8attn::capture;

/// How many values are searched on either side of a softmax.
constexpr size_t kMaxSearched = 96;

static bool isReduction(Operation *op, int64_t leastInputs = 1) {
  auto structured = dyn_cast<linalg::LinalgOp>(op);
  return structured && structured.getNumReductionLoops() &&
         structured.getNumDpsInputs() >= leastInputs;
}

static bool isProduct(Operation *op) {
  return isReduction(op, 2) && op->getNumResults() == 1;
}

/// A product with weights has an operand without a batch.
static bool isBatched(Value product) {
  return product && llvm::all_of(product.getDefiningOp()->getOperandTypes(),
                                 [](Type type) {
                                   auto tensor =
                                       dyn_cast<RankedTensorType>(type);
                                   return tensor && tensor.getRank() > 2;
                                 });
}

/// Whether `op` moves or casts its operand's elements, one to one.
static bool isRearrangement(Operation *op) {
  if (isa<arith::ExtFOp, arith::TruncFOp>(op))
    return isWideFloat(getElementTypeOrSelf(op->getResult(0)));
  auto structured = dyn_cast<linalg::LinalgOp>(op);
  if (!structured)
    return isa<tensor::CastOp, tensor::CollapseShapeOp, tensor::ExpandShapeOp,
               tensor::ReshapeOp>(op);
  return op->getNumResults() == 1 && structured.getNumDpsInputs() == 1 &&
         llvm::all_of(structured.getIndexingMapsArray(),
                      [](AffineMap map) { return map.isPermutation(); }) &&
         llvm::all_of(structured.getBlock()->without_terminator(),
                      [](Operation &step) { return isRearrangement(&step); });
}

/// The ops of its block that read a tensor's elements, in a region or not.
static SmallVector<Operation *> getDataUsers(Value tensor) {
  SmallVector<Operation *> users;
  for (Operation *user : tensor.getUsers())
    if (!isa<tensor::DimOp>(user))
      if (Operation *op = tensor.getParentBlock()->findAncestorOpInBlock(*user))
        users.push_back(op);
  return users;
}

static SmallVector<Value> getDataOperands(Operation *op) {
  SmallVector<Value> operands = op->getOperands();
  op->walk(
      [&](tensor::ExtractOp read) { operands.push_back(read.getTensor()); });
  return operands;
}

static bool isSummed(Value tensor) {
  return llvm::any_of(tensor.getUsers(), [](Operation *user) {
    return (isReduction(user) && !isProduct(user)) ||
           (isRearrangement(user) && isSummed(user->getResult(0)));
  });
}

static bool isSoftmax(Operation &op) {
  if (op.getNumResults() != 1 ||
      !isa<RankedTensorType>(op.getResult(0).getType()))
    return false;
  auto isExp = llvm::IsaPred<math::ExpOp, math::Exp2Op>;
  auto structured = dyn_cast<linalg::LinalgOp>(op);
  return isa<linalg::SoftmaxOp>(op) ||
         ((structured ? llvm::any_of(*structured.getBlock(), isExp)
                      : isExp(op)) &&
          isSummed(op.getResult(0)));
}

/// The nearest product in either direction. `searched` gets what lies before.
static Value findProduct(Value start, bool isForward,
                         SetVector<Value> &searched) {
  searched.insert(start);
  for (size_t n = 0; n < std::min(searched.size(), kMaxSearched); ++n) {
    Value value = searched[n];
    for (Operation *op :
         isForward ? getDataUsers(value)
                   : SmallVector<Operation *>{value.getDefiningOp()}) {
      if (!op || op->getBlock() != start.getParentBlock())
        continue;
      if (isProduct(op))
        return op->getResult(0);
      for (Value next : isForward ? SmallVector<Value>(op->getResults())
                                  : getDataOperands(op))
        if (isa<RankedTensorType>(next.getType()))
          searched.insert(next);
    }
  }
  return nullptr;
}

SmallVector<Candidate> capture::findCandidates(Block &block) {
  SmallVector<Candidate> candidates;
  for (Operation &op : block) {
    if (!isSoftmax(op))
      continue;
    SetVector<Value> before, after;
    Value softmax = op.getResult(0);
    Value scores = findProduct(softmax, /*isForward=*/false, before);
    Value values = findProduct(softmax, /*isForward=*/true, after);
    bool isPlausible = isBatched(scores) || isBatched(values);
    if (isPlausible || (scores && values))
      candidates.push_back({softmax, scores, values, isPlausible});
  }
  return candidates;
}

SmallVector<Value> capture::findOutputs(const Candidate &candidate) {
  auto isSum = [&](Value value) {
    SetVector<Value> searched;
    findProduct(value, /*isForward=*/false, searched);
    return searched.contains(candidate.softmax);
  };
  SmallVector<Value> outputs = {candidate.values};
  while (true) {
    SmallVector<Operation *> users = getDataUsers(outputs.back());
    if (users.size() != 1 || users[0]->getNumResults() != 1 ||
        !isa<RankedTensorType>(users[0]->getResult(0).getType()))
      return outputs;
    if (!isRearrangement(users[0]) &&
        llvm::none_of(users[0]->getOperands(), isSum))
      return outputs;
    outputs.push_back(users[0]->getResult(0));
  }
}
