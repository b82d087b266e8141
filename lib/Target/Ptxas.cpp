//===- Ptxas.cpp - Assembling PTX -----------------------------------------===//

#include "fp8attn/Target/DeviceCode.h"

#include "llvm/ADT/ScopeExit.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/MemoryBuffer.h"
#include "llvm/Support/Path.h"
#include "llvm/Support/Process.h"
#include "llvm/Support/Program.h"
#include "llvm/Support/Regex.h"

#include <dlfcn.h>

using namespace mlir;
namespace fs = llvm::sys::fs;

static std::string getEnvironment(StringRef name) {
  return llvm::sys::Process::GetEnv(name).value_or("");
}

/// Where pip puts NVIDIA's ptxas, if it also installed this library.
static std::string getPipPtxas() {
  Dl_info library;
  SmallString<128> path;
  if (!dladdr(reinterpret_cast<void *>(&getPipPtxas), &library) ||
      fs::real_path(library.dli_fname, path))
    return {};
  using llvm::sys::path::parent_path;
  return (parent_path(parent_path(path)) + "/nvidia/cu13/bin/ptxas").str();
}

FailureOr<std::string> fp8attn::findPtxas(StringRef requested,
                                          Location location) {
  std::string named =
      requested.empty() ? getEnvironment("FP8ATTN_PTXAS") : requested.str();
  if (!named.empty()) {
    auto path = llvm::sys::findProgramByName(named);
    if (path && fs::can_execute(*path))
      return *path;
    return emitError(location, "cannot find ptxas: '")
           << named << "'" << (requested.empty() ? " ($FP8ATTN_PTXAS)" : "")
           << " is not an executable file";
  }

  if (std::string path = getPipPtxas(); fs::can_execute(path))
    return path;
  if (auto path = llvm::sys::findProgramByName("ptxas"))
    return *path;
  for (const std::string &root :
       {getEnvironment("CUDA_HOME"), std::string("/usr/local/cuda")})
    if (!root.empty() && fs::can_execute(root + "/bin/ptxas"))
      return root + "/bin/ptxas";
  return emitError(location,
                   "cannot find ptxas in $PATH, $CUDA_HOME/bin or "
                   "/usr/local/cuda/bin; install the CUDA toolkit, 12.9 or "
                   "later, or set $FP8ATTN_PTXAS");
}

std::error_code fp8attn::writeFile(StringRef path, StringRef contents) {
  std::error_code error;
  llvm::raw_fd_ostream stream(path, error);
  if (error)
    return error;
  stream << contents;
  stream.close();
  error = stream.error();
  stream.clear_error();
  return error;
}

/// Reports what `log` says about the quality of the code.
static void diagnose(StringRef log, Location location) {
  // These come as "info", but mean that WGMMA was serialised or setmaxnreg
  // ignored, which costs most of the speed.
  const llvm::Regex scheduleLost("C75[0-9][0-9]");
  const llvm::Regex function("Function properties for (.*)");
  const llvm::Regex spill("([1-9][0-9]*) bytes spill stores");

  StringRef kernel;
  SmallVector<StringRef> match;
  for (StringRef line : llvm::split(log, '\n')) {
    if (scheduleLost.match(line))
      emitWarning(location, "ptxas did not keep the schedule: ") << line;
    else if (function.match(line, &match))
      kernel = match[1];
    else if (spill.match(line, &match))
      emitWarning(location, "kernel '")
          << kernel << "' spills " << match[1] << " bytes of registers";
    else if (line.contains("warning"))
      emitWarning(location, line);
  }
}

FailureOr<fp8attn::Cubin> fp8attn::assemble(StringRef ptx, StringRef chip,
                                            StringRef ptxas,
                                            Location location) {
  SmallString<128> directory;
  if (std::error_code error = fs::createUniqueDirectory("fp8attn", directory))
    return emitError(location, "cannot create a temporary directory: ")
           << error.message();
  llvm::scope_exit remove([&] { (void)fs::remove_directories(directory); });
  std::string input = (directory + "/kernels.ptx").str();
  std::string output = (directory + "/kernels.cubin").str();
  std::string log = (directory + "/log").str();
  if (std::error_code error = writeFile(input, ptx))
    return emitError(location, "cannot write '")
           << input << "': " << error.message();

  std::string problem;
  int status = llvm::sys::ExecuteAndWait(
      ptxas, {ptxas, "-v", "--gpu-name", chip, "-o", output, input},
      /*Env=*/std::nullopt, /*Redirects=*/{StringRef(), log, log},
      /*SecondsToWait=*/0, /*MemoryLimit=*/0, &problem);
  auto read = [](StringRef path) {
    auto file = llvm::MemoryBuffer::getFile(path);
    return file ? (*file)->getBuffer().str() : std::string();
  };
  Cubin cubin = {read(output), read(log)};
  if (status != 0 || cubin.bytes.empty())
    return emitError(location, "'")
           << ptxas << "' made no cubin (exit status " << status
           << "): " << StringRef(cubin.report + problem).trim().str();
  diagnose(cubin.report, location);
  return cubin;
}
