//===- Backward.cpp - The schedule of attn.fused_grad ---------------------===//
//
// One warp loads the operands into rings, and another computes each tile's
// factors. Each of two warpgroups takes 64 rows through all their tiles of
// columns, with the sums in its registers.
//
//===----------------------------------------------------------------------===//

#include "Backward.h"

#include "Attention.h"
#include "GradientRings.h"

using namespace mlir;
using namespace fp8attn;

using attn::Role;
using tile::kMmaRows;
using enum BackwardPlan::Input;
using Input = BackwardPlan::Input;

constexpr int64_t kTileSize = attn::kPackedKeys;
/// An accumulator that truncates shrinks a sum of this many tiles by 2% at
/// most, if the terms are of similar size.
constexpr int64_t kTilesPerFlush = 16;

namespace {
/// What one tile of columns hands to the next.
struct Round {
  SmallVector<Value *> getMembers() {
    SmallVector<Value *> members = {&cursor.head, &cursor.tile, &weights.values,
                                    &weights.scale, &rowSums};
    for (RunningSum &sum : sums)
      members.append({&sum.accumulator, &sum.gain});
    llvm::erase_if(members, [](Value *member) { return !*member; });
    return members;
  }
  Values flatten() {
    return llvm::to_vector_of<Value>(llvm::make_pointee_range(getMembers()));
  }
  Round with(ValueRange values) const {
    Round round = *this;
    for (auto [member, value] : llvm::zip_equal(round.getMembers(), values))
      *member = value;
    return round;
  }

  GradientWork::Cursor cursor;
  /// Those of the last sum, whose product has yet to start.
  Weights weights;
  SmallVector<RunningSum, 2> sums;
  Value rowSums;
};

class Backward {
public:
  Backward(Host &host, attn::FusedGradOp op, const GradientTerms &terms,
           const BackwardPlan &plan, Value counter)
      : terms(terms), plan(plan), pass(host, op, plan.gradients, counter),
        rings(host, op, &terms, plan, pass) {}

  void launch(bool isFirstPass) {
    rings.launch(
        isFirstPass, [&](TileBuilder &b) { buildScaler(b); },
        [&](TileBuilder &b, Value row) { buildGroup(b, row); });
  }

private:
  using Slots = GradientRings::Slots;

  /// One warpgroup's share of a work item.
  struct Rows {
    GradientWork work;
    /// The rows' inputs in registers, or their slots and the first row there.
    Slots operands;
    Value row;
    QueryTiles terms;
  };

  void buildScaler(TileBuilder &b);

  Rows acquireRows(TileBuilder &b, const GradientWork &work, Value row);
  TileFactors readFactors(TileBuilder &b, Value slot) const;
  Value startProduct(TileBuilder &b, const Rows &rows, Input left, Value right,
                     int64_t column, int64_t columns);
  Round runTile(TileBuilder &b, Rows rows, Round round);
  Round runSegment(TileBuilder &b, const Rows &rows, Value count, Round round);
  void buildGroup(TileBuilder &b, Value row);

  const GradientTerms &terms;
  const BackwardPlan &plan;
  GradientPass pass;
  GradientRings rings;
  /// Its members say which factors the messages hold.
  TileFactors sentFactors;
};
} // namespace

void Backward::buildScaler(TileBuilder &b) {
  pass.forEachWork(b, [&](const GradientWork &work) {
    work.forEachTile(b, [&](const TileOrigin &columns) {
      sentFactors = pass.loadFactors(b, work, columns, terms);
      tile::SendOp::create(b, sentFactors.pack(b), rings.get(Factors));
    });
  });
}

//===----------------------------------------------------------------------===//
// The steps of a warpgroup
//===----------------------------------------------------------------------===//

static Value finish(TileBuilder &b, Value product, Value slot) {
  Value value = tile::WaitOp::create(b, product);
  release(b, slot);
  return value;
}

Backward::Rows Backward::acquireRows(TileBuilder &b, const GradientWork &work,
                                     Value row) {
  Rows rows = {
      work, rings.acquire(b, {ScoreRows, ProductRows, RowTerms}), row, {}};
  if (Value slot = std::exchange(rows.operands[RowTerms], nullptr)) {
    rows.terms = terms.readRows(b, slot, row, plan.getAccumulator(kTileSize));
    release(b, slot);
  }
  if (!plan.keepsRows)
    return rows;
  for (auto [input, depth] : {std::pair{ScoreRows, plan.scoreDepth},
                              {ProductRows, plan.productDepth}}) {
    Value slot = rows.operands[input];
    if (!slot)
      continue;
    auto type = RankedTensorType::get(
        {kMmaRows, depth}, plan.rings[input].getSlot().getElementType(),
        tile::LayoutAttr::getLeftOperand(b.getContext()));
    rows.operands[input] = tile::AnchorOp::create(
        b, tile::LoadOp::create(b, type, slot, ValueRange{row, b.i32(0)},
                                nullptr));
    release(b, slot);
  }
  rows.row = nullptr;
  return rows;
}

