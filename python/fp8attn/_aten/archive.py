"""Reads the graph of a .pt2 file from its JSON. Nothing is unpickled, and no parameter is read."""

import json
import math
import re
import struct
import zipfile
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from fp8attn._aten.translation import (
    METADATA_ASSERTION,
    UNKNOWN,
    Tensor,
    Translation,
    label,
    values_in,
)
from fp8attn._errors import Error
from fp8attn._graph import Explanation, Value

Json = dict[str, Any]

SCHEMA_MAJOR = 8

#: Each number of torch's ScalarType, with the graph's name and the format of `struct`.
_TYPES = {
    1: ("ui8", "B"),
    2: ("i8", "b"),
    3: ("i16", "h"),
    4: ("i32", "i"),
    5: ("i64", "q"),
    6: ("f16", "e"),
    7: ("f32", "f"),
    8: ("f64", "d"),
    12: ("i1", "?"),
    13: ("bf16", "H"),
    29: ("f8E4M3FN", "B"),
    30: ("f8E5M2", "B"),
    31: ("f8E4M3FNUZ", "B"),
    32: ("f8E5M2FNUZ", "B"),
}
_KEYWORD = 2

#: They call their graph once, on the arguments that follow it.
_WRAPPERS = ("higher_order.wrap_with_autocast", "higher_order.wrap_with_set_grad_enabled")
#: The ops whose results may share the memory of their first argument.
_VIEW = re.compile(
    r"aten\.(alias|as_strided|chunk|contiguous|detach|diagonal|dropout|expand|flatten|moveaxis"
    r"|movedim|mT|narrow|numpy_T|permute|reshape|select|slice|split|split_with_sizes|swapaxes"
    r"|swapdims|t|tensor_split|to|transpose|type|unbind|unflatten|unfold|(un)?squeeze|view)"
    r"(_as)?"
)
_DAMAGE = (
    *(zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, RecursionError, struct.error),
    *(AttributeError, LookupError, SyntaxError, TypeError, ValueError),
)


def _variant(union: Json) -> tuple[str, Any]:
    ((kind, value),) = union.items()
    return kind, value


def _size(size: Json) -> int | str:
    kind, value = _variant(size)
    return str(value["expr_str"]) if kind == "as_expr" else int(value)


def _tensor(meta: Json, name: str) -> Tensor:
    return Tensor(_TYPES.get(meta["dtype"], [None])[0], list(map(_size, meta["sizes"])), name)


def _op_of(node: Json) -> str:
    return ".".join(node["target"].removeprefix("torch.ops.").split(".")[:2])


def _is_in_place(op: str) -> bool:
    return re.fullmatch(r"aten\.(__i[a-z]+__|(?!detach_).*[^_]_)", op) is not None


def _names(argument: Json) -> list[str]:
    """Of the tensors in it."""
    kind, value = _variant(argument)
    return [x["name"] for x in {"as_tensor": [value], "as_tensors": value}.get(kind, [])]


def _outputs(node: Json) -> list[str]:
    return [name for output in node["outputs"] for name in _names(output)]


def _subgraphs(node: Json) -> list[Json]:
    return [x["arg"]["as_graph"]["graph"] for x in node["inputs"] if "as_graph" in x["arg"]]


def _all_nodes(graph: Json) -> list[Json]:
    inner = [x for node in graph["nodes"] for sub in _subgraphs(node) for x in _all_nodes(sub)]
    return [*graph["nodes"], *inner]


class _Scope:
    """The names of one graph, which may write its tensors in place."""

    def __init__(
        self, t: Translation, graph: Json, inputs: Sequence[Any], found: list[Translation]
    ) -> None:
        self.t, self.graph, self.found = t, graph, found
        self.values: dict[str, Value] = {}
        #: The names that share memory with each name.
        self.aliases: dict[str, list[str]] = {}
        for index, x in enumerate(graph["inputs"]):
            for name in _names(x):
                t.graph.node = f"input '{name}'"
                given = inputs[index] if index < len(inputs) else None
                self.values[name] = given or t.opaque(self.tensor(name), is_input=True)
            self.argument(x)
        initial = dict(self.values)
        for node in graph["nodes"]:
            self.call(node)
        t.outputs += [
            self.values[name] for name, x in initial.items() if self.values[name] is not x
        ]
        self.results = list(values_in([self.argument(x) for x in graph["outputs"]]))

    def tensor(self, name: str) -> Tensor:
        return _tensor(self.graph["tensor_values"][name], name)

    def argument(self, argument: Json) -> Any:
        match _variant(argument):
            case "as_tensor", tensor:
                return self.values[tensor["name"]]
            case "as_tensors" | "as_sym_ints" | "as_floats" as kind, elements:
                return [self.argument({kind[:-1]: x}) for x in elements]
            case "as_optional_tensors", elements:
                return list(map(self.argument, elements))
            case "as_sym_int", {"as_name": name}:
                return self.t.size(_size(self.graph["sym_int_values"][name]), (name, None))
            case "as_sym_int" | "as_optional_tensor", inner:
                return self.argument(inner)
            case "as_float", number:
                return float(number)
            case "as_scalar_type", code if code in _TYPES:
                return _TYPES[code][0]
            case "as_none", _:
                return None
            case "as_bool" | "as_int" | "as_ints" | "as_string", value:
                return value
        return UNKNOWN

    def call(self, node: Json) -> None:
        op, t = _op_of(node), self.t
        if op == METADATA_ASSERTION:
            return
        names = _outputs(node)
        args = [self.argument(x["arg"]) for x in node["inputs"] if x.get("kind") != _KEYWORD]
        kwargs = {
            x["name"]: self.argument(x["arg"]) for x in node["inputs"] if x.get("kind") == _KEYWORD
        }
        if op in _WRAPPERS:
            operands = args[1 + ["as_graph" in x["arg"] for x in node["inputs"]].index(True) :]
            inner = _Scope(t, _subgraphs(node)[0], operands, self.found)
            self.values.update(zip(names, inner.results, strict=True))
            return
        for graph in _subgraphs(node):
            _translate(Translation(), graph, [], self.found)

        metadata = node["metadata"]
        module = [*metadata.get("nn_module_stack", "").rpartition(";")[2].split(","), ""][1]
        name = node.get("name") or "".join(names[:1])
        t.graph.node = label(op, name, module, metadata.get("stack_trace", ""))
        is_in_place, functional = _is_in_place(op), re.sub(r"(?<=[^_])_$", "", op)
        results = t.call(functional, args, kwargs, list(map(self.tensor, names)))
        if not names and not op.startswith("aten.sym_"):
            t.outputs += values_in(args)
        if is_in_place or _VIEW.fullmatch(op):
            for first in _names(node["inputs"][0]["arg"]):
                shared = self.aliases.setdefault(first, [first])
                for alias in shared if is_in_place else ():
                    self.values[alias] = t.opaque(
                        self.tensor(alias), [self.values[alias], *results]
                    )
                shared += names
                self.aliases.update(dict.fromkeys(names, shared))
        self.values.update(zip(names, results, strict=True))


