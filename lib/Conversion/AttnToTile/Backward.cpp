//===- Backward.cpp - The schedule of attn.fused_grad ---------------------===//
//
// One warp loads the operands into rings. Each of two warpgroups takes 64 rows
// through all their tiles of columns, with the sums in its registers.
//
//===----------------------------------------------------------------------===//

#include "Backward.h"

#include "BackwardPlan.h"
#include "Gradient.h"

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
  Values flatten() const {
    Values values = {cursor.head, cursor.tile};
    for (const RunningSum &sum : sums)
      values.append({sum.accumulator, sum.gain});
    for (Value optional : {codes, rowSums})
      if (optional)
        values.push_back(optional);
    return values;
  }
  Round with(ValueRange values) const {
    auto next = [iterator = values.begin()]() mutable { return *iterator++; };
    Round round = {{next(), next()}};
    for (size_t index = 0; index < sums.size(); ++index)
      round.sums.push_back({next(), next()});
    round.codes = codes ? next() : nullptr;
    round.rowSums = rowSums ? next() : nullptr;
    return round;
  }

  GradientWork::Cursor cursor;
  SmallVector<RunningSum, 2> sums;
  /// The left operand of the last sum's product, which has yet to start.
  Value codes;
  Value rowSums;
};

class Backward {
public:
  Backward(Host &host, attn::FusedGradOp op, const GradientTerms &terms,
           const BackwardPlan &plan)
      : host(host), op(op), terms(terms), plan(plan),
        pass(host, op, terms, plan.gradients) {}

  void launch();

private:
  using Slots = std::array<Value, kNumInputs>;

  /// One warpgroup's share of a work item.
  struct Rows {
    GradientWork work;
    /// The rows' inputs in registers, or their slots and the first row there.
    Slots operands;
    Value row;
    ScoreTerms terms;
  };

  Value getSource(Input input);
  void buildLoader(TileBuilder &b);

  RankedTensorType getAccumulator(int64_t columns) const;
  void acquire(TileBuilder &b, Slots &slots, ArrayRef<Input> inputs) const;
  Rows acquireRows(TileBuilder &b, const GradientWork &work, Value row);
  Value startProduct(TileBuilder &b, const Rows &rows, Input left, Value right);
  Round runTile(TileBuilder &b, const Rows &rows, Round round);
  Round runSegment(TileBuilder &b, const Rows &rows, Value first, Round round);
  void buildGroup(TileBuilder &b, Value group);

  Host &host;
  attn::FusedGradOp op;
  const GradientTerms &terms;
  const BackwardPlan &plan;
  GradientPass pass;
  Slots rings;
};
} // namespace

void Backward::launch() {
  auto declareRings = [&](TileBuilder &b) {
    for (auto [ring, type] : llvm::zip_equal(rings, plan.rings))
      if (type)
        ring = tile::RingOp::create(b, type, nullptr, nullptr, nullptr);
  };
  auto buildBody = [&](TileBuilder &b) {
    b.buildRoles(
        BackwardPlan::kLoaderRegisters, [&] { buildLoader(b); },
        BackwardPlan::kGroups, BackwardPlan::kGroupRegisters,
        [&](Value group) { buildGroup(b, group); });
  };
  std::string name;
  for (Role role : llvm::reverse(plan.gradients))
    name += (stringifyRole(role) + "_").str();
  host.launch(name + "grad", op.getLoc(), pass.getNumBlocks(),
              (1 + BackwardPlan::kGroups) * tile::kGroupSize, buildBody,
              declareRings);
}

//===----------------------------------------------------------------------===//
// The loader
//===----------------------------------------------------------------------===//

Value Backward::getSource(Input input) {
  auto getRows = [&](Value tensor) {
    return host.getRows(tensor, Host::kRowAlignment);
  };
  bool isKeySide = (input < ScoreColumns) == plan.hasKeyRows();
  switch (input) {
  case ScoreRows:
  case ScoreColumns:
    return getRows(isKeySide ? op.getKey() : op.getQuery());
  case ProductRows:
  case ProductColumns:
    return isKeySide ? getRows(op.getValue()) : terms.outputGrad;
  case Offsets:
  case MeanLogits:
    return terms.terms;
  case Deltas:
    return terms.scaledDeltas;
  default:
    if (input == FirstSummands || !plan.hasProducts())
      return terms.packedOutputGrad;
    return getRows(isKeySide ? op.getColumnwiseKey() : op.getColumnwiseQuery());
  }
}

