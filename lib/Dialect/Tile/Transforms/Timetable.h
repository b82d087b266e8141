//===- Timetable.h - Shares out a resource over time ------------*- C++ -*-===//

#ifndef FP8ATTN_LIB_DIALECT_TILE_TRANSFORMS_TIMETABLE_H
#define FP8ATTN_LIB_DIALECT_TILE_TRANSFORMS_TIMETABLE_H

#include "mlir/IR/Operation.h"

namespace fp8attn::tile {

/// Gives each claim a range of units that no other has at the same time.
class Timetable {
public:
  /// Claims are for ops that `root` contains now.
  explicit Timetable(mlir::Operation *root);

  /// Claims `size` units from the first of `ops` to the last, and throughout
  /// any loop or branch that has only some of them. Returns the claim's number.
  unsigned claim(int64_t size, llvm::ArrayRef<mlir::Operation *> ops);
  /// Places the claims, and returns how many units they need.
  int64_t place();
  int64_t getOffset(unsigned claim) const { return claims[claim].offset; }

private:
  struct Period {
    int64_t begin, end;
  };
  struct Claim {
    Period period;
    int64_t size, offset = 0;
  };

  llvm::DenseMap<mlir::Operation *, Period> periods;
  llvm::SmallVector<Claim> claims;
};

} // namespace fp8attn::tile

#endif // FP8ATTN_LIB_DIALECT_TILE_TRANSFORMS_TIMETABLE_H
