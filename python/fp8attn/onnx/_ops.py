"""The translation of each standard op that attention or its masks are made of."""

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence

import numpy as np
from onnx import TensorProto, numpy_helper

from fp8attn._graph import Dim, Unsupported, Value, composites, sizes
from fp8attn._graph.ir import FLOATS, INTEGERS
from fp8attn.onnx._node import Node
from fp8attn.onnx._types import dtype_of

Translation = Callable[[Node], Value | Sequence[Value]]


def _fold(function: str) -> Translation:
    return lambda n: functools.reduce(lambda a, b: n.g.apply(function, a, b), n.values)


def _unary(function: str) -> Translation:
    return lambda n: n.g.apply(function, n[0])


def _reduce(function: str, on_booleans: str = "") -> Callable[[Node], Value]:
    def translate(n: Node) -> Value:
        axes = n.integers(1, "axes", [])
        if not axes and not n.attribute("noop_with_empty_axes", 0):
            axes = list(range(n[0].rank))
        combine = on_booleans if on_booleans and n[0].dtype == "i1" else function
        return n.g.reduce(combine, n[0], axes, keep=n.attribute("keepdims", 1))

    return translate


def _log_sum_exp(n: Node) -> Value:
    exponentials = dataclasses.replace(n, inputs=[n.g.apply("exp", n[0]), *n.inputs[1:]])
    return n.g.apply("log", _reduce("add")(exponentials))


def _follows_softmax(x: Value) -> bool:
    pending, seen = [x], set()
    while pending and (x := pending.pop()).op != "softmax":
        if x.op not in ("contract", "opaque") and x not in seen:
            pending += x.inputs
        seen.add(x)
    return x.op == "softmax"


def require_plain_rounding(n: Node) -> None:
    """The kernel's quantizers divide in f32 and saturate. A node that asks for anything else stays
    in the model, and the kernel reads its codes. That of the probabilities is dropped anyway."""
    precision = n.attribute("precision", 0) or TensorProto.FLOAT
    is_plain = n.attribute("saturate", 1) and precision == TensorProto.FLOAT
    if not is_plain and not _follows_softmax(n[0]):
        raise Unsupported("a quantizer with saturate or precision")


def cast(n: Node, dtype: str) -> Value:
    x = n[0]
    if dtype == "f8E8M0FNU":
        if n.attribute("round_mode", b"up") != b"up":
            raise Unsupported("another rounding")
        return n.g.cast_up(x)
    if dtype in composites.FP8_MAX and x.dtype != dtype:
        require_plain_rounding(n)
        largest = composites.FP8_MAX[dtype]
        x = composites.clamp(n.g, n.g.cast(x, "f32"), -largest, largest)
    return n.g.cast(x, dtype)


def _clip(n: Node) -> Value:
    low, high = n.optional(1) or n.attribute("min", None), n.optional(2) or n.attribute("max", None)
    return composites.clamp(n.g, n[0], low, high)


def _constant_of_shape(n: Node) -> Value:
    value = n.attribute("value", numpy_helper.from_array(np.zeros(1, np.float32)))
    return n.g.full(numpy_helper.to_array(value).item(), dtype_of(value.data_type), n.dims(0))


def _dropout(n: Node) -> Value:
    if any(n.proto.output[1:]) or (n.optional(2) and n.number(2) and n.number(1)):
        raise Unsupported("dropout in training")
    return n[0]


def _flatten(n: Node, axis: int) -> Value:
    shape = n[0].shape
    return n.g.reshape(n[0], [sizes.product(shape[:axis]), sizes.product(shape[axis:])])


def _gather(n: Node) -> Value:
    """Constant indices that count up, perhaps with repeats, are a view."""
    x, axis = n[0], n[0].axis(n.attribute("axis", 0))
    if n[1].op == "iota":
        return composites.take(n.g, x, axis, 0, n[1].shape[0])
    indices = n.integers(1)
    if not indices:
        raise Unsupported("no indices")
    first, times = indices[0], indices.count(indices[0])
    count = len(indices) // times
    run = np.arange(first, first + count)
    interleave = indices == run.repeat(times).tolist()
    if first < 0 < first + count or not (interleave or indices == np.tile(run, times).tolist()):
        raise Unsupported("indices in no order")
    taken = composites.take(n.g, x, axis, first + x.shape[axis] * (first < 0), count)
    repeated = composites.repeat(n.g, taken, axis, times, interleave)
    return n.g.reshape(repeated, [*x.shape[:axis], *n[1].shape, *x.shape[axis + 1 :]])


def _gemm(n: Node) -> Value:
    g = n.g
    a = composites.swap(g, n[0]) if n.attribute("transA", 0) else n[0]
    b = composites.swap(g, n[1]) if n.attribute("transB", 0) else n[1]
    y = g.apply("mul", composites.matmul(g, a, b), n.attribute("alpha", 1.0))
    return g.apply("add", y, g.apply("mul", n[2], n.attribute("beta", 1.0))) if n.optional(2) else y


