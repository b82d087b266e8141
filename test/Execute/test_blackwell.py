"""A cross-section of the other tests on simulated sm_100a, and what only that target can get wrong.

docs/blackwell.md says how to run all of them there.
"""

import itertools
import math
import sys

import pytest
import torch

import gradients
import harness
import reference
import test_accuracy as accuracy
import test_auto as auto
import test_decode as decode
import test_extremes as extremes
import test_head_sizes as head_sizes
import test_masks as masks
import test_mxfp8 as mxfp8
import test_pairwise as pairwise
import test_ragged as ragged
import test_shapes as shapes
import test_simulator as simulator
from fp8attn._library import COMPLETIONS
from harness import check, operands, tensors


@pytest.fixture(autouse=True)
def _simulate(monkeypatch):
    monkeypatch.setenv("FP8ATTN_SIMULATE", "sm_100a")
    monkeypatch.setattr(harness, "DEVICE", "cpu")


CROSS_SECTION = [
    (accuracy.test_gate, "normal", 128, 1024, False),
    (accuracy.test_gate, "sharp", 128, 1024, False),
    (accuracy.test_gate, "mean", 128, 1024, False),
    (accuracy.test_gate, "sink-first", 128, 1024, False),
    (accuracy.test_gate, "sink-last", 128, 1024, False),
    (extremes.test_a_maximum_that_moves_with_each_tile, [3.9 * n for n in range(12)]),
    (extremes.test_a_maximum_that_moves_with_each_tile, [-9 * n for n in range(12)]),
    (extremes.test_small_weights_keep_their_share, 0, 16384, -11.0),
    (extremes.test_no_keys, "auto"),
    (auto.test_smoothing_corrects_the_log_sum_exp,),
    (head_sizes.test_fp8_inputs, 72, 72),
    (masks.test_garbage_past_the_length_changes_nothing, harness.MXFP8),
    (mxfp8.test_attention, "mx-length", "outliers", 256),
    (mxfp8.test_blocks_that_cannot_share_an_exponent,),
    (mxfp8.test_swizzled_scales_of_sequences, True),
    (ragged.test_fp8_inputs, ragged.LENGTHS, {"causal": "bottom_right"}),
    (ragged.test_a_sequence_does_not_depend_on_its_neighbours,),
    (shapes.test_packed_values, 256),
    *((pairwise.test_features_combine, seed) for seed in (3, 7)),
    (decode.test_window_sinks_and_soft_cap,),
    (decode.test_garbage_in_unused_slots_changes_no_bit,),
    (decode.test_mla, 128, 1, True, torch.bfloat16),
]


@pytest.mark.parametrize(
    ("case", "completion"),
    [
        pytest.param(case, completion, id=f"{case[0].__name__}-{completion}")
        for case, completion in zip(CROSS_SECTION, itertools.cycle(COMPLETIONS))
    ],
)
def test_cross_section(monkeypatch, case, completion):
    monkeypatch.setenv("FP8ATTN_SIMULATE_COMPLETION", completion)
    test, *arguments = case
    monkeypatch.setattr(sys.modules[test.__module__], "DEVICE", "cpu", raising=False)
    test(*arguments)


@pytest.mark.parametrize(("recipe", "completion"), [("auto", "late"), ("mxfp8", "early")])
def test_backward(monkeypatch, recipe, completion):
    monkeypatch.setenv("FP8ATTN_SIMULATE_COMPLETION", completion)
    gradients.check(tensors(300, heads=2, kv_heads=1), recipe=recipe, causal=True)


@pytest.mark.parametrize("head_size", [64, 128, 256])
def test_completion_modes_agree(monkeypatch, head_size):
    simulator.test_completion_modes_agree(monkeypatch, head_size, "bottom_right")


@pytest.mark.parametrize("log2_scores", [(0, -200, 0, -3), (-200, 0, -40, -60, 1)], ids=str)
def test_a_tile_that_weighs_nothing(log2_scores):
    """In its unit, the totals would overflow."""
    logits = torch.tensor(log2_scores).repeat_interleave(128) * math.log(2)
    check(extremes.with_logits(logits), scale=1.0)


@pytest.mark.parametrize(
    "factors",
    [(1, 0, 1), (0, 1, -1), (2.0**-70, 2.0**60, 2.0**-70), (2.0**-90, 0, 2.0**-95)],
    ids=str,
)
def test_value_scales_that_differ_between_tiles(factors):
    q, k, v = operands(tensors(256, 384, family="mean"), ("tensor", "tensor", "block"))
    v.scale.mul_(torch.tensor(factors))
    check((q, k, v))


@pytest.mark.parametrize(
    "scalings", [("mx-head", "token", "tensor"), ("tensor", "mx-head", "mx-length")], ids=str
)
def test_one_operand_of_a_product_has_mx_scales(scalings):
    """The other gets block scales of 1."""
    qkv = operands(tensors(256, 300, 192, value_size=128, family="outliers"), scalings)
    expected = reference.attention(*map(harness.dequantized, qkv))
    harness.assert_output_close(harness.attention(*qkv), expected)