def _translate(
    t: Translation, graph: Json, inputs: Sequence[Any], found: list[Translation]
) -> None:
    found.append(t)
    results = _Scope(t, graph, inputs, found).results
    t.outputs += results


class Archive:
    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            with zipfile.ZipFile(path) as file:
                names = [name for name in file.namelist() if name.endswith("/models/model.json")]
                if not names:
                    raise Error(
                        f"{path} holds no exported program: write one with torch.export.save, "
                        "of torch 2.9 or later"
                    )
                self._root = names[0].removesuffix("models/model.json")
                self.program = json.loads(file.read(names[0]))
            if (major := self.program["schema_version"]["major"]) != SCHEMA_MAJOR:
                raise Error(f"{path} has version {major} of torch's schema, not {SCHEMA_MAJOR}")
            self.graph: Json = self.program["graph_module"]["graph"]
            self.nodes = _all_nodes(self.graph)
            self.ops = set(map(_op_of, self.nodes))
        except _DAMAGE as error:
            raise Error(f"{path} is not a .pt2 file, or is truncated: {error}") from None

    def _read(self, name: str) -> bytes:
        with zipfile.ZipFile(self.path) as file:
            return file.read(f"{self._root}data/{name}")

    def _constant(self, t: Translation, name: str, folder: str, entry: Json) -> Value | None:
        meta = entry["tensor_meta"]
        if entry["use_pickle"] or meta["dtype"] not in _TYPES:
            return None
        x, code = _tensor(meta, name), _TYPES[meta["dtype"]][1]
        shape, strides = ([int(_size(n)) for n in meta[key]] for key in ("sizes", "strides"))
        offset, width = int(_size(meta["storage_offset"])), struct.calcsize(code)

        def read() -> bytes:
            import numpy as np

            data = self._read(f"{folder}/{entry['path_name']}")
            steps = [stride * width for stride in strides]
            return np.ndarray(shape, f"u{width}", data, offset * width, steps).tobytes()

        def number() -> float:
            data = self._read(f"{folder}/{entry['path_name']}")[offset * width :][:width]
            value: float = struct.unpack(
                *(("f", bytes(2) + data) if x.dtype == "bf16" else (code, data))
            )[0]
            return value

        t.graph.node = f"constant '{name}'"
        return t.constant(x, number, read) if math.prod(shape) else None

    def _constants(self, t: Translation) -> list[Value | None]:
        """For each input, its value if it is a buffer or a constant that is never written."""
        signature = self.program["graph_module"]["signature"]
        entries = {
            name: (folder, entry)
            for folder in ("weights", "constants")
            for name, entry in json.loads(self._read(f"{folder}/model_{folder}_config.json"))[
                "config"
            ].items()
        }
        for _, spec in map(_variant, signature["output_specs"]):
            entries.pop(spec.get("buffer_name"), None)
        written = self._written()
        found = []
        for _, spec in map(_variant, signature["input_specs"]):
            entry = entries.get(spec.get("buffer_name") or spec.get("tensor_constant_name"))
            name = spec["arg"]["name"] if entry else ""
            found.append(self._constant(t, name, *entry) if entry and name not in written else None)
        return found

    def _written(self) -> set[str]:
        """The names whose memory an op writes."""
        written: set[str] = set()
        for node in reversed(self.nodes):
            op = _op_of(node)
            if _is_in_place(op) or (_VIEW.fullmatch(op) and written.intersection(_outputs(node))):
                written.update(_names(node["inputs"][0]["arg"]))
        return written

    def explain(self, recipe: str | None, target: str) -> Explanation:
        found: list[Translation] = []
        try:
            _translate(t := Translation(), self.graph, self._constants(t), found)
            return Explanation(
                [row for t in found for row in t.explain(recipe, lambda: target).attentions]
            )
        except _DAMAGE as error:
            if isinstance(error, Error):
                raise
            raise Error(f"{self.path} is damaged: {type(error).__name__}: {error}") from None
