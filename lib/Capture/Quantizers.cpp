//===- Quantizers.cpp - From a product's operand to its data --------------===//

#include "Matcher.h"

#include <numbers>

using namespace mlir;
using namespace fp8attn;
using namespace fp8attn::capture;
using attn::Role;

/// A floor this low under an amax only guards against dividing by zero.
constexpr double kLargestAmaxFloor = 1e-3;

bool capture::isFP8(Type type) {
  return isa<Float8E4M3FNType, Float8E5M2Type>(type);
}

static std::string print(Type type) {
  std::string text;
  llvm::raw_string_ostream(text) << type;
  return text;
}

void Factors::multiply(Elements &e, Expr factor, bool isDivisor) {
  factor = skipWideCasts(factor);
  if (std::optional<double> x = factor->getConstant()) {
    constant *= isDivisor ? 1 / *x : *x;
  } else if (factor->is(Function::Mul) || factor->is(Function::Div)) {
    multiply(e, factor->operands[0], isDivisor);
    multiply(e, factor->operands[1], isDivisor != factor->is(Function::Div));
  } else if (auto *inverse = llvm::find_if(others,
                                           [&](auto other) {
                                             return other.second != isDivisor &&
                                                    e.areSame(other.first,
                                                              factor);
                                           });
             inverse != others.end()) {
    others.erase(inverse);
  } else {
    others.emplace_back(factor, isDivisor);
  }
}

Expr Factors::applyTo(Elements &e, Expr x) const {
  Type f32 = e.types.getF32Type();
  x = e.apply(Function::Mul, {e.cast(x, f32), e.getConstant(f32, constant)});
  for (auto [factor, isDivisor] : others)
    x = e.apply(isDivisor ? Function::Div : Function::Mul,
                {x, e.cast(factor, f32)});
  return x;
}

std::optional<Scaling> Scaling::match(Expr element,
                                      function_ref<bool(Expr, Expr)> isData) {
  bool isDivision = element->is(Function::Div);
  if (!isDivision && !element->is(Function::Mul))
    return std::nullopt;
  for (unsigned side : llvm::seq(isDivision ? 1 : 2)) {
    Expr data = element->operands[side], factor = element->operands[1 - side];
    if (isData(data, factor))
      return Scaling{data, factor, isDivision};
  }
  return std::nullopt;
}

Expr capture::skipClamps(Expr element, double low, double high) {
  element = skipWideCasts(element);
  if (element->is(Function::Max) || element->is(Function::Min))
    for (unsigned side : {0, 1})
      if (std::optional<double> x = element->operands[side]->getConstant();
          x && (element->is(Function::Max) ? *x <= low : *x >= high))
        return skipClamps(element->operands[1 - side], low, high);
  return element;
}

/// The first thing behind casts and factors that is neither.
static Expr findCore(Expr element) {
  element = skipWideCasts(element);
  if (element->is(Function::Mul) || element->is(Function::Div)) {
    auto isCodes = [](Expr x) {
      return x->is(Function::Cast) && isFP8(x->operands[0]->type);
    };
    Expr lhs = findCore(element->operands[0]);
    if (isCodes(lhs) || element->is(Function::Div) ||
        (lhs->kind == Element::Kind::Concat) ||
        element->operands[1]->getConstant())
      return lhs;
    return findCore(element->operands[1]);
  }
  return element;
}

/// A scale that was widened from E8M0 keeps that type; any other is f32.
static Expr skipWidening(Expr scale) {
  Expr inner = skipWideCasts(scale);
  return inner->is(Function::Cast) &&
                 isa<Float8E8M0FNUType>(inner->operands[0]->type)
             ? inner->operands[0]
             : scale;
}

static bool isWhole(Expr x) {
  x = skipWideCasts(x);
  if (x->getConstant())
    return x->constant == std::trunc(x->constant);
  if (x->is(Function::Cast))
    return isa<IntegerType>(x->operands[0]->type);
  return x->is(Function::Floor) ||
         (llvm::any_of(ArrayRef{Function::Add, Function::Max, Function::Min,
                                Function::Neg, Function::Sub},
                       [&](Function function) { return x->is(function); }) &&
          llvm::all_of(x->operands, isWhole));
}

/// Whether a scale is 2 to the power of a whole number, as that of MX is in a
/// graph that lacks the type E8M0.
static bool isPowerOfTwo(Expr scale) {
  scale = skipWideCasts(scale);
  return scale->is(Function::Exp) && scale->operands[0]->is(Function::Mul) &&
         Scaling::match(scale->operands[0], [](Expr x, Expr factor) {
           return factor->getConstant() ==
                      roundTo(factor->type, std::numbers::ln2) &&
                  isWhole(x);
         });
}