void Backward::buildLoader(TileBuilder &b) {
  Slots maps;
  for (auto [input, type] : llvm::enumerate(plan.rings))
    if (type)
      maps[input] = host.builder().getTensorMap(
          getSource(Input(input)), type.getSlot(), type.getSlot().getRows());
  auto copy = [&](unsigned begin, unsigned end, const TileOrigin &origin) {
    for (unsigned input : llvm::seq(begin, end)) {
      if (!rings[input])
        continue;
      bool isPlain =
          cast<tile::TensorMapType>(maps[input].getType()).getBox().size() ==
          attn::kNumAxes;
      Values indices =
          isPlain ? origin.getIndices(b) : origin.getPackedIndices(b);
      if (input == Offsets || input == MeanLogits)
        indices[attn::PackedChannel] =
            b.i32(input == Offsets ? GradientTerms::ScaledOffset
                                   : GradientTerms::MeanLogit);
      tile::CopyOp::create(b, maps[input], indices, rings[input]);
    }
  };
  pass.forEachWork(b, [&](const GradientWork &work) {
    b.buildIf(b.less(0, work.steps), [&] {
      copy(ScoreRows, ScoreColumns, work.rows);
      auto [head, tile] = work.getFirst(b);
      b.buildFor(b.i32(0), work.steps, b.i32(1), {head, tile},
                 [&](Value, ValueRange at) {
                   copy(ScoreColumns, kNumInputs,
                        work.getColumns(b, {at[0], at[1]}));
                   auto [head, tile] = work.getNext(b, {at[0], at[1]});
                   return Values{head, tile};
                 });
    });
  });
}

//===----------------------------------------------------------------------===//
// The steps of a warpgroup
//===----------------------------------------------------------------------===//

RankedTensorType Backward::getAccumulator(int64_t columns) const {
  MLIRContext *context = plan.rings.front().getContext();
  return RankedTensorType::get({kMmaRows, columns}, Float32Type::get(context),
                               tile::LayoutAttr::getAccumulator(context));
}

/// Takes those of the inputs that the pass has, and that `slots` lacks.
void Backward::acquire(TileBuilder &b, Slots &slots,
                       ArrayRef<Input> inputs) const {
  SmallVector<Input> wanted = llvm::filter_to_vector(
      inputs, [&](Input input) { return rings[input] && !slots[input]; });
  if (wanted.empty())
    return;
  auto taken = tile::AcquireOp::create(
      b,
      llvm::map_to_vector(wanted, [&](Input input) { return rings[input]; }));
  for (auto [input, slot] : llvm::zip_equal(wanted, taken.getResults()))
    slots[input] = slot;
}

static void release(TileBuilder &b, ArrayRef<Value> slots) {
  for (Value slot : slots)
    if (slot)
      tile::ReleaseOp::create(b, slot);
}

static Value finish(TileBuilder &b, Value product, Value slot) {
  Value value = tile::WaitOp::create(b, product);
  release(b, slot);
  return value;
}

