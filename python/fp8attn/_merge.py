"""``merge``: attentions over disjoint sets of keys, joined into one."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import torch

from fp8attn import _layout
from fp8attn._errors import ArgumentError, check_choice
from fp8attn._function import FLOAT_TYPES, Function, Value, View, check_shape, unchanged
from fp8attn._operation import Operation

#: The parts that one launch takes.
MAX_PARTS = 8


class _Options(NamedTuple):
    layout: str
    out_dtype: torch.dtype | None


def _listed(values: Sequence[Value]) -> str:
    return f"{', '.join(map(str, values))} : {', '.join(x.type for x in values)}"


def _translate(function: Function, options: _Options) -> None:
    layout, parts = options.layout, range(len(function.tensors) // 2)
    outputs = [function.data_argument(f"outputs.{n}", layout, FLOAT_TYPES) for n in parts]
    first = outputs[0]
    rows = first.shape[1:3] if layout == "thd" else first.shape[:3]
    view: View = (lambda x: x[None]) if layout == "thd" else unchanged
    lses = []
    for n in parts:
        shape = function.tensors[f"outputs.{n}"].shape
        check_shape(f"outputs.{n}", shape, _layout.shape_in(layout, first.shape), "like the first")
        shape = function.tensor(f"lses.{n}", [torch.float32]).shape
        check_shape(f"lses.{n}", shape, rows, "as attention returns it")
        lses.append(function.argument(f"lses.{n}", view, first.static))

    output = dataclasses.replace(first, name="output", dtype=options.out_dtype or first.dtype)
    check_choice("out_dtype", output.dtype, FLOAT_TYPES)
    lse = dataclasses.replace(lses[0], name="lse")
    function.body.append(
        f"{output}, {lse} = attn.merge outputs({_listed(outputs)}) lses({_listed(lses)}) "
        f"-> {output.type} lse({lse.type})"
    )
    function.data_result(output, layout)
    function.result(lse, rows, view)


_NAMES = [f"{kind}.{n}" for n in range(MAX_PARTS) for kind in ("outputs", "lses")]
_MERGE = Operation("merge", _NAMES, _Options, _translate, required=2)


def merge(
    outputs: Sequence[torch.Tensor],
    lses: Sequence[torch.Tensor],
    *,
    layout: str = "bshd",
    out_dtype: torch.dtype | None = None,
) -> tuple[torch.Tensor, torch.Tensor]:
    """The output and log-sum-exp of attention over all keys, from those over parts of them.

    Args:
        outputs, lses: What `attention` or `decode` returned for each part. The outputs may differ
            in type. A part whose log-sum-exp is minus infinity has no effect.
        layout: That of the outputs, and of the result.
        out_dtype: By default that of the first output.
    """
    if len(outputs) != len(lses) or len(outputs) == 0:
        raise ArgumentError(
            f"merge needs one or more outputs and an lse for each, but got {len(outputs)} and "
            f"{len(lses)}"
        )
    tensors: list[torch.Tensor | None] = []
    for output, lse in zip(outputs, lses, strict=True):
        if output is None or lse is None:
            raise ArgumentError("outputs and lses must hold tensors, but one is None")
        if len(tensors) == len(_NAMES):
            out_dtype = out_dtype or outputs[0].dtype
            tensors = [*_MERGE.call(tensors, (layout, torch.float32))]
        tensors += output, lse
    output, lse = _MERGE.call(tensors + [None] * (len(_NAMES) - len(tensors)), (layout, out_dtype))
    return output, lse
