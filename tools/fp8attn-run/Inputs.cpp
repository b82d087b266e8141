//===- Inputs.cpp - Random arguments that suit a function -----------------===//

#include "Inputs.h"

#include "fp8attn/Dialect/Attn/IR/Attn.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"

using namespace mlir;
using namespace fp8attn;
using namespace fp8attn::tools;

static bool isScaleOf(Operation *op, Value value) {
  if (auto fused = dyn_cast<attn::FusedOp>(op))
    return llvm::is_contained<Value>(
        {fused.getQueryScale(), fused.getKeyScale(), fused.getValueScale()},
        value);
  return isa<attn::QuantizeOp, attn::DequantizeOp>(op) &&
         op->getOperand(1) == value;
}

static bool isOffsetsOf(Operation *op, Value value) {
  auto attention = dyn_cast<attn::AttentionOpInterface>(op);
  return attention && (attention.getQueryOffsets() == value ||
                       attention.getKeyOffsets() == value);
}

static bool isPageTableOf(Operation *op, Value value) {
  auto append = dyn_cast<attn::AppendOp>(op);
  auto fused = dyn_cast<attn::FusedOp>(op);
  return (append && append.getPageTable() == value) ||
         (fused && fused.getPageTable() == value);
}

/// Follows `value` through views and quantizers.
static std::optional<int> findSequenceAxis(Value value) {
  for (Operation *user : value.getUsers()) {
    if (auto attention = dyn_cast<attn::AttentionOpInterface>(user)) {
      if (attention.getQuery() == value || attention.getKey() == value ||
          attention.getValue() == value)
        return attn::Sequence;
      return std::nullopt;
    }
    if (user->getNumResults() != 1 || isa<attn::ComputeScaleOp>(user))
      continue;
    auto type = dyn_cast<RankedTensorType>(user->getResult(0).getType());
    if (!type || type.getRank() != attn::kNumAxes)
      continue;
    std::optional<int> axis = findSequenceAxis(user->getResult(0));
    auto transpose = dyn_cast<linalg::TransposeOp>(user);
    return axis && transpose ? transpose.getPermutation()[*axis] : axis;
  }
  return attn::Sequence;
}

Usage Usage::get(const Fp8attnTensorInfo &info, Value argument) {
  auto isUsedAs = [&](auto predicate) {
    return argument && llvm::any_of(argument.getUsers(), [&](Operation *user) {
             return predicate(user, argument);
           });
  };
  StringRef type = info.elementType;
  if (type == "i8")
    return {Mask};
  if (isUsedAs(isPageTableOf))
    return {Pages};
  if (type.starts_with("i"))
    return {isUsedAs(isOffsetsOf) ? Offsets : Lengths};
  unsigned rank = info.rank;
  if (type == "f8E8M0FNU" || (type == "f32" && rank < attn::kNumAxes) ||
      isUsedAs(isScaleOf))
    return {Scale};
  if (rank != attn::kNumAxes)
    return {Data};
  return {Data, argument ? findSequenceAxis(argument) : attn::Sequence};
}

Array tools::generate(ArrayRef<int64_t> shape, ElementType type,
                      Usage::Kind kind, int64_t tokens,
                      std::mt19937_64 &random) {
  // With scales around this, E4M3 reaches seven standard deviations.
  constexpr double kScale = 1.0 / 64;
  std::normal_distribution<double> normal;
  std::uniform_real_distribution<double> uniform;

  Array array = {llvm::to_vector(shape),
                 std::vector<double>(countElements(shape))};
  double last = double(array.values.size()) - 1;
  for (auto [i, value] : llvm::enumerate(array.values)) {
    switch (kind) {
    case Usage::Data:
      value = std::clamp(normal(random), -6.0, 6.0) /
              (type.bytes == 1 ? kScale : 1);
      break;
    case Usage::Scale:
      value = kScale * std::exp2(1.5 * uniform(random) - 1);
      break;
    case Usage::Mask:
      value = uniform(random) < 0.75;
      break;
    case Usage::Lengths:
      // Sorted, so that they are valid offsets too.
      value = std::ceil(tokens * (1 + (i + uniform(random)) / (last + 1)) / 2);
      break;
    case Usage::Pages:
      // Sequences that shared a page would race to append to it.
      value = i;
      break;
    case Usage::Offsets:
      value = i == 0 ? 0
              : i == last
                  ? tokens
                  : std::round(tokens * (i + uniform(random) - 0.5) / last);
      break;
    }
  }
  return array;
}
