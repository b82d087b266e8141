"""A graph of tensor primitives, each of which is one upstream op in MLIR and one or two elsewhere.

Types are spelled as in MLIR, with "ui8" and the like for unsigned integers. Operands broadcast as
in NumPy, where a dynamic size is never taken to be 1. A method that cannot express its arguments
raises `Unsupported`.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from fp8attn._graph import sizes
from fp8attn._graph.sizes import Dim, Unsupported

FLOATS = ("f16", "bf16", "f32", "f64")
INTEGERS = ("i8", "i16", "i32", "i64")
COMPARISONS = ("equal", "less", "less_equal")

_MAX_ELEMENTS = 2**48

#: The elementwise functions, and the types of their operands.
FUNCTIONS: dict[str, Sequence[str]] = {
    **dict.fromkeys(("ceil", "div", "exp", "floor", "log", "neg", "pow", "sqrt", "tanh"), FLOATS),
    **dict.fromkeys(("abs", "add", "max", "min", "mul", "sub", *COMPARISONS), FLOATS + INTEGERS),
    **dict.fromkeys(("and", "not", "or"), ("i1",)),
    "equal": (*FLOATS, *INTEGERS, "i1"),
}


@dataclass(eq=False, repr=False)
class Value:
    """`op` is the `Graph` method that made it, or for `Graph.apply` the function."""

    number: int
    op: str
    inputs: Sequence[Value]
    known_dtype: str | None
    known_shape: Sequence[Dim] | None
    #: The front end's node that it is part of, for people.
    node: str
    attributes: dict[str, Any] = field(default_factory=dict)
    #: The front end's own value, if this is one. It is the front end's to set.
    handle: Any = None

    @property
    def dtype(self) -> str:
        if self.known_dtype is None:
            raise Unsupported("a type is unknown")
        return self.known_dtype

    @property
    def shape(self) -> tuple[Dim, ...]:
        if self.known_shape is None or self.known_dtype is None:
            raise Unsupported("a rank is unknown")
        return tuple(map(sizes.resolve, self.known_shape))

    @property
    def rank(self) -> int:
        return len(self.shape)

    def axis(self, axis: int) -> int:
        if not -self.rank <= axis < self.rank:
            raise Unsupported("an axis is out of range")
        return axis % self.rank


Operand = Value | float


def broadcast_shapes(*shapes: Sequence[Dim]) -> list[Dim]:
    result: list[Dim] = [1] * max(map(len, shapes))
    for shape in shapes:
        for axis, size in enumerate(shape, len(result) - len(shape)):
            if size != 1:
                other = result[axis]
                result[axis] = size if other == 1 else sizes.equate(other, size, broadcasts=True)
    return result


def _require(condition: object, what: str) -> None:
    if not condition:
        raise Unsupported(what)


class Graph:
    def __init__(self) -> None:
        self.values: list[Value] = []
        self.symbols = sizes.Symbols()
        #: The `node` of new values.
        self.node = ""

    def add(
        self,
        op: str,
        inputs: Sequence[Value],
        dtype: str | None,
        shape: Sequence[Dim] | None,
        **attributes: Any,
    ) -> Value:
        _require(not any(isinstance(n, int) and n < 0 for n in shape or ()), "a negative size")
        static = math.prod(n or 1 for n in shape or () if isinstance(n, int))
        _require(static <= _MAX_ELEMENTS, "a tensor of more than 2^48 elements")
        shape = None if shape is None else tuple(shape)
        self.values.append(Value(len(self.values), op, inputs, dtype, shape, self.node, attributes))
        return self.values[-1]

    def opaque(
        self, inputs: Sequence[Value], dtype: str | None, shape: Sequence[Dim] | None
    ) -> Value:
        """An input of the graph, or one result of a node without a translation."""
        return self.add("opaque", inputs, dtype, shape)

    def constant(self, dtype: str | None, shape: Sequence[int], read: Callable[[], bytes]) -> Value:
        """`read` gives the row-major elements. It is called only for masks and biases."""
        return self.add("constant", [], dtype, shape, read=read)

    def full(self, value: float | Dim, dtype: str, shape: Sequence[Dim] = ()) -> Value:
        """Every element is `value`, which may be a dynamic size."""
        if isinstance(value, sizes.Size) and dtype != "i64":
            return self.cast(self.full(value, "i64", shape), dtype)
        _require(dtype in (*FLOATS, *INTEGERS, "i1"), f"a constant of type {dtype}")
        return self.add("full", [], dtype, shape, value=value)

    def iota(self, size: Dim) -> Value:
        return self.add("iota", [], "i64", [size])

    def reshape(self, x: Value, shape: Sequence[Dim]) -> Value:
        """One size may be -1."""
        total, known = sizes.product(x.shape), sizes.product(n for n in shape if n != -1)
        _require(list(shape).count(-1) <= 1, "several sizes of -1")
        if -1 in shape:
            shape = [self.symbols.floordiv(total, known) if n == -1 else n for n in shape]
        before, after = list(x.shape), [sizes.resolve(n) for n in shape]
        for size in x.shape:
            if size in after:
                before.remove(size)
                after.remove(size)
        left, right = sizes.product(before), sizes.product(after)
        for a, b in ((left, right), (right, left)):
            common = sizes.terms(a)[0][1] if a else 1
            if (quotient := sizes.divide_exactly(b, common)) is not None:
                sizes.equate(self.symbols.floordiv(a, common), quotient)
                break
        else:
            sizes.equate(left, right)
        if tuple(map(sizes.resolve, shape)) == x.shape:
            return x
        return self.add("reshape", [x], x.dtype, shape)

    def transpose(self, x: Value, permutation: Sequence[int]) -> Value:
        order = [x.axis(axis) for axis in permutation]
        _require(sorted(order) == list(range(x.rank)), "no permutation")
        if order == sorted(order):
            return x
        return self.add("transpose", [x], x.dtype, [x.shape[n] for n in order], permutation=order)

    def slice(
        self, x: Value, offsets: Sequence[Dim], shape: Sequence[Dim], steps: Sequence[int] = ()
    ) -> Value:
        """`shape` is the result's, and steps are positive."""
        steps = list(steps) or [1] * x.rank
        _require(all(0 < step < _MAX_ELEMENTS for step in steps), "a step is out of range")
        for whole, offset, size, step in zip(x.shape, offsets, shape, steps, strict=True):
            last = offset + (size - 1) * step
            is_outside = sizes.at_most(offset, -1) or sizes.at_most(whole, last)
            _require(size == 0 or not is_outside, "a slice is out of bounds")
        if tuple(map(sizes.resolve, shape)) == x.shape and not any(offsets):
            return x
        return self.add("slice", [x], x.dtype, shape, offsets=list(offsets), steps=steps)

    def broadcast(self, x: Value, shape: Sequence[Dim]) -> Value:
        shape = broadcast_shapes(x.shape, shape)
        return x if tuple(shape) == x.shape else self.add("broadcast", [x], x.dtype, shape)

    def concat(self, pieces: Sequence[Value], axis: int) -> Value:
        first, axis = pieces[0], pieces[0].axis(axis)
        shape = list(first.shape)
        for piece in pieces[1:]:
            _require((piece.dtype, piece.rank) == (first.dtype, first.rank), "unlike pieces")
            shape = [
                a + b if n == axis else sizes.equate(a, b)
                for n, (a, b) in enumerate(zip(shape, piece.shape, strict=True))
            ]
        return self.add("concat", pieces, first.dtype, shape, axis=axis) if pieces[1:] else first

    def pad(self, x: Value, before: Sequence[Dim], after: Sequence[Dim], value: float) -> Value:
        _require(x.dtype in (*FLOATS, *INTEGERS, "i1"), f"padding of type {x.dtype}")
        shape = [a + n + b for a, n, b in zip(before, x.shape, after, strict=True)]
        if not any([*before, *after]):
            return x
        return self.add("pad", [x], x.dtype, shape, before=before, after=after, value=value)

    def _unify(self, operands: Sequence[Operand]) -> list[Value]:
        dtype = next(x.dtype for x in operands if isinstance(x, Value))
        values = [x if isinstance(x, Value) else self.full(x, dtype) for x in operands]
        _require(all(x.dtype == dtype for x in values), "operands of different types")
        return values

    def apply(self, function: str, *operands: Operand) -> Value:
        """One of `FUNCTIONS`. A number takes the type of the other operand."""
        values = self._unify(operands)
        dtype = values[0].dtype
        if function == "neg" and dtype in INTEGERS:
            return self.apply("sub", 0, *values)
        _require(dtype in FUNCTIONS[function], f"{function} of {dtype}")
        shape = broadcast_shapes(*(x.shape for x in values))
        return self.add(function, values, "i1" if function in COMPARISONS else dtype, shape)

    def select(self, condition: Value, yes: Operand, no: Operand) -> Value:
        _require(condition.dtype == "i1", "a condition is not boolean")
        values = [condition, *self._unify([yes, no])]
        shape = broadcast_shapes(*(x.shape for x in values))
        return self.add("select", values, values[1].dtype, shape)

    def cast(self, x: Value, dtype: str) -> Value:
        """Rounds to nearest. What is too large for an FP8 type is not saturated."""
        return x if x.dtype == dtype else self.add("cast", [x], dtype, x.shape)

    def cast_up(self, x: Value) -> Value:
        """Rounds f32 up to f8E8M0FNU."""
        return self.add("cast_up", [self.cast(x, "f32")], "f8E8M0FNU", x.shape)

    def bitcast(self, x: Value, dtype: str) -> Value:
        """Between bytes and the FP8 types."""
        x = x.inputs[0] if x.op == "bitcast" and x.inputs[0].dtype == dtype else x
        _require(all(t in ("i8", "ui8") or t[:2] == "f8" for t in (x.dtype, dtype)), "not bytes")
        return x if x.dtype == dtype else self.add("bitcast", [x], dtype, x.shape)

    def reduce(self, function: str, x: Value, axes: Sequence[int], keep: bool = True) -> Value:
        """`function` is "add", "max", "min", "and" or "or"."""
        _require(x.dtype in FUNCTIONS[function], f"{function} of {x.dtype}")
        if not (axes := sorted({x.axis(axis) for axis in axes})):
            return x
        kept = [1 if axis in axes else size for axis, size in enumerate(x.shape)]
        result = self.add("reduce", [x], x.dtype, kept, function=function, axes=axes)
        dropped = [size for axis, size in enumerate(kept) if axis not in axes]
        return result if keep else self.reshape(result, dropped)

    def contract(self, a: Value, b: Value, labels: Sequence[Sequence[Any]]) -> Value:
        """An einsum. `labels` names the axes of `a`, of `b` and of the result."""
        _require(a.dtype == b.dtype and a.dtype in FLOATS, "a product of other types")
        extents: dict[Any, Dim] = {}
        for x, names in zip((a, b), labels[:2], strict=True):
            _require(len(set(names)) == len(names) == x.rank, "labels that do not fit")
            for name, size in zip(names, x.shape, strict=True):
                extents[name] = broadcast_shapes([extents.get(name, 1)], [size])[0]
        result = labels[2]
        _require(len(set(result) & set(extents)) == len(result), "labels that do not fit")
        shape = [extents[name] for name in result]
        return self.add("contract", [a, b], a.dtype, shape, labels=labels, extents=extents)

    def softmax(self, x: Value, axis: int) -> Value:
        _require(x.dtype in FLOATS, "a softmax of integers")
        return self.add("softmax", [x], x.dtype, x.shape, axis=x.axis(axis))
