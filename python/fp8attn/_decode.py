"""``decode`` and ``mla_decode``: attention over paged FP8 caches."""

import dataclasses
from typing import Any, NamedTuple

import torch

from fp8attn import _cache, _layout, _scales, _translate
from fp8attn._errors import ArgumentError, check_choice
from fp8attn._function import FLOAT_TYPES, FP8_TYPES, Function, Value, check_shape
from fp8attn._operation import Operation, is_traced
from fp8attn._quantize import Scaled, emit_scaled, recipe_scaling
from fp8attn._quantized import Quantized, as_scale
from fp8attn._sequences import Bounds

#: Up to this many query tokens, their number is part of the kernel.
MAX_STATIC_TOKENS = 8
HALF_TYPES = (torch.float16, torch.bfloat16)


class _Options(NamedTuple):
    """With `value_size`, V is the first channels of K."""

    q_block: tuple[int, ...] | None
    k_block: tuple[int, ...] | None
    v_block: tuple[int, ...] | None
    value_size: int | None
    causal: str | None
    window_left: int | None
    window_right: int | None
    softcap: float | None
    scale: float | None
    exact: bool
    batch_invariant: bool
    return_lse: bool
    out_dtype: torch.dtype | None

    @property
    def layout(self) -> str:
        return "bshd"

    @property
    def same_lengths(self) -> bool:
        return False


def _query(function: Function, options: _Options) -> Scaled:
    is_quantized = "q.scale" in function.tensors
    x = function.tensors["q"]
    if not is_quantized and x.dtype in FP8_TYPES:
        raise ArgumentError("q is FP8: pass it as fp8attn.Quantized(q, scale)")
    function.tensor("q", FP8_TYPES if is_quantized else HALF_TYPES)
    if x.dim() != 4:
        raise ArgumentError(f"q must be [batch, tokens, heads, head size], but is {list(x.shape)}")
    static = (1, 2, 3) if x.shape[1] <= MAX_STATIC_TOKENS else (1, 3)
    q = function.argument("q", _cache.to_logical, static, aligned=True)
    if not is_quantized:
        per_token = recipe_scaling("block", "q")
        return emit_scaled(function, "q", q, per_token, torch.float8_e4m3fn, Bounds())
    return Scaled(q, *_scales.scale_argument(function, q, "bshd", Bounds(), options.q_block), None)


def _latent_values(function: Function, key: Scaled, size: int) -> Scaled:
    cache = key.data
    _, heads, page_size, head_size = cache.shape
    if not isinstance(size, int | torch.SymInt) or not 0 < size <= head_size:
        raise ArgumentError(
            f"value_size must be from 1 to the cache's {head_size}, but is {size!r}"
        )
    values = dataclasses.replace(cache, name="value", shape=[*cache.shape[:3], size])
    function.body += [
        "%zero = arith.constant 0 : index",
        f"%pages = tensor.dim {cache}, %zero : {cache.type}",
        f"{values} = tensor.extract_slice {cache}[0, 0, 0, 0] [%pages, {heads}, {page_size}, "
        f"{size}] [1, 1, 1, 1] : {cache.type} to {values.type}",
    ]
    if "value.scale" in function.tensors:
        return _cache.cache_scale(function, values, None)
    return dataclasses.replace(key, data=values)


def _check_caches(q: Value, k: Value, v: Value) -> None:
    def check(x: Value, expected: list[int], meaning: str) -> None:
        shapes = _layout.shape_in("bshd", x.shape), _layout.shape_in("bshd", expected)
        check_shape(x.name, *shapes, f"pages, page size, KV heads, head size; {meaning}")

    check(k, [*k.shape[:3], q.shape[3]], "with the head size of q")
    check(v, [*k.shape[:3], v.shape[3]], f"with the pages and heads of {k.name}")
    if k.shape[1] == 0 or q.shape[1] % k.shape[1]:
        raise ArgumentError(
            f"q's {q.shape[1]} heads must be a multiple of the {k.shape[1]} of {k.name}, which is "
            "[pages, page size, KV heads, head size]"
        )


def _translate_decode(function: Function, options: _Options) -> None:
    query = _query(function, options)
    if options.value_size is None:
        key = _cache.cache_argument(function, "k_cache", options.k_block)
        value = _cache.cache_argument(function, "v_cache", options.v_block)
    else:
        key = _cache.cache_argument(function, "cache", options.k_block)
        value = _latent_values(function, key, options.value_size)
    q, k, v = query.data, key.data, value.data
    _check_caches(q, k, v)
    table = _cache.table_argument(function, q.shape[0])
    bounds = {
        role: Bounds(_cache.counts_argument(function, name, q.shape[0]))
        for role, name in (("q", "query_lengths"), ("k", "lengths"))
    }

    into = "out" if "out" in function.tensors else None
    wide = function.tensors[into or "q"].dtype
    dtype = options.out_dtype or (torch.bfloat16 if wide in FP8_TYPES and not into else wide)
    check_choice("out_dtype", dtype, FLOAT_TYPES)
    output = Value("output", dtype, [*q.shape[:3], v.shape[3]], q.static)
    lse = Value("lse", torch.float32, q.shape[:3], q.static)
    operands = {"query": query, "key": key, "value": value}
    lines = [
        f"{output}{f', {lse}' * options.return_lse} = attn.fused",
        *(f"{role}({_translate.fused_operand(x)})" for role, x in operands.items()),
        f"page_table({table.typed})",
        *["batch_invariant"] * options.batch_invariant,
        *["exponential<exact>"] * options.exact,
        *_translate.clauses(function, options, q, k, bounds),
        f"-> {output.type}{f' lse({lse.type})' * options.return_lse}",
    ]
    function.body.append("\n      ".join(lines))
    function.data_result(output, "bshd", into)
    if options.return_lse:
        function.result(lse)


