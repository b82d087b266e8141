"""The arithmetic of tcgen05.mma, and the rules of tensor memory, on PTX written by hand."""

import math

import numpy as np
import pytest
import torch
from raw_ptx import COMPLETIONS, SimulatorError, kernel, run
from test_wgmma import as_bytes, model, spread

ALIGNED = "cta_group::1.sync.aligned"
# Shared memory has A, B, their scales, two mbarriers and the address of the allocation. The
# accumulator takes the first 16 columns.
SETUP = f"""
    setp.eq.u32 %p0, %t, 0; setp.lt.u32 %p1, %t, 32; setp.eq.u32 %p3, %t, 32;
    .reg .b32 done, loaded, base, own; .reg .b64 a, b, scales;
    add.u32 done, %smem, 5632; add.u32 loaded, done, 8;
    @%p0 mbarrier.init.shared.b64 [done], 1; @%p0 mbarrier.init.shared.b64 [loaded], 1;
    @%p1 tcgen05.alloc.{ALIGNED}.shared::cta.b32 [done+16], 64; bar.sync 0;
    ld.shared.b32 base, [done+16]; and.b32 own, %t, 96; mad.lo.u32 own, own, 0x10000, base;
    @%p0 mbarrier.arrive.expect_tx.shared.b64 _, [loaded], 5632;
    @%p0 cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes
        [%smem], [%image], 5632, [loaded];
    load: mbarrier.try_wait.parity.shared.b64 %p2, [loaded], 0; @!%p2 bra load;
    cvt.u64.u32 a, %smem; shr.u64 a, a, 4; or.b64 scales, a, 0x400800000000;
    or.b64 a, a, 0x401000080000; add.u64 b, a, 256; add.u64 scales, scales, 288;
    add.u64 %d1, scales, 32; mad.wide.u32 %sums, %t, 64, %sums;
    {" ".join(f"ld.global.b32 %r{i}, [%sums+{4 * i}];" for i in range(16))}
"""
SUMS = "{" + ", ".join(f"%r{i}" for i in range(16)) + "}"
F8, SCALED = 0x08040010, 0x08840000
MMA = "tcgen05.mma.cta_group::1.kind"
STEPS = {
    "st": f"tcgen05.st.sync.aligned.32x32b.x16.b32 [own], {SUMS}",
    "ld": f"tcgen05.ld.sync.aligned.32x32b.x16.b32 {SUMS}, [own]",
    "wait::st": "tcgen05.wait::st.sync.aligned",
    "wait::ld": "tcgen05.wait::ld.sync.aligned",
    "before": "tcgen05.fence::before_thread_sync",
    "after": "tcgen05.fence::after_thread_sync",
    "bar": "bar.sync 0",
    "mma": f"@%p0 {MMA}::f8f6f4 [base], a, b, {F8}, 1",
    "narrower": f"@%p0 {MMA}::f8f6f4 [base], a, b, {F8 - (1 << 17)}, 1",
    "chained": f"@%p0 {MMA}::f8f6f4 [base+16], [base], b, {F8}, 0",
    "elsewhere": f"@%p3 {MMA}::f8f6f4 [base], a, b, {F8}, 1",
    "scaled": f"@%p0 {MMA}::mxf8f6f4.block_scale [base], a, b, {SCALED}, [base+32], [base+36], 1",
    "cp": "@%p0 tcgen05.cp.cta_group::1.32x128b.warpx4 [base+32], scales;"
    "@%p0 tcgen05.cp.cta_group::1.32x128b.warpx4 [base+36], %d1",
    "commit": "@%p0 tcgen05.commit.cta_group::1.mbarrier::arrive::one.shared::cluster.b64 [done]",
    "await": "{ spin: mbarrier.try_wait.parity.shared.b64 %p2, [done], 0; @!%p2 bra spin; }"
    "bar.sync 0",
    "overwrite": "st.shared.b32 [%smem], 0",
    "dealloc": f"@%p1 tcgen05.dealloc.{ALIGNED}.b32 base, 64",
}
STORE = "st wait::st before bar after"
FINISH = "commit await after ld wait::ld before bar after dealloc"


def execute(steps, image=None, sums=None, edit=lambda ptx: ptx, **options):
    """Runs the named steps with 128 threads. A step that has no name is an instruction."""
    steps = steps.split() if isinstance(steps, str) else steps
    body = SETUP + "".join(f"{STEPS.get(step, step)};\n" for step in steps)
    body += " ".join(f"st.global.b32 [%sums+{4 * i}], %r{i};" for i in range(16))
    image = np.zeros(5632, np.uint8) if image is None else image
    sums = np.zeros((128, 16), np.float32) if sums is None else sums
    ptx = edit(kernel(body, ["image", "sums"], target="sm_100a"))
    run(ptx, image, sums, threads=128, shared=5664, **options)
    return sums


