"""Attention over paged caches. A slot that holds no key is NaN, unless a test says otherwise."""

import dataclasses

import pytest
import torch

import fp8attn
import harness
import paging
from fp8attn import Quantized
from harness import assert_same_bits, integers

UNEVEN = [700, 0, 13, 128, 1, 257]
MLA_SCALE = 192**-0.5


@pytest.fixture(params=["split", "whole"])
def split(request, monkeypatch):
    if request.param == "whole":
        monkeypatch.setenv("FP8ATTN_PIPELINE_OPTIONS", "split-keys=false")


@pytest.mark.parametrize("lengths", [UNEVEN, [1000], [300, 300], [0], [1, 0], [3] * 140, []])
def test_lengths(lengths, split):
    if lengths:
        paging.batch(lengths).check()
    else:
        q, k, v, table, lengths = paging.batch([5]).arguments()
        assert fp8attn.decode(q[:0], k, v, table[:0], lengths[:0]).shape == (0, 1, 4, 128)


@pytest.mark.parametrize(
    ("heads", "kv_heads", "tokens", "page_size", "head_major", "dtype"),
    [
        (2, 2, 1, 32, True, torch.float16),
        (14, 2, 3, 48, False, torch.bfloat16),
        (16, 1, 8, 256, True, torch.bfloat16),
    ],
    ids=["mha", "gqa", "mqa"],
)
def test_heads_and_pages(heads, kv_heads, tokens, page_size, head_major, dtype):
    options = {"page_size": page_size, "head_major": head_major, "dtype": dtype}
    paging.batch([600, 2, 131], tokens, heads, kv_heads, **options).check()


@pytest.mark.parametrize(("head_size", "value_size"), [(40, 40), (72, 64), (192, 128), (256, 256)])
def test_head_sizes(head_size, value_size):
    paging.batch([300, 70], 2, 8, head_size=head_size, value_size=value_size).check()


def test_each_operand_and_head_has_its_own_scale():
    q, k, v = harness.tensors(2, 300, batch=2, heads=8, kv_heads=2)
    q = harness.quantized(q * torch.linspace(0.3, 1, 8, device=q.device)[:, None, None], "head")
    factors = torch.tensor([0.4, 2], device=k.device)[:, None, None]
    k = harness.quantized(k * factors, "shared-head", harness.E5M2)
    v = harness.quantized(v / factors, "shared-head")
    paging.Batch(q, k, v, [300, 90]).check()


def test_window_sinks_and_soft_cap():
    batch = paging.batch([900, 800, 730], 4, 8, family="sharp", first=400)
    sinks = 2 + harness.random(8)
    batch.check(window=(300, 0), sinks=sinks, softcap=5.0, scale=0.1)
    batch.lengths = [900, 0, 0]
    batch.check(window=(300, 0), sinks=sinks, softcap=5.0, scale=0.1)


def test_without_a_causal_mask_and_with_true_exponentials():
    paging.batch([200, 3], 4, 8).check(causal=False, exact=True)


def test_chunked_prefill():
    paging.batch([500, 90, 20, 40], 70, 3).check(query_lengths=integers([70, 33, 50, 0]))


@pytest.mark.parametrize("tokens", [20, 70])
def test_one_long_chunk_among_single_tokens(tokens):
    batch = paging.batch([400, 700, 20, 0, 300, 129], tokens, 4, head_size=32)
    batch.check(query_lengths=integers([1, tokens, 1, 1, 0, 1]))


@pytest.mark.parametrize("family", ["normal", "sharp", "outliers"])
def test_the_gate(family):
    paging.batch([1024, 700, 300, 256], 8, 8, family=family).check()


