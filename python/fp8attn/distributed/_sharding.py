"""``shard`` and ``unshard``: between a whole sequence and each rank's part of it."""

import torch
import torch.distributed as dist

from fp8attn._errors import ArgumentError
from fp8attn.distributed import _chunks, _peers


def _cut(x: torch.Tensor, dim: int, count: int) -> tuple[torch.Tensor, int]:
    if not isinstance(x, torch.Tensor):
        raise ArgumentError(f"x must be a torch.Tensor, but is {type(x)}")
    if not -x.dim() <= dim < x.dim():
        raise ArgumentError(f"dim must be an axis of x, which is {list(x.shape)}, but is {dim}")
    if x.shape[dim] % count:
        raise ArgumentError(
            f"x must have {count} equal chunks along axis {dim}, two for each rank, but is "
            f"{list(x.shape)}"
        )
    return _chunks.cut(x, count, dim), dim % x.dim()


def shard(x: torch.Tensor, dim: int = 1, group: dist.ProcessGroup | None = None) -> torch.Tensor:
    """This rank's tokens of `x`, whose sequence runs along `dim`. Gradients flow through it."""
    group = _peers.resolve(group)
    chunks, axis = _cut(x, dim, 2 * group.size())
    return _chunks.share(chunks, group.rank(), axis).flatten(axis, axis + 1)


def unshard(x: torch.Tensor, dim: int = 1, group: dist.ProcessGroup | None = None) -> torch.Tensor:
    """The whole sequence on every rank, from each one's tokens. It gives no gradient."""
    group = _peers.resolve(group)
    chunks, axis = _cut(x, dim, 2)
    if x.requires_grad and torch.is_grad_enabled():
        raise ArgumentError("x requires a gradient, which unshard cannot give: detach it")
    _peers.check_agreement(f"x {list(x.shape)} {x.dtype}, dim={axis}", x.device, group)
    shards = _peers.gather({"x": chunks}, group).wait()
    return _chunks.join(shards, axis)["x"].flatten(axis, axis + 1)
