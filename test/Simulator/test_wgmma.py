"""The arithmetic of WGMMA, bit for bit, against a model in exact fractions."""

import math
from fractions import Fraction

import numpy as np
import pytest
import torch
from raw_ptx import kernel, run

DTYPES = {
    "e4m3": torch.float8_e4m3fn,
    "e5m2": torch.float8_e5m2,
    "f16": torch.float16,
    "bf16": torch.bfloat16,
}


def as_bytes(x):
    return x.view(torch.uint8).numpy()


def multiply(a, b, c, types, *, from_registers=True, repeats=1):
    """c + a @ b.T by one instruction, `repeats` times, with unswizzled operands."""
    columns, count = len(b), len(b) * c.itemsize // 8
    # Core matrices of 8 rows by 16 bytes, first along K.
    image = as_bytes(torch.cat([a.view(torch.uint8), b.view(torch.uint8)]))
    image = image.reshape(-1, 8, 2, 16).swapaxes(1, 2).copy()
    # [warp, row group, row, K half, quad, byte] and [warp, row group, row, octet, quad, pair].
    fragments = as_bytes(a).reshape(4, 2, 8, 2, 4, 4).transpose(0, 2, 4, 3, 1, 5).copy()
    sums = c.numpy().reshape(4, 2, 8, -1, 4, 2).transpose(0, 2, 4, 3, 1, 5).copy()

    accumulators = [f"%r{16 + i}" for i in range(count)]
    operand = "{%r0, %r1, %r2, %r3}" if from_registers else "%d1"
    suffix = ".".join([f"f{8 * c.itemsize}", *types])
    transposes = "" if a.itemsize == 1 else ", 0" if from_registers else ", 0, 0"
    body = f"""
        setp.eq.u32 %p0, %t, 0; add.u32 %r4, %smem, {image.size};
        @%p0 mbarrier.init.shared.b64 [%r4], 1; bar.sync 0;
        @%p0 mbarrier.arrive.expect_tx.shared.b64 _, [%r4], {image.size};
        @%p0 cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes
            [%smem], [%image], {image.size}, [%r4];
        wait: mbarrier.try_wait.parity.shared.b64 %p0, [%r4], 0; @!%p0 bra wait;
        mad.wide.u32 %d0, %t, 16, %fragments; ld.global.v4.b32 {{%r0, %r1, %r2, %r3}}, [%d0];
        mad.wide.u32 %d0, %t, {4 * count}, %sums;
        {" ".join(f"ld.global.b32 {r}, [%d0+{4 * i}];" for i, r in enumerate(accumulators))}
        cvt.u64.u32 %d1, %smem; shr.u64 %d1, %d1, 4; or.b64 %d1, %d1, 0x1000080000;
        add.u64 %d2, %d1, 128; mov.u32 %r5, {repeats}; wgmma.fence.sync.aligned;
        again: wgmma.mma_async.sync.aligned.m64n{columns}k{a.shape[1]}.{suffix}
            {{{", ".join(accumulators)}}}, {operand}, %d2, 1, 1, 1{transposes};
        sub.u32 %r5, %r5, 1; setp.ne.u32 %p0, %r5, 0; @%p0 bra again;
        wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;
        {" ".join(f"st.global.b32 [%d0+{4 * i}], {r};" for i, r in enumerate(accumulators))}"""
    ptx = kernel(body, ["image", "fragments", "sums"])
    run(ptx, image, fragments, sums, threads=128, shared=image.size + 8)
    return sums.transpose(0, 4, 1, 3, 2, 5).reshape(64, columns)


def exponent(x, dtype):
    return math.frexp(max(abs(x), torch.finfo(dtype).tiny))[1] - 1


def truncate(x, top, bits):
    unit = Fraction(2) ** (top - bits)
    return math.trunc(Fraction(x) / unit) * unit


def model(a, b, c, dtype=torch.float32, scale=None):
    """One output, as MMA-Sim (arXiv 2511.10909) describes it.

    On Blackwell, `scale` is the exponent of the product of the block scales.
    """
    term_bits, result_bits = (13, 13) if a.itemsize == 1 and scale is None else (25, 23)
    scale = scale or 0
    terms = [(c, exponent(c, dtype if c else torch.float32))] + [
        (x * y * 2.0**scale, exponent(x, a.dtype) + exponent(y, b.dtype) + scale)
        for x, y in zip(a.tolist(), b.tolist(), strict=True)
        if x * y
    ]
    top = max(e for _, e in terms)
    total = sum(truncate(x, top, term_bits) for x, _ in terms)
    if dtype == torch.float16:
        with np.errstate(over="ignore"):
            return float(np.float16(float(total)))
    return float(truncate(total, exponent(total, torch.float32), result_bits))


