"""What ``fp8attn run`` does with NumPy arrays, for every format of model."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from fp8attn._commands import Check
from fp8attn._errors import ArgumentError
from fp8attn._graph import Attention, Value
from fp8attn._graph.composites import FP8_MAX
from fp8attn._graph.explanation import ROLES, Operand


def check_shape(
    name: str, array: np.ndarray, wanted: Sequence[int | str], named: dict[str, tuple[str, int]]
) -> None:
    """`named` records the first input that has each named size. "?" is any size."""
    if len(wanted) != array.ndim or any(
        isinstance(n, int) and 0 <= n != size for n, size in zip(wanted, array.shape, strict=True)
    ):
        raise ArgumentError(f"input {name!r} must be {wanted}, but is {list(array.shape)}")
    for symbol, size in zip(wanted, array.shape, strict=True):
        if isinstance(symbol, str) and symbol != "?":
            other, earlier = named.setdefault(symbol, (name, size))
            if size != earlier:
                raise ArgumentError(
                    f"{symbol!r} is {earlier} in input {other!r}, but {size} in {name!r}"
                )


def convert(name: str, array: np.ndarray, numpy_type: Any, dtype: str) -> np.ndarray:
    """To the NumPy type that holds an input of type `dtype`."""
    if not np.can_cast(array.dtype, np.float64):
        raise ArgumentError(
            f"input {name!r} must hold numbers, but has type {array.dtype}; "
            "save bfloat16 and FP8 as float32"
        )
    with np.errstate(all="ignore"):
        converted = array.astype(numpy_type, order="C")
    is_float = converted.dtype.kind == "f"
    fits = np.isfinite(converted) == np.isfinite(array) if is_float else converted == array
    if not fits.all():
        raise ArgumentError(f"input {name!r} holds {array[~fits].flat[0]}, which is no {dtype}")
    return converted


def _static_operands(attention: Attention) -> Iterator[tuple[str, Operand, Value, Value]]:
    """Each operand that the kernel divides by a given scale, with its data and that scale."""
    arguments = attention.fusion.arguments if attention.fusion else {}
    for role, operand in zip(ROLES, attention.operands, strict=True):
        divisor = arguments.get(f"{role}_divisor") or arguments.get(f"{role}_scale")
        if divisor and arguments[role].dtype not in FP8_MAX:
            yield role, operand, arguments[role], divisor


def checked_values(attention: Attention) -> list[Value]:
    return [x for _, _, *values in _static_operands(attention) for x in values]


def _saturated(data: np.ndarray, divisor: np.ndarray, operand: Operand) -> float:
    blocks, limit = operand.blocks or (), FP8_MAX[operand.fp8_type or ""]
    divisor = np.expand_dims(divisor, [axis for axis, block in enumerate(blocks) if not block])
    for axis, block in enumerate(blocks):
        if block > 1:
            divisor = divisor.take(np.arange(data.shape[axis]) // block, axis)
    return float(np.count_nonzero(np.abs(data) > limit * np.abs(divisor)) / max(data.size, 1))


def check(
    attention: Attention, result: np.ndarray, reference: np.ndarray, *values: np.ndarray
) -> Check:
    """`values` are those of `checked_values`, in f32."""
    result, reference = result.astype(np.float64), reference.astype(np.float64)
    # Without a guard, the graph gives NaN for a row that keeps no key, and the kernel zeros.
    reference[np.isnan(reference) & (result == 0)] = 0
    error = np.linalg.norm(result - reference) / (np.linalg.norm(reference) or 1)
    arrays = iter(values)
    saturated = {
        role: _saturated(next(arrays), next(arrays), operand)
        for role, operand, _, _ in _static_operands(attention)
    }
    return Check(float(error), saturated)
