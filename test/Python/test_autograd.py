"""Autograd, torch.compile, delayed scaling, and `attention_backward`."""

import copy
import dataclasses
import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from torch._dynamo.testing import CompileCounterWithBackend
from torch.autograd import forward_ad
from torch.utils.checkpoint import checkpoint

import fp8attn
import gradients
import harness
import reference
from harness import DEVICE, E4M3, E5M2, assert_same_bits, random, tensors

torch_sdpa = torch.nn.functional.scaled_dot_product_attention


def inputs(length=140, **options):
    return tensors(length, head_size=64, heads=2, **options)


def packed_block(sdpa, x):
    """Q, K and V are slices of one tensor, and the output's gradient is a view too."""
    q, k, v = x.permute(2, 0, 3, 1, 4)
    return sdpa(q, k, v, is_causal=True).transpose(1, 2).flatten(2)


def differentiate(function, x):
    leaf = x.detach().requires_grad_()
    out = function(leaf)
    return torch.autograd.grad(out, leaf, random(*out.shape, seed=3).to(out.dtype))[0]


def block(x):
    return packed_block(fp8attn.scaled_dot_product_attention, x)


def test_the_drop_in_with_a_packed_input():
    x = random(2, 140, 3, 2, 64).bfloat16()
    expected = differentiate(lambda x: packed_block(torch_sdpa, x), x.double())
    gradients.assert_close(differentiate(block, x).unbind(2), expected.unbind(2))


def test_autocast_gives_gradients_of_the_inputs_type():
    x = random(2, 140, 3, 2, 64).bfloat16()
    with torch.autocast(DEVICE, torch.bfloat16):
        assert_same_bits(differentiate(block, x.float()), differentiate(block, x).float())


def test_checkpointing():
    x = random(2, 140, 3, 2, 64).bfloat16()
    recomputed = differentiate(lambda x: checkpoint(block, x, use_reentrant=False), x)
    assert_same_bits(recomputed, differentiate(block, x))


def test_compiles_once_for_all_lengths():
    counter = CompileCounterWithBackend("inductor" if harness.ON_GPU else "aot_eager")
    compiled = torch.compile(block, backend=counter, fullgraph=True)
    for length in (140, 150, 171):
        x = random(2, length, 3, 2, 64).bfloat16()
        assert_same_bits(differentiate(compiled, x), differentiate(block, x))
    assert counter.frame_count == 2, "one graph for the first length, and one dynamic graph"


@pytest.mark.parametrize("recipe", ["auto", pytest.param("mxfp8", marks=pytest.mark.gpu)])
def test_inductor_with_sinks_and_lengths(recipe):
    qkv, sinks, lengths = inputs(), random(2), harness.integers([100])
    options = {"query_lengths": lengths, "key_lengths": lengths, "window": (100, 20)}

    def differentiate_with(attend):
        leaves = [x.detach().requires_grad_() for x in (*qkv, sinks)]
        out = attend(*leaves[:3], sinks=leaves[3], recipe=recipe, **options)
        return torch.autograd.grad(out, leaves, gradients.output_grad(qkv[0], qkv[2]))

    compiled = differentiate_with(torch.compile(harness.attention, fullgraph=True))
    for x, y in zip(compiled, differentiate_with(harness.attention), strict=True):
        assert_same_bits(x, y)


def test_only_the_inputs_that_need_one_get_a_gradient():
    q, k, v = inputs()
    harness.attention(q, k, v.requires_grad_(), causal=True).sum().backward()
    expected = gradients.expected((q, k, v), torch.ones_like(v), causal=True)
    assert reference.relative_error(v.grad, expected[2]) < gradients.GATES[E4M3]
    assert (q.grad, k.grad) == (None, None)


def test_deterministic_mode():
    x = random(2, 140, 3, 2, 64).bfloat16()
    expected = differentiate(block, x)
    torch.use_deterministic_algorithms(True)
    try:
        assert_same_bits(differentiate(block, x), expected)
    finally:
        torch.use_deterministic_algorithms(False)


