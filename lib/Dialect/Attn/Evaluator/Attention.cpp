//===- Attention.cpp - Attention on host tensors --------------------------===//

#include "Kernels.h"

#include "fp8attn/Dialect/Attn/IR/Derivative.h"

#include "mlir/IR/Threading.h"

#include <algorithm>
#include <numeric>

using namespace mlir;
using namespace fp8attn;
using namespace fp8attn::attn;

/// The logit of a key that is dropped.
static constexpr double kDropped = -std::numeric_limits<double>::infinity();

/// The rows that share one pass over K and V, which rarely fit in a cache.
static constexpr int64_t kRowsPerTile = 16;

namespace {
/// Some rows of one head of one sequence.
struct Tile {
  int64_t batch, head;
  Span rows, queries, keys;
};

class Attention {
public:
  Attention(AttentionOpInterface op, const Environment &environment,
            const HostTensor &q, const HostTensor &k, const HostTensor &v,
            std::optional<ScalarProgram> score)
      : op(op), environment(environment), q(q), k(k), v(v),
        score(std::move(score)) {}

  std::vector<HostTensor> compute();
  /// `operands` has a tensor for each `GradientRole`.
  std::vector<HostTensor>
  computeGradients(ArrayRef<HostTensor> operands,
                   const std::optional<ScalarProgram> &derivative);

private:
  const HostTensor *lookUp(Value value) const {
    return value ? &environment.at(value) : nullptr;
  }

  /// The channels of a token of Q, K, V or the output, for the tile's head.
  template <typename Tensor>
  auto *getToken(Tensor &tensor, const Tile &tile, int64_t token) const {
    int64_t head = tile.head / (q.shape[Heads] / tensor.shape[Heads]);
    return &tensor.values[getPosition(tensor.shape,
                                      {tile.batch, head, token, 0})];
  }

  std::vector<Tile> getTiles();
  std::vector<double>
  computeLogits(const Tile &tile, const std::optional<ScalarProgram> &function);
  void computeTile(const Tile &tile);

  AttentionOpInterface op;
  const Environment &environment;
  const HostTensor &q, &k, &v;
  std::optional<ScalarProgram> score;
  HostTensor output, lse, rowMax;
};
} // namespace

std::vector<Tile> Attention::getTiles() {
  HostSequences querySequences(q.shape, op.getBounds(Role::Query), environment);
  HostSequences keySequences(k.shape, op.getBounds(Role::Key), environment);
  std::vector<Tile> tiles;
  for (int64_t sequence = 0; sequence < querySequences.size(); ++sequence) {
    Span queries = querySequences[sequence], keys = keySequences[sequence];
    for (int64_t head = 0; head < q.shape[Heads]; ++head)
      for (int64_t row = queries.begin; row < queries.end; row += kRowsPerTile)
        tiles.push_back({querySequences.getBatch(sequence),
                         head,
                         {row, std::min(row + kRowsPerTile, queries.end)},
                         queries,
                         keys});
  }
  return tiles;
}

/// What `function` makes of the tile's scores, as [keys, rows].
std::vector<double>
Attention::computeLogits(const Tile &tile,
                         const std::optional<ScalarProgram> &function) {
  auto [batch, head, rows, queries, keys] = tile;
  int64_t offset = 0, left = INT64_MAX, right = INT64_MAX;
  if (BandAttr band = op.getBandAttr()) {
    offset = band.isBottomRight() ? keys.size() - queries.size() : 0;
    left = band.getLeft().value_or(left);
    right = band.getRight().value_or(right);
  }
  double scale = op.getSoftmaxScale();
  int64_t channels = q.shape[Channels];
  const HostTensor *mask = lookUp(op.getMask());
  SmallVector<const HostTensor *> scoreInputs = llvm::map_to_vector(
      op.getScoreInputs(), [&](Value input) { return lookUp(input); });

  std::vector<double> logits(keys.size() * rows.size(), kDropped);
  SmallVector<double> registers;
  const double *firstQuery = getToken(q, tile, rows.begin);
  for (int64_t j = 0; j < keys.size(); ++j) {
    const double *key = getToken(k, tile, keys.begin + j);
    for (int64_t r = 0; r < rows.size(); ++r) {
      auto load = [&](const HostTensor &tensor) {
        return tensor.values[getPosition(
            tensor.shape, {batch, head, rows.begin + r, keys.begin + j})];
      };
      int64_t i = rows.begin + r - queries.begin + offset;
      if (i - j > left || j - i > right || (mask && load(*mask) == 0))
        continue;
      double logit =
          scale * std::transform_reduce(key, key + channels,
                                        firstQuery + r * channels, 0.0);
      if (function) {
        registers = {logit, static_cast<double>(i), static_cast<double>(j)};
        for (const HostTensor *input : scoreInputs)
          registers.push_back(load(*input));
        logit = function->run(registers);
      }
      logits[j * rows.size() + r] = logit;
    }
  }
  return logits;
}

