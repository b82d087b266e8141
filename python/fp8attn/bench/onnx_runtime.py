"""One fused attention in ONNX Runtime, beside the same call from Python."""

import argparse
import importlib.util
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch

import fp8attn
from fp8attn.bench import inputs

SHAPES = ((1, 1024, 16, 128), (4, 4096, 16, 128), (1, 16384, 16, 128))

#: Causal attention in [batch, tokens, heads, channels], as PyTorch exports it.
_MODEL = """
<ir_version: 11, opset_import: ["": 23]>
attention (float16[b, s, 16, 128] q, float16[b, s, 16, 128] k, float16[b, s, 16, 128] v)
    => (float16[b, s, 16, 128] out) {
  query = Transpose<perm = [0, 2, 1, 3]>(q)
  key = Transpose<perm = [0, 2, 1, 3]>(k)
  value = Transpose<perm = [0, 2, 1, 3]>(v)
  heads = Attention<is_causal = 1>(query, key, value)
  out = Transpose<perm = [0, 2, 1, 3]>(heads)
}
"""
_CUDA = "CUDAExecutionProvider"


def _open_session() -> Any:
    import onnx
    import onnxruntime

    import fp8attn.onnx

    providers = [_CUDA] * (_CUDA in onnxruntime.get_available_providers())
    with tempfile.TemporaryDirectory() as directory:
        original, fused = Path(directory, "original.onnx"), Path(directory, "fused.onnx")
        onnx.save(onnx.parser.parse_model(_MODEL), original)
        fp8attn.onnx.fuse(original, fused, recipe="auto", require_fused=True)
        options = fp8attn.onnx.session_options()
        return onnxruntime.InferenceSession(fused, options, [*providers, "CPUExecutionProvider"])


def _bind(session: Any, tensors: inputs.Tensors) -> Callable[[], torch.Tensor]:
    """The CPU provider passes addresses on unread, so it too can be given the GPU's."""
    device = "cuda" if _CUDA in session.get_providers() else "cpu"
    binding, out = session.io_binding(), torch.empty_like(tensors[0])
    for name, x in zip("qkv", tensors, strict=True):
        binding.bind_input(name, device, 0, np.float16, list(x.shape), x.data_ptr())
    binding.bind_output("out", device, 0, np.float16, list(out.shape), out.data_ptr())

    def call() -> torch.Tensor:
        session.run_with_iobinding(binding)
        return out

    return call


def _milliseconds(call: Callable[[], object], calls: int = 15) -> float:
    times = []
    for _ in range(calls):
        start = time.perf_counter()
        call()
        torch.cuda.synchronize()
        times.append((time.perf_counter() - start) * 1e3)
    return statistics.median(times)


def _measure(session: Any, shape: tuple[int, int, int, int]) -> dict[str, float]:
    q, k, v = (x.half() for x in inputs.generate("normal", shape, shape, "cuda"))
    on_host = [x.cpu() for x in (q, k, v)]
    feeds = {name: x.numpy() for name, x in zip("qkv", on_host, strict=True)}
    calls: dict[str, Callable[[], Any]] = {
        "Python, GPU": lambda: fp8attn.attention(q, k, v, causal=True),
        "ONNX, GPU": _bind(session, (q, k, v)),
        "Python, host": lambda: fp8attn.attention(*(x.cuda() for x in on_host), causal=True).cpu(),
        "ONNX, host": lambda: session.run(None, feeds)[0],
    }
    expected = calls["Python, GPU"]().float()
    torch.cuda.synchronize()
    for name, call in calls.items():
        if not torch.allclose(torch.as_tensor(call()).to(expected), expected, atol=0.01):
            raise fp8attn.Error(f"'{name}' gives another result than the Python call")
    return {name: _milliseconds(call) for name, call in calls.items()}


def run(arguments: argparse.Namespace) -> dict[str, Any]:
    if not (importlib.util.find_spec("onnx") and importlib.util.find_spec("onnxruntime")):
        print("Left out: it needs 'fp8attn[onnx]'.")
        return {}
    session = _open_session()
    provider = session.get_providers()[0]
    print(f"Causal attention from FP16, with {provider}: wall-clock ms until the GPU is idle.")
    print("The tensors are in the GPU's memory, or in the host's and copied both ways.")
    times = {}
    for shape in SHAPES:
        times[str(shape)] = row = _measure(session, shape)
        print(f"  {shape!s:20}" + "".join(f"  {name}:{ms:7.3f}" for name, ms in row.items()))
    return {"provider": provider, "milliseconds": times}
