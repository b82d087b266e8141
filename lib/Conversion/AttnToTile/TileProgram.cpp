//===- TileProgram.cpp - Quantizer ops, evaluated on one tile -------------===//

#include "TileProgram.h"

#include "KeyMean.h"
#include "Rebase.h"
#include "Rotation.h"

#include "fp8attn/Dialect/Attn/IR/Packing.h"

#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Utils/IndexingUtils.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace fp8attn;

bool fp8attn::isTileOp(Operation *op) {
  if (isa<arith::ExtFOp, arith::TruncFOp>(op)) {
    auto isWide = [](Type type) {
      auto tensor = dyn_cast<RankedTensorType>(type);
      return tensor && tensor.getRank() == attn::kNumAxes &&
             isa<Float16Type, BFloat16Type, Float32Type>(
                 tensor.getElementType());
    };
    return isWide(op->getOperand(0).getType()) &&
           isWide(op->getResult(0).getType());
  }
  if (auto copy = dyn_cast<linalg::CopyOp>(op))
    return copy.hasPureTensorSemantics() &&
           copy.getNumLoops() == attn::kNumAxes &&
           copy.getOperand(0).getType() == copy.getType(0);
  return isa<attn::SequenceOpInterface>(op) &&
         !isa<attn::UnswizzleScalesOp>(op);
}

attn::BlocksAttr fp8attn::getBlocks(Operation *op) {
  return TypeSwitch<Operation *, attn::BlocksAttr>(op)
      .Case<attn::AmaxOp, attn::ComputeScaleOp, attn::DequantizeOp,
            attn::QuantizeOp>([](auto op) { return op.getBlocks(); })
      .Default(nullptr);
}

attn::SequenceBounds fp8attn::getBounds(Operation *op) {
  auto sequenceOp = dyn_cast<attn::SequenceOpInterface>(op);
  return sequenceOp ? sequenceOp.getBounds() : attn::SequenceBounds();
}

bool fp8attn::isSummary(Operation *op) {
  return isa<attn::AmaxOp, attn::ComputeScaleOp, attn::KeyMeanOp>(op);
}

attn::AmaxOp fp8attn::getSeparateAmax(attn::ComputeScaleOp op) {
  if (fitsInTile(op.getBlocks(), attn::kPackedKeys))
    return nullptr;
  return cast<attn::AmaxOp>(op->getPrevNode());
}

attn::RotateOp fp8attn::getResampledRotation(Value keys) {
  auto rotate = keys.getDefiningOp<attn::RotateOp>();
  Operation *source = rotate ? rotate.getInput().getDefiningOp() : nullptr;
  return source && isTileOp(source) ? nullptr : rotate;
}

Values fp8attn::getPackedSizes(Host &host, ValueRange sizes,
                               RankedTensorType packed, Value offsets) {
  TileBuilder &b = host.builder();
  auto tiles = b.getAttr<attn::BlocksAttr>(
      ArrayRef<int64_t>{1, 1, attn::kPackedKeys, attn::BlocksAttr::kWhole});
  Values result = getScaleSizes(host, sizes, tiles, offsets);
  for (int64_t size : packed.getShape().take_back(2))
    result.push_back(b.index(size));
  return result;
}

Values fp8attn::getMeanSizes(Host &host, ValueRange sizes, Value offsets) {
  return {offsets ? host.builder().sub(host.getSizes(offsets)[0], 1)
                  : sizes[attn::Batch],
          sizes[attn::Heads], sizes[attn::Channels]};
}

void fp8attn::inferSizes(Host &host, Operation *op) {
  Values sizes = host.getSizes(op->getOperand(0));
  Value offsets = getBounds(op).offsets;
  if (attn::BlocksAttr blocks = getBlocks(op)) {
    Values scaleSizes = getScaleSizes(host, sizes, blocks, offsets);
    if (isSummary(op))
      sizes = scaleSizes;
    else
      host.requireSizes(op->getOperand(1), "the scale", scaleSizes);
  } else if (auto pack = dyn_cast<attn::PackOp>(op)) {
    sizes = getPackedSizes(host, sizes, pack.getType(), offsets);
  } else if (isa<attn::KeyMeanOp>(op)) {
    sizes = getMeanSizes(host, sizes, offsets);
  } else if (auto center = dyn_cast<attn::CenterOp>(op)) {
    host.requireSizes(center.getMean(), "the mean",
                      getMeanSizes(host, sizes, offsets));
  }
  host.setSizes(op->getResult(0), sizes);
}

Value fp8attn::getChannelRuns(Host &host, Value tensor) {
  auto type = cast<RankedTensorType>(tensor.getType());
  return host.getRows(
      tensor,
      std::min<int64_t>(16, kChannelRun * type.getElementTypeBitWidth() / 8));
}

