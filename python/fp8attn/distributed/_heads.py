"""The all-to-all swap between some tokens of all heads and all tokens of some heads."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import torch

from fp8attn._errors import ArgumentError
from fp8attn.distributed import _chunks
from fp8attn.distributed._chunks import Chunks
from fp8attn.distributed._peers import Peers


class NoSwap:
    """Every rank keeps all heads, in one batch."""

    batches = 1

    def own_heads(self, heads: int, batch: int) -> slice:
        return slice(None)

    def to_heads(self, chunks: Chunks) -> Iterator[Chunks]:
        yield chunks

    def to_tokens(self, results: Iterable[Chunks], totals: Chunks) -> None:
        [result] = results
        for name, x in result.items():
            totals[name].copy_(x)


@dataclass(frozen=True)
class HeadSwap:
    """Each peer takes its heads in batches, so that one's transfers hide behind another's work.

    Adjacent ranks together hold two runs of adjacent chunks, which are the two chunks of the
    load-balanced split for a ring across such groups.
    """

    peers: Peers
    batches: int

    @staticmethod
    def plan(peers: Peers, heads: int, kv_heads: int) -> "HeadSwap":
        if heads % peers.size or (kv_heads % peers.size and peers.size % kv_heads):
            raise ArgumentError(
                f"an all-to-all among {peers.size} ranks needs a multiple of that many heads in q, "
                f"and a multiple or a divisor in k, but they have {heads} and {kv_heads}: use mode "
                "'p2p', or 'a2a+p2p' with a smaller a2a_size"
            )
        return HeadSwap(peers, 1 if kv_heads % (2 * peers.size) else 2)

    def _heads(self, heads: int, peer: int, batch: int) -> slice:
        """With fewer heads than peers, several get the same one."""
        slots = self.peers.size * self.batches
        first = (peer * self.batches + batch) * heads // slots
        return slice(first, first + max(heads // slots, 1))

    def own_heads(self, heads: int, batch: int) -> slice:
        return self._heads(heads, self.peers.index, batch)

    def _views(self, chunks: Chunks, batch: int) -> list[Chunks]:
        return [
            {name: x[:, self._heads(x.shape[1], peer, batch)] for name, x in chunks.items()}
            for peer in range(self.peers.size)
        ]

    def to_heads(self, chunks: Chunks) -> Iterator[Chunks]:
        """Starts every batch's transfer before it yields the first."""
        everyone = range(self.peers.size)
        transfers = [
            self.peers.exchange(self._views(chunks, batch), everyone, everyone)
            for batch in range(self.batches)
        ]
        while transfers:
            yield _regroup(_chunks.join(transfers.pop(0).wait()), 2)

    def to_tokens(self, results: Iterable[Chunks], totals: Chunks) -> None:
        """Sends each batch's results as soon as they come. Those for one head are summed."""
        everyone, size = range(self.peers.size), self.peers.size
        transfers = [
            self.peers.exchange(_chunks.split(_regroup(x, 2 * size), size), everyone, everyone)
            for x in results
        ]
        for batch, transfer in enumerate(transfers):
            arrived, views = transfer.wait(), self._views(totals, batch)
            for name, total in totals.items():
                copies = max(size // total.shape[1], 1)
                for peer in range(0, size, copies):
                    terms = [{name: x[name]} for x in arrived[peer : peer + copies]]
                    views[peer][name].copy_(_chunks.add(terms)[name])


def _regroup(chunks: Chunks, count: int) -> Chunks:
    return _chunks.apply(lambda x: _chunks.cut(torch.flatten(x, 2, 3), count), chunks)
