"""ONNX's own test cases of the Attention op, with quantizers inserted."""

import warnings

import models
import numpy as np
import onnx
import pytest
from onnx.backend.test.case import node

import fp8attn.onnx
from fp8attn.__main__ import main
from harness import GATE, ON_GPU

# Importing the module generates its cases. The public loader would generate every op's.
with warnings.catch_warnings():
    warnings.simplefilter("ignore")
    import onnx.backend.test.case.node.attention
CASES = [case for case in node._NodeTestCases if "_attention_" in case.name]
OPS = [case for case in CASES if not case.name.endswith("_expanded")]


def expected_refusal(case):
    (op,) = next(x for x in OPS if x.name == case.name.removesuffix("_expanded")).model.graph.node
    if any(op.output[3:]):
        return "also used outside the attention"
    q, _, v = case.data_sets[0][0][:3]
    heads = {a.name: a.i for a in op.attribute if q.ndim == 3}
    sizes = q.shape[-1] // heads.get("q_num_heads", 1), v.shape[-1] // heads.get("kv_num_heads", 1)
    return "a multiple of 8" if any(size % 8 for size in sizes) else None


def check(case, directory, run, tolerance):
    original, quantized, fused = (directory / f"{name}.onnx" for name in "abc")
    onnx.save(case.model, original)
    if reason := expected_refusal(case):
        (attention,) = fp8attn.onnx.explain(original, recipe="tensor").attentions
        assert reason in attention.reason
        return
    assert main(["fuse", str(original), "--quantize=tensor", "--qdq", "-o", str(quantized)]) == 0
    fp8attn.onnx.fuse(quantized, fused, require_fused=True)

    inputs, outputs = case.data_sets[0]
    feeds = dict(zip([x.name for x in case.model.graph.input], inputs, strict=True))
    actual, expected = run(fused, feeds), models.evaluate(quantized, feeds)
    for (name, rounded), unquantized in zip(expected.items(), outputs, strict=True):
        # The reference rounds each of its steps to the operands' type.
        rounding = {np.dtype(models.BF16): 0.01, np.dtype(np.float16): 0.002}.get(rounded.dtype, 0)
        assert models.relative_error(actual[name], rounded) < tolerance + rounding
        assert models.relative_error(actual[name], unquantized) < 0.06


@pytest.mark.parametrize("case", CASES if ON_GPU else OPS + CASES[1::16], ids=lambda x: x.name)
def test_the_fused_model_agrees_with_the_reference(case, tmp_path):
    check(case, tmp_path, models.evaluate, 1e-4)


@pytest.mark.parametrize("case", OPS if ON_GPU else OPS[4::20], ids=lambda x: x.name)
def test_the_kernel_agrees_with_the_reference(case, tmp_path):
    check(case, tmp_path, lambda path, feeds: fp8attn.onnx.load(path).run(feeds), GATE)
