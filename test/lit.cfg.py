"""Configuration of the lit tests. Run them with `lit build/test`."""

import os
import shlex
import shutil
import subprocess
from pathlib import Path

import lit.formats

config.name = "fp8attn"
config.test_format = lit.formats.ShTest()
config.suffixes = [".mlir", ".ptx", ".test"]
config.excludes = ["Execute", "Inputs", "Python"]
config.test_source_root = os.path.join(config.source_dir, "test")
config.test_exec_root = os.path.join(config.binary_dir, "test")

gcc = ("gcc-16", "g++-16") if shutil.which("g++-16") else ("gcc", "g++")


def toolchain(c, cxx, flags):
    """CMake's arguments for a host, whose programs must find the C++ library when they run."""
    query = [cxx, *shlex.split(flags), "-print-file-name=libstdc++.so"]
    library = Path(subprocess.check_output(query, text=True).strip()).resolve()
    settings = {"C_COMPILER": c, "CXX_COMPILER": cxx, "CXX_FLAGS": flags}
    settings["BUILD_RPATH"] = library.parent
    return shlex.join(f"-DCMAKE_{name}={value}" for name, value in settings.items())


config.environment["PATH"] = os.pathsep.join(
    [os.path.join(config.binary_dir, "bin"), config.llvm_tools_dir, os.environ["PATH"]]
)
# A copy of the library, as the tests of embedding make, would not find the ptxas of ./dev.
if (ptxas := Path(config.binary_dir, "nvidia/cu13/bin/ptxas")).exists():
    config.environment["FP8ATTN_PTXAS"] = str(ptxas)
config.environment |= {x: os.environ[x] for x in ("CUDA_HOME", "FP8ATTN_PTXAS") if x in os.environ}
config.substitutions += [
    ("%{source}", config.source_dir),
    ("%{build}", config.binary_dir),
    ("%{examples}", os.path.join(config.source_dir, "examples")),
    ("%{compilers}", toolchain(config.c_compiler, config.cxx_compiler, config.cxx_flags)),
    # Debian's MLIR needs the system's C library, and conda-forge's GCC has one of its own.
    ("%{gcc}", toolchain(*gcc, "--sysroot=/")),
]

# Runs the @main of upstream dialects on the CPU, and prints each tensor on one line.
libraries = ",".join(
    os.path.join(config.llvm_library_dir, f"libmlir_{name}.so")
    for name in ["apfloat_wrappers", "c_runner_utils", "runner_utils"]
)
run_on_cpu = [
    "mlir-opt --convert-elementwise-to-linalg --one-shot-bufferize=bufferize-function-boundaries"
    " --convert-linalg-to-loops --expand-strided-metadata --lower-affine --arith-expand"
    " --convert-arith-to-apfloat --convert-scf-to-cf --convert-to-llvm"
    " --reconcile-unrealized-casts",
    f"mlir-runner --entry-point-result=void --shared-libs={libraries}",
    "sed 's/^Unranked.*/;/; s/-nan/nan/g'",
    r"tr -d '\n'",
    r"tr ';' '\n'",
]
config.substitutions.append(("%{run-on-cpu}", " | ".join(run_on_cpu)))