@pytest.mark.parametrize(
    ("family", "keys"),
    [
        ("mean", 1024),
        ("mean", 131072),
        ("sink-first", 131072),
        ("sink-first", 1024),
        ("sink-middle", 4096),
        ("sink-last", 4096),
    ],
)
def test_long_sums_and_sinks(family, keys, split):
    q, k, v = harness.tensors(1, keys, heads=64, kv_heads=1, family=family)
    batch = paging.Batch(q.view(1, 8, 8, 128), *map(harness.quantized, (k, v)), [keys])
    # One head's reference takes an eighth of the memory.
    alone = dataclasses.replace(batch, q=batch.q[:, :1])
    out, lse = batch.run(return_lse=True)
    gate = harness.MEAN_GATE if family == "mean" else harness.SINK_GATE
    harness.assert_close(out.transpose(1, 2)[:, :1], lse[:, :1], alone.expected(), gate)


def with_logits(logits, values):
    """One sequence whose keys have these logits, and one value in all channels."""
    q = torch.zeros(1, 4, 1, 128, dtype=torch.bfloat16, device=harness.DEVICE)
    k = torch.zeros(1, 1, len(logits), 128, device=harness.DEVICE)
    q[..., 0], k[0, 0, :, 0] = 128**0.5, logits
    v = values.to(harness.DEVICE)[:, None].expand_as(k)
    return paging.Batch(q, harness.quantized(k), harness.quantized(v), [len(logits)])


def test_a_mean_is_exact():
    out = with_logits(torch.zeros(32768), torch.ones(32768)).run(return_lse=True)[0]
    assert (out == 1).all()


@pytest.mark.parametrize(
    "logits",
    [
        torch.arange(12.0).repeat_interleave(128) * 10,
        torch.arange(12.0).repeat_interleave(128) * -10,
        torch.tensor([0, 2.7]).repeat_interleave(128),
        torch.tensor([-11585.0]),
    ],
    ids=["rising", "falling", "step", "far below zero"],
)
def test_a_moving_maximum(logits, split):
    with_logits(logits, 1 + torch.arange(len(logits)) / 128).check()


def test_garbage_in_unused_slots_changes_no_bit():
    results = [paging.batch(UNEVEN, fill=fill).run(return_lse=True) for fill in (0, 0x7F, 0x7E)]
    for other in results[1:]:
        for actual, expected in zip(other, results[0], strict=True):
            assert_same_bits(actual, expected)


def test_all_zero_operands_give_zeros():
    batch = paging.batch([200, 5])
    zeros = harness.quantized(torch.zeros_like(batch.k.data, dtype=torch.float32))
    out, _ = paging.Batch(0 * batch.q, zeros, zeros, batch.lengths).run(return_lse=True)
    assert (out == 0).all()


@pytest.mark.parametrize("operand", ["q", "k", "v"])
def test_nan_stays_in_its_sequence(operand):
    batch = paging.batch([700, 300, 200])
    clean, _ = batch.run(return_lse=True)
    if operand == "q":
        batch.q[0, :, :, 3] = torch.inf
    else:
        cache = batch.caches["kv".index(operand)]
        cache.data.view(torch.uint8)[batch.table[0, 30], 5] = paging.NAN_CODE
    out, _ = batch.run(return_lse=True)
    assert out[0].isnan().all()
    assert_same_bits(out[1:], clean[1:])


def test_lengths_are_clamped_and_pages_outside_the_cache_are_zeros():
    batch = paging.batch([320, 320, 320, 0])
    q, k, v, table, _ = batch.arguments()
    table = table.clone()
    for column, page in enumerate([-1, len(k.data), 2**31 - 1, -(2**31)]):
        table[0, 3 * column] = page
        for x in (batch.k, batch.v):
            x.data.view(torch.uint8)[0, :, 48 * column : 48 * column + 16] = 0
    lengths = integers([320, 321, 2**31 - 1, -(2**31)])
    out, lse = fp8attn.decode(q, k, v, table, lengths, return_lse=True)
    harness.assert_close(out.transpose(1, 2), lse, batch.expected())


