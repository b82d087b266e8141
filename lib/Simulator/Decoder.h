//===- Decoder.h - From a statement to what it does -------------*- C++ -*-===//
//
// Each instruction has one function under Instructions/. It takes the modifiers
// and operands that it understands from a Decoder, and defines a closure that
// executes them. Anything left over is an error, so nothing is ignored by
// accident.
//
//===----------------------------------------------------------------------===//

#ifndef FP8ATTN_LIB_SIMULATOR_DECODER_H
#define FP8ATTN_LIB_SIMULATOR_DECODER_H

#include "Address.h"
#include "FloatFormat.h"
#include "Parser.h"
#include "Warp.h"

#include "llvm/ADT/ArrayRef.h"
#include "llvm/ADT/StringMap.h"

#include <map>
#include <tuple>

namespace fp8attn::sim {

struct Type {
  enum Kind { Bits, Unsigned, Signed, Float, Pred };

  Kind kind = Bits;
  /// Of one element.
  unsigned bits = 32;
  /// 2 for packed types.
  unsigned count = 1;
  /// Set for floating-point types other than f64.
  const FloatFormat *format = nullptr;

  static std::optional<Type> parse(llvm::StringRef name);
  unsigned getBytes() const { return bits * count / 8; }
  bool isWide() const { return bits == 64; }

  /// Extends the low bits of `value`, by their sign if the type has one.
  uint64_t extend(uint64_t value) const {
    unsigned unused = 64 - bits * count;
    return kind == Signed ? int64_t(value << unused) >> unused
                          : value << unused >> unused;
  }

  /// The floating-point element in the low bits of `value`.
  double decodeFloat(uint64_t value, bool ftz) const {
    if (!format)
      return llvm::bit_cast<double>(value);
    uint32_t code = ftz ? format->flush(value) : value;
    return format == &kF32 ? llvm::bit_cast<float>(code) : format->decode(code);
  }
};

/// The slot of each value, narrow or wide, that a kernel has needed so far.
using ConstantPool = std::map<std::pair<uint64_t, bool>, Register>;

/// After an error the accessors return placeholders, so that callers need not
/// check.
class Decoder {
public:
  Decoder(const Statement &statement, Kernel &kernel, ConstantPool &constants)
      : statement(statement), kernel(kernel), constants(constants) {}

  /// Appends the instruction to the kernel.
  runtime::Status decode();
  void fail(const llvm::Twine &message);
  void requireTarget(Target target);

  // Modifiers, without their dots.

  bool has(llvm::StringRef modifier) const;
  bool take(llvm::StringRef modifier);
  /// Takes all that are present, and returns whether any was.
  bool takeAny(llvm::ArrayRef<llvm::StringRef> candidates);
  /// Takes the first modifier that starts with `prefix`, and returns its rest.
  std::optional<llvm::StringRef> takePrefixed(llvm::StringRef prefix);
  void require(llvm::StringRef modifier);
  template <typename T>
  std::optional<T>
  takeOneOf(std::initializer_list<std::pair<llvm::StringRef, T>> choices) {
    for (const auto &[modifier, value] : choices)
      if (take(modifier))
        return value;
    return std::nullopt;
  }
  template <typename T>
  T requireOneOf(std::initializer_list<std::pair<llvm::StringRef, T>> choices) {
    std::optional<T> choice = takeOneOf(choices);
    if (!choice)
      fail("a modifier such as '." + choices.begin()->first + "' is missing");
    return choice.value_or(choices.begin()->second);
  }
  Type peekType();
  Type takeType();
  Space takeSpace();
  std::optional<Rounding> takeRounding();

  // Operands.

  size_t getOperandsLeft() const { return statement.operands.size() - taken; }
  bool hasOperand() const { return getOperandsLeft() != 0; }
  const Operand &next();
  /// The elements of the next operand, or the operand itself if it has none.
  llvm::ArrayRef<Operand> nextList();
  llvm::ArrayRef<Operand> nextList(size_t size);

  Register source(const Operand &operand, bool wide = false);
  Register result(const Operand &operand, bool wide = false);
  /// For loads, stores and conversions, whose registers may exceed the type.
  Register sourceAtLeast(const Operand &operand, Type type);
  Register resultAtLeast(const Operand &operand, Type type);
  Predicate predicate(const Operand &operand);
  Address address(const Operand &operand, Space space);
  uint64_t immediate(const Operand &operand);
  uint32_t label(const Operand &operand);
  Register constant(uint64_t value, bool wide = false);
  /// Takes `.L2::cache_hint` with its operand, and other hints to the caches.
  void skipCacheHints();

  // Behaviour.

  /// Makes the lanes in `members`, by default all, meet here first.
  void converge(Register members) { instruction.members = members; }
  void converge() { converge(constant(kAllLanes)); }
  void markAsMove() { instruction.renames = true; }

  void define(std::function<Step(Warp &, Mask)> execute) {
    instruction.execute = std::move(execute);
  }
  /// For instructions that change only timing.
  void defineAsNothing();
  /// Runs the defined behaviour with the host rounding in the given direction.
  void setHostRounding(Rounding rounding);

  /// Defines `d, a, b...` as `d = compute(a, b...)` in each lane. `compute`
  /// also runs for inactive lanes, so it must accept any values.
  template <typename Result, typename... Sources, typename Compute>
  void map(Compute compute) {
    Register to = result(next(), sizeof(Result) == 8);
    std::array from{source(next(), sizeof(Sources) == 8)...};
    define([=](Warp &warp, Mask active) {
      const Register *operand = from.data();
      std::tuple<Lanes<Sources>...> inputs{warp.read<Sources>(*operand++)...};
      Lanes<Result> results;
      std::apply(
          [&](const Lanes<Sources> &...input) {
#pragma clang loop unroll(disable)
            for (unsigned lane = 0; lane < kWarpSize; ++lane)
              results[lane] = compute(input[lane]...);
          },
          inputs);
      warp.write(to, results, active);
      return Step::Done;
    });
  }

private:
  const Statement &statement;
  Kernel &kernel;
  ConstantPool &constants;
  llvm::SmallVector<llvm::StringRef, 8> modifiers;
  size_t taken = 0;
  Instruction instruction;
  std::string error;
};

/// Decoding functions by opcode, which may span several dotted words; the
/// longest match wins.
struct InstructionSet {
  using Table = llvm::StringMap<void (*)(Decoder &)>;
  Table general;
  /// Searched first when the last modifier is a floating-point type.
  Table floating;
};

void addBarrierInstructions(InstructionSet &set);
void addCollectiveInstructions(InstructionSet &set);
void addCompareInstructions(InstructionSet &set);
void addControlInstructions(InstructionSet &set);
void addConvertInstructions(InstructionSet &set);
void addCopyInstructions(InstructionSet &set);
void addFloatInstructions(InstructionSet &set);
void addIntegerInstructions(InstructionSet &set);
void addMemoryInstructions(InstructionSet &set);
void addTcgen05Instructions(InstructionSet &set);
void addTcgen05MmaInstructions(InstructionSet &set);
void addWgmmaInstructions(InstructionSet &set);

} // namespace fp8attn::sim

#endif // FP8ATTN_LIB_SIMULATOR_DECODER_H
