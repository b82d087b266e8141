//===- GradientTerms.cpp - What the gradients need of each query ----------===//

#include "GradientTerms.h"

#include "Attention.h"
#include "GradientOperands.h"
#include "KeyMean.h"
#include "MaxLogit.h"
#include "Rebase.h"
#include "Softmax.h"

#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/Utils/IndexingUtils.h"

#include <numbers>

using namespace mlir;
using namespace fp8attn;

using attn::GradientRole;
using std::numbers::log2e;
using vector::CombiningKind;

constexpr int64_t kTileRows = attn::kPackedKeys;
/// A token's magnitudes sum to between this and twice as much.
constexpr double kLeastNorm = 64;
/// Keeps the unit of a token of zeros, and its products, in f32's range.
constexpr double kLeastUnit = 0x1p-80;

/// The bits of an f16 are nearly linear in the logarithm of its value: within
/// 3% of the line that is right on average. The top is where the two cross, so
/// a probability of 1 is exact. A score region needs room for its derivative.
Exponent::Exponent(attn::FusedGradOp op)
    : isDirect(op.getScore().empty() && !getGuard(op)),
      binade(isDirect ? tile::FmaToCountOp::kUnit * (1024 >> kDirectShift) : 1),
      top(op.getScore().empty() ? 0x1.2cp13 : 0x1p8) {}

Value Exponent::getOffset(TileBuilder &b, Value lse) const {
  constexpr double kDirectBias = 15 - 0.0575;
  double ofOne = std::log2(top) + (isDirect ? kDirectBias : 0);
  return b.select(b.equal(lse, -INFINITY), -INFINITY,
                  b.fma(lse, -log2e * binade, ofOne * binade));
}

Value GradientTerms::getExactDeltas(Host &host, Attribute flags,
                                    ValueRange sizes) {
  return host.getScratch(host.builder().getArrayAttr(flags), sizes);
}

static SmallVector<int64_t> getQueryBits() {
  return llvm::to_vector_of<int64_t>(attn::kPackedChannelBits);
}

/// `tile`, whose `axis` counts queries, as it lies in memory.
static RankedTensorType getStoredType(RankedTensorType tile, unsigned axis) {
  return tile.cloneWithEncoding(
      tile::getLayout(tile).mapSteps(axis, [](int64_t step) {
        return tile::permuteBits(step, getQueryBits());
      }));
}

/// The indices of a term of each of a tile's rows, or of one for all of them.
static Values getIndices(TileBuilder &b, int64_t term, const TileOrigin &origin,
                         RankedTensorType tile) {
  Values indices = origin.getPackedIndices(b);
  indices[attn::PackedChannel] = b.i32(term);
  if (term < GradientTerms::LargestUnit)
    indices.back() = b.add(b.rem(origin.token, kTileRows),
                           b.permute(b.iota(getStoredType(tile, 0), 0), 0,
                                     invertPermutationVector(getQueryBits())));
  return indices;
}

Value GradientTerms::loadScalar(TileBuilder &b, Term term,
                                const TileOrigin &queries) const {
  return b.gather(terms, getIndices(b, term, queries, /*tile=*/nullptr));
}

/// A row of `slot`, for the columns of `tile`.
static Value readTerm(TileBuilder &b, Value slot, int64_t term, Value first,
                      RankedTensorType tile) {
  RankedTensorType row =
      tile::getReducedType(tile, {1, tile.getDimSize(1)})
          .clone(cast<tile::SlotType>(slot.getType()).getElementType());
  Value stored = tile::LoadOp::create(b, getStoredType(row, 1), slot,
                                      ValueRange{b.i32(term), first}, nullptr);
  return b.permute(stored, 1, invertPermutationVector(getQueryBits()));
}

QueryTiles GradientTerms::readRows(TileBuilder &b, Value slot, Value first,
                                   RankedTensorType scores) const {
  RankedTensorType transposed =
      getTileType(tile::TransposeOp::create(b, b.iota(scores, 0)));
  auto read = [&](Term term) -> Value {
    return tile::TransposeOp::create(
        b, readTerm(b, slot, term, first, transposed));
  };
  return {read(Offset), hasMeanLogits() ? read(MeanLogit) : nullptr, read(Unit),
          read(Delta)};
}

