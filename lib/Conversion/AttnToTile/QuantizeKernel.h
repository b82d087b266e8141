//===- QuantizeKernel.h - One launch for many tile ops ----------*- C++ -*-===//

#ifndef FP8ATTN_LIB_CONVERSION_ATTNTOTILE_QUANTIZEKERNEL_H
#define FP8ATTN_LIB_CONVERSION_ATTNTOTILE_QUANTIZEKERNEL_H

#include "Host.h"

#include "fp8attn/Dialect/Attn/IR/Packing.h"

namespace fp8attn {

/// Tile ops, in order, that share the tiles of one source tensor.
using Job = llvm::SmallVector<mlir::Operation *>;

/// How the jobs of one kernel spread over threads.
struct JobShape {
  static constexpr int64_t kRows = attn::kPackedKeys;

  JobShape(Host &host, llvm::ArrayRef<Job> jobs);
  mlir::RankedTensorType getTile(const Job &job) const;

  /// The threads of one tile, and the tiles that a multiprocessor should hold.
  int64_t threads, residentTiles;
};

/// On the host: 1 if a job's source has no elements, else 0.
mlir::Value isEmpty(Host &host, const Job &job);
/// Writes the results that such a job has, although it has no tile.
void fillEmptyResults(TileBuilder &b, Host &host, const Job &job,
                      mlir::RankedTensorType tile);

/// Launches one kernel for independent jobs, with a block for each tile.
void launchQuantizeKernel(Host &host, llvm::ArrayRef<Job> jobs);

} // namespace fp8attn

#endif // FP8ATTN_LIB_CONVERSION_ATTNTOTILE_QUANTIZEKERNEL_H
