"""The quantizer ops of ModelOpt, Transformer Engine and torchao, written from their definitions.

Importing this defines them, as importing those packages would.
"""

import torch
import torch.nn.functional as F
from torch_graphs import E4M3, fake_quantize


def define(name, schema):
    def register(function):
        torch.library.define(name, schema)
        torch.library.impl(name, "default", function)

    return register


def to_fp8(x, scale, dtype=E4M3):
    largest = torch.finfo(dtype).max
    return (x.float() / scale).clamp(-largest, largest).to(dtype)


def mx_exponents(x):
    amax = x.float().unflatten(-1, (-1, 32)).abs().amax(-1)
    return (amax / 448).log2().ceil()


def spread(scale, x):
    for axis in range(scale.dim()):
        scale = scale.repeat_interleave(x.shape[axis] // scale.shape[axis], axis)
    return scale


@define(
    "tensorrt::quantize_op",
    "(Tensor input, Tensor amax, int num_bits, int exponent_bits, bool unsigned, "
    "bool narrow_range) -> Tensor",
)
def _(x, amax, bits, exponent_bits, unsigned, narrow_range):
    if exponent_bits:
        return fake_quantize(x, amax / 448)
    return ((x / amax * 127).round().clamp(-127, 127) * amax / 127).to(x.dtype)


@define(
    "tensorrt::dynamic_block_quantize_op.overload",
    "(Tensor input, int block_size, None amax, int num_bits, int exponent_bits, "
    "int scale_num_bits, int scale_exponent_bits) -> Tensor",
)
def _(x, *formats):
    return fake_quantize(x, spread(mx_exponents(x).exp2(), x))


@define("tex::fp8_quantize", "(Tensor tensor, float scale) -> Tensor")
def _(x, scale):
    return to_fp8(x, 1 / scale).view(torch.uint8)


@define("tex::fp8_cs_quantize", "(Tensor tensor) -> (Tensor, Tensor)")
def _(x):
    scale = x.float().abs().max().reshape(1) / 448
    return to_fp8(x, scale).view(torch.uint8), scale


@define("tex::fp8_dequantize", "(Tensor tensor, Tensor scale_inv) -> Tensor")
def _(codes, scale):
    return codes.view(E4M3).float() * scale


@define("tex::mxfp8_quantize", "(Tensor tensor) -> (Tensor, Tensor)")
def _(x):
    exponents = mx_exponents(x)
    matrix = (exponents + 127).flatten(0, -2).to(torch.uint8)
    rows, columns = matrix.shape
    padding = (0, (columns + 3) // 4 * 4 - columns, 0, (rows + 127) // 128 * 128 - rows)
    return to_fp8(x, spread(exponents.exp2(), x)).view(torch.uint8), F.pad(matrix, padding)


@define("tex::mxfp8_dequantize", "(Tensor tensor, Tensor scale_inv) -> Tensor")
def _(codes, matrix):
    exponents = matrix[: codes[..., 0].numel(), : codes.shape[-1] // 32].float() - 127
    return codes.view(E4M3).float() * spread(exponents.exp2().view(*codes.shape[:-1], -1), codes)


@define("tex::gemm_inf", "(Tensor weight, Tensor inp, Tensor bias) -> Tensor")
def _(weight, x, bias):
    return x @ weight.T + bias


@define("torchao::choose_scale_float8", "(Tensor tensor, SymInt[] block_size) -> Tensor")
def _(x, blocks):
    split = [n for size, block in zip(x.shape, blocks, strict=True) for n in (size // block, block)]
    return (x.reshape(split).abs().amax((1, 3, 5, 7)) / 448).float()


@define(
    "torchao::quantize_affine_float8_non_decomposed",
    "(Tensor tensor, Tensor scale, ScalarType float8_dtype=float8_e4m3fn) -> Tensor",
)
def _(x, scale, dtype=E4M3):
    return to_fp8(x, spread(scale, x), dtype)


@define(
    "torchao::dequantize_affine_float8_non_decomposed",
    "(Tensor tensor, Tensor scale, ScalarType output_dtype=float32) -> Tensor",
)
def _(codes, scale, dtype=torch.float32):
    return (codes.float() * spread(scale, codes)).to(dtype)


def modelopt(q, k, v, exponent_bits=4):
    amax = torch.tensor(6.0, device=q.device)
    qkv = (
        torch.ops.tensorrt.quantize_op(x, amax, 8, exponent_bits, False, False) for x in (q, k, v)
    )
    return F.scaled_dot_product_attention(*qkv)


def along_sums(quantize, q, k, v):
    return F.scaled_dot_product_attention(quantize(q), quantize(k), quantize(v.mT.contiguous()).mT)


def modelopt_mx(q, k, v):
    op = torch.ops.tensorrt.dynamic_block_quantize_op.overload
    return along_sums(lambda x: op(x, 32, None, 8, 4, 9, 8), q, k, v)


def te_delayed(q, k, v):
    """One quantizer for Q, K and V, one for the probabilities and one for the output."""

    def round_trip(x, scale):
        codes = torch.ops.tex.fp8_quantize(x.float(), scale)
        inverse = torch.tensor([1 / scale], device=x.device)
        return torch.ops.tex.fp8_dequantize(codes, inverse).to(x.dtype)

    joined, n = round_trip(torch.cat([x.reshape(-1) for x in (q, k, v)]), 64.0), q.numel()
    q, k, v = (joined[i * n : (i + 1) * n].reshape(-1, *q.shape[2:]) for i in range(3))
    scores = torch.baddbmm(q.new_empty(()), q, k.mT, beta=0, alpha=0.125)
    out = round_trip(torch.bmm(round_trip(scores.softmax(-1), 448.0), v), 128.0)
    return torch.ops.tex.gemm_inf(k[0], out.flatten(0, 1), k[0, :, 0] * 0)


def te_current(q, k, v):
    qkv = (torch.ops.tex.fp8_dequantize(*torch.ops.tex.fp8_cs_quantize(x)) for x in (q, k, v))
    return F.scaled_dot_product_attention(*qkv)


def te_mx(q, k, v):
    tex = torch.ops.tex
    return along_sums(lambda x: tex.mxfp8_dequantize(*tex.mxfp8_quantize(x)), q, k, v)


def torchao(q, k, v):
    def round_trip(x, blocks):
        scale = torch.ops.torchao.choose_scale_float8(x, blocks)
        codes = torch.ops.torchao.quantize_affine_float8_non_decomposed(x, scale)
        return torch.ops.torchao.dequantize_affine_float8_non_decomposed(codes, scale, x.dtype)

    token, head = [1, 1, 1, 64], [1, 1, *v.shape[2:]]
    return F.scaled_dot_product_attention(
        round_trip(q, token), round_trip(k, token), round_trip(v, head)
    )


#: How each one's query is found to be scaled.
MODELS = {
    modelopt: "E4M3 per tensor",
    modelopt_mx: "E4M3 per block [1, 1, 1, 32], E8M0, dynamic",
    te_delayed: "E4M3 per tensor",
    te_current: "E4M3 per tensor, dynamic",
    te_mx: "E4M3 per block [1, 1, 1, 32], E8M0, dynamic",
    torchao: "E4M3 per token",
}
