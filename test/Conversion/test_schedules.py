"""ptxas must assemble every schedule without a spill, and without giving up any of its overlap."""

import re
import subprocess
from pathlib import Path

import pytest

COMPILER = Path(__file__).parents[2] / "build/bin/fp8attn-compile"


def tensor(*sizes_and_element):
    return f"tensor<{'x'.join(map(str, ('?', *sizes_and_element)))}>"


def fp8_attention(head_size, value_size, band):
    q, k = (tensor(heads, "?", head_size, "f8E4M3FN") for heads in (8, 2))
    v, out = tensor(2, "?", value_size, 128, "f8E4M3FN"), tensor(8, "?", value_size, "bf16")
    return f"""func.func @f(%q: {q}, %k: {k}, %v: {v}, %s: tensor<3xf32>) -> {out} {{
      %sq = tensor.extract_slice %s[0] [1] [1] : tensor<3xf32> to tensor<f32>
      %sk = tensor.extract_slice %s[1] [1] [1] : tensor<3xf32> to tensor<f32>
      %sv = tensor.extract_slice %s[2] [1] [1] : tensor<3xf32> to tensor<f32>
      %out = attn.fused query(%q, %sq blocks [*, *, *, *] : {q}, tensor<f32>)
          key(%k, %sk blocks [*, *, *, *] : {k}, tensor<f32>)
          value(%v, %sv blocks [*, *, *, *] : {v}, tensor<f32>) {band} -> {out}
      return %out : {out}
    }}"""


def auto_attention(head_size, value_size, band):
    q, k = (tensor(heads, "?", head_size, "bf16") for heads in (8, 2))
    v, out = (tensor(heads, "?", value_size, "bf16") for heads in (2, 8))
    return f"""func.func @f(%q: {q}, %k: {k}, %v: {v}) -> {out} {{
      %out = attn.sdpa query(%q : {q}) key(%k : {k}) value(%v : {v}) {band} recipe<auto> -> {out}
      return %out : {out}
    }}"""


def rotated_attention(head_size, value_size, band):
    q, k = (tensor(heads, "?", head_size, "bf16") for heads in (8, 2))
    rotations = f"%qr = attn.rotate %q : {q} -> {q}\n%kr = attn.rotate %k : {k} -> {k}\n"
    source = auto_attention(head_size, value_size, band).replace("%out =", rotations + "%out =")
    return source.replace("query(%q", "query(%qr").replace("key(%k", "key(%kr")


def compile_source(source, *options):
    command = [COMPILER, "-", *options]
    return subprocess.run(command, input=source, capture_output=True, text=True, check=False)


def check_assembly(source, directory):
    result = compile_source(source, "--emit=cubin", "--verbose", "-o", directory / "cubin")
    report = result.stdout + result.stderr
    spills = re.findall(r"kernel '\w+' spills \d+ bytes", report)
    assert not spills, f"registers are spilled: {spills}"
    losses = re.findall(r"C75\d\d.*", report)
    assert not losses, f"the schedule is lost: {losses}"
    assert result.returncode == 0, report
    assert " 0 bytes spill stores" in report


@pytest.mark.parametrize("band", ["", "band<causal bottom_right>"], ids=["full", "causal"])
@pytest.mark.parametrize(
    ("head_size", "value_size"), [(64, 64), (128, 128), (192, 128), (256, 256)]
)
@pytest.mark.parametrize("attention", [fp8_attention, auto_attention])
def test_schedule_assembles_cleanly(attention, head_size, value_size, band, tmp_path):
    check_assembly(attention(head_size, value_size, band), tmp_path)


@pytest.mark.parametrize("head_size", [64, 128, 256])
def test_rotations_assemble_cleanly(head_size, tmp_path):
    check_assembly(rotated_attention(head_size, head_size, ""), tmp_path)


@pytest.mark.parametrize("head_size", [128, 256])
def test_mxfp8_and_its_fallback_assemble_cleanly(head_size, tmp_path):
    source = auto_attention(head_size, head_size, "band<causal top_left>")
    check_assembly(source.replace("recipe<auto>", "recipe<mxfp8>"), tmp_path)


@pytest.mark.parametrize(
    ("pattern", "replacement", "complaint"),
    [
        (r"(setmaxregister +increase) \d+", r"\1 128", "registers are spilled"),
        (r"nvvm\.wgmma\.fence\.aligned", "", "the schedule is lost"),
    ],
    ids=["too few registers", "no register fence"],
)
def test_a_damaged_schedule_is_noticed(pattern, replacement, complaint, tmp_path):
    lowered = compile_source(fp8_attention(128, 128, ""), "--emit=nvvm", "-o", "-").stdout
    check_assembly(lowered, tmp_path)
    damaged, count = re.subn(pattern, replacement, lowered)
    assert count
    with pytest.raises(AssertionError, match=complaint):
        check_assembly(damaged, tmp_path)
