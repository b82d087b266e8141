//===- Stages.h - Which ops share a launch ----------------------*- C++ -*-===//

#ifndef FP8ATTN_LIB_CONVERSION_ATTNTOTILE_STAGES_H
#define FP8ATTN_LIB_CONVERSION_ATTNTOTILE_STAGES_H

#include "QuantizeKernel.h"

#include "fp8attn/Dialect/Attn/IR/Attn.h"
#include "fp8attn/Target/Targets.h"

namespace fp8attn {

/// The jobs that an attention does not wait for.
struct AttentionJobs {
  /// The quantizer of Q that it runs itself.
  Job quantizer;
  /// The jobs that run beside it; see `Feed`.
  llvm::SmallVector<Job> feed;
};

/// Work that depends on earlier stages only.
struct Stage {
  llvm::SmallVector<Job> jobs;
  llvm::SmallVector<std::pair<attn::FusedOp, AttentionJobs>> attentions;
  /// Merges, appends, paged attentions and gradients.
  llvm::SmallVector<mlir::Operation *> others;
};

/// Puts each op in the earliest stage that its operands allow. A tile op joins
/// the job of an operand that it can take from registers.
class Stages {
public:
  Stages(mlir::Block &body, const Target &target);

  /// Makes the launch just before an attention its feed, where that can be.
  void findFeeds();

  auto begin() const { return stages.begin(); }
  auto end() const { return stages.end(); }

  /// Whether a result must be written to memory.
  bool needsBuffer(mlir::Value result) const;

private:
  unsigned getStageAfter(mlir::Value operand) const;
  unsigned getFirstStage(mlir::Operation *op) const;
  Stage &place(mlir::Operation *op, unsigned stage);
  void storeFor(mlir::Value operand, mlir::Operation *user);
  void placeTileOp(mlir::Operation *op);
  /// Returns the first stage in which `op` can run, with its quantizer.
  unsigned storeInputs(mlir::Operation *op, const Job &quantizer);
  Stage &placeKernel(mlir::Operation *op, const Job &quantizer);

  std::vector<Stage> stages;
  llvm::DenseMap<mlir::Operation *, unsigned> stageOf;
  llvm::DenseMap<mlir::Attribute, unsigned> flagsSettled;
  llvm::DenseSet<mlir::Value> stored;
};

} // namespace fp8attn

#endif // FP8ATTN_LIB_CONVERSION_ATTNTOTILE_STAGES_H
