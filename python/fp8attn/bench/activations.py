"""Real models' queries, keys and values, as examples/activations.py records them."""

from pathlib import Path

import torch

import fp8attn
from fp8attn.bench import measure
from fp8attn.bench.inputs import Tensors


def load(path: Path) -> dict[str, torch.Tensor]:
    """For each model, Q, K and V stacked as ``[3, tokens, heads, head size]``."""
    try:
        models = dict(torch.load(path, map_location="cpu", weights_only=True))
    except Exception as error:  # Torch's reader has no error of its own.
        raise fp8attn.Error(f"{path} holds no activations: {measure.describe(error)}") from None
    if not models:
        raise fp8attn.Error(f"{path} holds no activations")
    for name, x in models.items():
        if not isinstance(x, torch.Tensor) or x.dim() != 4 or len(x) != 3 or not x.numel():
            found = list(x.shape) if isinstance(x, torch.Tensor) else type(x)
            raise fp8attn.Error(
                f"{name!r} in {path} must be [3, tokens, heads, head size], but is {found}"
            )
    return models


def tile(recorded: torch.Tensor, shape: tuple[int, ...], device: str) -> Tensors:
    """BSHD q, k and v in which the tokens repeat, and the heads do so across the batch."""
    batch, length, heads, _ = shape
    token = torch.arange(length, device=device).view(length, 1) % recorded.shape[1]
    head = torch.arange(batch * heads, device=device).view(batch, 1, heads) % recorded.shape[2]
    q, k, v = (x[token, head] for x in recorded.to(device, torch.bfloat16))
    return q, k, v
