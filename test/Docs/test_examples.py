"""Runs the examples of each page in order, in a directory of its own.

``Inputs/<page>.py`` first makes the names and files that a page takes for granted. MLIR is verified
if it has a function, and saved if its first line is a comment with a file name.
"""

import os
import re
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path
from types import ModuleType

import pytest

import fp8attn
import harness

ROOT = Path(__file__).parents[2]
BLOCK = re.compile(r"^```(python|sh|mlir)\n(.*?)^```", re.MULTILINE | re.DOTALL)
PAGES = [
    x for x in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))] if BLOCK.search(x.read_text())
]
#: Commands that install, build, train or measure. test/Embed builds the examples.
NOT_RUN = re.compile(r"\./dev|\b(apt-get|pip|cmake|pytest|bench|torchrun)\b|fuzz-|examples/\w+\.py")


def for_the_simulator(code):
    """It runs on the CPU, and takes lengths that are 64 times smaller."""
    code = code.replace('"cuda"', '"cpu"').replace(".cuda()", ".cpu()")
    return re.sub(r"(?<![\w.])\d{4,}(?![\w.])", lambda n: str(int(n[0]) // 64), code)


def run_shell(script):
    tools = [ROOT / "build/bin", Path(sys.executable).parent, "/usr/lib/llvm-22/bin"]
    path = os.pathsep.join([*map(str, tools), os.environ["PATH"]])
    environment = os.environ | {"PATH": path, "PYTHONPATH": str(ROOT / "python")}
    prelude = 'fp8attn() { python -m fp8attn "$@"; }\n'
    subprocess.run(["bash", "-eo", "pipefail", "-c", prelude + script], env=environment, check=True)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_examples(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("build", "examples", "include", "test"):
        (tmp_path / name).symlink_to(ROOT / name)
    monkeypatch.syspath_prepend(ROOT / "test/Onnx")
    # Dynamo looks up the module of what it traces.
    module = ModuleType("example")
    monkeypatch.setitem(sys.modules, module.__name__, module)
    given = ROOT / f"test/Docs/Inputs/{page.stem}.py"
    with ExitStack() as cleanup:
        names = vars(module)
        names |= {"cleanup": cleanup, "fp8attn": fp8attn, "shell": run_shell}
        if given.exists():
            exec(compile(given.read_text(), given, "exec"), names)
        for block in BLOCK.finditer(text := page.read_text()):
            language, code = block.groups()
            if language == "python":
                lines_before = "\n" * text.count("\n", 0, block.start(2))
                code = code if harness.ON_GPU else for_the_simulator(code)
                exec(compile(lines_before + code, page, "exec"), names)
            elif language == "sh":
                commands = code.replace("\\\n", "").splitlines()
                run_shell("\n".join(x for x in commands if not NOT_RUN.search(x)))
            elif "func.func" in code:
                name = re.match(r"// (\S+\.mlir)\n", code)
                Path(file := name[1] if name else "example.mlir").write_text(code)
                run_shell(f"fp8attn-opt {file} -o /dev/null")
