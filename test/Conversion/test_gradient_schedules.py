"""ptxas must assemble the backward pass without a spill, and with all of its overlap."""

import re

import pytest
from test_blackwell_schedules import CAUSAL, OFFSETS
from test_schedules import compile_source, tensor

BLOCK, TOKEN, MX_HEAD, MX_LENGTH = "1, 1, 128, *", "1, 1, 1, *", "1, 1, 1, 32", "1, 1, 32, 1"
WINDOW = "band<bottom_right, left = 100, right = 20>"
SOFT_CAP = """key_mean(%mean : tensor<?x?x128xf32>) score {
  ^bb0(%score: f32, %i: i32, %j: i32):
    %logit = math.tanh %score : f32
    attn.yield %logit : f32
  }"""


def gradient(head_size, value_size=None, clauses="", mx=False):
    """An attn.fused_grad that quantizes dO, and takes all its other operands as arguments."""
    value_size = value_size or head_size
    sizes = {"query": head_size, "key": head_size, "value": value_size, "output_grad": value_size}
    blocks = {name: MX_HEAD if mx else TOKEN if "grad" in name else BLOCK for name in sizes}
    if mx:
        blocks |= {f"columnwise_{name}": MX_LENGTH for name in sizes if name != "value"}
    output = tensor("?", "?", value_size, "bf16")
    arguments, quantizers, operands = [f"%grad: {output}"], [], []
    for name, block in blocks.items():
        size = sizes[name.removeprefix("columnwise_")]
        data = tensor("?", "?", size, "f8E4M3FN")
        entries = [size // int(block.split()[-1]), "f8E8M0FNU"] if mx else ["f32"]
        scale = tensor("?", "?", *entries)
        if "grad" in name:
            quantizers.append(f"""
              %{name}_scale = attn.compute_scale %grad blocks [{block}] for f8E4M3FN rounding<up>
                  BOUNDS : {output} -> {scale}
              %{name} = attn.quantize %grad, %{name}_scale blocks [{block}] strict
                  BOUNDS : {output}, {scale} -> {data}""")
        else:
            arguments += [f"%{name}: {data}", f"%{name}_scale: {scale}"]
        operands.append(f"{name}(%{name}, %{name}_scale blocks [{block}] : {data}, {scale})")
    operands.insert(4, f"output(%out : {output}) lse(%lse : tensor<?x?x?xf32>)")
    operands.append(clauses)
    for name, kind in dict(re.findall(r"(%\w+) : (tensor<[^>]*>)", " ".join(operands))).items():
        arguments.append(f"{name}: {kind}")
    bounds = " ".join(re.findall(r"query_((?:lengths|offsets)\(.*?\))", clauses))
    types = ", ".join(tensor("?", "?", n, "bf16") for n in (head_size, head_size, value_size))
    return f"""func.func @f({", ".join(arguments)}) -> ({types}) {{
      {"".join(quantizers).replace("BOUNDS", bounds)}
      %dq, %dk, %dv = attn.fused_grad {" ".join(operands)} -> {types}
      return %dq, %dk, %dv : {types}
    }}"""


SCHEDULES = {
    "128, ragged": gradient(128, clauses=f"{WINDOW} {OFFSETS}"),
    "192/128": gradient(192, 128, CAUSAL),
    "mxfp8": gradient(128, clauses=CAUSAL, mx=True),
    "soft cap": gradient(128, clauses=f"{CAUSAL} {SOFT_CAP}"),
    "mask": gradient(128, clauses="mask(%mask : tensor<?x?x?x?xi1>)"),
}


@pytest.mark.parametrize(
    ("name", "target"), [*((name, "sm_90a") for name in SCHEDULES), ("128, ragged", "sm_100a")]
)
def test_schedule_assembles_cleanly(name, target, tmp_path):
    options = f"--target={target}", "--emit=cubin", "-o", tmp_path / "cubin"
    result = compile_source(SCHEDULES[name], *options)
    # A spill and a C75xx line are warnings.
    assert (result.returncode, result.stderr) == (0, "")
