//===- Masks.cpp - From the logits to a band and a mask -------------------===//
//
// However a mask is spelled, it is a condition under which the logit becomes a
// very negative number. So each condition in the logit's expression is assumed
// false in turn, and what remains is simplified.
//
//===----------------------------------------------------------------------===//

#include "Matcher.h"

#include <cfloat>

using namespace mlir;
using namespace fp8attn;
using namespace fp8attn::capture;

/// A fill this low gives a key no weight, unless its whole row is masked.
/// Models use -10000 or less.
constexpr double kLargestFill = -5000;
/// Terms of a logit up to this size leave it far above any fill.
constexpr double kLargestOrdinary = 1000;
/// The search for masks is quadratic in the number of conditions.
constexpr size_t kMaxConditions = 64;

/// A bound on what constants add to the logit; other terms count as zero.
static double getFill(Expr logit) {
  DenseMap<Expr, double> fills;
  Elements::walk(logit, [&](Expr x) {
    auto fill = [&](unsigned n) { return fills[x->operands[n]->identity]; };
    auto positive = [&](unsigned n) {
      return x->operands[n]->getConstant() > 0;
    };
    double value = x->constant;
    if (isWideCast(x))
      value = fill(0);
    else if (x->is(Function::Add))
      value = fill(0) + fill(1);
    else if (x->is(Function::Sub))
      value = fill(0) - x->operands[1]->getConstant().value_or(0);
    else if (x->is(Function::Mul) && (positive(0) || positive(1)))
      value = fill(0) * fill(1);
    else if (x->is(Function::Div) && positive(1))
      value = fill(0) / fill(1);
    else if (x->is(Function::Max))
      value = std::max(fill(0), fill(1));
    else if (x->is(Function::Select))
      value = std::max(fill(1), fill(2));
    fills[x->identity] = isWideFloat(x->type) ? roundTo(x->type, value) : 0;
  });
  return fills[logit->identity];
}

Expr Matcher::assume(Expr logit, Expr condition, bool holds) {
  Expr opposite = e.apply(Function::Not, condition);
  return e.rewrite(logit, [&](Expr part) -> Expr {
    if (!part->type.isInteger(1))
      return nullptr;
    if (e.areSame(part, condition))
      return e.getBool(holds);
    return e.areSame(part, opposite) ? e.getBool(!holds) : nullptr;
  });
}

Matcher::Masks Matcher::extractMasks(Expr logit, double largestFill) {
  Masks masks = {logit};
  auto extractOne = [&] {
    // Operands come first, so a conjunction falls apart into its terms.
    SmallVector<Expr> conditions;
    Elements::walk(masks.logit, [&](Expr part) {
      if (part->type.isInteger(1) && part->isComputable &&
          !part->getConstant() && conditions.size() < kMaxConditions)
        conditions.push_back(part);
    });
    for (Expr condition : conditions) {
      for (bool keeps : {true, false}) {
        double fill = getFill(assume(masks.logit, condition, !keeps));
        if (!(fill <= largestFill))
          continue;
        masks.logit = assume(masks.logit, condition, keeps);
        masks.conditions.push_back(keeps ? condition
                                         : e.apply(Function::Not, condition));
        masks.hasFiniteFill |= std::isfinite(fill);
        return true;
      }
    }
    return false;
  };
  while (masks.conditions.size() < kMaxConditions && extractOne())
    ;
  return masks;
}

void Matcher::extractBand(Masks &masks) {
  Polynomial distance = e.space.resolve(query - key);
  SmallVector<Expr> bestRest = masks.conditions;
  for (attn::Alignment alignment :
       {attn::Alignment::TopLeft, attn::Alignment::BottomRight}) {
    Polynomial offset = alignment == attn::Alignment::TopLeft
                            ? 0
                            : getExtent(key) - getExtent(query);
    std::optional<int64_t> left, right;
    auto absorb = [&](const Polynomial &extent, std::optional<int64_t> &side) {
      std::optional<int64_t> n = extent.getConstant();
      if (!n || !llvm::isUInt<31>(*n))
        return false;
      side = std::min(*n, side.value_or(*n));
      return true;
    };
    auto rest = llvm::filter_to_vector(masks.conditions, [&](Expr condition) {
      std::optional<Polynomial> margin = Elements::getMargin(condition);
      return !margin || key == 0 ||
             !(absorb(e.space.resolve(*margin) - distance - offset, right) ||
               absorb(e.space.resolve(*margin) + distance + offset, left));
    });
    if (rest.size() < bestRest.size() ||
        (rest.size() == bestRest.size() && right == 0 &&
         !masks.band.isCausal())) {
      bestRest = rest;
      masks.band = e.types.getAttr<attn::BandAttr>(alignment, left, right);
    }
  }
  masks.conditions = bestRest;
}

