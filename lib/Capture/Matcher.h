//===- Matcher.h - The parts of the attention matcher -----------*- C++ -*-===//

#ifndef FP8ATTN_LIB_CAPTURE_MATCHER_H
#define FP8ATTN_LIB_CAPTURE_MATCHER_H

#include "Attention.h"
#include "Reader.h"

namespace fp8attn::capture {

/// A product of constants and other elements.
struct Factors {
  /// Takes in a product or quotient factor by factor, and cancels equal ones.
  void multiply(Elements &e, Expr factor, bool isDivisor);
  /// `x` times the factors, in f32.
  Expr applyTo(Elements &e, Expr x) const;

  double constant = 1;
  /// Each element, and whether it divides.
  SmallVector<std::pair<Expr, bool>> others;
};

/// `element = data * factor`, or `data / factor`.
struct Scaling {
  /// `isData` picks the side of a product, and may refuse both.
  static std::optional<Scaling> match(Expr element,
                                      function_ref<bool(Expr, Expr)> isData);

  Expr data, factor;
  bool isDivision;
};

/// The operand of a clamp that leaves all of `[low, high]` alone.
Expr skipClamps(Expr element, double low, double high);
bool isFP8(Type type);

/// An operand of a product, in terms of its quantizer.
struct Quantized {
  /// See `Operand`. `factors` are those that multiply the dequantized value.
  Expr data = nullptr, divisor = nullptr, scale = nullptr;
  Type fp8Type;
  std::optional<attn::Rounding> rounding;
  Factors factors;
  Value source;
  Refusal origin;
};

/// Matches one candidate, from its output back to Q, K and V.
class Matcher {
public:
  Matcher(Attention &result, Sizes &sizes, Tables &tables);

  /// On failure the result has a refusal.
  LogicalResult run();
  bool hasFoundProducts() const { return scores; }

private:
  LogicalResult refuse(Value blocker, const Twine &reason, const Twine &fix);
  Polynomial getExtent(const Polynomial &index) const;
  /// The two factors of a sum of products, at a new index.
  std::optional<std::pair<Expr, Expr>> openProduct(Expr sum, Polynomial &index);

  // Matcher.cpp: the products, and the layout.
  LogicalResult matchOutput();
  LogicalResult matchScores(Expr logit);
  LogicalResult chooseLayout();
  LogicalResult buildSteps();
  LogicalResult checkInterior();
  Layout getLayout(attn::Role role) const;
  Layout getScoreLayout() const;

  // Softmax.cpp
  bool isProbability(Expr element) const;
  FailureOr<Expr> matchSoftmax(Expr probability);
  FailureOr<Expr> skipRoundingAndGuards(Expr probability);
  FailureOr<Expr> matchDenominator(Expr exponential, Expr denominator);
  Expr skipShifts(Expr logit, SmallVectorImpl<Expr> &shifts);
  bool isEmptyRowTest(Expr condition);

  // Quantizers.cpp
  Quantized matchQuantizer(Expr operand, attn::Role role);
  bool matchDequantizedPieces(Expr concat, attn::Role role, Quantized &result);
  void matchRounding(Expr codes, Quantized &result);
  LogicalResult buildOperand(attn::Role role);
  FailureOr<Scale> buildScale(Expr scale, attn::Role role, bool needsStep);
  std::optional<attn::Rounding> matchComputedScale(const Quantized &operand);
  bool isAmaxOfBlock(Expr amax, Expr data);

  // Masks.cpp
  struct Masks {
    /// The logit of the keys for which all conditions hold.
    Expr logit;
    SmallVector<Expr> conditions;
    bool hasFiniteFill = false;
    attn::BandAttr band;
  };
  LogicalResult matchMasks(Expr logit);
  Masks extractMasks(Expr logit, double largestFill);
  Expr assume(Expr logit, Expr condition, bool holds);
  void extractBand(Masks &masks);
  bool keepsKeyInEveryRow(const Masks &masks);
  bool mayBeHuge(Expr element);

  // ScoreRegion.cpp
  class RegionBuilder;
  LogicalResult buildScoreRegion();

  Attention &result;
  Tables &tables;
  Elements e;
  Reader reader;
  StepBuilder steps;

  /// The indices of the replaced value, and those within the attention.
  Polynomials outputIndices, batches;
  Polynomial query, key, channel;
  /// The digits of the attn ops' axes. K and V lack the end of `heads`.
  Symbols batch, heads, keyHeads, valueChannels;

  std::array<Quantized, 3> operands;
  /// The first product, and what stands for it in `logit`.
  Expr scores = nullptr, score = nullptr;
  Expr logit = nullptr, mask = nullptr, sink = nullptr;
  /// What the graph does to the probabilities after the softmax: it multiplies
  /// them, and zeroes them unless these conditions hold.
  Factors outputFactors;
  SmallVector<Expr> rowGuards, keyGuards;
};

} // namespace fp8attn::capture

#endif // FP8ATTN_LIB_CAPTURE_MATCHER_H
