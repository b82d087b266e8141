//===- Function.cpp - The scalar functions that capture knows -------------===//

#include "Function.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/Math/IR/Math.h"

using namespace mlir;
using namespace fp8attn;
using namespace fp8attn::capture;

StringRef capture::getName(Function function) {
  static constexpr StringLiteral kNames[] = {
      "abs", "add",   "and",  "bitcast",    "cast", "cast_up", "div", "equal",
      "exp", "floor", "less", "less_equal", "log",  "max",     "min", "mul",
      "neg", "not",   "or",   "select",     "sqrt", "sub",     "tanh"};
  return kNames[llvm::to_underlying(function)];
}

double capture::roundTo(Type type, double value) {
  auto floatType = dyn_cast<FloatType>(type);
  if (!floatType)
    return type.isInteger(1) ? value != 0 : std::trunc(value);
  APFloat number(value);
  bool isInexact = false;
  number.convert(floatType.getFloatSemantics(), APFloat::rmNearestTiesToEven,
                 &isInexact);
  return FloatAttr::getValueAsDouble(number);
}

std::optional<double> capture::evaluate(Function function, ArrayRef<double> x) {
  switch (function) {
  case Function::Abs:
    return std::abs(x[0]);
  case Function::Add:
    return x[0] + x[1];
  case Function::And:
    return x[0] && x[1];
  case Function::Cast:
    return x[0];
  case Function::Div:
    return x[0] / x[1];
  case Function::Equal:
    return x[0] == x[1];
  case Function::Exp:
    return std::exp(x[0]);
  case Function::Floor:
    return std::floor(x[0]);
  case Function::Less:
    return x[0] < x[1];
  case Function::LessEqual:
    return x[0] <= x[1];
  case Function::Log:
    return std::log(x[0]);
  case Function::Max:
    return std::max(x[0], x[1]);
  case Function::Min:
    return std::min(x[0], x[1]);
  case Function::Mul:
    return x[0] * x[1];
  case Function::Neg:
    return -x[0];
  case Function::Not:
    return !x[0];
  case Function::Or:
    return x[0] || x[1];
  case Function::Select:
    return x[0] ? x[1] : x[2];
  case Function::Sqrt:
    return std::sqrt(x[0]);
  case Function::Sub:
    return x[0] - x[1];
  case Function::Tanh:
    return std::tanh(x[0]);
  case Function::Bitcast:
  case Function::CastUp:
    return std::nullopt;
  }
  llvm_unreachable("unknown function");
}

TypedAttr capture::getScalarAttr(Type type, double value) {
  if (isa<FloatType>(type))
    return FloatAttr::get(type, value);
  if (type.isInteger(1))
    return BoolAttr::get(type.getContext(), value != 0);
  return IntegerAttr::get(type, value >= 0x1p63 ? INT64_MAX : int64_t(value));
}

template <typename FloatOp, typename IntegerOp>
static Value buildEither(ImplicitLocOpBuilder &b, ValueRange x) {
  if (isa<FloatType>(x[0].getType()))
    return FloatOp::create(b, x[0].getType(), x);
  return IntegerOp::create(b, x[0].getType(), x);
}

static Value buildCast(ImplicitLocOpBuilder &b, Value x, Type type) {
  Type source = x.getType();
  if (type.isInteger(1) && source != type) {
    Value zero = arith::ConstantOp::create(b, b.getZeroAttr(source));
    return buildScalar(b, Function::Not, type,
                       buildScalar(b, Function::Equal, type, {x, zero}));
  }
  // arith has no cast between floats of one width, or from index to a float.
  if (isa<FloatType>(type) && source != type &&
      (source.isIndex() ||
       (isa<FloatType>(source) &&
        source.getIntOrFloatBitWidth() == type.getIntOrFloatBitWidth())))
    x = buildCast(b, x,
                  source.isIndex() ? Type(b.getI64Type()) : b.getF32Type());
  return convertScalarToDtype(b, b.getLoc(), x, type, source.isInteger(1));
}

Value capture::buildScalar(ImplicitLocOpBuilder &b, Function function,
                           Type type, ValueRange x) {
  using arith::CmpFPredicate, arith::CmpIPredicate;
  auto compare = [&](CmpFPredicate floats, CmpIPredicate integers) -> Value {
    if (isa<FloatType>(x[0].getType()))
      return arith::CmpFOp::create(b, floats, x[0], x[1]);
    return arith::CmpIOp::create(b, integers, x[0], x[1]);
  };
  switch (function) {
  case Function::Abs:
    return buildEither<math::AbsFOp, math::AbsIOp>(b, x);
  case Function::Add:
    return buildEither<arith::AddFOp, arith::AddIOp>(b, x);
  case Function::And:
    return arith::AndIOp::create(b, x[0], x[1]);
  case Function::Bitcast:
    return arith::BitcastOp::create(b, type, x[0]);
  case Function::Cast:
    return buildCast(b, x[0], type);
  case Function::CastUp:
    return arith::TruncFOp::create(
        b, type, x[0],
        b.getAttr<arith::RoundingModeAttr>(arith::RoundingMode::upward),
        nullptr);
  case Function::Div:
    return arith::DivFOp::create(b, x[0], x[1]);
  case Function::Equal:
    return compare(CmpFPredicate::OEQ, CmpIPredicate::eq);
  case Function::Exp:
    return math::ExpOp::create(b, x[0]);
  case Function::Floor:
    return math::FloorOp::create(b, x[0]);
  case Function::Less:
    return compare(CmpFPredicate::OLT, CmpIPredicate::slt);
  case Function::LessEqual:
    return compare(CmpFPredicate::OLE, CmpIPredicate::sle);
  case Function::Log:
    return math::LogOp::create(b, x[0]);
  case Function::Max:
    return buildEither<arith::MaximumFOp, arith::MaxSIOp>(b, x);
  case Function::Min:
    return buildEither<arith::MinimumFOp, arith::MinSIOp>(b, x);
  case Function::Mul:
    return buildEither<arith::MulFOp, arith::MulIOp>(b, x);
  case Function::Neg:
    return arith::NegFOp::create(b, x[0]);
  case Function::Not:
    return arith::XOrIOp::create(
        b, x[0], arith::ConstantOp::create(b, b.getBoolAttr(true)));
  case Function::Or:
    return arith::OrIOp::create(b, x[0], x[1]);
  case Function::Select:
    return arith::SelectOp::create(b, x[0], x[1], x[2]);
  case Function::Sqrt:
    return math::SqrtOp::create(b, x[0]);
  case Function::Sub:
    return buildEither<arith::SubFOp, arith::SubIOp>(b, x);
  case Function::Tanh:
    return math::TanhOp::create(b, x[0]);
  }
  llvm_unreachable("unknown function");
}
