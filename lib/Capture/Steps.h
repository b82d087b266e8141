//===- Steps.h - The tensors around a captured attention --------*- C++ -*-===//

#ifndef FP8ATTN_LIB_CAPTURE_STEPS_H
#define FP8ATTN_LIB_CAPTURE_STEPS_H

#include "Element.h"

namespace fp8attn::capture {

/// A view or an elementwise op between the graph's tensors and those of the
/// attention. The pass turns steps into upstream ops; a front end into nodes.
struct Step {
  enum class Kind {
    /// The graph's `value`.
    Graph,
    /// The attention's output.
    Output,
    /// `constant`, in a shape of ones.
    Constant,
    /// `offsets[0]`, in a shape of ones.
    Size,
    /// 0, 1, 2 and so on, in rank 1.
    Iota,
    Slice,
    Reshape,
    Transpose,
    /// Repeats axes of size 1.
    Broadcast,
    /// Inputs have the result's rank, and their axes of size 1 broadcast.
    Apply
  };

  RankedTensorType getTensorType() const;

  Kind kind;
  Type type;
  Polynomials shape;
  SmallVector<const Step *, 2> inputs;
  Value value;
  double constant = 0;
  Polynomials offsets;
  SmallVector<int64_t> permutation;
  Function function = {};
};

/// The digits of each axis of a tensor.
using Layout = SmallVector<Symbols, 4>;

/// Makes tensors of elements.
class StepBuilder {
public:
  StepBuilder(Elements &elements, std::deque<Step> &steps)
      : e(elements), steps(steps) {}

  /// A computable element's tensor. An axis that it ignores has size 1.
  const Step *build(Expr element, const Layout &layout);
  /// The same, with every axis at its full size.
  const Step *buildFull(Expr element, const Layout &layout);
  /// Lets `element` stand for the attention's output.
  const Step *addOutput(Expr element, const Layout &layout);

private:
  const Step *add(Step step) { return &steps.emplace_back(std::move(step)); }
  Polynomials getShape(const Layout &layout) const;
  const Step *reshape(const Step *input, const Polynomials &shape);
  const Step *transpose(const Step *input, ArrayRef<int64_t> permutation);
  const Step *broadcast(const Step *input, const Polynomials &shape);
  const Step *apply(Function function, Type type, ArrayRef<const Step *> x);
  const Step *arrange(const Step *input, const Layout &from, Layout to);
  const Step *buildView(const Access &access, const Layout &layout);
  const Step *buildIndex(const Polynomial &index, const Layout &layout);
  const Step *buildOnce(Expr element, const Layout &layout);

  Elements &e;
  std::deque<Step> &steps;
  std::map<std::pair<Expr, Layout>, const Step *> built;
  Expr outputElement = nullptr;
  const Step *output = nullptr;
  Layout outputLayout;
};

/// Turns steps into upstream ops.
class StepEmitter {
public:
  StepEmitter(ImplicitLocOpBuilder &b, Sizes &sizes) : b(b), sizes(sizes) {}

  Value emit(const Step *step);
  void setOutput(const Step *step, Value value) { values[step] = value; }
  OpFoldResult emit(const Polynomial &size);
  Value cast(Value tensor, Type type);

private:
  SmallVector<OpFoldResult> emit(ArrayRef<Polynomial> shape);
  Value emitOnce(const Step &step);
  Value emitFloatCast(const Step &step);
  Value emitReshape(const Step &step);
  Value emitGeneric(const Step &step, function_ref<Value(ValueRange)> body);

  ImplicitLocOpBuilder &b;
  Sizes &sizes;
  DenseMap<const Step *, Value> values;
};

} // namespace fp8attn::capture

#endif // FP8ATTN_LIB_CAPTURE_STEPS_H
