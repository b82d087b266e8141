//===- ScoreFunction.cpp - A score region, on register tiles --------------===//

#include "ScoreFunction.h"

#include "mlir/IR/Matchers.h"

using namespace mlir;
using namespace fp8attn;

static bool variesAlong(Value memref, unsigned axis) {
  return cast<MemRefType>(memref.getType()).getDimSize(axis) != 1;
}

ScoreFunction::ScoreFunction(TileBuilder &b, Host &host,
                             attn::AttentionOpInterface op,
                             const TileOrigin &queries, Value firstKey,
                             RankedTensorType scores, Block *body)
    : body(body ? body : &op.getScore().front()), type(scores),
      corner{queries.sequence.batch, queries.head, queries.token, firstKey} {
  for (Value tensor : op.getScoreInputs()) {
    Value memref = host.getBuffer(tensor);
    inputs.push_back(variesAlong(memref, attn::kKeyAxis)
                         ? memref
                         : loadAtScores(b, memref, corner, type));
  }
}

Value fp8attn::loadAtScores(TileBuilder &b, Value memref, Values corner,
                            RankedTensorType scores) {
  for (auto [axis, index] : llvm::enumerate(corner))
    if (!variesAlong(memref, axis))
      index = b.i32(0);
  tile::Coordinate shape;
  for (auto [axis, size] : llvm::enumerate(shape))
    size = variesAlong(memref, attn::kQueryAxis + axis)
               ? scores.getDimSize(axis)
               : 1;
  if (shape == tile::Coordinate{1, 1})
    return b.gather(memref, corner);
  return tile::ClampedLoadOp::create(
      b,
      tile::getReducedType(scores, shape).clone(getElementTypeOrSelf(memref)),
      memref, corner);
}

ScoreFunction ScoreFunction::slice(TileBuilder &b, int64_t column,
                                   int64_t columns) const {
  ScoreFunction part = *this;
  part.type = type.clone({type.getDimSize(0), columns});
  part.corner.back() = b.add(corner.back(), column);
  return part;
}

/// Each key as the thread's first key plus a constant. The anchor keeps LLVM
/// from regrouping the sum, and holding a coordinate for each column in
/// registers throughout the loop.
static Value getKeys(TileBuilder &b, Value firstKey, RankedTensorType scores) {
  Value columns = b.iota(scores, 1);
  int64_t threadMask = tile::getLayout(scores).getThreadMask(1);
  Value own =
      tile::AnchorOp::create(b, b.add(firstKey, b.bitAnd(columns, threadMask)));
  return b.add(own, b.bitAnd(columns, ~threadMask));
}

/// Clones an op on scalars as one on tiles, if an operand has become a tile.
static void cloneOnTiles(TileBuilder &b, Operation &scalar, IRMapping &tiles) {
  Operation *copy = scalar.clone(tiles);
  if (copy->getNumOperands()) {
    copy->setOperands(
        b.unify(llvm::to_vector_of<Operand>(copy->getOperands())));
    if (auto type = dyn_cast<RankedTensorType>(copy->getOperand(0).getType()))
      for (Value result : copy->getResults())
        result.setType(type.clone(result.getType()));
  }
  // An exact division has a slow path, and a call would serialise the MMAs.
  if (auto division = dyn_cast<arith::DivFOp>(copy))
    division.setFastmath(arith::FastMathFlags::afn);
  else if (isa<arith::AddFOp, arith::MulFOp, arith::SubFOp>(copy))
    copy->setAttr(
        cast<arith::ArithFastMathInterface>(copy).getFastMathAttrName(),
        b.getAttr<arith::FastMathFlagsAttr>(arith::FastMathFlags::contract));
  b.insert(copy);
}

namespace {
/// `operand * constant`, where the constant is neither tiny nor huge.
struct Scaling {
  static std::optional<Scaling> match(Operation *op) {
    constexpr double kRange = 0x1p20;
    APFloat value(0.0f);
    if (isa_and_present<arith::MulFOp>(op))
      for (unsigned side : {0, 1})
        if (matchPattern(op->getOperand(side), m_ConstantFloat(&value)))
          if (double x = value.convertToDouble(); 1 / kRange < x && x < kRange)
            return Scaling{op->getOperand(1 - side), x};
    return std::nullopt;
  }

  Value operand;
  double constant;
};
} // namespace

/// Constants that multiply the score on its way in or out, as a soft cap's do,
/// join the factors on either side, and cost nothing for each score.
Logits ScoreFunction::apply(TileBuilder &b, const Band &band,
                            Logits logits) const {
  Value queries = b.add(corner[attn::kQueryAxis], b.iota(type, 0));
  bool usesKeys = !body->getArgument(2).use_empty();
  Values arguments = {nullptr, band.getPosition(b, queries),
                      usesKeys ? getKeys(b, corner.back(), type) : nullptr};
  for (Value input : inputs)
    arguments.push_back(isa<MemRefType>(input.getType())
                            ? loadAtScores(b, input, corner, type)
                            : input);
  // After the loads and their branches, so that an addition can absorb it.
  arguments[0] =
      arith::MulFOp::create(b, logits.scores, b.broadcast(logits.factor, type),
                            arith::FastMathFlags::contract);
  IRMapping tiles;
  tiles.map(body->getArguments(), arguments);
  for (Operation &scalar : body->without_terminator()) {
    std::optional<Scaling> scaling = Scaling::match(&scalar);
    if (scaling && scaling->operand == body->getArgument(0))
      tiles.map(scalar.getResult(0),
                b.mul(logits.scores, b.mul(logits.factor, scaling->constant)));
    else
      cloneOnTiles(b, scalar, tiles);
  }

  Value logit = body->getTerminator()->getOperand(0);
  Scaling last =
      Scaling::match(logit.getDefiningOp()).value_or(Scaling{logit, 1});
  return {b.broadcast(tiles.lookup(last.operand), type),
          b.constant(b.getF32Type(), last.constant)};
}
