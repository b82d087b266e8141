"""``merge`` of the reference's parts is the reference."""

import itertools

import pytest
import torch

import fp8attn
import harness
import reference


def parts(cuts, head_size=128, queries=37):
    q, k, v = harness.tensors(queries, cuts[-1], head_size, batch=2, heads=3, family="sharp")
    pieces = [
        reference.attention(q, k[:, :, a:b], v[:, :, a:b]) for a, b in itertools.pairwise(cuts)
    ]
    outputs, lses = [x.out.float() for x in pieces], [x.lse.float() for x in pieces]
    return outputs, lses, reference.attention(q, k, v)


def check(out, lse, expected, tolerance=1e-5):
    assert reference.relative_error(out, expected.out) <= tolerance
    torch.testing.assert_close(lse.double(), expected.lse, atol=1e-4, rtol=0)


@pytest.mark.parametrize(("count", "head_size"), [(1, 128), (2, 128), (2, 40), (9, 512)])
def test_merge(count, head_size):
    outputs, lses, expected = parts(range(0, 7 * count + 1, 7), head_size)
    check(*fp8attn.merge(outputs, lses, layout="bhsd"), expected)


def test_types_and_layouts():
    (first, second), lses, expected = parts([0, 5, 30])
    outputs = first.transpose(1, 2), second.transpose(1, 2).contiguous().half()
    out, lse = fp8attn.merge(outputs, lses, out_dtype=torch.bfloat16)
    assert out.dtype == torch.bfloat16
    check(out.transpose(1, 2), lse, expected, 3e-3)

    ragged = fp8attn.merge([x[0] for x in outputs], [x[0] for x in lses], layout="thd")
    first_entry = reference.Attention(expected.out[0].transpose(0, 1), expected.lse[0], None)
    check(*ragged, first_entry, 1e-3)


def test_parts_without_keys():
    outputs, lses, expected = parts([0, 0, 30])
    outputs[0].fill_(torch.nan)
    check(*fp8attn.merge(outputs, lses, layout="bhsd"), expected)
    out, lse = fp8attn.merge(outputs[:1] * 2, lses[:1] * 2, layout="bhsd")
    assert (out == 0).all()
    assert (lse == -torch.inf).all()


def test_huge_and_nan_log_sum_exps():
    outputs, lses, expected = parts([0, 5, 30])
    lses = [lse + 1000 for lse in lses]
    lses[1][1, 2, 3] = torch.nan
    out, lse = fp8attn.merge(outputs, lses, layout="bhsd")
    assert out[1, 2, 3].isnan().all()
    assert lse.isnan().sum() == 1
    assert reference.relative_error(out[0], expected.out[0]) <= 1e-3


def test_no_rows():
    outputs, lses, _ = parts([0, 5, 30], queries=0)
    assert fp8attn.merge(outputs, lses, layout="bhsd")[0].shape == (2, 3, 0, 128)
