"""Runs PTX text on the simulator, with numpy arrays as global memory."""

import ctypes
import re
from pathlib import Path

import numpy as np

COMPLETIONS = ("early", "late", "random")
ORDERINGS = ("strict", "in order")

_library = ctypes.CDLL(str(Path(__file__).parents[2] / "build/lib/libFP8AttnRawPTX.so"))
_library.encodeTensorMap.restype = _library.runKernel.restype = ctypes.c_char_p


class SimulatorError(Exception):
    pass


class _Spec(ctypes.Structure):
    _fields_ = (
        ("address", ctypes.c_void_p),
        ("element_bytes", ctypes.c_uint),
        ("rank", ctypes.c_uint),
        ("sizes", ctypes.c_uint64 * 5),
        ("strides", ctypes.c_uint64 * 5),
        ("box", ctypes.c_uint32 * 5),
        ("swizzle", ctypes.c_uint),
    )


def _check(message):
    if message:
        raise SimulatorError(message.decode())


class TensorMap:
    """A tensor map of `array`; `box` is in numpy's order of axes."""

    def __init__(self, array, box, swizzle=0):
        self.array = array
        self.encoded = np.zeros(128, np.uint8)
        axes = array.shape[::-1], array.strides[::-1], tuple(box[::-1])
        spec = _Spec(array.ctypes.data, array.itemsize, array.ndim, *axes, swizzle)
        _check(_library.encodeTensorMap(ctypes.byref(spec), self.encoded.ctypes))


def run(
    ptx,
    *arguments,
    grid=(1,),
    threads=32,
    shared=0,
    completion="random",
    seed=0,
    target=None,
    ordering="strict",
):
    """Launches the first kernel. Arguments are arrays, tensor maps and numpy scalars."""
    target = target or ("sm_100a" if ".target sm_100a" in ptx else "sm_90a")
    values, buffers = [], []
    for argument in arguments:
        if isinstance(argument, TensorMap):
            values.append(argument.encoded)
            buffers.append(argument.array)
        elif isinstance(argument, np.ndarray):
            values.append(np.array(argument.ctypes.data, np.uint64))
            buffers.append(argument)
        else:
            values.append(np.array(argument))
    bounds = map(np.lib.array_utils.byte_bounds, buffers)
    memory = np.array([(low, high - low) for low, high in bounds], np.uint64)
    pointers = np.array([value.ctypes.data for value in values], np.uint64)
    _check(
        _library.runKernel(
            ptx.encode(),
            re.search(r"\.entry (\w+)", ptx)[1].encode(),
            np.array((*grid, 1, 1)[:3], np.uint32).ctypes,
            threads,
            shared,
            pointers.ctypes,
            len(pointers),
            memory.ctypes,
            len(memory),
            COMPLETIONS.index(completion),
            seed,
            target.encode(),
            ORDERINGS.index(ordering),
        )
    )


def kernel(body, pointers=(), maps=(), target="sm_90a"):
    """Wraps `body` in a kernel that takes the tensor maps and then the pointers.

    Each parameter's generic address is in the register of its name, %t is the thread's index and
    %smem the address of shared memory.
    """
    parameters = [f".param .align 64 .b8 {name}[128]" for name in maps]
    parameters += [f".param .u64 {name}" for name in pointers]
    setup = [f".reg .b64 %{name}; cvta.param.u64 %{name}, {name};" for name in maps]
    setup += [f".reg .b64 %{name}; ld.param.u64 %{name}, [{name}];" for name in pointers]
    return f""".version 8.8
.target {target}
.address_size 64
.extern .shared .align 1024 .b8 smem[];
.visible .entry test({", ".join(parameters)})
{{
.reg .pred %p<8>; .reg .b16 %h<8>; .reg .b32 %r<160>, %t, %smem; .reg .b64 %d<8>;
mov.u32 %t, %tid.x; mov.u32 %smem, smem;
{" ".join(setup)}
{body}
}}
"""
