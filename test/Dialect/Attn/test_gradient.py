"""Checks the evaluator and the decomposition of the gradient ops against PyTorch's autograd."""

import re
import subprocess

import pytest
import torch
from test_evaluator import OPT, evaluate, type_of

import reference

LLVM = "/usr/lib/llvm-22"
LOWERING = """--convert-elementwise-to-linalg --one-shot-bufferize=bufferize-function-boundaries
    --convert-linalg-to-loops --expand-strided-metadata --lower-affine --arith-expand
    --convert-arith-to-apfloat --convert-scf-to-cf --convert-to-llvm --reconcile-unrealized-casts"""


def decompose(constants, body, like):
    """As `evaluate`, but runs the decomposition on the CPU."""
    lines = ["func.func private @printMemrefF32(tensor<*xf32>)", "func.func @main() {"]
    for name, tensor in constants.items():
        data = tensor.flatten().view(torch.uint8).numpy().tobytes().hex()
        lines.append(f'%{name} = arith.constant dense<"0x{data}"> : {type_of(tensor)}')
    lines += [body, f"%any = tensor.cast %result : {type_of(like)} to tensor<*xf32>"]
    text = "\n".join([*lines, "call @printMemrefF32(%any) : (tensor<*xf32>) -> ()", "return", "}"])
    names = ["apfloat_wrappers", "c_runner_utils", "runner_utils"]
    libraries = ",".join(f"{LLVM}/lib/libmlir_{name}.so" for name in names)
    for command in (
        [OPT, "--attn-decompose"],
        [f"{LLVM}/bin/mlir-opt", *LOWERING.split()],
        [f"{LLVM}/bin/mlir-runner", "--entry-point-result=void", f"--shared-libs={libraries}"],
    ):
        text = subprocess.check_output(command, input=text, text=True)
    numbers = re.findall(r"[^\s,\[\]]+", text.split("data =")[1])
    return torch.tensor(list(map(float, numbers))).view(like.shape)


#: A score region that uses every rule, and the same in torch.
SCORE = """score_inputs(%bias : tensor<1x4x7x9xf32>) score {
    ^bb0(%x: f32, %i: i32, %j: i32, %b: f32):
      %two = arith.constant 2.0 : f32
      %t = math.tanh %x : f32
      %e = math.exp %t : f32
      %a = math.absf %x : f32
      %p = math.fma %a, %e, %two : f32
      %r = math.sqrt %p : f32
      %l = math.log %p : f32
      %d = arith.divf %l, %r : f32
      %n = arith.negf %d : f32
      %m = arith.mulf %x, %t : f32
      %high = arith.maximumf %m, %b : f32
      %less = arith.cmpf olt, %x, %b : f32
      %s = arith.select %less, %high, %x : f32
      %u = arith.subf %s, %n : f32
      %logit = arith.addf %u, %b : f32
      attn.yield %logit : f32
    }"""


def score(x, b):
    p = x.abs() * x.tanh().exp() + 2
    return torch.where(x < b, torch.maximum(x * x.tanh(), b), x) + p.log() / p.sqrt() + b


@pytest.mark.parametrize("run", [evaluate, decompose])
@pytest.mark.parametrize("index", range(4), ids=["query", "key", "value", "sinks"])
def test_sdpa_grad(run, index):
    generator = torch.Generator().manual_seed(0)
    shapes = {"q": (2, 4, 7, 6), "k": (2, 2, 9, 6), "v": (2, 2, 9, 5), "sinks": (4,)}
    shapes |= {"do": (2, 4, 7, 5), "dlse": (2, 4, 7), "bias": (1, 4, 7, 9), "mean": (2, 2, 6)}
    x = {name: torch.randn(shape, generator=generator) for name, shape in shapes.items()}
    x |= {"queries": torch.tensor([7, 5]).int(), "keys": torch.tensor([9, 3]).int()}

    inputs = q, k, v, sinks = [x[name].double().requires_grad_() for name in list(shapes)[:4]]
    keys = k + x["mean"][:, :, None]
    scores = 0.7 * q @ keys.repeat_interleave(2, 1).mT
    out, lse, _ = reference.attention(
        q * 0,
        keys,
        v,
        bias=score(scores, x["bias"].double()),
        causal="bottom_right",
        window=(4, None),
        sinks=sinks,
        query_lengths=x["queries"],
        key_lengths=x["keys"],
    )
    loss = (out * x["do"]).sum() + (lse * x["dlse"])[lse.isfinite()].sum()
    expected = torch.autograd.grad(loss, inputs)[index].float()
    x |= {"o": out.detach().float(), "lse": lse.detach().float()}
    x["k"][1, :, 3:] = x["v"][1, :, 3:] = x["q"][1, :, 5:] = x["do"][1, :, 5:] = torch.nan

    clauses = "query q, key k, value v, output_grad do, output o, lse lse, lse_grad dlse, "
    clauses += "key_mean mean, sinks sinks, query_lengths queries, key_lengths keys"
    pairs = [clause.split() for clause in clauses.split(", ")]
    names = ", ".join("%result" if i == index else f"%r{i}" for i in range(4))
    body = f"""{names} = attn.sdpa_grad {" ".join(f"{c}(%{n} : {type_of(x[n])})" for c, n in pairs)}
        scale(0.7) band<causal bottom_right, left = 4> {SCORE}
        -> {", ".join(type_of(x[n]) for n in "qkv")} sinks_grad(tensor<4xf32>)"""
    torch.testing.assert_close(run(x, body, expected), expected, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("run", [evaluate, decompose])
@pytest.mark.parametrize("index", range(3), ids=["query", "key", "value"])
def test_fused_grad_reads_columnwise_operands(run, index):
    """Each is the other orientation times a factor, which must show in its gradient alone."""
    generator = torch.Generator().manual_seed(0)
    x = {
        name: torch.randn(1, 1, 6, 4, generator=generator).to(torch.float8_e4m3fn)
        for name in ("q", "k", "v", "do")
    }
    x |= {f"s{n}": torch.tensor(n / 2) for n in (1, 2, 3, 5, 7)}
    inputs = [(x[name].double() / 2).requires_grad_() for name in "qkv"]
    out, lse, _ = reference.attention(*inputs)
    expected = (
        torch.autograd.grad(out, inputs, x["do"].double())[index].float() * (5, 3, 3.5)[index]
    )
    x |= {"o": out.detach().float(), "lse": lse.detach().float()}

    data, packed, wide = type_of(x["q"]), "tensor<1x1x1x32x128xf8E4M3FN>", type_of(expected)

    def operand(clause, name, scale, data=data):
        return f"{clause}(%{name}, %s{scale} blocks [*, *, *, *] : {data}, tensor<f32>)"

    names = ", ".join("%result" if i == index else f"%r{i}" for i in range(3))
    body = f"""%packed = attn.pack %k : {data} -> {packed}
        {names} = attn.fused_grad {operand("query", "q", 1)} {operand("key", "k", 1)}
        {operand("value", "v", 1)} {operand("output_grad", "do", 2)}
        output(%o : {wide}) lse(%lse : tensor<1x1x6xf32>) {operand("columnwise_query", "q", 3)}
        {operand("columnwise_key", "packed", 5, packed)}
        {operand("columnwise_output_grad", "do", 7)}
        -> {wide}, {wide}, {wide}"""
    torch.testing.assert_close(run(x, body, expected), expected, rtol=1e-4, atol=1e-5)
