//===- Source.cpp - Parsing a user's MLIR text ----------------------------===//

#include "fp8attn/Compiler/Source.h"

#include "Limits.h"
#include "fp8attn/InitAll.h"
#include "mlir/Bytecode/BytecodeReader.h"
#include "mlir/Parser/Parser.h"
#include "llvm/Support/ConvertUTF.h"

using namespace mlir;
using namespace fp8attn;

Source::Source(StringRef text, StringRef name, raw_ostream &diagnostics)
    : context(MLIRContext::Threading::DISABLED),
      handler(buffers, &context, diagnostics) {
  text.consume_front("\xEF\xBB\xBF");
  // Locations count line feeds, so a file with none would be a single line.
  std::string lines = text.str();
  if (!text.contains('\n'))
    std::ranges::replace(lines, '\r', '\n');
  buffers.AddNewSourceBuffer(llvm::MemoryBuffer::getMemBufferCopy(lines, name),
                             SMLoc());
  DialectRegistry registry;
  registerAllDialects(registry);
  context.appendDialectRegistry(registry);
  context.printOpOnDiagnostic(false);
}

Location Source::getLocation() {
  StringRef name = buffers.getMemoryBuffer(1)->getBufferIdentifier();
  return FileLineColLoc::get(&context, name, /*line=*/0, /*column=*/0);
}

/// Puts the name of `%q` into its location, where the signature and error
/// messages find it.
static void keepName(BlockArgument argument, llvm::SourceMgr &buffers) {
  auto location = dyn_cast<FileLineColLoc>(argument.getLoc());
  if (!location || location.getFilename() !=
                       buffers.getMemoryBuffer(1)->getBufferIdentifier())
    return;
  const char *start =
      buffers
          .FindLocForLineAndColumn(1, location.getLine(), location.getColumn())
          .getPointer();
  if (!start || *start != '%')
    return;
  StringRef name(start + 1, std::strcspn(start + 1, ": \t\r\n"));
  argument.setLoc(
      NameLoc::get(StringAttr::get(argument.getContext(), name), location));
}

OwningOpRef<ModuleOp> Source::parse() {
  StringRef text = buffers.getMemoryBuffer(1)->getBuffer();
  if (llvm::hasUTF16ByteOrderMark({text.data(), text.size()})) {
    emitError(getLocation(), "the file is UTF-16; save it as UTF-8");
    return nullptr;
  }
  // Its reader trusts its input, and the limits cannot be checked beforehand.
  if (isBytecode(*buffers.getMemoryBuffer(1))) {
    emitError(getLocation(),
              "the file is MLIR bytecode; fp8attn-opt turns it into text");
    return nullptr;
  }
  if (failed(checkTextLimits(text, getLocation())))
    return nullptr;
  OwningOpRef<ModuleOp> module = parseSourceFile<ModuleOp>(buffers, &context);
  if (!module)
    return nullptr;
  for (auto function : module->getOps<func::FuncOp>())
    if (!function.isExternal())
      for (BlockArgument argument : function.getArguments())
        keepName(argument, buffers);
  return module;
}

func::FuncOp fp8attn::getEntryPoint(ModuleOp module) {
  auto functions = llvm::filter_to_vector(
      module.getOps<func::FuncOp>(),
      [](func::FuncOp function) { return function.isPublic(); });
  if (functions.size() == 1)
    return functions.front();
  emitError(module.getLoc(), "expected one public function, but found ")
      << functions.size();
  return nullptr;
}
