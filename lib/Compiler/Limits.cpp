//===- Limits.cpp - What is too large to parse or to compile --------------===//

#include "Limits.h"

#include "fp8attn/Dialect/Attn/IR/Attn.h"
#include "fp8attn/Runtime/Artifact.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/StringMap.h"

using namespace mlir;
using namespace fp8attn;

constexpr size_t kMaxNesting = 128;
constexpr size_t kMaxWordLength = 4096;
constexpr size_t kMaxAffineLength = 4096;
constexpr size_t kMaxAliasWeight = 4096;

constexpr size_t kMaxOps = 4096;
constexpr size_t kMaxAttentions = 32;
constexpr size_t kMaxScoreOps = 256;

//===----------------------------------------------------------------------===//
// Text
//===----------------------------------------------------------------------===//

/// Takes a string, a comment, a word, an arrow or one other character.
static StringRef takeToken(StringRef &text) {
  auto isInWord = [](char c) {
    return llvm::isAlnum(c) || StringRef("_$.#!").contains(c);
  };
  size_t length = 1;
  if (text.starts_with("\"")) {
    while (length < text.size() && text[length] != '"')
      length += 1 + (text[length] == '\\');
    ++length;
  } else if (text.starts_with("//")) {
    length = text.find_first_of("\r\n");
  } else if (text.starts_with("->")) {
    length = 2;
  } else if (isInWord(text.front())) {
    length = text.find_if_not(isInWord);
  }
  StringRef token = text.take_front(length);
  text = text.drop_front(token.size());
  return token;
}

namespace {

/// Follows the open brackets. In an affine set, `<` and `>` also compare.
class Brackets {
public:
  void visit(char c) {
    size_t closer = StringRef(")]}>").find(c);
    if (StringRef("([{<").contains(c)) {
      open.push_back(c);
    } else if (closer != StringRef::npos) {
      while (c != '>' && open.ends_with("<"))
        open.pop_back();
      if (open.ends_with(StringRef("([{<").substr(closer, 1)))
        open.pop_back();
    }
  }
  size_t getDepth() const { return open.size(); }

private:
  SmallString<kMaxNesting> open;
};

/// An alias weighs as much as its own nesting and the aliases that it uses,
/// which bounds both the depth and the size of what it stands for.
class Aliases {
public:
  /// Gives the weight so far of the definition that `token` is part of.
  size_t visit(StringRef token, StringRef rest, size_t depth) {
    bool isAlias = token.starts_with("#") || token.starts_with("!");
    if (depth == 0 && isAlias && rest.ltrim().starts_with("=")) {
      name = token;
      nesting = used = 0;
    } else if (depth == 0 && token == "\n") {
      name = "";
    } else if (isAlias) {
      used += weights.lookup(token);
    }
    nesting = std::max(nesting, depth);
    return name.empty() ? 0 : weights[name] = nesting + used;
  }

private:
  llvm::StringMap<size_t> weights;
  StringRef name;
  size_t nesting = 0, used = 0;
};

} // namespace

/// Whether `text` starts with `= [1, 2, ...]`.
static bool assignsIntegers(StringRef text) {
  auto take = [&](StringRef sign) {
    return (text = text.ltrim()).consume_front(sign);
  };
  if (!take("=") || !take("["))
    return false;
  if (take("]"))
    return true;
  for (int64_t value; !(text = text.ltrim()).consumeInteger(10, value);)
    if (!take(","))
      return take("]");
  return false;
}

LogicalResult fp8attn::checkTextLimits(StringRef text, Location location) {
  StringRef rest = text, previous;
  auto refuse = [&] {
    return emitError(location, "line ")
           << text.drop_back(rest.size()).count('\n') + 1 << ": ";
  };
  Brackets brackets;
  Aliases aliases;
  // The parser recurses at each operator of an affine expression.
  const char *affineStart = nullptr;
  size_t affineDepth = 0;
  while (!rest.empty()) {
    StringRef token = takeToken(rest);
    if (token.size() > kMaxWordLength && !StringRef("\"/").contains(token[0]))
      return refuse() << "a name, number or shape has more than "
                      << kMaxWordLength << " characters";
    brackets.visit(token.front());
    size_t depth = brackets.getDepth();
    if (depth > kMaxNesting)
      return refuse() << "brackets are nested more than " << kMaxNesting
                      << " deep";
    if (aliases.visit(token, rest, depth) > kMaxAliasWeight)
      return refuse() << "an alias expands to more than " << kMaxAliasWeight
                      << " nested parts";

    // The parsers of linalg's transpose, broadcast and reduce crash otherwise.
    if (previous == ")" && (token == "permutation" || token == "dimensions") &&
        !assignsIntegers(rest))
      return refuse() << "expected a list of integers after '" << token << "'";
    if (!llvm::isSpace(token.front()) && !token.starts_with("//"))
      previous = token;

    if (token == "affine_map" || token == "affine_set") {
      affineStart = token.begin();
      affineDepth = depth;
    } else if (depth <= affineDepth && !llvm::isSpace(token.front())) {
      affineStart = nullptr;
    }
    if (affineStart && size_t(token.end() - affineStart) > kMaxAffineLength)
      return refuse() << "an affine map or set has more than "
                      << kMaxAffineLength << " characters";
  }
  return success();
}

//===----------------------------------------------------------------------===//
// Programs
//===----------------------------------------------------------------------===//

LogicalResult fp8attn::checkProgramLimits(ModuleOp program) {
  bool fits = true;
  auto limit = [&](Operation *where, size_t count, StringRef what,
                   size_t most) {
    if (count > most && std::exchange(fits, false))
      emitError(where->getLoc(), "there are ")
          << count << " " << what << "; the limit is " << most;
  };
  for (auto function : program.getOps<func::FuncOp>())
    limit(function, function.getNumArguments() + function.getNumResults(),
          "arguments and results", artifact::kMaxTensors);
  size_t ops = 0, attentions = 0;
  program.walk([&](Operation *op) {
    ++ops;
    if (!isa<attn::AttentionOpInterface>(op))
      return;
    ++attentions;
    for (Region &score : op->getRegions())
      limit(op, llvm::range_size(score.getOps()), "ops in this score region",
            kMaxScoreOps);
  });
  limit(program, attentions, "attentions in this program", kMaxAttentions);
  limit(program, ops, "ops in this program", kMaxOps);
  return success(fits);
}
