//===- Sequences.cpp - Where each sequence's tokens lie -------------------===//

#include "Sequences.h"

#include "fp8attn/Dialect/Attn/IR/Attn.h"
#include "fp8attn/Dialect/Attn/IR/Packing.h"

#include "mlir/Dialect/SCF/IR/SCF.h"

using namespace mlir;
using namespace fp8attn;

// n / d = n * ceil(2^62 / d) / 2^62, exactly, while n * d < 2^62.
Divisor::Divisor(Host &host, Value value) {
  TileBuilder &b = host.builder();
  value = b.max(value, 1);
  divisor = b.convert(value, b.getI32Type());
  inverse = b.ceilDiv(int64_t(1) << 62, value);
}

std::pair<Value, Value> Divisor::divide(TileBuilder &b, Value dividend) const {
  // Bits 62 and up of the product, from two of 32 by 32 bits.
  Value wide = b.convert(dividend, b.getIndexType());
  Value low = b.mul(wide, b.bitAnd(inverse, UINT32_MAX));
  Value high =
      b.add(b.mul(wide, b.shiftRight(inverse, 32)), b.shiftRight(low, 32));
  Value quotient = b.convert(b.shiftRight(high, 30), b.getI32Type());
  return {quotient, b.sub(dividend, b.mul(quotient, divisor))};
}

Value Sequence::getFirstBlock(TileBuilder &b, int64_t block) const {
  if (!number || block == 1)
    return start;
  return b.add(b.div(start, block), number);
}

Value TileOrigin::getRowsInUse(TileBuilder &b, RankedTensorType tile) const {
  return b.less(b.iota(tile, 0), b.sub(sequence.length, token));
}

Values TileOrigin::getIndices(TileBuilder &b) const {
  return {sequence.batch, head, b.add(sequence.start, token), getChannel(b)};
}

Values TileOrigin::getPackedIndices(TileBuilder &b) const {
  Value tile = b.add(sequence.getFirstBlock(b, attn::kPackedKeys),
                     b.div(token, attn::kPackedKeys));
  return {sequence.batch, head, tile, b.i32(0), b.i32(0)};
}

Sequences::Sequences(Host &host, const Values &sizes, Value lengthsTensor,
                     Value offsetsTensor)
    : lengths(host.getBuffer(lengthsTensor)),
      offsets(host.getBuffer(offsetsTensor)) {
  TileBuilder &b = host.builder();
  size = sizes[attn::Sequence];
  host.require(b.atMost(size, kMaxTokens),
               "a sequence axis has {0} tokens; the limit is " +
                   Twine(kMaxTokens),
               size);
  tokens = b.convert(size, b.getI32Type());
  host.requireSizes(lengthsTensor, "the lengths", sizes[attn::Batch]);
  if (!offsets)
    return;
  count = b.sub(host.getSizes(offsetsTensor).front(), 1);
  last = b.convert(count, b.getI32Type());
  host.require(b.atMost(0, count), "offsets need at least one entry", {});
  host.require(b.equal(sizes[attn::Batch], 1),
               "a ragged batch is one batch entry, not {0}",
               sizes[attn::Batch]);
}

Value Sequences::countTiles(Host &host, int64_t rows) const {
  TileBuilder &b = host.builder();
  if (isRagged())
    return b.add(b.div(size, rows), b.add(count, 2));
  return b.ceilDiv(size, rows);
}

Sequence Sequences::getDense(TileBuilder &b, Value batch) const {
  Value length =
      lengths ? b.clamp(b.gather(lengths, batch), 0, tokens) : tokens;
  return {batch, b.i32(0), length, tokens, /*number=*/nullptr};
}

/// Clamping keeps any offsets, however wrong, inside the tensor.
Value Sequences::getStart(TileBuilder &b, Value number) const {
  Value start = b.clamp(b.gather(offsets, b.clamp(number, 0, last)), 0, tokens);
  return b.select(b.less(number, 0), 0,
                  b.select(b.less(last, number), tokens, start));
}

Sequence Sequences::getRagged(TileBuilder &b, Value number) const {
  Value start = getStart(b, number);
  Value extent = b.max(b.sub(getStart(b, b.add(number, 1)), start), 0);
  Value inUse = b.bitAnd(b.atMost(0, number), b.less(number, last));
  return {b.i32(0), start, b.select(inUse, extent, 0), extent, number};
}

Sequence Sequences::getPartner(TileBuilder &b, const Sequence &other) const {
  return isRagged() ? getRagged(b, other.number) : getDense(b, other.batch);
}

Value Sequences::getFirstTile(TileBuilder &b, Value number,
                              int64_t rows) const {
  return b.add(b.div(getStart(b, number), rows), b.add(number, 1));
}

/// Bisects for the last sequence whose first tile is not after this one.
Value Sequences::findSequence(TileBuilder &b, Value tile, int64_t rows) const {
  if (!isRagged())
    return nullptr;
  Values bounds = {b.i32(-1), last};
  auto search = scf::WhileOp::create(
      b, ValueRange(bounds).getTypes(), bounds,
      [&](OpBuilder &, Location, ValueRange range) {
        scf::ConditionOp::create(b, b.less(range[0], range[1]), range);
      },
      [&](OpBuilder &, Location, ValueRange range) {
        Value middle = b.sub(range[1], b.div(b.sub(range[1], range[0]), 2));
        Value isAfter = b.less(tile, getFirstTile(b, middle, rows));
        scf::YieldOp::create(
            b, ValueRange{b.select(isAfter, range[0], middle),
                          b.select(isAfter, b.sub(middle, 1), range[1])});
      });
  return search.getResult(0);
}

TileOrigin Sequences::locate(TileBuilder &b, Value batch, Value head,
                             Value tile, int64_t rows, Value number) const {
  if (!isRagged())
    return {getDense(b, batch), head, b.mul(tile, rows)};
  if (!number)
    number = findSequence(b, tile, rows);
  return {getRagged(b, number), head,
          b.mul(b.sub(tile, getFirstTile(b, number, rows)), rows)};
}
