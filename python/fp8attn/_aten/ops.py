"""The translation of each ATen op that attention or its masks are made of.

A function takes the op's own arguments. Torch has already worked out the result's type and shape.
"""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from fp8attn._graph import Dim, Graph, Size, Unsupported, Value, composites, sizes
from fp8attn._graph.ir import FLOATS, INTEGERS

Scalar = float | Dim
Operand = Value | Scalar


@dataclass(frozen=True)
class Result:
    dtype: str
    shape: Sequence[Dim]


@dataclass(frozen=True)
class Call:
    g: Graph
    results: Sequence[Result]

    @property
    def dtype(self) -> str:
        return self.results[0].dtype

    @property
    def shape(self) -> Sequence[Dim]:
        return self.results[0].shape

    def value(self, x: Operand, dtype: str | None = None) -> Value:
        """A tensor or a number, by default in the result's type."""
        if not isinstance(x, Value | float | int | Size):
            raise Unsupported("a number is not known")
        dtype = dtype or self.dtype
        return self.g.cast(x, dtype) if isinstance(x, Value) else self.g.full(x, dtype)

    def apply(self, function: str, *operands: Operand) -> Value:
        """Torch does not round a number, or a wider scalar tensor, to a 16-bit result's type."""
        is_alike = all(isinstance(x, Value) and x.dtype == self.dtype for x in operands)
        dtype = "f32" if self.dtype in ("f16", "bf16") and not is_alike else self.dtype
        return self.value(self.g.apply(function, *(self.value(x, dtype) for x in operands)))


Translation = Callable[..., Value | Sequence[Value]]


def _cast(c: Call, x: Value, *_: Any, **__: Any) -> Value:
    return c.value(x)


def _reshape(c: Call, x: Value, *_: Any, **__: Any) -> Value:
    return c.g.reshape(x, c.shape) if x.dtype == c.dtype else c.g.bitcast(x, c.dtype)


def _expand(c: Call, x: Value, *_: Any, **__: Any) -> Value:
    return c.g.broadcast(c.value(x), c.shape)


def _reverse_axes(c: Call, x: Value) -> Value:
    return c.g.transpose(x, range(x.rank)[::-1])


def _move_axis(c: Call, x: Value, source: int, destination: int) -> Value:
    order = [axis for axis in range(x.rank) if axis != x.axis(source)]
    order.insert(x.axis(destination), source)
    return c.g.transpose(x, order)


def _offset(c: Call, x: Value, axis: int, index: Dim) -> Dim:
    if sizes.at_most(0, index):
        return index
    if not sizes.at_most(index, -1):
        raise Unsupported("an index may count from either end")
    return c.g.symbols.max(x.shape[axis] + index, 0)


def _slice(
    c: Call, x: Value, dim: int = 0, start: Dim | None = None, end: Dim | None = None, step: int = 1
) -> Value:
    is_to_end = step == 1 and (end is None or (isinstance(end, int) and end >= 2**62))
    offset = x.shape[dim] - c.shape[dim] if is_to_end else _offset(c, x, dim, start or 0)
    return composites.take(c.g, x, dim, offset, c.shape[dim], step)


def _select(c: Call, x: Value, dim: int, index: Dim) -> Value:
    return c.g.reshape(composites.take(c.g, x, dim, _offset(c, x, dim, index), 1), c.shape)


def _split(c: Call, x: Value, _: Any, dim: int = 0) -> list[Value]:
    lengths = [result.shape[dim] for result in c.results]
    parts = zip(itertools.accumulate([0, *lengths]), lengths, strict=False)
    return [composites.take(c.g, x, dim, offset, length) for offset, length in parts]


def _unbind(c: Call, x: Value, dim: int = 0) -> list[Value]:
    return [_select(c, x, dim, index) for index in range(len(c.results))]


def _cat(c: Call, pieces: Sequence[Value], dim: int = 0) -> Value:
    return c.g.concat([c.value(x) for x in pieces if 0 not in x.shape], dim)


def _stack(c: Call, pieces: Sequence[Value], dim: int = 0) -> Value:
    return _cat(c, [composites.unsqueeze(c.g, x, [dim]) for x in pieces], dim)


