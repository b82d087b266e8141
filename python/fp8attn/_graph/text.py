"""A graph as MLIR text, in upstream dialects. Each value's location is its number and its node."""

import functools
import math
import re
import struct
from collections.abc import Sequence

from fp8attn._graph import sizes
from fp8attn._graph.ir import COMPARISONS, Graph, Value
from fp8attn._graph.sizes import Dim, Size

#: The op on floats, and on integers.
_OPS = {
    "abs": ("math.absf", "math.absi"),
    "add": ("arith.addf", "arith.addi"),
    "and": ("", "arith.andi"),
    "ceil": ("math.ceil", ""),
    "div": ("arith.divf", ""),
    "equal": ("arith.cmpf oeq,", "arith.cmpi eq,"),
    "exp": ("math.exp", ""),
    "floor": ("math.floor", ""),
    "less": ("arith.cmpf olt,", "arith.cmpi slt,"),
    "less_equal": ("arith.cmpf ole,", "arith.cmpi sle,"),
    "log": ("math.log", ""),
    "max": ("arith.maximumf", "arith.maxsi"),
    "min": ("arith.minimumf", "arith.minsi"),
    "mul": ("arith.mulf", "arith.muli"),
    "neg": ("arith.negf", ""),
    "or": ("", "arith.ori"),
    "pow": ("math.powf", ""),
    "select": ("arith.select", "arith.select"),
    "sqrt": ("math.sqrt", ""),
    "sub": ("arith.subf", "arith.subi"),
    "tanh": ("math.tanh", ""),
}


def _is_float(dtype: str) -> bool:
    return dtype[0] in "bf"


def _width(dtype: str) -> int:
    return int(re.findall(r"\d+", dtype)[0])


def _scalar(value: Value) -> str:
    return (value.known_dtype or "f32").removeprefix("u")


def _shape(value: Value) -> Sequence[Dim]:
    return () if value.known_shape is None or value.known_dtype is None else value.shape


def _type(value: Value) -> str:
    extents = "".join("?x" if isinstance(n, Size) else f"{n}x" for n in _shape(value))
    return f"tensor<{extents}{_scalar(value)}>"


def _cast(source: str, dtype: str) -> str:
    """The statements that take %x0 to %y."""
    a, b = source.removeprefix("u"), dtype.removeprefix("u")
    sign = "u" if source[0] == "u" or source == "i1" else "s"
    if dtype == "i1":
        # Widening first keeps unsigned types out of the steps that capture returns.
        widen = f"arith.extui %x0 : {a} to i64" if sign == "u" and a != "i64" else ""
        x, a = ("%w", "i64") if widen else ("%x0", a)
        compare = "cmpf une" if _is_float(a) else "cmpi ne"
        zero = f"%z = arith.constant {'0.0' if _is_float(a) else '0'} : {a}"
        return f"{'%w = ' * bool(widen)}{widen} {zero} %y = arith.{compare}, {x}, %z : {a}"
    if _is_float(a) and _is_float(b):
        if _width(a) == _width(b):
            return f"%w = arith.extf %x0 : {a} to f32 %y = arith.truncf %w : f32 to {b}"
        op = "extf" if _width(a) < _width(b) else "truncf"
    elif _is_float(a) or _is_float(b):
        op = f"{sign}itofp" if _is_float(b) else f"fpto{'u' if dtype[0] == 'u' else 's'}i"
    else:
        op = "bitcast" if a == b else f"ext{sign}i" if _width(a) < _width(b) else "trunci"
    return f"%y = arith.{op} %x0 : {a} to {b}"


