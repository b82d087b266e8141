"""Schedules for WGMMA also run on sm_100a. Here it is the forward schedule of sm_90a."""

import functools
import subprocess
from pathlib import Path

import pytest

import harness
from fp8attn import _library
from harness import MXFP8, check, check_recipe, operands, tensors

OPT = Path(__file__).parents[2] / "build/bin/fp8attn-opt"
SCHEDULE = "--attn-insert-quantizers --attn-fuse --cse --attn-to-tile=promote={} --cse"
LOWER = (
    "--tile-use-tensor-memory --tile-distribute --tile-allocate --tile-to-nvvm "
    "--reconcile-unrealized-casts"
)

pytestmark = pytest.mark.skipif(harness.ON_GPU, reason="chooses the simulator's target")


@functools.cache
def run_passes(source, passes):
    command = [OPT, *passes.split()]
    return subprocess.run(
        command, input=source, stdout=subprocess.PIPE, text=True, check=True
    ).stdout


@pytest.fixture(params=["early", "late", "random"])
def moved(request, monkeypatch):
    """Compiles the calls that follow with the schedule of sm_90a, for the simulated sm_100a."""

    def move(promote=True):
        compile_artifact = _library.compile_artifact

        def compile_moved(source, device, options):
            schedule = run_passes(source, SCHEDULE.format(int(promote)))
            assert "tile.tensor_mma" not in schedule
            lowered = run_passes(schedule.replace("sm_90a", "sm_100a"), LOWER)
            return compile_artifact(lowered, device, b"")

        monkeypatch.setattr(_library, "compile_artifact", compile_moved)
        monkeypatch.setenv("FP8ATTN_SIMULATE", "sm_100a")
        monkeypatch.setenv("FP8ATTN_SIMULATE_COMPLETION", request.param)
        # The options keep these programs apart from the usual ones in Python's caches.
        monkeypatch.setenv("FP8ATTN_PIPELINE_OPTIONS", f"moved promote={promote}")

    return move


@pytest.mark.parametrize("head_size", [64, 128, 256])
def test_overlapped_and_sequential_schedules(moved, head_size):
    moved()
    check_recipe(tensors(200, 400, head_size, heads=3), "head", causal="bottom_right")


def test_products_that_start_from_registers(moved):
    moved(promote=False)
    check(operands(tensors(130, 300, 72)))


def test_products_over_single_blocks(moved):
    moved()
    check(operands(tensors(130, 200), MXFP8))
