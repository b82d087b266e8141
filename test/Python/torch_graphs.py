"""Attentions as people write them in PyTorch, and ways to run them fused."""

import math

import torch
import torch.nn.functional as F
from torch._dynamo.backends.common import aot_autograd
from torch._inductor.decomposition import select_decomp_table

from fp8attn.fx._compile import _FusionPass

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
E4M3 = torch.float8_e4m3fn


def fake_quantize(x, scale=1 / 64, dtype=E4M3):
    largest = torch.finfo(dtype).max
    return ((x.float() / scale).clamp(-largest, largest).to(dtype).float() * scale).to(x.dtype)


def dynamic(x, axes):
    return fake_quantize(x, x.float().abs().amax(axes, keepdim=True).clamp_min(1e-12) / 448)


def quantized(*tensors):
    return map(fake_quantize, tensors)


def future(q, k):
    return torch.ones(q.shape[-2], k.shape[-2], dtype=torch.bool, device=q.device).triu(1)


def unquantized(q, k, v):
    return F.scaled_dot_product_attention(q, k, v)


def sdpa(q, k, v):
    return F.scaled_dot_product_attention(*quantized(q, k, v))


def causal_gqa(q, k, v):
    q, k, v = quantized(q, k[:, :1], v[:, :1])
    return F.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True)


def decomposed(q, k, v):
    q, k, v = quantized(q, k, v)
    scores = q @ k.transpose(-2, -1) / math.sqrt(q.size(-1))
    out = scores.masked_fill(future(q, k), -math.inf).softmax(-1) @ v
    return out.transpose(1, 2).flatten(2)


def in_place(q, k, v):
    q, k, v = quantized(q, k, v)
    scores = q @ k.mT
    scores *= 0.125
    scores.masked_fill_(future(q, k), -1e4)
    out = F.dropout(F.softmax(scores, -1, dtype=torch.float32).to(q.dtype), 0.1, False) @ v
    return out.add_(q)


def einsum_window(q, k, v):
    q, k, v = (dynamic(x, (2, 3)).transpose(1, 2) for x in (q, k, v))
    scores = 20 * torch.tanh(torch.einsum("bihd,bjhd->bhij", q * 0.125, k) / 20)
    positions = torch.arange(q.shape[1], device=q.device)
    distance = positions[:, None] - positions
    scores = torch.where((distance >= 0) & (distance < 16), scores, -math.inf)
    return torch.einsum("bhij,bjhd->bihd", scores.softmax(-1), v)


def baddbmm_by_hand(q, k, v):
    q, k, v = (x.flatten(0, 1) for x in quantized(q, k, v))
    scores = torch.baddbmm(q.new_empty(()), q, k.mT, beta=0, alpha=0.125).float()
    weights = (scores - scores.max(-1, keepdim=True).values).exp()
    weights = (weights / weights.sum(-1, keepdim=True)).to(v.dtype)
    return torch.bmm(fake_quantize(weights, 1 / 448), v) * 0.5


def padding_mask(q, k, v):
    keep = (k[:, :1, None, :, 0] > -1).expand(-1, -1, q.shape[2], -1)
    q, k, v = dynamic(q, -1), dynamic(k, -1), fake_quantize(v, 1 / 8192, torch.float8_e5m2)
    return F.scaled_dot_product_attention(q, k, v, attn_mask=keep)


def bias_and_cache(q, k, v):
    bias = q[..., :1] * torch.cat([k, v], 2)[..., None, :, 0]
    k, v = torch.cat([k, v], 2), torch.cat([v, k], 2)
    return F.scaled_dot_product_attention(*quantized(q, k, v), attn_mask=bias, scale=0.1)


def chained(q, k, v):
    straight_through = (x + (fake_quantize(x) - x).detach() for x in (sdpa(q, k, v), k, v))
    return unquantized(*straight_through)


def mx_by_hand(q, k, v):
    def rounded(x):
        blocks = x.unflatten(-1, (-1, 32))
        scale = (blocks.float().abs().amax(-1, keepdim=True) / 448).log2().ceil().exp2()
        return fake_quantize(blocks, scale).flatten(-2)

    return unquantized(rounded(q), rounded(k), fake_quantize(v))


#: What each one's mask is found to be.
FUSIBLE = {
    sdpa: "none",
    causal_gqa: "causal top_left",
    decomposed: "causal top_left",
    in_place: "causal top_left",
    einsum_window: "causal top_left, left = 15 + soft cap",
    baddbmm_by_hand: "none",
    padding_mask: "dense mask",
    bias_and_cache: "bias",
    chained: "none",
    mx_by_hand: "none",
}


def spellings(half):
    """Without a GPU, torch.compile takes one half of them and torch.export the other."""
    return list(FUSIBLE)[half::2] if DEVICE == "cpu" else list(FUSIBLE)


class Module(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, q, k, v):
        return self.function(q, k, v)


def operands(length=40, dtype=torch.bfloat16, device=DEVICE):
    generator = torch.Generator().manual_seed(length)
    return tuple(
        torch.randn(2, 3, length, 64, generator=generator).to(device, dtype) for _ in "qkv"
    )


def export(function, inputs, is_dynamic=False):
    shapes = [{2: torch.export.Dim.DYNAMIC}] * 3 if is_dynamic else None
    return torch.export.export(Module(function), inputs, dynamic_shapes=shapes)


class Uncompiled:
    """A backend that runs the graph that Inductor would be left with, which takes far less time."""

    def __init__(self, recipe=None):
        self.graphs, self.recipe = [], recipe

    def __call__(self, module, inputs):
        def fuse(module, _):
            _FusionPass(self.recipe, require_fused=True, earlier=None)(module.graph)
            self.graphs.append(module)
            return module

        return aot_autograd(fw_compiler=fuse, decompositions=select_decomp_table())(module, inputs)


def ops(module):
    """Of the attentions, fused or not."""
    names = (str(node.target) for node in module.graph.nodes if node.op == "call_function")
    return [
        x
        for x in names
        if any(word in x for word in ("fp8attn", "softmax", "aten.exp.", "dot_product"))
    ]


def error(actual, expected):
    actual, expected = (torch.as_tensor(x).double().cpu() for x in (actual, expected))
    assert actual.shape == expected.shape
    return float((actual - expected).norm() / expected.norm())
