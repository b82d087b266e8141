"""Compiles Triton and Gluon kernels without a GPU, and runs their PTX on the simulator."""

import os
import re

import numpy as np
import torch
import triton
from raw_ptx import run
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource
from triton.experimental.gluon._runtime import GluonASTSource

TYPES = {
    "fp8e4nv": torch.float8_e4m3fn,
    "fp8e5": torch.float8_e5m2,
    "fp16": torch.float16,
    "bf16": torch.bfloat16,
    "fp32": torch.float32,
}


def compile_for(chip, function, types, constants, **options):
    signature = dict(zip(function.arg_names, types + ["constexpr"] * len(constants), strict=True))
    aligned = {(i,): [["tt.divisibility", 16]] for i, t in enumerate(types) if "<" not in t}
    source = GluonASTSource if function.is_gluon() else ASTSource
    with triton.knobs.cache.scope():
        triton.knobs.cache.dir = os.path.join(os.environ["FP8ATTN_CACHE_DIR"], "triton")
        compiled = triton.compile(
            source(function, signature, constants, aligned), GPUTarget("cuda", chip, 32), options
        )
    assert ("wgmma.mma_async" if chip == 90 else "tcgen05.") in compiled.asm["ptx"]
    return compiled


def launch(compiled, *arguments, edit=lambda ptx: ptx, ordering="in order", **options):
    scratch = np.uint64(0), np.uint64(0)
    options |= {"threads": 32 * compiled.metadata.num_warps, "shared": compiled.metadata.shared}
    run(edit(compiled.asm["ptx"]), *arguments, *scratch, ordering=ordering, **options)


def codes(x):
    return x.contiguous().view(torch.uint8).numpy().view(f"u{x.itemsize}")


def replace(pattern, replacement):
    def edit(ptx):
        ptx, count = re.subn(pattern, replacement, ptx)
        assert count
        return ptx

    return edit
