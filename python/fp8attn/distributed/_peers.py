"""Asynchronous transfers of named tensors between ranks."""

import itertools
import math
import weakref
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
import torch.distributed as dist

from fp8attn._errors import ArgumentError
from fp8attn._layout import ALIGNMENT, round_up
from fp8attn.distributed._chunks import Chunks

_DESCRIPTION_BYTES = 512
_AGREED: weakref.WeakKeyDictionary[dist.ProcessGroup, set[str]] = weakref.WeakKeyDictionary()


class Transfer:
    """Messages on their way. Each is one run of bytes, and has the form of those that were sent."""

    work: Any

    def __init__(self, outgoing: Sequence[Chunks], incoming: int) -> None:
        self.form = {name: (x.shape, x.dtype) for name, x in outgoing[0].items()}
        sizes = (round_up(x.nbytes, ALIGNMENT) for x in outgoing[0].values())
        *self.offsets, size = itertools.accumulate(sizes, initial=0)
        device = next(iter(outgoing[0].values())).device
        self.sent = torch.empty(len(outgoing), size, dtype=torch.uint8, device=device)
        self.received = self.sent.new_empty(incoming, size)
        for chunks, message in zip(outgoing, self.sent, strict=True):
            for name, x in self._view(message).items():
                x.copy_(chunks[name])

    def _view(self, message: torch.Tensor) -> Chunks:
        return {
            name: message.narrow(0, offset, math.prod(shape) * dtype.itemsize)
            .view(dtype)
            .view(shape)
            for offset, (name, (shape, dtype)) in zip(self.offsets, self.form.items(), strict=True)
        }

    def wait(self) -> list[Chunks]:
        """What arrived, by ascending rank. With NCCL only the current stream waits."""
        self.work.wait()
        return [self._view(message) for message in self.received]


def resolve(group: dist.ProcessGroup | None) -> dist.ProcessGroup:
    if not dist.is_available() or not dist.is_initialized():
        raise ArgumentError("there is no process group: call torch.distributed.init_process_group")
    group = dist.group.WORLD if group is None else group
    if not isinstance(group, dist.ProcessGroup):
        raise ArgumentError(f"group must be a ProcessGroup that has this rank, but is {group!r}")
    return group


def gather(chunks: Chunks, group: dist.ProcessGroup) -> Transfer:
    transfer = Transfer([chunks], group.size())
    transfer.work = dist.all_gather_into_tensor(
        transfer.received.flatten(), transfer.sent.flatten(), group, async_op=True
    )
    return transfer


def check_agreement(description: str, device: torch.device, group: dist.ProcessGroup) -> None:
    """Ranks that differ would hang or exchange nonsense. This waits, so it checks a call once."""
    agreed = _AGREED.setdefault(group, set())
    if description in agreed:
        return
    text = description.encode()[:_DESCRIPTION_BYTES].ljust(_DESCRIPTION_BYTES)
    own = torch.tensor(list(text), dtype=torch.uint8, device=device)
    texts = [bytes(x["text"].tolist()) for x in gather({"text": own}, group).wait()]
    for rank, other in enumerate(texts):
        if other != texts[0]:
            first, second = (x.decode(errors="replace").rstrip() for x in (texts[0], other))
            raise ArgumentError(
                f"all ranks must make the same call, but rank 0 has {first}, and rank {rank} has "
                f"{second}"
            )
    agreed.add(description)


@dataclass(frozen=True)
class Peers:
    """Some ranks of a group, this one among them. All of the group make each transfer at once."""

    group: dist.ProcessGroup
    ranks: range

    @property
    def size(self) -> int:
        return len(self.ranks)

    @property
    def index(self) -> int:
        return self.ranks.index(self.group.rank())

    def exchange(
        self, outgoing: Sequence[Chunks], targets: Sequence[int], sources: Sequence[int]
    ) -> Transfer:
        """`targets` and `sources` are ascending indices of peers.

        This is a batch of sends and receives to NCCL. Unlike those, it also takes GPU tensors
        through gloo.
        """

        def counts(indices: Sequence[int]) -> list[int]:
            ranks = {self.ranks[index] for index in indices}
            return [int(rank in ranks) for rank in range(self.group.size())]

        transfer = Transfer(outgoing, len(sources))
        transfer.work = dist.all_to_all_single(
            transfer.received,
            transfer.sent,
            counts(sources),
            counts(targets),
            self.group,
            async_op=True,
        )
        return transfer

    def shift(self, chunks: Chunks) -> Transfer:
        """To the next peer, and from the previous one."""
        after, before = (self.index + 1) % self.size, (self.index - 1) % self.size
        return self.exchange([chunks], [after], [before])