def _is_inf(n: Node) -> Value:
    signs = [1] * n.attribute("detect_positive", 1) + [-1] * n.attribute("detect_negative", 1)
    tests = [n.g.apply("equal", n[0], sign * math.inf) for sign in signs]
    return functools.reduce(
        lambda a, b: n.g.apply("or", a, b), tests, n.g.full(0, "i1", n[0].shape)
    )


def _pad(n: Node) -> Value:
    pads, before, after = n.dims(1, "pads"), [], []
    axes = [n[0].axis(axis) for axis in n.integers(3, default=range(n[0].rank))]
    if n.attribute("mode", b"constant") != b"constant" or not all(
        sizes.at_most(0, p) for p in pads
    ):
        raise Unsupported("padding that is not constant, or crops")
    for axis in range(n[0].rank):
        before.append(pads[axes.index(axis)] if axis in axes else 0)
        after.append(pads[len(axes) + axes.index(axis)] if axis in axes else 0)
    return n.g.pad(n[0], before, after, n.number(2) if n.optional(2) else n.attribute("value", 0))


def _pow(n: Node) -> Value:
    return n.g.apply("pow", n[0], n.g.cast(n[1], n[0].dtype))


def _bound(n: Node, index: int) -> Dim:
    """An integer, also where it has been cast to a float."""
    x = n[index].inputs[0] if n[index].op == "cast" and n[index].dtype in FLOATS else n[index]
    value = x.attributes.get("value") if x.op == "full" else None
    if isinstance(value, sizes.Size):
        return value
    if value is None or not float(value).is_integer():
        raise Unsupported("a bound is no integer")
    return int(value)


def _range(n: Node) -> Value:
    g, (start, end, step) = n.g, (_bound(n, index) for index in range(3))
    if not isinstance(step, int) or not step or n[0].dtype not in FLOATS + INTEGERS:
        raise Unsupported("a dynamic step")
    length = g.symbols.max(end - start if step > 0 else start - end, 0)
    x = g.iota(g.symbols.ceildiv(length, abs(step)))
    x = x if step == 1 else g.apply("mul", x, step)
    return g.cast(g.apply("add", x, g.full(start, "i64")) if start else x, n[0].dtype)


def _reshape(n: Node) -> Value:
    copies = not n.attribute("allowzero", 0)
    shape = [n[0].shape[i] if size == 0 and copies else size for i, size in enumerate(n.dims(1))]
    return n.g.reshape(n[0], shape)


def _slice(n: Node) -> Value:
    x, starts, ends = n[0], n.dims(1, "starts"), n.dims(2, "ends")
    axes = n.integers(3, "axes", range(len(starts)))
    steps = n.integers(4, default=[1] * len(starts))
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        x = composites.narrow(n.g, x, axis, start, end, step)
    return x


def _softmax(n: Node) -> Value:
    axis = n[0].axis(n.attribute("axis", -1 if n.opset >= 13 else 1))
    if n.opset >= 13 or axis == n[0].rank - 1:
        return n.g.softmax(n[0], axis)
    return n.g.reshape(n.g.softmax(_flatten(n, axis), 1), n[0].shape)


def _split(n: Node) -> list[Value]:
    axis, count = n[0].axis(n.attribute("axis", 0)), len(n.proto.output)
    size = n[0].shape[axis]
    if not (lengths := n.dims(1, "split", [])):
        length = n.g.symbols.ceildiv(size, count)
        lengths = [*[length] * (count - 1), size - length * (count - 1)]
    offsets = [sum(lengths[:index]) for index in range(count)]
    return [composites.take(n.g, n[0], axis, *part) for part in zip(offsets, lengths, strict=True)]


def _squeeze(n: Node) -> Value:
    shape, axes = n[0].shape, [n[0].axis(axis) for axis in n.integers(1, "axes", [])]
    if not axes and not all(isinstance(size, int) for size in shape):
        raise Unsupported("the rank depends on the sizes")
    kept = [size for axis, size in enumerate(shape) if (axis not in axes if axes else size != 1)]
    return n.g.reshape(n[0], kept)


def _tile(n: Node) -> Value:
    x = n[0]
    for axis, times in enumerate(n.dims(1)):
        x = composites.repeat(n.g, x, axis, times, interleave=False)
    return x


def _trilu(n: Node) -> Value:
    diagonal = n.g.reshape(n[1], []) if n.optional(1) else n.g.full(0, "i64")
    return composites.triangle(n.g, n[0], diagonal, n.attribute("upper", 1))


def _einsum(n: Node) -> Value:
    return composites.einsum(n.g, n.attribute("equation").decode(), n[0], n[1])


