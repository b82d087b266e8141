"""PTX that another compiler generated, and whose layouts were therefore checked on hardware."""

import numpy as np
import pytest
import torch
import triton
import triton.language as tl
from raw_ptx import COMPLETIONS, SimulatorError, TensorMap
from triton_ptx import TYPES, codes, compile_for, launch, replace

M, N, K, TILE = 256, 128, 512, 128
GRID = M // TILE, N // TILE


@triton.jit
def pointer_matmul(a, b, c, depth, width: tl.constexpr, tile: tl.constexpr):
    rows = tl.program_id(0) * tile + tl.arange(0, tile)[:, None]
    columns = tl.program_id(1) * tile + tl.arange(0, tile)[None, :]
    k = tl.arange(0, tile)
    total = tl.zeros((tile, tile), tl.float32)
    for at in range(0, depth, tile):
        left = tl.load(a + rows * depth + at + k[None, :])
        total = tl.dot(left, tl.load(b + columns * depth + at + k[:, None]), total)
    tl.store(c + rows * width + columns, total)


@triton.jit
def descriptor_matmul(a, b, c, depth, tile: tl.constexpr, step: tl.constexpr, form: tl.constexpr):
    row, column = tl.program_id(0) * tile, tl.program_id(1) * tile
    total = tl.zeros((tile, tile), tl.float32)
    for at in range(0, depth, step):
        if form == "transposed":
            left, right = a.load([at, row]).T, b.load([at, column])
        else:
            left, right = a.load([row, at]), b.load([column, at]).T
        if form == "registers":
            left = (left.to(tl.float32) * 2).to(left.dtype)
        total = tl.dot(left, right, total)
    c.store([row, column], total)


@pytest.mark.parametrize(("chip", "least", "most"), [(90, 1e-5, 2e-3), (100, 1e-9, 1e-6)])
def test_fp8_matmul_through_pointers(chip, least, most):
    torch.manual_seed(0)
    a, b = (torch.randn(rows, K).to(torch.float8_e4m3fn) for rows in (M, N))
    types = ["*fp8e4nv", "*fp8e4nv", "*fp32", "i32"]
    compiled = compile_for(chip, pointer_matmul, types, {"width": N, "tile": TILE})
    c = np.zeros((M, N), np.float32)
    launch(compiled, codes(a), codes(b), c, np.int32(K), grid=GRID)
    exact = (a.double() @ b.double().T).numpy()
    # Hopper's narrow accumulator shows, but only just.
    assert least < np.linalg.norm(c - exact) / np.linalg.norm(exact) < most


def descriptor(array, box):
    """A Triton tensor descriptor is a map of rows of at most 128 bytes, a shape and strides."""
    width = min(box[1] * array.itemsize, 128)
    strides = (np.int64(stride // array.itemsize) for stride in array.strides)
    tensor_map = TensorMap(array, (box[0], width // array.itemsize), width)
    return tensor_map, *map(np.int32, array.shape), *strides


def is_exact(name, step, form, chip=90, **options):
    """Whether a product of small integers is right. Ragged shapes make the maps pad and clip."""
    torch.manual_seed(0)
    a, b = (torch.randint(-4, 5, (rows - 16, K - 16)).float() for rows in (M, N))
    expected = (a @ b.T).numpy() * (2 if form == "registers" else 1)
    box = (step, TILE) if form == "transposed" else (TILE, step)
    operands = [codes((x.T if form == "transposed" else x).to(TYPES[name])) for x in (a, b)]
    types = [f"tensordesc<{name}{list(box)}>"] * 2 + [f"tensordesc<fp32[{TILE}, {TILE}]>", "i32"]
    constants = {"tile": TILE, "step": step, "form": form}
    # When it pipelines a register operand, Triton 3.6 overwrites it in flight.
    stages = 1 if form == "registers" else 3
    compiled = compile_for(
        chip, descriptor_matmul, types, constants, num_warps=8, num_stages=stages
    )
    c = np.zeros_like(expected)
    inputs = (*descriptor(operands[0], box), *descriptor(operands[1], box))
    launch(compiled, *inputs, *descriptor(c, (TILE, TILE)), np.int32(K), grid=GRID, **options)
    return np.array_equal(c, expected)


@pytest.mark.parametrize(
    ("name", "step", "form"),
    [
        ("fp8e4nv", 128, "plain"),
        ("fp8e4nv", 64, "plain"),
        ("fp8e4nv", 32, "plain"),
        ("fp8e4nv", 128, "registers"),
        ("fp16", 64, "registers"),
        ("bf16", 32, "transposed"),
    ],
)
@pytest.mark.parametrize("chip", [90, 100])
def test_matmul_through_tensor_maps(chip, name, step, form):
    for completion in COMPLETIONS:
        assert is_exact(name, step, form, chip, completion=completion)


def test_blackwell_transposes_fp8():
    for completion in COMPLETIONS:
        assert is_exact("fp8e4nv", 128, "transposed", 100, completion=completion)


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (replace(r"mbarrier.try_wait.*;", "mov.pred complete, 1;"), "read before its wait"),
        (replace(r"wgmma.wait_group.sync.aligned 0;", ""), "before its wait|while in use"),
        (replace(r"(wgmma.wait_group.sync.aligned) 1;", r"\1 2;"), "overwritten while in use"),
        (replace(r"fence.proxy.async.*;", ""), "missing proxy fence"),
    ],
    ids=["no wait for a load", "no wait for a product", "early release", "no proxy fence"],
)
def test_planted_race_is_reported(edit, message):
    for completion in COMPLETIONS:
        with pytest.raises(SimulatorError, match=message):
            is_exact("fp8e4nv", 128, "plain", edit=edit, completion=completion)


def test_wrong_swizzle_changes_the_result():
    # The descriptors' top two bits go from 1 (128 bytes) to 2 (64 bytes).
    edit = replace(r"\b46116\d{14}\b", lambda match: hex(int(match[0]) + 2**62))
    assert not is_exact("fp8e4nv", 128, "plain", edit=edit)


def test_wrong_order_along_k_changes_the_result():
    edit = replace(r"}, {(%r\d+,%r\d+),(%r\d+,%r\d+)}", r"}, {\2,\1}")
    assert not is_exact("fp8e4nv", 128, "registers", edit=edit)
