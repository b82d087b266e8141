"""What the translation of one node sees."""

from dataclasses import dataclass
from typing import Any

import numpy.typing as npt
from onnx import NodeProto, helper

from fp8attn._graph import Dim, Graph, Unsupported, Value, sizes

#: The elements of a small tensor of integers, as ``int`` and `Size` objects.
Integers = npt.NDArray[Any]


@dataclass
class Node:
    proto: NodeProto
    opset: int
    g: Graph
    #: None where an optional input is left out.
    inputs: list[Value | None]
    known: dict[Value, Integers]

    def __getitem__(self, index: int) -> Value:
        if (value := self.optional(index)) is None:
            raise Unsupported("an input is missing")
        return value

    def optional(self, index: int) -> Value | None:
        return self.inputs[index] if index < len(self.inputs) else None

    @property
    def values(self) -> list[Value]:
        return [value for value in self.inputs if value]

    def attribute(self, name: str, default: Any = Unsupported) -> Any:
        for attribute in self.proto.attribute:
            if attribute.name == name:
                return helper.get_attribute_value(attribute)
        if default is Unsupported:
            raise Unsupported(f"{name} is missing")
        return default

    def array(self, index: int) -> Integers:
        if self[index] not in self.known:
            raise Unsupported("an input is not a known size")
        return self.known[self[index]]

    def dims(self, index: int, name: str = "", default: Any = Unsupported) -> list[Dim]:
        """An input of integers, which older opsets give as the attribute `name`."""
        if self.optional(index) is None:
            listed: list[Dim] = self.attribute(name, default)
            return listed
        return [sizes.resolve(n) for n in self.array(index).flat]

    def integers(self, index: int, name: str = "", default: Any = Unsupported) -> list[int]:
        dims = self.dims(index, name, default)
        static = [n for n in dims if isinstance(n, int)]
        if len(static) != len(dims):
            raise Unsupported("an input is not constant")
        return static

    def number(self, index: int) -> float:
        """An input that is one number throughout."""
        value = self[index].attributes.get("value") if self[index].op == "full" else None
        if not isinstance(value, int | float):
            raise Unsupported("an input is not a constant")
        return value
