"""Calibrates tensor memory on kernels that Gluon and Triton compile for sm_100a.

The operands are small integers and unequal powers of two, so every result must be exact.
"""

import contextlib
import re
from dataclasses import astuple, dataclass, replace

import numpy as np
import pytest
import torch
import triton
import triton.language as tl
from raw_ptx import COMPLETIONS, SimulatorError
from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia import blackwell as bw
from triton_ptx import TYPES, codes, compile_for, launch

# Triton 3.6 has other names for these two.
barrier = getattr(gl, "barrier", None) or gl.thread_barrier


@gluon.constexpr_function
def get_register_layout(dtype, rows, columns, layout, shape):
    size = rows, columns
    if hasattr(bw, "get_tmem_reg_layout"):
        return bw.get_tmem_reg_layout(dtype, size, layout, 4, shape)
    return bw.tensor_memory_descriptor_type(dtype, size, layout, size).get_reg_layout(4, shape)


@gluon.jit
def get_offsets(rows: gl.constexpr, columns: gl.constexpr, layout: gl.constexpr):
    row = gl.arange(0, rows, gl.SliceLayout(1, layout))
    return row[:, None] * columns + gl.arange(0, columns, gl.SliceLayout(0, layout))[None, :]


@gluon.jit
def to_shared(pointer, rows: gl.constexpr, columns: gl.constexpr, layout: gl.constexpr):
    threads: gl.constexpr = gl.BlockedLayout([1, 4], [32, 1], [4, 1], [1, 0])
    value = gl.load(pointer + get_offsets(rows, columns, threads))
    return gl.allocate_shared_memory(value.dtype, [rows, columns], layout, value)


@gluon.jit
def to_tensor_memory(
    pointer, rows: gl.constexpr, columns: gl.constexpr, layout: gl.constexpr, shape: gl.constexpr
):
    dtype: gl.constexpr = pointer.dtype.element_ty
    threads: gl.constexpr = get_register_layout(dtype, rows, columns, layout, shape)
    value = gl.load(pointer + get_offsets(rows, columns, threads))
    return bw.allocate_tensor_memory(dtype, [rows, columns], layout, value)


@gluon.constexpr_function
def get_shared_layout(rows, columns, swizzle):
    if swizzle:
        return gl.NVMMASharedLayout(swizzle, 8)
    across = [[0, 1 << bit] for bit in range(columns.bit_length() - 1)]
    down = [[1 << bit, 0] for bit in range(rows.bit_length() - 1)]
    return gl.SharedLinearLayout(across[:4] + down[:3] + across[4:] + down[3:])


@gluon.jit
def get_operand(
    pointer, rows: gl.constexpr, depth: gl.constexpr, place: gl.constexpr, swizzle: gl.constexpr
):
    if place == "K-major":
        operand = to_shared(pointer, rows, depth, get_shared_layout(rows, depth, swizzle))
    elif place == "MN-major":
        layout: gl.constexpr = get_shared_layout(depth, rows, swizzle)
        operand = to_shared(pointer, depth, rows, layout).permute((1, 0))
    else:
        operand = to_tensor_memory(
            pointer, rows, depth, bw.TensorMemoryLayout((rows, depth), 1), place
        )
    return operand


@gluon.jit
def copy_scales(a, b):
    swizzled: gl.constexpr = gl.SharedLinearLayout(
        [[0, 1], [0, 2], [32, 0], [64, 0], [1, 0], [2, 0], [4, 0], [8, 0], [16, 0]]
    )
    a_source, b_source = to_shared(a, 128, 4, swizzled), to_shared(b, 128, 4, swizzled)
    a_scales = bw.allocate_tensor_memory(gl.uint8, [128, 4], bw.TensorMemoryScalesLayout())
    b_scales = bw.allocate_tensor_memory(gl.uint8, [128, 4], bw.TensorMemoryScalesLayout())
    bw.fence_async_shared()
    barrier()
    bw.tcgen05_copy(a_source, a_scales)
    bw.tcgen05_copy(b_source, b_scales)
    return a_scales, b_scales


