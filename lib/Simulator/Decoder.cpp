//===- Decoder.cpp - From a statement to what it does ---------------------===//

#include "Decoder.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/StringSwitch.h"
#include "llvm/Support/SaveAndRestore.h"

#include <cfenv>

using namespace fp8attn;
using namespace fp8attn::sim;
using llvm::ArrayRef;
using llvm::StringRef;
using llvm::Twine;

static const InstructionSet &getInstructionSet() {
  static const InstructionSet instructions = [] {
    InstructionSet set;
    addBarrierInstructions(set);
    addCollectiveInstructions(set);
    addCompareInstructions(set);
    addControlInstructions(set);
    addConvertInstructions(set);
    addCopyInstructions(set);
    addFloatInstructions(set);
    addIntegerInstructions(set);
    addMemoryInstructions(set);
    addTcgen05Instructions(set);
    addTcgen05MmaInstructions(set);
    addWgmmaInstructions(set);
    return set;
  }();
  return instructions;
}

std::optional<Type> Type::parse(StringRef name) {
  if (name == "pred")
    return Type{Pred};
  if (name == "f64")
    return Type{Float, 64};
  unsigned count = name.consume_back("x2") ? 2 : 1;
  const auto *format = llvm::StringSwitch<const FloatFormat *>(name)
                           .Case("f32", &kF32)
                           .Case("f16", &kF16)
                           .Case("bf16", &kBF16)
                           .Case("e4m3", &kE4M3)
                           .Case("e5m2", &kE5M2)
                           .Default(nullptr);
  if (format && format->bits * count <= 32)
    return Type{Float, format->bits, count, format};

  size_t kind = StringRef("bus").find(name.take_front());
  unsigned bits = 0;
  if (kind == StringRef::npos || name.substr(1).getAsInteger(10, bits) ||
      !llvm::is_contained({8U, 16U, 32U, 64U}, bits) ||
      (count == 2 && bits != 16))
    return std::nullopt;
  return Type{Kind(kind), bits, count};
}

runtime::Status Decoder::decode() {
  const InstructionSet &set = getInstructionSet();
  std::optional<Type> last = Type::parse(statement.opcode.rsplit('.').second);
  bool floating = (last && last->kind == Type::Float) ||
                  statement.opcode.ends_with(".f32x2");

  void (*decodeRest)(Decoder &) = nullptr;
  for (StringRef name = statement.opcode;;) {
    decodeRest = floating ? set.floating.lookup(name) : nullptr;
    if (decodeRest || (decodeRest = set.general.lookup(name)))
      break;
    if (!name.contains('.'))
      return runtime::Status::failure(
          ("unknown instruction '" + statement.opcode + "'").str());
    auto [head, modifier] = name.rsplit('.');
    modifiers.insert(modifiers.begin(), modifier);
    name = head;
  }

  instruction.line = statement.line;
  instruction.text = statement.text;
  if (statement.guard)
    instruction.guard = predicate(*statement.guard);
  if (statement.opcode.starts_with("wgmma."))
    requireTarget(Target::Sm90a);
  else if (statement.opcode.starts_with("tcgen05."))
    requireTarget(Target::Sm100a);
  decodeRest(*this);
  if (!modifiers.empty())
    fail("unsupported modifier '." + modifiers.front() + "'");
  if (hasOperand())
    fail("too many operands");
  if (!error.empty())
    return runtime::Status::failure(error);
  kernel.instructions.push_back(std::move(instruction));
  return runtime::Status::success();
}

void Decoder::fail(const Twine &message) {
  if (error.empty())
    error = ("'" + statement.opcode + "': " + message).str();
}

void Decoder::requireTarget(Target target) {
  if (kernel.target != target)
    fail("this needs " + getName(target) + ", but the device is " +
         getName(kernel.target));
}

bool Decoder::has(StringRef modifier) const {
  return llvm::is_contained(modifiers, modifier);
}

bool Decoder::take(StringRef modifier) {
  auto *found = llvm::find(modifiers, modifier);
  if (found == modifiers.end())
    return false;
  modifiers.erase(found);
  return true;
}

bool Decoder::takeAny(ArrayRef<StringRef> candidates) {
  return llvm::count_if(candidates,
                        [&](StringRef modifier) { return take(modifier); });
}

std::optional<StringRef> Decoder::takePrefixed(StringRef prefix) {
  for (StringRef modifier : modifiers)
    if (modifier.starts_with(prefix) && take(modifier))
      return modifier.drop_front(prefix.size());
  return std::nullopt;
}

void Decoder::require(StringRef modifier) {
  if (!take(modifier))
    fail("only the form with '." + modifier + "' is supported");
}

Type Decoder::peekType() {
  llvm::SaveAndRestore untouched(modifiers);
  return takeType();
}

