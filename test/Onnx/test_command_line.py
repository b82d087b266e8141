"""``fp8attn explain``, ``fuse`` and ``run`` on ONNX files."""

import json
import os
import subprocess
import sys
import tracemalloc
import zipfile
from pathlib import Path

import models
import numpy as np
import onnx
import pytest
from models import Builder

import fp8attn.onnx
from fp8attn.__main__ import main
from harness import GATE, UNQUANTIZED_GATE


@pytest.fixture(autouse=True)
def directory(tmp_path, monkeypatch):
    (tmp_path / "mes modèles").mkdir()
    monkeypatch.chdir(tmp_path / "mes modèles")


@pytest.fixture
def command(capsys):
    """Returns the report. With `error`, the command must fail in one line and change no file."""

    def run(line, error=None):
        def contents():
            return {path: path.read_bytes() for path in Path().iterdir() if path.is_file()}

        before = contents()
        status, (out, err) = main(line.split()), capsys.readouterr()
        assert status == bool(error), err
        if error:
            assert error in err
            assert err.count("\n") == 1
            assert contents() == before
        return json.loads(out)["attentions"] if out and "--json" in line else out

    return run


def write(quantize=True, opset=21, name="m.onnx"):
    b = Builder(opset)
    b.save(name, b.attention(*b.operands(quantize=quantize)))
    np.savez("in.npz", **b.feeds)
    return b.feeds


def error_of(output, feeds, model="m.onnx"):
    return models.relative_error(np.load(output)["out0"], models.evaluate(model, feeds)["out0"])


def test_explain(command):
    write()
    (row,) = command("explain m.onnx --json")
    assert (row["fused"], row["reason"], row["mask"]) == (True, None, "none")
    assert row["nodes"] == ["MatMul 'MatMul7'", "Softmax 'Softmax9'", "MatMul 'MatMul10'"]
    assert row["recipe"] == dict.fromkeys(("query", "key", "value"), "E4M3 per tensor")
    assert "attention" in row["kernel"]
    assert "not rounded in the graph" in row["probabilities"]
    assert command("explain m.onnx").endswith("\n1 of 1 attentions fused\n")


def test_fuse_then_run(command):
    feeds = write()
    command("fuse m.onnx -o fusé.onnx --require-fused")
    assert ("fp8attn", 1) in [(x.domain, x.version) for x in onnx.load("fusé.onnx").opset_import]
    command("run fusé.onnx --inputs in.npz --output a.npz --require-fused")
    command("run m.onnx --inputs in.npz --output b.npz")
    assert 0 < error_of("a.npz", feeds) == error_of("b.npz", feeds) < GATE
    command("run fusé.onnx --inputs in.npz --check", error="needs the original model")


def test_check_reports_the_error_and_the_saturation(command):
    feeds = write()
    feeds["v"] *= 4
    np.savez("in.npz", **feeds)
    (row,) = command("run m.onnx --inputs in.npz --output out.npz --check --json")
    assert row["error"] == pytest.approx(error_of("out.npz", feeds), rel=1e-3)
    assert row["saturated"] == {"query": 0, "key": 0, "value": np.mean(abs(feeds["v"]) > 7)}


def test_check_stops_before_a_quantizer_of_the_output(command):
    b = Builder(dtype=np.float16)
    b.save("m.onnx", b.trt_rounded(b.attention(*b.operands()), 2**-20))
    np.savez("in.npz", **b.feeds)
    assert 0.002 < command("run m.onnx --inputs in.npz --check --json")[0]["error"] < GATE


def test_nothing_is_rounded_unless_that_is_asked_for(command):
    feeds = write(quantize=False)
    (row,) = command("run m.onnx --inputs in.npz --output out.npz --json")
    assert (row["fused"], row["blocker"]) == (False, "input 'q'")
    assert error_of("out.npz", feeds) < 1e-5
    for line in (
        "explain m.onnx",
        "fuse m.onnx -o out.npz",
        "run m.onnx --inputs in.npz -o out.npz",
    ):
        command(f"{line} --require-fused", error="at input 'q', the query is not quantized to FP8")