RankedTensorType fp8attn::getTokenTile(Builder &b, int64_t channels,
                                       bool isWide, bool packs) {
  SmallVector<int64_t> rows, columns;
  if (packs) {
    rows = {4, 16, 32, 0, 0, 64, 0};
    columns = {0, 0, 0, 8, 16, 0, 32};
  } else {
    rows = {0, 0, 0, 1, 2, 4, 8};
    columns = {8, 16, 32, 0, 0, 0, 0};
  }
  if (isWide) {
    size_t bit = packs ? rows.size() : 3;
    rows.insert(rows.begin() + bit, 0);
    columns.insert(columns.begin() + bit, 64);
  }
  int64_t width = llvm::alignTo(channels, isWide ? 128 : 64);
  return RankedTensorType::get({attn::kPackedKeys, width}, b.getF32Type(),
                               b.getAttr<tile::LayoutAttr>(rows, columns));
}

void fp8attn::storePacked(TileBuilder &b, const TileOrigin &origin, Value value,
                          Value memref) {
  // Moving whole registers is free, but moving bytes is not.
  if (auto narrow = value.getDefiningOp<tile::NarrowOp>();
      narrow && narrow->use_empty())
    value = narrow.getOperand();
  value = b.permute(value, 0,
                    invertPermutationVector(
                        llvm::to_vector_of<int64_t>(attn::kPackedKeyBits)));
  value = b.permute(value, 1,
                    invertPermutationVector(
                        llvm::to_vector_of<int64_t>(attn::kPackedChannelBits)));
  value = b.convert(tile::TransposeOp::create(b, value),
                    getElementTypeOrSelf(memref));

  const Sequence &sequence = origin.sequence;
  Value rows =
      b.i32(cast<MemRefType>(memref.getType()).getDimSize(attn::PackedChannel));
  // Ragged padding has no tiles.
  if (sequence.number)
    rows = b.select(b.less(0, sequence.length), rows, 0);
  tile::StoreOp::create(b, value, memref, origin.getPackedIndices(b), rows);
}

void TileProgram::bind(Value tensor, Value value) {
  const Sequence &sequence = origin.sequence;
  if (sequence.length != sequence.extent)
    value = b.buildIf(
        b.less(b.sub(sequence.length, origin.token), tile.getDimSize(0)),
        [&] {
          return Values{
              b.select(origin.getRowsInUse(b, getTileType(value)), value, 0)};
        },
        [&] { return Values{value}; })[0];
  values[tensor] = value;
}

Value TileProgram::getData(Value tensor) {
  if (Value value = values.lookup(tensor))
    return value;
  Value value = !host.getBuffer(tensor)
                    ? evaluate(tensor.getDefiningOp())
                    : tile::LoadOp::create(
                          b, tile.clone(getElementTypeOrSelf(tensor)),
                          getChannelRuns(host, tensor), origin.getIndices(b),
                          b.sub(origin.sequence.length, origin.token));
  return values[tensor] = value;
}

Value TileProgram::getScales(Value tensor, attn::BlocksAttr blocks) {
  if (Value value = values.lookup(tensor))
    return value;
  Value &scales = loadedScales[{tensor, blocks}];
  if (!scales)
    scales = ScaleBuffer(host, tensor, blocks).load(b, origin, tile);
  return scales;
}

Value TileProgram::getScalesInUse(Value tensor, attn::BlocksAttr blocks,
                                  attn::SequenceBounds bounds) {
  Value scales = getScales(tensor, blocks);
  if (!bounds || values.contains(tensor))
    return scales;
  return b.select(
      b.less(getPieceTokens(b, origin, blocks, tile), origin.sequence.length),
      scales, 1);
}

Value TileProgram::getMean(Value tensor) {
  Value &mean = values[tensor];
  if (!mean)
    mean = loadKeyMean(b, origin, tile, host.getBuffer(tensor));
  return mean;
}

Value TileProgram::getKeySamples(Value tensor) {
  if (attn::RotateOp rotate = getResampledRotation(tensor))
    return buildRotation(b, rotate, getKeySamples(rotate.getInput()));
  return loadKeySamples(b, origin, tile, getChannelRuns(host, tensor));
}

Value TileProgram::computeMean(attn::KeyMeanOp op) {
  Value mean = buildKeyMean(b, origin, getKeySamples(op.getInput()));
  if (Value buffer = host.getBuffer(op))
    storeKeyMean(b, origin, mean, buffer);
  return mean;
}