def test_an_empty_table_or_cache():
    q, k, v, table, lengths = paging.batch([20, 5]).arguments()
    out, lse = fp8attn.decode(q, k, v, table[:, :0], lengths, return_lse=True)
    assert (out == 0).all()
    assert (lse == -torch.inf).all()
    k, v = (Quantized(x.data[:0], x.scale) for x in (k, v))
    assert (fp8attn.decode(q, k, v, table, lengths, return_lse=True)[0] == 0).all()


def test_pages_beyond_32_bit_offsets():
    batch = paging.batch([16])
    q, k, v, table, lengths = batch.arguments()
    expected = fp8attn.decode(q, k, v, table, lengths, return_lse=True)[0]
    memory = torch.empty(2**32 + 4096, dtype=torch.uint8, device=harness.DEVICE).view(k.data.dtype)
    far = []
    for index, x in enumerate((k, v)):
        data = memory.as_strided(x.data.shape, (2**31, 128, 128, 1), 2048 * index)
        data[2] = x.data[table[0, 0]]
        far.append(Quantized(data, x.scale))
    actual = fp8attn.decode(q, *far, table * 0 + 2, lengths, return_lse=True)[0]
    assert_same_bits(actual, expected)


def test_batch_invariance():
    batch = paging.batch([300, 4500, 0, 2100, 5] + [40] * 19, head_size=64)
    options = {"batch_invariant": True, "return_lse": True}
    out, lse = batch.run(**options)
    for entry in range(5):
        alone = batch.take(entry)
        alone.check(batch_invariant=True)
        for actual, expected in zip(alone.run(**options), (out, lse), strict=True):
            assert_same_bits(actual, expected[entry : entry + 1])


@pytest.mark.parametrize(
    ("heads", "tokens", "quantized", "dtype"),
    [(16, 1, True, torch.bfloat16), (128, 1, True, torch.bfloat16), (32, 2, False, torch.float16)],
)
def test_mla(heads, tokens, quantized, dtype):
    batch = paging.latent_batch([330, 0, 65], tokens, heads, quantized=quantized, dtype=dtype)
    batch.check(scale=MLA_SCALE)


@pytest.mark.parametrize("page_size", [16, 32])
def test_many_mla_heads_on_small_pages(page_size):
    batch = paging.latent_batch([1100, 140], heads=64)
    dataclasses.replace(batch, page_size=page_size).check(scale=MLA_SCALE)


def test_mla_with_a_mean():
    batch = paging.latent_batch([8192], heads=2)
    latent = harness.quantized(harness.dequantized(batch.k) + 1)
    dataclasses.replace(batch, k=latent).check(harness.MEAN_GATE, scale=MLA_SCALE / 4)


def test_mla_takes_the_scales_of_both_products():
    batch = paging.latent_batch([200])
    q, cache, table, lengths = batch.arguments()
    first, second = q.scale * cache.scale * MLA_SCALE, cache.scale * 3
    operands = Quantized(q.data, first), Quantized(cache.data[:, :, 0], 1.0)
    out = fp8attn.mla_decode(*operands, table, lengths, scale=1.0, value_scale=second)
    harness.assert_output_close(out.transpose(1, 2) / 3, batch.expected(scale=MLA_SCALE))


@pytest.mark.gpu
def test_a_graph_follows_its_lengths():
    batch = paging.batch([3000] * 6, 2, 8, 2)
    q, k, v, table, lengths = batch.arguments()
    new = torch.randn(2, 6, 2, 2, 128, dtype=torch.bfloat16, device="cuda")

    def step():
        fp8attn.append(*new, k, v, table, lengths)
        return fp8attn.decode(q, k, v, table, lengths)

    step()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        out = step()
    for values in (UNEVEN, [5, 3000, 5, 5, 2999, 0], [3000] * 6):
        lengths.copy_(integers(values))
        q.normal_()
        new.normal_()
        graph.replay()
        assert_same_bits(out, fp8attn.decode(q, k, v, table, lengths))
        assert_same_bits(out, step())
