//===- TileBuilder.cpp - Arithmetic on scalars and register tiles ---------===//

#include "TileBuilder.h"

#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"

using namespace mlir;
using namespace fp8attn;

using arith::CmpFPredicate;
using arith::CmpIPredicate;

static bool isFloat(Value value) {
  return isa<FloatType>(getElementTypeOrSelf(value));
}

/// `element` in the shape and layout of `like`.
static Type withElement(Type like, Type element) {
  auto tile = dyn_cast<RankedTensorType>(like);
  return tile ? tile.clone(element) : element;
}

Value TileBuilder::constant(Type type, double value) {
  Type element = getElementTypeOrSelf(type);
  TypedAttr attr;
  if (isa<FloatType>(element))
    attr = getFloatAttr(element, value);
  else
    attr = getIntegerAttr(element, static_cast<int64_t>(value));
  if (auto tile = dyn_cast<ShapedType>(type))
    attr = SplatElementsAttr::get(tile, attr);
  return arith::ConstantOp::create(*this, attr);
}

Value TileBuilder::broadcast(Value value, Type tile) {
  Type type = withElement(tile, getElementTypeOrSelf(value));
  if (type == value.getType())
    return value;
  return tile::BroadcastOp::create(*this, type, value);
}

Values TileBuilder::unify(ArrayRef<Operand> operands) {
  Type element;
  std::array<RankedTensorType, 2> longest;
  for (const Operand &operand : operands) {
    if (!operand.value)
      continue;
    element = getElementTypeOrSelf(operand.value);
    if (auto tile = dyn_cast<RankedTensorType>(operand.value.getType()))
      for (auto [axis, best] : llvm::enumerate(longest))
        if (!best || tile.getDimSize(axis) > best.getDimSize(axis))
          best = tile;
  }
  Type type = element;
  if (auto [rows, columns] = longest; rows)
    type = RankedTensorType::get(
        {rows.getDimSize(0), columns.getDimSize(1)}, element,
        getAttr<tile::LayoutAttr>(tile::getLayout(rows).getRows(),
                                  tile::getLayout(columns).getColumns()));
  return llvm::map_to_vector(operands, [&](const Operand &operand) {
    return operand.value ? broadcast(operand.value, type)
                         : constant(type, operand.literal);
  });
}

template <typename IntegerOp, typename FloatOp>
Value TileBuilder::apply(Operand lhs, Operand rhs) {
  Values x = unify({lhs, rhs});
  return isFloat(x[0]) ? createOrFold<FloatOp>(x[0], x[1])
                       : createOrFold<IntegerOp>(x[0], x[1]);
}

Value TileBuilder::add(Operand lhs, Operand rhs) {
  return apply<arith::AddIOp, arith::AddFOp>(lhs, rhs);
}
Value TileBuilder::sub(Operand lhs, Operand rhs) {
  return apply<arith::SubIOp, arith::SubFOp>(lhs, rhs);
}
Value TileBuilder::mul(Operand lhs, Operand rhs) {
  return apply<arith::MulIOp, arith::MulFOp>(lhs, rhs);
}
Value TileBuilder::max(Operand lhs, Operand rhs) {
  return apply<arith::MaxSIOp, arith::MaximumFOp>(lhs, rhs);
}
Value TileBuilder::min(Operand lhs, Operand rhs) {
  return apply<arith::MinSIOp, arith::MinimumFOp>(lhs, rhs);
}
Value TileBuilder::div(Operand lhs, Operand rhs) {
  return apply<arith::DivUIOp>(lhs, rhs);
}
Value TileBuilder::rem(Operand lhs, Operand rhs) {
  return apply<arith::RemUIOp>(lhs, rhs);
}
Value TileBuilder::bitAnd(Operand lhs, Operand rhs) {
  return apply<arith::AndIOp>(lhs, rhs);
}
Value TileBuilder::bitOr(Operand lhs, Operand rhs) {
  return apply<arith::OrIOp>(lhs, rhs);
}
Value TileBuilder::shiftLeft(Operand lhs, Operand rhs) {
  return apply<arith::ShLIOp>(lhs, rhs);
}
Value TileBuilder::shiftRight(Operand lhs, Operand rhs) {
  return apply<arith::ShRUIOp>(lhs, rhs);
}