def _attention(n: Node) -> list[Value]:
    g, (q, k, v) = n.g, (n[0], n[1], n[2])

    def split_heads(x: Value, heads: str) -> Value:
        return composites.swap(g, g.reshape(x, [*x.shape[:2], n.attribute(heads), -1]), 1, 2)

    if n[0].rank == 3:
        q, k, v = split_heads(q, "q_num_heads"), *(split_heads(x, "kv_num_heads") for x in (k, v))
    offset = g.full(0, "i64")
    if n.optional(4):
        k, v, offset = g.concat([n[4], k], 2), g.concat([n[5], v], 2), g.full(n[4].shape[2], "i64")
    stages = [composites.attention_scores(g, q, k, n.attribute("scale", None))]
    scores, keys = stages[0], k.shape[2]
    if (cap := n.attribute("softcap", 0.0)) > 0:
        scores = g.apply("mul", g.apply("tanh", g.apply("div", scores, cap)), cap)
    stages.append(scores)

    if mask := n.optional(3):
        # A mask that is evidently shorter than the keys drops the rest.
        if sizes.at_most(mask.shape[-1] + 1, keys):
            after = [*[0] * (mask.rank - 1), keys - mask.shape[-1]]
            mask = g.pad(mask, [0] * mask.rank, after, 0 if mask.dtype == "i1" else -math.inf)
        scores = composites.apply_mask(g, scores, mask)
    if n.optional(6):
        lengths = g.reshape(g.cast(n[6], "i64"), [n[6].shape[0], 1, 1, 1])
        scores = composites.apply_mask(g, scores, g.apply("less", g.iota(keys), lengths))
        offset = offset if n.optional(4) else g.apply("sub", lengths, g.full(q.shape[2], "i64"))
    left, right = (n.attribute(f"{side}_window_size", -1) for side in ("left", "right"))
    right = 0 if n.attribute("is_causal", 0) else right
    scores = composites.band_mask(
        g, scores, offset, *(w if w >= 0 else None for w in (left, right))
    )
    stages += [scores, composites.safe_softmax(g, scores)]

    y = composites.attention_output(g, stages[-1], v, q.dtype)
    if n[0].rank == 3:
        y = g.reshape(composites.swap(g, y, 1, 2), [*n[0].shape[:2], y.shape[1] * y.shape[3]])
    return [y, k, v, g.cast(stages[n.attribute("qk_matmul_output_mode", 0)], q.dtype)]


OPS: dict[str, Translation] = {
    **{op: _fold(op.lower()) for op in ("Add", "And", "Div", "Max", "Min", "Mul", "Or", "Sub")},
    **{op: _unary(op.lower()) for op in ("Abs", "Ceil", "Exp", "Floor", "Log", "Neg", "Not")},
    **{op: _unary(op.lower()) for op in ("Sqrt", "Tanh")},
    "Attention": _attention,
    "BitwiseAnd": _fold("and"),
    "Cast": lambda n: cast(n, dtype_of(n.attribute("to"))),
    "CastLike": lambda n: cast(n, n[1].dtype),
    "Clip": _clip,
    "Concat": lambda n: n.g.concat(n.values, n.attribute("axis")),
    "ConstantOfShape": _constant_of_shape,
    "Dropout": _dropout,
    "Einsum": _einsum,
    "Equal": _fold("equal"),
    "Expand": lambda n: n.g.broadcast(n[0], n.dims(1)),
    "Flatten": lambda n: _flatten(n, n.attribute("axis", 1)),
    "Gather": _gather,
    "Gemm": _gemm,
    "Greater": lambda n: n.g.apply("less", n[1], n[0]),
    "GreaterOrEqual": lambda n: n.g.apply("less_equal", n[1], n[0]),
    "Identity": lambda n: n[0],
    "IsInf": _is_inf,
    "IsNaN": lambda n: composites.is_nan(n.g, n[0]),
    "Less": _fold("less"),
    "LessOrEqual": _fold("less_equal"),
    "LogSoftmax": lambda n: n.g.apply("log", _softmax(n)),
    "MatMul": lambda n: composites.matmul(n.g, n[0], n[1]),
    "Pad": _pad,
    "Pow": _pow,
    "Range": _range,
    "Reciprocal": lambda n: n.g.apply("div", 1.0, n[0]),
    "ReduceLogSumExp": _log_sum_exp,
    "ReduceMax": _reduce("max", "or"),
    "ReduceMin": _reduce("min", "and"),
    "ReduceSum": _reduce("add"),
    "Reshape": _reshape,
    "Slice": _slice,
    "Softmax": _softmax,
    "Split": _split,
    "Squeeze": _squeeze,
    "Sum": _fold("add"),
    "Tile": _tile,
    "Transpose": lambda n: n.g.transpose(n[0], n.attribute("perm", range(n[0].rank)[::-1])),
    "Trilu": _trilu,
    "Unsqueeze": lambda n: composites.unsqueeze(n.g, n[0], n.integers(1, "axes")),
    "Where": lambda n: n.g.select(n[0], n[1], n[2]),
    "Xor": lambda n: n.g.apply("not", n.g.apply("equal", n[0], n[1])),
}
