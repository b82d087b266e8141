//===- RescaledSoftmax.cpp - Totals that stay in an accumulator -----------===//

#include "RescaledSoftmax.h"

#include <cfloat>

using namespace mlir;
using namespace fp8attn;

/// In the unit of a tile that weighs next to nothing, the totals would
/// overflow. Such a tile counts as this share of the heaviest one, far below
/// the rounding of the totals.
constexpr double kLightestTile = 0x1p-48;

RescaledSoftmax RescaledSoftmax::getEmpty(TileBuilder &b,
                                          RankedTensorType scores,
                                          bool tracksMaximum) {
  Softmax rows = Softmax::getEmpty(b, scores, /*columns=*/{}, tracksMaximum);
  Value zero = b.constant(rows.reference.getType(), 0);
  return {zero, zero, zero, rows};
}

Values RescaledSoftmax::flatten() const {
  Values values = {weight, unit, largestUnit};
  values.append(rows.flatten());
  return values;
}

RescaledSoftmax RescaledSoftmax::with(ValueRange x) const {
  return {x[0], x[1], x[2], rows.with(x.drop_front(3))};
}

Value RescaledSoftmax::advance(TileBuilder &b, Value top, Value scale) {
  if (rows.maximum)
    rows.maximum = b.max(rows.maximum, top);
  Value shrink = rows.raiseReference(b, top);
  weight = math::ExpOp::create(b, b.sub(top, rows.reference));

  Value previous = b.mul(unit, shrink), wanted = b.mul(weight, scale);
  largestUnit = b.max(b.mul(largestUnit, shrink), b.abs(wanted));
  Value least = b.max(b.mul(largestUnit, kLightestTile), FLT_MIN);
  unit = b.select(b.less(b.abs(wanted), least), least, wanted);
  return b.mul(previous, b.reciprocal(unit));
}
