"""Each bad argument gets an error that names it."""

import pytest
import torch

import fp8attn
from fp8attn import Quantized
from harness import DEVICE, E4M3


def zeros(*shape, dtype=torch.bfloat16):
    return torch.zeros(shape, dtype=dtype, device=DEVICE)


def fp8(scale, *block, **options):
    return Quantized(zeros(2, 8, 4, 64, dtype=E4M3), scale, block or None, **options)


X = zeros(2, 8, 4, 64)
THD = {"q": X[0], "k": X[0], "v": X[0], "layout": "thd"}
OFFSETS = torch.tensor([0, 8], device=DEVICE)
RAGGED = {**THD, "cu_seqlens_q": OFFSETS, "cu_seqlens_k": OFFSETS}
LENGTHS = torch.tensor([8, 3], device=DEVICE)


def packed(batch, tiles, **options):
    return Quantized(
        zeros(batch, 4, tiles, 64, 128, dtype=E4M3), 1.0, packed_head_size=64, **options
    )


def blocked(entries, **options):
    return Quantized(X[0].to(E4M3), zeros(entries), (-1, -1, 128, -1), **options)


BAD_ATTENTION = [
    ({"q": [1.0]}, "q must be a dense torch.Tensor"),
    ({"k": None}, "k must be a dense torch.Tensor"),
    ({"v": X.float().cpu().numpy()}, "v must be a dense torch.Tensor"),
    ({"k": X.to_sparse()}, "k must be a dense torch.Tensor"),
    ({"q": X.double()}, "dtype of q must be one of .* but is torch.float64"),
    ({"k": X.to(E4M3)}, "k is FP8: pass it as fp8attn.Quantized"),
    ({"q": X[0]}, r"q must have 4 axes in layout 'bshd', but is \[8, 4, 64\]"),
    ({"k": X[:1]}, r"k must be \[2, 8, 4, 64\] .* but is \[1, 8, 4, 64\]"),
    ({"k": X[..., :32]}, r"k must be \[2, 8, 4, 64\]"),
    ({"v": X[:, :7]}, r"v must be \[2, 8, 4, 64\] .* but is \[2, 7, 4, 64\]"),
    (
        {"k": X[:, :, :3], "v": X[:, :, :3]},
        "heads must be a multiple of k's, but they have 4 and 3",
    ),
    ({"v": X.to("meta")}, "v is on meta, but q is on"),
    ({"bias": zeros(8, 8).requires_grad_()}, "bias requires a gradient"),
    ({"layout": "BSHD"}, "layout must be one of 'bshd'"),
    ({"layout": ["bshd"]}, "layout must be one of 'bshd'"),
    ({"out_layout": "thd"}, "out_layout must be one of"),
    ({"recipe": "int8"}, "recipe must be one of 'auto'"),
    ({"causal": "yes"}, "causal must be a bool, 'top_left' or 'bottom_right'"),
    ({"q": X[:, :3], "causal": True}, "causal=True is ambiguous with 3 queries and 8 keys"),
    ({"causal": True, "key_lengths": OFFSETS}, "ambiguous with separate query and key lengths"),
    ({"window": 5}, r"window must be \(left, right\)"),
    ({"window": (-2, 0)}, "window must hold key counts"),
    ({"window": (1.5, 0)}, "window must hold key counts"),
    ({"scale": 0.0}, "scale must be a positive, finite number"),
    ({"scale": float("nan")}, "scale must be a positive, finite number"),
    ({"scale": zeros(1)}, "scale must be a positive, finite number"),
    ({"softcap": -1}, "softcap must be a positive, finite number"),
    ({"sinks": zeros(3)}, r"sinks must be \[4\]"),
    ({"alibi_slopes": zeros(3)}, r"alibi_slopes must broadcast to \[2, 4\]"),
    ({"bias": zeros(8, 9)}, r"bias must broadcast to \[2, 4, 8, 8\], but is \[8, 9\]"),
    ({"mask": zeros(8, 8)}, "dtype of mask must be one of torch.bool"),
    ({"key_lengths": zeros(2)}, "dtype of key_lengths"),
    ({"key_lengths": [8, 8]}, "key_lengths must be a dense torch.Tensor"),
    ({"query_lengths": zeros(3, dtype=torch.int32)}, r"query_lengths must be \[2\]"),
    ({"cu_seqlens_k": OFFSETS}, "cu_seqlens_k needs layout 'thd'"),
    (THD, "cu_seqlens_q must be given"),
    ({**RAGGED, "cu_seqlens_k": OFFSETS[:1]}, r"cu_seqlens_k must be \[2\]"),
    ({**RAGGED, "bias": zeros(8, 8)}, "bias cannot be used with layout 'thd'"),
    ({"out": X[:1]}, r"out must be \[2, 8, 4, 64\]"),
    ({"out": X[:1].expand_as(X)}, "out must not overlap itself"),
    ({"out": zeros(2, 8, 4, 65)[..., 1:]}, "out must have contiguous rows"),
    ({"out": X.half(), "out_dtype": torch.bfloat16}, "dtype of out must be"),
    ({"out_dtype": torch.int8}, "out_dtype must be one of"),
    ({"out_dtype": E4M3}, "out_scale must be given"),
    ({"out_scale": 2.0}, "out_scale must be given if and only if"),
    ({"q": Quantized(X, 1.0)}, "dtype of q must be one of torch.float8_e4m3fn"),
    ({"k": fp8(zeros(5))}, r"k.scale must be \[4\]"),
    ({"k": fp8(zeros(2, 8, 4, 2))}, "k.scale is .* which implies no block"),
    ({"k": fp8(zeros(2, 4), 1, 1, 4, -1)}, r"k.scale must be \[2, 4, 2\]"),
    ({"k": fp8(zeros(2, 4), 1, 1, 0)}, "k.block must be four extents"),
    ({"q": fp8(zeros(2, 4), swizzled=True)}, "q.scale must be E8M0"),
    ({"v": fp8(1.0, packed_head_size=64)}, r"v must be \[2, 4, 1, 64, 128\]"),
    ({"v": packed(2, 1), "key_lengths": LENGTHS}, "v was packed without key_lengths"),
    ({"v": packed(2, 1, lengths=LENGTHS)}, "v was quantized with key_lengths"),
    (
        {"q": fp8(1.0, lengths=LENGTHS), "key_lengths": LENGTHS},
        "q was quantized with query_lengths",
    ),
    ({"v": packed(2, 1, cu_seqlens=OFFSETS)}, "v was quantized with cu_seqlens_k"),
    ({**RAGGED, "v": packed(1, 1)}, "v was packed without cu_seqlens_k"),
    ({**RAGGED, "v": packed(1, 2, cu_seqlens=zeros(3))}, r"v must be \[1, 4, 1, .* cu_seqlens_k"),
    ({**RAGGED, "v": blocked(1)}, "v was scaled in blocks of 128 tokens without cu_seqlens_k"),
    ({**RAGGED, "v": Quantized(X[0].to(E4M3), 1.0, swizzled=True)}, "blocks of 32 tokens without"),
    ({**RAGGED, "q": blocked(1)}, "q was scaled in blocks of 128 tokens without cu_seqlens_q"),
    ({**RAGGED, "v": blocked(2, cu_seqlens=zeros(3))}, r"v.scale must be \[1\] .* cu_seqlens_k"),
    ({"k": fp8(1.0, mean=zeros(2, 4, 8).float())}, r"k.mean must be \[2, 4, 64\]"),
    ({"v": fp8(1.0, mean=zeros(2, 4, 64).float())}, "v has a mean, which only k can have"),
]