def test_a_model_without_attention_is_not_fused(command):
    b = Builder()
    b.save("m.onnx", b.Softmax(b.MatMul(b.input("x", (4, 8)), np.ones((8, 3), "f4"))))
    assert command("explain m.onnx --json") == []
    command("explain m.onnx --require-fused", error="no attention was found")


@pytest.mark.parametrize(("recipe", "opset"), [("auto", 11), ("mxfp8", 17)])
def test_dynamic_quantizers(command, recipe, opset):
    feeds = write(quantize=False, opset=opset)
    command(f"run m.onnx --quantize {recipe} --inputs in.npz -o out.npz --require-fused")
    assert 0.02 < error_of("out.npz", feeds) < UNQUANTIZED_GATE


@pytest.mark.parametrize(
    ("options", "scaling"),
    [
        ("tensor", "E4M3 per tensor, dynamic"),
        ("head", "E4M3 per head, dynamic"),
        ("mxfp8", "E4M3 per block [1, 1, 1, 32], E8M0, dynamic"),
        ("tensor --calibrate in.npz", "E4M3 per tensor"),
        ("head --calibrate in.npz", "E4M3 per head"),
    ],
)
def test_standard_quantizers(command, options, scaling):
    feeds = write(quantize=False, opset=17)
    command(f"fuse m.onnx -o qdq.onnx --qdq --quantize {options}")
    assert {node.domain for node in onnx.load("qdq.onnx").graph.node} == {""}
    assert command("fuse qdq.onnx -o out.onnx --json")[0]["recipe"]["query"] == scaling
    exact, rounded, fused = (
        models.evaluate(f"{x}.onnx", feeds)["out0"] for x in ("m", "qdq", "out")
    )
    assert 0.02 < models.relative_error(rounded, exact) < 0.06
    assert models.relative_error(fused, rounded) < 1e-4


def test_calibration_covers_every_sample(command):
    feeds = write(quantize=False)
    np.savez("large.npz", **feeds | {"v": feeds["v"] * 3})
    line = "run m.onnx --inputs large.npz --check --json --quantize tensor --calibrate in.npz"
    assert command(line)[0]["saturated"]["value"] > 0.1
    assert command(f"{line} large.npz")[0]["saturated"]["value"] < 1e-3
    command("fuse m.onnx -o x --quantize block --calibrate in.npz", error="not 'block'")
    command("fuse m.onnx -o x --calibrate in.npz", error="--calibrate needs --quantize")
    command("fuse m.onnx -o x --qdq", error="--qdq needs --quantize")


def test_external_data(command):
    b, output = models.layers(1)
    b.save("m.onnx", output, save_as_external_data=True, location="poids à part")
    np.savez("in.npz", **b.feeds)
    command("fuse m.onnx -o poids")
    Path("ailleurs").mkdir()
    command("fuse m.onnx -o ailleurs/out.onnx")
    expected = models.evaluate("m.onnx", b.feeds)["out0"]
    with pytest.raises(fp8attn.Error, match="it is an input"):
        fp8attn.onnx.fuse("m.onnx", "poids à part")

    Path("poids à part").unlink()
    command("explain m.onnx --require-fused")
    command("fuse m.onnx -o poids", error="cannot read the data of")
    command("run ailleurs/out.onnx --inputs in.npz -o out.npz")
    assert models.relative_error(np.load("out.npz")["out0"], expected) < GATE


def test_explain_leaves_embedded_weights_on_disk():
    b, output = models.layers(1, width=512)
    size = b.save(Path("m.onnx"), output).stat().st_size
    fp8attn.onnx.explain("m.onnx")
    tracemalloc.start()
    assert fp8attn.onnx.explain("m.onnx").attentions[0].fused
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < size / 4


def test_eighty_layers(command):
    b, output = models.layers(80, width=32)
    b.save("m.onnx", output)
    rows = command("explain m.onnx --json")
    assert [(row["fused"], row["mask"]) for row in rows] == [(True, "causal top_left")] * 80


