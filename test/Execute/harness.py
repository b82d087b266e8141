"""Inputs, and the comparison of a call with the reference. Tensors are BHSD."""

import os

import torch

import fp8attn
import reference
from fp8attn.bench import inputs

ON_GPU = torch.cuda.is_available()
DEVICE = "cuda" if ON_GPU else "cpu"
TARGET = os.environ.get("FP8ATTN_SIMULATE")

E4M3, E5M2, E8M0 = torch.float8_e4m3fn, torch.float8_e5m2, torch.float8_e8m0fnu

# The accuracy gate: relative L2 errors against float64 attention on the dequantized inputs.
GATE = 0.035
MEAN_GATE = 0.015
SINK_GATE = 0.02
LSE_GATE = 0.06
#: Against unquantized attention on normal inputs, where rounding them alone gives 4.7%.
UNQUANTIZED_GATE = (GATE**2 + 0.05**2) ** 0.5

BLOCKS = {
    "tensor": (-1, -1, -1, -1),
    "shared-head": (-1, 1, -1, -1),
    "head": (1, 1, -1, -1),
    "token": (1, 1, 1, -1),
    "channel": (1, 1, -1, 1),
    "block": (1, 1, 128, -1),
    "mx-head": (1, 1, 1, 32),
    "mx-length": (1, 1, 32, 1),
}
PER_TENSOR = ("tensor", "tensor", "tensor")
MXFP8 = ("mx-head", "mx-head", "mx-length")

#: Ways to take `rows` by `columns` elements from the last two axes of a larger tensor.
STRIDED_VIEWS = {
    "aligned": lambda x, rows, columns: x[..., :rows, :columns],
    "odd-start": lambda x, rows, columns: x[..., :rows, 1 : columns + 1],
    "odd-rows": lambda x, rows, columns: x[..., 1:].contiguous()[..., :rows, :columns],
    "every-other": lambda x, rows, columns: x[..., :rows, : 2 * columns : 2],
    "transposed": lambda x, rows, columns: x.mT[..., :rows, :columns],
}


def tensors(
    queries,
    keys=None,
    head_size=128,
    *,
    family="normal",
    batch=1,
    heads=1,
    kv_heads=None,
    value_size=None,
    dtype=torch.bfloat16,
    seed=0,
):
    """The same values on every device, so that a failure on the GPU can be simulated."""
    query_shape = batch, queries, heads, head_size
    key_shape = batch, queries if keys is None else keys, kv_heads or heads, head_size
    q, k, v = inputs.generate(family, query_shape, key_shape, "cpu", dtype, seed)
    return [x.transpose(1, 2).contiguous().to(DEVICE) for x in (q, k, v[..., :value_size])]


def random(*shape, seed=1):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed)).to(DEVICE)


def integers(values):
    return torch.tensor(values, dtype=torch.int32, device=DEVICE)


def quantized(x, scaling="tensor", dtype=E4M3):
    """`x` quantized by the reference."""
    block = BLOCKS[scaling]
    scale = reference.dynamic_scale(x, block, dtype, "up" if "mx" in scaling else "exact")
    return fp8attn.Quantized(reference.quantize(x, scale, block, dtype), scale, block)


def operands(qkv, scalings=PER_TENSOR, dtype=E4M3):
    return [quantized(x, scaling, dtype) for x, scaling in zip(qkv, scalings, strict=True)]


def with_data(x, data):
    return fp8attn.Quantized(data, x.scale, x.block)


def dequantized(x):
    values = reference.dequantize(x.data, x.scale, x.block)
    return values if x.mean is None else values + x.mean[:, :, None]


def attention(*qkv, **options):
    return fp8attn.attention(*qkv, layout="bhsd", **options)


def quantize(*qkv, **options):
    return fp8attn.quantize(*qkv, layout="bhsd", **options)


def assert_same_bits(actual, expected):
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    integer = {1: torch.uint8, 2: torch.int16, 4: torch.int32}[actual.itemsize]
    different = actual.cpu().view(integer) != expected.cpu().view(integer)
    assert not different.any(), (
        f"{int(different.sum())} of {different.numel()} values differ, "
        f"the first at {different.nonzero()[0].tolist()}"
    )


def assert_output_close(out, expected, gate=GATE):
    """Rows without keys must be exact. Returns the error."""
    assert out.shape == expected.out.shape
    assert (out[expected.lse == -torch.inf] == 0).all(), "a row without keys is not zero"
    error = reference.relative_error(out, expected.out)
    assert error <= gate, f"the error is {error:.2%}, above {gate:.1%}"
    return error


def assert_close(out, lse, expected, gate=GATE):
    empty = expected.lse == -torch.inf
    assert torch.equal(lse == -torch.inf, empty), "the wrong rows have no keys"
    lse_error = float(torch.where(empty, 0, lse - expected.lse).abs().max())
    assert lse_error <= LSE_GATE, f"the log-sum-exp is off by {lse_error:.3f}"
    return assert_output_close(out, expected, gate)


def check(qkv, gate=GATE, exact=False, out_dtype=torch.bfloat16, **options):
    """Holds a call on FP8 operands to the gate, with rows that it leaves unwritten as NaN.

    The kernel that also returns the log-sum-exp is another one, so both run.
    """
    expected = reference.attention(*map(dequantized, qkv), **options)
    out = torch.full_like(expected.out, torch.nan, dtype=out_dtype)
    _, lse = attention(*qkv, out=out, exact=exact, return_lse=True, **options)
    assert_close(out, lse, expected, gate)
    attention(*qkv, out=out.fill_(torch.nan), exact=exact, **options)
    return assert_output_close(out, expected, gate)


def check_recipe(qkv, recipe, gate=GATE, **options):
    """Holds a call on float operands to the gate, given the FP8 values that its recipe yields."""
    rounded = map(dequantized, quantize(*qkv, recipe=recipe, pack=False))
    out, lse = attention(*qkv, recipe=recipe, return_lse=True, **options)
    assert out.dtype == qkv[0].dtype
    expected = reference.attention(*rounded, **options)
    assert_close(out, lse, expected, gate)
    return assert_output_close(attention(*qkv, recipe=recipe, **options), expected, gate)