def _repeat(c: Call, x: Value, repeats: Sequence[Dim]) -> Value:
    x = composites.unsqueeze(c.g, x, range(len(repeats) - x.rank))
    for axis, times in enumerate(repeats, x.rank - len(repeats)):
        x = composites.repeat(c.g, x, axis, times, interleave=False)
    return x


def _repeat_interleave(c: Call, x: Value, repeats: Dim, dim: int, **_: Any) -> Value:
    return composites.repeat(c.g, x, dim, repeats, interleave=True)


def _pad(c: Call, x: Value, pad: Sequence[Dim], value: float | None = 0) -> Value:
    if not all(sizes.at_most(0, amount) for amount in pad):
        raise Unsupported("padding that may crop")
    before, after = ([*pad[side::2], *[0] * x.rank][: x.rank][::-1] for side in (0, 1))
    return c.g.pad(x, before, after, float(value or 0))


def _any_pad(
    c: Call, x: Value, pad: Sequence[Dim], mode: str = "constant", value: float | None = None
) -> Value:
    if mode != "constant":
        raise Unsupported("padding that is not constant")
    return _pad(c, x, pad, value)


def _filled(value: float) -> Translation:
    return lambda c, *_, **__: c.g.full(value, c.dtype, c.shape)


def _full(position: int) -> Translation:
    return lambda c, *args, **_: _expand(c, args[position])


def _iota(c: Call, _: Any = None, start: Scalar = 0, step: Scalar = 1, **__: Any) -> Value:
    g, dtype = c.g, "f64" if isinstance(start, float) or isinstance(step, float) else "i64"
    x = g.cast(g.iota(c.shape[0]), dtype)
    x = x if step == 1 else g.apply("mul", x, c.value(step, dtype))
    return c.value(g.apply("add", x, c.value(start, dtype)) if start else x)


def _arange(c: Call, *bounds: Scalar, step: Scalar = 1, **_: Any) -> Value:
    return _iota(c, start=bounds[0] if bounds[1:] else 0, step=bounds[2] if bounds[2:] else step)


def _triangle(upper: bool) -> Translation:
    return lambda c, x, diagonal=0: composites.triangle(c.g, x, c.value(diagonal, "i64"), upper)


def _elementwise(function: str) -> Translation:
    return lambda c, *operands: c.apply(function, *operands)


def _scaled(c: Call, x: Operand, factor: Scalar) -> Operand:
    return x if factor == 1 else c.apply("mul", x, factor)


def _add(c: Call, x: Operand, y: Operand, alpha: Scalar = 1) -> Value:
    # Fake quantization passes gradients straight through as ``x + (rounded - x).detach()``.
    for whole, change in ((x, y), (y, x)) if alpha == 1 else ():
        if isinstance(change, Value) and change.op == "sub" and change.inputs[1] is whole:
            return c.value(change.inputs[0])
    return c.apply("or" if c.dtype == "i1" else "add", x, _scaled(c, y, alpha))


def _sub(c: Call, x: Operand, y: Operand, alpha: Scalar = 1) -> Value:
    return c.apply("sub", x, _scaled(c, y, alpha))


def _clamp(c: Call, x: Value, min: Operand | None = None, max: Operand | None = None) -> Value:
    low, high = (None if bound is None else c.value(bound) for bound in (min, max))
    return composites.clamp(c.g, c.value(x), low, high)


def _compare(function: str, is_swapped: bool = False, is_negated: bool = False) -> Translation:
    def translate(c: Call, *operands: Operand) -> Value:
        types = {x.dtype for x in operands if isinstance(x, Value)}
        is_float = types & {*FLOATS} or any(isinstance(x, float) for x in operands)
        is_alike = len(types) == 1 and types <= {*(FLOATS if is_float else INTEGERS)}
        dtype = types.pop() if is_alike else "f64" if is_float else "i64"
        values = [c.value(x, dtype) for x in operands]
        holds = c.g.apply(function, *(values[::-1] if is_swapped else values))
        return c.g.apply("not", holds) if is_negated else holds

    return translate


def _where(c: Call, condition: Value, yes: Operand, no: Operand) -> Value:
    return c.g.select(c.value(condition, "i1"), c.value(yes), c.value(no))


