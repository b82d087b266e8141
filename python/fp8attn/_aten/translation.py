"""Translates calls one at a time, in the order of their graph."""

import ast
import functools
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from fp8attn._aten import ops, quantizers
from fp8attn._aten.ops import Result
from fp8attn._graph import Attention, Dim, Explanation, Graph, Unsupported, Value, capture, sizes
from fp8attn._graph.ir import FLOATS, INTEGERS

#: Torch's names of the types, and the graph's.
DTYPES = {
    "bool": "i1",
    "uint8": "ui8",
    **{f"int{bits}": f"i{bits}" for bits in (8, 16, 32, 64)},
    **{f"float{bits}": f"f{bits}" for bits in (16, 32, 64)},
    "bfloat16": "bf16",
    "float8_e4m3fn": "f8E4M3FN",
    "float8_e5m2": "f8E5M2",
    "float8_e4m3fnuz": "f8E4M3FNUZ",
    "float8_e5m2fnuz": "f8E5M2FNUZ",
    "float8_e8m0fnu": "f8E8M0FNU",
}

#: Stands for an argument that is no tensor, size or constant. No translation can use it.
UNKNOWN = object()

#: Ops that only state a fact about a tensor's type.
METADATA_ASSERTION = "aten._assert_tensor_metadata"

_OUR_ATTENTIONS = ("fp8attn.attention", "fp8attn.captured", "fp8attn.decode", "fp8attn.mla_decode")
_FAST_PATHS = ("aten._native_multi_head_attention", "aten._transformer_encoder_layer_fwd")


@dataclass(frozen=True)
class Tensor:
    """A tensor as torch describes it. A dynamic size is SymPy's ``srepr`` of its expression."""

    dtype: str | None
    shape: Sequence[int | str]
    handle: Any = None


def label(op: str, name: str, module: str, stack_trace: str) -> str:
    """A node for people, such as "bmm 'bmm_1' in layers.0.attention (model.py:42)"."""
    frames = re.findall(r'File "([^"]*)", line (\d+)', stack_trace[-1000:])
    place = f" ({frames[-1][0].rpartition('/')[2]}:{frames[-1][1]})" if frames else ""
    return f"{op.removeprefix('aten.')} '{name}'{f' in {module}' if module else ''}{place}"


def values_in(argument: Any) -> Iterator[Value]:
    if isinstance(argument, Value):
        yield argument
    elif isinstance(argument, list | tuple):
        for element in argument:
            yield from values_in(element)


