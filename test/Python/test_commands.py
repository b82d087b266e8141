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