@pytest.mark.parametrize(("arguments", "message"), BAD_ATTENTION)
def test_attention(arguments, message):
    with pytest.raises(fp8attn.ArgumentError, match=message):
        fp8attn.attention(**{"q": X, "k": X, "v": X, "recipe": "tensor", **arguments})


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"v": X.to(E4M3)}, "dtype of v"),
        ({"dtype": torch.int8}, "dtype must be one of"),
        ({"recipe": "int8"}, "recipe must be one of"),
        ({"recipe": ("tensor", "head")}, "recipe must have an entry for each of q, k and v"),
        ({"rounding": "down"}, "rounding must be one of"),
        ({"scales": 1.0}, "scales must have an entry"),
        ({"scales": (1.0, 0.0, 1.0)}, "scales must be a positive"),
        ({"blocks": (None, (1, 1), None)}, "the block of k must be four extents"),
        ({"swizzle": True}, "swizzle needs computed MXFP8 scales"),
        ({"key_lengths": LENGTHS[:1]}, r"key_lengths must be \[2\]"),
        ({"cu_seqlens_q": OFFSETS}, "cu_seqlens_q needs layout 'thd'"),
        ({**THD, "key_lengths": LENGTHS}, "key_lengths cannot be used with layout 'thd'"),
        ({**THD, "cu_seqlens_k": OFFSETS[:0]}, r"cu_seqlens_k must be \[1\]"),
    ],
)
def test_quantize(arguments, message):
    with pytest.raises(fp8attn.ArgumentError, match=message):
        fp8attn.quantize(**{"q": X, "k": X, "v": X, "recipe": "tensor", **arguments})


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"dropout_p": 0.1}, "dropout_p must be 0"),
        ({"key": X[:, :2], "value": X[:, :2]}, "needs enable_gqa=True"),
        ({"value": X[0, 0, 0]}, "value must be a dense torch.Tensor with at least two axes"),
        ({"key": zeros(3, 8, 4, 64)}, r"does not fit batch \[3\]"),
    ],
)
def test_scaled_dot_product_attention(arguments, message):
    with pytest.raises(fp8attn.ArgumentError, match=message):
        fp8attn.scaled_dot_product_attention(**{"query": X, "key": X, "value": X, **arguments})


def test_cpu_tensors_need_the_simulator(monkeypatch):
    monkeypatch.delenv("FP8ATTN_SIMULATE")
    with pytest.raises(fp8attn.ArgumentError, match=r"q is on cpu.*FP8ATTN_SIMULATE=sm_90a"):
        fp8attn.attention(X.cpu(), X.cpu(), X.cpu())


@pytest.mark.parametrize(
    ("variable", "value"),
    [
        ("FP8ATTN_SIMULATE", "sm_12"),
        ("FP8ATTN_SIMULATE_COMPLETION", "never"),
        ("FP8ATTN_PIPELINE_OPTIONS", "no-such-option"),
    ],
)
def test_bad_environment(monkeypatch, variable, value):
    monkeypatch.setenv(variable, value)
    with pytest.raises(fp8attn.Error, match=value):
        fp8attn.attention(X.cpu(), X.cpu(), X.cpu(), recipe="tensor")


def test_a_cached_call_still_checks_for_gradients():
    q = X.clone().requires_grad_()
    with torch.no_grad():
        assert not fp8attn.quantize(q, X, X, recipe="tensor")[0].data.requires_grad
    with pytest.raises(fp8attn.ArgumentError, match="q requires a gradient"):
        fp8attn.quantize(q, X, X, recipe="tensor")
