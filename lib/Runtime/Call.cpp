//===- Call.cpp - A launch plan's values for one call ---------------------===//

#include "Call.h"

#include "Support.h"

#include <algorithm>
#include <bitset>
#include <charconv>
#include <utility>

using namespace fp8attn;
using namespace fp8attn::runtime;
using artifact::Opcode;

void Call::evaluate() {
  overflowed = false;
  for (size_t i = 0; i < plan.expressions.size(); ++i)
    values[i] = compute(plan.expressions[i]);
}

void Call::deriveSizes(std::span<Tensor> own) {
  std::bitset<artifact::kMaxTensors * artifact::kMaxRank> derived;
  auto forEachAxis = [&](auto visit) {
    for (size_t i = 0; i < tensors.size(); ++i) {
      const auto &axes = getTensor(plan, i).axes;
      for (size_t axis = 0; axis < axes.size(); ++axis)
        visit(i, *axes[axis], own[i].sizes[axis],
              derived[i * artifact::kMaxRank + axis]);
    }
  };
  forEachAxis([&](size_t i, const artifact::AxisT &axis, int64_t size,
                  auto isDerived) {
    isDerived = axis.size &&
                (i >= plan.arguments.size() || size == FP8ATTN_SIZE_DERIVED);
  });

  // One derived size may read another; each round settles at least one.
  bool changed = true;
  for (size_t round = 0; changed && round <= derived.count(); ++round) {
    evaluate();
    changed = false;
    forEachAxis([&](size_t, const artifact::AxisT &axis, int64_t &size,
                    bool isDerived) {
      if (isDerived)
        changed |=
            std::exchange(size, values[*axis.size]) != values[*axis.size];
    });
  }
}

int64_t Call::compute(const artifact::Expression &expression) {
  Opcode opcode = expression.opcode();
  bool hasOperands = opcode >= Opcode::Add;
  int64_t a = hasOperands ? values[expression.a()] : 0;
  int64_t b = hasOperands ? values[expression.b()] : 0;
  int64_t result = 0;
  switch (opcode) {
  case Opcode::Literal:
    return expression.literal();
  case Opcode::MultiprocessorCount:
    return environment.multiprocessors;
  case Opcode::WorkspaceAddress:
    return reinterpret_cast<intptr_t>(environment.workspace);
  case Opcode::ConstantsAddress:
    return reinterpret_cast<intptr_t>(environment.constants);
  case Opcode::Address:
    return reinterpret_cast<intptr_t>(tensors[expression.a()].data);
  case Opcode::Size:
    return tensors[expression.a()].sizes[expression.b()];
  case Opcode::Stride:
    return tensors[expression.a()].strides[expression.b()];
  case Opcode::Add:
    overflowed |= __builtin_add_overflow(a, b, &result);
    return result;
  case Opcode::Sub:
    overflowed |= __builtin_sub_overflow(a, b, &result);
    return result;
  case Opcode::Mul:
    overflowed |= __builtin_mul_overflow(a, b, &result);
    return result;
  case Opcode::Div:
  case Opcode::CeilDiv:
  case Opcode::FloorDiv: {
    if (b == 0 || b == -1) {
      overflowed |= __builtin_mul_overflow(a, b, &result);
      return result;
    }
    bool inexact = a % b != 0, negative = (a < 0) != (b < 0);
    return a / b + (opcode == Opcode::CeilDiv && inexact && !negative) -
           (opcode == Opcode::FloorDiv && inexact && negative);
  }
  case Opcode::Rem:
    return b == 0 ? a : b == -1 ? 0 : a % b;
  case Opcode::Min:
    return std::min(a, b);
  case Opcode::Max:
    return std::max(a, b);
  case Opcode::And:
    return a & b;
  case Opcode::Or:
    return a | b;
  case Opcode::Xor:
    return a ^ b;
  case Opcode::ShiftLeft:
    overflowed |= b < 0 || b > 63 || (a << b) >> b != a;
    return a << (b & 63);
  case Opcode::ShiftRight:
    overflowed |= b < 0 || b > 63;
    return a >> (b & 63);
  case Opcode::Equal:
    return a == b;
  case Opcode::LessEqual:
    return a <= b;
  case Opcode::Select:
    return a ? b : values[expression.c()];
  }
  __builtin_unreachable();
}

/// "[2, 3]", with `element(axis)` for each axis.
static std::string formatList(size_t rank, auto element) {
  std::string text = "[";
  for (size_t axis = 0; axis < rank; ++axis)
    text += concat(axis ? ", " : "", element(axis));
  return text + "]";
}

Status Call::checkShapes() const {
  for (size_t i = 0; i < tensors.size(); ++i) {
    const auto &axes = getTensor(plan, i).axes;
    auto actual = [&](size_t axis) { return tensors[i].sizes[axis]; };
    auto expected = [&](size_t axis) {
      return axes[axis]->size ? values[*axes[axis]->size] : actual(axis);
    };
    for (size_t axis = 0; axis < axes.size(); ++axis) {
      if (actual(axis) < 0)
        return fail(describeTensor(plan, i), " has the negative size ",
                    actual(axis), " on axis ", axis);
      if (actual(axis) != expected(axis) && !axes[axis]->hasCheck)
        return fail(describeTensor(plan, i), " has shape ",
                    formatList(axes.size(), actual), ", but must have shape ",
                    formatList(axes.size(), expected));
    }
  }
  return Status::success();
}

