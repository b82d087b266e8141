"""Exported programs and .pt2 files, against the models' own results."""

import functools
import json
import math
import subprocess
import sys
import zipfile

import numpy as np
import pytest
import quantizer_ops
import torch
import torch_graphs as graphs
from torch_graphs import DEVICE, Uncompiled, error, export, operands, ops, quantized

import fp8attn
from fp8attn.__main__ import main

FUSED = "fp8attn.captured.default"
#: The kernel rounds the probabilities, which most of these graphs do not.
TOLERANCE = 0.05

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")


@pytest.fixture(autouse=True)
def _scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def save(function, length=40, name="model", is_dynamic=False):
    """Writes NAME.pt2 and in.npz, and returns the inputs."""
    inputs = operands(length, device="cpu")
    torch.export.save(export(function, inputs, is_dynamic), f"{name}.pt2")
    save_inputs(inputs)
    return inputs


def save_inputs(inputs, name="in.npz"):
    np.savez(name, **{name: x.float().numpy() for name, x in zip("qkv", inputs, strict=True)})


@pytest.fixture
def command(capsys):
    def run(line):
        assert main([*line.split(), "--json"]) == 0, capsys.readouterr().err
        return json.loads(capsys.readouterr().out)["attentions"]

    return run


@pytest.fixture
def failure(capsys):
    def run(line):
        assert main(line.split()) == 1
        (message,) = [x for x in capsys.readouterr().err.splitlines() if "simulator" not in x]
        return message

    return run


def run_python(code):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=False)


@pytest.mark.parametrize("function", graphs.spellings(1))
def test_each_spelling_fuses_for_any_length(function, command):
    program = export(function, operands(), is_dynamic=True)
    torch.export.save(program, "model.pt2")
    fused, found = fp8attn.fx.fuse(program)
    assert error(fused.module()(*operands(23)), function(*operands(23))) < TOLERANCE
    assert set(ops(fused.graph_module)) == {FUSED}
    assert FUSED not in ops(program.graph_module)
    assert {x.mask for x in found.attentions} == {graphs.FUSIBLE[function]}
    assert [x["mask"] for x in command("explain model.pt2")] == [x.mask for x in found.attentions]


def test_the_exponential_of_a_log_softmax():
    def attend(q, k, v):
        return (q @ k.mT).log_softmax(-1).exp() @ v

    found = fp8attn.explain(export(attend, operands()), recipe="auto")
    assert found.summary == "1 of 1 attentions fused"


@pytest.mark.parametrize("function", quantizer_ops.MODELS)
def test_other_packages_quantizers(function):
    inputs = operands(64)
    actual = torch.compile(function, backend=Uncompiled())(*inputs)
    assert error(actual, function(*inputs)) < TOLERANCE


def test_files_open_without_the_packages_that_wrote_them(command):
    models = {x.__name__: x for x in quantizer_ops.MODELS}
    for name, function in {
        **models,
        "int8": functools.partial(quantizer_ops.modelopt, exponent_bits=0),
    }.items():
        inputs = save(function, 64, name)
    child = run_python(
        "import sys; sys.modules.update(modelopt=None, transformer_engine=None, torchao=None)\n"
        "from fp8attn.__main__ import main\n"
        f"for x in {[*models, 'int8']}:\n"
        "    assert main(['explain', x + '.pt2']) == 0 and 'torch' not in sys.modules\n"
        f"for x in {[*models, 'int8']}:\n"
        "    main(['run', x + '.pt2', '--inputs=in.npz', f'--output={x}.npz', '--check'])"
    )
    assert child.returncode == 0, child.stderr
    errors = [float(x.split()[3].strip("%;")) for x in child.stdout.splitlines() if " error " in x]
    assert len(errors) == len(models)
    assert max(errors) < 100 * TOLERANCE
    for name, function in models.items():
        (row,) = command(f"explain {name}.pt2")
        assert row["recipe"]["query"] == quantizer_ops.MODELS[function]
        assert error(np.load(f"{name}.npz")["output"], function(*inputs)) < TOLERANCE
    assert "not E4M3: install nvidia-modelopt" in child.stderr.splitlines()[-1]


def test_a_fused_file_runs_in_torch_and_from_the_command(command, failure):
    save(graphs.decomposed, is_dynamic=True)
    assert command("fuse model.pt2 -o fused.pt2 --require-fused")[0]["fused"]
    save_inputs(inputs := operands(23, device="cpu"))
    assert command("run fused.pt2 --inputs in.npz -o out.npz --require-fused")[0]["fused"]
    assert error(np.load("out.npz")["output"], graphs.decomposed(*inputs)) < TOLERANCE
    actual = torch.export.load("fused.pt2").module()(*inputs)
    assert error(actual, graphs.decomposed(*inputs)) < TOLERANCE
    assert "already fused" in failure("run fused.pt2 --inputs in.npz --check")


def test_without_quantizers_nothing_is_rounded(command, failure, tmp_path):
    inputs = [x.to(DEVICE) for x in save(graphs.unquantized)]
    assert not command("run model.pt2 --inputs in.npz -o out.npz")[0]["fused"]
    assert error(np.load("out.npz")["output"], graphs.unquantized(*inputs)) == 0
    assert "the query is not quantized" in failure("fuse model.pt2 -o fused.pt2 --require-fused")
    assert not (tmp_path / "fused.pt2").exists()
    command("run model.pt2 --inputs in.npz -o out.npz --quantize auto --require-fused")
    assert error(np.load("out.npz")["output"], fp8attn.scaled_dot_product_attention(*inputs)) == 0


