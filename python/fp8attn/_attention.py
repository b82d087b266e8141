"""``attention``: the general entry point."""

from typing import Any

import torch

from fp8attn._autograd import attention_with_gradient, needs_gradient
from fp8attn._delayed import DelayedScaling
from fp8attn._errors import ArgumentError
from fp8attn._function import check_shape
from fp8attn._operation import Operation, is_traced
from fp8attn._quantized import Quantized, as_scale
from fp8attn._scales import Block
from fp8attn._translate import TENSOR_NAMES, Options, causal_alignment, translate, window_extents

_ATTENTION = Operation("attention", TENSOR_NAMES, Options, translate)

Operand = torch.Tensor | Quantized


def _parts(name: str, x: Quantized) -> tuple[torch.Tensor, torch.Tensor, Block | None, bool, str]:
    if x.mean is not None and name != "k":
        raise ArgumentError(f"{name} has a mean, which only k can have")
    return x.data, x.scale, x.block, x.swizzled, x.made_for


def attention(
    q: Operand,
    k: Operand,
    v: Operand,
    *,
    layout: str = "bshd",
    causal: bool | str = False,
    window: tuple[int | None, int | None] | None = None,
    softcap: float | None = None,
    sinks: torch.Tensor | None = None,
    scale: float | None = None,
    recipe: str | DelayedScaling = "auto",
    rotate: bool = False,
    alibi_slopes: torch.Tensor | None = None,
    bias: torch.Tensor | None = None,
    mask: torch.Tensor | None = None,
    query_lengths: torch.Tensor | None = None,
    key_lengths: torch.Tensor | None = None,
    cu_seqlens_q: torch.Tensor | None = None,
    cu_seqlens_k: torch.Tensor | None = None,
    exact: bool = False,
    return_lse: bool = False,
    return_max_logit: bool = False,
    out: torch.Tensor | None = None,
    out_layout: str | None = None,
    out_dtype: torch.dtype | None = None,
    out_scale: torch.Tensor | float | None = None,
    grad_dtype: torch.dtype = torch.float8_e4m3fn,
) -> Any:
    """``softmax(scale * q @ k.T) @ v`` with both products in FP8, on the current stream.

    Args:
        q, k, v: Float tensors, which are quantized by `recipe`, or `Quantized` ones. K and V may
            have fewer heads than Q, and V another head size.
        layout: ``"bshd"``, ``"bhsd"``, ``"sbhd"``, or ``"thd"`` for ragged batches. Any strides do.
        causal: ``"top_left"``, ``"bottom_right"``, or True where the two agree.
        window: How many keys a query sees to the (left, right) of its own; None or -1 is all.
            The window and ALiBi are aligned as `causal` says, and otherwise at the bottom right.
        softcap: Scores become ``softcap * tanh(score / softcap)``.
        sinks: ``[heads]`` logits that join the softmax's denominator.
        scale: ``1 / sqrt(head size)`` by default.
        recipe: One of `recipes`, or a `DelayedScaling`.
        rotate: Gives float Q and K a Hadamard rotation before they are rounded, which helps if a
            few channels are much larger than the rest.
        alibi_slopes: ``[heads]`` or ``[batch, heads]``; subtracts slope times distance.
        bias: Added to the scores; broadcasts to ``[batch, heads, queries, keys]``.
        mask: Booleans that broadcast likewise. True keeps the key.
        query_lengths, key_lengths: ``[batch]`` counts of the tokens in use.
        cu_seqlens_q, cu_seqlens_k: ``[sequences + 1]`` cumulative lengths, for ``"thd"``.
        exact: Rounds true exponentials, which is slower and a little more accurate.
        return_lse: Also returns the natural log-sum-exp, ``[batch, heads, queries]``, or
            ``[heads, tokens]`` for ``"thd"``.
        return_max_logit: Also returns each head's largest logit.
        out: Where to write the output.
        out_layout: By default `layout`.
        out_dtype: By default that of `out`, of the first float operand, or bfloat16.
        out_scale: For FP8 output, which is then the result divided by it.
        grad_dtype: E4M3 or E5M2: what autograd rounds the output's gradient to.

    Returns:
        The output, or a tuple of it and what else was asked for. A query that keeps no key gives
        zeros, and a log-sum-exp of minus infinity.
    """
    if isinstance(recipe, DelayedScaling) or needs_gradient(q, k, v, sinks, alibi_slopes, bias):
        if rotate:
            raise ArgumentError("rotate cannot be used with autograd or delayed scaling")
        # fmt: off
        return attention_with_gradient(
            attention, q, k, v, sinks,
            layout=layout, causal=causal, window=window, softcap=softcap, scale=scale,
            recipe=recipe, alibi_slopes=alibi_slopes, bias=bias, mask=mask,
            query_lengths=query_lengths, key_lengths=key_lengths,
            cu_seqlens_q=cu_seqlens_q, cu_seqlens_k=cu_seqlens_k,
            exact=exact, return_lse=return_lse, return_max_logit=return_max_logit,
            out=out, out_layout=out_layout, out_dtype=out_dtype, out_scale=out_scale,
            grad_dtype=grad_dtype,
        )
        # fmt: on

    q_scale = k_scale = v_scale = q_block = k_block = v_block = mean = packed_head_size = None
    q_swizzled = k_swizzled = v_swizzled = False
    q_for = k_for = v_for = ""
    if isinstance(q, Quantized):
        q, q_scale, q_block, q_swizzled, q_for = _parts("q", q)
    if isinstance(k, Quantized):
        mean = k.mean
        k, k_scale, k_block, k_swizzled, k_for = _parts("k", k)
    if isinstance(v, Quantized):
        packed_head_size = v.packed_head_size
        v, v_scale, v_block, v_swizzled, v_for = _parts("v", v)
    if out_scale is not None:
        out_scale = as_scale("out_scale", out_scale, q)

    # The custom op has no side effects, so under a tracer its output is copied.
    copy_into = None
    if out is not None and is_traced(q):
        copy_into, out_dtype = out, out_dtype or out.dtype
        out = None

    # fmt: off
    tensors = (
        q, k, v, q_scale, k_scale, v_scale, mean,
        query_lengths, key_lengths, cu_seqlens_q, cu_seqlens_k,
        sinks, mask, alibi_slopes, bias, out_scale, out,
    )
    options = (
        q_block, k_block, v_block, (q_swizzled, k_swizzled, v_swizzled), (q_for, k_for, v_for),
        packed_head_size, layout, out_layout or layout,
        causal_alignment(causal), query_lengths is key_lengths and cu_seqlens_q is cu_seqlens_k,
        *window_extents(window), softcap, scale, recipe, rotate, exact,
        return_lse, return_max_logit, out_dtype,
    )
    # fmt: on
    results = _ATTENTION.call(tensors, options)
    if copy_into is not None:
        check_shape("out", copy_into.shape, results[0].shape, "the output's shape")
        results = [copy_into.copy_(results[0]), *results[1:]]
    return results[0] if len(results) == 1 else tuple(results)
