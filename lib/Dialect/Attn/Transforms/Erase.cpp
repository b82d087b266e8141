//===- Erase.cpp - Removing what an attention leaves behind ---------------===//

#include "fp8attn/Dialect/Attn/Transforms/Erase.h"

#include "fp8attn/Dialect/Attn/IR/Attn.h"

using namespace mlir;
using namespace fp8attn;

static bool holdsAttention(Operation *op) {
  return op
      ->walk([](attn::AttentionOpInterface) { return WalkResult::interrupt(); })
      .wasInterrupted();
}

void attn::eraseWithProducers(RewriterBase &rewriter, Operation *op) {
  SetVector<Operation *> dead;
  dead.insert(op);
  while (!dead.empty()) {
    Operation *next = dead.pop_back_val();
    SmallVector<Operation *> producers = llvm::map_to_vector(
        next->getOperands(), [](Value value) { return value.getDefiningOp(); });
    rewriter.eraseOp(next);
    for (Operation *producer : producers)
      if (producer && !holdsAttention(producer) && isOpTriviallyDead(producer))
        dead.insert(producer);
  }
}