QueryTiles GradientTerms::readColumns(TileBuilder &b, Value slot, int64_t first,
                                      RankedTensorType scores) const {
  auto read = [&](Term term) {
    return readTerm(b, slot, term - kFirstOfColumns, b.i32(first), scores);
  };
  return {read(ScaledOffset), hasMeanLogits() ? read(MeanLogit) : nullptr};
}

Value GradientTerms::readDeltas(TileBuilder &b, Value slot,
                                RankedTensorType scores) {
  return readTerm(b, slot, 0, b.i32(0), scores);
}

static Value findLargest(TileBuilder &b, Value magnitudes) {
  return b.max(buildLargest(b, magnitudes, {1, 1}), 0x1p-100);
}

Value GradientTerms::dequantize(TileBuilder &b, TileProgram &program,
                                GradientRole role) const {
  auto [data, scale, blocks] = op.getScaledOperand(role);
  return b.mul(
      b.convert(program.getData(data), b.getF32Type()),
      program.getScalesInUse(scale, blocks, op.getBounds(attn::Role::Query)));
}

/// Rounds dO. If there is a fallback, it takes over where one of these `blocks`
/// is so small that it loses bits.
Value GradientTerms::narrow(TileBuilder &b, const TileOrigin &origin,
                            Value wide, tile::Coordinate blocks) const {
  auto fp8 = cast<FloatType>(getElementTypeOrSelf(op.getOutputGrad()));
  if (Attribute flags = getRaisedFlags(op)) {
    double step =
        APFloat::getSmallest(fp8.getFloatSemantics()).convertToDouble();
    Value maxima = b.reduce(CombiningKind::MAXNUMF, b.abs(wide), blocks);
    raiseFlag(b, host, flags, origin.sequence,
              b.bitAnd(b.less(0, maxima),
                       b.less(maxima, step / 4 / kGradientTolerance)));
  }
  return b.convert(wide, fp8);
}

GradientTerms::Bounded GradientTerms::boundOutputGrad(TileBuilder &b,
                                                      const TileOrigin &origin,
                                                      TileProgram &program,
                                                      Value lseGrad) const {
  attn::ScaledTensor operand = op.getScaledOperand(GradientRole::OutputGrad);
  Value data = program.getData(operand.data);
  Value scale = program.getScalesInUse(operand.scale, operand.blocks,
                                       op.getBounds(attn::Role::Query));
  // MX scales are powers of two, so the data can take them without rounding.
  Value blockScales = b.constant(b.getF32Type(), 1);
  if (!operand.blocks.isWhole(attn::Channels))
    std::swap(scale, blockScales);
  auto widen = [&] {
    Value wide = b.convert(data, b.getF32Type());
    return tile::isTile(blockScales.getType()) ? b.mul(wide, blockScales)
                                               : wide;
  };

  Value norm = b.reduce(CombiningKind::ADD, b.abs(widen()), {kTileRows, 1});
  data = tile::AnchorOp::create(b, data);
  scale = b.select(b.equal(norm, 0), 1, scale);
  Value least = b.constant(b.getF32Type(), kLeastUnit * kLeastNorm);
  // Even where dO is zero, the unit must be able to express this gradient.
  if (lseGrad) {
    Value size = b.abs(lseGrad);
    Value share = b.mul(size, b.reciprocal(findLargest(b, size)));
    least = b.max(
        least, b.mul(b.mul(share, 0x1p-4), findLargest(b, b.mul(norm, scale))));
  }
  norm = b.max(norm, b.min(b.mul(least, b.reciprocal(scale)), 0x1p100));
  Value shift = b.mul(roundDownToPowerOfTwo(b, norm), 1 / kLeastNorm);
  return {narrow(b, origin, b.mul(widen(), b.reciprocal(shift)),
                 countPieces(operand.blocks, getTileType(data))),
          b.mul(shift, scale)};
}

