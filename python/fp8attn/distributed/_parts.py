"""Which calls on one GPU make up the attention of a rank's queries to some peers' keys."""

import bisect
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from fp8attn._layout import ceil_div
from fp8attn.distributed import _chunks
from fp8attn.distributed._peers import Peers

_ALL = slice(None)


@dataclass(frozen=True)
class Part:
    """Some chunks of the queries and of the keys, and the options that mask them.

    Each query is in one part that `is_first`. That one has the sinks.
    """

    queries: slice
    keys: slice
    mask: dict[str, Any] = field(default_factory=dict)
    is_first: bool = False


@dataclass(frozen=True)
class Band:
    causal: str | None
    left: int | None
    right: int | None

    @property
    def has_window(self) -> bool:
        return self.left is not None or (self.right is not None and not self.causal)

    def parts(self, peers: Peers, owners: Sequence[int], q: torch.Tensor) -> Iterator[Part]:
        own = _chunks.positions([peers.index], peers.size)
        if list(owners) == [peers.index]:
            # A rank's tokens are in order, so a causal mask holds among them as it is.
            yield Part(
                _ALL,
                _ALL,
                {"causal": self.causal, "window": (self.left, self.right)},
                is_first=True,
            )
        elif self.has_window:
            yield from (self._window(i, at, 2 * peers.size, q) for i, at in enumerate(own))
        elif not self.causal:
            yield Part(_ALL, _ALL)
        else:
            keys = _chunks.positions(owners, peers.size)
            earlier = [bisect.bisect(keys, position) for position in own]
            if earlier[0] == earlier[1]:
                yield Part(_ALL, slice(earlier[0]))
            else:
                yield from (Part(slice(i, i + 1), slice(n)) for i, n in enumerate(earlier) if n)

    def _window(self, index: int, position: int, chunks: int, q: torch.Tensor) -> Part:
        """The keys end where the last query's window does, and a band is aligned at that end."""
        length = q.shape[3]
        following = (chunks - 1 - position) * length
        ahead = (
            0 if self.causal else following if self.right is None else min(self.right, following)
        )
        first = 0 if self.left is None else max(position - ceil_div(self.left, length), 0)
        left = None if self.left is None else self.left + ahead
        right = None if self.right is None or self.causal else self.right - ahead
        mask: dict[str, Any] = {"causal": self.causal and "bottom_right", "window": (left, right)}
        if ahead % length:
            end = (position + 1 - first) * length + ahead
            mask["key_lengths"] = q.new_full(q.shape[:1], end, dtype=torch.int32)
        keys = slice(first, position + 1 + ceil_div(ahead, length))
        return Part(slice(index, index + 1), keys, mask, is_first=True)
