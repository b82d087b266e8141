"""Context parallelism against float64 autograd on the whole sequence.

A function that takes a `group` runs on each rank.
"""

from unittest import mock

import pytest
import torch
import torch.distributed as dist
from ranks import Ranks

import fp8attn
import gradients
import harness
import reference
from fp8attn import distributed
from fp8attn.distributed import _passes, _peers


@pytest.fixture(scope="module")
def ranks(tmp_path_factory):
    ranks = Ranks(tmp_path_factory.mktemp("ranks"))
    yield ranks
    ranks.stop()


def mode_options(mode):
    return {"mode": mode, "a2a_size": 2 if mode == "a2a+p2p" else None}


def zigzag(x, group):
    """This rank's tokens of a BHSD tensor, by the definition."""
    chunks = x.chunk(2 * group.size(), 2)
    return torch.cat([chunks[group.rank()], chunks[-1 - group.rank()]], 2)


def differentiate(group, qkv, grad_out, sinks=None, layout="bhsd", **options):
    """The whole output and gradients, from those of each rank."""
    order = ["bhsd".index(letter) for letter in layout]
    *local, grad_out = (zigzag(x, group).permute(order).contiguous() for x in (*qkv, grad_out))
    leaves = [x.detach().requires_grad_() for x in (*local, sinks) if x is not None]
    sinks = None if sinks is None else leaves[3]
    out = distributed.attention(*leaves[:3], sinks=sinks, group=group, layout=layout, **options)
    results = [out.detach(), *torch.autograd.grad(out, leaves, grad_out)]
    assert all(x.is_contiguous() and x.dtype == qkv[0].dtype for x in results[:4])
    for x in results[4:]:
        dist.all_reduce(x, group=group)
    back = [layout.index(letter) for letter in "bhsd"]
    return [*(distributed.unshard(x.permute(back), 2, group) for x in results[:4]), *results[4:]]


def check(group, mode, chunk=32, shape=None, offset=0, has_sinks=False, **options):
    length = 2 * group.size() * chunk
    q, k, v = harness.tensors(length, **{"head_size": 64, "heads": 4, **(shape or {})})
    qkv, grad_out = [q, k + offset, v], gradients.output_grad(q, v)
    if has_sinks:
        options["sinks"] = harness.random(q.shape[1]) + 3
    out, *results = differentiate(group, qkv, grad_out, **mode_options(mode), **options)
    if group.rank():
        return None
    gate = gradients.GATES[options.get("grad_dtype", harness.E4M3)]
    meaning = {k: x for k, x in options.items() if k not in ("recipe", "grad_dtype", "layout")}
    expected = reference.attention(*qkv, **meaning)
    errors = {"out": harness.assert_output_close(out, expected, harness.UNQUANTIZED_GATE)}
    expected = gradients.expected(qkv, grad_out, **meaning)
    return errors | gradients.assert_close(results, expected, gate)


SETUPS = [(mode, size) for mode in distributed.MODES for size in (2, 4)]
#: Head counts that every mode takes. With 2 ranks, ``a2a`` swaps those of MHA in two batches.
HEADS = {
    "mha": {},
    "gqa": {"kv_heads": 2},
    "mqa": {"kv_heads": 1},
    "mla": {"head_size": 192, "value_size": 128},
}


@pytest.mark.parametrize("recipe", ["auto", "mxfp8"])
@pytest.mark.parametrize(("mode", "size"), SETUPS)
def test_causal(ranks, mode, size, recipe):
    ranks.run(check, size, mode=mode, recipe=recipe, causal=True, shape=HEADS["gqa"])


