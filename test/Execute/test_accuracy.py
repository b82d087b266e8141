"""The accuracy gate, with default settings and 16-bit output."""

import pytest
import torch

import fp8attn
import harness
import reference
from fp8attn.bench.inputs import FAMILIES, SINKS
from harness import check, operands, tensors

#: The gate pools at least this many rows.
ROWS = 256
HEAD_SIZES = (64, 128, 256)
MASKS = (False, "bottom_right")


def gate(family, keys):
    if keys >= 1024 and family == "mean":
        return harness.MEAN_GATE
    if keys >= 1024 and family in SINKS:
        return harness.SINK_GATE
    return harness.GATE


def long_contexts():
    """The GPU runs every case. The simulator runs those whose sums have a mean, at a few sizes."""
    simulated = {
        ("mean", 64, 16384, False),
        ("mean", 256, 16384, "bottom_right"),
        ("mean", 128, 131072, False),
        ("sink-first", 128, 16384, "bottom_right"),
        ("sink-middle", 64, 16384, "bottom_right"),
        ("sink-last", 128, 16384, False),
    }
    for family in FAMILIES:
        for head_size in HEAD_SIZES:
            for keys in (4096, 16384, 131072):
                for causal in MASKS:
                    case = family, head_size, keys, causal
                    yield pytest.param(*case, marks=[] if case in simulated else pytest.mark.gpu)


def test_small_fp16_with_static_scales():
    """Q, K and V quantized with amax 6, and no quantizer on the probabilities."""
    qkv = tensors(32, head_size=64, heads=2, dtype=torch.float16)
    q, k, v = fp8attn.quantize(*qkv, layout="bhsd", scales=(6 / 448,) * 3)
    out = fp8attn.attention(q, k, v, layout="bhsd", out_dtype=torch.float16)
    expected = torch.nn.functional.scaled_dot_product_attention(*(x.double() for x in qkv))
    assert torch.cosine_similarity(out.double().flatten(), expected.flatten(), 0) > 0.99


@pytest.mark.parametrize("causal", MASKS)
@pytest.mark.parametrize("keys", [256, 1024])
@pytest.mark.parametrize("head_size", HEAD_SIZES)
@pytest.mark.parametrize("family", FAMILIES)
def test_gate(family, head_size, keys, causal):
    qkv = operands(tensors(ROWS, keys, head_size, family=family))
    print(f"{check(qkv, gate(family, keys), causal=causal):.2%}")


@pytest.mark.parametrize(("family", "head_size", "keys", "causal"), list(long_contexts()))
def test_gate_at_long_context(family, head_size, keys, causal):
    qkv = operands(tensors(ROWS, keys, head_size, family=family))
    print(f"{check(qkv, gate(family, keys), causal=causal):.2%}")


@pytest.mark.gpu
@pytest.mark.parametrize("head_size", HEAD_SIZES)
@pytest.mark.parametrize("family", FAMILIES)
def test_gate_on_a_full_card(family, head_size):
    """Square and causal, with many work items for each block."""
    qkv = operands(tensors(2048, head_size=head_size, family=family, batch=2, heads=16))
    check(qkv, gate(family, 2048), causal=True)


@pytest.mark.parametrize("head_size", HEAD_SIZES)
def test_true_exponentials_are_more_accurate(head_size):
    qkv = operands(tensors(ROWS, 1024, head_size))
    assert check(qkv, exact=True) <= check(qkv)


@pytest.mark.parametrize("family", ["mean", "sink-first", "sink-last"])
def test_gate_with_true_exponentials(family):
    check(operands(tensors(ROWS, 4096, family=family)), gate(family, 4096), exact=True)


@pytest.mark.skipif(harness.TARGET != "sm_90a", reason="other accumulators keep all bits")
def test_sums_shrink_without_promotion(monkeypatch):
    """Hopper's FP8 accumulator truncates. FlashAttention-3 and cuDNN lose 18% of this sum."""
    qkv = operands(tensors(64, 16384, family="mean"))
    expected = reference.attention(*map(harness.dequantized, qkv)).out.mean()
    promoted = harness.attention(*qkv).double().mean() / expected
    monkeypatch.setenv("FP8ATTN_PIPELINE_OPTIONS", "promote=false")
    shrunk = harness.attention(*qkv).double().mean() / expected
    print(f"{promoted:.4f} with promotion, {shrunk:.4f} without")
    assert abs(promoted - 1) <= harness.MEAN_GATE
    assert shrunk < 0.95