def multiply(a, b, c, scales=None):
    """c + a @ b.T for 128 x 16 results. `scales` has the codes of A's rows and B's."""
    image = as_bytes(torch.cat([a.view(torch.uint8), b.view(torch.uint8)]))
    blocks = np.zeros((2, 4, 32, 4), np.uint8)
    for block, codes in zip(blocks, scales or (), strict=False):
        block.reshape(128, 4)[: len(codes), 0] = codes
    parts = image.reshape(-1, 8, 2, 16).swapaxes(1, 2), blocks.swapaxes(1, 2)
    types = (a.dtype == torch.float8_e5m2) << 7 | (b.dtype == torch.float8_e5m2) << 10
    old = SCALED if scales else F8
    new = old - 16 * (c.dtype == torch.float16) + types
    sums = execute(
        f"{STORE} {'cp scaled' if scales else 'mma'} {FINISH}",
        np.concatenate([part.ravel() for part in parts]),
        c.numpy().view(f"u{c.itemsize}").astype(np.uint32),
        lambda ptx: ptx.replace(str(old), str(new)),
    )
    return sums.astype(f"u{c.itemsize}").view(f"f{c.itemsize}")


@pytest.mark.parametrize(
    ("types", "dtype", "scaled"),
    [
        (("e4m3", "e4m3"), torch.float32, False),
        (("e5m2", "e5m2"), torch.float32, False),
        (("e4m3", "e5m2"), torch.float16, False),
        (("e5m2", "e4m3"), torch.float32, True),
    ],
)
def test_arithmetic_is_exact(types, dtype, scaled):
    torch.manual_seed(0)
    a, b = spread(128, types[0]), spread(16, types[1])
    c = (torch.randn(128, 16) * 2.0 ** torch.randint(-26, 10, (128, 16))).to(dtype)
    # The last row and column give the largest sum of aligned terms.
    a[0], c[:, 0], a[-1], b[-1] = 0, 0, 1.875, 1.875
    rows, columns = (np.random.default_rng(n).integers(-20, 20, n) * scaled for n in (128, 16))
    rows[1:3], columns[1:3] = np.array([[100, -127], [-100, -8]]) * scaled
    result = multiply(a, b, c, (rows + 127, columns + 127) if scaled else None)
    for i in (*range(24), 127):
        assert result[i].tolist() == [
            model(a[i], b[j], c[i, j].item(), dtype, int(rows[i] + columns[j])) for j in range(16)
        ]


def test_extreme_scales():
    a, b = (torch.ones(rows, 32).to(torch.float8_e4m3fn) for rows in (128, 16))
    a[2:4] = 0
    scales = [255, 254, 254, 255, 0] + [127] * 123, [254] + [127] * 15
    result = multiply(a, b, torch.ones(128, 16), scales)
    np.testing.assert_array_equal(result[:6, 0], [math.nan, math.inf, 1, math.nan, 33, math.inf])
    assert (result[5:, 1:] == 33).all()


def test_new_tensor_memory_is_poisoned():
    assert np.isnan(execute("ld wait::ld before bar after dealloc")).all()


@pytest.mark.parametrize(
    "steps",
    [
        f"{STORE} mma mma {FINISH}",
        f"{STORE} cp scaled mma {FINISH}",
        f"st wait::st ld wait::ld {STORE} mma commit await overwrite after dealloc",
    ],
)
def test_ordered_steps_pass(steps):
    for completion in COMPLETIONS:
        execute(steps, completion=completion)


READ, OVERWRITTEN = "read before its wait", "overwritten while in use"
NO_FENCE = "missing tcgen05 fence"


