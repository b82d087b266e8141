//===- Band.cpp - The keys that a tile of queries keeps -------------------===//

#include "Band.h"

using namespace mlir;
using namespace fp8attn;

Band::Band(TileBuilder &b, attn::BandAttr attr, const Sequence &queries,
           const Sequence &keys, Value rowsPerToken)
    : queryCount(queries.length), keyCount(keys.length),
      rowsPerToken(rowsPerToken) {
  offset =
      attr && attr.isBottomRight() ? b.sub(keyCount, queryCount) : b.i32(0);
  if (rowsPerToken)
    queryCount = b.mul(queryCount, rowsPerToken);
  // An extent that no sequence reaches is no bound, and could overflow.
  auto bound = [](std::optional<int64_t> extent) {
    return extent < Sequences::kMaxTokens ? extent : std::nullopt;
  };
  if (attr) {
    left = bound(attr.getLeft());
    right = bound(attr.getRight());
  }
}

Band Band::transpose(TileBuilder &b) const {
  Band band = *this;
  std::swap(band.left, band.right);
  std::swap(band.queryCount, band.keyCount);
  band.offset = b.sub(0, offset);
  return band;
}

Value Band::getBegin(TileBuilder &b, Value query) const {
  return left ? b.max(b.sub(getPosition(b, query), *left), 0) : b.i32(0);
}

Value Band::getEnd(TileBuilder &b, Value query) const {
  return right ? b.min(b.add(getPosition(b, query), *right + 1), keyCount)
               : keyCount;
}

std::pair<Value, Value> Band::getKeys(TileBuilder &b, Value query,
                                      int64_t rows) const {
  Value lastQuery = b.sub(b.min(b.add(query, rows), queryCount), 1);
  Value begin = getBegin(b, query), end = getEnd(b, lastQuery);
  Value keepsAny = b.bitAnd(b.less(query, queryCount), b.less(begin, end));
  return {begin, b.select(keepsAny, end, 0)};
}

std::pair<Value, Value> Band::getTiles(TileBuilder &b, Value query,
                                       int64_t rows,
                                       int64_t keysPerTile) const {
  auto [begin, end] = getKeys(b, query, rows);
  return {b.div(begin, keysPerTile), b.ceilDiv(end, keysPerTile)};
}

Value Band::mask(TileBuilder &b, Value scores, Value query, Value key,
                 double fill) const {
  RankedTensorType type = getTileType(scores);
  Value lastQuery = b.add(query, type.getDimSize(0) - 1);
  Value crossesEdge = b.less(getEnd(b, query), b.add(key, type.getDimSize(1)));
  if (left)
    crossesEdge = b.bitOr(crossesEdge, b.less(key, getBegin(b, lastQuery)));

  auto maskScores = [&] {
    Value queries = b.add(query, b.iota(type, 0));
    auto isBefore = [&](Value limit) -> Value {
      limit = b.broadcast(b.sub(limit, key), queries.getType());
      if (Type element = type.getElementType(); element.isF16())
        limit = arith::SIToFPOp::create(b, getTileType(limit).clone(element),
                                        limit);
      return tile::ColumnsBeforeOp::create(b, type.clone(b.getI1Type()), limit);
    };
    Value kept = b.select(isBefore(getEnd(b, queries)), scores, fill);
    if (left)
      kept = b.select(isBefore(getBegin(b, queries)), fill, kept);
    return Values{kept};
  };
  return b.buildIf(crossesEdge, maskScores, [&] { return Values{scores}; })
      .front();
}
