"""The attention of well-known models, beside torch's SDPA and FlashAttention-3."""

import argparse
import functools
import itertools
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch.nn.attention.varlen import varlen_attn

import fp8attn
from fp8attn.bench import inputs, measure, peers

Call = Callable[[], torch.Tensor]

CONTESTANTS = {
    "bf16-in": "fp8attn from BF16 tensors: the public call, with its quantizers",
    "sdpa": "torch in BF16. It has no soft cap or sinks, and takes a window as a mask",
    "fa3-bf16": "FlashAttention-3 in BF16. It has no sinks",
    "kernel": "fp8attn, the kernel alone: per-tensor scales, V packed beforehand",
    "fa3": "FlashAttention-3 in FP8, from quantized tensors. It has no sinks",
}
COMPARISONS = (("bf16-in", "sdpa"), ("bf16-in", "fa3-bf16"), ("kernel", "fa3"))
DTYPES = {"BF16": torch.bfloat16, "FP16": torch.float16}


@dataclass(frozen=True)
class Model:
    """One layer's call. The batch is ragged if its lengths differ."""

    lengths: tuple[int, ...]
    heads: int
    head_size: int
    key_heads: int | None = None
    value_size: int | None = None
    keys: int | None = None
    causal: bool = False
    window: int | None = None
    softcap: float | None = None
    sinks: bool = False


_LLAMA = Model((), 32, 128, key_heads=8, causal=True)
MODELS = {
    "ViT-B, 64 x 197": Model((197,) * 64, 12, 64),
    "Stable Diffusion, cross": Model((4096,) * 2, 8, 40, keys=77),
    "Flux": Model((4608,), 24, 128),
    "Wan": Model((75600,), 40, 128),
    **{
        f"Llama 3, {length:,}": replace(_LLAMA, lengths=(length,))
        for length in (512, 1024, 2048, 8192, 32768, 131072)
    },
    "gpt-oss, window": Model((8192,), 64, 64, key_heads=8, causal=True, window=128, sinks=True),
    "gpt-oss, full": Model((8192,), 64, 64, key_heads=8, causal=True, sinks=True),
    "Gemma 2, 1,024": Model((1024,) * 4, 16, 256, key_heads=8, causal=True, softcap=50),
    "Gemma 2, 8,192": Model((8192,), 16, 256, key_heads=8, causal=True, softcap=50),
    "DeepSeek, 1,024": Model((1024,), 128, 192, value_size=128, causal=True),
    "DeepSeek, 4,096": Model((4096,), 128, 192, value_size=128, causal=True),
    "Ragged, 1 to 8,000": Model(
        (1, 17, 8000, 130, 2501, 64, 777, 5003, 300, 1290), 16, 128, causal=True
    ),
}


