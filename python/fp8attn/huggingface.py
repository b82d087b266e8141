"""Importing this module gives Transformers the attention implementation ``"fp8attn"``."""

from typing import Any

import torch
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.masking_utils import sdpa_mask

from fp8attn._attention import attention
from fp8attn._autograd import needs_gradient
from fp8attn._errors import ArgumentError
from fp8attn._sdpa import check_no_dropout, mask_options

NAME = "fp8attn"


def forward(
    module: torch.nn.Module,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attention_mask: torch.Tensor | None,
    dropout: float = 0.0,
    scaling: float | None = None,
    is_causal: bool | None = None,
    softcap: float | None = None,
    s_aux: torch.Tensor | None = None,
    position_bias: torch.Tensor | None = None,
    **options: Any,
) -> tuple[torch.Tensor, None]:
    """Takes BHSD and gives BSHD. The config may set ``fp8attn_recipe`` and ``fp8attn_rotate``."""
    check_no_dropout("dropout", dropout)
    if options.get("output_attentions"):
        raise ArgumentError("output_attentions needs attn_implementation='eager'")
    if is_causal is None:
        is_causal = getattr(module, "is_causal", True)
    # `sdpa_mask` puts padding and windows into the mask, and leaves it out only where it is causal
    # from the top left, or where a single query sees every key.
    causal = is_causal and attention_mask is None and query.shape[2] > 1
    mask, bias = mask_options(attention_mask)
    if position_bias is not None:
        bias = position_bias if bias is None else bias + position_bias
    config = getattr(module, "config", None)
    recipe = getattr(config, "fp8attn_recipe", "auto")
    # Trained queries and keys hang on a few channels. There is no rotation with a gradient.
    rotates = recipe == "auto" and not needs_gradient(query, key, value, s_aux)
    out = attention(
        query,
        key,
        value,
        layout="bhsd",
        out_layout="bshd",
        out_dtype=value.dtype,
        causal="top_left" if causal else False,
        scale=scaling,
        softcap=softcap,
        sinks=s_aux,
        mask=mask,
        bias=bias,
        recipe=recipe,
        rotate=getattr(config, "fp8attn_rotate", rotates),
    )
    return out, None


AttentionInterface.register(NAME, forward)
AttentionMaskInterface.register(NAME, sdpa_mask)
