"""Evaluates the nodes that compute shapes, on symbolic sizes."""

import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from onnx import numpy_helper

from fp8attn._graph import Dim, Unsupported, sizes
from fp8attn.onnx._node import Integers, Node
from fp8attn.onnx._types import dtype_of

MAX_ELEMENTS = 32
DTYPES = ("i1", "i32", "i64")


def _less(a: Dim, b: Dim) -> int:
    if not (sizes.at_most(a + 1, b) or sizes.at_most(b, a)):
        raise Unsupported("a comparison depends on the sizes")
    return int(sizes.at_most(a + 1, b))


def _equal(a: Dim, b: Dim) -> int:
    if sizes.at_most(a + 1, b) or sizes.at_most(b + 1, a):
        return 0
    return 1 - (_less(a, b) or _less(b, a))


def _elementwise(n: Node) -> tuple[Callable[..., Dim], str] | None:
    symbols = n.g.symbols

    def divide(a: Dim, b: Dim) -> Dim:
        if not (sizes.at_most(0, a) and sizes.at_most(0, b)):
            raise Unsupported("a quotient may be negative")
        return symbols.floordiv(a, b)

    arithmetic: dict[str, Callable[..., Dim]] = {
        "Add": operator.add,
        "And": operator.mul,
        "Div": divide,
        "Max": lambda *x: functools.reduce(symbols.max, x),
        "Min": lambda *x: functools.reduce(symbols.min, x),
        "Mod": lambda a, b: a - (divide if n.attribute("fmod", 0) else symbols.floordiv)(a, b) * b,
        "Mul": operator.mul,
        "Neg": operator.neg,
        "Not": lambda a: 1 - a,
        "Or": symbols.max,
        "Sub": operator.sub,
        "Where": lambda condition, yes, no: yes if condition else no,
    }
    comparisons: dict[str, Callable[..., Dim]] = {
        "Equal": _equal,
        "Greater": lambda a, b: _less(b, a),
        "GreaterOrEqual": lambda a, b: 1 - _less(a, b),
        "Less": _less,
        "LessOrEqual": lambda a, b: 1 - _less(b, a),
    }
    op = n.proto.op_type
    if op in arithmetic:
        return arithmetic[op], n.values[-1].dtype
    return (comparisons[op], "i1") if op in comparisons else None


def _small(shape: list[int]) -> list[int]:
    if np.prod(shape, dtype=float) > MAX_ELEMENTS:
        raise Unsupported("a tensor is too large to be a shape")
    return shape


def _evaluate(n: Node) -> tuple[Any, str]:
    op = n.proto.op_type
    if op == "Shape":
        return n[0].shape[n.attribute("start", 0) : n.attribute("end", None)], "i64"
    if op == "Size":
        return sizes.product(n[0].shape), "i64"
    x, dtype = n.array(0), n[0].dtype
    if elementwise := _elementwise(n):
        operands = [n.array(index) for index in range(len(n.inputs))]
        return np.frompyfunc(elementwise[0], len(operands), 1)(*operands), elementwise[1]
    match op:
        case "Cast" if dtype_of(n.attribute("to")) in DTYPES[1:]:
            return x, dtype_of(n.attribute("to"))
        case "Concat":
            pieces = [n.array(index) for index in range(len(n.inputs))]
            return np.concatenate(pieces, n.attribute("axis")), dtype
        case "ConstantOfShape":
            value = n.attribute("value")
            number = numpy_helper.to_array(value).item()
            return np.full(_small(n.integers(0)), int(number), object), dtype_of(value.data_type)
        case "Expand":
            return x * np.ones(_small(n.integers(1)), object), dtype
        case "Gather":
            indices = np.reshape(np.array(n.integers(1), int), n.array(1).shape)
            return np.take(x, indices, n.attribute("axis", 0)), dtype
        case "ReduceProd" if x.ndim == 1:
            return np.prod(x, keepdims=bool(n.attribute("keepdims", 1))), dtype
        case "Reshape" if 0 not in n.integers(1):
            return x.reshape(n.integers(1)), dtype
        case "Slice":
            starts, ends = n.integers(1, "starts"), n.integers(2, "ends")
            axes = n.integers(3, "axes", range(len(starts)))
            parts = map(slice, starts, ends, n.integers(4, default=[1] * len(starts)))
            index = [slice(None)] * x.ndim
            for axis, part in zip(axes, parts, strict=True):
                index[axis] = part
            return x[tuple(index)], dtype
        case "Squeeze":
            return x.squeeze(tuple(n.integers(1, "axes", [])) or None), dtype
        case "Transpose":
            return x.transpose(n.attribute("perm", None)), dtype
        case "Unsqueeze":
            return np.expand_dims(x, tuple(n.integers(1, "axes"))), dtype
    raise Unsupported(f"{op} is not evaluated")


def evaluate(n: Node) -> list[tuple[Integers, str]] | None:
    """Each result's elements and type, if they are integers that follow from the sizes."""
    try:
        if n.proto.op_type == "Split" and n.array(0).ndim == 1:
            lengths = n.integers(1, "split", [])
            cuts = np.cumsum(lengths)[:-1] if lengths else len(n.proto.output)
            return [(piece, n[0].dtype) for piece in np.split(n.array(0), cuts)]
        elements, dtype = _evaluate(n)
    except (Unsupported, IndexError, OverflowError, TypeError, ValueError):
        return None
    return [(np.array(elements, object), dtype)] if dtype in DTYPES else None
