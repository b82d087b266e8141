//===- Graph.cpp - Capture for front ends with their own graphs -----------===//

#include "fp8attn/Capture/Graph.h"

#include "Attention.h"

#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "llvm/Support/FormatVariadic.h"

using namespace mlir;
using namespace fp8attn;
using namespace fp8attn::capture;
using llvm::json::Array, llvm::json::Object;

StringRef capture::getValueName(Value value) {
  auto named = value ? dyn_cast<NameLoc>(value.getLoc()) : nullptr;
  return named ? named.getName().getValue() : "";
}

static llvm::json::Value toJSON(Value value) {
  StringRef name = getValueName(value);
  if (name.empty())
    return nullptr;
  return llvm::json::isUTF8(name) ? name.str() : llvm::json::fixUTF8(name);
}

template <typename T>
static std::string print(T printable) {
  std::string text;
  llvm::raw_string_ostream(text) << printable;
  return text;
}

//===----------------------------------------------------------------------===//
// Descriptions
//===----------------------------------------------------------------------===//

static std::string describeScaling(const Operand &operand,
                                   std::optional<attn::Recipe> recipe) {
  if (!operand.fp8Type)
    return recipe ? ("recipe " + stringifyRecipe(*recipe)).str() : "none";
  attn::BlocksAttr blocks = operand.scale.blocks;
  auto varies = [&](attn::Axis axis) { return !blocks.isWhole(axis); };
  std::string unit = "tensor";
  if (blocks.getBlock(attn::Sequence) > 1 ||
      blocks.getBlock(attn::Channels) > 1)
    unit = "block " + blocks.str();
  else if (varies(attn::Sequence) || varies(attn::Channels))
    unit = varies(attn::Channels) ? "channel" : "token";
  else if (varies(attn::Batch) || varies(attn::Heads))
    unit = varies(attn::Heads) ? "head" : "batch entry";
  return llvm::formatv("{0} per {1}{2}{3}",
                       isa<Float8E5M2Type>(operand.fp8Type) ? "E5M2" : "E4M3",
                       unit, operand.scaleType.isF32() ? "" : ", E8M0",
                       operand.rounding ? ", dynamic" : "");
}

static std::string describeMask(const Attention &attention) {
  SmallVector<std::string> parts;
  if (attention.band) {
    std::string band = print(attention.band);
    parts.push_back(StringRef(band).split('<').second.drop_back().trim().str());
  }
  if (attention.mask)
    parts.push_back("dense mask");
  if (attention.hasFiniteMask)
    parts.push_back("finite fill, as a bias");
  else if (!attention.scoreInputs.empty())
    parts.push_back("bias");
  if (!attention.score.empty()) {
    if (!attention.score.getOps<math::TanhOp>().empty())
      parts.push_back("soft cap");
    else if (!attention.hasFiniteMask && attention.scoreInputs.empty())
      parts.push_back("score function");
  }
  if (attention.sinks)
    parts.push_back("sinks");
  return parts.empty() ? "none" : llvm::join(parts, " + ");
}

static std::string describeProbabilities(const Attention &attention) {
  std::string graph = "not rounded in the graph";
  if (attention.probabilityType)
    graph = "the graph's " + print(attention.probabilityType) + " quantizer" +
            (attention.probabilityScale
                 ? llvm::formatv(" (scale 1/{0:f0})",
                                 1 / *attention.probabilityScale)
                       .str()
                 : "") +
            " is dropped";
  return graph + "; the kernel rounds them to E4M3 before it normalises";
}

//===----------------------------------------------------------------------===//
// Steps and functions
//===----------------------------------------------------------------------===//

namespace {

/// Numbers steps so that each follows its inputs.
class StepWriter {
public:
  explicit StepWriter(Sizes &sizes) : sizes(sizes) {}

  int64_t write(const Step *step);
  Array steps;

private:
  Array write(ArrayRef<Polynomial> values);

  Sizes &sizes;
  DenseMap<const Step *, int64_t> numbers;
};

/// What lowering gave for one function.
struct Lowering {
  std::string kernels, error;
};

} // namespace

Array StepWriter::write(ArrayRef<Polynomial> values) {
  Array polynomials;
  for (const Polynomial &value : values) {
    Array terms;
    for (const auto &[monomial, coefficient] : value.getTerms()) {
      Array term{coefficient};
      for (Symbol symbol : monomial) {
        auto [origin, axis] = sizes.getOrigin(symbol);
        term.push_back(Object{{"value", toJSON(origin)}, {"axis", axis}});
      }
      terms.push_back(std::move(term));
    }
    polynomials.push_back(std::move(terms));
  }
  return polynomials;
}

int64_t StepWriter::write(const Step *step) {
  if (auto known = numbers.find(step); known != numbers.end())
    return known->second;
  static constexpr StringRef kKinds[] = {"graph",   "output",    "constant",
                                         "size",    "iota",      "slice",
                                         "reshape", "transpose", "broadcast"};
  Array inputs;
  for (const Step *input : step->inputs)
    inputs.push_back(write(input));
  Object entry{{"op", step->kind == Step::Kind::Apply
                          ? getName(step->function)
                          : kKinds[llvm::to_underlying(step->kind)]},
               {"inputs", std::move(inputs)},
               {"type", print(step->type)},
               {"shape", write(step->shape)}};
  if (step->value)
    entry["value"] = toJSON(step->value);
  // JSON has no infinities.
  if (step->kind == Step::Kind::Constant)
    entry["constant"] = print(llvm::format("%.17g", step->constant));
  if (!step->offsets.empty())
    entry["offsets"] = write(step->offsets);
  if (!step->permutation.empty())
    entry["permutation"] = Array(step->permutation);
  steps.push_back(std::move(entry));
  return numbers[step] = steps.size() - 1;
}

