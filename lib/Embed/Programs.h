//===- Programs.h - Programs inside a host's module -------------*- C++ -*-===//

#ifndef FP8ATTN_LIB_EMBED_PROGRAMS_H
#define FP8ATTN_LIB_EMBED_PROGRAMS_H

#include "mlir/IR/BuiltinOps.h"

namespace fp8attn {

/// The whole program, whatever the command line asks printers to leave out.
std::string printProgram(mlir::ModuleOp program, bool withLocations);

} // namespace fp8attn

#endif // FP8ATTN_LIB_EMBED_PROGRAMS_H