/// `codes = round(clamp(data / divisor))`. Without a clamp the graph gives NaN
/// where `attn.quantize` saturates.
void Matcher::matchRounding(Expr codes, Quantized &operand) {
  operand.data = codes;
  if (!codes->is(Function::Cast) || !isWideFloat(codes->operands[0]->type))
    return;
  double largest = attn::getLargestFinite(codes->type);
  Expr data = skipClamps(codes->operands[0], -largest, largest);
  auto isFiner = [&](Expr x, Expr factor) {
    Symbols fine = e.getVariables(x), coarse = e.getVariables(factor);
    llvm::erase_if(coarse, [&](Symbol v) { return e.space.getDivision(v); });
    return coarse.size() < fine.size() &&
           std::includes(fine.begin(), fine.end(), coarse.begin(),
                         coarse.end());
  };
  Type f32 = e.types.getF32Type();
  Expr divisor = e.getConstant(f32, 1);
  // A product that is rounded to 16 bits before the division gives other codes.
  for (bool isFirst = true;; isFirst = false) {
    std::optional<Scaling> scaling = Scaling::match(data, isFiner);
    if (!scaling || !scaling->factor->isComputable ||
        (!isFirst && !(data->type.isF32() && scaling->factor->getConstant())))
      break;
    divisor = e.apply(scaling->isDivision ? Function::Mul : Function::Div,
                      {divisor, e.cast(scaling->factor, f32)});
    data = scaling->data;
  }
  // Widening changes no value.
  while (isWideCast(data) &&
         data->type.getIntOrFloatBitWidth() >
             data->operands[0]->type.getIntOrFloatBitWidth())
    data = data->operands[0];
  if (data->isComputable)
    operand.data = data, operand.divisor = divisor;
}

/// Pieces that were dequantized with one scale give their codes back when the
/// whole is quantized with it.
bool Matcher::matchDequantizedPieces(Expr concat, Role role,
                                     Quantized &operand) {
  SmallVector<Quantized> pieces;
  for (int64_t n : llvm::seq(*concat->extents[0].getConstant()))
    pieces.push_back(matchQuantizer(concat->getPart(Polynomial(n)), role));
  if (llvm::none_of(pieces, [](const Quantized &x) { return x.fp8Type; }))
    return false;
  const Quantized &first = pieces.front();
  if (llvm::any_of(pieces, [&](const Quantized &x) {
        return !x.fp8Type || x.fp8Type != first.fp8Type ||
               !e.areSame(x.scale, first.scale) ||
               e.dependsOn(x.scale, concat->index) || x.factors.constant != 1 ||
               !x.factors.others.empty();
      })) {
    operand.origin = {
        concat->source,
        ("the " + attn::stringifyRole(role) +
         " is joined from pieces that are not all dequantized with one scale")
            .str(),
        "give the pieces the same scale, or quantize after joining them"};
    return false;
  }
  operand.data = concat;
  operand.divisor = operand.scale = first.scale;
  operand.fp8Type = first.fp8Type;
  operand.origin = first.origin;
  return true;
}

static Refusal explainUnquantized(Expr data, Role role) {
  std::string name = ("the " + attn::stringifyRole(role)).str();
  Expr narrow = nullptr;
  auto isNarrow = [](Type type) {
    return type.isIntOrFloat() && !type.isInteger(1) &&
           type.getIntOrFloatBitWidth() <= 8 && !isa<Float8E8M0FNUType>(type);
  };
  Elements::walk(data, [&](Expr part) {
    if (isNarrow(part->type) && !part->getConstant() &&
        (!narrow || narrow->variables.size() <= part->variables.size()))
      narrow = part;
  });
  if (!narrow)
    return {data->source, name + " is not quantized to FP8", ""};
  if (!isFP8(narrow->type))
    return {narrow->source,
            name + " is quantized to " + print(narrow->type) + ", not to FP8",
            "quantize it to E4M3 or E5M2, without a zero point"};
  return {data->source,
          "this op changes " + name + " after it has been dequantized",
          "move the quantizer after this op"};
}

