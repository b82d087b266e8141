//===- Parser.cpp - PTX text to kernels -----------------------------------===//

#include "Parser.h"

#include "Decoder.h"
#include "Lexer.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/StringMap.h"
#include "llvm/ADT/StringSwitch.h"
#include "llvm/Support/MathExtras.h"

using namespace fp8attn;
using namespace fp8attn::sim;
using llvm::StringRef;
using llvm::Twine;

static SpecialRegister findSpecialRegister(StringRef name) {
  using P = const ThreadPosition &;
  return llvm::StringSwitch<SpecialRegister>(name)
      .Case("%tid.x", [](P p) { return p.thread; })
      .Cases({"%tid.y", "%tid.z"}, [](P) { return 0U; })
      .Case("%ntid.x", [](P p) { return p.threads; })
      .Cases({"%ntid.y", "%ntid.z"}, [](P) { return 1U; })
      .Case("%ctaid.x", [](P p) { return p.block[0]; })
      .Case("%ctaid.y", [](P p) { return p.block[1]; })
      .Case("%ctaid.z", [](P p) { return p.block[2]; })
      .Case("%nctaid.x", [](P p) { return p.grid[0]; })
      .Case("%nctaid.y", [](P p) { return p.grid[1]; })
      .Case("%nctaid.z", [](P p) { return p.grid[2]; })
      .Case("%laneid", [](P p) { return p.thread % kWarpSize; })
      .Case("%warpid", [](P p) { return p.thread / kWarpSize; })
      .Case("%lanemask_lt",
            [](P p) { return (1U << p.thread % kWarpSize) - 1; })
      .Default(nullptr);
}

namespace {

/// The names declared between one pair of braces.
struct Scope {
  /// `.reg .b32 %r<count>`; each gets its slot when first used.
  struct RegisterFamily {
    uint64_t count;
    bool wide;
  };

  unsigned parent = 0;
  llvm::StringMap<Operand> names;
  llvm::StringMap<RegisterFamily> families;
};

struct Variable {
  StringRef name;
  uint64_t alignment = 1;
  /// Zero for `name[]`.
  uint64_t bytes = 0;

  /// Places the variable in a space of which `used` bytes are taken.
  uint32_t place(uint32_t &used) const {
    uint32_t address = llvm::alignTo(used, alignment);
    used = address + bytes;
    return address;
  }
};

/// After the first error the parser stops at the next loop that tests `more`.
class Parser {
public:
  Parser(StringRef ptx, Target target) : lexer(ptx), target(target) {}

  runtime::Status parseModule(std::vector<Kernel> &kernels);

private:
  bool more() const { return error.empty() && !lexer.peek().empty(); }
  void fail(unsigned line, const Twine &message);
  void fail(const Twine &message) { fail(lexer.getLine(), message); }
  void expect(StringRef token);

  uint64_t parseInteger();
  Operand parseLiteral();
  Operand parseOperand();
  Operand parseList(StringRef close);
  Variable parseVariable();
  void parseRegisters();
  void parseStatement();
  void parseBraces();
  void parseLaunchBounds();
  void parseKernel();

  void defineAddress(StringRef name, uint32_t address);
  void placeSharedVariables();
  void resolve(Operand &operand, unsigned from, unsigned line);

  Lexer lexer;
  Target target;
  std::string error;
  std::vector<Variable> moduleShared;

  // The kernel being parsed.
  Kernel kernel;
  std::vector<Variable> kernelShared;
  std::vector<Scope> scopes;
  unsigned scope = 0;
  /// Each with the scope that it stands in.
  std::vector<std::pair<Statement, unsigned>> statements;
};

} // namespace

void Parser::fail(unsigned line, const Twine &message) {
  if (error.empty())
    error = ("PTX line " + Twine(line) + ": " + message).str();
}

void Parser::expect(StringRef token) {
  if (!lexer.consume(token))
    fail("expected '" + token + "', found '" + lexer.peek() + "'");
}

uint64_t Parser::parseInteger() {
  bool negative = lexer.consume("-");
  uint64_t value = 0;
  if (lexer.peek().rtrim('U').getAsInteger(0, value))
    fail("expected an integer, found '" + lexer.peek() + "'");
  lexer.next();
  return negative ? -value : value;
}

Operand Parser::parseLiteral() {
  StringRef text = lexer.peek();
  Operand literal{Operand::Real};
  bool malformed = false;
  if (text.consume_front_insensitive("0f")) {
    literal.kind = Operand::Integer;
    malformed = text.getAsInteger(16, literal.value);
  } else if (text.consume_front_insensitive("0d")) {
    malformed = text.getAsInteger(16, literal.value);
  } else if (text.contains('.')) {
    double value = 0;
    malformed = text.getAsDouble(value);
    literal.value = llvm::bit_cast<uint64_t>(value);
  } else {
    return {.kind = Operand::Integer, .value = parseInteger()};
  }
  if (malformed)
    fail("malformed number '" + lexer.peek() + "'");
  lexer.next();
  return literal;
}

