//===- Softmax.cpp - From the probabilities to the logits -----------------===//

#include "Matcher.h"

using namespace mlir;
using namespace fp8attn;
using namespace fp8attn::capture;

/// A constant this small in a denominator only guards against dividing by zero.
constexpr double kLargestEpsilon = 1e-5;

bool Matcher::isProbability(Expr element) const {
  return Elements::contains(element, [&](Expr part) {
    return part->is(Function::Exp) && part->source == result.candidate.softmax;
  });
}

static bool testsFor(Expr condition, double value) {
  return condition->is(Function::Equal) &&
         llvm::any_of(condition->operands,
                      [&](Expr x) { return x->getConstant() == value; });
}

/// Whether `condition` holds just for the rows whose logits are all minus
/// infinity, as in PyTorch's safe softmax.
bool Matcher::isEmptyRowTest(Expr condition) {
  auto given = [&](Expr element, bool isMasked) {
    return e.rewrite(element, [&](Expr part) {
      return testsFor(part, -INFINITY) ? e.getBool(isMasked) : nullptr;
    });
  };
  // The condition for a row of two logits.
  auto forRow = [&](bool first, bool second) {
    return e.rewrite(condition, [&](Expr part) -> Expr {
      if (testsFor(part, -INFINITY) &&
          skipWideCasts(part->operands[0])->reduces(Function::Max))
        return e.getBool(first && second);
      if (part->kind != Element::Kind::Reduce || part->extents.size() != 1)
        return nullptr;
      Expr test = part->getPart(key);
      return e.apply(part->function, {given(test, first), given(test, second)});
    });
  };
  return forRow(true, true)->getConstant() == 1 &&
         forRow(true, false)->getConstant() == 0 &&
         forRow(false, false)->getConstant() == 0;
}

/// Returns the exponential. Factors, the denominator among them, go to
/// `outputFactors`, where those of a quantizer and its dequantizer cancel.
FailureOr<Expr> Matcher::skipRoundingAndGuards(Expr p) {
  double largest = INFINITY;
  bool expectsScale = false;
  while (!(p = skipClamps(p, 0, largest))->is(Function::Exp) ||
         p->source != result.candidate.softmax) {
    if (auto scaling =
            Scaling::match(p, [&](Expr x, Expr) { return isProbability(x); })) {
      outputFactors.multiply(e, scaling->factor, scaling->isDivision);
      if (std::optional<double> x = scaling->factor->getConstant();
          x && std::exchange(expectsScale, false))
        result.probabilityScale = scaling->isDivision ? *x : 1 / *x;
      p = scaling->data;
      largest = INFINITY;
    } else if (p->is(Function::Cast) && isFP8(p->type)) {
      result.probabilityType = p->type;
      largest = attn::getLargestFinite(p->type);
      expectsScale = true;
      p = p->operands[0];
    } else if (p->is(Function::Cast) && isFP8(p->operands[0]->type)) {
      p = p->operands[0];
    } else if (p->is(Function::Select) && (p->operands[1]->getConstant() ||
                                           p->operands[2]->getConstant())) {
      bool keepsIfTrue = p->operands[2]->getConstant().has_value();
      Expr condition = p->operands[0], kept = p->operands[keepsIfTrue ? 1 : 2];
      bool zeroes = p->operands[keepsIfTrue ? 2 : 1]->constant == 0;
      Expr keep = keepsIfTrue ? condition : e.apply(Function::Not, condition);
      Expr drop = e.apply(Function::Not, keep);
      bool testsNaN = keep->is(Function::Equal) && isProbability(keep) &&
                      e.areSame(keep->operands[0], keep->operands[1]);
      bool testsInfinity =
          isProbability(drop) &&
          e.rewrite(drop, [&](Expr x) {
             return (testsFor(x, INFINITY) || testsFor(x, -INFINITY)) &&
                            isProbability(x)
                        ? e.getBool(false)
                        : nullptr;
           })->getConstant() == 0;
      if (!testsInfinity && (!zeroes || (isProbability(keep) && !testsNaN)))
        break;
      if (!testsInfinity && !testsNaN && !isEmptyRowTest(drop))
        (e.dependsOn(keep, key) ? keyGuards : rowGuards).push_back(keep);
      p = kept;
    } else {
      break;
    }
  }
  if (p->is(Function::Exp) && p->source == result.candidate.softmax)
    return p;
  return refuse(p->source,
                "this op changes the probabilities between the softmax and "
                "their product with V",
                "there, use only views, casts, factors and an FP8 quantizer; "
                "export in evaluation mode, without dropout");
}

