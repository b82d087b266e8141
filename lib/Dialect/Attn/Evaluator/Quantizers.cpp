//===- Quantizers.cpp - Quantizers, packing and centering on the host -----===//

#include "Kernels.h"
#include "fp8attn/Dialect/Attn/IR/Packing.h"
#include "fp8attn/Dialect/Attn/IR/Swizzle.h"

#include <numeric>

using namespace mlir;
using namespace fp8attn;
using namespace fp8attn::attn;

/// Visits the index, position and sequence of each element that is in use.
template <typename Visit>
static void forEachUsed(ArrayRef<int64_t> shape, const HostSequences &sequences,
                        Visit visit) {
  forEachIndex(shape, [&](ArrayRef<int64_t> index, int64_t position) {
    if (std::optional<int64_t> sequence = sequences.find(index))
      visit(index, position, *sequence);
  });
}

/// Visits the position of each element in use with that of its scale.
template <typename Visit>
static void forEachScaled(ArrayRef<int64_t> shape,
                          const HostSequences &sequences, BlocksAttr blocks,
                          Visit visit) {
  SmallVector<unsigned> axes = blocks.getBlockedAxes();
  SmallVector<int64_t> scaleShape =
      blocks.getScaleShape(shape, sequences.getNumRagged());
  SmallVector<int64_t> scaleIndex(axes.size());
  ArrayRef<int64_t> extents = blocks.getExtents();
  forEachUsed(shape, sequences,
              [&](ArrayRef<int64_t> index, int64_t position, int64_t sequence) {
                for (size_t i = 0; i < axes.size(); ++i) {
                  int64_t at = index[axes[i]], block = extents[axes[i]];
                  if (axes[i] == Sequence)
                    at = sequences.align(sequence, at, block);
                  scaleIndex[i] = at / block;
                }
                visit(position, getPosition(scaleShape, scaleIndex));
              });
}

HostTensor attn::quantize(const HostTensor &input,
                          const HostSequences &sequences,
                          const HostTensor &scale, BlocksAttr blocks,
                          Type fp8Type, bool strict) {
  FloatFormat format(fp8Type);
  HostTensor output = getFilled(input.shape);
  forEachScaled(
      input.shape, sequences, blocks, [&](int64_t element, int64_t block) {
        double x = input.values[element];
        output.values[element] = strict && std::isinf(x)
                                     ? NAN
                                     : quantize(x, scale.values[block], format);
      });
  return output;
}

HostTensor attn::dequantize(const HostTensor &input,
                            const HostSequences &sequences,
                            const HostTensor &scale, BlocksAttr blocks) {
  HostTensor output = getFilled(input.shape);
  forEachScaled(
      input.shape, sequences, blocks, [&](int64_t element, int64_t block) {
        output.values[element] = input.values[element] * scale.values[block];
      });
  return output;
}

HostTensor attn::computeAmax(const HostTensor &input,
                             const HostSequences &sequences,
                             BlocksAttr blocks) {
  HostTensor amax =
      getFilled(blocks.getScaleShape(input.shape, sequences.getNumRagged()));
  forEachScaled(
      input.shape, sequences, blocks, [&](int64_t element, int64_t block) {
        if (double x = input.values[element]; std::isfinite(x))
          amax.values[block] = std::max(amax.values[block], std::abs(x));
      });
  return amax;
}

static float getScale(float amax, float largest, Rounding rounding) {
  if (rounding == Rounding::OCP)
    return std::max(std::exp2(std::logb(amax) - std::logb(largest)), kMinScale);
  float exact = std::max(amax / largest, kMinScale);
  if (rounding == Rounding::Exact)
    return exact;
  float below = std::exp2(std::logb(exact));
  return below == exact ? below : 2 * below;
}

HostTensor attn::computeScale(const HostTensor &input,
                              const HostSequences &sequences,
                              ComputeScaleOp op) {
  HostTensor scale = computeAmax(input, sequences, op.getBlocks());
  auto largest = static_cast<float>(getLargestFinite(op.getFp8Type()));
  for (double &x : scale.values)
    x = getScale(static_cast<float>(x), largest, op.getRounding());
  return scale;
}

/// Visits the position of each element in use with its position once packed.
template <typename Visit>
static void forEachPacked(ArrayRef<int64_t> shape,
                          const HostSequences &sequences, Visit visit) {
  SmallVector<int64_t> packedShape =
      getPackedShape(shape, sequences.getNumRagged());
  forEachUsed(
      shape, sequences,
      [&](ArrayRef<int64_t> index, int64_t position, int64_t sequence) {
        int64_t key = sequences.align(sequence, index[Sequence], kPackedKeys);
        visit(position,
              getPosition(packedShape,
                          {index[Batch], index[Heads], key / kPackedKeys,
                           getPackedIndex(index[Channels], kPackedChannelBits),
                           getPackedIndex(key % kPackedKeys, kPackedKeyBits)}));
      });
}