Operand Parser::parseList(StringRef close) {
  Operand list{Operand::List};
  do
    list.elements.push_back(parseOperand());
  while (more() && lexer.consume(","));
  expect(close);
  return list;
}

Operand Parser::parseOperand() {
  if (lexer.consume("{"))
    return parseList("}");
  if (lexer.consume("[")) {
    Operand address = parseList("]");
    address.kind = Operand::Address;
    address.value = std::exchange(address.elements[0].value, 0);
    return address;
  }
  StringRef token = lexer.peek();
  if (token.empty() || token == "-" || llvm::isDigit(token.front()))
    return parseLiteral();

  // A name is a label until `resolve` finds its declaration.
  Operand named{Operand::Label};
  named.negated = lexer.consume("!");
  named.name = lexer.next();
  if (named.name == "_")
    named = {Operand::Sink};
  if (lexer.consume("|"))
    return {.kind = Operand::List, .elements = {named, parseOperand()}};
  if (lexer.consume("+") || lexer.peek() == "-")
    named.value = parseInteger();
  return named;
}

Variable Parser::parseVariable() {
  Variable variable;
  bool pointer = false;
  while (more() && lexer.peek().starts_with(".")) {
    StringRef word = lexer.next().drop_front();
    if (word == "align") {
      // After `.ptr` it describes what is pointed at.
      uint64_t alignment = parseInteger();
      if (!pointer)
        variable.alignment = std::max(variable.alignment, alignment);
    } else if (std::optional<Type> type = Type::parse(word)) {
      variable.bytes = type->getBytes();
      variable.alignment = std::max(variable.alignment, variable.bytes);
    } else if (word == "ptr") {
      pointer = true;
    } else if (!pointer) {
      fail("unsupported attribute '." + word + "'");
    }
  }
  variable.name = lexer.next();
  if (lexer.consume("[")) {
    variable.bytes *= lexer.peek() == "]" ? 0 : parseInteger();
    expect("]");
  }
  constexpr uint64_t kLimit = 512 * 1024;
  if (variable.bytes > kLimit || variable.alignment > kLimit)
    fail("'" + variable.name + "' is too large");
  return variable;
}

void Parser::parseRegisters() {
  std::optional<Type> type = Type::parse(lexer.peek().substr(1));
  if (!type)
    return fail("unsupported register type '" + lexer.peek() + "'");
  lexer.next();
  bool wide = type->getBytes() == 8;
  do {
    StringRef name = lexer.next();
    if (lexer.consume("<")) {
      scopes[scope].families[name] = {parseInteger(), wide};
      expect(">");
    } else {
      scopes[scope].names[name] = {Operand::Reg, kernel.addRegister(wide)};
    }
  } while (lexer.consume(","));
  expect(";");
}

void Parser::parseStatement() {
  Statement statement{.line = lexer.getLine()};
  const char *start = lexer.peek().data();
  if (lexer.consume("@"))
    statement.guard = parseOperand();
  statement.opcode = lexer.next();
  if (lexer.consume(":")) {
    Operand label{.kind = Operand::Label, .value = statements.size()};
    if (lexer.consume(".branchtargets"))
      label = parseList(";");
    scopes[scope].names[statement.opcode] = label;
    return;
  }
  if (statement.opcode.starts_with("."))
    return fail(statement.line,
                "unsupported directive '" + statement.opcode + "'");
  if (!lexer.consume(";"))
    statement.operands = parseList(";").elements;
  statement.text =
      StringRef(start, lexer.peek().data() - start).split(';').first;
  statements.emplace_back(std::move(statement), scope);
}

void Parser::parseBraces() {
  expect("{");
  unsigned outer = std::exchange(scope, scopes.size());
  scopes.push_back({outer});
  while (more() && lexer.peek() != "}") {
    if (lexer.peek() == "{") {
      parseBraces();
    } else if (lexer.peek() == ".loc" || lexer.peek() == ".pragma") {
      lexer.skipLine();
    } else if (lexer.consume(".reg")) {
      parseRegisters();
    } else if (lexer.consume(".shared")) {
      kernelShared.push_back(parseVariable());
      expect(";");
    } else if (lexer.consume(".local")) {
      Variable variable = parseVariable();
      defineAddress(variable.name, variable.place(kernel.localBytes));
      expect(";");
    } else {
      parseStatement();
    }
  }
  expect("}");
  scope = outer;
}

void Parser::parseLaunchBounds() {
  while (more() && lexer.peek() != "{") {
    StringRef directive = lexer.next();
    uint32_t product = parseInteger();
    while (lexer.consume(","))
      product *= parseInteger();
    if (directive == ".reqntid")
      kernel.requiredThreads = product;
    else if (directive == ".maxntid")
      kernel.maxThreads = std::min(product, kMaxThreads);
    else if (directive == ".minnctapersm")
      kernel.minBlocks = std::max(product, 1U);
    else if (directive == ".maxnreg")
      kernel.maxRegisters = product;
    else
      fail("unsupported directive '" + directive + "'");
  }
}

