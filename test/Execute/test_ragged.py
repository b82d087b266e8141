"""THD batches with cumulative lengths."""

import itertools

import pytest
import torch

import fp8attn
import harness
import reference
from harness import integers, operands, tensors, with_data


def thd(x):
    return x[0].transpose(0, 1).contiguous()


def offsets(lengths):
    return [0, *itertools.accumulate(lengths)]


def expected(qkv, *lengths, **options):
    return attend(map(harness.dequantized, qkv), *lengths, **options)


def attend(qkv, query_lengths, key_lengths, **options):
    q, k, v = qkv
    sequences = q.split(query_lengths, 2), k.split(key_lengths, 2), v.split(key_lengths, 2)
    outs, lses, _ = zip(
        *(reference.attention(*x, **options) for x in zip(*sequences, strict=True)), strict=True
    )
    return reference.Attention(torch.cat(outs, 2), torch.cat(lses, 2), None)


def call(qkv, query_lengths, key_lengths, **options):
    return fp8attn.attention(
        *qkv,
        layout="thd",
        cu_seqlens_q=integers(offsets(query_lengths)),
        cu_seqlens_k=integers(offsets(key_lengths)),
        **options,
    )


def run(qkv, *lengths, **options):
    out, lse = call(qkv, *lengths, return_lse=True, **options)
    return out.transpose(0, 1)[None], lse[None]


LENGTHS = [130, 1, 0, 77, 256], [200, 129, 50, 3, 256]


@pytest.mark.parametrize(
    "options",
    [{}, {"causal": "top_left"}, {"causal": "bottom_right"}, {"window": (50, 10)}],
    ids=str,
)
@pytest.mark.parametrize("lengths", [LENGTHS, ([1, 0, 1], [0, 1, 1])], ids=["mixed", "empty"])
def test_fp8_inputs(lengths, options):
    qkv = operands(tensors(*map(sum, lengths), heads=2, kv_heads=1))
    ragged, exact = [with_data(x, thd(x.data)) for x in qkv], expected(qkv, *lengths, **options)
    harness.assert_close(*run(ragged, *lengths, **options), exact)
    harness.assert_output_close(call(ragged, *lengths, **options).transpose(0, 1)[None], exact)


def quantize(qkv, recipe, **options):
    cu_seqlens_q, cu_seqlens_k = (integers(offsets(lengths)) for lengths in LENGTHS)
    options |= {"cu_seqlens_q": cu_seqlens_q, "cu_seqlens_k": cu_seqlens_k}
    return fp8attn.quantize(*map(thd, qkv), layout="thd", recipe=recipe, **options)


@pytest.mark.parametrize(
    ("recipe", "scalings", "roundings"),
    [
        ("block", ("token", "block", "block"), ("exact", "exact", "up")),
        ("mxfp8", harness.MXFP8, ("up", "up", "up")),
    ],
)
def test_each_sequence_is_quantized_as_if_alone(recipe, scalings, roundings):
    qkv = tensors(*map(sum, LENGTHS), family="outliers", heads=2)
    results = quantize(qkv, recipe, pack=False)
    for x, actual, scaling, rounding, lengths in zip(
        qkv, results, scalings, roundings, (*LENGTHS, LENGTHS[1]), strict=True
    ):
        block, rounded = harness.BLOCKS[scaling], []
        for part in x.split([n for n in lengths if n], 2):
            scale = reference.dynamic_scale(part, block, harness.E4M3, rounding)
            rounded.append(
                reference.dequantize(reference.quantize(part, scale, block), scale, block)
            )
        assert torch.equal(actual.dequantize("thd"), thd(torch.cat(rounded, 2)).float())


@pytest.mark.parametrize("pack", [False, True])
@pytest.mark.parametrize("recipe", ["tensor", "block", "mxfp8", "auto"])
def test_quantized_operands(recipe, pack):
    qkv = tensors(*map(sum, LENGTHS), heads=2)
    qkv[1][:, :, :200] += 1
    plain = [
        x.dequantize("thd").transpose(0, 1)[None].double()
        for x in quantize(qkv, recipe, pack=False)
    ]
    harness.assert_close(*run(quantize(qkv, recipe, pack=pack), *LENGTHS), attend(plain, *LENGTHS))


def test_sinks_and_alibi():
    qkv = operands(tensors(*map(sum, LENGTHS), heads=2))
    options = {"sinks": harness.random(2), "alibi_slopes": harness.random(2).abs() / 50}
    actual = run([with_data(x, thd(x.data)) for x in qkv], *LENGTHS, **options)
    harness.assert_close(*actual, expected(qkv, *LENGTHS, **options))


def test_a_sequence_does_not_depend_on_its_neighbours():
    lengths = [70, 100, 45]
    qkv = [thd(x) for x in tensors(sum(lengths), heads=2)]
    out, _ = run(qkv, lengths, lengths)
    for x in qkv:
        x[:70] *= 2.0**20
        x[170:] = torch.nan
    assert out.isfinite().all()
    harness.assert_same_bits(run(qkv, lengths, lengths)[0][:, :, 70:170], out[:, :, 70:170])


def test_nor_on_their_fp8_values():
    lengths = [70, 100, 45]
    qkv = [with_data(x, thd(x.data)) for x in operands(tensors(sum(lengths)))]
    out, _ = run(qkv, lengths, lengths)
    for x in qkv:
        x.data[170:] = torch.nan
    harness.assert_same_bits(run(qkv, lengths, lengths)[0][:, :, 70:170], out[:, :, 70:170])


def test_tokens_in_no_sequence_give_zeros():
    qkv = [thd(x) for x in tensors(200)]
    out, lse = run(qkv, [30, 20], [30, 20], out=torch.full_like(qkv[0], torch.nan), recipe="tensor")
    assert (out[:, :, 50:] == 0).all()
    assert (lse[:, :, 50:] == -torch.inf).all()


@pytest.mark.parametrize(
    "options",
    [{}, {"causal": "top_left"}, {"causal": "bottom_right"}, {"window": (70, 0)}],
    ids=str,
)
def test_lengths_around_query_tiles_of_192_rows(options):
    lengths = [191, 192, 193, 1, 383, 384, 385], [191, 385, 64, 193, 383, 192, 513]
    qkv = operands(tensors(*map(sum, lengths), 64))
    actual = run([with_data(x, thd(x.data)) for x in qkv], *lengths, **options)
    harness.assert_close(*actual, expected(qkv, *lengths, **options))
