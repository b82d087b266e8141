"""The backward pass against its peers, at head size 128."""

import argparse
import functools
import itertools
import statistics
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

import fp8attn
from fp8attn.bench import measure, peers
from fp8attn.bench.measure import Case

HEAD_SIZE = 128
CONTESTANTS = {
    "fp8attn": "fp8attn's backward from FP8 Q, K and V; quantizing and packing dO is timed",
    "cudnn-fp8": "cuDNN's FP8 backward, with all inputs and results in FP8",
    "sdpa-cudnn": "torch's BF16 backward, by cuDNN",
    "sdpa-flash": "torch's BF16 backward, by FlashAttention-2",
    "step": "fp8attn's forward and backward from BF16, with every quantizer",
    "step-mxfp8": "the same in MXFP8",
    "step-sdpa": "torch's BF16 forward and backward",
}
OURS = ("fp8attn", "step", "step-mxfp8")
BACKENDS = {"sdpa-cudnn": SDPBackend.CUDNN_ATTENTION, "sdpa-flash": SDPBackend.FLASH_ATTENTION}
#: FlashAttention-3's BF16 backward of August 2026 on an H100 80GB HBM3, timed by this benchmark's
#: method: TFLOP/s without a mask and causal, by length.
RECORDED_FLASH_ATTENTION = {1024: (450, 309), 4096: (557, 513), 16384: (594, 606)}
RECORDED = "fa3 (recorded)"
COMPARISONS = {
    "fp8attn": ("cudnn-fp8", *BACKENDS, RECORDED),
    "step": ("step-sdpa",),
    "step-mxfp8": ("step-sdpa",),
}

Call = Callable[[], Sequence[Any]]


class _Contest:
    """The contestants of one case. Each ``bind`` gives a call and the scales of its gradients."""

    def __init__(self, case: Case) -> None:
        self.case = case
        self.tensors = case.tensors()
        generator = torch.Generator("cuda").manual_seed(1)
        self.grad_out = torch.randn(case.shape, generator=generator, device="cuda").bfloat16()
        self.leaves = q, k, v = [x.detach().requires_grad_() for x in self.tensors]
        self.sdpa = peers.torch_sdpa((q, k, v), case.causal)
        self.exact = self._exact_head()

    def _exact_head(self) -> Sequence[torch.Tensor]:
        """The float64 gradients of the last head."""
        q, k, v = head = [x[-1, :, -1].double().requires_grad_() for x in self.tensors]
        scores = q @ k.T / HEAD_SIZE**0.5
        if self.case.causal:
            scores = scores.masked_fill(
                torch.ones_like(scores, dtype=torch.bool).triu(1), -torch.inf
            )
        return torch.autograd.grad(scores.softmax(-1) @ v, head, self.grad_out[-1, :, -1].double())

    def _differentiate(self, out: torch.Tensor) -> Sequence[torch.Tensor]:
        return torch.autograd.grad(out, self.leaves, self.grad_out, retain_graph=True)

    def bind(self, name: str) -> tuple[Call, Sequence[float]]:
        causal, ones = self.case.causal, (1.0, 1.0, 1.0)
        if name in BACKENDS:
            with sdpa_kernel(BACKENDS[name]):
                return functools.partial(self._differentiate, self.sdpa()), ones
        if name == "step-sdpa":
            return lambda: self._differentiate(self.sdpa()), ones
        if name in ("step", "step-mxfp8"):
            recipe = "auto" if name == "step" else "mxfp8"
            forward = functools.partial(
                fp8attn.attention, *self.leaves, causal=causal, recipe=recipe
            )
            return lambda: self._differentiate(forward()), ones

        recipe = "block" if name == "fp8attn" else "tensor"
        q, k, v = fp8attn.quantize(*self.tensors, recipe=recipe, for_backward=True)
        out, lse = fp8attn.attention(q, k, v, causal=causal, return_lse=True)
        if name == "cudnn-fp8":
            return peers.cudnn_backward(self.tensors, out, lse, self.grad_out, causal)
        arguments = q, k, v, out, lse, self.grad_out
        return lambda: fp8attn.attention_backward(*arguments, causal=causal)[:3], ones

    def run(self, repeats: int) -> dict[str, Any]:
        calls, errors, failures = {}, {}, {}
        for name in CONTESTANTS:
            try:
                call, scales = self.bind(name)
                errors[name] = max(
                    measure.relative_error(x[-1, :, -1].double() * scale, exact)
                    for x, scale, exact in zip(call(), scales, self.exact, strict=True)
                )
                calls[name] = call
            except Exception as error:  # A peer can fail in any way, and the others still count.
                failures[name] = measure.describe(error)
        times = measure.milliseconds(calls, repeats)
        # A backward pass has five products, and a forward pass two.
        work = {name: 3.5 if name.startswith("step") else 2.5 for name in times}
        tflops = {name: work[name] * self.case.flops / ms / 1e9 for name, ms in times.items()}
        recorded = RECORDED_FLASH_ATTENTION.get(self.case.length)
        if recorded and "H100" in torch.cuda.get_device_name():
            tflops[RECORDED] = recorded[self.case.causal]
        row = {"length": self.case.length, "causal": self.case.causal, "milliseconds": times}
        return row | {"tflops": tflops, "errors": errors, "failures": failures}


def speedups(rows: Sequence[dict[str, Any]]) -> dict[str, list[float]]:
    """Each of our contestants against the fastest of its peers, at each point."""
    ratios = {}
    for ours, others in COMPARISONS.items():
        speeds = [row["tflops"] for row in rows]
        if all(ours in x and x.keys() & others for x in speeds):
            ratios[ours] = [x[ours] / max(x.get(name, 0) for name in others) for x in speeds]
    return ratios


def run(arguments: argparse.Namespace) -> dict[str, Any]:
    print("TFLOP/s, and the largest relative L2 error of dQ, dK and dV against float64 autograd.")
    for name, description in CONTESTANTS.items():
        print(f"  {name:12}{description}")
    print(f"\n{'S':>7} {'mask':7}" + "".join(f"{name:>13}" for name in CONTESTANTS))
    rows = []
    for length, mask in itertools.product(arguments.lengths, arguments.masks):
        row = _Contest(Case("normal", HEAD_SIZE, length, mask == "causal")).run(arguments.repeats)
        cells = [
            f"{row['tflops'][n]:.0f} {row['errors'][n]:6.1%}" if n in row["tflops"] else "failed"
            for n in CONTESTANTS
        ]
        print(f"{length:7} {mask:7}" + "".join(f"{cell:>13}" for cell in cells), flush=True)
        rows.append(row)

    failures = dict.fromkeys(failure for row in rows for failure in row["failures"].items())
    for name, reason in failures:
        print(f"{name} failed: {reason}")
    ratios = speedups(rows)
    print("\nSpeed relative to the fastest peer at each point: geometric mean, and lowest point.")
    for name, values in ratios.items():
        others = [n for n in COMPARISONS[name] if any(n in row["tflops"] for row in rows)]
        mean = statistics.geometric_mean(values)
        print(f"  {name:12}{mean:5.2f}x{min(values):6.2f}x  against {', '.join(others)}")
    return {
        "contestants": CONTESTANTS,
        "rows": rows,
        "speedups": ratios,
        "failed": any(name in OURS for name, _ in failures),
    }
