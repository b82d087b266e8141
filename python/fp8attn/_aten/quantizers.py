"""The translation of the quantizers of ModelOpt, Transformer Engine and torchao.

Each function gives its results' types itself, so it can also run where the package is missing.
"""

from collections.abc import Callable, Sequence
from typing import Any

from fp8attn._graph import Dim, Graph, Unsupported, Value, composites, sizes
from fp8attn._graph.composites import FP8_MAX

_E4M3, _E8M0, _MX_BLOCK = "f8E4M3FN", "f8E8M0FNU", 32

#: ModelOpt's names for types: the number of bits, and of exponent bits.
_MODELOPT_TYPES = {(8, 4): _E4M3, (8, 5): "f8E5M2", (9, 8): _E8M0}
#: ModelOpt takes an amax whose scale overflows to be 1.
_ZERO_AMAX = FP8_MAX[_E4M3] * 2.0**-128


def _fake_quantize(g: Graph, x: Value, scale: Value, dtype: str) -> Value:
    return composites.dequantize(g, composites.quantize(g, x, scale, dtype), scale, x.dtype)


def _modelopt_quantize(
    g: Graph, x: Value, amax: Value | None, bits: int, exponent_bits: int, *_: Any, **__: Any
) -> Value:
    if _MODELOPT_TYPES.get((bits, exponent_bits)) != _E4M3:
        raise Unsupported("its type is not E4M3")
    if amax is None:
        return _fake_quantize(g, x, g.full(1, "f32"), _E4M3)
    amax = g.cast(g.reshape(amax, []) if sizes.product(amax.shape) == 1 else amax, "f32")
    amax = g.select(g.apply("less_equal", amax, _ZERO_AMAX), 1, amax)
    return _fake_quantize(g, x, g.apply("div", amax, FP8_MAX[_E4M3]), _E4M3)


def _modelopt_blocks(g: Graph, x: Value, block: int, amax: Any, *bits: int, **_: Any) -> Value:
    dtype, scale_type = (_MODELOPT_TYPES.get((bits[n], bits[n + 1]), "") for n in (0, 2))
    if dtype not in FP8_MAX or scale_type != _E8M0:
        raise Unsupported("its format is not MXFP8")
    scale = composites.mx_scale(g, x, -1, block, dtype)
    return _fake_quantize(g, x, composites.expand_blocks(g, scale, x, -1, block), dtype)


def _tex_scale(g: Graph, scale: Value | float) -> Value:
    """A number is what the quantizer multiplies by, and a tensor its inverse."""
    return g.reshape(scale, []) if isinstance(scale, Value) else g.full(1 / scale, "f32")


def _tex_quantize(g: Graph, x: Value, scale: float) -> Value:
    return g.bitcast(composites.quantize(g, x, g.full(1 / scale, "f32")), "ui8")


def _tex_dequantize(g: Graph, codes: Value, scale: Value | float) -> Value:
    return composites.dequantize(g, g.bitcast(codes, _E4M3), _tex_scale(g, scale), "f32")


def _tex_current_scaling(g: Graph, x: Value) -> list[Value]:
    amax = g.reduce("max", g.apply("abs", g.cast(x, "f32")), range(x.rank), keep=False)
    scale = g.apply("div", g.apply("max", amax, 1e-12), FP8_MAX[_E4M3])
    return [g.bitcast(composites.quantize(g, x, scale), "ui8"), g.reshape(scale, [1])]


def _tex_mx_quantize(g: Graph, x: Value) -> list[Value]:
    """The scales are a padded matrix, with a row for each token."""
    scale = composites.mx_scale(g, x, -1, _MX_BLOCK)
    codes = composites.quantize(g, x, composites.expand_blocks(g, scale, x, -1, _MX_BLOCK))
    shape = sizes.product(scale.shape[:-1]), scale.shape[-1]
    after = [g.symbols.ceildiv(n, tile) * tile - n for n, tile in zip(shape, (128, 4), strict=True)]
    matrix = g.pad(g.reshape(g.bitcast(scale, "i8"), shape), [0, 0], after, 0)
    return [g.bitcast(codes, "ui8"), g.bitcast(matrix, "ui8")]


def _tex_mx_dequantize(g: Graph, codes: Value, scale: Value) -> Value:
    return composites.mx_dequantize(
        g, g.bitcast(codes, _E4M3), g.bitcast(scale, _E8M0), -1, _MX_BLOCK, "f32"
    )


def _torchao_spread(g: Graph, scale: Value, x: Value) -> Value:
    if sizes.product(scale.shape) == 1:
        return g.reshape(scale, [])
    for axis in range(-scale.rank, 0):
        if scale.shape[axis] != 1:
            block = g.symbols.floordiv(x.shape[axis], scale.shape[axis])
            scale = composites.repeat(g, g.cast(scale, "f32"), axis, block, interleave=True)
    return scale


def _torchao_quantize(g: Graph, x: Value, scale: Value, float8_dtype: str = _E4M3) -> Value:
    return composites.quantize(g, x, _torchao_spread(g, scale, x), float8_dtype)


def _torchao_dequantize(g: Graph, codes: Value, scale: Value, output_dtype: str = "f32") -> Value:
    return composites.dequantize(g, codes, _torchao_spread(g, scale, codes), output_dtype)


def _torchao_scale(
    g: Graph,
    x: Value,
    block_size: Sequence[Dim],
    float8_dtype: str = _E4M3,
    scale_dtype: str = "f32",
    hp_value_lb: float | None = None,
    hp_value_ub: float | None = None,
) -> Value:
    if scale_dtype != "f32":
        raise Unsupported("its scales are not f32")
    pairs = zip(x.shape, block_size or x.shape, strict=True)
    blocks = g.reshape(
        x, [n for size, block in pairs for n in (g.symbols.floordiv(size, block), block)]
    )
    amax = g.reduce("max", g.apply("abs", blocks), range(1, blocks.rank, 2), keep=False)
    scale = g.apply(
        "div", composites.clamp(g, amax, hp_value_lb, hp_value_ub), FP8_MAX[float8_dtype]
    )
    return g.cast(scale if block_size else g.reshape(scale, []), "f32")


OPS: dict[str, Callable[..., Value | Sequence[Value]]] = {
    "tensorrt.quantize_op": _modelopt_quantize,
    "tensorrt.dynamic_block_quantize_op": _modelopt_blocks,
    "tex.fp8_quantize": _tex_quantize,
    "tex.fp8_dequantize": _tex_dequantize,
    "tex.fp8_cs_quantize": _tex_current_scaling,
    "tex.mxfp8_quantize": _tex_mx_quantize,
    "tex.mxfp8_dequantize": _tex_mx_dequantize,
    "torchao.choose_scale_float8": _torchao_scale,
    "torchao.quantize_affine_float8": _torchao_quantize,
    "torchao.quantize_affine_float8_non_decomposed": _torchao_quantize,
    "torchao.dequantize_affine_float8": _torchao_dequantize,
    "torchao.dequantize_affine_float8_non_decomposed": _torchao_dequantize,
}
