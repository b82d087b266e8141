"""Runs a translation: straight from a cache in eager mode, and as a custom op under a tracer."""

import os
import typing
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import torch
from torch.autograd import forward_ad

from fp8attn._errors import ArgumentError
from fp8attn._function import Function
from fp8attn._launch import Launch, simulator_settings
from fp8attn._layout import ALIGNMENT

#: Bound shapes are dropped beyond this many. Compiled kernels stay.
MAX_LAUNCHES = 4096

_SCHEMA_TYPES: dict[object, str] = {
    bool: "bool",
    str: "str",
    str | None: "str?",
    int | None: "SymInt?",
    float | None: "float?",
    torch.dtype | None: "ScalarType?",
    tuple[int, ...] | None: "SymInt[]?",
    tuple[str, ...]: "str[]",
    tuple[bool, ...]: "bool[]",
}

#: What backs ``os.environ``, whose own lookup of an unset name is a tenth of a cached call.
_ENVIRONMENT: dict[bytes, bytes] = vars(os.environ)["_data"]

Tensors = Sequence[torch.Tensor | None]


class Operation:
    """Defines ``torch.ops.fp8attn.<name>(tensors, *options)``.

    `tensors` has an entry or None for each of `tensor_names`, and `options` a value for each field
    of the named tuple `options_type`. `translate` checks them and fills in the function. The
    first `required` tensors cannot be None.

    An op that writes tensors in place returns nothing, and takes them as a list of their own. In
    `call` they follow the other tensors.
    """

    def __init__(
        self,
        name: str,
        tensor_names: Sequence[str],
        options_type: type,
        translate: Callable[[Function, Any], None],
        required: int = 3,
        target_names: Sequence[str] = (),
    ) -> None:
        self.name = name
        self.tensor_names = (*tensor_names, *target_names)
        self.required = required
        self.first_target = len(tensor_names)
        self.options_type = options_type
        self.translate = translate
        self.launches: dict[Hashable, Launch] = {}

        fields = typing.get_type_hints(options_type).items()
        parameters = ", ".join(f"{_SCHEMA_TYPES[hint]} {field}" for field, hint in fields)
        if target_names:
            self.op = torch.library.custom_op(
                f"fp8attn::{name}",
                self._write,
                mutates_args=["targets"],
                schema=f"(Tensor?[] tensors, Tensor(a!)[] targets, {parameters}) -> ()",
            )
            return
        self.op = torch.library.custom_op(
            f"fp8attn::{name}",
            lambda tensors, *options: self._run(tensors, _hashable(options)),
            mutates_args=(),
            schema=f"(Tensor?[] tensors, {parameters}) -> Tensor[]",
        )
        self.op.register_fake(self._fake)

    def call(self, tensors: Tensors, options: tuple[Any, ...]) -> list[torch.Tensor]:
        if not is_traced(tensors[0]):
            return self._run(tensors, options)
        self._named(tensors)
        if targets := [x for x in tensors[self.first_target :] if x is not None]:
            self.op(list(tensors[: self.first_target]), targets, *options)
            return targets
        results: list[torch.Tensor] = self.op(list(tensors), *options)
        return results

    def _write(self, tensors: Tensors, targets: Tensors, *options: Any) -> None:
        absent = [None] * (len(self.tensor_names) - len(tensors) - len(targets))
        self._run([*tensors, *targets, *absent], _hashable(options))

    def _named(self, tensors: Tensors) -> dict[str, torch.Tensor]:
        named = {}
        for index, (name, x) in enumerate(zip(self.tensor_names, tensors, strict=True)):
            if x is None and index >= self.required:
                continue
            if not isinstance(x, torch.Tensor) or not _is_dense(x):
                raise ArgumentError(f"{name} must be a dense torch.Tensor, but is {type(x)}")
            if x.requires_grad and torch.is_grad_enabled():
                raise ArgumentError(
                    f"{name} requires a gradient, which fp8attn.{self.name} cannot give: call it "
                    f"under torch.no_grad() or torch.inference_mode(), or detach {name}"
                )
            if forward_ad._current_level >= 0 and forward_ad.unpack_dual(x).tangent is not None:
                raise ArgumentError(f"{name} has a tangent, but fp8attn has no forward-mode AD")
            named[name] = x
        return named

    def _function(self, tensors: Tensors, options: tuple[Any, ...]) -> Function:
        function = Function(self.name, self._named(tensors))
        self.translate(function, self.options_type(*options))
        return function

    def _fake(self, tensors: Any, *options: Any) -> list[torch.Tensor]:
        return [
            tensors[0].new_empty_strided(result.shape, result.strides, dtype=result.value.dtype)
            for result in self._function(tensors, _hashable(options)).results
        ]

    def _run(self, tensors: Any, options: tuple[Any, ...]) -> list[torch.Tensor]:
        if forward_ad._current_level >= 0:
            self._named(tensors)
        pipeline_options = _ENVIRONMENT.get(b"FP8ATTN_PIPELINE_OPTIONS", b"")
        try:
            # Everything that the checks and the launch depend on, flat so that it hashes quickly.
            parts = [options, pipeline_options, tensors[0].is_cuda or simulator_settings()]
            for x in tensors:
                if x is None:
                    parts.append(None)
                else:
                    needs_gradient = x.requires_grad and torch.is_grad_enabled()
                    offset = x.data_ptr() % ALIGNMENT
                    parts += x.dtype, x.shape, x.stride(), x.device, needs_gradient, offset
            launch = self.launches.get(key := tuple(parts))
        except (AttributeError, TypeError, RuntimeError):
            self._function(tensors, options)  # Names the argument that is of the wrong kind.
            raise
        if launch is None:
            function = self._function(tensors, options)
            launch = Launch(function, self.tensor_names or [*function.tensors], pipeline_options)
            if len(self.launches) >= MAX_LAUNCHES:
                self.launches.clear()
            self.launches[key] = launch
        return launch.enqueue(tensors)


def is_traced(x: object) -> bool:
    """Whether a call on `x` must go through torch's dispatcher, as one on a fake tensor must."""
    return torch.compiler.is_compiling() or type(x) is not torch.Tensor


def _is_dense(x: torch.Tensor) -> bool:
    """Dynamo may not ask this in a backward pass; the op's fake implementation asks again."""
    return torch.compiler.is_dynamo_compiling() or (x.layout == torch.strided and not x.is_nested)


def _hashable(options: Sequence[Any]) -> tuple[Any, ...]:
    """The dispatcher turns tuples into lists."""
    return tuple(tuple(option) if isinstance(option, list) else option for option in options)
