//===- Programs.cpp - Programs inside a host's module ---------------------===//

#include "Programs.h"

#include "fp8attn/Conversion/Outline.h"
#include "fp8attn/Dialect/Attn/Transforms/Erase.h"
#include "fp8attn/Embed/Passes.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "llvm/ADT/StringMap.h"

namespace fp8attn {
#define GEN_PASS_DEF_ATTNONPROGRAMSPASS
#define GEN_PASS_DEF_ATTNOUTLINEPASS
#include "fp8attn/Embed/Passes.h.inc"
} // namespace fp8attn

using namespace mlir;
using namespace fp8attn;

std::string fp8attn::printProgram(ModuleOp program, bool withLocations) {
  std::string text;
  llvm::raw_string_ostream stream(text);
  program.print(stream, OpPrintingFlags()
                            .elideLargeElementsAttrs(INT64_MAX)
                            .elideLargeResourceString(INT64_MAX)
                            .skipRegions(false)
                            .enableDebugInfo(withLocations)
                            .useLocalScope());
  return text;
}

static bool isMarked(Operation *op) {
  return isa<ModuleOp>(op) && op->hasAttr(kProgramAttrName);
}

namespace {

/// The programs of one symbol table.
class Programs {
public:
  explicit Programs(Operation *parent) : symbols(parent) {}

  /// The declaration that calls `program`, or an earlier one just like it.
  func::FuncOp add(OwningOpRef<ModuleOp> program) {
    func::FuncOp &declaration =
        declarations[printProgram(*program, /*withLocations=*/false)];
    if (declaration)
      return declaration;

    auto function = cast<func::FuncOp>(program->getBody()->front());
    declaration = func::FuncOp::create(function.getLoc(), function.getName(),
                                       function.getFunctionType());
    declaration.setPrivate();
    program->setName((function.getName() + "_program").str());
    (*program)->setAttr(kProgramAttrName, UnitAttr::get(function.getContext()));
    declaration->setAttr(
        kProgramAttrName,
        FlatSymbolRefAttr::get(symbols.insert(program.release())));
    symbols.insert(declaration);
    return declaration;
  }

private:
  SymbolTable symbols;
  llvm::StringMap<func::FuncOp> declarations;
};

struct AttnOutlinePass : fp8attn::impl::AttnOutlinePassBase<AttnOutlinePass> {
  using Base::Base;

  void runOnOperation() override {
    ModuleOp module = getOperation();
    if (keepProgram && isProgram(module))
      return module->setAttr(kProgramAttrName, UnitAttr::get(&getContext()));

    SmallVector<Operation *> attentions;
    module->walk<WalkOrder::PreOrder>([&](Operation *op) {
      if (isFusedAttention(op))
        attentions.push_back(op);
      return isMarked(op) ? WalkResult::skip() : WalkResult::advance();
    });
    DenseMap<Operation *, std::unique_ptr<Programs>> tables;
    for (Operation *attention : attentions) {
      Operation *parent = SymbolTable::getNearestSymbolTable(attention);
      if (!isa_and_present<ModuleOp>(parent)) {
        emitError(attention->getLoc(),
                  "cannot outline this attention: the symbol table around it "
                  "is not a builtin.module");
        return signalPassFailure();
      }
      std::unique_ptr<Programs> &programs = tables[parent];
      if (!programs)
        programs = std::make_unique<Programs>(parent);
      outline(attention, *programs);
    }
  }

  static void outline(Operation *attention, Programs &programs) {
    OutlinedAttention outlined =
        outlineAttention(attention, "attention", /*copyConstants=*/false);
    IRRewriter b(attention);
    auto call = func::CallOp::create(b, attention->getLoc(),
                                     programs.add(std::move(outlined.program)),
                                     outlined.arguments);
    for (auto [result, value] : llvm::zip(outlined.results, call.getResults()))
      result.replaceAllUsesWith(value);
    SmallVector<Operation *> last =
        llvm::filter_to_vector(outlined.ops, [&](Operation *op) {
          return op != attention && op->use_empty();
        });
    for (Operation *op : last)
      attn::eraseWithProducers(b, op);
    attn::eraseWithProducers(b, attention);
  }
};

struct AttnOnProgramsPass
    : fp8attn::impl::AttnOnProgramsPassBase<AttnOnProgramsPass> {
  using Base::Base;

  void getDependentDialects(DialectRegistry &registry) const override {
    for (const OpPassManager &pipeline : pipelines)
      pipeline.getDependentDialects(registry);
  }

  void runOnOperation() override {
    getOperation()->walk<WalkOrder::PreOrder>([&](Operation *op) {
      if (!isMarked(op))
        return WalkResult::advance();
      if (llvm::any_of(pipelines, [&](OpPassManager &pipeline) {
            return failed(runPipeline(pipeline, op));
          }))
        signalPassFailure();
      return WalkResult::skip();
    });
  }
};

} // namespace
