"""From the graph's primitives back to ONNX nodes, of opset 13 and later."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
from onnx import NodeProto, helper, numpy_helper

from fp8attn._graph import Dim, Symbol, Value, sizes
from fp8attn._graph.composites import FP8_MAX
from fp8attn.onnx._files import all_nodes
from fp8attn.onnx._translate import Translation
from fp8attn.onnx._types import CODES

E8M0 = "f8E8M0FNU"
_E8M0_BIAS = 127

_ELEMENTWISE = {
    **{name: name.capitalize() for name in ("abs", "add", "and", "div", "equal", "exp", "less")},
    **{name: name.capitalize() for name in ("log", "max", "min", "mul", "neg", "not", "or")},
    **{name: name.capitalize() for name in ("ceil", "floor", "pow", "sqrt", "sub", "tanh")},
    "less_equal": "LessOrEqual",
    "select": "Where",
}


def _numpy_type(dtype: str) -> Any:
    return helper.tensor_dtype_to_np_dtype(CODES[dtype])


class Emitter:
    """Appends to `nodes`. E8M0 values are held as f32, since ONNX lacks the type before 24."""

    def __init__(self, translation: Translation) -> None:
        self.opset, graph = translation.opset, translation.model.proto.graph
        self.nodes: list[NodeProto] = []
        #: The names that the nodes so far may use.
        self.defined = {x.name for x in [*graph.input, *graph.initializer]}
        #: Values that are to be computed as others.
        self.substitutes: dict[Value, Value] = {}
        self._names: dict[Any, str] = {}
        taken = self.defined | {x for node in all_nodes(graph) for x in [node.name, *node.output]}
        self._prefix = "fp8attn/"
        while any(name.startswith(self._prefix) for name in taken):
            self._prefix = f"_{self._prefix}"

    def keep(self, node: NodeProto) -> None:
        self.nodes.append(node)
        self.defined.update(node.output)

    def fresh(self, stem: str) -> str:
        return f"{self._prefix}{stem}_{len(self.nodes)}"

    def node(self, op: str, *inputs: str, **attributes: Any) -> str:
        name = self.fresh(op)
        self.keep(helper.make_node(op, inputs, [name], name, **attributes))
        return name

    def define(self, name: str, source: str, dtype: str | None) -> None:
        if dtype == E8M0:
            self.keep(
                helper.make_node("Cast", [source], [name], self.fresh("Cast"), to=CODES[E8M0])
            )
        else:
            self.keep(helper.make_node("Identity", [source], [name], self.fresh("Identity")))

    def constant(self, values: Any, dtype: str = "i64") -> str:
        array = np.asarray(values).astype(_numpy_type(dtype))
        key = dtype, array.shape, array.tobytes()
        if key not in self._names:
            self._names[key] = self.node("Constant", value=numpy_helper.from_array(array))
        return self._names[key]

    def cast(self, name: str, dtype: str) -> str:
        return self.node("Cast", name, to=CODES[dtype])

    def _symbol(self, symbol: Symbol) -> str:
        if symbol not in self._names:
            match symbol.origin:
                case (tensor, axis):
                    name = self.node("Gather", self.node("Shape", tensor), self.constant([axis]))
                case (function, a, b):
                    op = {"floordiv": "Div", "max": "Max", "min": "Min"}[function]
                    name = self.node(op, self.vector([a]), self.vector([b]))
            self._names[symbol] = name
        return self._names[symbol]

    def _size(self, size: Dim) -> str:
        if isinstance(size, int):
            return self.constant([size])
        total = ""
        for monomial, coefficient in size.terms:
            term = "" if monomial and coefficient == 1 else self.constant([coefficient])
            for factor in map(self._symbol, monomial):
                term = self.node("Mul", term, factor) if term else factor
            total = self.node("Add", total, term) if total else term
        return total

    def vector(self, dims: Sequence[Dim]) -> str:
        key = tuple(map(sizes.resolve, dims))
        if all(isinstance(n, int) for n in key):
            return self.constant(key)
        if key not in self._names:
            parts = [self._size(n) for n in key]
            self._names[key] = self.node("Concat", *parts, axis=0) if parts[1:] else parts[0]
        return self._names[key]

    def reshape(self, name: str, shape: Sequence[Dim]) -> str:
        return self.node(
            "Reshape", name, self.vector(shape), **({"allowzero": 1} if self.opset > 13 else {})
        )

    def _log2(self, name: str) -> str:
        return self.node("Div", self.node("Log", name), self.constant(np.log(2), "f32"))

    def _exp2(self, name: str) -> str:
        """Of whole numbers, exactly."""
        codes = self.cast(self.node("Add", name, self.constant(_E8M0_BIAS, "f32")), "i64")
        return self._decode(codes, E8M0)

    def _decode(self, codes: str, dtype: str) -> str:
        table = np.arange(256, dtype=np.uint8).view(_numpy_type(dtype))
        return self.node("Gather", self.constant(table, "f32"), codes)

    def _clip(self, name: str, low: float, high: float) -> str:
        return self.node("Clip", name, self.constant(low, "f32"), self.constant(high, "f32"))

    def _round_up(self, x: str) -> str:
        x = self._clip(x, 2.0**-126, 2.0**126)
        near = self._exp2(self.node("Round", self._log2(x)))
        return self.node("Where", self.node("Less", near, x), self.node("Add", near, near), near)

    def encode(self, x: str, dtype: str) -> str:
        """The bytes of E8M0 or E4M3 values, which ONNX cannot reinterpret before opset 26."""
        number = functools.partial(self.constant, dtype="f32")
        if dtype == E8M0:
            code = self.node("Add", self.node("Round", self._log2(x)), number(_E8M0_BIAS))
            return self.cast(code, "ui8")
        x = self.cast(x, "f32")
        size = self.node("Abs", x)
        exponent = self.node("Floor", self._log2(self._clip(size, 2.0**-6, FP8_MAX[dtype])))
        steps = self.node("Div", size, self._exp2(exponent))
        code = self.node("Mul", self.node("Sum", exponent, steps, number(6)), number(8))
        sign = self.node("Where", self.node("Less", x, number(0)), number(128), number(0))
        return self.cast(self.node("Add", code, sign), "ui8")

    def _full(self, x: Value) -> str:
        value, ones = x.attributes["value"], [1] * x.rank
        if isinstance(value, sizes.Size):
            name = self.reshape(self.vector([value]), ones)
        else:
            name = self.constant(np.full(ones, value), x.dtype)
        return name if list(x.shape) == ones else self.node("Expand", name, self.vector(x.shape))

    def primitive(self, x: Value) -> str:
        """Computes `x` from its inputs, even if it has a name or a substitute."""
        inputs, a = [self.value(y) for y in x.inputs], x.attributes
        match x.op:
            case "full":
                return self._full(x)
            case "iota":
                end = self.reshape(self.vector(x.shape), [])
                return self.node("Range", self.constant(0), end, self.constant(1))
            case "reshape":
                return self.reshape(inputs[0], x.shape)
            case "transpose":
                return self.node("Transpose", *inputs, perm=a["permutation"])
            case "slice":
                parts = zip(a["offsets"], x.shape, a["steps"], strict=True)
                bounds = a["offsets"], [o + n * s for o, n, s in parts], range(x.rank), a["steps"]
                return self.node("Slice", *inputs, *map(self.vector, bounds))
            case "broadcast":
                return self.node("Expand", *inputs, self.vector(x.shape))
            case "concat":
                return self.node("Concat", *inputs, axis=a["axis"])
            case "pad":
                pads = self.vector([*a["before"], *a["after"]])
                return self.node("Pad", *inputs, pads, self.constant(a["value"], x.dtype))
            case "reduce":
                if self.opset < 18:
                    return self.node("ReduceMax", *inputs, axes=a["axes"])
                return self.node("ReduceMax", *inputs, self.constant(a["axes"]))
            case "cast":
                return self.cast(inputs[0], x.dtype)
            case "cast_up":
                return self._round_up(inputs[0])
            case "bitcast" if x.dtype in ("i8", "ui8"):
                return self.encode(inputs[0], x.inputs[0].dtype)
            case "bitcast":
                wide = self._decode(self.cast(self.cast(inputs[0], "ui8"), "i64"), x.dtype)
                return wide if x.dtype == E8M0 else self.cast(wide, x.dtype)
            case "select" if x.dtype == "i1":
                no = self.node("And", self.node("Not", inputs[0]), inputs[2])
                return self.node("Or", self.node("And", *inputs[:2]), no)
        return self.node(_ELEMENTWISE[x.op], *inputs)

    def bind(self, x: Value, name: str) -> None:
        self._names[x] = name

    def value(self, x: Value) -> str:
        if x not in self._names:
            if x.handle in self.defined:
                name = self.cast(x.handle, "f32") if x.known_dtype == E8M0 else x.handle
                if any(s.may_be_one for n in x.known_shape or () for s in sizes.symbols(n)):
                    name = self.node("Expand", name, self.vector(x.shape))
            else:
                name = (
                    self.value(self.substitutes[x]) if x in self.substitutes else self.primitive(x)
                )
            self._names[x] = name
        return self._names[x]