Type Decoder::takeType() {
  for (StringRef modifier : modifiers)
    if (std::optional<Type> type = Type::parse(modifier);
        type && take(modifier))
      return *type;
  fail("a type is missing or unsupported");
  return {};
}

Space Decoder::takeSpace() {
  // Without clusters, the cluster's shared memory is the block's.
  return takeOneOf<Space>({{"global", Space::Global},
                           {"shared", Space::Shared},
                           {"shared::cta", Space::Shared},
                           {"shared::cluster", Space::Shared},
                           {"local", Space::Local},
                           {"param", Space::Param},
                           {"param::entry", Space::Param}})
      .value_or(Space::Generic);
}

std::optional<Rounding> Decoder::takeRounding() {
  return takeOneOf<Rounding>({{"rn", Rounding::Nearest},
                              {"rz", Rounding::Zero},
                              {"rm", Rounding::Down},
                              {"rp", Rounding::Up}});
}

const Operand &Decoder::next() {
  static const Operand missing;
  if (hasOperand())
    return statement.operands[taken++];
  fail("too few operands");
  return missing;
}

ArrayRef<Operand> Decoder::nextList() {
  const Operand &operand = next();
  if (operand.kind == Operand::List)
    return operand.elements;
  return operand;
}

ArrayRef<Operand> Decoder::nextList(size_t size) {
  ArrayRef<Operand> list = nextList();
  if (list.size() != size)
    fail("expected a list of " + Twine(size) + " operands, found " +
         Twine(list.size()));
  return list;
}

Register Decoder::constant(uint64_t value, bool wide) {
  auto [entry, added] = constants.try_emplace({value, wide});
  if (added) {
    entry->second = kernel.addRegister(wide);
    kernel.constants.emplace_back(entry->second.slot, value);
    if (wide)
      kernel.constants.emplace_back(entry->second.slot + 1, value >> 32);
  }
  return entry->second;
}

Register Decoder::source(const Operand &operand, bool wide) {
  if (operand.kind == Operand::Real && !wide)
    return constant(kF32.encode(llvm::bit_cast<double>(operand.value)));
  if (operand.kind == Operand::Integer || operand.kind == Operand::Real)
    return constant(operand.value, wide);
  if (operand.kind != Operand::Reg || operand.reg.wide != wide ||
      operand.negated || operand.value)
    fail(Twine("expected a constant or a register of ") +
         (wide ? "64" : "at most 32") + " bits");
  instruction.readSlots.push_back(operand.reg.slot);
  return operand.reg;
}

Register Decoder::result(const Operand &operand, bool wide) {
  if (operand.kind == Operand::Sink)
    return kernel.addRegister(wide);
  if (operand.kind != Operand::Reg || operand.reg.wide != wide)
    fail(Twine("the result must be a register of ") +
         (wide ? "64" : "at most 32") + " bits");
  instruction.writtenSlots.push_back(operand.reg.slot);
  return operand.reg;
}

Register Decoder::sourceAtLeast(const Operand &operand, Type type) {
  return source(operand, type.isWide() || operand.reg.wide);
}

Register Decoder::resultAtLeast(const Operand &operand, Type type) {
  return result(operand, type.isWide() || operand.reg.wide);
}

Predicate Decoder::predicate(const Operand &operand) {
  Operand plain = operand;
  plain.negated = false;
  return {source(plain), operand.negated};
}

Address Decoder::address(const Operand &operand, Space space) {
  if (operand.kind != Operand::Address) {
    fail("expected an address in brackets");
    return {};
  }
  const Operand &base = operand.elements.front();
  return {source(base, base.reg.wide), operand.value, space};
}

uint64_t Decoder::immediate(const Operand &operand) {
  if (operand.kind != Operand::Integer)
    fail("expected an integer constant");
  return operand.value;
}

uint32_t Decoder::label(const Operand &operand) {
  if (operand.kind != Operand::Label)
    fail("expected a label");
  return operand.value;
}

void Decoder::skipCacheHints() {
  if (take("L2::cache_hint"))
    source(next(), /*wide=*/true);
  takeAny({"ca", "cg", "cs", "lu", "cv", "wb", "wt", "nc"});
  while (takePrefixed("L1::") || takePrefixed("L2::"))
    continue;
}

void Decoder::defineAsNothing() {
  modifiers.clear();
  taken = statement.operands.size();
  define([](Warp &, Mask) { return Step::Done; });
}

void Decoder::setHostRounding(Rounding rounding) {
  if (rounding == Rounding::Nearest)
    return;
  int mode = rounding == Rounding::Zero   ? FE_TOWARDZERO
             : rounding == Rounding::Down ? FE_DOWNWARD
                                          : FE_UPWARD;
  define([mode, execute = std::move(instruction.execute)](Warp &warp,
                                                          Mask active) {
    std::fesetround(mode);
    Step step = execute(warp, active);
    std::fesetround(FE_TONEAREST);
    return step;
  });
}