void Parser::defineAddress(StringRef name, uint32_t address) {
  scopes.front().names[name] = {.kind = Operand::Integer, .value = address};
}

void Parser::placeSharedVariables() {
  // Static variables come first; all those without a size start after them.
  std::vector<Variable> dynamic;
  for (const Variable &variable : kernelShared) {
    if (variable.bytes)
      defineAddress(variable.name, variable.place(kernel.dynamicSharedBase));
    else
      dynamic.push_back(variable);
  }
  for (const Variable &variable : dynamic)
    variable.place(kernel.dynamicSharedBase);
  for (const Variable &variable : dynamic)
    defineAddress(variable.name, kernel.dynamicSharedBase);
}

void Parser::resolve(Operand &operand, unsigned from, unsigned line) {
  for (Operand &element : operand.elements)
    resolve(element, from, line);
  StringRef name = operand.name;
  if (name.empty())
    return;

  StringRef stem = name.rtrim("0123456789");
  uint64_t number = 0;
  bool numbered = !name.substr(stem.size()).getAsInteger(10, number);
  for (unsigned at = from;; at = scopes[at].parent) {
    llvm::StringMap<Operand> &names = scopes[at].names;
    if (!names.contains(name)) {
      auto family = scopes[at].families.find(stem);
      if (numbered && family != scopes[at].families.end() &&
          number < family->second.count) {
        names[name] = {Operand::Reg, kernel.addRegister(family->second.wide)};
      } else if (at != 0) {
        continue;
      } else if (SpecialRegister special = findSpecialRegister(name)) {
        names[name] = {Operand::Reg, kernel.addRegister(/*wide=*/false)};
        kernel.specialRegisters.emplace_back(names[name].reg.slot, special);
      } else {
        return fail(line, "unknown name '" + name + "'");
      }
    }
    Operand found = names[name];
    for (Operand &label : found.elements)
      resolve(label, at, line);
    found.negated = operand.negated;
    found.value += operand.value;
    operand = std::move(found);
    return;
  }
}

void Parser::parseKernel() {
  kernel = Kernel();
  kernel.target = target;
  kernelShared = moduleShared;
  scopes.assign(1, Scope());
  statements.clear();

  kernel.name = lexer.next();
  expect("(");
  while (more() && lexer.consume(".param")) {
    Variable variable = parseVariable();
    uint32_t offset = variable.place(kernel.parameterBytes);
    kernel.parameters.push_back({offset, uint32_t(variable.bytes)});
    defineAddress(variable.name, offset);
    lexer.consume(",");
  }
  expect(")");
  parseLaunchBounds();
  parseBraces();
  placeSharedVariables();
  // A thread that reaches the closing brace returns.
  statements.push_back(
      {{.opcode = "ret", .line = lexer.getLine(), .text = "}"}, 0});

  ConstantPool constants;
  for (auto &[statement, from] : statements) {
    if (statement.guard)
      resolve(*statement.guard, from, statement.line);
    for (Operand &operand : statement.operands)
      resolve(operand, from, statement.line);
    if (!error.empty())
      return;
    runtime::Status status = Decoder(statement, kernel, constants).decode();
    if (status.failed())
      return fail(statement.line, status.message());
  }
}

runtime::Status Parser::parseModule(std::vector<Kernel> &kernels) {
  while (more()) {
    StringRef directive = lexer.peek();
    if (directive == ".version" || directive == ".address_size" ||
        directive == ".file") {
      lexer.skipLine();
    } else if (directive == ".visible" || directive == ".extern" ||
               directive == ".weak") {
      lexer.next();
    } else if (lexer.consume(".target")) {
      // Code for sm_90 also runs on sm_90a.
      StringRef name = getName(target);
      if (lexer.peek() != name && lexer.peek() != name.rtrim('a'))
        fail("the code is for " + lexer.peek() + ", but the device is " + name);
      lexer.skipLine();
    } else if (lexer.consume(".section")) {
      while (more() && lexer.next() != "}")
        continue;
    } else if (lexer.consume(".shared")) {
      moduleShared.push_back(parseVariable());
      expect(";");
    } else if (lexer.consume(".entry")) {
      parseKernel();
      kernels.push_back(std::move(kernel));
    } else {
      fail("unsupported directive '" + directive + "'");
    }
  }
  return error.empty() ? runtime::Status::success()
                       : runtime::Status::failure(error);
}

runtime::Status sim::parsePTX(StringRef ptx, Target target,
                              std::vector<Kernel> &kernels) {
  return Parser(ptx, target).parseModule(kernels);
}