@pytest.mark.parametrize("heads", ["mha", "mqa", "mla"])
@pytest.mark.parametrize("mode", distributed.MODES)
def test_heads_without_a_mask(ranks, mode, heads):
    size = 4 if mode == "a2a+p2p" else 2
    ranks.run(check, size, mode=mode, chunk=32 // size, shape=HEADS[heads], layout="bshd")


@pytest.mark.parametrize("mode", ["all_gather", "a2a"])
def test_scales_for_blocks_of_tokens_and_keys_with_a_mean(ranks, mode):
    shape = {"heads": 2, "kv_heads": 1}
    ranks.run(check, 2, mode=mode, chunk=128, shape=shape, offset=8, causal=True)


@pytest.mark.parametrize("mode", ["p2p", "all_gather"])
def test_three_ranks_and_odd_lengths(ranks, mode):
    shape = {"heads": 1, "batch": 2}
    ranks.run(check, 3, mode=mode, chunk=17, shape=shape, offset=8, causal=True, layout="sbhd")


@pytest.mark.parametrize("mode", ["all_gather", "a2a"])
@pytest.mark.parametrize(("causal", "window"), [(True, (40, None)), (False, (9, 37))])
def test_window(ranks, mode, causal, window):
    ranks.run(check, 2, mode=mode, causal=causal, window=window, shape={"heads": 2})


@pytest.mark.parametrize("mode", ["p2p", "a2a"])
def test_sinks(ranks, mode):
    ranks.run(check, 2, mode=mode, chunk=16, causal=True, has_sinks=True)


def test_soft_cap_and_e5m2_gradients(ranks):
    options = {"softcap": 2.0, "scale": 0.1, "grad_dtype": harness.E5M2, "recipe": "tensor"}
    ranks.run(check, 2, mode="p2p", chunk=16, shape={"heads": 1}, **options)


def check_unequal_lengths(group, mode, causal):
    q, k, v = harness.tensors(32, 72, head_size=64, heads=2)
    with torch.no_grad():
        local = [zigzag(x, group) for x in (q, k, v)]
        out = distributed.attention(*local, group=group, layout="bhsd", mode=mode, causal=causal)
    expected = reference.attention(q, k, v, causal=causal)
    out = distributed.unshard(out, 2, group)
    harness.assert_output_close(out, expected, harness.UNQUANTIZED_GATE)


@pytest.mark.parametrize(("mode", "causal"), [("p2p", False), ("a2a", "bottom_right")])
def test_inference_with_more_keys_than_queries(ranks, mode, causal):
    ranks.run(check_unequal_lengths, 2, mode=mode, causal=causal)


def check_delayed(group):
    recipe = fp8attn.DelayedScaling(history=4).to(harness.DEVICE)
    for _ in range(2):
        check(group, "a2a", chunk=16, shape={"heads": 2}, recipe=recipe)
    return [int(recipe.amaxes(name).count_nonzero()) for name in ("q", "k", "v", "grad_out")]


def test_delayed_scaling(ranks):
    assert ranks.run(check_delayed, 2) == [[2] * 4] * 2


def trace(group, mode):
    """The starts, with the bytes for other ranks, the waits, and the kernels of one step."""
    events = []

    def spy(owner, name, describe):
        function = getattr(owner, name)

        def call(*arguments, **options):
            events.append(describe(*arguments))
            return function(*arguments, **options)

        return mock.patch.object(owner, name, call)

    def exchanged(_, sent, __, counts, *rest):
        return sent[0].numel() * (sum(counts) - counts[group.rank()])

    qkv = [x.requires_grad_() for x in harness.tensors(64, head_size=64, heads=4)]
    options = {"group": group, "layout": "bhsd", "recipe": "mxfp8", "mode": mode}
    distributed.attention(*qkv, **options)
    with (
        spy(dist, "all_to_all_single", exchanged),
        spy(dist, "all_gather_into_tensor", lambda _, x, *rest: x.numel() * (group.size() - 1)),
        spy(_peers.Transfer, "wait", lambda _: "wait"),
        spy(_passes, "attention", lambda *_: "forward"),
        spy(_passes, "attention_backward", lambda *_: "backward"),
    ):
        distributed.attention(*qkv, **options).sum().backward()
    return events


#: The bytes of one of `trace`'s tensors in MXFP8 and in BF16.
MX, WIDE = 4 * 64 * 64 * 33 // 32, 4 * 64 * 64 * 2
# fmt: off
TRACES = {
    ("p2p", 3): [
        2 * MX, "forward", "wait", 2 * MX, "forward", "wait", "forward",
        3 * MX, "backward", "wait", 3 * MX, "backward", 2 * WIDE, "wait",
        "backward", "wait", 2 * WIDE, "wait",
    ],
    ("all_gather", 3): [
        4 * MX, "forward", "wait", "forward",
        6 * MX, "backward", "wait", "backward", 4 * WIDE, "wait",
    ],
    ("a2a", 2): [
        6 * MX // 4, 6 * MX // 4, *["wait", "forward", WIDE // 4] * 2, "wait", "wait",
        WIDE // 4, WIDE // 4, *["wait", "backward", 3 * WIDE // 4] * 2, "wait", "wait",
    ],
}
# fmt: on


@pytest.mark.parametrize(("mode", "size"), TRACES)
def test_what_travels_and_when(ranks, mode, size):
    assert ranks.run(trace, size, mode=mode) == [TRACES[mode, size]] * size


def check_sharding(group):
    x = harness.random(2, 3, 16, 5).requires_grad_()
    own = distributed.shard(x, -2, group)
    assert torch.equal(own, zigzag(x, group))
    assert torch.equal(distributed.unshard(own.detach(), 2, group), x)
    own.sum().backward()
    assert x.grad.sum() == own.numel() == zigzag(x.grad, group).sum()
    with pytest.raises(fp8attn.ArgumentError, match="must have 8 equal chunks along axis 1"):
        distributed.shard(x, group=group)
    with pytest.raises(fp8attn.ArgumentError, match="which unshard cannot give"):
        distributed.unshard(own, 2, group)


def test_sharding(ranks):
    ranks.run(check_sharding, 4)


def check_refusal(group, message, length=16, keys=None, heads=4, extra_by_rank=0, **options):
    qkv = harness.tensors(length + extra_by_rank * group.rank(), keys, heads=heads)
    with pytest.raises(fp8attn.ArgumentError, match=message):
        distributed.attention(*qkv, group=group, **{"layout": "bhsd", **options})


REFUSALS = {
    "mode must be one of 'p2p'": {"mode": "ring"},
    "window needs mode 'all_gather' or 'a2a'": {"window": (8, 0)},
    "a2a_size that divides the 4 ranks, but got 3": {"mode": "a2a+p2p", "a2a_size": 3},
    "a2a_size needs mode": {"a2a_size": 2},
    "among 4 ranks needs a multiple of that many heads": {"mode": "a2a", "heads": 6},
    "multiple of 64 tokens, but q has 16": {"recipe": "mxfp8"},
    "recipe must be one of": {"recipe": "fp4"},
    "q must hold this rank's two chunks": {"length": 15},
    "16 queries and 32 keys on each rank": {"keys": 32, "causal": "top_left"},
    "layout 'thd' cannot be used": {"layout": "thd"},
    r"rank 0 has q \[1, 4, 20, 128\].* rank 1 has q \[1, 4, 22": {"length": 20, "extra_by_rank": 2},
}


@pytest.mark.parametrize("message", REFUSALS)
def test_refusal(ranks, message):
    ranks.run(check_refusal, 4, message=message, **REFUSALS[message])


def test_without_a_process_group():
    with pytest.raises(fp8attn.ArgumentError, match="there is no process group"):
        distributed.attention(*harness.tensors(16))