@pytest.mark.gpu
def test_cuda_graph():
    x = random(2, 140, 3, 2, 64).bfloat16().requires_grad_()
    graphed = torch.cuda.make_graphed_callables(block, (x.detach().clone().requires_grad_(),))
    assert_same_bits(differentiate(graphed, x * 2), differentiate(block, x * 2))


@pytest.mark.gpu
def test_a_small_gpt_reaches_the_loss_of_bfloat16():
    command = [sys.executable, Path(__file__).parents[2] / "examples/train_gpt.py"]
    report = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    losses = {name: float(loss) for name, loss in re.findall(r"(?m)^(\w+) +(\d+\.\d+)", report)}
    for name in ("FP8", "MXFP8"):
        assert losses[name] == pytest.approx(losses["BF16"], rel=0.01), report


# ===------------------------------------------------------------------------------------------===
# Delayed scaling
# ===------------------------------------------------------------------------------------------===


def test_delayed_scaling():
    recipe = fp8attn.DelayedScaling(history=2, margin=1).to(DEVICE)
    amaxes = []
    for seed in range(3):
        qkv = inputs(seed=seed)
        grad_out = gradients.output_grad(qkv[0], qkv[2], seed + 10) * 1e-4
        gradients.check(qkv, grad_out, recipe=recipe, grad_dtype=E5M2, causal=True)
        amaxes.insert(0, [float(x.abs().max()) for x in (*qkv, grad_out)])
    history = [recipe.amaxes(name).tolist() for name in ("q", "k", "v", "grad_out")]
    assert history == [list(steps) for steps in zip(*amaxes[:2], strict=True)]

    # The scales are those of the history, so a V that has grown saturates.
    restored = fp8attn.DelayedScaling(history=2, margin=1).to(DEVICE)
    restored.load_state_dict(copy.deepcopy(recipe).bfloat16().state_dict())
    q, k, v = qkv
    out = harness.attention(q, k, torch.full_like(v, 100), recipe=restored.eval(), causal=True)
    assert out.float().mean() == pytest.approx(2 * max(history[2]), rel=0.02)
    assert restored.amaxes("v").tolist() == history[2]


def test_delayed_scaling_in_a_compiled_model():
    eager, compiled = (fp8attn.DelayedScaling().to(DEVICE) for _ in range(2))

    def attend(x, recipe):
        options = {"layout": "bhsd", "grad_dtype": E5M2, "causal": True}
        return fp8attn.attention(x * 2, x, x, recipe=recipe, **options) + 1

    model = torch.compile(attend, backend="aot_eager")
    for seed in range(2):
        x, _, _ = inputs(seed=seed)
        expected = differentiate(lambda x: attend(x, eager), x)
        assert_same_bits(differentiate(lambda x: model(x, compiled), x), expected)
    assert torch.equal(compiled.amax_history, eager.amax_history)


# ===------------------------------------------------------------------------------------------===
# attention_backward
# ===------------------------------------------------------------------------------------------===


def forward(qkv, **options):
    operands = harness.quantize(*qkv, for_backward=True, **options)
    return (*operands, *harness.attention(*operands, return_lse=True, causal=True))


def test_layouts_fp8_gradients_and_amaxes():
    qkv = inputs(batch=2)
    *operands, out, lse = forward(qkv, recipe="tensor")
    grad_out = harness.quantized(gradients.output_grad(qkv[0], qkv[2]), dtype=E5M2)
    expected = gradients.expected(qkv, harness.dequantized(grad_out), causal=True)

    def sbhd(x):
        return x.permute(2, 0, 1, 3).contiguous()

    results = fp8attn.attention_backward(
        *operands,
        sbhd(out),
        lse,
        harness.with_data(grad_out, sbhd(grad_out.data)),
        causal=True,
        layout="bhsd",
        out_layout="sbhd",
        result_layout="bshd",
        result_dtype=E4M3,
        result_scale=1 / 32,
        return_amax=("q", "k", "v"),
    )
    assert all(x.dtype == E4M3 and x.is_contiguous() for x in results[:3])
    gradients.assert_close([x.transpose(1, 2).float() / 32 for x in results[:3]], expected)
    for name, exact in zip("qkv", expected, strict=True):
        assert results.amax[name] == pytest.approx(exact.abs().max().item(), rel=0.15)


