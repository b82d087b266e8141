//===- QuantizerOps.cpp - Quantizers, and what prepares their data --------===//

#include "Verification.h"
#include "fp8attn/Dialect/Attn/IR/Packing.h"
#include "fp8attn/Dialect/Attn/IR/Swizzle.h"

#include "mlir/IR/Builders.h"
#include "mlir/IR/TypeUtilities.h"

#include <numeric>

using namespace mlir;
using namespace fp8attn;
using namespace fp8attn::attn;

double attn::getLargestFinite(Type type) {
  return APFloat::getLargest(cast<FloatType>(type).getFloatSemantics())
      .convertToDouble();
}

std::optional<int64_t> SequenceBounds::getNumRagged() const {
  if (!offsets)
    return std::nullopt;
  int64_t entries = offsets.getType().getDimSize(0);
  return ShapedType::isDynamic(entries) ? entries : entries - 1;
}

int64_t attn::getNumBlocks(int64_t size, int64_t block,
                           std::optional<int64_t> numRagged) {
  if (ShapedType::isDynamic(size) || block == 1)
    return size;
  if (!numRagged)
    return llvm::divideCeilSigned(size, block);
  return ShapedType::isDynamic(*numRagged) ? *numRagged
                                           : size / block + *numRagged;
}

SmallVector<int64_t> attn::getKeyMeanShape(ArrayRef<int64_t> keyShape,
                                           std::optional<int64_t> numRagged) {
  return {numRagged.value_or(keyShape[Batch]), keyShape[Heads],
          keyShape[Channels]};
}

SmallVector<int64_t> attn::getPackedShape(ArrayRef<int64_t> shape,
                                          std::optional<int64_t> numRagged) {
  int64_t tiles = getNumBlocks(shape[Sequence], kPackedKeys, numRagged);
  auto channels = static_cast<int64_t>(
      llvm::alignTo(shape[Channels], kPackedChannelMultiple));
  return {shape[Batch], shape[Heads], tiles, channels, kPackedKeys};
}

static std::string formatSize(int64_t size) {
  return ShapedType::isDynamic(size) ? "?" : std::to_string(size);
}

std::string attn::formatShape(ArrayRef<int64_t> shape) {
  return "[" + llvm::join(llvm::map_range(shape, formatSize), ", ") + "]";
}

LogicalResult attn::verifyShape(Operation *op, const Twine &name,
                                TensorValue tensor, ArrayRef<int64_t> expected,
                                const Twine &reason, StringRef rule) {
  if (!tensor ||
      succeeded(verifyCompatibleShape(tensor.getType().getShape(), expected)))
    return success();
  return op->emitOpError() << name << " has shape "
                           << formatShape(tensor.getType().getShape())
                           << ", but must have " << formatShape(expected) << " "
                           << reason << " (" << rule << ")";
}

LogicalResult attn::verifyOffsets(Operation *op, TensorValue offsets,
                                  int64_t batch, StringRef rule) {
  if (offsets.getType().getDimSize(0) == 0)
    return op->emitOpError()
           << "offsets of n sequences must have n + 1 entries, but have none ("
           << rule << ")";
  if (ShapedType::isStatic(batch) && batch != 1)
    return op->emitOpError() << "with offsets the batch size must be 1, but is "
                             << batch << " (" << rule << ")";
  return success();
}

/// The shape of the data, and the number of its sequences if it is ragged.
static std::string formatData(ArrayRef<int64_t> shape, SequenceBounds bounds) {
  std::optional<int64_t> count = bounds.getNumRagged();
  if (!count)
    return formatShape(shape);
  return formatShape(shape) + " in " + formatSize(*count) + " ragged sequences";
}

LogicalResult attn::verifyMeanShape(Operation *op, StringRef name,
                                    TensorValue mean,
                                    ArrayRef<int64_t> keyShape,
                                    SequenceBounds bounds, StringRef rule) {
  return verifyShape(op, name, mean,
                     getKeyMeanShape(keyShape, bounds.getNumRagged()),
                     "for keys " + formatData(keyShape, bounds), rule);
}

LogicalResult attn::verifyScaleShape(Operation *op, const Twine &name,
                                     TensorValue scale, BlocksAttr blocks,
                                     ArrayRef<int64_t> dataShape,
                                     SequenceBounds bounds) {
  return verifyShape(
      op, name, scale, blocks.getScaleShape(dataShape, bounds.getNumRagged()),
      "for blocks " + blocks.str() + " of " + formatData(dataShape, bounds),
      "Q1");
}

LogicalResult attn::verifyPackedShape(Operation *op, StringRef name,
                                      TensorValue packed,
                                      ArrayRef<int64_t> logicalShape,
                                      SequenceBounds bounds) {
  return verifyShape(op, name, packed,
                     getPackedShape(logicalShape, bounds.getNumRagged()),
                     "to pack " + formatData(logicalShape, bounds), "P2");
}

/// Checks (S1) to (S3).
static LogicalResult verifyBounds(SequenceOpInterface op) {
  auto [lengths, offsets] = op.getBounds();
  if (lengths && offsets)
    return op.emitOpError("offsets cannot be combined with lengths (S1)");
  int64_t batch = op.getInput().getType().getDimSize(Batch);
  if (offsets)
    return verifyOffsets(op, offsets, batch, "S3");
  return verifyShape(op, "lengths", lengths, {batch}, "for the batch entries",
                     "S2");
}