Backward::Rows Backward::acquireRows(TileBuilder &b, const GradientWork &work,
                                     Value row) {
  Rows rows = {work, {}, row, {}};
  pass.loadTerms(b, rows.terms, work.rows, /*isRows=*/true,
                 getAccumulator(kTileSize));
  acquire(b, rows.operands, {ScoreRows, ProductRows});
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

/// The scores are f32, as in a forward pass that gives a log-sum-exp, so they
/// have the same bits at any size. dO V^T is f16.
Value Backward::startProduct(TileBuilder &b, const Rows &rows, Input left,
                             Value right) {
  RankedTensorType type = getAccumulator(kTileSize);
  bool isScores = left == ScoreRows;
  return tile::MmaOp::create(
      b,
      b.getType<tile::PendingType>(isScores ? type
                                            : type.clone(b.getF16Type())),
      rows.operands[left], rows.row, right, b.i32(0), /*init=*/nullptr,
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

/// The previous tile's last product hides the exponentials, dO V^T hides the
/// rounding of P, and the product for dV hides the scores' gradients.
Round Backward::runTile(TileBuilder &b, const Rows &rows, Round round) {
  const GradientWork &work = rows.work;
  RankedTensorType type = getAccumulator(kTileSize);
  TileOrigin columns = work.getColumns(b, round.cursor);
  round.cursor = work.getNext(b, round.cursor);
  ScoreTerms tileTerms = rows.terms;
  pass.loadTerms(b, tileTerms, columns, /*isRows=*/false, type);

  Slots slots;
  SmallVector<Input> inputs = {ScoreColumns, Offsets, MeanLogits};
  if (plan.startsTogether)
    inputs.push_back(ProductColumns);
  if (round.codes)
    inputs.push_back(Summands);
  acquire(b, slots, inputs);
  auto loadTerm = [&](Value &term, Input input) {
    if (slots[input])
      term = GradientTerms::load(b, slots[input], type);
  };

  RunningSum &first = round.sums.front(), &last = round.sums.back();
  Value scores = startProduct(b, rows, ScoreRows, slots[ScoreColumns]);
  Value products, previous;
  if (plan.startsTogether)
    products = startProduct(b, rows, ProductRows, slots[ProductColumns]);
  if (round.codes)
    previous = startSum(b, last, round.codes, slots[Summands]);
  auto finishPrevious = [&] {
    return finish(b, std::exchange(previous, nullptr), slots[Summands]);
  };

  scores = finish(b, scores, slots[ScoreColumns]);
  loadTerm(tileTerms.offset, Offsets);
  loadTerm(tileTerms.meanLogit, MeanLogits);
  Weights weights = pass.getProbabilities(b, work, columns, tileTerms, scores);
  release(b, {slots[Offsets], slots[MeanLogits]});

  acquire(b, slots, {ProductColumns, FirstSummands, Deltas});
  if (plan.hasProducts() && !products) {
    if (previous)
      last.accumulator = finishPrevious();
    products = startProduct(b, rows, ProductRows, slots[ProductColumns]);
  }
  Value valueProduct;
  if (slots[FirstSummands]) {
    Value codes = first.encode(b, weights.values, weights.scale);
    valueProduct = startSum(b, first, codes, slots[FirstSummands]);
  }
  if (products) {
    products = finish(b, products, slots[ProductColumns]);
    loadTerm(tileTerms.delta, Deltas);
    weights =
        pass.getScoreGrads(b, work, columns, tileTerms, weights, products);
    weights.values = tile::AnchorOp::create(b, weights.values);
    release(b, slots[Deltas]);
    if (round.rowSums)
      round.rowSums = b.fma(
          b.reduce(vector::CombiningKind::ADD, weights.values, {kMmaRows, 1}),
          weights.scale, round.rowSums);
    weights.scale = b.mul(weights.scale, tileTerms.summandScale);
  }
  round.codes =
      previous ? last.encode(b, weights.values, weights.scale, finishPrevious)
               : last.encode(b, weights.values, weights.scale);
  if (valueProduct)
    first.accumulator = finish(b, valueProduct, slots[FirstSummands]);
  return round;
}

/// Takes the tiles from step `first` up to the next flush.
Round Backward::runSegment(TileBuilder &b, const Rows &rows, Value first,
                           Round round) {
  if (pass.needsRowSums())
    round.rowSums = b.constant(round.sums.front().gain.getType(), 0);
  Value end = b.min(b.add(first, kTilesPerFlush), rows.work.steps);
  round = runTile(b, rows, round);
  round = round.with(
      b.buildFor(b.add(first, 1), end, b.i32(1), round.flatten(),
                 [&](Value, ValueRange carried) {
                   return runTile(b, rows, round.with(carried)).flatten();
                 }));

  Slots slots;
  acquire(b, slots, Summands);
  RunningSum &last = round.sums.back();
  last.accumulator = finish(b, startSum(b, last, round.codes, slots[Summands]),
                            slots[Summands]);
  Value isLast = b.equal(end, rows.work.steps);
  if (!plan.keepsRows)
    b.buildIf(isLast, [&] { release(b, rows.operands); });
  pass.flush(b, rows.work, round.sums, round.rowSums, b.equal(first, 0),
             isLast);
  return {round.cursor, round.sums};
}

void Backward::buildGroup(TileBuilder &b, Value group) {
  Value row = b.mul(group, kMmaRows);
  pass.forEachWork(b, [&](GradientWork work) {
    work.rows.token = b.add(work.rows.token, row);
    auto sum = [&] {
      Rows rows = acquireRows(b, work, row);
      Round start = {work.getFirst(b)};
      for (Role role : plan.gradients)
        start.sums.push_back(
            RunningSum::getZero(b, getAccumulator(plan.getChannels(role))));
      b.buildFor(
          b.i32(0), work.steps, b.i32(kTilesPerFlush), start.flatten(),
          [&](Value first, ValueRange carried) {
            return runSegment(b, rows, first, start.with(carried)).flatten();
          });
      return Values();
    };
    auto clear = [&] {
      for (Role role : plan.gradients)
        pass.storeZeros(b, work, role, getAccumulator(plan.getChannels(role)));
      return Values();
    };
    b.buildIf(b.less(0, work.steps), sum, clear);
  });
}

void fp8attn::launchBackward(Host &host, attn::FusedGradOp op,
                             const Job &quantizer) {
  GradientTerms terms(host, op, quantizer);
  for (const BackwardPlan &plan : BackwardPlan::getPasses(op))
    Backward(host, op, terms, plan).launch();
}
