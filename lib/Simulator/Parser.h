//===- Parser.h - PTX text to kernels ---------------------------*- C++ -*-===//

#ifndef FP8ATTN_LIB_SIMULATOR_PARSER_H
#define FP8ATTN_LIB_SIMULATOR_PARSER_H

#include "Kernel.h"
#include "fp8attn/Runtime/Status.h"

namespace fp8attn::sim {

struct Operand {
  enum Kind {
    Reg,
    /// Also a variable's address and the bits of a `0f` literal.
    Integer,
    /// `value` holds the bits of a double.
    Real,
    /// `_`
    Sink,
    /// `value` indexes the instructions.
    Label,
    /// `{a, b}`, `a|b`, or the labels of `.branchtargets`.
    List,
    /// `[elements[0] + value]`, or `[elements[0], elements[1]]` for a tensor.
    Address,
  };

  Kind kind = Sink;
  Register reg;
  uint64_t value = 0;
  bool negated = false;
  llvm::StringRef name;
  std::vector<Operand> elements;
};

/// An instruction as written, with its names resolved.
struct Statement {
  llvm::StringRef opcode;
  std::optional<Operand> guard;
  std::vector<Operand> operands;
  unsigned line;
  llvm::StringRef text;
};

/// Parses and decodes every kernel. They refer to `ptx`, which must outlive
/// them and be written for `target`.
runtime::Status parsePTX(llvm::StringRef ptx, Target target,
                         std::vector<Kernel> &kernels);

} // namespace fp8attn::sim

#endif // FP8ATTN_LIB_SIMULATOR_PARSER_H