TileFactors Backward::readFactors(TileBuilder &b, Value slot) const {
  auto type = MemRefType::get(
      TileFactors::kMostWords, b.getI32Type(), AffineMap(),
      b.getAttr<gpu::AddressSpaceAttr>(gpu::AddressSpace::Workgroup));
  Value run = tile::RunOp::create(b, type, slot, b.i32(0), b.i32(0));
  return sentFactors.unpack(
      b, [&](int64_t index) { return b.gather(run, b.i32(index)); });
}

/// The scores are f32, as in a forward pass that gives a log-sum-exp, so they
/// have the same bits at any size. dO V^T is f16.
Value Backward::startProduct(TileBuilder &b, const Rows &rows, Input left,
                             Value right, int64_t column, int64_t columns) {
  RankedTensorType type = plan.getAccumulator(columns);
  bool isScores = left == ScoreRows;
  return tile::MmaOp::create(
      b,
      b.getType<tile::PendingType>(isScores ? type
                                            : type.clone(b.getF16Type())),
      rows.operands[left], rows.row, right, b.i32(column), /*init=*/nullptr,
      /*column=*/nullptr, isScores ? plan.scoreDepth : plan.productDepth);
}

static Value startSum(TileBuilder &b, const RunningSum &sum, Value codes,
                      Value summands) {
  return tile::MmaOp::create(
      b, b.getType<tile::PendingType>(getTileType(sum.accumulator)), codes,
      /*lhsRow=*/nullptr, summands, b.i32(0), sum.accumulator,
      /*column=*/nullptr, kTileSize);
}

//===----------------------------------------------------------------------===//
// Their order
//===----------------------------------------------------------------------===//

/// Each product has arithmetic to hide it: the scores the rounding of the
/// previous tile's weights, their product the exponentials, dO V^T the rounding
/// of P, and the product for dV the scores' gradients.
Round Backward::runTile(TileBuilder &b, Rows rows, Round round) {
  // This adds zero, but keeps ptxas from holding each of a deep product's
  // descriptors in registers throughout the loop.
  if (rows.row && plan.scoreDepth > kTileSize)
    rows.row = b.add(rows.row, b.shiftRight(round.cursor.tile, 31));
  const GradientWork &work = rows.work;
  TileOrigin columns = work.getColumns(b, round.cursor);
  round.cursor = work.getNext(b, round.cursor);
  RunningSum &first = round.sums.front(), &last = round.sums.back();
  bool hasPrevious = bool(round.weights.values);
  // What is needed later gets more time to arrive.
  constexpr Input kLater[] = {ProductColumns, FirstSummands, Deltas};
  SmallVector<Input> inputs = {ScoreColumns, Factors, ColumnTerms};
  if (plan.startsTogether)
    llvm::append_range(inputs, kLater);
  if (hasPrevious)
    inputs.push_back(Summands);
  Slots slots = rings.acquire(b, inputs);

  int64_t width = plan.scoreColumns;
  Values scores;
  auto startScores = [&] {
    scores.push_back(startProduct(b, rows, ScoreRows, slots[ScoreColumns],
                                  width * scores.size(), width));
  };
  Value products;
  auto startProducts = [&] {
    if (plan.hasProducts() && !products)
      products = startProduct(b, rows, ProductRows, slots[ProductColumns], 0,
                              kTileSize);
  };
  auto readTerms = [&](int64_t column) {
    return slots[ColumnTerms] ? terms.readColumns(b, slots[ColumnTerms], column,
                                                  plan.getAccumulator(width))
                              : rows.terms;
  };
  TileFactors factors = readFactors(b, slots[Factors]);
  startScores();
  Value codes = hasPrevious ? last.encode(b, round.weights) : nullptr;
  QueryTiles tileTerms = readTerms(0);
  if (width < kTileSize)
    startScores();
  if (plan.startsTogether)
    startProducts();
  Value previous = codes ? startSum(b, last, codes, slots[Summands]) : nullptr;
  auto finishPrevious = [&] {
    if (previous)
      last.accumulator =
          finish(b, std::exchange(previous, nullptr), slots[Summands]);
  };

  TileOrigin piece = columns;
  for (Value &tile : scores) {
    bool isLast = &tile == &scores.back();
    tile = finish(b, tile, isLast ? slots[ScoreColumns] : nullptr);
    QueryTiles next = isLast ? QueryTiles() : readTerms(width);
    tile = pass.getProbabilities(b, work, piece, factors,
                                 std::exchange(tileTerms, next), tile);
    piece.token = b.add(piece.token, width);
  }
  // Read anew, the other factors have left their registers to the scores.
  factors = readFactors(b, slots[Factors]);
  Weights weights = {tile::ConcatOp::create(b, scores),
                     pass.getUnit(b, factors, rows.terms)};
  release(b, {slots[Factors], slots[ColumnTerms]});

  // The previous codes leave their registers to dO V^T.
  if (!plan.startsTogether)
    finishPrevious();
  slots = rings.acquire(b, kLater, slots);
  startProducts();
  codes = slots[FirstSummands] ? first.encode(b, weights) : nullptr;
  Value delta = slots[Deltas]
                    ? GradientTerms::readDeltas(b, slots[Deltas],
                                                plan.getAccumulator(kTileSize))
                    : rows.terms.delta;
  Value valueProduct =
      codes ? startSum(b, first, codes, slots[FirstSummands]) : nullptr;
  if (products) {
    products = finish(b, products, slots[ProductColumns]);
    weights.values = pass.getScoreGrads(b, work, columns, factors, delta,
                                        weights.values, products);
    if (round.rowSums)
      round.rowSums = b.fma(
          b.reduce(vector::CombiningKind::ADD, weights.values, {kMmaRows, 1}),
          b.mul(weights.scale, factors.difference), round.rowSums);
    weights.scale = b.mul(weights.scale, factors.summand);
  }
  weights.values = tile::AnchorOp::create(b, weights.values);
  release(b, slots[Deltas]);
  finishPrevious();
  if (valueProduct)
    first.accumulator = finish(b, valueProduct, slots[FirstSummands]);
  round.weights = weights;
  return round;
}