def by_hand(q, k, v):
    return (q @ k.mT / 8).softmax(-1) @ v


@pytest.mark.parametrize(
    ("function", "options", "recipe"),
    [
        (graphs.unquantized, "--quantize head --calibrate in.npz", "E4M3 per head"),
        (by_hand, "--quantize tensor --calibrate in.npz", "E4M3 per tensor"),
        (by_hand, "--quantize head", "E4M3 per head, dynamic"),
    ],
)
def test_inserted_quantizers(function, options, recipe, command):
    inputs = save(function)
    command(f"fuse model.pt2 -o qdq.pt2 --qdq {options}")
    assert FUSED not in ops((program := torch.export.load("qdq.pt2")).graph_module)
    assert 0.01 < error(program.module()(*inputs), function(*inputs)) < 0.06
    (row,) = command("run qdq.pt2 --inputs in.npz --check")
    assert set(row["recipe"].values()) == {recipe}
    assert row["error"] < TOLERANCE
    assert max(row["saturated"].values(), default=0) < 1e-3


def test_check_reports_what_a_calibrated_scale_clips(command):
    q, k, v = save(graphs.unquantized)
    save_inputs([q, k / 2, v], "half.npz")
    (row,) = command("run model.pt2 --inputs in.npz --check --quantize tensor --calibrate half.npz")
    clipped = (k.float().abs() > k.float().abs().max() / 2).float().mean()
    assert row["saturated"]["key"] == pytest.approx(float(clipped), rel=0.1)


class Buffered(torch.nn.Module):
    def __init__(self, writes):
        super().__init__()
        self.writes, self.weight = writes, torch.nn.Parameter(torch.ones(64))
        self.keep = torch.nn.Buffer(torch.ones(64, 64, dtype=torch.bool).triu().T)

    def forward(self, q, k, v):
        if self.writes:
            self.keep[0].fill_(True)
        with torch.no_grad():
            q, k, v = quantized((q * self.weight).to(k.dtype), k, v)
            scores = (q @ k.mT / 8).masked_fill(~self.keep[:40, :40], -math.inf)
            return {"attended": scores.softmax(-1) @ v}


@pytest.mark.parametrize(("writes", "mask"), [(False, "causal top_left"), (True, "dense mask")])
def test_a_buffer_is_constant_unless_it_is_written(writes, mask, command):
    inputs = save(Buffered(writes))
    assert command("explain model.pt2")[0]["mask"] == mask
    assert command("run model.pt2 --inputs in.npz -o out.npz")[0]["mask"] == mask
    assert error(np.load("out.npz")["attended"], Buffered(writes)(*inputs)["attended"]) < TOLERANCE


def test_explain_reads_no_parameter(command):
    save(Buffered(writes=False))
    with zipfile.ZipFile("model.pt2") as whole, zipfile.ZipFile("bare.pt2", "w") as bare:
        for name in whole.namelist():
            if not name.endswith(("/weight_0", ".pt")):
                bare.writestr(name, whole.read(name))
    assert command("explain bare.pt2") == command("explain model.pt2")


def test_a_fused_program_has_no_gradient():
    fused, _ = fp8attn.fx.fuse(export(graphs.sdpa, operands()))
    out = fused.module()(*(x.requires_grad_() for x in operands()))
    with pytest.raises(fp8attn.Error, match="fused for inference has no gradient"):
        out.sum().backward()


@pytest.mark.parametrize("line", ["explain bad.pt2", "fuse bad.pt2 -o old.pt2"])
def test_damaged_files_get_one_line(line, failure, tmp_path):
    save(graphs.sdpa)
    whole, bad, old = (
        (tmp_path / "model.pt2").read_bytes(),
        tmp_path / "bad.pt2",
        tmp_path / "old.pt2",
    )
    old.write_text("earlier")
    for data in (b"", whole[: len(whole) // 2]):
        bad.write_bytes(data)
        assert "is not a .pt2 file, or is truncated" in failure(line)
    torch.save({}, bad)
    assert "holds no exported program" in failure(line)
    with zipfile.ZipFile("model.pt2") as source, zipfile.ZipFile(bad, "w") as damaged:
        for name in source.namelist():
            damaged.writestr(name, source.read(name).replace(b'"tensor_values"', b'"values"'))
    assert "bad.pt2" in failure(line)
    assert old.read_text() == "earlier"


def test_mistakes_get_one_line(failure):
    q, k, v = save(graphs.unquantized, is_dynamic=True)
    assert "it is an input" in failure("fuse model.pt2 -o model.pt2")
    assert "'tensor', 'head'" in failure("fuse model.pt2 -o out.pt2 --quantize block --qdq")
    save_inputs([q, k[:1], v])
    assert "input 'k' must be [2, 3, " in failure("run model.pt2 --inputs in.npz")
    np.savez("in.npz", q=q.float(), k=k.float(), v=v.double() * 1e300)
    assert "input 'v' holds" in failure("run model.pt2 --inputs in.npz")
    np.savez("in.npz", q=np.zeros(1))
    assert "the inputs lack ['k', 'v']" in failure("run model.pt2 --inputs in.npz")
