"""The instructions outside tcgen05 that only sm_100a has."""

import itertools
import math
from functools import partial

import numpy as np
import pytest
import test_scalar
import torch
from raw_ptx import SimulatorError, kernel, run

evaluate = partial(test_scalar.evaluate, target="sm_100a")
EDGES = [0.0, -0.0, 1.0, -1.5, 1e-40, 3e38, math.inf, -math.inf, math.nan]


def floats(arity):
    edges = np.array(list(itertools.product(EDGES, repeat=arity)) * 2, np.float32).T
    return np.hstack([edges, np.random.default_rng(0).standard_normal((arity, 200), np.float32)])


@pytest.mark.parametrize("opcode", ["add", "sub.rz", "mul.rn.ftz", "fma.rm"])
def test_pairs_are_two_single_operations(opcode):
    operands = floats(3 if "fma" in opcode else 2)
    names = ", ".join("dabc"[: len(operands) + 1])
    pairs = evaluate(f"{opcode}.f32x2 {names}", 64, *(x.copy().view(np.uint64) for x in operands))
    singles = evaluate(f"{opcode}.f32 {names}", 32, *operands)
    np.testing.assert_array_equal(pairs.view(np.uint32), singles)


@pytest.mark.parametrize("opcode", ["min", "max", "max.NaN", "min.ftz"])
def test_three_inputs_are_two_steps(opcode):
    steps = evaluate(f"{opcode}.f32 d, a, b; {opcode}.f32 d, d, c", 32, *floats(3))
    np.testing.assert_array_equal(evaluate(f"{opcode}.f32 d, a, b, c", 32, *floats(3)), steps)


def test_largest_of_three_magnitudes():
    result = evaluate("max.abs.f32 d, a, b, c", 32, *floats(3)).view(np.float32)
    np.testing.assert_array_equal(result, np.fmax.reduce(abs(floats(3))))


def test_mixed_precision():
    a, b, c = np.random.default_rng(0).standard_normal((3, 200), np.float32)
    a, b = a.astype(np.float16), b.astype(np.float16)
    result = evaluate("fma.rn.f32.f16 d, a, b, c", 32, a, b, c).view(np.float32)
    np.testing.assert_array_equal(result, (a.astype(float) * b + c).astype(np.float32))
    result = evaluate("sub.f32.f16 d, a, b", 32, a, c).view(np.float32)
    np.testing.assert_array_equal(result, a - c)


@pytest.mark.parametrize("modifiers", ["rz", "rp", "rp.satfinite"])
def test_conversion_to_scales(modifiers):
    def reference(x):
        if math.isnan(x):
            return 255
        power = math.log2(min(max(abs(x), 2.0**-127), 2.0**128))
        code = 127 + (math.ceil if "rp" in modifiers else math.floor)(power)
        return min(code, 254 if "sat" in modifiers else 255)

    a, b = np.hstack([floats(2), np.float32([[2.0**-127, 7e-39], [2.0**127, 2.0**-126]])])
    expected = [
        reference(x) << 8 | reference(y) for x, y in zip(a.tolist(), b.tolist(), strict=True)
    ]
    assert evaluate(f"cvt.{modifiers}.ue8m0x2.f32 d, a, b", 16, a, b).tolist() == expected


def test_conversion_from_scales_and_back():
    scales = np.arange(256, dtype=np.uint8)
    wide = evaluate("cvt.rn.bf16x2.ue8m0x2 d, a", 32, scales.view(np.uint16))
    expected = torch.from_numpy(scales).view(torch.float8_e8m0fnu).float()
    np.testing.assert_array_equal(torch.from_numpy(wide).view(torch.bfloat16).float(), expected)
    narrow = evaluate("cvt.rz.ue8m0x2.bf16x2 d, a", 16, wide)
    np.testing.assert_array_equal(narrow.view(np.uint8), scales)


@pytest.mark.parametrize(
    ("modifiers", "reference"),
    [("min", np.fmin.reduce), ("max.NaN", np.max), ("max.abs", lambda x: np.fmax.reduce(abs(x)))],
)
def test_float_reductions(modifiers, reference):
    x = np.random.default_rng(0).standard_normal((3, 32), np.float32)
    x[1, 7] = x[2] = math.nan
    result = evaluate(f"redux.sync.{modifiers}.f32 d, a, -1", 32, x.ravel()).view(np.float32)
    np.testing.assert_array_equal(result, np.repeat([reference(row) for row in x], 32))


def test_matrices_of_bytes():
    source = np.random.default_rng(0).integers(0, 256, (2, 16, 16), np.uint8)
    held, stored = np.zeros((8, 4, 2, 2, 4), np.uint8), np.zeros((4, 4, 2, 2, 8), np.uint8)
    body = """
        mad.lo.u32 %r9, %t, 16, %smem; mul.wide.u32 %d0, %t, 16; add.u64 %source, %source, %d0;
        add.u64 %held, %held, %d0; add.u64 %stored, %stored, %d0;
        cp.async.cg.shared.global [%r9], [%source], 16; cp.async.wait_all; bar.sync 0;
        ldmatrix.sync.aligned.m16n16.x2.trans.shared.b8 {%r0, %r1, %r2, %r3}, [%r9];
        st.global.v4.b32 [%held], {%r0, %r1, %r2, %r3};
        stmatrix.sync.aligned.m16n8.x4.trans.shared.b8 [%r9+512], {%r0, %r1, %r2, %r3}; bar.sync 0;
        ld.shared.v2.b64 {%d1, %d2}, [%r9+512]; st.global.v2.b64 [%stored], {%d1, %d2};"""
    ptx = kernel(body, ["source", "held", "stored"], target="sm_100a")
    run(ptx, source, held, stored, shared=1024)
    # Held as [column, quad, matrix, half of the columns, row within the quad's four].
    np.testing.assert_array_equal(held.transpose(2, 1, 4, 3, 0).reshape(2, 16, 16), source)
    # Stored from [column, quad, matrix, half of the columns, row within the quad's two].
    np.testing.assert_array_equal(held.reshape(8, 4, 4, 2, 2).transpose(2, 1, 4, 3, 0), stored)


@pytest.mark.parametrize(
    ("instruction", "target"),
    [
        ("add.f32x2 %d0, %d1, %d2", "sm_100a"),
        ("add.f32.f16 %r0, %h0, %r1", "sm_100a"),
        ("max.f32 %r0, %r1, %r2, %r3", "sm_100a"),
        ("cvt.rz.ue8m0x2.f32 %h0, %r0, %r1", "sm_100a"),
        ("redux.sync.max.f32 %r0, %r1, -1", "sm_100a"),
        ("ld.global.v4.b64 {%d0, %d1, %d2, %d3}, [%d0]", "sm_100a"),
        ("ldmatrix.sync.aligned.m16n16.x1.trans.shared.b8 {%r0, %r1}, [%smem]", "sm_100a"),
        ("tcgen05.wait::ld.sync.aligned", "sm_100a"),
        ("wgmma.fence.sync.aligned", "sm_90a"),
    ],
)
def test_the_other_target_refuses(instruction, target):
    (other,) = {"sm_90a", "sm_100a"} - {target}
    with pytest.raises(SimulatorError, match=f"needs {target}, but the device is {other}"):
        run(kernel(f"{instruction};", target=other))
