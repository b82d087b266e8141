"""The commands that pip installs for the C++ tools."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize(
    ("name", "option", "expected"),
    [
        ("opt", "--attn-fuse", "attn.fused"),
        ("compile", "--emit=ptx", "wgmma"),
        ("run", "--check", "relative L2 error"),
    ],
)
def test_a_command_becomes_its_tool(name, option, expected):
    script = f"from fp8attn._tools import run_{name}; run_{name}()"
    command = [sys.executable, "-c", script, ROOT / "examples/tensorrt_sdpa.mlir", option]
    environment = os.environ | {"PYTHONPATH": str(ROOT / "python")}
    assert expected in subprocess.check_output(command, env=environment, text=True)


def run_python(script):
    environment = os.environ | {"PYTHONPATH": str(ROOT / "python")}
    subprocess.run([sys.executable, "-c", script], env=environment, check=True)


def test_the_commands_do_without_torch():
    modules = "fp8attn.__main__, fp8attn._commands, fp8attn._tools, fp8attn.onnx"
    run_python(f"import sys, {modules}; assert 'torch' not in sys.modules")


def test_the_first_use_may_be_inside_a_compiled_function():
    run_python(
        "import fp8attn, torch; q = torch.ones(1, 8, 1, 64, device='meta').half(); "
        "f = torch.compile(lambda x: fp8attn.attention(x, x, x), backend='eager', fullgraph=True); "
        "assert f(q).shape == q.shape"
    )
