"""The quantizer gives the same bits beside attention as before it."""

import pytest

import harness
from harness import attention, integers, random, tensors

#: Enough tiles for the quantizer to share the card; the simulator's is small.
HEADS = 256 if harness.ON_GPU else 3


@pytest.mark.parametrize(
    ("recipe", "queries", "heads"), [("auto", 520, HEADS), ("auto", 5, 1), ("mxfp8", 5, 1)]
)
def test_same_bits(recipe, queries, heads, monkeypatch):
    q, k, v = tensors(queries, 1200, 64, batch=2, heads=heads)
    k += (4 * random(64)).to(k.dtype)
    options = {"recipe": recipe, "key_lengths": integers([1200, 77]), "window": (100, 0)}
    expected = attention(q, k, v, **options)
    monkeypatch.setenv("FP8ATTN_PIPELINE_OPTIONS", "overlap-quantizer")
    harness.assert_same_bits(attention(q, k, v, **options), expected)