@pytest.mark.parametrize(
    ("steps", "message", "passes_in_order"),
    [
        (f"st ld wait::ld {STORE} dealloc", f"{READ}.*takes tcgen05.wait::st\n", False),
        (f"ld {STORE} dealloc", f"{OVERWRITTEN}.*takes tcgen05.wait::ld\n", False),
        (f"st {STORE} dealloc", f"{OVERWRITTEN}.*takes tcgen05.wait::st\n", False),
        (f"st before bar after mma {FINISH}", "takes tcgen05.wait::st", False),
        (f"st wait::st bar after mma {FINISH}", "fence::before_thread_sync", True),
        (f"st before wait::st bar after mma {FINISH}", "fence::before_thread_sync", True),
        (f"st wait::st before bar mma {FINISH}", NO_FENCE, True),
        (f"st wait::st before after bar mma {FINISH}", NO_FENCE, True),
        (f"ld before bar after mma {FINISH}", f"{OVERWRITTEN}.*takes tcgen05.wait::ld", False),
        (f"ld wait::ld bar after mma {FINISH}", "fence::before_thread_sync", True),
        ("mma before bar after ld", f"{READ}.*takes tcgen05.commit", False),
        ("commit mma await after ld", f"{READ}.*takes tcgen05.commit", False),
        ("mma commit await ld wait::ld bar dealloc", NO_FENCE, True),
        ("mma before bar after st", f"{OVERWRITTEN}.*takes tcgen05.commit", False),
        (f"mma narrower {FINISH}", f"{OVERWRITTEN}.*tcgen05.mma", True),
        (f"mma chained {FINISH}", f"{READ}.*tcgen05.mma", True),
        (f"chained mma {FINISH}", f"{OVERWRITTEN}.*tcgen05.mma", True),
        (f"cp scaled cp {FINISH}", f"{OVERWRITTEN}.*tcgen05.cp", True),
        ("mma before bar after elsewhere", f"{OVERWRITTEN}.*warp 0's tcgen05.mma", False),
        ("mma bar overwrite", f"{OVERWRITTEN}.*shared address.*tcgen05.mma", False),
        ("bar overwrite bar mma", "missing proxy fence", False),
        ("mma before bar after dealloc", f"{OVERWRITTEN}.*tcgen05.mma", False),
        ("ld before bar after dealloc", f"{OVERWRITTEN}.*tcgen05.ld", False),
        ("bar dealloc bar ld", "column 448 of tensor memory is not allocated", False),
        ("", "ends without a tcgen05.dealloc", False),
    ],
)
def test_each_ordering_rule(steps, message, passes_in_order):
    for completion in COMPLETIONS:
        with pytest.raises(SimulatorError, match=message):
            execute(steps, completion=completion)
    if passes_in_order:
        execute(steps, ordering="in order")
    else:
        with pytest.raises(SimulatorError):
            execute(steps, ordering="in order")


def alloc(columns):
    return f"@%p1 tcgen05.alloc.{ALIGNED}.shared::cta.b32 [done+20], {columns}"


def change(step, old, new):
    assert str(old) in STEPS[step]
    return STEPS[step].replace(str(old), str(new))


@pytest.mark.parametrize(
    ("steps", "message"),
    [
        ([alloc(48)], "32, 64, 128, 256 or 512 columns, not 48"),
        ([alloc(128)], "128 columns cannot follow one of 64"),
        ([alloc(64)] * 8, "deadlock"),
        ([f"@%p1 tcgen05.relinquish_alloc_permit.{ALIGNED}", alloc(32)], "relinquished"),
        ([change("dealloc", 64, 32)], "no allocation of 32 columns"),
        ([change("dealloc", "%p1", "%p0")], "all 32 threads"),
        ([change("ld", "[own]", "[base]")], "the warp reaches lanes"),
        ([change("ld", "[own]", "[own+49]")], "column 512 of tensor memory is not allocated"),
        (["add.u32 own, own, %t", "ld"], "the same in all threads"),
        ([change("mma", "%p0", "%p1")], "one thread must issue this, not 32"),
        (["mma", "setp.eq.u32 %p0, %t, 1", "commit"], "thread 0 has work in flight"),
        ([change("mma", F8, F8 - (1 << 17) + (1 << 16))], "N must be a multiple of 16"),
        ([change("chained", F8, F8 + (1 << 15))], "must be K-major"),
        ([change("chained", "base+16", "base+4")], "A overlaps the accumulator"),
        ([change("scaled", SCALED, SCALED - (4 << 24))], "M must be 128"),
        ([change("scaled", "base+32", "base+8")], "scales overlap the accumulator"),
        (
            ["mov.b32 %r0, %t", change("st", "own", "own+32"), *STORE.split()[1:], "scaled"],
            "four copies of scale 0 differ",
        ),
        (
            ["@%p0 mbarrier.expect_tx.shared.b64 [done], 16", "commit", "commit", "dealloc"],
            "too many arrivals",
        ),
    ],
)
def test_misuse_is_reported(steps, message):
    with pytest.raises(SimulatorError, match=message):
        execute(steps)
