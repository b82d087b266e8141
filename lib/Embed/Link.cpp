//===- Link.cpp - Calling compiled programs from a host's code ------------===//
//
// Programs are compiled through the C API, so a host needs no NVPTX back end,
// and shares no LLVM state with the compiler.
//
//===----------------------------------------------------------------------===//

#include "Programs.h"
#include "fp8attn-c/Compiler.h"
#include "fp8attn-c/Session.h"
#include "fp8attn/Embed/Passes.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Bufferization/IR/Bufferization.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/LLVMIR/FunctionCallUtils.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "llvm/Support/xxhash.h"

namespace fp8attn {
#define GEN_PASS_DEF_ATTNLINKPASS
#include "fp8attn/Embed/Passes.h.inc"
} // namespace fp8attn

using namespace mlir;
using namespace fp8attn;

/// Other locations may hold attributes that only the host can parse.
static Location getPlainLocation(Location location) {
  Location plain = UnknownLoc::get(location.getContext());
  if (auto position = location->findInstanceOf<FileLineColLoc>())
    plain = position;
  auto named = dyn_cast<NameLoc>(location);
  return named ? NameLoc::get(named.getName(), plain) : plain;
}

static void usePlainLocations(ModuleOp program) {
  program->walk([](Operation *op) {
    op->setLoc(getPlainLocation(op->getLoc()));
    for (Region &region : op->getRegions())
      for (Block &block : region)
        for (BlockArgument argument : block.getArguments())
          argument.setLoc(getPlainLocation(argument.getLoc()));
  });
}

namespace {

/// Builds the body of a function that runs an artifact.
class CallBuilder {
public:
  CallBuilder(func::FuncOp function, LLVM::GlobalOp artifact)
      : function(function), artifact(artifact),
        b(ImplicitLocOpBuilder::atBlockEnd(function.getLoc(),
                                           function.addEntryBlock())),
        pointer(b.getType<LLVM::LLVMPointerType>()), word(b.getI64Type()) {}

  LogicalResult build();

private:
  /// The words of an Fp8attnTensor.
  enum Field {
    Address = offsetof(Fp8attnTensor, data) / sizeof(int64_t),
    Sizes = offsetof(Fp8attnTensor, sizes) / sizeof(int64_t),
    Strides = offsetof(Fp8attnTensor, strides) / sizeof(int64_t),
    NumWords = sizeof(Fp8attnTensor) / sizeof(int64_t)
  };

  Value constant(int64_t value) {
    return LLVM::ConstantOp::create(b, word, value);
  }
  Value getField(unsigned tensor, unsigned field) {
    return LLVM::GEPOp::create(
        b, pointer, word, records,
        ArrayRef<LLVM::GEPArg>{int32_t(tensor * NumWords + field)});
  }
  void describe(unsigned tensor, Value memref);
  Value allocate(unsigned tensor, RankedTensorType type);
  LogicalResult callRuntime(StringRef name, ValueRange operands);

  func::FuncOp function;
  LLVM::GlobalOp artifact;
  ImplicitLocOpBuilder b;
  Type pointer, word;
  Value records;
};

} // namespace

void CallBuilder::describe(unsigned tensor, Value memref) {
  auto store = [&](unsigned field, Value index) {
    LLVM::StoreOp::create(b, arith::IndexCastOp::create(b, word, index),
                          getField(tensor, field));
  };
  auto layout = memref::ExtractStridedMetadataOp::create(b, memref);
  Value bytes = arith::ConstantIndexOp::create(
      b, llvm::divideCeil(getElementTypeOrSelf(memref).getIntOrFloatBitWidth(),
                          8));
  Value base = memref::ExtractAlignedPointerAsIndexOp::create(b, memref);
  store(Address,
        arith::AddIOp::create(
            b, base, arith::MulIOp::create(b, layout.getOffset(), bytes)));
  for (const auto &[axis, size, stride] :
       llvm::enumerate(layout.getSizes(), layout.getStrides())) {
    store(Sizes + axis, size);
    store(Strides + axis, stride);
  }
}

Value CallBuilder::allocate(unsigned tensor, RankedTensorType type) {
  SmallVector<Value> sizes;
  for (int64_t axis = 0; axis < type.getRank(); ++axis)
    if (type.isDynamicDim(axis))
      sizes.push_back(arith::IndexCastOp::create(
          b, b.getIndexType(),
          LLVM::LoadOp::create(b, word, getField(tensor, Sizes + axis))));
  return memref::AllocOp::create(
      b, MemRefType::get(type.getShape(), type.getElementType()), sizes,
      b.getI64IntegerAttr(FP8ATTN_WORKSPACE_ALIGNMENT));
}

LogicalResult CallBuilder::callRuntime(StringRef name, ValueRange operands) {
  FailureOr<LLVM::LLVMFuncOp> callee = LLVM::lookupOrCreateFn(
      b, function->getParentOp(), name, llvm::to_vector(operands.getTypes()),
      b.getType<LLVM::LLVMVoidType>());
  if (succeeded(callee))
    LLVM::CallOp::create(b, *callee, operands);
  return callee;
}