def _nan_to_num(c: Call, x: Value, nan: float | None = None, *_: Any, **__: Any) -> Value:
    """Only of probabilities, which are never infinite."""
    if (x.inputs[0] if x.op == "cast" else x).op != "softmax":
        raise Unsupported("the values may be infinite")
    return _where(c, composites.is_nan(c.g, x), nan or 0, x)


def _reduce(function: str) -> Translation:
    def translate(
        c: Call, x: Value, dim: int | Sequence[int] | None = None, keepdim: bool = False, **_: Any
    ) -> Value:
        axes = [dim] if isinstance(dim, int) else dim or range(x.rank)
        return c.g.reduce(function, c.value(x), axes, keepdim)

    return translate


def _extremum(function: str) -> Translation:
    """Of two tensors, or along an axis. The indices stay opaque."""

    def translate(c: Call, x: Value, *args: Any, **kwargs: Any) -> Value | Sequence[Value]:
        is_binary = args and isinstance(args[0], Value)
        return (_elementwise if is_binary else _reduce)(function)(c, x, *args, **kwargs)

    return translate


def _matmul(c: Call, a: Value, b: Value) -> Value:
    return composites.matmul(c.g, c.value(a), c.value(b))


def _add_matmul(
    c: Call, x: Value, a: Value, b: Value, *, beta: Scalar = 1, alpha: Scalar = 1
) -> Operand:
    product = _scaled(c, _matmul(c, a, b), alpha)
    return _add(c, product, x, beta) if beta else product


def _linear(c: Call, x: Value, weight: Value, bias: Value | None = None) -> Value:
    """As a product, it tells a classifier's or a router's softmax from an attention's."""
    product = _matmul(c, x, _reverse_axes(c, weight))
    return product if bias is None else _add(c, product, bias)


def _einsum(c: Call, equation: str, operands: Sequence[Value], **_: Any) -> Value:
    a, b = map(c.value, operands)
    return composites.einsum(c.g, equation, a, b)


def _softmax(c: Call, x: Value, dim: int, *_: Any, **__: Any) -> Value:
    return c.g.softmax(c.value(x), dim)


def _safe_softmax(c: Call, x: Value, dim: int, *_: Any, **__: Any) -> Value:
    return composites.safe_softmax(c.g, c.value(x), dim)


def _dropout(c: Call, x: Value, p: float, train: bool) -> Value:
    if train and p:
        raise Unsupported("dropout in training")
    return x


def _sdpa(
    c: Call,
    query: Value,
    key: Value,
    value: Value,
    attn_mask: Value | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
    causal_offset: Dim = 0,
) -> Value:
    g = c.g
    if dropout_p:
        raise Unsupported(f"it has a dropout of {dropout_p}, and the kernel has none")
    for x in (key, value):
        heads = [y.shape[-3] if y.rank > 2 else 1 for y in (query, x)]
        if heads[0] != 1 and sizes.divide_exactly(*heads) is None:
            raise Unsupported("the number of query heads for each key head is dynamic")
    scores = composites.attention_scores(g, query, key, scale)
    if attn_mask is not None:
        scores = composites.apply_mask(g, scores, attn_mask)
    if is_causal:
        scores = composites.band_mask(g, scores, g.full(causal_offset, "i64"), None, 0)
    return composites.attention_output(g, composites.safe_softmax(g, scores), value, c.dtype)


def _flash(c: Call, q: Value, k: Value, v: Value, *args: Any, **kwargs: Any) -> Value:
    """Unlike the others, its causal mask is aligned at the bottom right."""
    return _sdpa(c, q, k, v, None, *args[:2], causal_offset=k.shape[-2] - q.shape[-2], **kwargs)


def _cpu_flash(c: Call, *args: Any, attn_mask: Value | None = None, **kwargs: Any) -> Value:
    return _sdpa(c, *args[:3], *[attn_mask, *args[3:]], **kwargs)


def _with_log_sumexp_flag(c: Call, *args: Any, **kwargs: Any) -> Value:
    return _sdpa(c, *args[:4], *args[5:7], **kwargs)


