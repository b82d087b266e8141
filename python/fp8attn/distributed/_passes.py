"""The forward and the backward pass of one rank's queries, for the heads that it has."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from fp8attn._attention import attention
from fp8attn._gradient import Gradients, attention_backward
from fp8attn._merge import merge
from fp8attn._quantized import Quantized
from fp8attn.distributed import _chunks, _keys, _operands
from fp8attn.distributed._chunks import Chunks
from fp8attn.distributed._parts import Band, Part
from fp8attn.distributed._peers import Peers

#: What a backward pass needs for each query, besides Q.
_ROWS = ("out", "lse", "grad_out")


def _select(chunks: Chunks, names: Sequence[str]) -> Chunks:
    """The named operands that there are, with their scales."""
    return {key: x for key, x in chunks.items() if key.removesuffix(".scale") in names}


def backward_operands(chunks: Chunks) -> Chunks:
    """A backward pass reads V only in its transposed form, if it has one."""
    unused = _select(chunks, ["v"]) if "v.transposed" in chunks else {}
    return {name: x for name, x in chunks.items() if name not in unused}


@dataclass(frozen=True)
class Passes:
    """`scores` are the options of `attention` that all parts share."""

    peers: Peers
    gathers: bool
    band: Band
    scores: dict[str, Any]
    blocks: _operands.Blocks

    def _circulate(self, keys: Chunks, visit: _keys.Visitor) -> Chunks:
        if self.gathers:
            return _keys.all_gather(self.peers, keys, visit, own_first=not self.band.has_window)
        return _keys.ring(self.peers, keys, visit)

    def _calls(
        self, owners: Sequence[int], chunks: Chunks, sinks: torch.Tensor | None
    ) -> Iterator[tuple[Part, list[Quantized], dict[str, Any]]]:
        for part in self.band.parts(self.peers, owners, chunks["q"]):
            spans = {"q": part.queries, "k": part.keys, "v": part.keys}
            qkv = [_operands.operand(chunks, self.blocks, *entry) for entry in spans.items()]
            own_sinks = sinks if part.is_first else None
            yield part, qkv, {"layout": "bhsd", "sinks": own_sinks, **self.scores, **part.mask}

    def forward(
        self, chunks: Chunks, sinks: torch.Tensor | None, dtype: torch.dtype
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """The output and the log-sum-exp."""
        merged: dict[int, tuple[torch.Tensor, torch.Tensor]] = {}
        resident = _select(chunks, ["q", "k.mean"])

        def visit(owners: Sequence[int], keys: Chunks) -> Chunks:
            for part, qkv, options in self._calls(owners, resident | keys, sinks):
                indices = range(2)[part.queries]
                results = attention(*qkv, return_lse=True, out_dtype=dtype, **options)
                halves = (x.chunk(len(indices), 2) for x in results)
                for index, out, lse in zip(indices, *halves, strict=True):
                    if not part.is_first:
                        outs, lses = zip(merged[index], (out, lse), strict=True)
                        out, lse = merge(outs, lses, layout="bhsd", out_dtype=torch.float32)
                    merged[index] = out, lse
            return {}

        self._circulate(_select(chunks, ["k", "v"]), visit)
        outs, lses = zip(merged[0], merged[1], strict=True)
        return torch.stack([x.to(dtype) for x in outs], 2), torch.stack(lses, 2)

    def backward(
        self, chunks: Chunks, sinks: torch.Tensor | None, dtype: torch.dtype, **settings: Any
    ) -> tuple[Chunks, list[Gradients]]:
        """The gradients of q, k and v, and what each call of `attention_backward` gave besides.

        `chunks` also has `_ROWS`.
        """
        query_gradient = torch.zeros_like(chunks["q"], dtype=torch.float32)
        extras = []

        def visit(owners: Sequence[int], keys: Chunks) -> Chunks:
            value = keys["v" if "v" in keys else "v.transposed"]
            like = {"k": keys["k"], "v": value}
            totals = _chunks.apply(lambda x: torch.zeros_like(x, dtype=dtype), like)
            for part, (q, k, v), options in self._calls(owners, chunks | keys, sinks):
                out, lse, grad_out = (
                    chunks[name][:, :, part.queries].flatten(2, 3) for name in _ROWS
                )
                gradients = attention_backward(
                    q, k, v, out, lse, grad_out, result_dtype=dtype, **options, **settings
                )
                for name, total in {"q": query_gradient, **totals}.items():
                    span = part.queries if name == "q" else part.keys
                    total[:, :, span].flatten(2, 3).add_(getattr(gradients, name))
                extras.append(gradients._replace(q=None, k=None, v=None))
            return totals

        keys = _select(chunks, ["k", "k.transposed", "v", "v.transposed"])
        totals = self._circulate(keys, visit)
        return {"q": query_gradient.to(dtype), **totals}, extras
