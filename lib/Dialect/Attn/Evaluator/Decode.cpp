//===- Decode.cpp - Paged caches and merging on host tensors --------------===//

#include "Kernels.h"

#include <algorithm>

using namespace mlir;
using namespace fp8attn;
using namespace fp8attn::attn;

static int64_t getInteger(const HostTensor &tensor, ArrayRef<int64_t> index) {
  return static_cast<int64_t>(tensor.values[getPosition(tensor.shape, index)]);
}

/// Where a cache has the element of a sequence, if it does.
static std::optional<int64_t> findInCache(const HostTensor &cache,
                                          const HostTensor &table,
                                          ArrayRef<int64_t> index) {
  int64_t pageSize = cache.shape[Sequence], key = index[Sequence];
  if (key < 0 || key >= table.shape[1] * pageSize)
    return std::nullopt;
  int64_t page = getInteger(table, {index[Batch], key / pageSize});
  if (page < 0 || page >= cache.shape[Batch])
    return std::nullopt;
  return getPosition(cache.shape,
                     {page, index[Heads], key % pageSize, index[Channels]});
}

HostTensor attn::gatherPages(const HostTensor &cache, const HostTensor &table) {
  SmallVector<int64_t> shape = cache.shape;
  shape[Batch] = table.shape[0];
  shape[Sequence] *= table.shape[1];
  HostTensor dense = getFilled(shape);
  forEachIndex(shape, [&](ArrayRef<int64_t> index, int64_t position) {
    if (std::optional<int64_t> source = findInCache(cache, table, index))
      dense.values[position] = cache.values[*source];
  });
  return dense;
}

HostTensor attn::computeAppend(AppendOp op, const Environment &environment) {
  const HostTensor &tokens = environment.at(op.getTokens());
  const HostTensor &table = environment.at(op.getPageTable());
  const HostTensor &lengths = environment.at(op.getLengths());
  HostSequences sequences(tokens.shape, {op.getCounts()}, environment);
  HostTensor codes =
      quantize(tokens, sequences, environment.at(op.getScale()), op.getBlocks(),
               op.getType().getElementType(), /*strict=*/true);
  HostTensor cache = environment.at(op.getCache());
  forEachIndex(codes.shape, [&](ArrayRef<int64_t> index, int64_t position) {
    if (!sequences.find(index))
      return;
    auto key = llvm::to_vector(index);
    key[Sequence] +=
        getInteger(lengths, index[Batch]) - sequences[index[Batch]].size();
    if (std::optional<int64_t> target = findInCache(cache, table, key))
      cache.values[*target] = codes.values[position];
  });
  return cache;
}

HostTensor attn::getSingleParts(int64_t batches) {
  HostTensor spans = getFilled({batches, 2});
  forEachIndex(spans.shape, [&](ArrayRef<int64_t> index, int64_t position) {
    spans.values[position] = static_cast<double>(index[0] + index[1]);
  });
  return spans;
}

namespace {
/// One row of one part.
struct Part {
  double lse;
  const double *output;
};
} // namespace

/// The parts of a row that have keys.
static SmallVector<Part> getParts(MergeOp op, const Environment &environment,
                                  ArrayRef<int64_t> row) {
  SmallVector<Part> parts;
  for (auto [outputs, lses] : llvm::zip_equal(op.getOutputs(), op.getLses())) {
    const HostTensor &output = environment.at(outputs);
    const HostTensor &lse = environment.at(lses);
    Span span = {row[Batch], row[Batch] + 1};
    if (op.getParts()) {
      const HostTensor &spans = environment.at(op.getParts());
      span = {std::max<int64_t>(getInteger(spans, {row[Batch], 0}), 0),
              std::min(getInteger(spans, {row[Batch], 1}), lse.shape[Batch])};
    }
    for (int64_t entry = span.begin; entry < span.end; ++entry) {
      int64_t at = getPosition(lse.shape, {entry, row[Heads], row[Sequence]});
      if (lse.values[at] != -INFINITY)
        parts.push_back(
            {lse.values[at], &output.values[at * output.shape[Channels]]});
    }
  }
  return parts;
}

std::vector<HostTensor> attn::computeMerge(MergeOp op,
                                           const Environment &environment,
                                           ArrayRef<int64_t> shape) {
  HostTensor output = getFilled(shape), lse = getFilled(shape.drop_back());
  forEachIndex(lse.shape, [&](ArrayRef<int64_t> row, int64_t position) {
    SmallVector<Part> parts = getParts(op, environment, row);
    double top = std::numeric_limits<double>::lowest(), sum = 0;
    for (const Part &part : parts)
      top = std::max(top, part.lse);
    for (const Part &part : parts)
      sum += std::exp(part.lse - top);
    lse.values[position] = top + std::log(sum);
    for (const Part &part : parts)
      for (int64_t channel = 0; channel < shape[Channels]; ++channel)
        output.values[position * shape[Channels] + channel] +=
            std::exp(part.lse - top) / sum * part.output[channel];
  });
  std::vector<HostTensor> results = {std::move(output)};
  if (op.getLse())
    results.push_back(std::move(lse));
  return results;
}
