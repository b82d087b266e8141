"""However an attention is spelled, it fuses and keeps its meaning."""

import models
import numpy as np
import pytest
from spellings import Spelling

import fp8attn.onnx
from harness import GATE, ON_GPU


def prepare(seed, directory):
    spelling = Spelling(seed)
    path, feeds = (
        spelling.builder.save(directory / "in.onnx", spelling.output),
        spelling.builder.feeds,
    )
    # A row without keys is NaN in a plain softmax, and zero when it is fused.
    return spelling, path, feeds, np.nan_to_num(models.evaluate(path, feeds)["out0"])


@pytest.mark.parametrize("seed", range(100))
def test_the_fused_model_means_the_same(seed, tmp_path):
    spelling, path, feeds, expected = prepare(seed, tmp_path)
    fp8attn.onnx.fuse(path, tmp_path / "out.onnx", require_fused=True)
    assert not {"Softmax", "Exp", "MatMul", "Einsum"} & {*models.op_types(tmp_path / "out.onnx")}
    actual = models.evaluate(tmp_path / "out.onnx", feeds)["out0"]
    # The graph rounds each of its steps to its type.
    tolerance = 1e-3 if expected.dtype == np.float32 else 6e-3
    assert models.relative_error(actual, expected) < tolerance, spelling.choices


@pytest.mark.parametrize("seed", range(100, 140 if ON_GPU else 106))
def test_the_kernel_computes_it(seed, tmp_path):
    spelling, path, feeds, expected = prepare(seed, tmp_path)
    actual = fp8attn.onnx.load(path, require_fused=True).run(feeds)["out0"]
    assert models.relative_error(actual, expected) < GATE, spelling.choices