class Contest:
    """A model's tensors, and each contestant's call on them."""

    def __init__(self, model: Model, dtype: torch.dtype, device: str = "cuda") -> None:
        self.model, lengths = model, model.lengths
        self.is_ragged = len(set(lengths)) > 1
        batch, queries = (1, sum(lengths)) if self.is_ragged else (len(lengths), lengths[0])
        q, k, v = inputs.generate(
            "normal",
            (batch, queries, model.heads, model.head_size),
            (batch, model.keys or queries, model.key_heads or model.heads, model.head_size),
            device,
            dtype,
        )
        self.tensors = q, k, v[..., : model.value_size].contiguous()
        self.offsets = torch.tensor([0, *itertools.accumulate(lengths)], device=device).int()
        self.sinks = torch.linspace(-2, 2, model.heads, device=device) if model.sinks else None
        self.window = None if model.window is None else (model.window - 1, 0)
        self.layout: dict[str, Any] = {}
        if self.is_ragged:
            self.tensors = q[0], k[0], self.tensors[2][0]
            self.layout.update(layout="thd", cu_seqlens_q=self.offsets, cu_seqlens_k=self.offsets)

    def bind(self, name: str) -> Call:
        if name == "sdpa":
            return self._torch()
        if name.startswith("fa3"):
            return self._flash_attention(quantized=name == "fa3")
        operands: Any = self.tensors
        if name == "kernel":
            operands = fp8attn.quantize(*operands, recipe="tensor", **self.layout)
        return functools.partial(
            fp8attn.attention,
            *operands,
            causal=self.model.causal,
            window=self.window,
            softcap=self.model.softcap,
            sinks=self.sinks,
            **self.layout,
        )

    def _varlen_arguments(self) -> tuple[Any, ...]:
        return self.offsets, self.offsets, max(self.model.lengths), max(self.model.lengths)

    def _torch(self) -> Call:
        if self.is_ragged:
            window = -1, 0 if self.model.causal else -1
            attend: Callable[..., Any] = varlen_attn
            return functools.partial(
                attend, *self.tensors, *self._varlen_arguments(), window_size=window
            )
        q, k, v = (x.transpose(1, 2) for x in self.tensors)
        mask = None
        if self.window:
            mask = q.new_ones(q.shape[2], k.shape[2], dtype=torch.bool).tril().triu(-self.window[0])
        return functools.partial(
            torch.nn.functional.scaled_dot_product_attention,
            *(q, k, v, mask),
            is_causal=self.model.causal and mask is None,
            enable_gqa=q.shape[1] != k.shape[1],
        )

    def _flash_attention(self, quantized: bool) -> Call:
        module, model = peers.flash_attention_module(), self.model
        operands, options = self.tensors, dict[str, Any]()
        if quantized:
            plain = peers.quantize(operands, compiled=False)
            operands = plain.data
            for name, scale in zip("qkv", plain.scales, strict=True):
                options[f"{name}_descale"] = scale.expand(len(model.lengths), operands[1].shape[-2])
        return functools.partial(
            module.flash_attn_varlen_func if self.is_ragged else module.flash_attn_func,
            *operands,
            *(self._varlen_arguments() if self.is_ragged else ()),
            causal=model.causal,
            window_size=self.window or (-1, -1),
            softcap=model.softcap or 0.0,
            **options,
        )

    def errors(self) -> dict[str, float]:
        """Of the public call, on the last sequence."""
        out, tensors = self.bind("bf16-in")(), self.tensors
        if self.is_ragged:
            out, *last = (x[None, -self.model.lengths[-1] :] for x in (out, *tensors))
            tensors = last[0], last[1], last[2]
        sink = None if self.sinks is None else float(self.sinks[-1])
        model, rows = self.model, measure.checked_rows(out)
        exact = measure.exact_rows(tensors, model.causal, model.window, model.softcap, sink)
        return {"error": measure.relative_error(rows, exact), "cosine": measure.cosine(rows, exact)}


def _run_model(model: Model, repeats: int) -> dict[str, Any]:
    errors = {name: Contest(model, dtype).errors() for name, dtype in DTYPES.items()}
    contest = Contest(model, torch.bfloat16)
    binders = {name: functools.partial(contest.bind, name) for name in CONTESTANTS}
    times, failures = measure.time_those_that_run(binders, repeats)
    return {"milliseconds": times, "errors": errors, "failures": failures}


def run(arguments: argparse.Namespace) -> dict[str, Any]:
    print("Microseconds, and the public call's relative L2 error and cosine against float64.")
    for name, meaning in CONTESTANTS.items():
        print(f"  {name:11}{meaning}")
    columns = "".join(f"{name:>10}" for name in CONTESTANTS)
    columns += "".join(f"{'/' + peer:>10}" for _, peer in COMPARISONS)
    print(f"\n{'':24}{columns}" + "".join(f"{name:>15}" for name in DTYPES))
    rows = {}
    for name, model in MODELS.items():
        row = rows[name] = _run_model(model, arguments.repeats)
        times = row["milliseconds"]
        cells = [
            f"{times[n] * 1e3:10.1f}" if n in times else f"{'failed':>10}" for n in CONTESTANTS
        ]
        cells += [
            f"{times[peer] / times[ours]:9.2f}x" if {ours, peer} <= set(times) else f"{'':10}"
            for ours, peer in COMPARISONS
        ]
        cells += [f"{e['error']:8.1%}{e['cosine']:7.4f}" for e in row["errors"].values()]
        print(f"{name:24}{''.join(cells)}", flush=True)
    failures = dict.fromkeys(f for row in rows.values() for f in row["failures"].items())
    for name, reason in failures:
        print(f"{name} failed: {reason}")
    failed = any(name == ours for name, _ in failures for ours, _ in COMPARISONS)
    return {"contestants": CONTESTANTS, "rows": rows, "failed": failed}
