"""`attention` under autograd. It keeps Q, K and V in FP8 for the backward pass."""

import dataclasses
from collections.abc import Callable
from typing import Any

import torch

from fp8attn import _layout
from fp8attn._delayed import DelayedScaling
from fp8attn._errors import ArgumentError, check_choice
from fp8attn._function import FP8_TYPES
from fp8attn._gradient import attention_backward
from fp8attn._quantize import OPERANDS, quantize
from fp8attn._quantized import Quantized

#: The arguments of `attention` that `attention_backward` needs too.
_BOUNDS = ("query_lengths", "key_lengths", "cu_seqlens_q", "cu_seqlens_k")
_TENSORS = (*_BOUNDS, "mask", "alibi_slopes", "bias")
_SETTINGS = ("layout", "out_layout", "causal", "window", "softcap", "scale")
#: With more keys, a bfloat16 output is too coarse for the backward pass to cancel a mean of V.
_MOST_KEYS_FOR_BFLOAT16 = 8192


def needs_gradient(*arguments: object) -> bool:
    if torch.is_grad_enabled():
        for x in arguments:
            if isinstance(x, torch.Tensor) and x.requires_grad:
                return True
    return False


def _quantize(
    q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, options: dict[str, Any]
) -> tuple[Quantized, Quantized, Quantized]:
    recipe = options["recipe"]
    shared = {name: options[name] for name in ("layout", *_BOUNDS)}
    if not isinstance(recipe, DelayedScaling):
        return quantize(q, k, v, recipe=recipe, for_backward=True, **shared)
    scales = [recipe.scale(name, torch.float8_e4m3fn, q.device) for name in OPERANDS]
    operands = quantize(
        q, k, v, recipe="tensor", scales=scales, return_amax=True, for_backward=True, **shared
    )
    for name, x in zip(OPERANDS, operands, strict=True):
        assert x.amax is not None
        recipe.record(name, x.amax)
    return operands


class _Attention(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        q: torch.Tensor,
        k: torch.Tensor,
        v: torch.Tensor,
        sinks: torch.Tensor | None,
        attend: Callable[..., Any],
        options: dict[str, Any],
    ) -> tuple[torch.Tensor, ...]:
        q8, k8, v8 = _quantize(q, k, v, options)
        # K's mean moves all logits of a row alike, so usually nothing depends on it.
        sees_logits = options["return_lse"] or options["return_max_logit"]
        if not sees_logits and sinks is None and options["softcap"] is None:
            k8 = dataclasses.replace(k8, mean=None)
        dtype = saved_dtype = options["out_dtype"] or q.dtype
        keys = _layout.to_logical(k, options["layout"]).shape[2]
        if dtype == torch.bfloat16 and keys > _MOST_KEYS_FOR_BFLOAT16:
            saved_dtype = torch.float32
        forward = {**options, "recipe": "auto", "return_lse": True, "out_dtype": saved_dtype}
        grad_dtype = forward.pop("grad_dtype")
        out, lse, *max_logit = attend(q8, k8, v8, sinks=sinks, **forward)

        parts = [q8, k8, v8.transposed or v8, q8.transposed, k8.transposed]
        ctx.blocks = [None if x is None else x.block for x in parts]
        ctx.settings = {name: options[name] for name in _SETTINGS}
        ctx.recipe, ctx.grad_dtype = options["recipe"], grad_dtype
        ctx.returns_lse = options["return_lse"]
        ctx.dtypes = [x.dtype for x in (q, k, v)]
        # Saving hides that queries and keys have the very same lengths.
        if options["causal"] is True:
            ctx.settings["causal"] = "top_left"
        ctx.save_for_backward(
            *(None if x is None else x.data for x in parts),
            *(None if x is None else x.scale for x in parts),
            *(k8.mean, sinks, out, lse),
            *(options[name] for name in _TENSORS),
        )
        ctx.mark_non_differentiable(*max_logit)
        return (
            (out if dtype == saved_dtype else out.to(dtype)),
            *[lse] * ctx.returns_lse,
            *max_logit,
        )

    @staticmethod
    def backward(ctx: Any, grad_out: torch.Tensor, *others: torch.Tensor) -> tuple[Any, ...]:
        if torch.is_grad_enabled():
            raise ArgumentError("attention has no second derivative, so create_graph must be False")
        saved = ctx.saved_tensors
        mean, sinks, out, lse = saved[10:14]
        tensors = dict(zip(_TENSORS, saved[14:], strict=True))

        def restore(index: int, side: int, **fields: Any) -> Any:
            if saved[index] is None:
                return None
            lengths, offsets = tensors[_BOUNDS[side]], tensors[_BOUNDS[2 + side]]
            block = ctx.blocks[index]
            return Quantized(
                saved[index], saved[5 + index], block, lengths=lengths, cu_seqlens=offsets, **fields
            )

        names = (*OPERANDS, "sinks")
        recipe = ctx.recipe
        delayed = recipe if isinstance(recipe, DelayedScaling) else None
        gradients = attention_backward(
            restore(0, 0, transposed=restore(3, 0)),
            restore(1, 1, transposed=restore(4, 1), mean=mean),
            restore(2, 1),
            out,
            lse,
            grad_out,
            sinks=sinks,
            grad_lse=others[0] if ctx.returns_lse else None,
            recipe=recipe if delayed is None else "tensor",
            grad_dtype=ctx.grad_dtype,
            grad_scale=(
                None if delayed is None else delayed.scale("grad_out", ctx.grad_dtype, out.device)
            ),
            # Autograd converts each gradient to the type of its input.
            result_dtype=ctx.dtypes[0] if len(set(ctx.dtypes)) == 1 else torch.float32,
            wanted=tuple(name for i, name in enumerate(names) if ctx.needs_input_grad[i]),
            return_amax=() if delayed is None else ("grad_out",),
            **ctx.settings,
            **tensors,
        )
        if delayed is not None:
            delayed.record("grad_out", gradients.amax["grad_out"])
        return gradients.q, gradients.k, gradients.v, gradients.sinks, None, None


@torch._disable_dynamo  # type: ignore[attr-defined, untyped-decorator, unused-ignore]
def _apply_eagerly(*arguments: Any) -> Any:
    """The history changes in the backward pass, which a compiled graph cannot express."""
    return _Attention.apply(*arguments)


def attention_with_gradient(
    attend: Callable[..., Any], q: Any, k: Any, v: Any, sinks: Any, **options: Any
) -> Any:
    """`attend` is `attention`, and `options` are its other arguments."""
    for name, x in zip(OPERANDS, (q, k, v), strict=True):
        if not isinstance(x, torch.Tensor):
            raise ArgumentError(
                f"{name} must be a float tensor for autograd or delayed scaling, but is {type(x)}. "
                "For Quantized operands, call attention under torch.no_grad(), and then "
                "attention_backward"
            )
    for name in ("out", "out_scale"):
        if options.pop(name) is not None:
            raise ArgumentError(f"{name} cannot be used with autograd or delayed scaling")
    for name in ("alibi_slopes", "bias"):
        if needs_gradient(options[name]):
            raise ArgumentError(
                f"{name} requires a gradient, which attention cannot give: detach it"
            )
    check_choice("grad_dtype", options["grad_dtype"], FP8_TYPES)
    is_delayed = isinstance(options["recipe"], DelayedScaling)
    apply = _apply_eagerly if is_delayed else _Attention.apply
    results = apply(q, k, v, sinks, attend, options)
    return results[0] if len(results) == 1 else results
