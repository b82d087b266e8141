//===- ForwardLoader.cpp - The warp that copies Q, K and V ----------------===//

#include "ForwardLoader.h"

#include "Schedule.h"

using namespace mlir;
using namespace fp8attn;

void fp8attn::forEachBusyWork(TileBuilder &b, const Attention &attention,
                              function_ref<void(const Work &)> body) {
  attention.forEachWork(b, [&](const Work &work) {
    b.buildIf(b.less(work.begin, work.end), [&] { body(work); });
  });
}

void fp8attn::forEachKeyTile(TileBuilder &b, const Work &work,
                             function_ref<void(const TileOrigin &)> body) {
  b.buildFor(work.begin, work.end, b.i32(1), {},
             [&](Value position, ValueRange) {
               body(work.getKeys(b, position));
               return Values();
             });
}

static tile::SlotType getSlot(Value ring) {
  return cast<tile::RingType>(ring.getType()).getSlot();
}

void ForwardLoader::build(TileBuilder &b, Host &host, attn::FusedOp op,
                          const Attention &attention) const {
  tile::SlotType query = getSlot(queryRing), key = getSlot(keyRing);
  Value queryMap = mapRows(host, querySource, query, query.getRows());
  Value keyMap = mapRows(host, op.getKey(), key, key.getRows());
  Value valueMap = mapRows(host, op.getValue(), getSlot(valueRing), valueRows);
  auto copyKeyTile = [&](const TileOrigin &keys) {
    tile::CopyOp::create(b, keyMap, keys.getIndices(b), keyRing);
    if (!op.hasPackedValue()) {
      tile::CopyOp::create(b, valueMap, keys.getIndices(b), valueRing);
      return;
    }
    Values indices = keys.getPackedIndices(b);
    for (int64_t piece : llvm::seq(valuePieces)) {
      indices[attn::PackedChannel] = b.i32(piece * valueRows);
      tile::CopyOp::create(b, valueMap, indices, valueRing);
    }
  };
  forEachBusyWork(b, attention, [&](const Work &work) {
    tile::CopyOp::create(b, queryMap, work.queries.getIndices(b), queryRing);
    forEachKeyTile(b, work, copyKeyTile);
  });
}