Quantized Matcher::matchQuantizer(Expr element, Role role) {
  Quantized operand;
  Expr core = findCore(element);
  bool hasCodes = core->is(Function::Cast) && isFP8(core->operands[0]->type);
  if (hasCodes) {
    operand.fp8Type = core->operands[0]->type;
    matchRounding(core->operands[0], operand);
  } else if (core->kind == Element::Kind::Concat) {
    matchDequantizedPieces(core, role, operand);
  }

  SmallVector<Scaling> scalings;
  Expr data = skipWideCasts(element);
  Value dequantizer = core->source;
  while (auto scaling = Scaling::match(data, [&](Expr x, Expr factor) {
           return operand.fp8Type ? findCore(x) == core
                                  : factor->getConstant().has_value();
         })) {
    dequantizer = data->source;
    scalings.push_back(*scaling);
    data = skipWideCasts(scaling->data);
  }
  if (!operand.fp8Type) {
    operand.data = data;
    if (!operand.origin.blocker)
      operand.origin = explainUnquantized(data, role);
  } else if (hasCodes) {
    operand.origin = {dequantizer};
    operand.scale = e.getConstant(e.types.getF32Type(), 1);
  }

  // The innermost factor is the scale. So is one that varies along the sum.
  const Polynomial &summed = role == Role::Value ? key : channel;
  for (auto [n, scaling] : llvm::enumerate(llvm::reverse(scalings))) {
    bool isScale =
        (hasCodes && n == 0 && scaling.factor->getConstant().value_or(1) > 0) ||
        e.dependsOn(scaling.factor, summed);
    if (isScale)
      operand.scale =
          e.apply(scaling.isDivision ? Function::Div : Function::Mul,
                  {operand.scale, e.cast(scaling.factor, operand.scale->type)});
    else
      operand.factors.multiply(e, scaling.factor, scaling.isDivision);
  }
  if (hasCodes)
    operand.rounding = matchComputedScale(operand);
  return operand;
}

FailureOr<Scale> Matcher::buildScale(Expr scale, Role role, bool needsStep) {
  Layout layout = getLayout(role);
  Symbols unplaced = e.getVariables(scale);
  SmallVector<int64_t> blocks;
  for (auto [axis, digits] : llvm::enumerate(layout)) {
    auto *quotient = llvm::find_if(unplaced, [&](Symbol variable) {
      auto division = e.space.getDivision(variable);
      auto number =
          division ? e.space.getNumber(division->first) : std::nullopt;
      return number && number->digits == digits && number->offset == 0;
    });
    ArrayRef<Symbol> major = digits;
    while (!major.empty() && !llvm::is_contained(unplaced, major.back()))
      major = major.drop_back();
    std::optional<int64_t> minor =
        e.space.getExtent(ArrayRef(digits).drop_front(major.size()))
            .getConstant();
    if (major.empty() && quotient != unplaced.end()) {
      blocks.push_back(e.space.getDivision(*quotient)->second);
      digits = {*quotient};
    } else if (major.empty()) {
      blocks.push_back(attn::BlocksAttr::kWhole);
    } else if (axis >= attn::Sequence && minor) {
      blocks.push_back(*minor);
      digits.truncate(major.size());
    } else {
      blocks.push_back(1);
    }
    llvm::erase_if(unplaced, [&](Symbol variable) {
      return llvm::is_contained(digits, variable);
    });
  }
  if (!unplaced.empty() || !scale->isComputable)
    return refuse(scale->source,
                  "the " + attn::stringifyRole(role) +
                      "'s scales do not belong to even blocks of its axes",
                  "quantize per tensor, head or token, or in blocks that start "
                  "with each head and sequence");
  if (isa<Float8E8M0FNUType>(scale->type) &&
      llvm::is_contained(blocks, attn::kMXBlock))
    llvm::replace(blocks, attn::BlocksAttr::kWhole, int64_t(1));

  auto attribute = e.types.getAttr<attn::BlocksAttr>(blocks);
  Layout blocked;
  for (unsigned axis : attribute.getBlockedAxes())
    blocked.push_back(layout[axis]);
  return Scale{needsStep ? steps.buildFull(scale, blocked) : nullptr,
               attribute};
}