void Attention::computeTile(const Tile &tile) {
  auto [batch, head, rows, queries, keys] = tile;
  std::vector<double> logits = computeLogits(tile, score);
  const HostTensor *sinks = lookUp(op.getSinks());
  double sink = sinks ? sinks->values[head] : kDropped;
  int64_t firstRow = getPosition(lse.shape, {batch, head, rows.begin});

  SmallVector<double> shifts, sums;
  for (int64_t r = 0; r < rows.size(); ++r) {
    double &max = rowMax.values[firstRow + r];
    for (int64_t j = 0; j < keys.size(); ++j)
      max = std::max(max, logits[j * rows.size() + r]);
    // A finite shift keeps exp(-inf - shift) at 0 in a row without keys.
    double shift = std::max({std::numeric_limits<double>::lowest(), max, sink});
    double sum = std::exp(sink - shift);
    for (int64_t j = 0; j < keys.size(); ++j)
      sum += std::exp(logits[j * rows.size() + r] - shift);
    lse.values[firstRow + r] = shift + std::log(sum);
    shifts.push_back(shift);
    sums.push_back(sum);
  }

  auto sdpa = dyn_cast<SdpaOp>(op.getOperation());
  const HostTensor *probabilityScale =
      sdpa ? lookUp(sdpa.getProbabilityScale()) : nullptr;
  FloatFormat e4m3(Float8E4M3FNType::get(op.getContext()));
  int64_t channels = v.shape[Channels];
  double *firstOutput = getToken(output, tile, rows.begin);
  for (int64_t j = 0; j < keys.size(); ++j) {
    const double *value = getToken(v, tile, keys.begin + j);
    for (int64_t r = 0; r < rows.size(); ++r) {
      double logit = logits[j * rows.size() + r];
      if (logit == kDropped)
        continue;
      double probability = std::exp(logit - shifts[r]) / sums[r];
      if (probabilityScale) {
        double scale = probabilityScale->values[0];
        probability = quantize(probability, scale, e4m3) * scale;
      }
      for (int64_t c = 0; c < channels; ++c)
        firstOutput[r * channels + c] += probability * value[c];
    }
  }
}

std::vector<HostTensor> Attention::compute() {
  SmallVector<int64_t> shape = q.shape;
  shape[Channels] = v.shape[Channels];
  output = getFilled(shape);
  lse = rowMax = getFilled(ArrayRef(shape).drop_back(), kDropped);
  parallelForEach(op.getContext(), getTiles(),
                  [&](const Tile &tile) { computeTile(tile); });

  std::vector<HostTensor> results;
  results.push_back(std::move(output));
  if (op.getLse())
    results.push_back(std::move(lse));
  if (op.getMaxLogit()) {
    HostTensor &max = results.emplace_back(getFilled(shape[Heads], kDropped));
    forEachIndex(rowMax.shape, [&](ArrayRef<int64_t> index, int64_t row) {
      double &headMax = max.values[index[Heads]];
      headMax = std::max(headMax, rowMax.values[row]);
    });
  }
  return results;
}

std::vector<HostTensor>
Attention::computeGradients(ArrayRef<HostTensor> operands,
                            const std::optional<ScalarProgram> &derivative) {
  using enum GradientRole;
  auto get = [&](GradientRole role) -> const HostTensor & {
    return operands[llvm::to_underlying(role)];
  };
  const HostTensor *givenLse = lookUp(op.getLse()),
                   *sinks = lookUp(op.getSinks());
  const HostTensor *lseGrad =
      lookUp(cast<GradientOpInterface>(op.getOperation()).getLseGrad());
  HostTensor dq = getFilled(q.shape), dk = getFilled(k.shape),
             dv = getFilled(v.shape), dsinks = getFilled(q.shape[Heads]);
  int64_t channels = q.shape[Channels], valueChannels = v.shape[Channels];

  for (const Tile &tile : getTiles()) {
    std::vector<double> logits = computeLogits(tile, score), slopes;
    if (derivative)
      slopes = computeLogits(tile, derivative);
    auto add = [&](HostTensor &sum, int64_t to, double weight,
                   GradientRole role, int64_t from, int64_t count) {
      double *target = getToken(sum, tile, to);
      const double *source = getToken(get(role), tile, from);
      for (int64_t c = 0; c < count; ++c)
        target[c] += weight * source[c];
    };
    for (int64_t r = 0; r < tile.rows.size(); ++r) {
      int64_t i = tile.rows.begin + r;
      int64_t row = getPosition(givenLse->shape, {tile.batch, tile.head, i});
      double rowLse = givenLse->values[row];
      if (rowLse == kDropped)
        continue;
      auto dotOutputGrad = [&](const HostTensor &tensor, int64_t token) {
        const double *x = getToken(tensor, tile, token);
        return std::transform_reduce(x, x + valueChannels,
                                     getToken(get(OutputGrad), tile, i), 0.0);
      };
      double delta = dotOutputGrad(*lookUp(op.getOutput()), i) -
                     (lseGrad ? lseGrad->values[row] : 0);
      if (sinks)
        dsinks.values[tile.head] -=
            std::exp(sinks->values[tile.head] - rowLse) * delta;
      for (int64_t j = tile.keys.begin; j < tile.keys.end; ++j) {
        int64_t at = (j - tile.keys.begin) * tile.rows.size() + r;
        if (logits[at] == kDropped)
          continue;
        double p = std::exp(logits[at] - rowLse);
        double ds = p * (dotOutputGrad(v, j) - delta) *
                    (derivative ? slopes[at] : 1) * op.getSoftmaxScale();
        add(dq, i, ds, ColumnwiseKey, j, channels);
        add(dk, j, ds, ColumnwiseQuery, i, channels);
        add(dv, j, p, ColumnwiseOutputGrad, i, valueChannels);
      }
    }
  }
  std::vector<HostTensor> results = {dq, dk, dv, dsinks};
  results.resize(op->getNumResults());
  return results;
}

