//===- Passes.td - Passes on a host's module ---------------*- tablegen -*-===//

#ifndef FP8ATTN_EMBED_PASSES_TD
#define FP8ATTN_EMBED_PASSES_TD

include "mlir/Pass/PassBase.td"

def AttnOutlinePass : Pass<"attn-outline", "::mlir::ModuleOp"> {
  let summary = "Move each fused attention into a program of its own";
  let description = [{
    A program is a nested module of one function, with the attribute
    `attn.program`. It gets the attention, the quantizers, casts, transposes and
    slices before it that the kernels can do, and the transposes after it. What
    has other users is copied, and what is in another block stays there.
    Attentions that differ only in their operands share a program.

    The host calls a declaration whose `attn.program` names the module:

    ```mlir
    module @attention_program attributes {attn.program} { func.func @attention ... }
    func.func private @attention(...) -> ... attributes {attn.program = @attention_program}
    ```
  }];
  let options = [
    Option<"keepProgram", "keep-program", "bool", "false",
           "If the whole module already is a program, only mark it as one">,
  ];
  let dependentDialects = [
    "::mlir::func::FuncDialect", "::mlir::tensor::TensorDialect"];
}

def AttnOnProgramsPass : Pass<"attn-on-programs", "::mlir::ModuleOp"> {
  let summary = "Run pipelines on the programs, and on no other module";
  let options = [
    ListOption<"pipelines", "pipelines", "::mlir::OpPassManager",
               "What to run on each module that has attn.program">,
  ];
}

def AttnLinkPass : Pass<"attn-link", "::mlir::ModuleOp"> {
  let summary = "Compile the programs, and call them through the runtime";
  let description = [{
    Each program of `--attn-outline`, lowered or not, becomes an artifact in an
    `llvm.mlir.global`. Its declaration gets a body that describes the operands'
    buffers to the runtime, allocates the results with `memref.alloc`, and runs
    the artifact in the thread's current session. The function still takes and
    gives tensors, so the host bufferizes it with the rest of its code.
  }];
  let options = [
    Option<"target", "target", "std::string", "\"sm_90a\"",
           "The GPU architectures, separated by commas">,
    Option<"pipelineOptions", "options", "std::string", "",
           "More options of --attn-to-nvvm">,
    Option<"ptxas", "ptxas", "std::string", "", "The assembler to use">,
    Option<"cache", "cache", "std::string", "",
           "A directory that keeps artifacts between runs">,
  ];
  let dependentDialects = [
    "::mlir::arith::ArithDialect",
    "::mlir::bufferization::BufferizationDialect", "::mlir::LLVM::LLVMDialect",
    "::mlir::memref::MemRefDialect"];
}

#endif // FP8ATTN_EMBED_PASSES_TD