void GradientTerms::storeTerms(TileBuilder &b, const TileOrigin &origin,
                               Value lse, Value unit, Value delta) const {
  const Sequence &sequence = origin.sequence;
  // Ragged padding has no tiles.
  Value isInUse = b.less(origin.token, sequence.length);
  auto store = [&](Value value, int64_t term, Value memref) {
    b.scatter(value, isInUse, memref,
              getIndices(b, term, origin, getTileType(unit)));
  };

  if (op.getKeyMean()) {
    RankedTensorType type =
        getTokenTile(b, op.getQuery().getType().getDimSize(attn::Channels),
                     isWide, /*packs=*/true);
    TileProgram program(b, host, origin, type);
    TileOrigin keys = origin;
    keys.head = groupSize.divide(b, origin.head).first;
    Value products =
        b.mul(b.convert(program.getData(op.getQuery()), b.getF32Type()),
              loadKeyMean(b, keys, type, host.getBuffer(op.getKeyMean())));
    Value logit =
        b.mul(b.reduce(CombiningKind::ADD, products, {kTileRows, 1}),
              b.mul(program.getScales(op.getQueryScale(), op.getQueryBlocks()),
                    op.getSoftmaxScale()));
    if (op.getScore().empty())
      lse = b.sub(lse, logit);
    else
      store(logit, MeanLogit, terms);
  }
  Exponent exponent(op);
  Value offset = exponent.getOffset(b, lse);
  store(offset, Offset, terms);
  store(unit, Unit, terms);

  Value largestUnit = findLargest(b, unit);
  Value largestDelta = findLargest(b, b.abs(delta));
  store(largestUnit, LargestUnit, terms);
  store(largestDelta, LargestDelta, terms);
  Value share = b.mul(unit, b.reciprocal(largestUnit));
  store(b.fma(math::Log2Op::create(b, share), exponent.binade, offset),
        ScaledOffset, terms);
  delta = b.mul(delta, b.reciprocal(largestDelta));
  store(delta, Delta, terms);
  store(b.convert(delta, b.getF16Type()), 0, halfDeltas);
}

void GradientTerms::build(TileBuilder &b, const TileOrigin &origin) const {
  const Sequence &sequence = origin.sequence;
  RankedTensorType type =
      getTokenTile(b, op.getOutput().getType().getDimSize(attn::Channels),
                   isWide, /*packs=*/true);
  Value tokens = b.add(origin.token, b.iota(type, 0));
  Values rows = {
      sequence.batch, origin.head,
      b.add(sequence.start, b.min(tokens, b.sub(sequence.extent, 1)))};
  auto loadRows = [&](Value tensor, double padding) {
    return b.select(b.less(tokens, sequence.length),
                    b.gather(host.getBuffer(tensor), rows), padding);
  };

  TileProgram program(b, host, origin, type);
  Value output = program.getData(op.getOutput());
  for (Operation *step : quantizer)
    program.run(step);
  b.setLoc(op.getLoc());
  Value lseGrad = op.getLseGrad() ? loadRows(op.getLseGrad(), 0) : nullptr;
  auto [data, unit] = boundOutputGrad(b, origin, program, lseGrad);
  tile::StoreOp::create(b, data, outputGrad, origin.getIndices(b),
                        b.sub(sequence.extent, origin.token));

  Type f32 = b.getF32Type();
  if (packedOutputGrad) {
    Value columnwise = data;
    if (op.getColumnwiseOutputGrad())
      columnwise = narrow(
          b, origin,
          b.mul(dequantize(b, program, GradientRole::ColumnwiseOutputGrad),
                b.reciprocal(unit)),
          {1, type.getDimSize(1)});
    storePacked(b, origin, columnwise, packedOutputGrad);
  }

  output = tile::AnchorOp::create(b, output);
  auto dot = [&](Value wide) {
    return b.reduce(CombiningKind::ADD, b.mul(wide, b.convert(output, f32)),
                    {kTileRows, 1});
  };
  Value delta = dot(b.convert(data, f32));
  if (lseGrad)
    delta = b.sub(delta, b.mul(lseGrad, b.reciprocal(unit)));
  Value lse = loadRows(op.getLse(), -INFINITY);
  storeTerms(b, origin, lse, unit, delta);

  delta = b.mul(delta, unit);
  Value isInside = b.less(tokens, sequence.extent);
  if (Attribute flags = getRaisedFlags(op)) {
    delta = dot(dequantize(b, program, GradientRole::OutputGrad));
    if (lseGrad)
      delta = b.sub(delta, lseGrad);
    b.scatter(delta, isInside, getExactDeltas(host, flags), rows);
  }
  if (!sinkShares)
    return;
  Value sink = b.gather(host.getBuffer(op.getSinks()), origin.head);
  Value share =
      b.mul(math::ExpOp::create(b, b.sub(sink, lse)), b.mul(delta, -1));
  b.scatter(b.select(b.equal(lse, -INFINITY), 0, share), isInside, sinkShares,
            rows);
}