_COMMON = ("q", "block_table", "lengths", "q.scale", "query_lengths", "sinks", "out")
_DECODE = Operation(
    "decode",
    (*_COMMON, "k_cache", "k_cache.scale", "v_cache", "v_cache.scale"),
    _Options,
    _translate_decode,
)
_MLA_DECODE = Operation(
    "mla_decode", (*_COMMON, "cache", "cache.scale", "value.scale"), _Options, _translate_decode
)


def _call(
    operation: Operation,
    q: torch.Tensor | Quantized,
    sequences: tuple[torch.Tensor, torch.Tensor, torch.Tensor | None],
    sinks: torch.Tensor | None,
    caches: tuple[torch.Tensor | None, ...],
    options: tuple[Any, ...],
    out: torch.Tensor | None,
    out_dtype: torch.dtype | None,
) -> Any:
    q_scale = q_block = None
    if isinstance(q, Quantized):
        q, q_scale, q_block = _cache.cache_parts("q", q)
    # The custom op has no side effects, so under a tracer its output is copied.
    copy_into = None
    if out is not None and is_traced(q):
        copy_into, out_dtype, out = out, out_dtype or out.dtype, None
    block_table, lengths, query_lengths = sequences
    tensors = q, block_table, lengths, q_scale, query_lengths, sinks, out, *caches
    results = operation.call(tensors, (q_block, *options, out_dtype))
    if copy_into is not None:
        check_shape("out", copy_into.shape, results[0].shape, "the output's shape")
        results = [copy_into.copy_(results[0]), *results[1:]]
    return results[0] if len(results) == 1 else tuple(results)


def _alignment(causal: object) -> str | None:
    if not isinstance(causal, bool):
        raise ArgumentError(f"causal must be True or False, but is {causal!r}")
    return "bottom_right" if causal else None


def decode(
    q: torch.Tensor | Quantized,
    k_cache: Quantized,
    v_cache: Quantized,
    block_table: torch.Tensor,
    lengths: torch.Tensor,
    *,
    causal: bool = True,
    window: tuple[int | None, int | None] | None = None,
    softcap: float | None = None,
    sinks: torch.Tensor | None = None,
    scale: float | None = None,
    query_lengths: torch.Tensor | None = None,
    exact: bool = False,
    batch_invariant: bool = False,
    return_lse: bool = False,
    out: torch.Tensor | None = None,
    out_dtype: torch.dtype | None = None,
) -> Any:
    """Attention of each sequence's last tokens over its paged FP8 cache, on the current stream.

    Args:
        q: ``[batch, tokens, heads, head size]`` in BF16 or FP16, which the kernel quantizes per
            token, or a `Quantized`.
        k_cache, v_cache: `Quantized` ``[pages, page size, KV heads, head size]`` with a scale for
            the tensor or for each head. Pass head-major pages transposed.
        block_table: ``[batch, n]``, the pages of each sequence in order.
        lengths: ``[batch]``, the keys of each sequence, those of the queries included.
        causal: Whether a query sees no later token.
        query_lengths: ``[batch]``, the queries in use. The others give zeros.
        batch_invariant: Makes each sequence's bits independent of the rest of the batch.
        window, softcap, sinks, scale, exact, return_lse, out, out_dtype: As for `attention`.

    Returns:
        ``[batch, tokens, heads, V's head size]``, and if asked the log-sum-exp,
        ``[batch, heads, tokens]``.
    """
    k, k_scale, k_block = _cache.cache_parts("k_cache", k_cache)
    v, v_scale, v_block = _cache.cache_parts("v_cache", v_cache)
    left, right = _translate.window_extents(window)
    options = k_block, v_block, None, _alignment(causal), left, right, softcap, scale
    sequences = block_table, lengths, query_lengths
    flags = exact, batch_invariant, return_lse
    caches = k, k_scale, v, v_scale
    return _call(_DECODE, q, sequences, sinks, caches, options + flags, out, out_dtype)


def mla_decode(
    q: torch.Tensor | Quantized,
    cache: Quantized,
    block_table: torch.Tensor,
    lengths: torch.Tensor,
    *,
    scale: float,
    value_size: int = 512,
    value_scale: torch.Tensor | float | None = None,
    causal: bool = True,
    query_lengths: torch.Tensor | None = None,
    exact: bool = False,
    batch_invariant: bool = False,
    return_lse: bool = False,
    out: torch.Tensor | None = None,
    out_dtype: torch.dtype | None = None,
) -> Any:
    """`decode` for multi-head latent attention, where V is the first channels of K.

    Args:
        q: ``[batch, tokens, heads, 576]``, with K's projection absorbed.
        cache: `Quantized` ``[pages, page size, 576]``; it may also have an axis of one head.
        scale: The softmax scale. The model's head size gives it, not the latent's.
        value_size: The channels of the latent that are V.
        value_scale: The factor on the second product, if that is not the cache's scale.
    """
    data, cache_scale, block = _cache.cache_parts("cache", cache)
    if scale is None or value_size is None:
        raise ArgumentError(f"{'scale' if scale is None else 'value_size'} must not be None")
    if value_scale is not None:
        value_scale = as_scale("value_scale", value_scale, data)
    options = block, None, value_size, _alignment(causal), None, None, None, scale
    sequences = block_table, lengths, query_lengths
    flags = exact, batch_invariant, return_lse
    caches = data, cache_scale, value_scale
    return _call(_MLA_DECODE, q, sequences, None, caches, options + flags, out, out_dtype)