class Translation:
    """A symbol's origin is ``(handle, axis)``, with no axis if the handle is itself a size."""

    def __init__(self) -> None:
        self.graph = Graph()
        self.outputs: list[Value] = []
        #: The attentions that capture cannot see.
        self._hidden: list[tuple[int, Attention]] = []
        self._sizes: dict[str, Dim] = {}

    def _expression(self, node: ast.expr) -> Dim:
        """Raises a `LookupError` for a symbol that has no origin, or another function."""
        symbols = self.graph.symbols
        match node:
            case ast.Call(ast.Name("Integer"), [number]):
                return int(ast.literal_eval(number))
            case ast.Call(ast.Name("Pow"), [base, ast.Call(_, [ast.Constant(2)])]):
                return self._expression(base) * self._expression(base)
            case ast.Call(ast.Name("Symbol")):
                return self._sizes[ast.unparse(node)]
            case ast.Call(ast.Name(name), operands):
                functions: dict[str, Callable[[Dim, Dim], Dim]] = {
                    "Add": lambda a, b: a + b,
                    "Mul": lambda a, b: a * b,
                    "Max": symbols.max,
                    "Min": symbols.min,
                    **dict.fromkeys(("CleanDiv", "FloorDiv"), symbols.floordiv),
                    **dict.fromkeys(
                        ("Mod", "PythonMod"), lambda a, b: a - b * symbols.floordiv(a, b)
                    ),
                }
                return functools.reduce(functions[name], map(self._expression, operands))
        raise LookupError

    def size(self, size: int | str, origin: tuple[Any, int | None], is_input: bool = False) -> Dim:
        """What cannot be put in terms of earlier sizes becomes a symbol."""
        if isinstance(size, int):
            return size
        if size not in self._sizes:
            try:
                self._sizes[size] = self._expression(ast.parse(size, mode="eval").body)
            except (LookupError, Unsupported, ValueError):
                self._sizes[size] = self.graph.symbols.new(origin, is_input)
        return sizes.resolve(self._sizes[size])

    def _shape(self, x: Tensor, is_input: bool = False) -> list[Dim]:
        return [self.size(size, (x.handle, axis), is_input) for axis, size in enumerate(x.shape)]

    def opaque(self, x: Tensor, inputs: Sequence[Value] = (), is_input: bool = False) -> Value:
        value = self.graph.opaque(inputs, x.dtype, self._shape(x, is_input))
        value.handle = x.handle
        return value

    def constant(self, x: Tensor, number: Callable[[], float], read: Callable[[], bytes]) -> Value:
        """`number` gives the element of a tensor that has one, and `read` those of any."""
        shape = [size for size in x.shape if isinstance(size, int)]
        if sizes.product(shape) == 1 and x.dtype in (*FLOATS, *INTEGERS, "i1"):
            value = self.graph.full(number(), x.dtype, shape)
        else:
            value = self.graph.constant(x.dtype, shape, read)
        value.handle = x.handle
        return value

    def translate(
        self, op: str, args: Sequence[Any], kwargs: Mapping[str, Any], results: Sequence[Tensor]
    ) -> list[Value]:
        """The first results of a call. `op` is like "aten.add", and arguments hold values."""
        wanted = [Result(x.dtype or "", self._shape(x)) for x in results]
        try:
            if op in quantizers.OPS:
                found = quantizers.OPS[op](self.graph, *args, **kwargs)
            elif op in ops.OPS and wanted[0].dtype:
                found = ops.OPS[op](ops.Call(self.graph, wanted), *args, **kwargs)
            else:
                raise Unsupported("it has no translation")
        # These are the errors of an overload with other parameters, and of unknown arguments.
        except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
            raise Unsupported("its arguments are not supported") from error
        values = [found] if isinstance(found, Value) else list(found)
        for value, result in zip(values, wanted, strict=False):
            if (value.dtype, value.rank) != (result.dtype, len(result.shape)):
                raise Unsupported("its result has another type")
            for size, other in zip(value.shape, result.shape, strict=True):
                sizes.equate(size, other)
        return values

    def call(
        self, op: str, args: Sequence[Any], kwargs: Mapping[str, Any], results: Sequence[Tensor]
    ) -> list[Value]:
        """A result without a translation is opaque."""
        inputs, start = list(values_in([*args, *kwargs.values()])), len(self.graph.values)
        try:
            values = self.translate(op, args, kwargs, results)
        except Unsupported as error:
            values = []
            if attention := self._hidden_attention(op, str(error)):
                self._hidden.append((start, attention))
        # What an attention gives besides its output is made from its probabilities.
        inputs += [x for x in self.graph.values[start:] if values and x.op == "softmax"]
        for value, result in zip(values, results, strict=False):
            value.handle = value.handle or result.handle
        return values + [self.opaque(result, inputs) for result in results[len(values) :]]

    def _hidden_attention(self, op: str, reason: str) -> Attention | None:
        name = self.graph.node
        if op in _OUR_ATTENTIONS:
            return Attention(True, [name], kernel="that of the call")
        if op in _FAST_PATHS:
            reason = "torch's fast path hides the attention in one op"
            fix = "call torch.backends.mha.set_fastpath_enabled(False) first"
        elif not re.search(r"(attention|attn)(?!.*backward)", op.partition(".")[2]):
            return None
        elif op in ops.OPS:
            fix = "call model.eval(), and keep the numbers of heads static"
        else:
            fix = "use scaled_dot_product_attention or plain products, or call fp8attn.attention"
        return Attention(False, [name], blocker=name, reason=reason, fix=fix)

    def explain(self, recipe: str | None, target: Callable[[], str]) -> Explanation:
        """`target` is asked for only if the graph could hold an attention."""
        found = []
        if any(x.op in ("exp", "softmax") for x in self.graph.values):
            found = capture(self.graph, self.outputs, recipe, target()).attentions
        numbers = {x.node: x.number for x in self.graph.values}
        rows = [*self._hidden, *((numbers[row.nodes[0]], row) for row in found)]
        return Explanation([row for _, row in sorted(rows, key=lambda row: row[0])])
