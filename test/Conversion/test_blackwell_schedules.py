"""ptxas must assemble every sm_100a schedule without a spill, into tcgen05 products."""

import issue_slots
import pytest
from issue_slots import MX_BLOCKS, fused
from test_decode_schedules import SHAPES, decode
from test_schedules import auto_attention, compile_source, fp8_attention

CAUSAL = "band<causal bottom_right>"
PER_TOKEN = "1, 1, 1, *", "1, 1, 1, *", "1, 1, 128, *"
LSE, MAX_LOGIT = ("lse", "tensor<?x?x?xf32>"), ("max_logit", "tensor<?xf32>")
LENGTHS = "query_lengths(%lengths : tensor<?xi32>) key_lengths(%lengths : tensor<?xi32>)"
OFFSETS = "query_offsets(%offsets : tensor<?xi32>) key_offsets(%offsets : tensor<?xi32>)"
MASK = "mask(%mask : tensor<?x?x?x?xi1>)"
CAPPED_BIAS = """score_inputs(%bias : tensor<?x?x?x?xbf16>) score {
  ^bb0(%score: f32, %i: i32, %j: i32, %element: bf16):
    %capped = math.tanh %score : f32
    %wide = arith.extf %element : bf16 to f32
    %logit = arith.addf %capped, %wide : f32
    attn.yield %logit : f32
  }"""

SCHEDULES = {
    "64": auto_attention(64, 64, CAUSAL),
    "128": auto_attention(128, 128, CAUSAL),
    "192/128, packed": fp8_attention(192, 128, ""),
    "192/128, lengths": fused(192, 128, clauses=f"{CAUSAL} {LENGTHS}"),
    "256, mask": fused(256, clauses=f"{CAUSAL} {MASK}"),
    "mxfp8, ragged": fused(128, blocks=MX_BLOCKS, clauses=f"{CAUSAL} {OFFSETS}"),
    "mxfp8, 256": fused(256, blocks=MX_BLOCKS, clauses=LENGTHS),
    "scales per token, mask": fused(128, blocks=PER_TOKEN, clauses=MASK, results=[LSE, MAX_LOGIT]),
    "score region, mean": fused(
        128, clauses=f"key_mean(%mean : tensor<?x?x128xf32>) {CAPPED_BIAS}", results=[LSE]
    ),
    **{f"decode, {name}": decode(*SHAPES[name]) for name in ("gqa", "mla-16")},
}


@pytest.mark.parametrize("name", SCHEDULES)
def test_schedule_assembles_cleanly(name, tmp_path):
    cubin = tmp_path / "cubin"
    result = compile_source(SCHEDULES[name], "--target=sm_100a", "--emit=cubin", "-o", cubin)
    # A spill and a C75xx line are warnings.
    assert (result.returncode, result.stderr) == (0, "")
    code = issue_slots.disassemble(cubin, "decode" if "decode" in name else "attention")
    opcodes = {instruction.opcode for instruction in code}
    assert "UTCQMMA" in opcodes
    assert any(opcode.startswith("UTCCP") for opcode in opcodes) == ("mxfp8" in name)
    assert "BRA.DIV" not in opcodes, "ptxas does not know that a role's warps stay converged"


def test_the_inner_loops_fit_in_the_time_of_the_products():
    counts = issue_slots.measure(128, 128)
    assert counts.slots.total() <= counts.tensor_slots
    assert counts.exponentials <= counts.tensor_exponentials / 10
