"""libfp8attn's C API, as declared in include/fp8attn-c."""

import ctypes
import functools
import importlib.metadata
import os
from collections.abc import Callable
from ctypes import POINTER, byref, c_char_p, c_int32, c_int64, c_size_t, c_uint64, c_void_p
from pathlib import Path
from typing import Any

from fp8attn._errors import Error, check_choice

MAX_RANK = 8
WORKSPACE_ALIGNMENT = 256
COMPLETIONS = ("random", "early", "late")


class Tensor(ctypes.Structure):
    _fields_ = (("data", c_void_p), ("sizes", c_int64 * MAX_RANK), ("strides", c_int64 * MAX_RANK))


class _CompileOptions(ctypes.Structure):
    _fields_ = (
        ("target", c_char_p),
        ("pipeline_options", c_char_p),
        ("source_name", c_char_p),
        ("ptxas", c_char_p),
        ("cache_directory", c_char_p),
        ("emit", c_int32),
    )


_ReadConstant = ctypes.CFUNCTYPE(c_void_p, c_void_p, c_char_p, POINTER(c_size_t))


class _ExplainOptions(ctypes.Structure):
    _fields_ = (
        ("target", c_char_p),
        ("recipe", c_char_p),
        ("read_constant", _ReadConstant),
        ("user_data", c_void_p),
    )


_SIGNATURES: dict[str, tuple[Any, ...]] = {
    "Compile": (c_void_p, c_char_p, c_size_t, POINTER(_CompileOptions)),
    "Explain": (c_void_p, c_char_p, c_size_t, POINTER(_ExplainOptions)),
    "CompilationDestroy": (None, c_void_p),
    "CompilationGetOutput": (c_void_p, c_void_p, POINTER(c_size_t)),
    "CompilationGetDiagnostics": (c_char_p, c_void_p),
    "GetRecipeName": (c_char_p, c_size_t),
    "GetRecipeScaling": (c_char_p, c_size_t, c_size_t),
    "ErrorGetMessage": (c_char_p, c_void_p),
    "ErrorDestroy": (None, c_void_p),
    "DeviceOpenCuda": (c_void_p, c_int32, POINTER(c_void_p)),
    "DeviceOpenSimulator": (c_void_p, c_char_p, c_int32, c_uint64, POINTER(c_void_p)),
    "DeviceGetTarget": (c_char_p, c_void_p),
    "ProgramLoad": (c_void_p, c_void_p, c_char_p, c_size_t, POINTER(c_void_p)),
    "ProgramInferShapes": (c_void_p, c_void_p, POINTER(Tensor), c_size_t, POINTER(c_size_t)),
    "ProgramRun": (c_void_p, c_void_p, c_char_p, c_size_t, c_void_p, c_size_t, c_void_p),
}


@functools.cache
def api() -> ctypes.CDLL:
    path = os.environ.get("FP8ATTN_LIBRARY") or Path(__file__).with_name("libfp8attn.so")
    try:
        library = ctypes.CDLL(os.path.abspath(path))
    except OSError as error:
        raise Error(f"{error}. Run './dev build', or set FP8ATTN_LIBRARY to the library") from None
    for name, (result, *parameters) in _SIGNATURES.items():
        function = getattr(library, f"fp8attn{name}")
        function.restype, function.argtypes = result, parameters
    return library


def check(error: int | None) -> None:
    if error:
        message = api().fp8attnErrorGetMessage(error).decode(errors="replace")
        api().fp8attnErrorDestroy(error)
        raise Error(message)


@functools.cache
def recipe_table() -> dict[str, list[str]]:
    """Each recipe's scaling of Q, K and V."""
    table: dict[str, list[str]] = {}
    while name := api().fp8attnGetRecipeName(index := len(table)):
        table[name.decode()] = [api().fp8attnGetRecipeScaling(index, i).decode() for i in range(3)]
    return table


@functools.cache
def open_gpu(ordinal: int) -> int:
    device = c_void_p()
    check(api().fp8attnDeviceOpenCuda(ordinal, byref(device)))
    return device.value or 0


@functools.cache
def open_simulator(target: str, completion: str) -> int:
    check_choice("FP8ATTN_SIMULATE_COMPLETION", completion, COMPLETIONS)
    device, mode = c_void_p(), COMPLETIONS.index(completion)
    check(api().fp8attnDeviceOpenSimulator(os.fsencode(target), mode, 0, byref(device)))
    return device.value or 0


def _cache_directory() -> bytes | None:
    default = os.path.join(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "fp8attn")
    return os.fsencode(os.path.expanduser(os.environ.get("FP8ATTN_CACHE_DIR", default))) or None


def wheel_ptxas() -> bytes | None:
    """The library finds a toolkit's ptxas by itself, but cannot know of one that pip installed."""
    wheel = next(iter(importlib.metadata.distributions(name="nvidia-cuda-nvcc")), None)
    if wheel is None or os.environ.get("FP8ATTN_PTXAS"):
        return None
    return os.fsencode(str(wheel.locate_file("nvidia/cu13/bin/ptxas")))


def compile_artifact(source: str, device: int, pipeline_options: bytes) -> bytes:
    options = _CompileOptions(
        target=api().fp8attnDeviceGetTarget(device),
        pipeline_options=pipeline_options,
        source_name=b"fp8attn",
        ptxas=wheel_ptxas(),
        cache_directory=_cache_directory(),
    )
    text = source.encode()
    return _output(api().fp8attnCompile(text, len(text), byref(options)), "compile this call")


def _output(compilation: int, task: str) -> bytes:
    size = c_size_t()
    try:
        if output := api().fp8attnCompilationGetOutput(compilation, byref(size)):
            return ctypes.string_at(output, size.value)
        diagnostics = api().fp8attnCompilationGetDiagnostics(compilation)
        raise Error(f"cannot {task}:\n{diagnostics.decode(errors='replace').strip()}")
    finally:
        api().fp8attnCompilationDestroy(compilation)


def explain(
    graph: str, target: str, recipe: str | None, read: Callable[[str], bytes | None]
) -> bytes:
    latest = c_char_p()
    errors: list[BaseException] = []

    def read_constant(_: None, name: bytes, size: Any) -> int | None:
        try:
            data = latest.value = None if errors else read(name.decode())
        except BaseException as error:  # It cannot pass through C.
            errors.append(error)
            return None
        size[0] = len(data or b"")
        return ctypes.cast(latest, c_void_p).value

    text, name = graph.encode(), recipe.encode() if recipe else None
    options = _ExplainOptions(target.encode(), name, _ReadConstant(read_constant))
    rows = _output(api().fp8attnExplain(text, len(text), byref(options)), "read this graph")
    if errors:
        raise errors[0]
    return rows


def load_program(artifact: bytes, device: int) -> int:
    program = c_void_p()
    check(api().fp8attnProgramLoad(device, artifact, len(artifact), byref(program)))
    return program.value or 0


def workspace_bytes(program: int, tensors: list[Tensor]) -> int:
    size, array = c_size_t(), (Tensor * len(tensors))(*tensors)
    check(api().fp8attnProgramInferShapes(program, array, len(tensors), byref(size)))
    return size.value
