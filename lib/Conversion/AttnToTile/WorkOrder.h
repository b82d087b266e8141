//===- WorkOrder.h - Which block computes which query tiles -----*- C++ -*-===//

#ifndef FP8ATTN_LIB_CONVERSION_ATTNTOTILE_WORKORDER_H
#define FP8ATTN_LIB_CONVERSION_ATTNTOTILE_WORKORDER_H

#include "Mailbox.h"
#include "Sequences.h"

namespace fp8attn {

/// One tile of one head's queries.
struct WorkItem {
  mlir::Value batch, head, tile;
  /// See `Sequences::findSequence`.
  mlir::Value sequence;
};

/// Gives the query tiles of all heads to persistent blocks.
///
/// Heads go in sections of about four rounds, whose K and V stay in L2. The
/// sections run up and down their tiles in turn, and the last runs down: under
/// a causal mask the cheapest tiles come at the end.
///
/// Where a tile's cost changes smoothly with its position, dealing neighbours
/// to the blocks forwards, then backwards, evens it out. Where the data decide
/// the cost, each block takes its next tile from a counter instead.
class WorkOrder {
  using Value = mlir::Value;
  using Body = llvm::function_ref<void(const WorkItem &)>;

public:
  /// A tile has `rows` of the queries. With a `counter`, an i32 in memory that
  /// must start at zero, the blocks take their tiles as they become free.
  /// `headByHead` needs one; it is for heads that become ready in their order.
  WorkOrder(Host &host, const Sequences &queries, Value batches, Value heads,
            int64_t rows, Value counter, bool headByHead = false);

  Value getNumBlocks() const { return numBlocks; }

  /// Builds the loop of one role. The first role must have one warp. With a
  /// counter it runs `prepare` before any role starts an item.
  void forEach(TileBuilder &b, Body body, Body prepare = nullptr) const;

private:
  WorkItem decode(TileBuilder &b, Value item) const;
  void deal(TileBuilder &b, Body body) const;
  void take(TileBuilder &b, Body body, Body prepare) const;
  void follow(TileBuilder &b, Body body) const;

  const Sequences &queries;
  int64_t rows;
  Value counter, numBlocks;
  Value blocks, items, lastSection, lastTile;
  Divisor heads, sectionItems, sectionHeads, lastSectionHeads;
  /// Where the first role tells the others what it has taken.
  mutable std::optional<Mailbox> mailbox;
};

} // namespace fp8attn

#endif // FP8ATTN_LIB_CONVERSION_ATTNTOTILE_WORKORDER_H
