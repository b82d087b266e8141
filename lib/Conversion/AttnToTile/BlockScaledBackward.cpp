//===- BlockScaledBackward.cpp - Gradients on MX operands -----------------===//
//
// The fallback for sequences whose MX blocks cannot share a scale. Each MX
// block gets a product of its own, which is scaled and summed in f32, and
// nothing overlaps.
//
//===----------------------------------------------------------------------===//

#include "BlockScaledBackward.h"

#include "GradientRings.h"
#include "Rebase.h"

#include "mlir/Dialect/Utils/IndexingUtils.h"

using namespace mlir;
using namespace fp8attn;

using attn::GradientRole;
using attn::kMXBlock;
using attn::Role;
using enum BackwardPlan::Input;

namespace {
class BlockScaledBackward {
public:
  BlockScaledBackward(Host &host, attn::FusedGradOp op,
                      const BackwardPlan &plan)
      : host(host), op(op), plan(plan), role(plan.gradients.front()),
        pass(host, op, plan.gradients, /*counter=*/nullptr),
        rings(host, op, /*terms=*/nullptr, plan, pass),
        type(plan.getAccumulator(kMXBlock)) {}

  void launch(bool isFirstPass) {
    rings.launch(isFirstPass, /*buildScaler=*/nullptr,
                 [&](TileBuilder &b, Value row) { buildGroup(b, row); });
  }

private:
  /// A warpgroup's rows against one MX block of columns.
  struct Block {
    const GradientWork &work;
    TileOrigin columns;
    GradientRings::Slots rowSlots, columnSlots;
    /// Where they start in their slots.
    Value row, column;
  };

  Value loadScales(TileBuilder &b, GradientRole role, const TileOrigin &origin,
                   RankedTensorType tile);
  Value loadTerm(TileBuilder &b, const Block &block, Value memref);
  Value multiplyChannels(TileBuilder &b, const Block &block, bool isScores);
  Value addTokens(TileBuilder &b, const Block &block, Value weights,
                  Value total);
  Value addBlock(TileBuilder &b, const Block &block, Value total);
  void buildGroup(TileBuilder &b, Value row);

  Host &host;
  attn::FusedGradOp op;
  const BackwardPlan &plan;
  /// Each gradient has a pass of its own.
  Role role;
  GradientPass pass;
  GradientRings rings;
  /// Of a block's scores.
  RankedTensorType type;
};
} // namespace

Value BlockScaledBackward::loadScales(TileBuilder &b, GradientRole role,
                                      const TileOrigin &origin,
                                      RankedTensorType tile) {
  attn::ScaledTensor operand = op.getScaledOperand(role);
  return ScaleBuffer(host, operand.scale, operand.blocks).load(b, origin, tile);
}

/// An entry of a [B, H, queries] memref for each of the block's queries.
Value BlockScaledBackward::loadTerm(TileBuilder &b, const Block &block,
                                    Value memref) {
  const TileOrigin &queries =
      plan.hasKeyRows() ? block.columns : block.work.rows;
  const Sequence &sequence = queries.sequence;
  Value tokens = b.add(queries.token, b.iota(type, plan.hasKeyRows()));
  tokens = b.add(sequence.start, b.min(tokens, b.sub(sequence.length, 1)));
  return b.gather(memref, {sequence.batch, queries.head, tokens});
}

/// Q K^T, or else dO V^T.
Value BlockScaledBackward::multiplyChannels(TileBuilder &b, const Block &block,
                                            bool isScores) {
  GradientRole left = isScores ? GradientRole::Query : GradientRole::OutputGrad;
  GradientRole right = isScores ? GradientRole::Key : GradientRole::Value;
  if (plan.hasKeyRows())
    std::swap(left, right);
  auto addChannels = [&](Value channel, ValueRange sum) {
    Value product = tile::MmaOp::create(
        b, b.getType<tile::PendingType>(type),
        block.rowSlots[isScores ? ScoreRows : ProductRows], block.row,
        block.columnSlots[isScores ? ScoreColumns : ProductColumns],
        block.column, /*init=*/nullptr, channel, kMXBlock);
    auto load = [&](GradientRole role, TileOrigin origin, Value tokens) {
      origin.channel = channel;
      return loadScales(b, role, origin,
                        getTileType(tokens).clone(b.getF32Type()));
    };
    Value ofRows = load(left, block.work.rows, b.iota(type, 0));
    Value ofColumns = tile::TransposeOp::create(
        b, load(right, block.columns,
                tile::TransposeOp::create(b, b.iota(type, 1))));
    return Values{b.fma(b.mul(tile::WaitOp::create(b, product), ofRows),
                        ofColumns, sum[0])};
  };
  return b.buildFor(b.i32(0),
                    b.i32(isScores ? plan.scoreDepth : plan.productDepth),
                    b.i32(kMXBlock), b.constant(type, 0), addChannels)[0];
}