_ATEN: dict[str, Callable[..., Any]] = {
    "alias clone contiguous detach lift_fresh lift_fresh_copy to _to_copy type_as": _cast,
    "convert_element_type device_put": _cast,
    "view _unsafe_view reshape view_as reshape_as flatten unflatten squeeze unsqueeze": _reshape,
    "expand expand_as broadcast_to": _expand,
    "permute": lambda c, x, dims: c.g.transpose(x, dims),
    "transpose swapaxes swapdims mT": lambda c, x, *dims: composites.swap(c.g, x, *dims),
    "t numpy_T": _reverse_axes,
    "movedim moveaxis": _move_axis,
    "slice": _slice,
    "narrow": lambda c, x, dim, start, length: _slice(c, x, dim, start, length),
    "select": _select,
    "split split_with_sizes chunk tensor_split": _split,
    "unbind": _unbind,
    "cat concat concatenate": _cat,
    "stack": _stack,
    "repeat tile": _repeat,
    "repeat_interleave": _repeat_interleave,
    "constant_pad_nd": _pad,
    "pad": _any_pad,
    "zeros zeros_like new_zeros zero": _filled(0),
    "ones ones_like new_ones": _filled(1),
    "scalar_tensor": _full(0),
    "full full_like fill copy": _full(1),
    "new_full": _full(2),
    "iota": _iota,
    "arange": _arange,
    "tril": _triangle(upper=False),
    "triu": _triangle(upper=True),
    **{name: _elementwise(name) for name in ("abs", "exp", "log", "neg", "pow", "sqrt", "tanh")},
    **{name: _elementwise(name) for name in ("ceil", "floor")},
    "exp2": lambda c, x: c.apply("pow", 2.0, x),
    "log2": lambda c, x: c.apply("div", c.apply("log", x), math.log(2)),
    "add": _add,
    "sub": _sub,
    "rsub": lambda c, x, y, alpha=1: _sub(c, y, x, alpha),
    "mul multiply": lambda c, x, y: c.apply("and" if c.dtype == "i1" else "mul", x, y),
    "div divide true_divide": _elementwise("div"),
    "reciprocal": lambda c, x: c.apply("div", 1.0, x),
    "rsqrt": lambda c, x: c.apply("div", 1.0, c.apply("sqrt", x)),
    "maximum clamp_min": _elementwise("max"),
    "minimum clamp_max": _elementwise("min"),
    "clamp clip": _clamp,
    "logical_and bitwise_and __and__ __iand__": _elementwise("and"),
    "logical_or bitwise_or __or__ __ior__": _elementwise("or"),
    "logical_not bitwise_not": _elementwise("not"),
    "eq": _compare("equal"),
    "ne": _compare("equal", is_negated=True),
    "lt": _compare("less"),
    "le": _compare("less_equal"),
    "gt": _compare("less", is_swapped=True),
    "ge": _compare("less_equal", is_swapped=True),
    "isnan": lambda c, x: composites.is_nan(c.g, x),
    "isneginf": lambda c, x: c.g.apply("equal", x, -math.inf),
    "where": _where,
    "masked_fill": lambda c, x, mask, value: _where(c, mask, value, x),
    "nan_to_num": _nan_to_num,
    "sum": _reduce("add"),
    "amax": _reduce("max"),
    "amin": _reduce("min"),
    "all": _reduce("and"),
    "any": _reduce("or"),
    "max": _extremum("max"),
    "min": _extremum("min"),
    "matmul bmm mm": _matmul,
    "addmm baddbmm": _add_matmul,
    "linear": _linear,
    "einsum": _einsum,
    "softmax _softmax": _softmax,
    "log_softmax _log_softmax": lambda c, *args, **_: c.apply("log", _softmax(c, *args)),
    "_safe_softmax": _safe_softmax,
    "dropout": _dropout,
    "scaled_dot_product_attention": _sdpa,
    "_scaled_dot_product_flash_attention": _flash,
    "_scaled_dot_product_flash_attention_for_cpu": _cpu_flash,
    "_scaled_dot_product_cudnn_attention": _with_log_sumexp_flag,
    "_scaled_dot_product_efficient_attention": _with_log_sumexp_flag,
}
_PRIMS = ("convert_element_type", "device_put", "iota")

OPS: dict[str, Translation] = {
    f"{'prims' if name in _PRIMS else 'aten'}.{name}": translation
    for names, translation in _ATEN.items()
    for name in names.split()
}
