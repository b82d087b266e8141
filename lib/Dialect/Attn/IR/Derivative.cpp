//===- Derivative.cpp - The derivative of a score region ------------------===//

#include "fp8attn/Dialect/Attn/IR/Derivative.h"

#include "fp8attn/Dialect/Attn/IR/Attn.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/IR/IRMapping.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace fp8attn;
using namespace fp8attn::attn;

namespace {
/// Forward-mode differentiation. A null tangent stands for zero.
class TangentBuilder : public ImplicitLocOpBuilder {
public:
  using ImplicitLocOpBuilder::ImplicitLocOpBuilder;

  Value getConstant(Type type, double value) {
    return arith::ConstantOp::create(*this, getFloatAttr(type, value));
  }
  Value orZero(Value tangent, Type type) {
    return tangent ? tangent : getConstant(type, 0);
  }

  /// The tangent of `op`'s result, from those of its operands.
  FailureOr<Value> apply(Operation *op, ArrayRef<Value> tangents);

private:
  Value add(Value lhs, Value rhs) {
    return lhs && rhs ? createOrFold<arith::AddFOp>(lhs, rhs) : lhs ? lhs : rhs;
  }
  Value negate(Value tangent) {
    return tangent ? createOrFold<arith::NegFOp>(tangent) : nullptr;
  }
  Value times(Value tangent, Value factor) {
    return tangent ? createOrFold<arith::MulFOp>(factor, tangent) : nullptr;
  }
  Value over(Value tangent, Value divisor) {
    return createOrFold<arith::DivFOp>(tangent, divisor);
  }
};
} // namespace

FailureOr<Value> TangentBuilder::apply(Operation *op,
                                       ArrayRef<Value> tangents) {
  OperandRange x = op->getOperands();
  ArrayRef<Value> dx = tangents;
  Value y = op->getResult(0);
  Type type = y.getType();
  auto choose = [&](Value condition, Value lhs, Value rhs) -> Value {
    return arith::SelectOp::create(*this, condition, orZero(lhs, type),
                                   orZero(rhs, type));
  };
  auto isFirst = [&]() -> Value {
    return arith::CmpFOp::create(*this, arith::CmpFPredicate::OEQ, y, x[0]);
  };
  auto product = [&] { return add(times(dx[0], x[1]), times(dx[1], x[0])); };
  return llvm::TypeSwitch<Operation *, FailureOr<Value>>(op)
      .Case([&](arith::AddFOp) { return add(dx[0], dx[1]); })
      .Case([&](arith::SubFOp) { return add(dx[0], negate(dx[1])); })
      .Case([&](arith::NegFOp) { return negate(dx[0]); })
      .Case([&](arith::MulFOp) { return product(); })
      .Case([&](math::FmaOp) { return add(product(), dx[2]); })
      .Case([&](arith::DivFOp) {
        return over(add(dx[0], negate(times(dx[1], y))), x[1]);
      })
      .Case([&](arith::SelectOp) { return choose(x[0], dx[1], dx[2]); })
      .Case<arith::MaximumFOp, arith::MaxNumFOp, arith::MinimumFOp,
            arith::MinNumFOp>(
          [&](auto) { return choose(isFirst(), dx[0], dx[1]); })
      .Case(
          [&](math::AbsFOp) { return choose(isFirst(), dx[0], negate(dx[0])); })
      .Case([&](math::ExpOp) { return times(dx[0], y); })
      .Case([&](math::LogOp) { return over(dx[0], x[0]); })
      .Case([&](math::SqrtOp) { return over(dx[0], add(y, y)); })
      .Case([&](math::TanhOp) {
        Value square = times(y, y);
        return times(
            dx[0], arith::SubFOp::create(*this, getConstant(type, 1), square));
      })
      .Default([](Operation *) { return failure(); });
}

std::unique_ptr<Block> attn::differentiateScore(Block &score) {
  auto derivative = std::make_unique<Block>();
  IRMapping copies;
  for (BlockArgument argument : score.getArguments())
    copies.map(argument,
               derivative->addArgument(argument.getType(), argument.getLoc()));
  Operation *yield = score.getTerminator();
  TangentBuilder b(yield->getLoc(), yield->getContext());
  b.setInsertionPointToEnd(derivative.get());

  DenseMap<Value, Value> tangents;
  tangents[score.getArgument(Score)] = b.getConstant(b.getF32Type(), 1);
  for (Operation &op : score.without_terminator()) {
    b.setLoc(op.getLoc());
    Operation *copy = b.clone(op, copies);
    SmallVector<Value> operands = llvm::map_to_vector(
        op.getOperands(), [&](Value x) { return tangents.lookup(x); });
    // A comparison is constant wherever it has a derivative.
    if (isa<arith::CmpFOp>(op) ||
        llvm::count(operands, Value()) == std::ssize(operands))
      continue;
    FailureOr<Value> tangent = b.apply(copy, operands);
    if (failed(tangent)) {
      op.emitOpError("depends on the score, but has no derivative (D2)");
      return nullptr;
    }
    tangents[op.getResult(0)] = *tangent;
  }
  YieldOp::create(
      b, b.orZero(tangents.lookup(yield->getOperand(0)), b.getF32Type()));
  return derivative;
}
