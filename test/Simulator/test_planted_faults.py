"""Faults planted in the compiler's own PTX must be reported, or give a wrong result."""

import json
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest
from raw_ptx import COMPLETIONS

ROOT = Path(__file__).parents[2]
TOOLS = ROOT / "build/bin"
SCHEMA = ROOT / "include/fp8attn/Runtime/Artifact.fbs"

# The kernel quantizes Q into shared memory, and ten key tiles take it round its rings.
SOURCE = """!x = tensor<1x1x?x128xf16>
func.func @f(%q: !x, %k: !x, %v: !x) -> !x {
  %out = attn.sdpa query(%q : !x) key(%k : !x) value(%v : !x) recipe<block> -> !x
  return %out : !x
}"""
LENGTHS = {"q": 128, "k": 1280, "v": 1280}
#: Rounding Q, K, V and the probabilities to FP8 costs about 6%.
RIGHT, WRONG = 0.08, 0.5


class Attention:
    """A compiled artifact whose PTX can be replaced, with its inputs and the exact result."""

    def __init__(self, directory, target):
        self.directory, self.target = directory, f"--target={target}"
        random = np.random.default_rng(0)
        q, k, v = inputs = [random.normal(size=(n, 128)).astype("f2") for n in LENGTHS.values()]
        for name, x in zip(LENGTHS, inputs, strict=True):
            np.save(directory / name, x[None, None])
        weights = np.exp(q.astype(float) @ k.T / np.sqrt(128))
        self.expected = weights @ v / weights.sum(1, keepdims=True)

        (directory / "f.mlir").write_text(SOURCE)
        self.call(
            TOOLS / "fp8attn-compile", "f.mlir", self.target, "-o", "f.bin"
        ).check_returncode()
        self.flatc("--json", "--strict-json", "--raw-binary", SCHEMA, "--", "f.bin")
        self.artifact = json.loads((directory / "f.json").read_text())
        self.ptx = self.artifact["programs"][0]["ptx"]

    def call(self, *command):
        return subprocess.run(
            command, cwd=self.directory, capture_output=True, text=True, check=False
        )

    def flatc(self, *arguments):
        self.call("flatc", "--size-prefixed", *arguments).check_returncode()

    def run(self, ptx, completion):
        """Returns the simulator's report, or else the relative error."""
        self.artifact["programs"][0]["ptx"] = ptx
        (self.directory / "f.json").write_text(json.dumps(self.artifact))
        self.flatc("--binary", SCHEMA, "f.json")
        options = [f"--input={name}={name}.npy" for name in LENGTHS]
        options += ["--output=result0=out.npy", "--simulate", f"--completion={completion}"]
        result = self.call(TOOLS / "fp8attn-run", "f.bin", self.target, *options)
        if result.returncode:
            return result.stderr, None
        difference = np.load(self.directory / "out.npy")[0, 0] - self.expected
        return "", np.linalg.norm(difference) / np.linalg.norm(self.expected)


@pytest.fixture(scope="module")
def attention(tmp_path_factory):
    return Attention(tmp_path_factory.mktemp("planted"), "sm_90a")


@pytest.fixture(scope="module")
def blackwell(tmp_path_factory):
    return Attention(tmp_path_factory.mktemp("planted"), "sm_100a")


def substitute(pattern, replacement, ptx):
    mutant, count = re.subn(pattern, replacement, ptx, flags=re.DOTALL)
    assert count, f"nothing in the PTX matches {pattern}"
    return mutant


WAIT = (
    r"mbarrier\.try_wait\S*\s+(?P<done>%\w+),\s*\[(?P<base>%?\w+)(?:\+(?P<offset>-?\d+))?\][^;]*;"
)
# Only the loader's waits are followed by the announcement of a copy.
BEFORE_COPY = r"(?:(?!mbarrier\.).)*mbarrier\.arrive\.expect_tx"
WAIT_UNTIL_FREE, WAIT_UNTIL_FULL = f"{WAIT}(?={BEFORE_COPY})", f"{WAIT}(?!{BEFORE_COPY})"
NO_WAIT = r"setp.eq.u32 \g<done>, 0, 0;"
PRODUCT = r"wgmma\.mma_async\S*\s+\{[^}]*\},\s*"


