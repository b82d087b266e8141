//===- Call.h - A launch plan's values for one call -------------*- C++ -*-===//

#ifndef FP8ATTN_LIB_RUNTIME_CALL_H
#define FP8ATTN_LIB_RUNTIME_CALL_H

#include "fp8attn/Runtime/Executable.h"

namespace fp8attn::runtime {

/// Evaluates a verified plan's expressions, and checks tensors against it.
class Call {
public:
  /// What expressions read, besides the tensors.
  struct Environment {
    unsigned multiprocessors;
    const void *workspace = nullptr;
    const void *constants = nullptr;
  };

  Call(const artifact::PlanT &plan, std::span<const Tensor> tensors,
       Environment environment)
      : plan(plan), tensors(tensors), environment(environment) {}

  /// Computes every expression from the tensors as they now are.
  void evaluate();
  /// The same, after writing the sizes of the results, and those of arguments
  /// that are FP8ATTN_SIZE_DERIVED. `own` are this call's tensors.
  void deriveSizes(std::span<Tensor> own);

  int64_t &operator[](uint32_t expression) { return values[expression]; }
  void *getAddress(uint32_t expression) const {
    return reinterpret_cast<void *>(values[expression]);
  }

  Status checkShapes() const;
  Status check(const artifact::CheckT &check) const;
  Status checkOverflow() const;
  /// Checks a tensor's address and strides, and gives the memory it spans.
  Status checkLayout(size_t index, MemoryRange &range) const;
  /// A map of no elements views `zeros` instead: TMA has no size zero.
  Status describe(const artifact::TensorMapT &map, void *zeros,
                  TensorMapSpec &spec) const;

private:
  int64_t compute(const artifact::Expression &expression);

  const artifact::PlanT &plan;
  std::span<const Tensor> tensors;
  Environment environment;
  bool overflowed;
  std::array<int64_t, artifact::kMaxExpressions> values;
};

} // namespace fp8attn::runtime

#endif // FP8ATTN_LIB_RUNTIME_CALL_H
