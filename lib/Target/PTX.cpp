//===- PTX.cpp - Optimising kernels and printing them as PTX --------------===//

#include "fp8attn/Target/DeviceCode.h"

#include "fp8attn/Target/Targets.h"

#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/IR/DialectResourceBlobManager.h"
#include "mlir/Target/LLVMIR/Dialect/GPU/GPUToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Dialect/LLVMIR/LLVMToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Dialect/NVVM/NVVMToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Export.h"
#include "llvm/IR/DiagnosticInfo.h"
#include "llvm/IR/DiagnosticPrinter.h"
#include "llvm/IR/IRBuilder.h"
#include "llvm/IR/InstIterator.h"
#include "llvm/IR/IntrinsicInst.h"
#include "llvm/IR/IntrinsicsNVPTX.h"
#include "llvm/IR/LegacyPassManager.h"
#include "llvm/IR/Module.h"
#include "llvm/IR/OptBisect.h"
#include "llvm/MC/MCSubtargetInfo.h"
#include "llvm/MC/TargetRegistry.h"
#include "llvm/Passes/PassBuilder.h"
#include "llvm/Support/TargetSelect.h"
#include "llvm/Target/TargetMachine.h"

using namespace mlir;

void fp8attn::registerPTXTranslation(DialectRegistry &registry) {
  registerGPUDialectTranslation(registry);
  registerLLVMDialectTranslation(registry);
  registerNVVMDialectTranslation(registry);
}

/// Null if LLVM does not know `chip`.
static std::unique_ptr<llvm::TargetMachine> createMachine(StringRef chip) {
  static const llvm::Triple triple("nvptx64-nvidia-cuda");
  static const llvm::Target *target = [] {
    LLVMInitializeNVPTXTargetInfo();
    LLVMInitializeNVPTXTarget();
    LLVMInitializeNVPTXTargetMC();
    LLVMInitializeNVPTXAsmPrinter();
    std::string error;
    return llvm::TargetRegistry::lookupTarget(triple, error);
  }();
  std::unique_ptr<llvm::MCSubtargetInfo> chips(
      target->createMCSubtargetInfo(triple, "", ""));
  if (!chips->isCPUStringValid(chip))
    return nullptr;
  // The chips' default PTX versions lack forms of TMA and MMA that we use.
  return std::unique_ptr<llvm::TargetMachine>(
      target->createTargetMachine(triple, chip, "+ptx88", {}, std::nullopt));
}

static void optimize(llvm::Module &module, llvm::TargetMachine &machine) {
  // The schedule has already chosen what to unroll and what to pack.
  llvm::PipelineTuningOptions tuning;
  tuning.LoopUnrolling = false;
  tuning.LoopInterleaving = false;
  tuning.LoopVectorization = false;
  tuning.SLPVectorization = false;

  llvm::LoopAnalysisManager loops;
  llvm::FunctionAnalysisManager functions;
  llvm::CGSCCAnalysisManager components;
  llvm::ModuleAnalysisManager modules;
  // A hoisted value holds a register throughout the loop. ptxas hoists too, but
  // knows when there are none to spare.
  llvm::PassInstrumentationCallbacks callbacks;
  callbacks.registerShouldRunOptionalPassCallback(
      [](StringRef pass, const llvm::Any &) { return pass != "LICMPass"; });
  llvm::PassBuilder builder(&machine, tuning, std::nullopt, &callbacks);
  builder.registerModuleAnalyses(modules);
  builder.registerCGSCCAnalyses(components);
  builder.registerFunctionAnalyses(functions);
  builder.registerLoopAnalyses(loops);
  builder.crossRegisterProxies(loops, functions, components, modules);
  builder.buildPerModuleDefaultPipeline(llvm::OptimizationLevel::O2)
      .run(module, modules);
}

static bool loadsWholeRows(llvm::Function &kernel) {
  return llvm::any_of(llvm::instructions(kernel), [](llvm::Instruction &step) {
    auto *call = dyn_cast<llvm::IntrinsicInst>(&step);
    return call && call->getIntrinsicID() ==
                       llvm::Intrinsic::nvvm_tcgen05_ld_32x32b_x32;
  });
}