Value TileBuilder::ceilDiv(Operand lhs, Operand rhs) {
  Values x = unify({lhs, rhs});
  return div(add(x[0], sub(x[1], 1)), x[1]);
}

Value TileBuilder::clamp(Operand value, Operand low, Operand high) {
  return max(min(value, high), low);
}

Value TileBuilder::fma(Operand lhs, Operand rhs, Operand addend) {
  Values x = unify({lhs, rhs, addend});
  return math::FmaOp::create(*this, x[0], x[1], x[2]);
}

Value TileBuilder::abs(Value value) {
  return math::AbsFOp::create(*this, value);
}

Value TileBuilder::reciprocal(Value value) {
  return arith::DivFOp::create(*this, constant(value.getType(), 1), value,
                               arith::FastMathFlags::afn);
}

Value TileBuilder::compare(CmpIPredicate integer, CmpFPredicate real,
                           Operand lhs, Operand rhs) {
  Values x = unify({lhs, rhs});
  return isFloat(x[0]) ? createOrFold<arith::CmpFOp>(real, x[0], x[1])
                       : createOrFold<arith::CmpIOp>(integer, x[0], x[1]);
}
Value TileBuilder::less(Operand lhs, Operand rhs) {
  return compare(CmpIPredicate::slt, CmpFPredicate::OLT, lhs, rhs);
}
Value TileBuilder::atMost(Operand lhs, Operand rhs) {
  return compare(CmpIPredicate::sle, CmpFPredicate::OLE, lhs, rhs);
}
Value TileBuilder::equal(Operand lhs, Operand rhs) {
  return compare(CmpIPredicate::eq, CmpFPredicate::OEQ, lhs, rhs);
}
Value TileBuilder::negate(Value condition) {
  return apply<arith::XOrIOp>(condition, 1);
}

Value TileBuilder::select(Value condition, Operand ifTrue, Operand ifFalse) {
  Values x = unify({condition, ifTrue, ifFalse});
  return createOrFold<arith::SelectOp>(x[0], x[1], x[2]);
}

Value TileBuilder::convert(Value value, Type element) {
  Type from = getElementTypeOrSelf(value);
  if (from == element)
    return value;
  Type type = withElement(value.getType(), element);
  if (from.isIndex() || element.isIndex())
    return createOrFold<arith::IndexCastUIOp>(type, value);
  if (!isFloat(value))
    return from.getIntOrFloatBitWidth() < element.getIntOrFloatBitWidth()
               ? createOrFold<arith::ExtUIOp>(type, value)
               : createOrFold<arith::TruncIOp>(type, value);
  bool toFP8 = element.getIntOrFloatBitWidth() == 8;
  if (element.isF32() || (element.isF16() && from.getIntOrFloatBitWidth() == 8))
    return arith::ExtFOp::create(*this, type, value);
  if (!toFP8 || !from.isF16())
    value = convert(value, getF32Type());
  if (toFP8)
    return tile::NarrowOp::create(*this, type, value);
  return arith::TruncFOp::create(*this, type, value);
}

Value TileBuilder::bitcast(Value value, Type element) {
  return arith::BitcastOp::create(*this, withElement(value.getType(), element),
                                  value);
}

Value TileBuilder::reduce(vector::CombiningKind kind, Value tile,
                          tile::Coordinate shape) {
  RankedTensorType type = tile::getReducedType(getTileType(tile), shape);
  return tile::ReduceOp::create(
      *this, isFloat(tile) ? type.clone(getF32Type()) : type, kind, tile);
}

Value TileBuilder::permute(Value tile, unsigned axis, ArrayRef<int64_t> bits) {
  return tile::PermuteOp::create(*this, tile, axis, bits);
}

Value TileBuilder::slice(Value tile, int64_t column, int64_t columns) {
  RankedTensorType type = getTileType(tile);
  return tile::SliceOp::create(*this, type.clone({type.getDimSize(0), columns}),
                               tile, column);
}

