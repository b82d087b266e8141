"""Paged FP8 caches as arguments, and ``append``."""

import dataclasses
from typing import NamedTuple

import torch

from fp8attn import _layout, _scales
from fp8attn._errors import ArgumentError
from fp8attn._function import FLOAT_TYPES, FP8_TYPES, Function, Result, Value, check_shape
from fp8attn._operation import Operation
from fp8attn._quantize import Scaled
from fp8attn._quantized import Quantized
from fp8attn._scales import WHOLE, Block
from fp8attn._sequences import Bounds

INDEX_TYPES = (torch.int32, torch.int64)


def cache_parts(name: str, cache: object) -> tuple[torch.Tensor, torch.Tensor, Block | None]:
    if not isinstance(cache, Quantized):
        raise ArgumentError(
            f"{name} must be an fp8attn.Quantized(data, scale), but is {type(cache)}"
        )
    if cache.swizzled or cache.packed_head_size is not None or cache.mean is not None:
        raise ArgumentError(f"{name} must be plain FP8 data: not swizzled, packed or centered")
    return cache.data, cache.scale, cache.block


def to_logical(x: torch.Tensor) -> torch.Tensor:
    """A tensor of one head may leave that axis out."""
    return _layout.to_logical(x if x.dim() == 4 else x.unsqueeze(2), "bshd")


def check_rank(name: str, x: torch.Tensor, outer_axes: str) -> None:
    if x.dim() not in (3, 4):
        raise ArgumentError(
            f"{name} must be [{outer_axes}, heads, head size], but is {list(x.shape)}"
        )


def cache_scale(function: Function, data: Value, block: Block | None) -> Scaled:
    """Adds the argument ``<data>.scale``."""
    scale, block = _scales.scale_argument(function, data, "bshd", Bounds(), block)
    if (block[0], *block[2:]) != (WHOLE,) * 3:
        raise ArgumentError(
            f"{scale.name} must be one value or [heads], but is "
            f"{list(function.tensors[scale.name].shape)}, in blocks of {block}"
        )
    return Scaled(data, scale, block, None)


def cache_argument(function: Function, name: str, block: Block | None) -> Scaled:
    x = function.tensor(name, FP8_TYPES)
    check_rank(name, x, "pages, page size")
    # Any other argument would be copied, but a cache is too large for that.
    starts = [stride for stride, size in zip(x.stride()[:-1], x.shape, strict=False) if size > 1]
    if not _layout.has_contiguous_rows(x) or any(
        n % _layout.ALIGNMENT for n in (x.storage_offset(), *starts)
    ):
        raise ArgumentError(
            f"{name} must have contiguous rows that start at multiples of {_layout.ALIGNMENT} "
            f"bytes, but has strides {x.stride()} and offset {x.storage_offset()}: allocate it "
            "with padded rows, and pass a slice"
        )
    return cache_scale(function, function.argument(name, to_logical, (1, 2, 3), True), block)


def counts_argument(function: Function, name: str, batch: int) -> Value | None:
    if name not in function.tensors:
        return None
    check_shape(name, function.tensor(name, INDEX_TYPES).shape, [batch], "one for each sequence")
    return function.argument(name, torch.Tensor.int)


def table_argument(function: Function, batch: int) -> Value:
    table = function.tensor("block_table", INDEX_TYPES)
    if table.dim() != 2 or table.shape[0] != batch:
        raise ArgumentError(
            f"block_table must be [{batch}, pages] (a row for each sequence), but is "
            f"{list(table.shape)}"
        )
    return function.argument("block_table", torch.Tensor.int)


class _Options(NamedTuple):
    k_block: tuple[int, ...] | None
    v_block: tuple[int, ...] | None


def _translate(function: Function, options: _Options) -> None:
    names = [name for name in "kv" if name in function.tensors]
    for name in names:
        check_rank(name, function.tensor(name, FLOAT_TYPES), "batch, tokens")
    batch, count = function.tensors["k"].shape[:2]
    clauses = [f"page_table({table_argument(function, batch).typed})"]
    for name in ("lengths", "counts"):
        if value := counts_argument(function, name, batch):
            clauses.append(f"{name}({value.typed})")

    for name, block in zip(names, options, strict=False):
        cache = cache_argument(function, f"{name}_cache", block)
        tokens = function.argument(name, to_logical, (1, 3), aligned=True)
        heads, head_size = cache.data.shape[1], cache.data.shape[3]
        meaning = f"with the batch and tokens of k, and the heads of {cache.data.name}"
        shape = _layout.shape_in("bshd", tokens.shape)
        check_shape(name, shape, [batch, count, heads, head_size], meaning)
        new = dataclasses.replace(cache.data, name=f"{cache.data.name}.new")
        function.body.append(
            f"{new} = attn.append {tokens}, {cache.scale} {_scales.block_text(cache.block)} "
            f"into {cache.data} {' '.join(clauses)} : {tokens.type}, {cache.scale.type} "
            f"-> {new.type}"
        )
        target = function.tensors[cache.data.name]
        function.results.append(
            Result(new, target.shape, target.stride(), to_logical, cache.data.name)
        )


_APPEND = Operation(
    "append",
    ("k", "block_table", "lengths", "counts", "v", "k_cache.scale", "v_cache.scale"),
    _Options,
    _translate,
    target_names=("k_cache", "v_cache"),
)


def append(
    k: torch.Tensor,
    v: torch.Tensor | None,
    k_cache: Quantized,
    v_cache: Quantized | None,
    block_table: torch.Tensor,
    lengths: torch.Tensor,
    *,
    counts: torch.Tensor | None = None,
) -> None:
    """Quantizes new tokens into their pages, in place, by the caches' own scales.

    Args:
        k, v: ``[batch, tokens, KV heads, head size]`` floats. For MLA, `k` is the latent, and `v`
            and `v_cache` are None.
        k_cache, v_cache, block_table: As for `decode`.
        lengths: ``[batch]`` counts that include the new tokens, so `decode` takes the same.
        counts: ``[batch]``; only so many of each sequence's first tokens are new.

    A token that falls outside the table or the cache is dropped.
    """
    if (v is None) != (v_cache is None):
        raise ArgumentError("v and v_cache must be given together, or both be None")
    k_data, k_scale, k_block = cache_parts("k_cache", k_cache)
    v_data, v_scale, v_block = (None,) * 3 if v is None else cache_parts("v_cache", v_cache)
    tensors = k, block_table, lengths, counts, v, k_scale, v_scale, k_data, v_data
    _APPEND.call(tensors, (k_block, v_block))
