"""Layouts. The compiler sees every tensor as [batch, heads, length, head size] with strides."""

from collections.abc import Sequence
from typing import cast

import torch

from fp8attn._errors import ArgumentError, check_choice

LAYOUTS = ("bshd", "bhsd", "sbhd", "thd")
#: What TMA demands of an address and of every stride but the innermost, in bytes.
ALIGNMENT = 16


def _axes(layout: str) -> list[int]:
    """The logical axis of each of the layout's axes."""
    return ["bhsd".index(letter) for letter in layout.replace("t", "s")]


def check_rank(name: str, x: torch.Tensor, layout: str) -> None:
    check_choice("layout", layout, LAYOUTS)
    if x.dim() != len(layout):
        raise ArgumentError(
            f"{name} must have {len(layout)} axes in layout {layout!r}, but is {list(x.shape)}"
        )


def to_logical(x: torch.Tensor, layout: str) -> torch.Tensor:
    if layout == "thd":
        return x.transpose(0, 1).unsqueeze(0)
    return x.permute([layout.index(letter) for letter in "bhsd"])


def from_logical(x: torch.Tensor, layout: str) -> torch.Tensor:
    return x[0].transpose(0, 1) if layout == "thd" else x.permute(_axes(layout))


def shape_in(layout: str, logical_shape: Sequence[int]) -> list[int]:
    return [logical_shape[axis] for axis in _axes(layout)]


def ceil_div(size: int, block: int) -> int:
    return (size + block - 1) // block


def round_up(size: int, multiple: int) -> int:
    return ceil_div(size, multiple) * multiple


def at_least_one(size: int) -> int:
    """Without a guard, if the size is symbolic."""
    return cast(int, torch.sym_max(size, 1))


def dense_strides(shape: Sequence[int], row_multiple: int = 1) -> list[int]:
    """Row-major strides, with each row padded to a multiple of `row_multiple` elements."""
    strides, stride = [], 1
    for index, size in enumerate(reversed(shape)):
        strides.append(stride)
        stride = stride * round_up(at_least_one(size), 1 if index else row_multiple)
    return strides[::-1]


def has_contiguous_rows(x: torch.Tensor) -> bool:
    return x.dim() == 0 or x.shape[-1] <= 1 or x.stride(-1) == 1


def is_aligned(x: torch.Tensor) -> bool:
    outer = [s * x.itemsize for s, n in zip(x.stride()[:-1], x.shape, strict=False) if n > 1]
    return has_contiguous_rows(x) and all(n % ALIGNMENT == 0 for n in (x.data_ptr(), *outer))


def aligned_copy(x: torch.Tensor) -> torch.Tensor:
    strides = dense_strides(x.shape, ALIGNMENT // x.itemsize)
    return x.new_empty_strided(x.shape, strides).copy_(x)
