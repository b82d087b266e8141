"""Calls from many threads, streams and devices, and very many calls."""

import ctypes
import gc
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import harness

THREADS = 8


def test_threads_compile_and_call_at_once():
    """Each has a length and a stream of its own, and all race to load two kernels."""

    def call(index):
        qkv = harness.tensors(8 + index, head_size=40, seed=index)
        return harness.attention(*qkv, causal=bool(index % 2), recipe="tensor")

    def call_often(index):
        if not harness.ON_GPU:
            return [call(index)]
        with torch.cuda.stream(stream := torch.cuda.Stream()):
            results = [call(index) for _ in range(200)]
        stream.synchronize()
        return results

    with ThreadPoolExecutor(THREADS) as pool:
        for index, results in enumerate(pool.map(call_often, range(THREADS))):
            expected = call(index)
            for result in results:
                harness.assert_same_bits(result, expected)


@pytest.mark.gpu
def test_kernels_that_fill_the_gpu_share_it():
    """Persistent blocks of different streams must neither wait for nor disturb each other."""
    inputs = harness.tensors(2048, heads=16, kv_heads=4, batch=2)
    lengths = harness.integers([2048, 1500])

    def step():
        qkv = [x.detach().requires_grad_() for x in inputs]
        out = harness.attention(*qkv, causal=True, query_lengths=lengths, key_lengths=lengths)
        return out.detach(), *torch.autograd.grad(out, qkv, out.detach())

    def steps(stream):
        with torch.cuda.stream(stream):
            return [step() for _ in range(10)]

    expected = step()
    torch.cuda.synchronize()
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(steps, [torch.cuda.Stream() for _ in range(4)]))
    torch.cuda.synchronize()
    for result in (result for steps in results for result in steps):
        harness.assert_same_bits(result[0], expected[0])
        torch.testing.assert_close(result[1:], expected[1:], atol=1e-2, rtol=1e-2)


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_a_device_that_is_not_the_current_one():
    qkv = harness.tensors(300)
    out = harness.attention(*(x.to("cuda:1") for x in qkv))
    assert (out.device.index, torch.cuda.current_device()) == (1, 0)
    harness.assert_same_bits(out, harness.attention(*qkv))


class _Heap(ctypes.Structure):
    """glibc's ``struct mallinfo2``."""

    _fields_ = (("fields", ctypes.c_size_t * 10),)


def memory_in_use():
    """Bytes from malloc, Python's objects, and bytes of torch's GPU memory."""
    gc.collect()
    mallinfo = ctypes.CDLL(None).mallinfo2
    mallinfo.restype = _Heap
    mapped, _, _, allocated = mallinfo().fields[4:8]
    device = 0
    if harness.ON_GPU:
        torch.cuda.synchronize()
        device = torch.cuda.memory_reserved() + torch.cuda.memory_allocated()
    return mapped + allocated, sys.getallocatedblocks(), device


def test_many_calls_leak_nothing():
    """One of malloc's smallest blocks, or one object, in every fourth call would show."""
    calls = 100_000 if harness.ON_GPU else 10_000
    # The simulator is slow, so there every launch is empty.
    qkv = harness.tensors(64, batch=int(harness.ON_GPU))

    def measure(count):
        for _ in range(count):
            harness.attention(*qkv, recipe="block")
        return memory_in_use()

    before, after = measure(1000), measure(calls)
    heap, objects, device = (x - y for x, y in zip(after, before, strict=True))
    assert heap < 8 * calls
    assert objects < calls / 4
    assert device == 0