/// Where paths meet, LLVM would hold two words in a 64-bit register. ptxas then
/// copies a row of scores, rather than leave it where its load has put it.
static void splitPhis(llvm::Function &function) {
  for (llvm::BasicBlock &block : function)
    for (llvm::PHINode &phi : llvm::make_early_inc_range(block.phis())) {
      auto *type = dyn_cast<llvm::FixedVectorType>(phi.getType());
      if (!type || type->getScalarSizeInBits() != 32)
        continue;
      llvm::IRBuilder<> joined(&block, block.getFirstInsertionPt());
      llvm::Value *vector = llvm::PoisonValue::get(type);
      for (unsigned index : llvm::seq(type->getNumElements())) {
        llvm::PHINode *word = llvm::IRBuilder<>(&phi).CreatePHI(
            type->getElementType(), phi.getNumIncomingValues());
        for (auto [value, from] :
             llvm::zip(phi.incoming_values(), phi.blocks())) {
          // The edges from one block must agree.
          bool isKnown = llvm::is_contained(word->blocks(), from);
          word->addIncoming(isKnown ? word->getIncomingValueForBlock(from)
                                    : llvm::IRBuilder<>(from->getTerminator())
                                          .CreateExtractElement(value, index),
                            from);
        }
        vector = joined.CreateInsertElement(vector, word, index);
      }
      phi.replaceAllUsesWith(vector);
      phi.eraseFromParent();
    }
}

namespace {

/// LLVM's own handler ends the process at an error.
struct DiagnosticForwarder : llvm::DiagnosticHandler {
  explicit DiagnosticForwarder(Location location) : location(location) {}

  bool handleDiagnostics(const llvm::DiagnosticInfo &info) override {
    std::string text;
    llvm::raw_string_ostream stream(text);
    llvm::DiagnosticPrinterRawOStream printer(stream);
    info.print(printer);
    if (info.getSeverity() == llvm::DS_Error)
      emitError(location, "LLVM: ") << text;
    else if (info.getSeverity() == llvm::DS_Warning)
      emitWarning(location, "LLVM: ") << text;
    return true;
  }

  Location location;
};

/// LLVM would compute what several roles need before they part. That takes one
/// of the few registers that a small role has and that the long runs of a load
/// from tensor memory leave free.
struct SeparateRoles : llvm::OptPassGate {
  bool isEnabled() const override { return true; }
  bool shouldRunPass(StringRef pass, StringRef) const override {
    return pass != "machine-cse";
  }
};

} // namespace

FailureOr<std::string> fp8attn::translateToPTX(gpu::GPUModuleOp module,
                                               StringRef chip) {
  std::unique_ptr<llvm::TargetMachine> machine = createMachine(chip);
  if (!machine)
    return emitError(module.getLoc(), "LLVM knows no target '") << chip << "'";

  // Translation crashes at a constant that a printer has left out.
  WalkResult elided = module.walk([](LLVM::ConstantOp op) -> WalkResult {
    auto value = dyn_cast<DenseResourceElementsAttr>(op.getValue());
    if (!value || value.getRawHandle().getBlob())
      return WalkResult::advance();
    return emitError(op.getLoc(), "the elements of this constant were elided");
  });
  if (elided.wasInterrupted())
    return failure();

  // Translation takes each access's default alignment from the data layout.
  Builder builder(module.getContext());
  module->setAttr(LLVM::LLVMDialect::getDataLayoutAttrName(),
                  builder.getStringAttr(
                      machine->createDataLayout().getStringRepresentation()));
  llvm::LLVMContext context;
  context.setDiagnosticHandler(
      std::make_unique<DiagnosticForwarder>(module.getLoc()),
      /*RespectFilters=*/true);
  std::unique_ptr<llvm::Module> kernels =
      translateModuleToLLVMIR(module, context);
  if (!kernels)
    return emitError(module.getLoc(), "the kernels are not valid LLVM IR");
  kernels->setTargetTriple(machine->getTargetTriple());
  optimize(*kernels, *machine);
  for (llvm::Function &kernel : *kernels)
    if (loadsWholeRows(kernel))
      splitPhis(kernel);

  SmallString<0> ptx;
  llvm::raw_svector_ostream stream(ptx);
  SeparateRoles gate;
  if (const Target *target = Target::find(chip);
      target && target->hasTensorMemory)
    context.setOptPassGate(gate);
  llvm::legacy::PassManager codegen;
  machine->addPassesToEmitFile(codegen, stream, nullptr,
                               llvm::CodeGenFileType::AssemblyFile);
  codegen.run(*kernels);
  if (context.getDiagHandlerPtr()->HasErrors)
    return failure();
  return ptx.str().str();
}
