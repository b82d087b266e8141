//===- Passes.td - Tile dialect passes ---------------------*- tablegen -*-===//

#ifndef FP8ATTN_DIALECT_TILE_TRANSFORMS_PASSES_TD
#define FP8ATTN_DIALECT_TILE_TRANSFORMS_PASSES_TD

include "mlir/Pass/PassBase.td"

def TileUseTensorMemoryPass
    : Pass<"tile-use-tensor-memory", "::mlir::gpu::GPUModuleOp"> {
  let summary = "Move the products of warpgroups to tensor memory";
  let description = [{
    Replaces `tile.mma` and `tile.wait`, so that a schedule for WGMMA also runs
    on tcgen05. A warpgroup stores `init` and a left operand from registers,
    synchronises, starts a `tile.tensor_mma` of 64 rows and commits to a signal.
    The wait awaits the signal, and loads the result.

    A left operand is stored once, in the block that defines it. A result that
    reaches a later product's `init` unchanged, through `scf.for` and `scf.if`,
    stays in tensor memory, and is loaded where something else reads it.

    Slots and signals are reused by products that do not overlap. With one or
    two warpgroups each has 512 columns, and with three or four 256.
  }];
  let dependentDialects = ["::mlir::arith::ArithDialect"];
}

def TileDistributePass : Pass<"tile-distribute"> {
  let summary = "Rewrite register tiles as each thread's vectors";
  let description = [{
    Elementwise ops keep their form, views become shuffles of a thread's own
    registers, reductions exchange values between threads, and tiles in memory
    are accessed a run at a time.
  }];
  let dependentDialects = [
    "::mlir::arith::ArithDialect", "::mlir::gpu::GPUDialect",
    "::mlir::memref::MemRefDialect", "::mlir::NVVM::NVVMDialect",
    "::mlir::scf::SCFDialect", "::mlir::vector::VectorDialect"];
}

def TileAllocatePass : Pass<"tile-allocate", "::mlir::ModuleOp"> {
  let summary = "Place rings and scratch slots in shared memory";
  let description = [{
    Assigns offsets, counts each ring's readers, and sets the dynamic shared
    memory size of each launch.
  }];
  let options = [
    Option<"capacity", "capacity", "int64_t", "232448",
           "Bytes of shared memory that a block may use">];
  let dependentDialects = ["::mlir::arith::ArithDialect"];
}

#endif // FP8ATTN_DIALECT_TILE_TRANSFORMS_PASSES_TD