def spread(rows, name):
    """Values over the format's whole range, with denormals and zeros."""
    dtype = DTYPES[name]
    x = torch.randn(rows, 32 // dtype.itemsize)
    x *= 2.0 ** torch.randint(-10, 3, x.shape) * 2.0 ** torch.randint(-8, 4, (rows, 1))
    return x.to(dtype)


@pytest.mark.parametrize("from_registers", [False, True])
@pytest.mark.parametrize(
    "types", [("e4m3", "e4m3"), ("e5m2", "e4m3"), ("e5m2", "e5m2"), ("f16",) * 2, ("bf16",) * 2]
)
def test_truncation_is_exact(types, from_registers):
    torch.manual_seed(0)
    a, b = spread(64, types[0]), spread(8, types[1])
    c = torch.randn(64, 8) * 2.0 ** torch.randint(-30, 10, (64, 8))
    a[0], c[:, 0], c[0, 1], c[0, 2], c[1, 1] = 0, 0, 1.2345e-37, -1.2345e-40, 3e38
    expected = [[model(a[i], b[j], c[i, j].item()) for j in range(8)] for i in range(64)]
    assert multiply(a, b, c, types, from_registers=from_registers).tolist() == expected


@pytest.mark.parametrize("from_registers", [False, True])
@pytest.mark.parametrize("types", [("e4m3", "e4m3"), ("e5m2", "e5m2"), ("f16", "f16")])
def test_f16_sums_are_rounded_to_nearest(types, from_registers):
    torch.manual_seed(0)
    a, b = spread(64, types[0]), spread(16, types[1])
    c = (torch.randn(64, 16) * 2.0 ** torch.randint(-26, 10, (64, 16))).half()
    a[0], c[:, 0] = 0, 0
    expected = [[model(a[i], b[j], c[i, j].item(), c.dtype) for j in range(16)] for i in range(64)]
    assert multiply(a, b, c, types, from_registers=from_registers).tolist() == expected


def test_f16_sums_overflow_only_after_the_sum():
    a, b, c = torch.zeros(64, 32), torch.full((8, 32), 256.0), torch.zeros(64, 8).half()
    a[0, 0], a[1, 0], a[2, :2], a[3, 0], a[4, 0] = (
        256,
        -256,
        torch.tensor([448, -416]),
        2**-4,
        2**-5,
    )
    c[3:5], c[5], c[6] = 65504, -math.inf, math.nan
    result = multiply(a.to(DTYPES["e4m3"]), b.to(DTYPES["e4m3"]), c, ("e4m3", "e4m3"))
    expected = [math.inf, -math.inf, 8192, math.inf, 65504, -math.inf, math.nan, 0]
    np.testing.assert_array_equal(result[:8].T, [expected] * 8)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
@pytest.mark.parametrize("columns", [72, 136, 256])
def test_small_integers_are_exact(columns, dtype):
    torch.manual_seed(0)
    a, b, c = (torch.randint(-8, 9, s).float() for s in ((64, 32), (columns, 32), (64, columns)))
    result = multiply(a.to(DTYPES["e4m3"]), b.to(DTYPES["e4m3"]), c.to(dtype), ("e4m3", "e4m3"))
    np.testing.assert_array_equal(result, c + a @ b.T)


def test_infinities_and_nans_reach_only_their_outputs():
    a, b, c = torch.ones(64, 32), torch.ones(8, 32), torch.zeros(64, 8)
    a[1, 0], a[2, 0], b[3, 0], b[4, 0], c[5, 5] = math.inf, math.nan, 0, -1, -math.inf
    result = multiply(a.to(DTYPES["e5m2"]), b.to(DTYPES["e4m3"]), c, ("e5m2", "e4m3"))
    np.testing.assert_array_equal(result, c + (a[:, None] * b).sum(-1))


def test_a_long_fp8_sum_stalls():
    # From 2^14 on, 13 fraction bits no longer hold a product of 1.
    a, b = torch.ones(64, 32).to(DTYPES["e4m3"]), torch.ones(8, 32).to(DTYPES["e4m3"])
    assert (multiply(a, b, torch.zeros(64, 8), ("e4m3", "e4m3"), repeats=1024) == 2**14).all()
