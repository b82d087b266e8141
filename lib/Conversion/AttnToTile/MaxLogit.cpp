//===- MaxLogit.cpp - The largest logit of each head ----------------------===//

#include "MaxLogit.h"

#include "fp8attn/Dialect/Attn/IR/Attn.h"

using namespace mlir;
using namespace fp8attn;

using vector::CombiningKind;

static Value reduceHead(TileBuilder &b, CombiningKind kind, Value rows,
                        Value head) {
  auto type = RankedTensorType::get(
      {1, tile::kGroupSize}, b.getF32Type(),
      b.getAttr<tile::LayoutAttr>(ArrayRef<int64_t>{0, 0, 0, 0, 0, 0, 0},
                                  ArrayRef<int64_t>{1, 2, 4, 8, 16, 32, 64}));
  bool sums = kind == CombiningKind::ADD;
  Value count = b.getSize(rows, attn::Sequence);
  auto includeRows = [&](Value batch, ValueRange soFar) {
    return b.buildFor(
        b.i32(0), count, b.i32(tile::kGroupSize), soFar,
        [&](Value first, ValueRange soFar) {
          Value row = b.add(first, b.iota(type, 1));
          Value x = b.gather(rows, {batch, head, b.min(row, b.sub(count, 1))});
          return Values{
              sums ? b.add(soFar[0], b.select(b.less(row, count), x, 0))
                   : b.max(soFar[0], x)};
        });
  };
  Values parts =
      b.buildFor(b.i32(0), b.getSize(rows, attn::Batch), b.i32(1),
                 b.constant(type, sums ? 0 : -INFINITY), includeRows);
  return b.reduce(kind, parts[0], {1, 1});
}

void fp8attn::launchHeadReduction(Host &host, Location loc, StringRef name,
                                  CombiningKind kind, Value rows,
                                  Value result) {
  host.launch(name, loc, host.getSizes(result).front(), tile::kGroupSize,
              [&](TileBuilder &b) {
                Value head = b.getBlockId();
                Value value = reduceHead(b, kind, rows, head);
                b.scatter(value, b.constant(b.getI1Type(), 1),
                          host.getBuffer(result), head);
              });
}
