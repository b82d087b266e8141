//===- WorkOrder.cpp - Which block computes which query tiles -------------===//

#include "WorkOrder.h"

#include "mlir/Dialect/SCF/IR/SCF.h"

using namespace mlir;
using namespace fp8attn;

constexpr int64_t kRoundsPerSection = 4;
/// Head by head, only the last section has several, to even out the end.
constexpr int64_t kRoundsOfLastHeads = 2;
/// The tiles of a ragged batch belong to many sequences, so a section may be
/// longer for the same use of L2.
constexpr int64_t kRaggedSectionHeads = 16;
constexpr int64_t kMaxItems = int64_t(1) << 30;

WorkOrder::WorkOrder(Host &host, const Sequences &queries, Value batches,
                     Value headCount, int64_t rows, Value counter,
                     bool headByHead)
    : queries(queries), rows(rows), counter(counter), heads(host, headCount) {
  TileBuilder &b = host.builder();
  Value tiles = queries.countTiles(host, rows);
  Value allHeads = b.mul(batches, headCount);
  Value total = b.mul(allHeads, tiles);
  host.require(b.atMost(total, kMaxItems),
               "the call has {0} query tiles; the limit is " + Twine(kMaxItems),
               total);
  numBlocks = b.min(total, tile::MultiprocessorCountOp::create(b));

  int64_t rounds = headByHead ? kRoundsOfLastHeads : kRoundsPerSection;
  Value most = b.max(b.div(b.mul(numBlocks, rounds), b.max(tiles, 1)),
                     queries.isRagged() ? kRaggedSectionHeads : 1);
  Value perSection = b.index(1), last = b.max(b.sub(allHeads, most), 0);
  if (!headByHead) {
    Value sections = b.max(b.ceilDiv(allHeads, most), 1);
    perSection = b.ceilDiv(allHeads, sections);
    last = b.sub(sections, 1);
  }
  sectionItems = Divisor(host, b.mul(perSection, tiles));
  sectionHeads = Divisor(host, perSection);
  lastSectionHeads = Divisor(host, b.sub(allHeads, b.mul(last, perSection)));

  Type i32 = b.getI32Type();
  blocks = b.convert(numBlocks, i32);
  items = b.convert(total, i32);
  lastSection = b.convert(last, i32);
  lastTile = b.convert(b.max(b.sub(tiles, 1), 0), i32);
}

WorkItem WorkOrder::decode(TileBuilder &b, Value item) const {
  Value section = b.min(sectionItems.divide(b, item).first, lastSection);
  Value place = b.sub(item, b.mul(section, sectionItems.get()));
  auto [step, member] = sectionHeads.divide(b, place);
  auto [lastStep, lastMember] = lastSectionHeads.divide(b, place);
  Value isLast = b.equal(section, lastSection);
  step = b.select(isLast, lastStep, step);
  member = b.select(isLast, lastMember, member);

  auto [batch, head] =
      heads.divide(b, b.add(b.mul(section, sectionHeads.get()), member));
  Value runsDown = b.equal(b.bitAnd(b.sub(lastSection, section), 1), 0);
  Value tile = b.select(runsDown, b.sub(lastTile, step), step);
  return {batch, head, tile, queries.findSequence(b, tile, rows)};
}

void WorkOrder::forEach(TileBuilder &b, Body body, Body prepare) const {
  if (!counter)
    return deal(b, body);
  Region *role = b.getBlock()->getParent();
  while (!isa<tile::RolesOp>(role->getParentOp()))
    role = role->getParentRegion();
  if (!mailbox) {
    OpBuilder::InsertionGuard guard(b);
    b.setInsertionPoint(role->getParentOp());
    mailbox.emplace(b, /*depth=*/1);
  }
  if (role->getRegionNumber() == 0)
    take(b, body, prepare);
  else
    follow(b, body);
}

void WorkOrder::deal(TileBuilder &b, Body body) const {
  Value block = b.getBlockId();
  b.buildFor(b.i32(0), items, blocks, block, [&](Value round, ValueRange seat) {
    Value item = b.add(round, seat[0]);
    b.buildIf(b.less(item, items), [&] { body(decode(b, item)); });
    return Values{b.sub(b.sub(blocks, 1), seat[0])};
  });
}

/// This role runs ahead of the others, so they do not wait for the counter or
/// for the search.
void WorkOrder::take(TileBuilder &b, Body body, Body prepare) const {
  scf::WhileOp::create(
      b, b.getI32Type(), b.getBlockId(),
      [&](OpBuilder &, Location, ValueRange item) {
        scf::ConditionOp::create(b, b.less(item[0], items), item);
      },
      [&](OpBuilder &, Location, ValueRange item) {
        WorkItem work = decode(b, item[0]);
        if (prepare)
          prepare(work);
        Values message = {work.batch, work.head, work.tile};
        if (work.sequence)
          message.push_back(work.sequence);
        mailbox->send(b, message);
        body(work);
        scf::YieldOp::create(
            b, b.add(tile::IncrementOp::create(b, counter), blocks));
      });
  mailbox->close(b);
}

void WorkOrder::follow(TileBuilder &b, Body body) const {
  mailbox->forEach(b, queries.isRagged() ? 4 : 3, [&](ValueRange message) {
    body({message[0], message[1], message[2],
          queries.isRagged() ? message[3] : nullptr});
  });
}
