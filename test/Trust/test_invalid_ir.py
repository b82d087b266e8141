"""Randomly damaged IR compiles or gets a diagnostic; the compiler never crashes.

FP8ATTN_MUTATIONS raises the number of cases for a longer search.
"""

import os
import random
import re
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
SOURCES = [*sorted(ROOT.glob("examples/*.mlir")), ROOT / "test/Trust/Inputs/clauses.mlir"]
TOKEN = re.compile(r"//.*|\s+|[%!#^@]?[A-Za-z_][A-Za-z_.]*|%?\d+|.")
NUMBERS = ["0", "1", "3", "8", "33", "257", "-1", "?", "*", str(2**31), str(2**63 - 1), "9" * 30]


def kind(token):
    return "0" if token[0] in "0123456789?*" else "a" if token[0].isalpha() else token[0]


def mutate(text, rng):
    """Mostly swaps tokens for others of their kind, which often gets past the parser."""
    tokens = [token for token in TOKEN.findall(text) if not token.startswith("//")]
    words = [i for i, token in enumerate(tokens) if not token.isspace()]
    old = tokens[at := rng.choice(words)]
    alike = NUMBERS if kind(old) == "0" else [t for t in tokens if kind(t) == kind(old)]
    new = rng.choice([*[rng.choice(alike)] * 4, "", old + " " + old, rng.choice(tokens)])
    if rng.random() < 0.4:
        return "".join(new if token == old else token for token in tokens)
    return "".join([*tokens[:at], new, *tokens[at + 1 :]])


def compile_text(text):
    command = [ROOT / "build/bin/fp8attn-compile", "-", "--emit=nvvm"]
    return subprocess.run(command, input=text, capture_output=True, text=True, timeout=120)


@pytest.mark.parametrize("source", SOURCES, ids=lambda path: path.stem)
def test_damaged_ir_gets_a_diagnostic(source):
    text, rng, refused = source.read_text(), random.Random(source.name), 0
    assert compile_text(text).returncode == 0
    for _ in range(cases := int(os.environ.get("FP8ATTN_MUTATIONS", "30"))):
        result = compile_text(damaged := mutate(text, rng))
        assert result.returncode in (0, 1), f"{result.stderr}\n{damaged}"
        assert ("error: " in result.stderr) == (result.returncode == 1), damaged
        assert not re.search("error: (LLVM failed|the compiler)", result.stderr), damaged
        refused += result.returncode
    assert refused > cases / 3
