"""Each fault is reported at its line, whenever the asynchronous work happens to complete."""

import re

import numpy as np
import pytest
from raw_ptx import COMPLETIONS, SimulatorError, TensorMap, kernel, run

# Warp 4 feeds a warpgroup through one slot, twice. B is the slot and A is all ones, so the result
# is the sum of each row. A comment names each line that a fault changes or is reported at.
PIPELINE = """
    setp.eq.u32 %p0, %t, 0; add.u32 %r10, %smem, 512; add.u32 %r11, %smem, 520; mov.u32 %r12, 0;
    @%p0 mbarrier.init.shared.b64 [%r10], 1; @%p0 mbarrier.init.shared.b64 [%r11], 1;
    bar.sync 0; // initialised
    setp.lt.u32 %p1, %t, 128; @%p1 bra consumer;
    setp.ne.u32 %p1, %t, 128; @%p1 ret;
  producer:
    xor.b32 %r13, %r12, 1; shl.b32 %r14, %r12, 5;
    { w: mbarrier.try_wait.parity.shared.b64 %p1, [%r11], %r13; @!%p1 bra w; } // empty
    mbarrier.arrive.expect_tx.shared.b64 _, [%r10], 256; // expect
    TENSOR_LOAD [%smem], [%map, {%r14, 0}], [%r10]; // load
    add.u32 %r12, %r12, 1; setp.lt.u32 %p1, %r12, 2; @%p1 bra producer;
    ret;
  consumer:
    cvt.u64.u32 %d1, %smem; shr.u64 %d1, %d1, 4; or.b64 %d1, %d1, 0xC000001000000000; // descriptor
    mov.b32 %r4, 0x38383838;
  consume:
    { w: mbarrier.try_wait.parity.shared.b64 %p1, [%r10], %r12; @!%p1 bra w; } // full
    setp.ne.u32 %p2, %r12, 0; wgmma.fence.sync.aligned; // before product
    WGMMA {%r0, %r1, %r2, %r3}, {%r4, %r4, %r4, %r4}, %d1, %p2, 1, 1; // product
    wgmma.commit_group.sync.aligned; // commit
    mov.b32 %r5, %r0; // in flight
    wgmma.wait_group.sync.aligned 0; // wait
    add.f32 %r6, %r5, 0.0; // use
    @%p0 mbarrier.arrive.shared.b64 _, [%r11]; // release
    add.u32 %r12, %r12, 1; setp.lt.u32 %p1, %r12, 2; @%p1 bra consume;
    mad.lo.u32 %r7, %t, 4, %smem; bar.sync 1, 128;
    st.shared.b32 [%r7], %r6; // stage
    fence.proxy.async; // fence
    bar.sync 1, 128; // staged
    @%p0 cp.async.bulk.global.shared::cta.bulk_group [%out], [%smem], 512; // store
    cp.async.bulk.commit_group; // stored
    cp.async.bulk.wait_group.read 0; // drain
"""
OPCODES = {
    "TENSOR_LOAD": "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes",
    "WGMMA": "wgmma.mma_async.sync.aligned.m64n8k32.f32.e4m3.e4m3",
}
RELEASE = "@%p0 mbarrier.arrive.shared.b64 _, [%r11];"


def build_pipeline(edits):
    ptx = kernel(PIPELINE, ["out"], ["map"])
    for name, code in edits.items():
        ptx, count = re.subn(rf"(?m)^.*(?= // {name}$)", code, ptx)
        assert count == 1
    return re.sub("|".join(OPCODES), lambda match: OPCODES[match[0]], ptx)


def run_pipeline(ptx, completion):
    # Row i holds 2^i.
    rows = np.repeat(0x38 + 8 * np.arange(8, dtype=np.uint8), 64).reshape(8, 64)
    out = np.zeros(128, np.float32)
    run(ptx, TensorMap(rows, (8, 32), 32), out, threads=160, shared=528, completion=completion)
    return out


@pytest.mark.parametrize("completion", COMPLETIONS)
def test_correct_pipeline(completion):
    out = run_pipeline(build_pipeline({}), completion)
    np.testing.assert_array_equal(out, 64 * 4 ** (np.arange(128) % 4))


