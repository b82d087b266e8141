"""A replacement for ``torch.nn.functional.scaled_dot_product_attention``."""

import torch
from torch.nn.attention.bias import CausalBias, CausalVariant

from fp8attn._attention import attention
from fp8attn._delayed import DelayedScaling
from fp8attn._errors import ArgumentError

_HEAD_SIZE_STEP = 8


def mask_options(mask: torch.Tensor | None) -> tuple[torch.Tensor | None, torch.Tensor | None]:
    """Torch's ``attn_mask`` as a (mask, bias)."""
    is_bias = mask is not None and isinstance(mask, torch.Tensor) and mask.is_floating_point()
    return (None, mask) if is_bias else (mask, None)


def check_no_dropout(name: str, probability: float) -> None:
    if probability != 0:
        raise ArgumentError(f"{name} must be 0, as fp8attn has no dropout, but is {probability}")


def _four_axes(name: str, x: torch.Tensor, batch: torch.Size) -> torch.Tensor:
    """Broadcasts the axes before the heads to `batch`, and merges them."""
    x = x[(None,) * (3 - x.dim())]
    if any(n != 1 and n != m for n, m in zip(x.shape[-4::-1], batch[::-1], strict=False)):
        raise ArgumentError(f"{name} is {list(x.shape)}, which does not fit batch {list(batch)}")
    return x.expand(*batch, *x.shape[-3:]).reshape(batch.numel(), *x.shape[-3:])


def _broadcast(
    operands: dict[str, torch.Tensor], mask: torch.Tensor | None
) -> tuple[list[torch.Tensor], torch.Tensor | None, tuple[int, ...]]:
    """The operands and mask with four axes, and the output's axes before its head size."""
    for name, x in operands.items():
        if not isinstance(x, torch.Tensor) or x.is_nested or x.dim() < 2:
            raise ArgumentError(f"{name} must be a dense torch.Tensor with at least two axes")
    rank = max(x.dim() for x in operands.values())
    padded = [(1,) * (rank - x.dim()) + tuple(x.shape) for x in operands.values()]
    axes = zip(*(shape[:-3] for shape in padded), strict=True)
    batch = torch.Size(max(sizes) if min(sizes) else 0 for sizes in axes)
    if isinstance(mask, torch.Tensor) and mask.dim() > 3:
        mask = _four_axes("attn_mask", mask, batch)
    merged = [_four_axes(name, x, batch) for name, x in operands.items()]
    # Heads broadcast too. V needs as many as K, and Q a multiple of them.
    heads = max(x.shape[1] for x in merged[1:])
    merged = [x.expand(-1, heads, -1, -1) if x.shape[1] == 1 else x for x in merged]
    return merged, mask, (*batch, *merged[0].shape[1 if rank > 2 else 2 : 3])


def _pad_channels(x: torch.Tensor) -> torch.Tensor:
    excess = -x.shape[-1] % _HEAD_SIZE_STEP
    return torch.nn.functional.pad(x, (0, excess)) if excess else x


def scaled_dot_product_attention(
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attn_mask: torch.Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
    *,
    recipe: str | DelayedScaling = "auto",
    rotate: bool = False,
) -> torch.Tensor:
    """Torch's function of this name, in FP8. `recipe` and `rotate` are as in `attention`."""
    check_no_dropout("dropout_p", dropout_p)
    causal: bool | str = "top_left" if is_causal else False
    if attn_mask is not None and isinstance(attn_mask, CausalBias):
        if is_causal:
            raise ArgumentError("is_causal must be False if attn_mask is a CausalBias")
        causal = "top_left" if attn_mask.variant == CausalVariant.UPPER_LEFT else "bottom_right"
        attn_mask = None

    try:
        (batch, heads, _, size), (k_batch, k_heads, _, _) = query.shape, key.shape
        v_batch, v_heads, _, v_size = value.shape
        is_merged = batch == k_batch == v_batch and k_heads == v_heads and heads >= k_heads
    except (AttributeError, ValueError, RuntimeError):
        is_merged = False
    rows = None
    if not is_merged:
        operands = {"query": query, "key": key, "value": value}
        (query, key, value), attn_mask, rows = _broadcast(operands, attn_mask)
        (_, heads, _, size), k_heads, v_size = query.shape, key.shape[1], value.shape[3]
    if not enable_gqa and k_heads != heads and k_heads != 1:
        raise ArgumentError(
            f"query has {heads} heads and key {k_heads}, which needs enable_gqa=True"
        )
    if torch._C._is_any_autocast_enabled() and torch.is_autocast_enabled(query.device.type):
        dtype = torch.get_autocast_dtype(query.device.type)
        query, key, value = query.to(dtype), key.to(dtype), value.to(dtype)
    # As torch's kernels do, keep Q's order of heads and tokens, so that merging heads is a view.
    _, head_stride, token_stride, _ = query.stride()
    is_transposed = rows is None and head_stride < token_stride
    if isinstance(scale, float | int) and scale <= 0:
        query, scale = (-query, -scale) if scale else (query * 0, None)
    is_padded = (size % _HEAD_SIZE_STEP or v_size % _HEAD_SIZE_STEP) and size == key.shape[3]
    if is_padded:
        scale = size**-0.5 if scale is None else scale
        query, key, value = _pad_channels(query), _pad_channels(key), _pad_channels(value)

    mask, bias = mask_options(attn_mask)
    out: torch.Tensor = attention(
        query,
        key,
        value,
        layout="bhsd",
        causal=causal,
        scale=scale,
        recipe=recipe,
        rotate=rotate,
        mask=mask,
        bias=bias,
        out_layout="bshd" if is_transposed else None,
    )
    if is_padded:
        out = out[..., :v_size].contiguous()
    if is_transposed:
        return out.transpose(1, 2)
    return out if rows is None else out.view(*rows, out.shape[-1])
