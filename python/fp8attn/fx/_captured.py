"""``torch.ops.fp8attn.captured``: the node of one fused attention, which holds its function."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, NoReturn

import torch

from fp8attn._errors import ArgumentError, Error
from fp8attn._function import Function, Value
from fp8attn._graph.explanation import ROLES
from fp8attn._operation import Operation, Tensors
from fp8attn.fx._evaluate import TORCH_TYPES

_SIGNATURE = re.compile(r"func\.func @\w+\(([^)]*)\) -> tensor<(?:\?x|\d+x)*(\w+)>")
_ARGUMENT = re.compile(r"%(\w+): tensor<((?:\?x|\d+x)*)(\w+)>")


class _Options(NamedTuple):
    function: str
    #: Of the result.
    layout: str


class _Text(Function):
    """A function that capture has already written."""

    def __init__(self, text: str, tensors: Mapping[str, torch.Tensor]) -> None:
        super().__init__("captured", tensors)
        self.text = text

    def source(self) -> str:
        return self.text


def _signature(text: str) -> tuple[list[tuple[str, str, str]], str]:
    """Each argument's name, sizes and type, and the result's type."""
    if not (signature := _SIGNATURE.search(text)):
        raise ArgumentError("function must be the text of an attn function with one result")
    return _ARGUMENT.findall(signature[1]), signature[2]


def _translate(f: Function, options: _Options) -> None:
    arguments, result_type = _signature(options.function)
    for name, sizes, dtype in arguments:
        if (x := f.tensor(name, [TORCH_TYPES[dtype]])).dim() != sizes.count("x"):
            raise ArgumentError(f"{name} must have {sizes.count('x')} axes, but is {list(x.shape)}")
        f.argument(name, aligned=name in ROLES)
    shape = *f.tensors["query"].shape[:-1], f.tensors["value"].shape[-1]
    f.data_result(Value("output", TORCH_TYPES[result_type], shape), options.layout)


class _Captured(Operation):
    """The names of its tensors are those in each call's function."""

    def _function(self, tensors: Tensors, options: tuple[Any, ...]) -> Function:
        text = _Options(*options).function
        names = [name for name, _, _ in _signature(text)[0]]
        named = {name: x for name, x in zip(names, tensors, strict=False) if x is not None}
        if not len(named) == len(names) == len(tensors):
            raise ArgumentError(f"the function takes {names}, but has {len(tensors)} tensors")
        function = _Text(text, named)
        self.translate(function, _Options(*options))
        return function


def _refuse_gradient(*_: Any) -> NoReturn:
    raise Error(
        "an attention that was fused for inference has no gradient: differentiate the original "
        "program, or call fp8attn.attention in the model"
    )


_CAPTURED = _Captured("captured", (), _Options, _translate)
_CAPTURED.op.register_autograd(_refuse_gradient)


def captured(arguments: Sequence[torch.Tensor], function: str, layout: str) -> torch.Tensor:
    result: torch.Tensor = _CAPTURED.op(list(arguments), function, layout)[0]
    return result
