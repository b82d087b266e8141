"""The fused node, as a format and as an op of ONNX Runtime."""

import os
import subprocess
import sys
from pathlib import Path

import models
import numpy as np
import onnx
import onnxruntime
import pytest
from models import Builder, integers
from onnx.helper import make_attribute, make_tensor_value_info

import fp8attn.onnx
from fp8attn.onnx._rewrite import VERSION
from harness import GATE, ON_GPU

HERE = Path(__file__).parent


def test_a_stored_node_of_this_version_keeps_its_meaning(tmp_path):
    """If this fails, users' fused models break too: raise the version, and store a new node."""
    b = Builder()
    q, k, v = b.operands((2, 40, 2, 64), quantize=False)
    keep = b.input("keep", np.arange(40).reshape(1, 1, 1, 40) != 5)
    bias = b.input("bias", (1, 2, 1, 40))
    node = b.FusedAttention(
        *(q, 2**-6, k, 2**-6, v, 2**-6, keep, bias),
        domain="fp8attn",
        function=(HERE / f"Inputs/node-v{VERSION}.mlir").read_text(),
        **{f"{x}_perm": [0, 2, 1, 3] for x in ("query", "key", "value", "output")},
    )
    b.graph.value_info.append(make_tensor_value_info(node, onnx.TensorProto.FLOAT, None))
    actual = fp8attn.onnx.load(b.save(tmp_path / "stored.onnx", node)).run(b.feeds)["out0"]

    del b.graph.node[:]
    q, k, v = (b.Transpose(b.rounded(x), perm=[0, 2, 1, 3]) for x in (q, k, v))
    keep = b.And(keep, np.tril(np.ones((40, 40), bool)))
    output = b.MatMul(b.Softmax(b.Where(keep, b.Add(b.scores(q, k), bias), -np.inf)), v)
    expected = models.evaluate(b.model(b.Transpose(output, perm=[0, 2, 1, 3])), b.feeds)["out0"]
    assert models.relative_error(actual, expected) < GATE


_ON_DEVICE = """
import sys, numpy, onnxruntime

feeds = dict(numpy.load("in.npz"))
feeds["out0"] = numpy.zeros_like(feeds["q"])
if sys.argv[1] == "True":
    import torch
    feeds = {name: torch.as_tensor(x).cuda() for name, x in feeds.items()}
options = onnxruntime.SessionOptions()
options.register_custom_ops_library("./shim.so")
session = onnxruntime.InferenceSession("out.onnx", options)
binding = session.io_binding()
for name, x in feeds.items():
    bind = binding.bind_output if name == "out0" else binding.bind_input
    address = x.ctypes.data if isinstance(x, numpy.ndarray) else x.data_ptr()
    bind(name, "cpu", 0, numpy.float32, list(x.shape), address)
session.run_with_iobinding(binding)
numpy.save("out.npy", numpy.array(feeds["out0"].tolist()))
"""


def test_the_op_of_the_cuda_provider_takes_device_memory(tmp_path):
    b = Builder()
    q, k, v = (b.Transpose(x, perm=[0, 2, 1, 3]) for x in b.operands((2, 40, 2, 64), False))
    path = b.save(tmp_path / "in.onnx", b.Transpose(b.attention(q, k, v), perm=[0, 2, 1, 3]))
    fp8attn.onnx.fuse(path, tmp_path / "out.onnx", recipe="auto")
    np.savez(tmp_path / "in.npz", **b.feeds)
    for line in (
        ["cc", "-shared", "-fPIC", HERE / "as_cuda_provider.c", "-o", "shim.so"],
        [sys.executable, "-c", _ON_DEVICE, str(ON_GPU)],
    ):
        environment = os.environ | {"LIBRARY": fp8attn.onnx.library_path()}
        subprocess.run(line, cwd=tmp_path, env=environment, check=True)
    expected = fp8attn.onnx.load(tmp_path / "out.onnx").run(b.feeds)["out0"]
    assert models.relative_error(np.load(tmp_path / "out.npy"), expected) < 1e-6


def test_a_fused_model_runs_in_plain_onnx_runtime_at_any_size(tmp_path):
    b, output = models.layers(1)
    path, fused = b.save(tmp_path / "in.onnx", output), tmp_path / "out.onnx"
    fp8attn.onnx.fuse(path, fused)
    session = onnxruntime.InferenceSession(fused, fp8attn.onnx.session_options())
    for shape in [(2, 9, 128), (1, 150, 128)]:
        feeds = {"x": b.random.standard_normal(shape).astype("f4")}
        expected = models.evaluate(path, feeds)["out0"]
        assert models.relative_error(session.run(None, feeds)[0], expected) < GATE


def test_the_node_absorbs_transposes(tmp_path):
    b = Builder()
    length = 8192 if ON_GPU else 40
    q, k, v = (b.Transpose(x, perm=[1, 2, 0, 3]) for x in b.operands((length, 2, 3, 64)))
    output = b.Transpose(
        b.attention(b.Slice(q, *map(integers, (0, 9, 2))), k, v), perm=[2, 0, 1, 3]
    )
    path, fused = b.save(tmp_path / "in.onnx", output), tmp_path / "out.onnx"
    fp8attn.onnx.fuse(path, fused)
    assert "Transpose" not in models.op_types(fused)
    actual = fp8attn.onnx.load(fused).run(b.feeds)["out0"]
    assert models.relative_error(actual, models.evaluate(path, b.feeds)["out0"]) < GATE


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            lambda model, node: setattr(model.opset_import[-1], "version", 2),
            "fuse the original model again",
        ),
        (lambda model, node: node.input.pop(), "function has 6 arguments"),
        (lambda model, node: node.input.reverse(), "query must have rank 4 and type f32"),
        (lambda model, node: setattr(node.attribute[0], "s", b"nonsense"), "function:1:1: error"),
        (lambda model, node: node.attribute.pop(), "function"),
        (
            lambda model, node: node.attribute.append(make_attribute("key_perm", [0, 1, 2, 4])),
            "key_perm must be a permutation of 4 axes",
        ),
    ],
)
def test_a_changed_node_is_refused(tmp_path, change, message):
    b, path = Builder(), tmp_path / "out.onnx"
    fp8attn.onnx.fuse(b.save(tmp_path / "in.onnx", b.attention(*b.operands())), path)
    model = onnx.load(path)
    change(model, next(node for node in model.graph.node if node.domain == "fp8attn"))
    onnx.save(model, path)
    with pytest.raises(fp8attn.Error, match=message):
        fp8attn.onnx.load(path).run(b.feeds)