# In a message, <name> stands for the number of the named line.
FAULTS = {
    "no wait for the product": ({"wait": ""}, "read before its wait.* line <product>.*line <use>:"),
    "no commit": ({"commit": ""}, "read before its wait.* line <product>.*line <use>:"),
    "operand written in flight": (
        {"in flight": "add.u32 %r4, %r4, 1;"},
        "overwritten while in use.* line <product>.*line <in flight>:",
    ),
    "accumulator written in flight": (
        {"in flight": "mov.b32 %r1, 0;"},
        "overwritten while in use.* line <product>.*line <in flight>:",
    ),
    "no wait for the load": ({"full": ""}, "nothing orders (?=.*line <load>).*line <product>"),
    "no wait for the slot": ({"empty": ""}, "overwritten while in use.*<load>:|too many arrivals"),
    "early release": (
        {"in flight": RELEASE, "release": ""},
        "overwritten while in use.* wgmma at line <product>.*line <load>:",
    ),
    "no release": (
        {"release": ""},
        "deadlock.*warp 4 .* line <empty>:.*lacks 1 of 1 arrivals.*warp 0, 1, 2, 3 at line <full>:",
    ),
    "too many bytes expected": (
        {"expect": "mbarrier.arrive.expect_tx.shared.b64 _, [%r10], 272;"},
        "deadlock.*line <full>:.*lacks 0 of 1 arrivals and 16 bytes",
    ),
    "too many arrivals": (
        {"release": "@%p0 mbarrier.arrive.shared.b64 _, [%r11], 2;"},
        "too many arrivals.*line <release>:",
    ),
    "barriers not yet initialised": (
        {"initialised": ""},
        "no mbarrier.init .*line (<empty>|<full>):",
    ),
    "barrier overwritten": (
        {"before product": "st.shared.b32 [%r11], 0; setp.ne.u32 %p2, %r12, 0;"},
        "mbarrier .* was overwritten",
    ),
    "no proxy fence": ({"fence": ""}, "missing proxy fence.* line <stage>.*line <store>:"),
    "no barrier before the store": (
        {"staged": ""},
        "nothing orders (?=.*line <stage>).*line <store>",
    ),
    "staging reused": (
        {"stored": "cp.async.bulk.commit_group; bar.sync 1, 128; st.shared.b32 [%r7], 0;"},
        "overwritten while in use.* bulk store at line <store>.*line <stored>:",
    ),
    "no wait for the store": ({"drain": ""}, "without having waited .* line <store>"),
    "barrier with the wrong count": ({"staged": "bar.sync 1, 160;"}, "deadlock.*line <staged>:"),
    "descriptor out of bounds": (
        {"descriptor": "mov.b64 %d1, 0xC000001000001000;"},
        "out of bounds.*line <product>:",
    ),
    "misaligned box": (
        {"load": "TENSOR_LOAD [%smem], [%map, {8, 0}], [%r10];"},
        "misaligned: the box starts 8 bytes into a row.*line <load>:",
    ),
    "not a tensor map": (
        {"load": "TENSOR_LOAD [%smem], [%smem, {0, 0}], [%r10];"},
        "a tensor map must be a parameter or in global memory.*line <load>:",
    ),
}


@pytest.mark.parametrize("completion", COMPLETIONS)
@pytest.mark.parametrize("fault", FAULTS)
def test_faulty_pipeline(fault, completion):
    edits, message = FAULTS[fault]
    ptx = build_pipeline(edits)
    lines = {line.partition("// ")[2]: i + 1 for i, line in enumerate(ptx.splitlines())}
    message = re.sub("<([a-z ]+)>", lambda match: str(lines[match[1]]), message)
    with pytest.raises(SimulatorError, match=f"(?s){message}"):
        run_pipeline(ptx, completion)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("ld.global.b32 %r0, [%out+64];", "out of bounds.*offset 64 of buffer 0, which has 64"),
        ("st.global.b32 [%out+-4], %t;", "out of bounds.*offset -4 of buffer 0"),
        ("ld.global.b64 %d0, [%out+4];", "misaligned: global"),
        ("st.shared.b32 [%smem+64], %t;", "out of bounds: 4 bytes at shared address"),
        ("ld.shared.b32 %r0, [%smem+2];", "misaligned: shared"),
        (".local .b32 x; ld.local.b32 %r0, [x+4];", "out of bounds .* local memory"),
        (
            "cp.async.cg.shared.global [%smem], [%out], 16; ld.shared.b32 %r0, [%smem];",
            "before its",
        ),
        ("trap;", "trapped"),
        ("setmaxnreg.inc.sync.aligned.u32 100;", "multiple of 8"),
        ("setmaxnreg.inc.sync.aligned.u32 136;", "deadlock"),
        ("w: ld.volatile.b32 %r0, [%out]; setp.eq.u32 %p0, %r0, 0; @%p0 bra w;", "deadlock.*polls"),
        ("sured.b.add.1d.u32.trap [%out, {%t}], %t;", "unknown instruction 'sured"),
        ("add.cc.u32 %r0, %t, %t;", "unsupported modifier '.cc'"),
        ("add.u32 %r0, %t;", "too few operands"),
        ("add.u32 %r0, %t, %t, %t;", "too many operands"),
        ("add.u64 %d0, %t, 1;", "a register of 64 bits"),
        ("mov.u32 %r0, %r160;", "unknown name '%r160'"),
        ("bra nowhere;", "unknown name 'nowhere'"),
        ("ld.global.b32 %r0, [%out;", "expected ']', found ';'"),
    ],
)
def test_faulty_instruction(body, message):
    ptx = kernel(body, ["out"])
    line = ptx.splitlines().index(body) + 1
    with pytest.raises(SimulatorError, match=rf"(?s)^(?=.*line {line}\b).*{message}"):
        run(ptx, np.zeros(64, np.uint8), threads=512, shared=64)


@pytest.mark.parametrize(
    ("edit", "options", "message"),
    [
        (
            ("sm_90a", "sm_100a"),
            {"target": "sm_90a"},
            "the code is for sm_100a, but the device is sm_90a",
        ),
        (("()", "(.param .u32 x)"), {}, "it has 1 parameters, not 0"),
        (("()", "() .reqntid 128"), {}, "it requires 128 threads, not 32"),
        (("", ""), {"threads": 2048}, "1 to 1024 threads, not 2048"),
        (("", ""), {"grid": (1, 65536)}, "empty or too large"),
        (("", ""), {"shared": 227 * 1024 + 1}, "shared memory exceed the limit"),
    ],
)
def test_refused_launch(edit, options, message):
    with pytest.raises(SimulatorError, match=message):
        run(kernel("").replace(*edit), **options)


def test_truncated_ptx_is_refused():
    ptx = build_pipeline({})
    for end in range(ptx.index("("), ptx.rindex("}"), 7):
        with pytest.raises(SimulatorError, match="PTX line"):
            run(ptx[:end])
