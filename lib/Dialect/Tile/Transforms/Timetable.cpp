//===- Timetable.cpp - Shares out a resource over time --------------------===//

#include "Timetable.h"

using namespace mlir;
using namespace fp8attn::tile;

Timetable::Timetable(Operation *root) {
  int64_t now = 0;
  root->walk([&](Operation *op, const WalkStage &stage) {
    if (stage.isBeforeAllRegions())
      periods[op].begin = now;
    periods[op].end = ++now;
  });
}

unsigned Timetable::claim(int64_t size, ArrayRef<Operation *> ops) {
  Block *common = ops.front()->getBlock();
  for (Operation *op : ops)
    while (!common->findAncestorOpInBlock(*op))
      common = common->getParentOp()->getBlock();
  Period whole = {INT64_MAX, 0};
  for (Operation *op : ops) {
    Period part = periods.at(common->findAncestorOpInBlock(*op));
    whole = {std::min(whole.begin, part.begin), std::max(whole.end, part.end)};
  }
  claims.push_back({whole, size});
  return claims.size() - 1;
}

/// The largest first, each in the lowest gap.
int64_t Timetable::place() {
  auto order = llvm::to_vector(llvm::make_pointer_range(claims));
  llvm::sort(order, [](Claim *a, Claim *b) {
    return std::tie(b->size, a) < std::tie(a->size, b);
  });
  SmallVector<Claim *> byOffset;
  int64_t total = 0;
  for (Claim *claim : order) {
    for (Claim *other : byOffset)
      if (claim->period.begin < other->period.end &&
          other->period.begin < claim->period.end &&
          other->offset < claim->offset + claim->size)
        claim->offset = std::max(claim->offset, other->offset + other->size);
    byOffset.insert(llvm::partition_point(byOffset,
                                          [&](Claim *other) {
                                            return other->offset <
                                                   claim->offset;
                                          }),
                    claim);
    total = std::max(total, claim->offset + claim->size);
  }
  return total;
}