X = torch.zeros(1, 2, 8, 64, dtype=torch.bfloat16, device=DEVICE)
FP8 = fp8attn.Quantized(X.to(E4M3), 1.0)
LSE = X[..., 0].float()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"q": X}, "q must be the Quantized that attention got"),
        ({"q": fp8attn.Quantized(FP8.data, LSE[..., None] + 1)}, "with for_backward=True"),
        ({"v": dataclasses.replace(FP8, packed_head_size=64)}, "v is packed"),
        ({"v": fp8attn.Quantized(X.to(E5M2), 1.0)}, "dtype of v must be"),
        ({"out": X[:, :, :4]}, r"out must be \[1, 2, 8, 64\]"),
        ({"out": None}, "out must be a dense"),
        ({"lse": LSE.half()}, "dtype of lse"),
        ({"grad_lse": LSE[0]}, r"grad_lse must be \[1, 2, 8\]"),
        ({"grad_out": FP8.data}, "grad_out must be a float tensor or a Quantized"),
        ({"grad_out": FP8, "grad_scale": 1.0}, "quantized already"),
        ({"grad_dtype": torch.half}, "grad_dtype must be one of"),
        ({"result_dtype": E4M3}, "result_scale must be given"),
        ({"result_layout": "thd"}, "result_layout must be one of"),
        ({"wanted": ("sinks",)}, "wanted must name a tensor that is given"),
        ({"wanted": "q"}, "wanted must be a tuple"),
        ({"return_amax": ("lse",)}, "each of return_amax must be one of"),
    ],
    ids=lambda x: x if isinstance(x, str) else "",
)
def test_bad_arguments_of_the_backward_call(changes, message):
    arguments = {"q": FP8, "k": FP8, "v": FP8, "out": X, "lse": LSE, "grad_out": X}
    with pytest.raises(fp8attn.ArgumentError, match=message):
        fp8attn.attention_backward(**arguments | changes, layout="bhsd")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"bias": X[..., :8].clone().requires_grad_()}, "bias requires a gradient"),
        ({"alibi_slopes": LSE[0, :, 0].clone().requires_grad_()}, "slopes requires a gradient"),
        ({"k": FP8}, "k must be a float tensor for autograd"),
        ({"k": FP8.data}, "dtype of k"),
        ({"out": X}, "out cannot be used with autograd"),
        ({"out_dtype": E4M3, "out_scale": 1.0}, "out_scale cannot be used with autograd"),
        ({"grad_dtype": torch.half}, "grad_dtype must be one of"),
        ({"recipe": fp8attn.DelayedScaling().to("meta")}, "recipe is on meta"),
    ],
    ids=lambda x: x if isinstance(x, str) else "",
)
def test_what_autograd_refuses(changes, message):
    with pytest.raises(fp8attn.ArgumentError, match=message):
        fp8attn.attention(
            **{"q": X.clone().requires_grad_(), "k": X, "v": X} | changes, layout="bhsd"
        )


def test_there_is_no_second_or_forward_derivative():
    q = X.clone().requires_grad_()
    with pytest.raises(fp8attn.ArgumentError, match="no second derivative"):
        torch.autograd.grad(harness.attention(q, X, X, causal=True), q, X, create_graph=True)
    with forward_ad.dual_level(), pytest.raises(fp8attn.ArgumentError, match="k has a tangent"):
        harness.attention(X, forward_ad.make_dual(X, X), X)
