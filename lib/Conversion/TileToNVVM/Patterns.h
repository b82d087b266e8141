//===- Patterns.h - Pieces of the tile to NVVM conversion -------*- C++ -*-===//

#ifndef FP8ATTN_LIB_CONVERSION_TILETONVVM_PATTERNS_H
#define FP8ATTN_LIB_CONVERSION_TILETONVVM_PATTERNS_H

#include "fp8attn/Dialect/Tile/IR/ScalarBuilder.h"
#include "fp8attn/Dialect/Tile/IR/Tile.h"

#include "mlir/Conversion/LLVMCommon/TypeConverter.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/Transforms/DialectConversion.h"

namespace fp8attn::tile {

/// The symbol of the block's dynamic shared memory.
constexpr llvm::StringLiteral kSharedMemoryName = "shared_memory";

/// Builds NVVM code.
///
/// A slot becomes a struct of two pointers, to its data and to its barriers.
class NVVMBuilder : public ScalarBuilder {
public:
  using ScalarBuilder::ScalarBuilder;

  /// A pointer into tensor memory advances by columns rather than bytes.
  static mlir::Type getPointerType(mlir::MLIRContext *context,
                                   bool inTensorMemory = false);
  static mlir::Type getSlotStruct(mlir::Type dataPointer);

  template <typename Op>
  mlir::Value apply(mlir::Value lhs, int64_t rhs) {
    return createOrFold<Op>(lhs, constant(rhs));
  }
  mlir::Value compare(mlir::arith::CmpIPredicate predicate, mlir::Value lhs,
                      int64_t rhs);
  /// Reinterprets a vector's bits as elements of another type.
  mlir::Value regroup(mlir::Value vector, mlir::Type elementType);

  /// Shows ptxas that a value is the same across the warp, which keeps what
  /// follows from it in uniform registers.
  mlir::Value makeUniform(mlir::Value value);
  mlir::Value getWarpId();

  mlir::Value getShared(int64_t offset);
  mlir::Value advance(mlir::Value pointer, mlir::Value bytes);
  mlir::Value advance(mlir::Value pointer, int64_t bytes);
  mlir::Value makeSlot(mlir::Value data, mlir::Value barriers);
  mlir::Value getSlotData(mlir::Value slot);
  mlir::Value getSlotBarriers(mlir::Value slot);

  /// A thread-private variable of `words` i32, the first of which starts at 0.
  mlir::Value makeCounter(int64_t words);

  void buildIf(mlir::Value condition, llvm::function_ref<void()> body);
  /// Builds `body` for one thread of the warp.
  void buildElected(llvm::function_ref<void()> body);
  /// Waits until each mbarrier has completed the phase of that parity.
  void waitForPhases(mlir::ValueRange barriers, mlir::ValueRange phases);
  /// Makes this thread's writes to shared memory visible to TMA and WGMMA.
  void fenceAsyncProxy();
};

/// Replaces the roles by branches on the warp's index.
void lowerRoles(mlir::RewriterBase &rewriter, RolesOp op);

/// For each kernel, the offset of the lanes of tensor memory that a warp
/// reaches.
using OwnLanes = llvm::DenseMap<mlir::Operation *, mlir::Value>;

/// Has each kernel hold its tensor memory, if it uses any, from start to end.
OwnLanes allocateTensorMemory(mlir::RewriterBase &rewriter,
                              mlir::gpu::GPUModuleOp module);
/// A pointer to a column of the tensor memory of the kernel around `op`.
mlir::Value getTensorMemory(NVVMBuilder &b, mlir::Operation *op,
                            int64_t column);

void populateSharedMemoryPatterns(const mlir::TypeConverter &converter,
                                  const mlir::LLVMTypeConverter &llvmConverter,
                                  mlir::RewritePatternSet &patterns);
void populateSignalPatterns(const mlir::TypeConverter &converter,
                            mlir::RewritePatternSet &patterns);
void populateTensorMemoryPatterns(const mlir::TypeConverter &converter,
                                  const OwnLanes &lanes,
                                  mlir::RewritePatternSet &patterns);
void populateLaunchOrderPatterns(const mlir::LLVMTypeConverter &converter,
                                 mlir::RewritePatternSet &patterns);
void populateWgmmaPatterns(const mlir::TypeConverter &converter,
                           mlir::RewritePatternSet &patterns);
/// Also marks the `arith` and `math` ops that NVPTX cannot select as illegal.
void populateArithmeticPatterns(mlir::ConversionTarget &target,
                                mlir::RewritePatternSet &patterns);

} // namespace fp8attn::tile

#endif // FP8ATTN_LIB_CONVERSION_TILETONVVM_PATTERNS_H