def test_names_stay_text(command):
    name = 'é") } \\22 %0 \x1b[2J\n../{x}'
    b = Builder()
    q, k, v = (
        b.rounded(b.input(x, (1, 2, 40, 64), {2: name})) for x in (name, "file", "fp8attn/x")
    )
    b.save("m.onnx", b.MatMul(b.Softmax(b.scores(q, k), name=name), v))
    with open("in.npz", "wb") as file, zipfile.ZipFile(file, "w") as archive:
        for key, array in b.feeds.items():
            with archive.open(f"{key}.npy", "w") as entry:
                np.save(entry, array)
    assert f"Softmax '{name}'" in command("explain m.onnx --json")[0]["nodes"]
    assert "\x1b" not in command("run m.onnx --inputs in.npz -o out.npz --require-fused")
    assert error_of("out.npz", b.feeds) < GATE


@pytest.mark.parametrize(
    "line", ["explain bad", "fuse bad -o old", "run bad --inputs in.npz -o old"]
)
def test_a_truncated_or_foreign_file(command, line):
    write()
    model = Path("m.onnx").read_bytes()
    Path("old").write_text("an earlier output")
    command(line, error="No such file")
    for data in [
        b"",
        b"hello\n",
        Path("in.npz").read_bytes(),
        model[:-3],
        model[: len(model) // 2],
    ]:
        Path("bad").write_bytes(data)
        command(line, error="bad is not an ONNX model, or is truncated")


def test_bad_arguments(command):
    write()
    os.mkfifo("pipe")
    command("explain pipe", error="pipe is not a regular file")
    command("explain m.onnx --target sm_80", error="unknown target 'sm_80'; the targets are sm_90a")
    np.savez_compressed("in.npz", q=np.arange(999))
    archive = Path("in.npz").read_bytes()
    Path("in.npz").write_bytes(archive[:60] + bytes(40) + archive[100:])
    command("run m.onnx --inputs in.npz", error="in.npz is not an .npz file of numbers")


def test_a_damaged_model_never_gives_a_traceback(capsys):
    b, output = models.layers(1, width=16)
    model = np.frombuffer(b.model(output).SerializeToString(), np.uint8)
    for _ in range(80):
        damaged = model.copy()
        damaged[b.random.integers(model.size, size=2)] = b.random.integers(256, size=2)
        damaged.tofile("m.onnx")
        status = main(["fuse", "m.onnx", "-o", "out.onnx"])
        assert capsys.readouterr().err.count("\n") == status


def test_an_input_is_never_overwritten(command):
    write()
    os.link("m.onnx", "link.onnx")
    command("fuse m.onnx -o link.onnx", error="it is an input")
    command("fuse m.onnx -o in.npz --quantize tensor --calibrate in.npz", error="it is an input")
    command("run m.onnx --inputs in.npz -o ./in.npz", error="it is an input")
    command("run m.onnx --inputs in.npz -o m.onnx", error="it is an input")
    command("fuse m.onnx -o .", error="not a regular file")
    command("fuse m.onnx -o nowhere/out.onnx", error="its directory does not exist")


@pytest.mark.parametrize(
    ("value", "error"),
    [
        (None, "the inputs lack ['v']"),
        (np.zeros((1, 2, 41, 64)), "input 'v' must be [1, 2, 40, 64], but is [1, 2, 41, 64]"),
        (np.full((1, 2, 40, 64), 1e300), "holds 1e+300, which is no f32"),
        (np.full((1, 2, 40, 64), "x"), "must hold numbers"),
        (np.full((1, 2, 40, 64), None), "is not an .npz file of numbers"),
    ],
)
def test_bad_inputs(command, value, error):
    feeds = write(quantize=False) | {"v": value}
    np.savez("in.npz", **{name: x for name, x in feeds.items() if x is not None})
    command("run m.onnx --inputs in.npz -o out.npz", error=error)


def test_the_command_needs_no_torch():
    write()
    script = "import sys, fp8attn.__main__ as m; sys.exit(m.main() or 'torch' in sys.modules)"
    line = [sys.executable, "-c", script, "run", "m.onnx", "--inputs", "in.npz", "--json"]
    environment = os.environ | {"PYTHONPATH": str(Path(fp8attn.__file__).parents[1])}
    assert json.loads(subprocess.check_output(line, env=environment))["attentions"][0]["fused"]