/// Only head sizes and axes that broadcast are static, and scales are
/// arguments, so the layers of a model share one function.
static OwningOpRef<ModuleOp> outline(const Attention &attention,
                                     std::optional<attn::Recipe> recipe) {
  MLIRContext *context = attention.replaced.getContext();
  ImplicitLocOpBuilder b(UnknownLoc::get(context), context);
  OwningOpRef<ModuleOp> module = ModuleOp::create(b.getLoc());
  b.setInsertionPointToStart(module->getBody());
  auto function =
      func::FuncOp::create(b, "attention", b.getFunctionType({}, {}));
  Block &body = *function.addEntryBlock();
  for (const auto &[name, step] : attention.getInputs()) {
    bool isData =
        llvm::any_of(attention.operands,
                     [&](const Operand &x) { return x.data == step; }) &&
        !StringRef(name).contains('_');
    bool broadcasts = name == "mask" || StringRef(name).starts_with("score");
    auto shape = llvm::to_vector(step->getTensorType().getShape());
    for (auto [axis, size] : llvm::enumerate(shape))
      if (!(isData && axis == attn::Channels) && !(broadcasts && size == 1))
        size = ShapedType::kDynamic;
    body.addArgument(RankedTensorType::get(shape, step->type),
                     NameLoc::get(b.getStringAttr(name)));
  }
  b.setInsertionPointToStart(&body);
  Value output = attention.build(b, body.getArguments(), recipe);
  func::ReturnOp::create(b, output);
  // The score region's locations would name the layer.
  for (Block &score : output.getDefiningOp<attn::SdpaOp>().getScore()) {
    for (BlockArgument argument : score.getArguments())
      argument.setLoc(b.getLoc());
    for (Operation &op : score)
      op.setLoc(b.getLoc());
  }
  function.setType(
      b.getFunctionType(body.getArgumentTypes(), output.getType()));
  return module;
}

/// Arguments are printed with their names, which errors at run time then give.
static std::string printFunction(ModuleOp module) {
  auto function = *module.getOps<func::FuncOp>().begin();
  std::string text;
  llvm::raw_string_ostream stream(text);
  function.print(stream, OpPrintingFlags().printNameLocAsPrefix());
  return text;
}

static Lowering lower(ModuleOp module, const ExplainOptions &options) {
  Lowering lowering;
  lowering.error = catchError(module.getContext(), [&] {
    SmallVector<StringRef> names;
    if (succeeded(options.lower(module)))
      module.walk([&](gpu::LaunchFuncOp launch) {
        names.push_back(launch.getKernelName());
      });
    lowering.kernels = llvm::join(names, ", ");
  });
  return lowering;
}

static void describe(const Attention &attention, const ExplainOptions &options,
                     Object &row) {
  Array operands;
  for (const Operand &operand : attention.operands)
    operands.push_back(Object{
        {"value", toJSON(operand.source)},
        {"quantized", bool(operand.fp8Type)},
        {"scaling", describeScaling(operand, options.recipe)},
        {"divisor_blocks",
         operand.divisor.blocks
             ? llvm::json::Value(Array(operand.divisor.blocks.getExtents()))
             : nullptr},
        {"fp8_type", operand.fp8Type ? llvm::json::Value(print(operand.fp8Type))
                                     : nullptr}});

  row["operands"] = std::move(operands);
  row["mask"] = describeMask(attention);
  row["probabilities"] = describeProbabilities(attention);
}

Array capture::explain(func::FuncOp graph, const ExplainOptions &options) {
  Sizes sizes(graph.front());
  Tables tables(options.readConstant);
  llvm::StringMap<Lowering> lowerings;
  Array rows;
  for (const Candidate &candidate : findCandidates(graph.front())) {
    std::unique_ptr<Attention> attention = match(candidate, sizes, tables);
    if (!attention)
      continue;
    Object row{{"scores", toJSON(attention->candidate.scores)},
               {"softmax", toJSON(candidate.softmax)},
               {"values", toJSON(candidate.values)}};
    std::optional<Refusal> refusal = attention->refusal;
    if (!refusal) {
      describe(*attention, options, row);
      refusal = attention->checkOperands(options.recipe.has_value());
    }
    if (!refusal) {
      row["function"] = printFunction(*outline(*attention, options.recipe));
      // The softmax scale does not decide whether there is a kernel.
      attention->scale = 1;
      OwningOpRef<ModuleOp> module = outline(*attention, options.recipe);
      auto [entry, isNew] = lowerings.try_emplace(printFunction(*module));
      if (isNew)
        entry->second = lower(*module, options);
      row["kernels"] = entry->second.kernels;
      if (!entry->second.error.empty())
        refusal = {attention->candidate.scores,
                   "there is no kernel for it: " + entry->second.error,
                   "pad or split the heads to fit, or leave this attention "
                   "unfused"};
    }

    row["fused"] = !refusal;
    if (refusal) {
      row.erase("function");
      row["blocker"] = toJSON(refusal->blocker);
      row["reason"] = refusal->reason;
      row["fix"] = refusal->fix;
    } else {
      StepWriter writer(sizes);
      Array arguments;
      for (const auto &[name, step] : attention->getInputs())
        arguments.push_back(
            Object{{"name", name}, {"step", writer.write(step)}});
      row["arguments"] = std::move(arguments);
      row["replacement"] = writer.write(attention->replacement);
      row["replaced"] = toJSON(attention->replaced);
      row["steps"] = std::move(writer.steps);
    }
    rows.push_back(std::move(row));
  }
  return rows;
}