Value TileBuilder::iota(RankedTensorType tile, unsigned axis) {
  tile::Coordinate shape = {1, 1};
  shape[axis] = tile.getDimSize(axis);
  return tile::IotaOp::create(
      *this, tile::getReducedType(tile, shape).clone(getI32Type()), axis);
}

Value TileBuilder::getBlockId() {
  return convert(gpu::BlockIdOp::create(*this, gpu::Dimension::x),
                 getI32Type());
}

Value TileBuilder::getSize(Value memref, unsigned axis) {
  return convert(createOrFold<memref::DimOp>(memref, axis), getI32Type());
}

Value TileBuilder::gather(Value memref, ValueRange indices) {
  if (llvm::none_of(indices.getTypes(), tile::isTile))
    return memref::LoadOp::create(
        *this, memref, llvm::map_to_vector(indices, [&](Value index) {
          return convert(index, getIndexType());
        }));
  Values tiles = unify(llvm::to_vector_of<Operand>(indices));
  return tile::GatherOp::create(
      *this, withElement(tiles[0].getType(), getElementTypeOrSelf(memref)),
      memref, tiles);
}

void TileBuilder::scatter(Value value, Value mask, Value memref,
                          ValueRange indices, bool maximum) {
  SmallVector<Operand> operands = {value, mask};
  operands.append(indices.begin(), indices.end());
  Values x = unify(operands);
  tile::ScatterOp::create(*this, x[0], x[1], memref,
                          ValueRange(x).drop_front(2), maximum);
}

Value TileBuilder::getTensorMap(Value memref, tile::SlotType slot,
                                int64_t rows) {
  SmallVector<int64_t> box(cast<ShapedType>(memref.getType()).getRank() - 2, 1);
  box.append({rows, slot.getSwizzleBytes() / slot.getElementBytes()});
  return tile::TensorMapOp::create(
      *this, getType<tile::TensorMapType>(box, slot.getSwizzleBytes()), memref);
}

void TileBuilder::buildRoles(int32_t loaderRegisters,
                             function_ref<void()> loader, int32_t groups,
                             int32_t groupRegisters,
                             function_ref<void(Value)> group) {
  auto roles = tile::RolesOp::create(*this, {1, groups * tile::kWarpsPerGroup},
                                     {loaderRegisters, groupRegisters},
                                     /*rolesCount=*/2);
  InsertionGuard guard(*this);
  auto enter = [&](unsigned role) {
    return createBlock(&roles.getRoles()[role], {}, getI32Type(), getLoc())
        ->getArgument(0);
  };
  enter(0);
  loader();
  group(enter(1));
}

Values TileBuilder::buildIf(Value condition, Branch thenBranch,
                            Branch elseBranch) {
  auto build = [&](Branch branch) {
    return [this, branch](OpBuilder &, Location) {
      scf::YieldOp::create(*this, branch());
    };
  };
  // `scf` moves the insertion point of the builder that it is given.
  return scf::IfOp::create(*this, condition, build(thenBranch),
                           build(elseBranch))
      .getResults();
}

void TileBuilder::buildIf(Value condition, function_ref<void()> body) {
  scf::IfOp::create(*this, condition, [&](OpBuilder &, Location) {
    body();
    scf::YieldOp::create(*this);
  });
}

Values TileBuilder::buildFor(Value begin, Value end, Value step,
                             ValueRange initial,
                             function_ref<Values(Value, ValueRange)> body) {
  return scf::ForOp::create(
             *this, begin, end, step, initial,
             [&](OpBuilder &, Location, Value index, ValueRange carried) {
               scf::YieldOp::create(*this, body(index, carried));
             })
      .getResults();
}

Values TileBuilder::buildWhile(ValueRange initial,
                               function_ref<Value(ValueRange)> condition,
                               function_ref<Values(ValueRange)> body) {
  return scf::WhileOp::create(
             *this, initial.getTypes(), initial,
             [&](OpBuilder &, Location, ValueRange carried) {
               scf::ConditionOp::create(*this, condition(carried), carried);
             },
             [&](OpBuilder &, Location, ValueRange carried) {
               scf::YieldOp::create(*this, body(carried));
             })
      .getResults();
}
