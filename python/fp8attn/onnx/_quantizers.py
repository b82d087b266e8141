"""The translation of ONNX's quantizers, and of those in the ``trt`` domain."""

from onnx import TensorProto

from fp8attn._graph import Unsupported, Value, composites, sizes
from fp8attn._graph.ir import FLOATS
from fp8attn.onnx._node import Node
from fp8attn.onnx._ops import Translation, require_plain_rounding
from fp8attn.onnx._types import dtype_of

_E4M3, _E8M0, _MX_BLOCK = "f8E4M3FN", "f8E8M0FNU", 32


def _spread(n: Node, parameter: Value) -> Value:
    """A scale or a zero point in f32, which broadcasts against the data."""
    g, x = n.g, n[0]
    if sizes.product(parameter.shape) == 1:
        return g.reshape(g.cast(parameter, "f32"), [])
    axis = x.axis(n.attribute("axis", 1))
    if block := n.attribute("block_size", 0):
        return composites.expand_blocks(g, parameter, x, axis, block)
    return g.reshape(g.cast(parameter, "f32"), [*parameter.shape, *[1] * (x.rank - axis - 1)])


def _zero_point(n: Node) -> Value | None:
    zero = n.optional(2)
    read = zero and zero.attributes.get("read")
    is_zero = zero and (zero.attributes.get("value") == 0 or (read and not any(read())))
    return _spread(n, zero) if zero and not is_zero else None


def _quantize(n: Node) -> Value:
    dtype = (
        n[2].dtype
        if n.optional(2)
        else dtype_of(n.attribute("output_dtype", 0) or TensorProto.UINT8)
    )
    if dtype not in composites.FP8_MAX or _zero_point(n):
        raise Unsupported("no plain FP8 quantizer")
    require_plain_rounding(n)
    return composites.quantize(n.g, n[0], _spread(n, n[1]), dtype)


def _dequantize(n: Node) -> Value:
    g, code = n.g, n.attribute("output_dtype", 0)
    dtype = dtype_of(code) if code else n[1].dtype if n[1].dtype in FLOATS else "f32"
    zero = _zero_point(n)
    codes = g.apply("sub", g.cast(n[0], "f32"), zero) if zero else n[0]
    return composites.dequantize(g, codes, _spread(n, n[1]), dtype)


def _as(n: Node, x: Value, dtype: str) -> Value:
    """TensorRT's ops declare their FP8 codes and E8M0 scales as bytes."""
    return n.g.bitcast(x, dtype) if x.dtype in ("i8", "ui8") else x


def _trt_scale(n: Node) -> Value:
    is_spread = n[1].rank == n[0].rank and not n.attribute("block_size", 0)
    return n[1] if is_spread else _spread(n, n[1])


def _trt_quantize(n: Node) -> Value:
    return n.g.bitcast(composites.quantize(n.g, n[0], _trt_scale(n)), "ui8")


def _trt_dequantize(n: Node) -> Value:
    return composites.dequantize(n.g, _as(n, n[0], _E4M3), _trt_scale(n), n[1].dtype)


def _mx_quantize(n: Node) -> list[Value]:
    g, axis, block = n.g, n.attribute("axis", -1), n.attribute("block_size", _MX_BLOCK)
    dtype = dtype_of(n.attribute("output_dtype", TensorProto.FLOAT8E4M3FN))
    if dtype != _E4M3:
        raise Unsupported(f"MX data of type {dtype}")
    scale = composites.mx_scale(g, n[0], axis, block)
    codes = composites.quantize(g, n[0], composites.expand_blocks(g, scale, n[0], axis, block))
    return [g.bitcast(codes, "ui8"), g.bitcast(scale, "ui8")]


def _mx_dequantize(n: Node) -> Value:
    codes, scale = _as(n, n[0], _E4M3), _as(n, n[1], _E8M0)
    axis, block = n.attribute("axis", -1), n.attribute("block_size", _MX_BLOCK)
    dtype = dtype_of(n.attribute("output_dtype", TensorProto.FLOAT))
    return composites.mx_dequantize(n.g, codes, scale, axis, block, dtype)


OPS: dict[str, Translation] = {"DequantizeLinear": _dequantize, "QuantizeLinear": _quantize}
TRT_OPS: dict[str, Translation] = {
    "TRT_FP8DequantizeLinear": _trt_dequantize,
    "TRT_FP8QuantizeLinear": _trt_quantize,
    "TRT_MXFP8DequantizeLinear": _mx_dequantize,
    "TRT_MXFP8DynamicQuantize": _mx_quantize,
    "TRT_MXFP8QuantizeLinear": _mx_quantize,
}