HostTensor attn::pack(const HostTensor &input, const HostSequences &sequences) {
  HostTensor packed =
      getFilled(getPackedShape(input.shape, sequences.getNumRagged()));
  forEachPacked(input.shape, sequences, [&](int64_t from, int64_t to) {
    packed.values[to] = input.values[from];
  });
  return packed;
}

HostTensor attn::unpack(const HostTensor &packed,
                        const HostSequences &sequences,
                        ArrayRef<int64_t> shape) {
  HostTensor output = getFilled(shape);
  forEachPacked(shape, sequences, [&](int64_t to, int64_t from) {
    output.values[to] = packed.values[from];
  });
  return output;
}

HostTensor attn::swizzle(const HostTensor &scale, BlocksAttr blocks) {
  constexpr double kCodeZero = 0x1p-127;
  Swizzle order(blocks);
  HostTensor swizzled = getFilled(order.getShape(scale.shape), kCodeZero);
  forEachIndex(scale.shape, [&](ArrayRef<int64_t> index, int64_t position) {
    swizzled.values[getPosition(swizzled.shape, order.getIndex(index))] =
        scale.values[position];
  });
  return swizzled;
}

HostTensor attn::unswizzle(const HostTensor &swizzled, BlocksAttr blocks,
                           ArrayRef<int64_t> shape) {
  Swizzle order(blocks);
  HostTensor scale = getFilled(shape);
  forEachIndex(shape, [&](ArrayRef<int64_t> index, int64_t position) {
    scale.values[position] =
        swizzled.values[getPosition(swizzled.shape, order.getIndex(index))];
  });
  return scale;
}

static double getSquaredNorm(ArrayRef<double> vector) {
  return std::inner_product(vector.begin(), vector.end(), vector.begin(), 0.0);
}

HostTensor attn::computeKeyMean(const HostTensor &keys,
                                const HostSequences &sequences) {
  HostTensor means =
      getFilled(getKeyMeanShape(keys.shape, sequences.getNumRagged()));
  int64_t channels = keys.shape[Channels];
  forEachIndex(ArrayRef(means.shape).drop_back(), [&](ArrayRef<int64_t> index,
                                                      int64_t row) {
    Span span = sequences[index[Batch]];
    if (span.size() < kKeyMeanSamples)
      return;
    SmallVector<double> mean(channels);
    double squares = 0;
    for (int64_t i = 0; i < kKeyMeanSamples; ++i) {
      int64_t token = span.begin + i * span.size() / kKeyMeanSamples;
      ArrayRef<double> key =
          ArrayRef(keys.values)
              .slice(getPosition(keys.shape, {sequences.getBatch(index[Batch]),
                                              index[Heads], token, 0}),
                     channels);
      squares += getSquaredNorm(key);
      for (auto [sum, x] : llvm::zip_equal(mean, key))
        sum += x / kKeyMeanSamples;
    }
    if (squares <= std::numeric_limits<float>::max() &&
        getSquaredNorm(mean) >
            kKeyMeanThreshold * kKeyMeanThreshold * squares / kKeyMeanSamples)
      llvm::copy(mean, means.values.begin() + row * channels);
  });
  return means;
}

HostTensor attn::shift(const HostTensor &keys, const HostSequences &sequences,
                       const HostTensor &mean, double sign) {
  HostTensor output = getFilled(keys.shape);
  forEachUsed(keys.shape, sequences,
              [&](ArrayRef<int64_t> index, int64_t position, int64_t sequence) {
                int64_t element = getPosition(
                    mean.shape, {sequence, index[Heads], index[Channels]});
                output.values[position] =
                    keys.values[position] + sign * mean.values[element];
              });
  return output;
}

HostTensor attn::rotate(const HostTensor &input, const HostSequences &sequences,
                        int64_t group) {
  HostTensor output = getFilled(input.shape);
  forEachUsed(input.shape, sequences,
              [&](ArrayRef<int64_t> index, int64_t position, int64_t) {
                int64_t i = index[Channels] % group;
                for (int64_t j : llvm::seq(group)) {
                  double sign = llvm::popcount<uint64_t>(i & j) % 2 ? -1 : 1;
                  output.values[position] +=
                      sign * input.values[position - i + j] / std::sqrt(group);
                }
              });
  return output;
}