/// A softmax does not see the row maxima that are subtracted from its input.
Expr Matcher::skipShifts(Expr logit, SmallVectorImpl<Expr> &shifts) {
  Expr x = skipWideCasts(logit);
  if (!x->is(Function::Sub) && !x->is(Function::Neg))
    return logit;
  Expr shift = x->operands.back();
  if (e.dependsOn(shift, key) || !Elements::contains(shift, [](Expr part) {
        return part->reduces(Function::Max);
      }))
    return logit;
  shifts.push_back(skipWideCasts(shift));
  return x->is(Function::Neg) ? e.getConstant(x->type, 0)
                              : skipShifts(x->operands[0], shifts);
}

/// Returns the logit, and finds the sink: a term or a column more in the sum.
FailureOr<Expr> Matcher::matchDenominator(Expr exponential, Expr denominator) {
  SmallVector<Expr> shifts, terms, pending = {denominator};
  Expr logit = skipShifts(exponential->operands[0], shifts);
  auto refuseSum = [&] {
    return refuse(result.candidate.softmax,
                  "the softmax does not normalise over the keys, which the "
                  "product with V sums over",
                  "take the softmax over the key axis");
  };
  bool isSummed = false;
  while (!pending.empty()) {
    Expr term = skipWideCasts(pending.pop_back_val());
    if (term->is(Function::Add)) {
      pending.append(term->operands);
    } else if (!term->reduces(Function::Add)) {
      if (shifts.empty() ||
          std::abs(term->getConstant().value_or(1)) > kLargestEpsilon)
        terms.push_back(term);
    } else {
      Polynomial extent = Polynomial::getProduct(term->extents),
                 keys = getExtent(key);
      auto getTerm = [&](const Polynomial &index) -> Expr {
        auto indices = e.space.unreshape(index, extent, term->extents);
        return indices ? skipWideCasts(term->getPart(*indices)) : term;
      };
      if (std::exchange(isSummed, true) || e.dependsOn(term, key))
        return refuseSum();
      if (extent == keys + 1 && e.areSame(getTerm(key), exponential))
        terms.push_back(getTerm(keys));
      else if (extent == keys + 1 && e.areSame(getTerm(key + 1), exponential))
        terms.push_back(getTerm(0));
      else if (extent != keys || !e.areSame(getTerm(key), exponential))
        return refuseSum();
    }
  }
  if (terms.empty())
    return logit;

  SmallVector<Expr> sinkShifts;
  if (terms[0]->getConstant() > 0)
    sink = e.apply(Function::Log, terms[0]);
  else if (terms[0]->is(Function::Exp))
    sink = skipShifts(terms[0]->operands[0], sinkShifts);
  if (terms.size() > 1 || !sink || e.dependsOn(sink, key) ||
      !llvm::equal(shifts, sinkShifts,
                   [&](Expr a, Expr b) { return e.areSame(a, b); }))
    return refuse(terms[0]->source,
                  "the softmax's denominator has a term that is no sink",
                  "add at most exp(sink - maximum) to the sum");
  sink = tables.expand(e, sink);
  return logit;
}

FailureOr<Expr> Matcher::matchSoftmax(Expr probability) {
  FailureOr<Expr> exponential = skipRoundingAndGuards(probability);
  if (failed(exponential))
    return failure();

  auto *denominator = llvm::find_if(outputFactors.others, [&](auto factor) {
    return factor.second && Elements::contains(factor.first, [&](Expr part) {
             return part->reduces(Function::Add) &&
                    isProbability(
                        part->getPart(e.space.addVariables(part->extents)));
           });
  });
  if (denominator == outputFactors.others.end())
    return refuse(result.candidate.softmax,
                  "the exponentials are not divided by their sum",
                  "use a softmax");
  Expr sum = denominator->first;
  outputFactors.others.erase(denominator);
  FailureOr<Expr> logit = matchDenominator(*exponential, sum);
  if (failed(logit))
    return failure();

  for (auto [factor, isDivisor] : std::exchange(outputFactors.others, {})) {
    if (!e.dependsOn(factor, key)) {
      outputFactors.others.emplace_back(factor, isDivisor);
      continue;
    }
    Expr choice = tables.expand(e, factor);
    if (isDivisor || !choice->is(Function::Select) ||
        llvm::count_if(choice->operands, [](Expr x) {
          return x->getConstant() == 0 || x->getConstant() == 1;
        }) != 2)
      return refuse(factor->source,
                    "the probabilities are multiplied by a factor that differs "
                    "from key to key",
                    "add its logarithm to the scores instead, or remove it; "
                    "export in evaluation mode, without dropout");
    keyGuards.push_back(e.cast(choice, e.types.getI1Type()));
  }
  return logit;
}
