"""``rotate=True``, judged against unquantized attention."""

import pytest
import torch

import fp8attn
import harness
import reference
from harness import attention, random, tensors


def error(qkv, **options):
    return reference.relative_error(attention(*qkv, **options), reference.attention(*qkv).out)


@pytest.mark.parametrize(("head_size", "recipe"), [(40, "auto"), (128, "mxfp8"), (192, "tensor")])
def test_the_scores_keep_their_meaning(head_size, recipe):
    qkv = tensors(130, 200, head_size, batch=2, dtype=torch.float16)
    options = {"key_lengths": harness.integers([200, 77]), "softcap": 4.0}
    expected = reference.attention(*qkv, **options)
    qkv[1][1, :, 77:] = torch.nan
    out = attention(*qkv, recipe=recipe, rotate=True, **options)
    assert out.dtype == torch.float16
    harness.assert_output_close(out, expected, harness.UNQUANTIZED_GATE)


def test_a_large_channel_hurts_less():
    q, k, v = tensors(256, 256, 64)
    q[..., 5] *= 6
    k[..., 5] *= 6
    assert error((q, k, v), rotate=True) <= 0.7 * error((q, k, v))


def test_rotated_keys_are_centered():
    q, k, v = tensors(256, 256, 64)
    k += (8 * random(64)).to(k.dtype)
    assert error((q, k, v), rotate=True) <= harness.UNQUANTIZED_GATE


def test_refusals():
    q, k, v = tensors(8, 8, 64)
    with pytest.raises(fp8attn.ArgumentError, match="but k is already Quantized"):
        attention(q, harness.quantized(k), v, rotate=True)
    with pytest.raises(fp8attn.ArgumentError, match="rotate cannot be used with autograd"):
        attention(q.requires_grad_(), k, v, rotate=True)