/// Gives each row of the f32 `weights` a scale of its own, as an MX block has.
Value BlockScaledBackward::addTokens(TileBuilder &b, const Block &block,
                                     Value weights, Value total) {
  Value unit = b.max(b.mul(b.reduce(vector::CombiningKind::MAXNUMF,
                                    b.abs(weights), {tile::kMmaRows, 1}),
                           1 / RunningSum::kLargestCode),
                     0x1p-120);
  Value codes = RunningSum::getCodes(b, b.mul(weights, b.reciprocal(unit)));

  auto bits = llvm::to_vector_of<int64_t>(attn::kPackedChannelBits);
  // A wide product does not fit in the registers beside its total.
  int64_t all = plan.getChannels(role), width = all <= 128 ? all : kMXBlock;
  RankedTensorType piece = plan.getAccumulator(width);
  RankedTensorType channels = getTileType(b.permute(b.iota(piece, 1), 1, bits));
  GradientRole summands = role == Role::Query ? GradientRole::ColumnwiseKey
                          : role == Role::Key
                              ? GradientRole::ColumnwiseQuery
                              : GradientRole::ColumnwiseOutputGrad;
  Values pieces;
  TileOrigin origin = block.columns;
  for (int64_t channel = 0; channel < all; channel += width) {
    Value product = tile::MmaOp::create(
        b, b.getType<tile::PendingType>(piece), codes, /*lhsRow=*/nullptr,
        block.columnSlots[Summands], b.i32(channel), /*init=*/nullptr,
        block.column, kMXBlock);
    origin.channel = b.i32(channel);
    Value scales = b.permute(
        loadScales(b, summands, origin, channels.clone(b.getF32Type())), 1,
        invertPermutationVector(bits));
    pieces.push_back(tile::AnchorOp::create(
        b, b.fma(b.mul(tile::WaitOp::create(b, product), unit), scales,
                 b.slice(total, channel, width))));
  }
  return tile::ConcatOp::create(b, pieces);
}

Value BlockScaledBackward::addBlock(TileBuilder &b, const Block &block,
                                    Value total) {
  Exponent exponent(op);
  Value scale = b.constant(b.getF32Type(), op.getSoftmaxScale());
  Value lse = loadTerm(b, block, host.getBuffer(op.getLse()));
  Value p =
      pass.getProbabilities(b, block.work, block.columns, {.logit = scale},
                            {.offset = exponent.getOffset(b, lse)},
                            multiplyChannels(b, block, /*isScores=*/true));
  p = b.mul(b.convert(p, b.getF32Type()), 1 / exponent.top);

  if (role == Role::Value)
    return addTokens(b, block, p, total);

  Value delta =
      loadTerm(b, block, GradientTerms::getExactDeltas(host, getGuard(op)));
  Value differences =
      b.sub(multiplyChannels(b, block, /*isScores=*/false), delta);
  // A column that is masked may hold anything.
  return addTokens(
      b, block, b.select(b.equal(p, 0), 0, b.mul(b.mul(p, scale), differences)),
      total);
}

void BlockScaledBackward::buildGroup(TileBuilder &b, Value row) {
  pass.forEachWork(b, [&](GradientWork work) {
    work.rows.token = b.add(work.rows.token, row);
    GradientRings::Slots rows = rings.acquire(b, {ScoreRows, ProductRows});
    auto addTile = [&](const TileOrigin &columns, ValueRange totals) {
      GradientRings::Slots slots =
          rings.acquire(b, {ScoreColumns, ProductColumns, Summands});
      // A block past the length may have any scale, even NaN.
      Value end = b.min(b.sub(columns.sequence.length, columns.token),
                        attn::kPackedKeys);
      Values sums =
          b.buildFor(b.i32(0), end, b.i32(kMXBlock), totals,
                     [&](Value column, ValueRange totals) {
                       Block block = {work, columns, rows, slots, row, column};
                       block.columns.token = b.add(columns.token, column);
                       return Values{addBlock(b, block, totals[0])};
                     });
      release(b, slots);
      return sums;
    };

    Value zero = b.constant(plan.getAccumulator(plan.getChannels(role)), 0);
    Value total = work.forEachTile(b, zero, addTile)[0];
    release(b, rows);
    Value isOnly = b.constant(b.getI1Type(), 1);
    Value one = b.constant(tile::getReducedType(type, {tile::kMmaRows, 1}), 1);
    pass.flush(b, work, role, {total, one}, isOnly, isOnly,
               /*rowSums=*/nullptr);
  });
}

void fp8attn::launchBlockScaledBackward(Host &host, attn::FusedGradOp op) {
  SmallVector<BackwardPlan, 3> plans = BackwardPlan::getPasses(op);
  for (auto [index, plan] : llvm::enumerate(plans))
    BlockScaledBackward(host, op, plan).launch(index == 0);
}