/// Takes one or more tiles, and leaves no weights.
Round Backward::runSegment(TileBuilder &b, const Rows &rows, Value count,
                           Round round) {
  round = runTile(b, rows, round);
  round = round.with(
      b.buildFor(b.i32(1), count, b.i32(1), round.flatten(),
                 [&](Value, ValueRange carried) {
                   return runTile(b, rows, round.with(carried)).flatten();
                 }));
  Value summands = rings.acquire(b, Summands)[Summands];
  RunningSum &last = round.sums.back();
  Value codes = last.encode(b, std::exchange(round.weights, {}));
  last.accumulator = finish(b, startSum(b, last, codes, summands), summands);
  return round;
}

void Backward::buildGroup(TileBuilder &b, Value row) {
  pass.forEachWork(b, [&](GradientWork work) {
    work.rows.token = b.add(work.rows.token, row);
    Rows rows = acquireRows(b, work, row);
    Round start = {work.getFirst(b)};
    for (Role role : plan.gradients)
      start.sums.push_back(
          RunningSum::getZero(b, plan.getAccumulator(plan.getChannels(role))));
    if (pass.needsRowSums())
      start.rowSums = b.constant(start.sums.front().gain.getType(), 0);

    // Rows without any tile get one flush too, of zeros.
    auto prepend = [](Value left, Value isFirst, Values values) {
      values.insert(values.begin(), {left, isFirst});
      return values;
    };
    auto goesOn = [&](ValueRange carried) {
      return b.bitOr(b.less(0, carried[0]), carried[1]);
    };
    auto flushSegment = [&](ValueRange carried) {
      Value left = carried[0], isFirst = carried[1];
      Round round = start.with(carried.drop_front(2));
      round = round.with(b.buildIf(
          b.less(0, left),
          [&] {
            return runSegment(b, rows, b.min(left, kTilesPerFlush), round)
                .flatten();
          },
          [&] { return round.flatten(); }));
      left = b.sub(left, kTilesPerFlush);
      Value isLast = b.atMost(left, 0);
      if (!plan.keepsRows)
        b.buildIf(isLast, [&] { release(b, rows.operands); });
      Value rowSums = std::exchange(round.rowSums, start.rowSums);
      for (auto [role, sum] : llvm::zip_equal(plan.gradients, round.sums))
        sum = pass.flush(b, work, role, sum, isFirst, isLast, rowSums);
      return prepend(left, b.constant(b.getI1Type(), 0), round.flatten());
    };
    b.buildWhile(
        prepend(work.steps, b.constant(b.getI1Type(), 1), start.flatten()),
        goesOn, flushSegment);
  });
}

void fp8attn::launchBackward(Host &host, attn::FusedGradOp op) {
  SmallVector<BackwardPlan, 3> plans = BackwardPlan::getPasses(op);
  Values counters;
  for (size_t index = 0; index < plans.size(); ++index)
    counters.push_back(allocateCounter(host, /*clears=*/false));
  GradientTerms terms(host, op, counters);
  for (const auto &[index, plan, counter] : llvm::enumerate(plans, counters))
    Backward(host, op, terms, plan, counter).launch(index == 0);
}