LogicalResult CallBuilder::build() {
  unsigned arguments = function.getNumArguments();
  unsigned count = arguments + function.getNumResults();
  Type array = LLVM::LLVMArrayType::get(word, uint64_t(count) * NumWords);
  records = LLVM::AllocaOp::create(b, pointer, array, constant(1));
  LLVM::StoreOp::create(b, LLVM::ZeroOp::create(b, array), records);
  for (BlockArgument argument : function.getArguments()) {
    auto type = bufferization::getMemRefTypeWithFullyDynamicLayout(
        cast<TensorType>(argument.getType()));
    describe(argument.getArgNumber(),
             bufferization::ToBufferOp::create(b, type, argument,
                                               /*read_only=*/true));
  }

  StringRef bytes = cast<StringAttr>(artifact.getValueAttr());
  Value operands[] = {
      LLVM::AddressOfOp::create(b, artifact), constant(bytes.size()),
      constant(llvm::xxh3_64bits(bytes)), records, constant(count)};
  if (failed(callRuntime("fp8attnLinkedInferShapes", operands)))
    return failure();
  SmallVector<Value> results;
  for (auto [index, type] : llvm::enumerate(function.getResultTypes())) {
    results.push_back(
        allocate(arguments + index, cast<RankedTensorType>(type)));
    describe(arguments + index, results.back());
  }
  if (failed(callRuntime("fp8attnLinkedRun", operands)))
    return failure();
  for (auto [result, type] : llvm::zip(results, function.getResultTypes()))
    result = bufferization::ToTensorOp::create(b, type, result,
                                               /*restrict=*/true,
                                               /*writable=*/true);
  func::ReturnOp::create(b, results);
  // The runtime has only addresses. As operands of a call, the buffers are seen
  // to be alive while it reads them.
  function.setNoInline(true);
  return success();
}

/// The program that a declaration names. Null after an error.
static ModuleOp getProgram(func::FuncOp declaration, SymbolTable &symbols) {
  auto name = declaration->getAttrOfType<FlatSymbolRefAttr>(kProgramAttrName);
  auto program = name ? symbols.lookup<ModuleOp>(name.getAttr()) : nullptr;
  auto isBuffer = [](Type type) {
    auto tensor = dyn_cast<RankedTensorType>(type);
    return tensor && tensor.getRank() <= FP8ATTN_MAX_RANK &&
           tensor.getElementType().isIntOrFloat();
  };
  if (program && declaration.isDeclaration() &&
      llvm::all_of(declaration.getArgumentTypes(), isBuffer) &&
      llvm::all_of(declaration.getResultTypes(), isBuffer))
    return program;
  emitError(declaration.getLoc(), "a function with '")
      << kProgramAttrName << "' must be a declaration on tensors of rank up to "
      << FP8ATTN_MAX_RANK << ", and name a module of its own beside it";
  return nullptr;
}

namespace {
struct AttnLinkPass : fp8attn::impl::AttnLinkPassBase<AttnLinkPass> {
  using Base::Base;

  void runOnOperation() override {
    if (getOperation()->hasAttr(kProgramAttrName)) {
      emitError(getOperation().getLoc(),
                "this module is a program, so it has no host to call it; use "
                "--attn-embed, or compile it with fp8attn-compile");
      return signalPassFailure();
    }
    SmallVector<func::FuncOp> declarations;
    getOperation().walk([&](func::FuncOp function) {
      if (function->hasAttr(kProgramAttrName))
        declarations.push_back(function);
    });
    SymbolTableCollection tables;
    for (func::FuncOp declaration : declarations)
      if (failed(link(declaration,
                      tables.getSymbolTable(declaration->getParentOp()))))
        return signalPassFailure();
  }

  LogicalResult link(func::FuncOp declaration, SymbolTable &symbols) {
    ModuleOp program = getProgram(declaration, symbols);
    StringAttr bytes = program ? compile(program) : nullptr;
    if (!bytes)
      return failure();
    OpBuilder b(program);
    auto artifact = LLVM::GlobalOp::create(
        b, program.getLoc(),
        LLVM::LLVMArrayType::get(b.getI8Type(), bytes.size()),
        /*isConstant=*/true, LLVM::Linkage::Internal, *program.getName(), bytes,
        /*alignment=*/alignof(int64_t));
    symbols.erase(program);
    symbols.insert(artifact);
    declaration->removeAttr(kProgramAttrName);
    return CallBuilder(declaration, artifact).build();
  }

  /// Null after an error.
  StringAttr compile(ModuleOp program) {
    usePlainLocations(program);
    std::string text = printProgram(program, /*withLocations=*/true);
    Fp8attnCompileOptions options = {.target = target.c_str(),
                                     .pipelineOptions = pipelineOptions.c_str(),
                                     .sourceName = "<attention>",
                                     .ptxas = ptxas.c_str(),
                                     .cacheDirectory = cache.c_str()};
    std::unique_ptr<Fp8attnCompilation, decltype(&fp8attnCompilationDestroy)>
        compilation(fp8attnCompile(text.data(), text.size(), &options),
                    fp8attnCompilationDestroy);
    size_t size;
    const void *bytes = fp8attnCompilationGetOutput(compilation.get(), &size);
    StringRef diagnostics = fp8attnCompilationGetDiagnostics(compilation.get());
    if (!bytes) {
      emitError(program.getLoc(), "cannot compile this attention:\n")
          << diagnostics.rtrim().str();
      return nullptr;
    }
    if (!diagnostics.empty())
      emitWarning(program.getLoc(), "while compiling this attention:\n")
          << diagnostics.rtrim().str();
    return StringAttr::get(&getContext(),
                           StringRef(static_cast<const char *>(bytes), size));
  }
};
} // namespace
