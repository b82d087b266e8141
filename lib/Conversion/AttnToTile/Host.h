//===- Host.h - The host function: buffers, checks, launches ----*- C++ -*-===//

#ifndef FP8ATTN_LIB_CONVERSION_ATTNTOTILE_HOST_H
#define FP8ATTN_LIB_CONVERSION_ATTNTOTILE_HOST_H

#include "TileBuilder.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace fp8attn {

/// Builds the host function that replaces a function on tensors. Kernels use
/// its values freely; `launch` turns them into parameters.
class Host {
  using Value = mlir::Value;

public:
  /// TMA needs strides that are multiples of this many bytes.
  static constexpr int64_t kRowAlignment = 16;

  Host(mlir::func::FuncOp source, mlir::gpu::GPUModuleOp kernels);

  /// Appends to the host function, also while a kernel is being built.
  TileBuilder &builder() { return b; }

  /// Whether `translate` handles `op`, which then needs no kernel.
  static bool isHostOp(mlir::Operation *op);
  /// Translates a constant, a view, or arithmetic on sizes.
  mlir::LogicalResult translate(mlir::Operation *op);

  /// Records the sizes of a kernel's result.
  void setSizes(Value tensor, mlir::ValueRange sizes);
  Values getSizes(Value tensor) const { return sizes.at(tensor); }
  /// Gives a kernel's result a place in the workspace, unless it is returned.
  void allocate(Value tensor);

  /// Has `tensor` written to where `other` is.
  void share(Value tensor, Value other) { buffers[tensor] = getBuffer(other); }
  /// An f32 memref in the workspace, which the first call for `name` allocates.
  Value getScratch(mlir::Attribute name, mlir::ValueRange sizes = {});

  /// The memref of a tensor; null if the tensor is, or if it has none.
  Value getBuffer(Value tensor) const { return buffers.lookup(tensor); }
  /// The same, for accesses of `alignment` bytes along the last axis.
  Value getRows(Value tensor, int64_t alignment);

  /// Refuses the call unless `condition` holds. See `tile.require`.
  void require(Value condition, const llvm::Twine &message,
               mlir::ValueRange values);
  /// Refuses the call unless `tensor` has these sizes.
  void requireSizes(Value tensor, llvm::StringRef role,
                    mlir::ValueRange expected);

  /// Zeroes a memref before any kernel that is launched afterwards.
  void zero(Value memref);

  using KernelPart = llvm::function_ref<void(TileBuilder &)>;
  /// The `setup` part overlaps the end of the previous launch, so it must not
  /// touch global memory.
  mlir::gpu::GPUFuncOp launch(llvm::StringRef name, mlir::Location loc,
                              Value blocks, int64_t threads, KernelPart body,
                              KernelPart setup = nullptr);

  /// The body says itself when it waits, and when the next launch may start.
  mlir::gpu::GPUFuncOp launchUnordered(llvm::StringRef name, mlir::Location loc,
                                       Value blocks, int64_t threads,
                                       KernelPart body);

  /// Replaces the source function.
  void finish();

private:
  Value addArgument(mlir::RankedTensorType type, mlir::StringAttr name,
                    bool isResult);
  void addResult(Value tensor, mlir::StringAttr name);
  Value addConstant(mlir::DenseElementsAttr value);
  Value transpose(Value memref, llvm::ArrayRef<int64_t> permutation);
  void bind(Value tensor, Value memref);

  mlir::func::FuncOp source, function;
  mlir::SymbolTable moduleSymbols, kernelSymbols;
  TileBuilder b;
  llvm::DenseMap<Value, Value> buffers;
  llvm::DenseMap<Value, Values> sizes;
  /// The result argument that each returned tensor is.
  llvm::DenseMap<Value, Value> results;
  llvm::DenseMap<mlir::Attribute, Value> scratch;
  mlir::IRMapping scalars;
};

} // namespace fp8attn

#endif // FP8ATTN_LIB_CONVERSION_ATTNTOTILE_HOST_H
