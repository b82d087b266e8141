"""What surrounds the dense kernel: the quantizer, the host and the compiler."""

import argparse
import functools
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from typing import Any

import torch

import fp8attn
from fp8attn.bench import inputs, measure
from fp8attn.bench.measure import Case

CASE = Case("normal", head_size=128, length=4096, causal=False)

Call = Callable[[], object]


def quantizer(arguments: argparse.Namespace) -> dict[str, Any]:
    print(f"Quantizing BF16 q, k and v of {CASE.shape}; each value counts 2 bytes in and 1 out.")
    tensors = CASE.tensors()
    source = torch.stack(tensors)
    target = torch.empty_like(source)
    scale = torch.tensor(1 / 64, device="cuda")

    def bind(**options: Any) -> Call:
        return functools.partial(fp8attn.quantize, *tensors, **options)

    variants: dict[str, Callable[[], Call]] = {
        "copy": lambda: functools.partial(target.copy_, source),
        "static": functools.partial(bind, recipe="tensor", scales=(scale, scale, scale)),
        **{recipe: functools.partial(bind, recipe=recipe) for recipe in fp8attn.recipes()},
    }
    times, failures = measure.time_those_that_run(variants, arguments.repeats)
    for name, reason in failures.items():
        print(f"  {name} failed: {reason}")
    rates = {n: (4 if n == "copy" else 3) * source.numel() / ms / 1e9 for n, ms in times.items()}
    for name, rate in rates.items():
        share = rate / rates["copy"]
        print(f"  {name:16}{times[name]:7.3f} ms{rate:6.2f} TB/s{share:6.0%} of the copy")
    return {"milliseconds": times, "tb_per_s": rates, "failed": failures}


def _host_microseconds(call: Call, calls: int = 100, rounds: int = 30) -> float:
    """Rounds are short, so that the GPU's queue never fills and makes the host wait."""
    call()
    times = []
    for _ in range(rounds):
        torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(calls):
            call()
        times.append((time.perf_counter() - start) / calls * 1e6)
    return statistics.median(times)


def host(arguments: argparse.Namespace) -> dict[str, Any]:
    print("Host time of a cached call, with its allocations and launches.")
    shape = (1, 256, 2, 128)
    tensors = inputs.generate("normal", shape, shape, "cuda")
    operands = fp8attn.quantize(*tensors, recipe="tensor")
    q, k, v = (x.transpose(1, 2) for x in tensors)
    calls: dict[str, Call] = {
        "attention, BF16 in": functools.partial(fp8attn.attention, *tensors),
        "attention, FP8 in": functools.partial(fp8attn.attention, *operands),
        "fp8attn's SDPA": functools.partial(fp8attn.scaled_dot_product_attention, q, k, v),
        "torch's SDPA": functools.partial(
            torch.nn.functional.scaled_dot_product_attention, q, k, v
        ),
    }
    times = {name: _host_microseconds(call) for name, call in calls.items()}
    for name, microseconds in times.items():
        print(f"  {name:20}{microseconds:6.1f} us")
    return {"microseconds": times}


def _print_first_calls(head_sizes: list[int]) -> None:
    times = {}
    for head_size in head_sizes:
        shape = (1, 256, 2, head_size)
        tensors = inputs.generate("normal", shape, shape, "cuda")
        torch.cuda.synchronize()
        start = time.perf_counter()
        fp8attn.attention(*tensors, causal=True)
        torch.cuda.synchronize()
        times[head_size] = time.perf_counter() - start
    print(json.dumps(times))


def first_call(arguments: argparse.Namespace) -> dict[str, Any]:
    print("The first causal call from BF16 in a new process.")
    script = f"import {__name__} as module; module._print_first_calls({arguments.head_sizes})"
    command = [sys.executable, "-c", script]
    report = {}
    with tempfile.TemporaryDirectory() as cache:
        for state in ("empty disk cache", "warm disk cache"):
            environment = {**os.environ, "FP8ATTN_CACHE_DIR": cache}
            child = subprocess.run(command, env=environment, capture_output=True, text=True)
            if child.returncode:
                raise fp8attn.Error(f"the first call failed: {child.stderr.strip()[-400:]}")
            report[state] = times = json.loads(child.stdout)
            cells = "".join(f"  D={size}: {seconds:.2f} s" for size, seconds in times.items())
            print(f"  {state:18}{cells}", flush=True)
    return {"seconds": report}
