//===- Graph.h - Capture for front ends with their own graphs ---*- C++ -*-===//

#ifndef FP8ATTN_CAPTURE_GRAPH_H
#define FP8ATTN_CAPTURE_GRAPH_H

#include "fp8attn/Dialect/Attn/IR/Attn.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "llvm/Support/JSON.h"

namespace fp8attn::capture {

/// The row-major bytes of the value of that name, if it is a constant whose
/// elements the graph's text leaves out.
using ConstantReader = std::function<llvm::ArrayRef<char>(llvm::StringRef)>;

struct ExplainOptions {
  /// Quantizes the operands that the graph does not.
  std::optional<attn::Recipe> recipe;
  ConstantReader readConstant;
  /// Lowers a module of one function to kernels, or reports why it cannot.
  llvm::function_ref<mlir::LogicalResult(mlir::ModuleOp)> lower;
};

/// The name in a value's location; empty if there is none.
llvm::StringRef getValueName(mlir::Value value);

/// One entry for each attention in `graph`, which is not changed. See
/// docs/capture.md for the format.
llvm::json::Array explain(mlir::func::FuncOp graph,
                          const ExplainOptions &options);

} // namespace fp8attn::capture

#endif // FP8ATTN_CAPTURE_GRAPH_H