Value TileProgram::getAmax(Value tensor, attn::BlocksAttr blocks) {
  auto center = tensor.getDefiningOp<attn::CenterOp>();
  if (center && !host.getBuffer(tensor) && countPieces(blocks, tile)[0] == 1 &&
      center.getMean().getDefiningOp<attn::KeyMeanOp>()) {
    Value keys = getData(center.getInput());
    return buildCenteredAmax(b, origin, keys, getMean(center.getMean()),
                             blocks);
  }
  return buildAmax(b, getData(tensor), blocks);
}

Value TileProgram::getScale(attn::ComputeScaleOp op) {
  if (auto mx = op.getInput().getDefiningOp<attn::DequantizeOp>();
      getRaisedFlags(mx)) {
    Value data = getData(mx.getInput());
    return buildRebasedScale(
        b, host, origin, op, data,
        getScalesInUse(mx.getScale(), mx.getBlocks(), mx.getBounds()));
  }
  attn::AmaxOp separate = getSeparateAmax(op);
  Value amax = separate ? getScales(separate, op.getBlocks())
                        : getAmax(op.getInput(), op.getBlocks());
  return buildScale(b, amax, op.getFp8Type(), op.getRounding());
}

Value TileProgram::evaluate(Operation *op) {
  Value data = getData(op->getOperand(0));
  Type element = getElementTypeOrSelf(op->getResult(0));
  if (auto center = dyn_cast<attn::CenterOp>(op))
    return buildCenter(b, origin, data, getMean(center.getMean()));
  if (auto rotate = dyn_cast<attn::RotateOp>(op))
    return buildRotation(b, rotate, data);
  if (!getBlocks(op))
    return b.convert(data, element);
  Value scales =
      getScalesInUse(op->getOperand(1), getBlocks(op), getBounds(op));
  if (auto quantize = dyn_cast<attn::QuantizeOp>(op))
    return buildQuantize(b, quantize, data, scales);
  return b.convert(b.mul(b.convert(data, b.getF32Type()), scales), element);
}

void TileProgram::setData(Value tensor, Value value) {
  values[tensor] = value;
  if (host.getBuffer(tensor))
    tile::StoreOp::create(b, value, getChannelRuns(host, tensor),
                          origin.getIndices(b),
                          b.sub(origin.sequence.extent, origin.token));
}

void TileProgram::setScales(Value tensor, attn::BlocksAttr blocks, Value value,
                            bool maximum) {
  values[tensor] = value;
  if (host.getBuffer(tensor))
    ScaleBuffer(host, tensor, blocks).store(b, origin, tile, value, maximum);
  for (attn::SwizzleScalesOp swizzle : getSwizzles(tensor.getDefiningOp()))
    ScaleBuffer(host, swizzle).store(b, origin, tile, value);
}

/// Otherwise LLVM unpacks a tile before the reduction that it waits for, and
/// holds a register for each element.
void TileProgram::keepPacked(Value tensor) {
  if (!values.contains(tensor) && !host.getBuffer(tensor))
    return keepPacked(tensor.getDefiningOp()->getOperand(0));
  if (Value value = values.lookup(tensor))
    values[tensor] = tile::AnchorOp::create(b, value);
}

void TileProgram::run(Operation *op) {
  b.setLoc(op->getLoc());
  Value input = op->getOperand(0), result = op->getResult(0);
  attn::BlocksAttr blocks = getBlocks(op);
  TypeSwitch<Operation *>(op)
      .Case([&](attn::AmaxOp) {
        setScales(result, blocks, getAmax(input, blocks),
                  /*maximum=*/!fitsInTile(blocks, tile.getDimSize(0)));
      })
      .Case([&](attn::ComputeScaleOp op) {
        setScales(result, blocks, getScale(op));
      })
      .Case([&](attn::KeyMeanOp op) {
        // The tile's own loads overlap the reduction of the samples.
        getData(input);
        values[result] = computeMean(op);
      })
      .Case([&](attn::PackOp) {
        Value data = getData(input);
        storePacked(b, origin, data, getChannelRuns(host, result));
      })
      .Default([&](Operation *) {
        if (host.getBuffer(result) ||
            !isa<attn::CenterOp, attn::DequantizeOp>(op))
          setData(result, evaluate(op));
      });
  if (isSummary(op))
    keepPacked(input);
}

void TileProgram::runUnlessStored(attn::KeyMeanOp op, Value isStored) {
  b.setLoc(op.getLoc());
  getData(op.getInput());
  values[op] =
      b.buildIf(
           isStored,
           [&] {
             return Values{loadKeyMean(b, origin, tile, host.getBuffer(op))};
           },
           [&] { return Values{computeMean(op)}; })
          .front();
  keepPacked(op.getInput());
}