def no_wait_until_full(ptx):
    return substitute(WAIT_UNTIL_FULL, NO_WAIT, ptx)


def no_wait_until_free(ptx):
    return substitute(WAIT_UNTIL_FREE, NO_WAIT, ptx)


def no_wait_for_products(ptx):
    return substitute(r"wgmma\.wait_group[^;]*;", "", ptx)


def wait_for_one_product_too_few(ptx):
    return substitute(r"(wgmma\.wait_group\S*\s+)(\d+)", lambda m: f"{m[1]}{int(m[2]) + 1}", ptx)


def early_release(ptx):
    """Each warp frees a slot as soon as it is full. The free barrier follows the full one."""

    def release(wait):
        free = f"{wait['base']}+{int(wait['offset'] or 0) + 8}"
        return f"""{wait[0]} {{ .reg .pred first; .reg .u32 lane; mov.u32 lane, %laneid;
            setp.eq.and.u32 first, lane, 0, {wait["done"]};
            @first mbarrier.arrive.shared.b64 _, [{free}]; }}"""

    ptx = substitute(r"(@\S+\s+)?mbarrier\.arrive\.(?!expect_tx)[^;]*;", "", ptx)
    return substitute(WAIT_UNTIL_FULL, release, ptx)


def wrong_swizzle(ptx):
    """The descriptor of B says 64 bytes for 128."""
    return substitute(
        rf"({PRODUCT}(?:\{{[^}}]*\}}|%\w+),\s*)(%\w+)([^;]*;)",
        r"{ .reg .b64 wrong; xor.b64 wrong, \2, 0xC000000000000000; \1wrong\3 }",
        ptx,
    )


def wrong_key_order(ptx):
    """The two halves of each 32 probabilities change places."""
    pair = r"(%\w+,\s*%\w+)"
    return substitute(rf"({PRODUCT})\{{{pair},\s*{pair}\}}", r"\1{\3, \2}", ptx)


def no_proxy_fence(ptx):
    return substitute(r"fence\.proxy\.async[^;]*;", "", ptx)


@pytest.mark.parametrize("completion", COMPLETIONS)
def test_the_unchanged_kernel_is_right(attention, completion):
    report, error = attention.run(attention.ptx, completion)
    assert not report
    assert error < RIGHT


@pytest.mark.parametrize("completion", COMPLETIONS)
@pytest.mark.parametrize(
    ("plant", "expected"),
    [
        (no_wait_until_full, "read before its wait|overwritten while in use"),
        (no_wait_until_free, "overwritten while in use|too many arrivals"),
        (no_wait_for_products, "read before its wait|overwritten while in use"),
        (wait_for_one_product_too_few, "read before its wait|overwritten while in use"),
        (early_release, "overwritten while in use|read before its wait"),
        (no_proxy_fence, "missing proxy fence"),
    ],
)
def test_a_race_is_reported(attention, plant, expected, completion):
    report, _ = attention.run(plant(attention.ptx), completion)
    assert re.search(expected, report)


@pytest.mark.parametrize("plant", [wrong_swizzle, wrong_key_order])
def test_a_wrong_layout_gives_a_wrong_result(attention, plant):
    report, error = attention.run(plant(attention.ptx), "random")
    assert not report
    assert error > WRONG


@pytest.mark.parametrize(
    ("dropped", "expected"),
    [
        (r"tcgen05\.wait::ld", "read before its wait|overwritten while in use"),
        (r"tcgen05\.wait::st", "read before its wait|overwritten while in use"),
        (r"tcgen05\.fence::before", "that takes .*fence::before_thread_sync"),
        (r"tcgen05\.fence::after", "missing tcgen05 fence"),
        (r"fence\.proxy\.async", "missing proxy fence"),
    ],
)
def test_each_step_that_orders_tensor_memory_is_needed(blackwell, dropped, expected):
    report, _ = blackwell.run(substitute(f"{dropped}[^;]*;", "", blackwell.ptx), "early")
    assert re.search(expected, report)


def test_an_arrival_cannot_replace_a_commit(blackwell):
    ptx = substitute(r"tcgen05\.commit\S*", "mbarrier.arrive.shared.b64 _,", blackwell.ptx)
    report, _ = blackwell.run(ptx, "early")
    assert re.search("read before its wait|overwritten while in use", report)
