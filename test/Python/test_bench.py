"""The benchmark's command line and arithmetic. Nothing here asserts a speed."""

import json
from dataclasses import replace

import pytest
import torch

import harness
import reference
from fp8attn.__main__ import main
from fp8attn.bench import accuracy, features, grid, inputs, measure, models


def test_flops():
    assert measure.Case("normal", 128, 4096, False).flops == 4 * 4 * 16 * 4096**2 * 128
    assert measure.Case("normal", 64, 1024, True).flops == 2 * 16 * 32 * 1024**2 * 64


@pytest.mark.parametrize("causal", [False, True])
def test_the_checked_rows_are_attention(causal):
    qkv = inputs.generate("sharp", (2, 300, 2, 64), (2, 300, 2, 64), "cpu")
    expected = reference.attention(*(x.transpose(1, 2) for x in qkv), causal=causal).out
    torch.testing.assert_close(measure.exact_rows(qkv, causal), expected[-1, -1, -256:])


def test_speedups_use_the_fastest_peer_and_say_what_was_recorded():
    def row(length, kernel, cudnn, fa3):
        results = {
            "kernel": grid.Result(1, kernel, 0.05),
            "cudnn": grid.Result(1, cudnn, 0.05),
            "fa3": grid.Result(1, fa3, None, "recorded"),
        }
        return grid.Row(measure.Case("normal", 128, length, False), results)

    (summary,) = grid.speedups([row(1024, 800, 100, 50), row(4096, 800, 300, 400)])
    assert summary["geometric_mean"] == pytest.approx(4)
    assert summary["lowest"] == 2
    assert summary["against"] == ["cudnn", "fa3 (recorded)"]


def test_a_bad_json_path_fails_before_any_work(tmp_path, capsys):
    assert main(["bench", "--json", str(tmp_path / "absent" / "out.json")]) == 1
    assert "--json must name a file" in capsys.readouterr().err


def test_without_a_gpu_an_earlier_report_is_kept(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    report = tmp_path / "out.json"
    report.write_text("earlier")
    assert main(["bench", "--json", str(report)]) == 1
    assert "needs an NVIDIA GPU" in capsys.readouterr().err
    assert report.read_text() == "earlier"


@pytest.mark.gpu
def test_one_point_of_the_grid(tmp_path):
    subset = "--sections grid --families normal --head-sizes 128 --lengths 1024 --masks causal"
    report = tmp_path / "out.json"
    assert main(["bench", *subset.split(), "--contestants", "kernel", "--json", str(report)]) == 0
    (row,) = json.loads(report.read_text())["sections"]["grid"]["rows"]
    assert 0 < row["results"]["kernel"]["error"] <= harness.UNQUANTIZED_GATE


def test_features_count_their_tiles_and_match_the_dense_work():
    shape = 2, 384, 1, 64
    pairs = features.comparisons(
        inputs.generate("normal", shape, shape, harness.DEVICE), (639, 129)
    )
    tiles = {name: (pair.feature.tiles, pair.baseline.tiles) for name, pair in pairs.items()}
    assert tiles["mxfp8, BF16 in"] == (18, 18)
    assert tiles["dense causal mask"] == (12, 12)
    assert tiles["ragged"] == (25 + 4, 6 * 4)
    for pair in pairs.values():
        assert pair.feature.call().isfinite().all()
        assert pair.baseline.call().isfinite().all()


def test_the_printed_errors():
    assert 0 < accuracy.kernel_error("normal", 64, [256, 300], harness.DEVICE) <= harness.GATE
    errors = accuracy.recipe_errors(accuracy.OFFSET_KEYS, 64, 1, harness.DEVICE)
    assert 0 < errors["auto"] <= errors["tensor"] / 2


@pytest.mark.parametrize("name", ["gpt-oss, window", "Gemma 2, 1,024", "Ragged, 1 to 8,000"])
def test_a_model_is_checked_against_its_own_attention(name):
    model = models.MODELS[name]
    lengths = (1, 140) if len(set(model.lengths)) > 1 else (140,)
    model = replace(model, lengths=lengths, heads=2, key_heads=1, softcap=model.softcap and 2)
    errors = models.Contest(model, torch.float16, harness.DEVICE).errors()
    assert 0 < errors["error"] <= harness.UNQUANTIZED_GATE
    assert errors["cosine"] > 0.99


def test_charts_of_an_earlier_report(tmp_path, capsys):
    case = {"family": "normal", "head_size": 64, "length": 1024, "causal": True}
    sections = {
        "grid": {"rows": [{"case": case, "results": {"kernel": {"tflops": 5}}}]},
        "models": {"rows": {"Flux": {"milliseconds": {"bf16-in": 1, "sdpa": 2}}}},
    }
    report = tmp_path / "report.json"
    report.write_text(json.dumps({"card": "A card", "date": "today", "sections": sections}))
    command = ["bench", "--load", str(report), "--plot", str(tmp_path)]
    assert main(command) == 0
    assert "head size 64" in (tmp_path / "grid.svg").read_text()
    assert "Flux" in (tmp_path / "models.svg").read_text()

    report.write_text("{")
    assert main(command) == 1
    assert "is no report of --json" in capsys.readouterr().err