/// Whether `amax` is the largest magnitude among the elements of `data` that
/// share it.
bool Matcher::isAmaxOfBlock(Expr amax, Expr data) {
  auto isMagnitude = [&](Expr part) {
    part = skipClamps(part, kLargestAmaxFloor, INFINITY);
    return part->is(Function::Abs) ? skipWideCasts(part->operands[0]) : nullptr;
  };
  data = skipWideCasts(data);
  Symbols shared = e.getVariables(amax);
  for (Symbol variable : shared)
    if (auto division = e.space.getDivision(variable)) {
      auto [dividend, block] = *division;
      if (!amax->reduces(Function::Max) ||
          amax->extents != Polynomials{block} ||
          shared.size() != e.getVariables(data).size())
        return false;
      Expr x = isMagnitude(
          amax->getPart(dividend - Polynomial::get(variable) * block));
      return x && e.areSame(x, data);
    }

  Expr part = amax;
  while (part->reduces(Function::Max))
    part = skipClamps(part->getPart(e.space.addVariables(part->extents)),
                      kLargestAmaxFloor, INFINITY);
  part = part == amax ? nullptr : isMagnitude(part);
  if (!part || !part->access || !data->access ||
      part->getInnermost()->tensor != data->getInnermost()->tensor)
    return false;

  // Both must cover the same addresses: the same runs, from the same start.
  shared = e.getVariables(amax);
  auto describe = [&](const Access &access) {
    Polynomial start = e.space.resolve(
        IndexSpace::linearize(access.indices, e.sizes.getShape(access.tensor)));
    std::map<Polynomial, Polynomial> ends;
    for (Symbol digit : e.space.getVariables(start)) {
      if (llvm::is_contained(shared, digit))
        continue;
      Polynomial stride = start.getCoefficient(digit);
      start = start - stride * Polynomial::get(digit);
      ends[stride] = stride * e.space.getExtent(digit);
    }
    for (auto &[stride, end] : ends)
      for (auto next = ends.find(end); next != ends.end();
           next = ends.find(end))
        end = ends.extract(next).mapped();
    return std::pair(start, ends);
  };
  return describe(*part->getInnermost()) == describe(*data->getInnermost());
}

std::optional<attn::Rounding>
Matcher::matchComputedScale(const Quantized &operand) {
  Expr scale = skipWidening(operand.scale);
  if (!operand.divisor || !e.areSame(skipWidening(operand.divisor), scale))
    return std::nullopt;
  bool isMX =
      scale->is(Function::CastUp) && isa<Float8E8M0FNUType>(scale->type);
  std::optional<Scaling> scaling =
      Scaling::match(isMX ? scale->operands[0] : scale, [](Expr, Expr factor) {
        return factor->getConstant().has_value();
      });
  double largest = attn::getLargestFinite(operand.fp8Type);
  if (!scaling || !scaling->factor->type.isF32() ||
      scaling->factor->constant !=
          (scaling->isDivision ? largest : float(1 / largest)) ||
      !isAmaxOfBlock(skipClamps(scaling->data, kLargestAmaxFloor, INFINITY),
                     operand.data))
    return std::nullopt;
  return isMX ? attn::Rounding::Up : attn::Rounding::Exact;
}

LogicalResult Matcher::buildOperand(Role role) {
  const Quantized &found = operands[unsigned(role)];
  Operand &operand = result.operands[unsigned(role)];
  operand.source = found.source;
  operand.fp8Type = found.fp8Type;
  operand.origin = found.origin;
  operand.rounding = found.rounding;

  Expr data = found.data;
  if (!isFP8(data->type) && !data->type.isF16() && !data->type.isBF16())
    data = e.cast(data, e.types.getF32Type());
  Layout layout = getLayout(role);
  if (!data->isComputable ||
      !llvm::all_of(e.getVariables(data), [&](Symbol variable) {
        return llvm::any_of(layout, [&](const Symbols &axis) {
          return llvm::is_contained(axis, variable);
        });
      }))
    return refuse(data->source,
                  "the " + attn::stringifyRole(role) +
                      " is no strided view of a tensor of the graph",
                  "compute it as [batch, heads, sequence, channels], in any "
                  "order");
  operand.data = steps.buildFull(data, layout);
  if (!found.fp8Type)
    return success();

  Expr scale = skipWidening(found.scale);
  operand.scaleType = scale->type;
  FailureOr<Scale> built = buildScale(scale, role, !operand.rounding);
  attn::Axis summed = role == Role::Value ? attn::Sequence : attn::Channels;
  if (succeeded(built) && isPowerOfTwo(scale) &&
      built->blocks.getBlock(summed) == attn::kMXBlock) {
    operand.scaleType = e.types.getF8E8M0Type();
    built =
        buildScale(e.apply(Function::CastUp, scale, operand.scaleType), role,
                   /*needsStep=*/true);
  }
  if (failed(built))
    return failure();
  operand.scale = operand.divisor = *built;
  if (!found.divisor || e.areSame(skipWidening(found.divisor), scale))
    return success();
  built = buildScale(skipWidening(found.divisor), role, /*needsStep=*/true);
  operand.divisor = built.value_or(Scale());
  return built;
}