/// A columnwise operand that is absent repeats the other.
static std::vector<HostTensor> getOperands(GradientOpInterface op,
                                           const Environment &environment) {
  std::vector<HostTensor> operands;
  for (GradientRole role : kGradientRoles) {
    ScaledTensor rowwise = op.getScaledOperand(getRowwise(role));
    ScaledTensor own = op.getScaledOperand(role);
    auto [data, scale, blocks] = own.data ? own : rowwise;
    ArrayRef<int64_t> shape = environment.at(rowwise.data).shape;
    HostSequences sequences(shape, op.getBounds(getSide(role)), environment);
    HostTensor &tensor = operands.emplace_back(environment.at(data));
    if (tensor.shape.size() != kNumAxes)
      tensor = unpack(tensor, sequences, shape);
    if (scale)
      tensor = dequantize(tensor, sequences, environment.at(scale), blocks);
    if (getRowwise(role) == GradientRole::Key && op.getKeyMean())
      tensor =
          shift(tensor, sequences, environment.at(op.getKeyMean()), /*sign=*/1);
  }
  return operands;
}

static HostTensor dequantizeOperand(FusedOp op, Role role,
                                    const Environment &environment) {
  auto [data, scale, blocks] = op.getScaledOperand(role);
  HostTensor codes = environment.at(data);
  if (role != Role::Query && op.getPageTable())
    codes = gatherPages(codes, environment.at(op.getPageTable()));
  bool isPacked = role == Role::Value && op.hasPackedValue();
  SmallVector<int64_t> shape =
      isPacked ? environment.at(op.getKey()).shape : codes.shape;
  HostSequences sequences(shape, op.getBounds(role), environment);
  if (isPacked) {
    shape[Channels] = op.getLogicalValueShape()[Channels];
    codes = unpack(codes, sequences, shape);
  }
  return dequantize(codes, sequences, environment.at(scale), blocks);
}

FailureOr<std::vector<HostTensor>>
attn::computeAttention(AttentionOpInterface op,
                       const Environment &environment) {
  if (failed(checkOffsets(op, "query_offsets", op.getQueryOffsets(),
                          environment)) ||
      failed(checkOffsets(op, "key_offsets", op.getKeyOffsets(), environment)))
    return failure();
  std::optional<ScalarProgram> score;
  if (!op.getScore().empty()) {
    score = ScalarProgram::compile(op.getScore().front());
    if (!score)
      return failure();
  }
  if (auto gradient = dyn_cast<GradientOpInterface>(op.getOperation())) {
    std::optional<ScalarProgram> derivative;
    if (score)
      derivative =
          ScalarProgram::compile(*differentiateScore(op.getScore().front()));
    std::vector<HostTensor> x = getOperands(gradient, environment);
    return Attention(op, environment, x[0], x[1], x[2], std::move(score))
        .computeGradients(x, derivative);
  }
  auto attend = [&](const HostTensor &q, const HostTensor &k,
                    const HostTensor &v) {
    std::optional<HostTensor> shifted;
    if (Value mean = op.getKeyMean())
      shifted =
          shift(k, HostSequences(k.shape, op.getBounds(Role::Key), environment),
                environment.at(mean), /*sign=*/1);
    return Attention(op, environment, q, shifted ? *shifted : k, v,
                     std::move(score))
        .compute();
  };

  auto fused = dyn_cast<FusedOp>(op.getOperation());
  if (!fused)
    return attend(environment.at(op.getQuery()), environment.at(op.getKey()),
                  environment.at(op.getValue()));
  std::vector<HostTensor> results =
      attend(dequantizeOperand(fused, Role::Query, environment),
             dequantizeOperand(fused, Role::Key, environment),
             dequantizeOperand(fused, Role::Value, environment));
  if (Value scale = fused.getOutputScale())
    results[0] = quantize(
        results[0], HostSequences(results[0].shape, {}, environment),
        environment.at(scale), BlocksAttr::getPerTensor(op.getContext()),
        op.getOutput().getType().getElementType());
  return results;
}
