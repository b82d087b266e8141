"""The load-balanced split: of a sequence's 2n chunks, rank r of n holds r and 2n - 1 - r."""

from collections.abc import Callable, Iterable, Sequence

import torch

#: Named tensors of [batch, heads, chunks, rows of a chunk, columns]. Data and scales alike have
#: this form, so one slice or concatenation serves them all.
Chunks = dict[str, torch.Tensor]


def positions(ranks: Iterable[int], size: int) -> list[int]:
    """Where the chunks of `ranks` lie in the sequence, in order."""
    return sorted(position for rank in ranks for position in (rank, 2 * size - 1 - rank))


def cut(x: torch.Tensor, count: int = 2, axis: int = 2) -> torch.Tensor:
    return torch.unflatten(x, axis, (count, x.shape[axis] // count))


def apply(function: Callable[[torch.Tensor], torch.Tensor], chunks: Chunks) -> Chunks:
    return {name: function(x) for name, x in chunks.items()}


def join(shards: Sequence[Chunks], axis: int = 2) -> Chunks:
    """The chunks of ascending ranks, in the order of the sequence."""

    def concatenate(name: str) -> torch.Tensor:
        firsts, seconds = zip(*(shard[name].split(1, axis) for shard in shards), strict=True)
        return torch.cat([*firsts, *reversed(seconds)], axis)

    return {name: concatenate(name) for name in shards[0]}


def share(x: torch.Tensor, index: int, axis: int = 2) -> torch.Tensor:
    """A view of what shard `index` contributed to `join`."""
    last = x.shape[axis] - 1 - index
    return x[(*[slice(None)] * axis, slice(index, last + 1, last - index))]


def split(chunks: Chunks, count: int) -> list[Chunks]:
    """Undoes `join`."""
    return [{name: share(x, index) for name, x in chunks.items()} for index in range(count)]


def add(terms: Sequence[Chunks]) -> Chunks:
    """Sums in float32, and rounds once."""
    if len(terms) <= 2:
        return {name: sum((t[name] for t in terms[1:]), x) for name, x in terms[0].items()}
    return {name: torch.stack([t[name] for t in terms]).sum(0) for name in terms[0]}