Status Call::check(const artifact::CheckT &check) const {
  if (values[check.condition])
    return Status::success();
  std::string text;
  const char *end = check.message.data() + check.message.size();
  for (const char *next = check.message.data(); next != end; ++next) {
    size_t index = check.values.size();
    const char *close = std::from_chars(next + 1, end, index).ptr;
    if (*next == '{' && *close == '}' && index < check.values.size()) {
      text += std::to_string(values[check.values[index]]);
      next = close;
    } else {
      text += *next;
    }
  }
  return Status::failure(text);
}

Status Call::checkOverflow() const {
  return overflowed ? fail("the tensors' sizes or strides are too large: the "
                           "launch plan overflows 64 bits")
                    : Status::success();
}

Status Call::checkLayout(size_t index, MemoryRange &range) const {
  const artifact::TensorT &type = getTensor(plan, index);
  const Tensor &tensor = tensors[index];
  size_t rank = type.axes.size();
  range = {tensor.data, 0};
  if (std::count(tensor.sizes, tensor.sizes + rank, 0))
    return Status::success();

  if (!tensor.data)
    return fail(describeTensor(plan, index), " has a null address");
  if (auto excess = reinterpret_cast<uintptr_t>(tensor.data) % type.alignment)
    return fail("the address of ", describeTensor(plan, index),
                " must be a multiple of ", type.alignment, " bytes, but is ",
                excess, " past one");

  int64_t bytes = type.elementBytes;
  bool hasUnitStride = false;
  for (size_t axis = rank; axis--;) {
    if (tensor.sizes[axis] == 1)
      continue;
    auto refuse = [&](const auto &...rule) {
      return fail(describeTensor(plan, index), " has strides ",
                  formatList(rank, [&](size_t i) { return tensor.strides[i]; }),
                  ", but that of axis ", axis, " must ", rule...);
    };
    int64_t stride = tensor.strides[axis], step, span;
    auto fixed = type.axes[axis]->stride;
    if (fixed && stride != *fixed)
      return refuse("be ", *fixed);
    if (stride < 0)
      return refuse("not be negative");
    if (stride == 0 && index >= plan.arguments.size())
      return refuse("not be 0: a result cannot be broadcast");
    if (__builtin_mul_overflow(stride, type.elementBytes, &step) ||
        __builtin_mul_overflow(step, tensor.sizes[axis] - 1, &span) ||
        __builtin_add_overflow(bytes, span, &bytes))
      return refuse("keep its offsets within 64 bits");
    // The alignment is that of rows, which run along one axis of stride 1.
    bool isRow = stride == 1 && !std::exchange(hasUnitStride, true);
    if (!fixed && !isRow && step % type.alignment)
      return refuse("be a multiple of ", type.alignment / type.elementBytes,
                    " elements (", type.alignment, " bytes)");
  }
  range.bytes = bytes;
  return Status::success();
}

Status Call::describe(const artifact::TensorMapT &map, void *zeros,
                      TensorMapSpec &spec) const {
  // The limits of cuTensorMapEncodeTiled.
  constexpr int64_t kAlignment = 16;
  constexpr int64_t kMaxSize = int64_t(1) << 32;
  constexpr int64_t kStrideLimit = int64_t(1) << 40;

  bool empty = std::ranges::any_of(
      map.axes, [&](const auto &axis) { return values[axis.size()] == 0; });
  spec = {.address = empty ? zeros : getAddress(map.address),
          .elementBytes = map.elementBytes,
          .rank = unsigned(map.axes.size()),
          .swizzleBytes = map.swizzleBytes};
  auto refuse = [&](const auto &...rule) {
    return fail("cannot copy ", map.name, " with TMA: ", rule...);
  };
  if (auto excess = reinterpret_cast<uintptr_t>(spec.address) % kAlignment)
    return refuse("its address must be a multiple of 16 bytes, but is ", excess,
                  " past one");

  for (unsigned i = 0; i < spec.rank; ++i) {
    const artifact::TensorMapAxis &axis = map.axes[spec.rank - 1 - i];
    int64_t size = empty ? 1 : values[axis.size()];
    int64_t stride = values[axis.stride()];
    if (size < 0 || size > kMaxSize)
      return refuse("a size of ", size, " is not between 0 and 2^32");
    // An axis of one element may carry any stride.
    if (size == 1)
      stride = i == 0 ? 1 : kAlignment / map.elementBytes;
    if (i == 0 && stride != 1)
      return refuse("its innermost stride must be 1, but is ", stride);
    if (stride < 0 || stride >= kStrideLimit / map.elementBytes)
      return refuse("a stride of ", stride,
                    " elements is not between 0 and 2^40 bytes");
    stride *= map.elementBytes;
    if (i > 0 && stride % kAlignment)
      return refuse("a stride of ", stride, " bytes is not a multiple of 16");
    spec.sizes[i] = size;
    spec.strides[i] = stride;
    spec.box[i] = axis.box();
  }
  return Status::success();
}