bool Matcher::keepsKeyInEveryRow(const Masks &masks) {
  if (!masks.band)
    return masks.conditions.size() == 1 &&
           tables.holdsInEveryRow(e, masks.conditions[0], key);
  Polynomial surplus = getExtent(key) - getExtent(query);
  std::optional<int64_t> reach =
      masks.band.isBottomRight() ? masks.band.getRight() : masks.band.getLeft();
  return masks.conditions.empty() &&
         (!reach || (surplus + *reach).isNonNegative());
}

/// Whether an expression may hold another fill, as a bias that is an input may.
bool Matcher::mayBeHuge(Expr element) {
  if (!isa<FloatType>(element->type))
    return false;
  bool isHuge = false;
  e.rewrite(element, [&](Expr part) -> Expr {
    if (part->type.isInteger(1) || part->identity == score->identity ||
        part->is(Function::Tanh) || part->kind == Element::Kind::Index)
      return part;
    if (part->operands.empty())
      isHuge |=
          (part->getConstant()
               ? std::abs(part->constant)
               : tables.getBound(part).value_or(INFINITY)) > kLargestOrdinary;
    // A factor cannot make a fill of the score.
    if (part->is(Function::Mul) || part->is(Function::Div))
      if (Elements::contains(part->operands[0],
                             [&](Expr x) { return x == score; })) {
        isHuge |= mayBeHuge(part->operands[0]);
        return part;
      }
    return nullptr;
  });
  return isHuge;
}

LogicalResult Matcher::matchMasks(Expr whole) {
  Symbols variables = e.space.getDigits(batches);
  variables.append(e.space.getDigits({query, key}));
  score = e.getOpaque(e.types.getF32Type(), variables);
  Expr scaled = operands[1].factors.applyTo(e, score);
  scaled = e.cast(operands[0].factors.applyTo(e, scaled), scores->type);
  whole = tables.expand(e, e.rewrite(whole, [&](Expr part) {
    return part->identity == scores->identity ? scaled : nullptr;
  }));

  // Zeroing the probabilities of masked keys matters only in a row without
  // any other, and there it does what minus infinity does.
  for (Expr guard : keyGuards) {
    Expr keep = tables.expand(e, guard);
    Expr fill = e.getConstant(whole->type, -INFINITY);
    for (Expr term :
         extractMasks(e.apply(Function::Select,
                              {keep, score, e.cast(fill, score->type)}),
                      -INFINITY)
             .conditions)
      if (getFill(assume(whole, term, false)) > kLargestFill)
        return refuse(guard->source,
                      "probabilities are zeroed after the softmax that were "
                      "not masked before it",
                      "apply the mask to the scores");
    whole = e.apply(Function::Select, {keep, whole, fill});
  }

  // In a row that is masked throughout, a finite fill is an ordinary logit. So
  // it can become a mask only if there is no such row.
  Masks masks = extractMasks(whole, kLargestFill);
  masks.logit = e.rewrite(masks.logit, [&](Expr part) {
    Expr inner = skipClamps(part, kLargestFill, INFINITY);
    return part->is(Function::Max) && inner != part && !mayBeHuge(inner)
               ? e.cast(inner, part->type)
               : nullptr;
  });
  extractBand(masks);
  if (masks.hasFiniteFill &&
      (!keepsKeyInEveryRow(masks) || mayBeHuge(masks.logit))) {
    masks = extractMasks(whole, -INFINITY);
    extractBand(masks);
    result.hasFiniteMask = true;
  }
  result.band = masks.band;
  logit = masks.logit;
  for (Expr condition : masks.conditions)
    mask = mask ? e.apply(Function::And, {mask, condition}) : condition;
  return success();
}
