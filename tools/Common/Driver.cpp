//===- Driver.cpp - What fp8attn-compile and fp8attn-run share ------------===//

#include "Driver.h"

#include "llvm/Support/FileSystem.h"
#include "llvm/Support/Path.h"

using namespace fp8attn;
using namespace llvm;

ExitOnError tools::exitOnError;

cl::OptionCategory &tools::getCategory() {
  static cl::OptionCategory category("fp8attn options");
  return category;
}

static cl::opt<std::string> inputPath(cl::Positional, cl::Required,
                                      cl::desc("<input file>"));
static cl::opt<std::string>
    pipelineOptions("options", cl::value_desc("name=value ..."),
                    cl::desc("More options of --attn-to-nvvm"),
                    cl::cat(tools::getCategory()));
static cl::opt<std::string> ptxas("ptxas", cl::value_desc("path"),
                                  cl::desc("The assembler to use"),
                                  cl::cat(tools::getCategory()));
static cl::opt<std::string> cache("cache", cl::value_desc("directory"),
                                  cl::desc("Keep artifacts here between runs"),
                                  cl::cat(tools::getCategory()));
static cl::opt<bool> verbose("verbose",
                             cl::desc("Print each kernel's resources"),
                             cl::cat(tools::getCategory()));

std::unique_ptr<MemoryBuffer> tools::start(int argc, char **argv,
                                           StringRef overview) {
  exitOnError.setBanner((sys::path::filename(argv[0]) + ": error: ").str());
  cl::HideUnrelatedOptions(getCategory());
  cl::SetVersionPrinter([](raw_ostream &os) { os << FP8ATTN_VERSION "\n"; });
  cl::ParseCommandLineOptions(argc, argv, overview);
  return readFile(inputPath);
}

std::string tools::compile(const MemoryBuffer &source,
                           const std::string &target, Fp8attnEmit emit) {
  std::string name = source.getBufferIdentifier().str();
  Fp8attnCompileOptions options = {.target = target.c_str(),
                                   .pipelineOptions = pipelineOptions.c_str(),
                                   .sourceName = name.c_str(),
                                   .ptxas = ptxas.c_str(),
                                   .cacheDirectory = cache.c_str(),
                                   .emit = emit};
  Fp8attnCompilation *compilation =
      fp8attnCompile(source.getBufferStart(), source.getBufferSize(), &options);
  errs() << fp8attnCompilationGetDiagnostics(compilation);
  if (verbose)
    errs() << fp8attnCompilationGetReport(compilation);
  size_t size;
  const void *bytes = fp8attnCompilationGetOutput(compilation, &size);
  if (!bytes)
    std::exit(1);
  std::string output(static_cast<const char *>(bytes), size);
  fp8attnCompilationDestroy(compilation);
  return output;
}

std::unique_ptr<MemoryBuffer> tools::readFile(StringRef path) {
  auto file = MemoryBuffer::getFileOrSTDIN(path);
  if (!file)
    exitWith("cannot read '{0}': {1}", path, file.getError().message());
  return std::move(*file);
}

void tools::replaceFile(StringRef path, StringRef contents) {
  auto write = [&](raw_ostream &stream) {
    auto &file = static_cast<raw_fd_ostream &>(stream);
    file << contents;
    file.flush();
    // The stream would abort at an error that nobody has cleared.
    std::error_code error = file.error();
    file.clear_error();
    return error ? createFileError(path, error) : Error::success();
  };
  if (path == "-" || !sys::fs::exists(path))
    return exitOnError(writeToOutput(path, write));
  // A link keeps its target, and a device or a pipe is not replaced.
  SmallString<256> file;
  if (sys::fs::is_regular_file(path) && !sys::fs::real_path(path, file))
    return exitOnError(writeToOutput(file, write));
  std::error_code error;
  raw_fd_ostream stream(path, error);
  exitOnError(error ? createFileError(path, error) : write(stream));
}
