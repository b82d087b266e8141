//===- DeviceCode.h - From kernels to PTX and cubin -------------*- C++ -*-===//

#ifndef FP8ATTN_TARGET_DEVICECODE_H
#define FP8ATTN_TARGET_DEVICECODE_H

#include "mlir/Dialect/GPU/IR/GPUDialect.h"

#include <string>

namespace fp8attn {

/// Registers what `translateToPTX` needs in the module's context.
void registerPTXTranslation(mlir::DialectRegistry &registry);

/// `module` holds only LLVM and NVVM ops. `chip` is a name like "sm_90a".
mlir::FailureOr<std::string> translateToPTX(mlir::gpu::GPUModuleOp module,
                                            llvm::StringRef chip);

/// The path of ptxas: `requested`, else $FP8ATTN_PTXAS, else that of pip's
/// `nvidia` directory beside the library's, else the first in $PATH,
/// $CUDA_HOME/bin and /usr/local/cuda/bin.
mlir::FailureOr<std::string> findPtxas(llvm::StringRef requested,
                                       mlir::Location location);

struct Cubin {
  std::string bytes;
  /// Each kernel's registers and memory.
  std::string report;
};

/// Fails if ptxas undoes the schedule, and warns if it spills.
mlir::FailureOr<Cubin> assemble(llvm::StringRef ptx, llvm::StringRef chip,
                                llvm::StringRef ptxas, mlir::Location location);

/// Reports a full disk, at which LLVM's streams would end the process.
std::error_code writeFile(llvm::StringRef path, llvm::StringRef contents);

} // namespace fp8attn

#endif // FP8ATTN_TARGET_DEVICECODE_H
