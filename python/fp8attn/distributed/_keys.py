"""Brings the keys of every peer to this rank's queries, and takes their gradients home."""

from collections.abc import Callable, Sequence

from fp8attn.distributed import _chunks, _peers
from fp8attn.distributed._chunks import Chunks
from fp8attn.distributed._peers import Peers

#: Takes the joined keys of some peers. Returns their gradients, or nothing in a forward pass.
Visitor = Callable[[Sequence[int], Chunks], Chunks]


def ring(peers: Peers, keys: Chunks, visit: Visitor) -> Chunks:
    """While a step computes, the next one's keys arrive, and the last one's gradients leave."""
    own: Chunks = {}
    passing = None
    for step in range(peers.size):
        arriving = peers.shift(keys) if step + 1 < peers.size else None
        gradients = visit([(peers.index - step) % peers.size], keys)
        if step == 0:
            own = gradients
        elif gradients:
            passing = peers.shift(_chunks.add([gradients, *(passing.wait() if passing else ())]))
        if arriving:
            [keys] = arriving.wait()
    return _chunks.add([own, *passing.wait()]) if passing else own


def all_gather(peers: Peers, keys: Chunks, visit: Visitor, own_first: bool) -> Chunks:
    """With `own_first`, this rank's keys are visited apart, while the others' arrive."""
    arriving = _peers.gather(keys, peers.group)
    shares = [visit([peers.index], keys)] if own_first else []
    owners = [index for index in range(peers.size) if index != peers.index or not own_first]
    arrived = arriving.wait()
    if owners and (gradients := visit(owners, _chunks.join([arrived[i] for i in owners]))):
        shares += peers.exchange(_chunks.split(gradients, len(owners)), owners, owners).wait()
    return _chunks.add(shares) if shares else {}