class _Printer:
    def __init__(self) -> None:
        self.lines: list[str] = []
        self.known: dict[str, str] = {}
        self.type, self.index = functools.cache(_type), functools.cache(self._index)

    def typed(self, values: Sequence[Value]) -> str:
        names = ", ".join(f"%{x.number}" for x in values)
        return f"{names} : {', '.join(map(self.type, values))}"

    def define(self, expression: str) -> str:
        if expression not in self.known:
            self.known[expression] = f"%t{len(self.known)}"
            self.lines.append(f"{self.known[expression]} = {expression}")
        return self.known[expression]

    def _index(self, size: Dim) -> str:
        size = sizes.resolve(size)
        if isinstance(size, int):
            return self.define(f"arith.constant {size} : index")
        total = self.index(0)
        for monomial, coefficient in size.terms:
            term = self.index(coefficient)
            for symbol in monomial:
                term = self.define(f"arith.muli {term}, %s{symbol.number} : index")
            total = self.define(f"arith.addi {total}, {term} : index")
        return total

    def mixed(self, values: Sequence[Dim]) -> str:
        resolved = map(sizes.resolve, values)
        return f"[{', '.join(str(n) if isinstance(n, int) else self.index(n) for n in resolved)}]"

    def number(self, value: float | Dim, dtype: str) -> str:
        if isinstance(value, Size):
            return self.define(f"arith.index_cast {self.index(value)} : index to {dtype}")
        if dtype == "i1":
            return self.define(f"arith.constant {str(bool(value)).lower()}")
        if not _is_float(dtype):
            limit = 2 ** (_width(dtype) - 1)
            return self.define(
                f"arith.constant {int(min(max(value, -limit), limit - 1))} : {dtype}"
            )
        # Only hexadecimal has infinities.
        wide = self.define(f"arith.constant 0x{struct.pack('>d', value).hex()} : f64")
        return wide if dtype == "f64" else self.define(f"arith.truncf {wide} : f64 to {dtype}")

    def empty(self, x: Value) -> str:
        dynamic = ", ".join(self.index(n) for n in _shape(x) if isinstance(n, Size))
        return f"{self.define(f'tensor.empty({dynamic}) : {self.type(x)}')} : {self.type(x)}"

    def fill(self, x: Value, value: float | Dim) -> str:
        scalar = f"{self.number(value, x.dtype)} : {x.dtype}"
        return f"linalg.fill ins({scalar}) outs({self.empty(x)}) -> {self.type(x)}"

    def generic(
        self, x: Value, loops: int, maps: Sequence[Sequence[int | None]], body: str, start: str = ""
    ) -> str:
        """A map has a loop for each axis, or None for index 0. `body` takes %x0... to %y."""
        dims = ", ".join(f"d{n}" for n in range(loops))
        results = [", ".join("0" if n is None else f"d{n}" for n in axes) for axes in maps]
        indexing = ", ".join(f"affine_map<({dims}) -> ({result})>" for result in results)
        kinds = ", ".join('"parallel"' if n in maps[-1] else '"reduction"' for n in range(loops))
        arguments = ", ".join(f"%x{n}: {_scalar(y)}" for n, y in enumerate([*x.inputs, x]))
        return (
            f"linalg.generic {{indexing_maps = [{indexing}], iterator_types = [{kinds}]}} "
            f"{f'ins({self.typed(x.inputs)})' if x.inputs else ''} "
            f"outs({f'{self.define(start)} : {self.type(x)}' if start else self.empty(x)}) "
            f"{{ ^bb0({arguments}): {body} linalg.yield {'%y' if body else '%x0'} : {_scalar(x)} }}"
            f" -> {self.type(x)}"
        )

    def elementwise(self, x: Value) -> str:
        source = x.inputs[-1].dtype
        if x.op == "cast":
            body = _cast(source, x.dtype)
        elif x.op == "cast_up":
            body = f"%y = arith.truncf %x0 upward : f32 to {x.dtype}"
        elif x.op == "broadcast":
            body = ""
        elif x.op == "bitcast":
            body = f"%y = arith.bitcast %x0 : {_scalar(x.inputs[0])} to {_scalar(x)}"
        elif x.op == "not":
            body = f"%y = arith.xori %x0, {self.number(1, 'i1')} : i1"
        else:
            operands = ", ".join(f"%x{n}" for n in range(len(x.inputs)))
            scalar = _scalar(x.inputs[-1] if x.op in COMPARISONS else x)
            body = f"%y = {_OPS[x.op][not _is_float(source)]} {operands} : {scalar}"
        shape = x.shape
        maps = [
            [
                None if n == 1 and shape[loop] != 1 else loop
                for loop, n in enumerate(y.shape, len(shape) - y.rank)
            ]
            for y in [*x.inputs, x]
        ]
        return self.generic(x, len(shape), maps, body)

    def reduce(self, x: Value) -> str:
        function, axes = x.attributes["function"], x.attributes["axes"]
        start = {"max": -math.inf, "min": math.inf, "and": 1}.get(function, 0)
        body = f"%y = {_OPS[function][not _is_float(x.dtype)]} %x0, %x1 : {x.dtype}"
        maps = range(x.rank), [None if n in axes else n for n in range(x.rank)]
        return self.generic(x, x.rank, maps, body, self.fill(x, start))

    def contract(self, x: Value) -> str:
        extents = x.attributes["extents"]
        loops = list(extents)
        maps = [
            [
                None if n == 1 and sizes.resolve(extents[name]) != 1 else loops.index(name)
                for name, n in zip(names, y.shape, strict=True)
            ]
            for names, y in zip(x.attributes["labels"], [*x.inputs, x], strict=True)
        ]
        body = f"%p = arith.mulf %x0, %x1 : {x.dtype} %y = arith.addf %p, %x2 : {x.dtype}"
        return self.generic(x, len(loops), maps, body, self.fill(x, 0))

    def expression(self, x: Value, location: str) -> str:
        a, to = x.attributes, self.type(x)
        first, source = (f"%{x.inputs[0].number}", self.type(x.inputs[0])) if x.inputs else ("", "")
        operands = ", ".join(f"%{y.number}" for y in x.inputs)
        signature = f"({', '.join(map(self.type, x.inputs))}) -> {to}"
        match x.op:
            case "opaque" | "constant":
                opaque = f'"graph.{x.op}"({operands}) : {signature}'
                if "?" not in to:
                    return opaque
                # The copy says which sizes the result has.
                self.lines.append(f"%o{x.number} = {opaque} {location}")
                return f"linalg.copy ins(%o{x.number} : {to}) outs({self.empty(x)}) -> {to}"
            case "full":
                return self.fill(x, a["value"])
            case "iota":
                body = "%i = linalg.index 0 : index %y = arith.index_cast %i : index to i64"
                return self.generic(x, 1, [[0]], body)
            case "reshape":
                vector = f"tensor<{x.rank}xindex>"
                extents = ", ".join(map(self.index, x.shape))
                shape = self.define(f"tensor.from_elements {extents} : {vector}")
                return f"tensor.reshape {first}({shape}) : ({source}, {vector}) -> {to}"
            case "transpose":
                operands = f"ins({self.typed(x.inputs)}) outs({self.empty(x)})"
                return f"linalg.transpose {operands} permutation = {a['permutation']}"
            case "slice" if 0 in x.shape:
                # MLIR refuses an offset at the end of an axis.
                return f"linalg.copy ins({self.empty(x)}) outs({self.empty(x)}) -> {to}"
            case "slice":
                bounds = f"{self.mixed(a['offsets'])} {self.mixed(x.shape)} {a['steps']}"
                return f"tensor.extract_slice {first}{bounds} : {source} to {to}"
            case "concat":
                return f"tensor.concat dim({a['axis']}) {operands} : {signature}"
            case "pad":
                indices = ", ".join(f"%i{n}: index" for n in range(x.rank))
                value = f"{self.number(a['value'], x.dtype)} : {x.dtype}"
                return (
                    f"tensor.pad {first} low{self.mixed(a['before'])} high{self.mixed(a['after'])} "
                    f"{{ ^bb0({indices}): tensor.yield {value} }} : {source} to {to}"
                )
            case "softmax":
                operands = f"ins({self.typed(x.inputs)}) outs({self.empty(x)})"
                return f"linalg.softmax dimension({a['axis']}) {operands} -> {to}"
            case "reduce":
                return self.reduce(x)
            case "contract":
                return self.contract(x)
        return self.elementwise(x)


def _quote(text: str) -> str:
    data = text.encode(errors="replace")
    return '"' + re.sub(rb"[^\w/.:-]", lambda m: b"\\%02X" % m[0][0], data).decode() + '"'


def to_text(graph: Graph, outputs: Sequence[Value]) -> str:
    """Leaves out what the outputs do not depend on. The arguments are the symbols."""
    live = set(outputs)
    for value in reversed(graph.values):
        if value in live:
            live.update(value.inputs)
    printer = _Printer()
    for value in graph.values:
        if value in live:
            location = f'loc("{value.number}"({_quote(value.node)}))'
            expression = printer.expression(value, location)
            printer.lines.append(f"%{value.number} = {expression} {location}")
    symbols = [f'%s{s.number}: index loc("{s.number}")' for s in graph.symbols.all]
    results = ", ".join(map(printer.type, outputs))
    return "\n".join(
        [
            f"func.func @graph({', '.join(symbols)}) -> ({results}) {{",
            *printer.lines,
            f"return {printer.typed(outputs) if outputs else ''}",
            "}",
        ]
    )