@gluon.jit
def product(
    a,
    b,
    a_scales,
    b_scales,
    c,
    m: gl.constexpr,
    n: gl.constexpr,
    left: gl.constexpr,
    right: gl.constexpr,
    swizzle: gl.constexpr,
    shape: gl.constexpr,
    scales: gl.constexpr,
    pieces: gl.constexpr,
):
    """c += a @ b.T, over a depth of 128."""
    dtype: gl.constexpr = c.dtype.element_ty
    layout: gl.constexpr = bw.TensorMemoryLayout((m, n // pieces), 32 // dtype.primitive_bitwidth)
    total = to_tensor_memory(c, m, n, layout, shape)
    lhs = get_operand(a, m, 128, left, swizzle)
    rhs = get_operand(b, n, 128, right, swizzle).permute((1, 0))
    done = gl.allocate_shared_memory(gl.int64, [1], bw.mbarrier.MBarrierLayout())
    bw.mbarrier.init(done, count=1)
    bw.fence_async_shared()
    barrier()
    if scales is None:
        bw.tcgen05_mma(lhs, rhs, total)
    else:
        if scales == "copied":
            lhs_scales, rhs_scales = copy_scales(a_scales, b_scales)
        else:
            lhs_scales = to_tensor_memory(a_scales, m, 4, bw.TensorMemoryScalesLayout(), "32x32b")
            rhs_scales = to_tensor_memory(b_scales, n, 4, bw.TensorMemoryScalesLayout(), "32x32b")
        bw.tcgen05_mma_scaled(lhs, rhs, total, lhs_scales, rhs_scales, "e4m3", "e4m3")
    bw.tcgen05_commit(done)
    bw.mbarrier.wait(done, 0)
    threads: gl.constexpr = get_register_layout(dtype, m, n, layout, shape)
    gl.store(c + get_offsets(m, n, threads), total.load(threads))


@dataclass(frozen=True)
class Case:
    m: int = 128
    n: int = 32
    # A major, or the shape that stores A in tensor memory.
    left: str = "K-major"
    right: str = "K-major"
    swizzle: int = 128
    # Of the accumulator's store and load.
    shape: str = "32x32b"
    scales: str | None = None
    # With 64 rows, the second piece of the accumulator takes the other half of the lanes.
    pieces: int = 1
    types: tuple = ("fp8e4nv", "fp8e4nv", "fp32")

    def compile(self):
        a, b, c = (f"*{name}" for name in self.types)
        constants = dict(zip(product.arg_names[5:], astuple(self), strict=False))
        return compile_for(100, product, [a, b, "*u8", "*u8", c], constants, num_warps=4)

    def is_exact(self, **options):
        (a, a_scales, left), (b, b_scales, right) = (
            draw(rows, name, seed, self.scales)
            for seed, (rows, name) in enumerate(zip((self.m, self.n), self.types, strict=False))
        )
        c = torch.randint(-9, 10, (self.m, self.n)).to(TYPES[self.types[2]])
        expected = c + left @ right.T
        a, b = (x.T if place == "MN-major" else x for x, place in ((a, self.left), (b, self.right)))
        launch(self.compile(), codes(a), codes(b), a_scales, b_scales, c.numpy(), **options)
        return torch.equal(c.float(), expected)


def draw(rows, name, seed, scaled):
    """The data, their scales' codes, and the values that they stand for."""
    torch.manual_seed(seed)
    data, exponents = torch.randint(-3, 5, (rows, 128)).float(), torch.randint(-2, 3, (rows, 4))
    values = data * 2.0 ** exponents.repeat_interleave(32, 1) if scaled else data
    return data.to(TYPES[name]), (exponents + 127).byte().numpy(), values


F16_SUMS = ("fp8e4nv", "fp8e4nv", "fp16")
SCALED = Case(n=128, scales="copied")
# Each with what its PTX must contain.
CASES = {
    "K-major": (Case(), r"kind::f8f6f4 \[ %r\d+ \+ 0 \], %rd"),
    "K-major, 64B": (Case(swizzle=64, shape="16x64b"), "ld.sync.aligned.16x64b"),
    "K-major, 32B": (Case(swizzle=32, shape="16x128b"), "ld.sync.aligned.16x128b"),
    "K-major, plain": (Case(swizzle=0, types=("fp8e5", "fp8e4nv", "fp32")), "kind::f8f6f4"),
    "MN-major": (Case(n=256, left="MN-major", right="MN-major"), "kind::f8f6f4"),
    "MN-major, 64B": (Case(n=64, left="MN-major", right="MN-major", swizzle=64), "kind::f8f6f4"),
    "MN-major, 32B": (Case(left="MN-major", right="MN-major", swizzle=32), "kind::f8f6f4"),
    "MN-major, plain": (Case(left="MN-major", right="MN-major", swizzle=0), "kind::f8f6f4"),
    "f16 sums": (Case(types=F16_SUMS), r"32x32b.x\d+.pack::16b"),
    "A in tensor memory": (Case(left="32x32b"), r"kind::f8f6f4 \[[^]]*\], \["),
    "64 rows": (Case(m=64), "ld.sync.aligned.16x32bx2"),
    "64 rows as WGMMA": (Case(m=64, left="16x128b", shape="16x256b"), "st.sync.aligned.16x128b"),
    "64 rows, both halves": (
        Case(m=64, n=64, shape="16x256b", pieces=2),
        r"mma\S* \[ %r\d+ \+ 1048576",
    ),
    "64 rows, f16 sums": (Case(m=64, shape="16x128b", types=F16_SUMS), r"16x128b.x\d+.pack::16b"),
    "stored scales": (replace(SCALED, n=256, scales="stored"), "kind::mxf8f6f4.block_scale"),
    "copied scales": (replace(SCALED, right="MN-major"), "tcgen05.cp.*warpx4"),
    "scaled A in tensor memory": (replace(SCALED, left="32x32b"), r"block_scale\S* \[[^]]*\], \["),
    # The instruction descriptors of the forward's products with V, and of its row sums.
    "P V": (Case(n=128, left="32x32b", right="MN-major"), str(0x08210010)),
    "P V, scaled": (replace(SCALED, left="32x32b", right="MN-major"), str(0x68A10030)),
    "row sums": (Case(n=16, left="32x32b"), str(0x08040010)),
}


@pytest.mark.parametrize("name", CASES)
def test_product_is_exact(name):
    case, instruction = CASES[name]
    assert re.search(instruction, case.compile().asm["ptx"])
    for completion in COMPLETIONS:
        assert case.is_exact(completion=completion)


@triton.jit
def scaled_matmul(a, b, a_scales, b_scales, c):
    i, k, s = tl.arange(0, 128)[:, None], tl.arange(0, 128)[None, :], tl.arange(0, 4)[None, :]
    left, right = tl.load(a + i * 128 + k), tl.load(b + i * 128 + k).T
    left_scales, right_scales = tl.load(a_scales + i * 4 + s), tl.load(b_scales + i * 4 + s)
    tl.store(c + i * 128 + k, tl.dot_scaled(left, left_scales, "e4m3", right, right_scales, "e5m2"))


def test_tritons_scaled_product_is_exact():
    a, a_scales, left = draw(128, "fp8e4nv", 0, scaled=True)
    b, b_scales, right = draw(128, "fp8e5", 1, scaled=True)
    compiled = compile_for(100, scaled_matmul, ["*fp8e4nv", "*fp8e5", "*u8", "*u8", "*fp32"], {})
    assert "kind::mxf8f6f4.block_scale" in compiled.asm["ptx"]
    c = np.zeros((128, 128), np.float32)
    launch(compiled, codes(a), codes(b), a_scales, b_scales, c)
    np.testing.assert_array_equal(c, left @ right.T)


def flip(opcode, operand, mask):
    """An edit that flips bits of an operand of each instruction with this opcode."""

    def corrupt(match):
        operands = match[2].split(",")
        name = re.search(r"%\w+|\d+", operands[operand])[0]
        bits = 64 if operand in (1, 2) and "[" not in operands[operand] else 32
        operands[operand] = operands[operand].replace(name, "flipped", 1)
        setup = f".reg .b{bits} flipped; xor.b{bits} flipped, {name}, {mask};"
        return f"{{ {setup} {match[1]} {','.join(operands)}; }}"

    return lambda ptx: re.sub(rf"(@%p\d+ tcgen05\.{opcode}\S*) (.*);", corrupt, ptx)


# One bit of each field.
SHARED = {"start": 0, "stride": 35, "version": 46, "mode": 52, "swizzle": 62}
SWIZZLED = SHARED | {"base offset": 49}
LEADING = {"leading": 19}
FORM = {"sparse": 2, "A type": 7, "B type": 10, "negate A": 13, "negate B": 14}
FORM |= {"A major": 15, "B major": 16, "N": 18, "M": 26}
SCALE_FORM = {"B byte": 4, "scale type": 23, "A byte": 29}
COLUMN = {"column": 0, "lane": 20}


@pytest.mark.parametrize(
    ("name", "opcode", "operands", "fields"),
    [
        ("K-major", "mma", (1, 2), SWIZZLED),
        ("K-major", "mma", (3,), FORM | {"D type": 4}),
        ("K-major", "mma", (0,), COLUMN),
        ("K-major, plain", "mma", (1, 2), SHARED | LEADING),
        ("MN-major", "mma", (2,), SWIZZLED | LEADING),
        ("MN-major, plain", "mma", (1, 2), SHARED | LEADING),
        ("A in tensor memory", "mma", (1,), COLUMN),
        ("64 rows as WGMMA", "mma", (0, 1), COLUMN),
        ("copied scales", "mma", (3,), FORM | SCALE_FORM),
        ("copied scales", "mma", (4, 5), COLUMN),
        ("copied scales", "cp", (0,), COLUMN),
        ("copied scales", "cp", (1,), SHARED),
    ],
)
def test_each_corrupted_field_fails(name, opcode, operands, fields):
    case = CASES[name][0]
    for operand in operands:
        assert case.is_exact(edit=flip(opcode, operand, 0))
        for field, bit in fields.items():
            with contextlib.suppress(SimulatorError):
                assert not case.is_exact(edit=flip(opcode, operand, 1 << bit)), (operand, field)


def test_strict_ordering_misses_gluons_fences():
    with pytest.raises(SimulatorError, match="fence::before_thread_sync"):
        Case().is_exact(ordering="strict")