/// Checks the bounds, and then (Q1).
static LogicalResult verifyScaled(SequenceOpInterface op, StringRef name,
                                  TensorValue scale, BlocksAttr blocks) {
  if (failed(verifyBounds(op)))
    return failure();
  return verifyScaleShape(op, name, scale, blocks,
                          op.getInput().getType().getShape(), op.getBounds());
}

/// Checks the bounds, and then (K1).
static LogicalResult verifyMean(SequenceOpInterface op, TensorValue mean) {
  if (failed(verifyBounds(op)))
    return failure();
  return verifyMeanShape(op, "mean", mean, op.getInput().getType().getShape(),
                         op.getBounds(), "K1");
}

/// Checks (Q2).
static LogicalResult verifyOutputShape(SequenceOpInterface op,
                                       TensorValue output) {
  ArrayRef<int64_t> shape = op.getInput().getType().getShape();
  if (output.getType().getShape() == shape)
    return success();
  return op.emitOpError() << "output has shape "
                          << formatShape(output.getType().getShape())
                          << ", but must have the input's, "
                          << formatShape(shape) << " (Q2)";
}

template <typename OpTy>
static LogicalResult verifyConversion(OpTy op) {
  if (failed(verifyScaled(op, "scale", op.getScale(), op.getBlocks())))
    return failure();
  return verifyOutputShape(op, op.getOutput());
}

LogicalResult QuantizeOp::verify() { return verifyConversion(*this); }

LogicalResult DequantizeOp::verify() { return verifyConversion(*this); }

LogicalResult AmaxOp::verify() {
  return verifyScaled(*this, "amax", getAmax(), getBlocks());
}

LogicalResult ComputeScaleOp::verify() {
  if (getRounding() == Rounding::Exact && !getType().getElementType().isF32())
    return emitOpError("an f8E8M0FNU scale is a power of two, so it needs "
                       "rounding<up> or rounding<ocp> (Q3)");
  return verifyScaled(*this, "scale", getScale(), getBlocks());
}

void PackOp::build(OpBuilder &builder, OperationState &state, Value input,
                   SequenceBounds bounds) {
  auto type = cast<RankedTensorType>(input.getType());
  build(builder, state,
        type.clone(getPackedShape(type.getShape(), bounds.getNumRagged())),
        input, bounds.lengths, bounds.offsets);
}

LogicalResult PackOp::verify() {
  if (failed(verifyBounds(*this)))
    return failure();
  RankedTensorType input = getInput().getType();
  if (input.isDynamicDim(Channels))
    return emitOpError() << "input must have a static channel count, but has "
                         << "shape " << formatShape(input.getShape())
                         << " (P1)";
  if (input.getElementType() != getType().getElementType())
    return emitOpError() << "output has element type "
                         << getType().getElementType()
                         << ", but must have the input's, "
                         << input.getElementType() << " (P2)";
  return verifyPackedShape(*this, "output", getOutput(), input.getShape(),
                           getBounds());
}

/// Checks (W1).
template <typename OpTy>
static LogicalResult verifyMXBlocks(OpTy op) {
  BlocksAttr key = getMXBlocks(op.getContext(), Role::Key),
             value = getMXBlocks(op.getContext(), Role::Value);
  if (op.getBlocks() == key || op.getBlocks() == value)
    return success();
  return op.emitOpError() << "blocks must be " << key.str() << " or "
                          << value.str() << ", but are " << op.getBlocks().str()
                          << " (W1)";
}

/// Checks (W2).
template <typename OpTy>
static LogicalResult verifySwizzledShape(OpTy op, ArrayRef<int64_t> plain) {
  return verifyShape(op, "the swizzled tensor", op.getSwizzled(),
                     Swizzle(op.getBlocks()).getShape(plain),
                     "for scales " + formatShape(plain), "W2");
}

LogicalResult SwizzleScalesOp::verify() {
  if (failed(verifyMXBlocks(*this)))
    return failure();
  return verifySwizzledShape(*this, getScale().getType().getShape());
}

LogicalResult UnswizzleScalesOp::verify() {
  if (failed(verifyMXBlocks(*this)) ||
      failed(verifyScaled(*this, "scale", getScale(), getBlocks())))
    return failure();
  return verifySwizzledShape(
      *this, getBlocks().getScaleShape(getInput().getType().getShape(),
                                       getBounds().getNumRagged()));
}

void KeyMeanOp::build(OpBuilder &builder, OperationState &state, Value input,
                      SequenceBounds bounds) {
  SmallVector<int64_t> shape = getKeyMeanShape(
      cast<ShapedType>(input.getType()).getShape(), bounds.getNumRagged());
  build(builder, state, RankedTensorType::get(shape, builder.getF32Type()),
        input, bounds.lengths, bounds.offsets);
}

LogicalResult KeyMeanOp::verify() { return verifyMean(*this, getMean()); }

void CenterOp::build(OpBuilder &builder, OperationState &state, Value input,
                     Value mean, SequenceBounds bounds) {
  build(builder, state,
        cast<ShapedType>(input.getType()).clone(builder.getF32Type()), input,
        mean, bounds.lengths, bounds.offsets);
}

LogicalResult CenterOp::verify() {
  if (failed(verifyMean(*this, getMean())))
    return failure();
  return verifyOutputShape(*this, getOutput());
}

int64_t RotateOp::getGroupSize() {
  return std::gcd(getType().getDimSize(Channels), 64);
}

LogicalResult RotateOp::verify() {
  if (getType().isDynamicDim(Channels))
    return emitOpError("needs a static head size, but the output is ")
           << getType() << " (R1)";
  return verifyOutputShape(*this, getOutput());
}