GradientTerms::GradientTerms(Host &host, attn::FusedGradOp op,
                             ValueRange counters)
    : host(host), op(op), quantizer(getGradientQuantizer(op)),
      queries(host, op.getQuery(), op.getQueryLengths(), op.getQueryOffsets()),
      groupSize(host, getGroupSize(host, op)) {
  TileBuilder &b = host.builder();
  RankedTensorType type = op.getOutputGrad().getType();
  int64_t channels = type.getDimSize(attn::Channels), widest = channels;
  if (op.getKeyMean())
    widest =
        std::max(widest, op.getQuery().getType().getDimSize(attn::Channels));
  isWide = widest > 64;

  Values sizes = host.getSizes(op.getOutputGrad());
  auto allocate = [&](Values sizes, ArrayRef<int64_t> last, Type element) {
    SmallVector<OpFoldResult> shape = getAsOpFoldResult(sizes);
    for (auto [size, known] :
         llvm::zip(llvm::reverse(shape), llvm::reverse(last)))
      size = b.getIndexAttr(known);
    return memref::AllocOp::create(b, shape, element);
  };
  auto packed = type.clone(attn::getPackedShape(type.getShape(), std::nullopt));
  Values tiles = getPackedSizes(host, sizes, packed, op.getQueryOffsets());
  outputGrad = allocate(sizes, llvm::alignTo(channels, Host::kRowAlignment),
                        type.getElementType());
  if (host.getBuffer(op.getValueGrad()))
    packedOutputGrad = allocate(tiles, {}, type.getElementType());
  terms = allocate(tiles, {kNumTerms, kTileRows}, b.getF32Type());
  halfDeltas = allocate(tiles, {1, kTileRows}, b.getF16Type());
  if (Attribute flags = getRaisedFlags(op))
    getExactDeltas(host, flags, ValueRange(sizes).drop_back());
  if (host.getBuffer(op.getSinksGrad()))
    sinkShares = allocate(ValueRange(sizes).drop_back(), {}, b.getF32Type());

  // Heads vary fastest: the usual layouts keep them close in memory.
  Value tileCount = queries.countTiles(host, kTileRows);
  Divisor heads(host, sizes[attn::Heads]), perBatch(host, tileCount);
  Value count = b.mul(b.mul(sizes[attn::Batch], tileCount), sizes[attn::Heads]);
  Value end = b.convert(count, b.getI32Type());
  auto buildKernel = [&](TileBuilder &b) {
    Value block = b.getBlockId();
    b.buildIf(b.equal(block, 0), [&] {
      for (Value counter : counters)
        memref::StoreOp::create(b, b.i32(0), counter);
    });
    b.buildIf(b.less(block, end), [&] {
      auto [rest, head] = heads.divide(b, block);
      auto [batch, tile] = perBatch.divide(b, rest);
      TileOrigin origin = queries.locate(b, batch, head, tile, kTileRows);
      b.buildIf(b.less(origin.token, origin.sequence.extent),
                [&] { build(b, origin); });
    });
  };
  gpu::GPUFuncOp kernel =
      host.launch("gradient_terms", op.getLoc(), b.max(count, 1),
                  (isWide ? 2 : 1) * tile::kGroupSize, buildKernel);
  // Two tiles in 16 bits leave a thread half of 128 registers to work with.
  bool isLight = widest <= 128 && !op.getKeyMean() &&
                 !op.getColumnwiseOutputGrad() &&
                 !op.getOutput().getType().getElementType().isF32();
  kernel->setAttr(NVVM::NVVMDialect::getMinctasmAttrName(),
                  b.getI32IntegerAttr((isWide ? 1 : 2) * (isLight ? 2 : 1)));

  if (sinkShares)
    launchHeadReduction(host, op.getLoc(), "sinks_grad", CombiningKind::ADD,
                        sinkShares, op.getSinksGrad());
}
