"""``torch.compile(backend="fp8attn")`` and ``fp8attn.explain``, against the models' own results."""

import math
import subprocess
import sys
from pathlib import Path

import pytest
import tomllib
import torch
import torch.nn.functional as F
import torch_graphs as graphs
import transformers
from torch_graphs import DEVICE, Uncompiled, error, operands, ops, quantized

import fp8attn
from fp8attn import _launch

FUSED = "fp8attn.captured.default"
#: The kernel rounds the probabilities, which these graphs do not.
TOLERANCE = 0.04
#: A recipe also rounds Q, K and V.
RECIPE_TOLERANCE = 0.07


@pytest.fixture(autouse=True)
def _inference():
    torch.compiler.reset()
    with torch.no_grad():
        yield


def only(explanation):
    (attention,) = explanation.attentions
    return attention


@pytest.mark.parametrize("function", graphs.spellings(0))
def test_each_spelling_fuses(function):
    backend, inputs = Uncompiled(), operands()
    assert error(torch.compile(function, backend=backend)(*inputs), function(*inputs)) < TOLERANCE
    assert set(ops(*backend.graphs)) == {FUSED}
    masks = {x.mask for x in fp8attn.explain(function, *inputs).attentions}
    assert masks == {graphs.FUSIBLE[function]}


@pytest.mark.parametrize(
    "function", [graphs.causal_gqa, pytest.param(graphs.baddbmm_by_hand, marks=pytest.mark.gpu)]
)
def test_a_new_length_compiles_nothing(function):
    backend = Uncompiled()
    compiled = torch.compile(function, backend=backend, dynamic=True)
    compiled(*operands(40))
    kernels = _launch._program.cache_info().currsize
    assert error(compiled(*operands(23)), function(*operands(23))) < TOLERANCE
    assert (len(backend.graphs), _launch._program.cache_info().currsize) == (1, kernels)


def test_a_dynamic_head_size_and_scale_become_guards():
    def attend(q, k, v, scale):
        q, k, v = quantized(q, k, v)
        return (q @ k.mT * scale).softmax(-1) @ v

    backend = Uncompiled()
    compiled = torch.compile(attend, backend=backend, dynamic=True)
    for size, scale in ((64, 0.125), (32, 0.125), (64, 0.25)):
        inputs = [x[..., :size].contiguous() for x in operands()]
        assert error(compiled(*inputs, scale), attend(*inputs, scale)) < TOLERANCE
    nodes = [x for module in backend.graphs for x in module.graph.nodes if str(x.target) == FUSED]
    assert len(nodes) == 3
    assert not any("score_input" in node.args[1] for node in nodes)


def test_inductor_compiles_the_rest():
    def attend(q, k, v):
        return F.scaled_dot_product_attention(q + v, k, v, is_causal=True).transpose(1, 2)

    options = {"recipe": "auto", "require_fused": True, "max_autotune": False}
    compiled = torch.compile(attend, backend="fp8attn", options=options, dynamic=True)
    for inputs in (operands(40), operands(23)):
        q, k, v = inputs
        expected = fp8attn.scaled_dot_product_attention(q + v, k, v, is_causal=True)
        with torch.compiler.set_stance("fail_on_recompile" if q.shape[2] == 23 else "default"):
            actual = compiled(*inputs)
        assert torch.equal(actual, expected.transpose(1, 2))
        assert actual.stride() == attend(*inputs).stride()


def test_without_quantizers_nothing_is_rounded():
    inputs = operands()
    with pytest.warns(fp8attn.fx.NotFusedWarning, match="the query is not quantized to FP8"):
        actual = torch.compile(graphs.unquantized, backend="fp8attn")(*inputs)
    assert torch.equal(actual, graphs.unquantized(*inputs))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"require_fused": True}, "0 of 1 attentions fused.* is not quantized"),
        ({"recipe": "int8"}, "recipe must be one of None, 'auto'"),
        ({"recipes": "auto"}, "Unexpected optimization option recipes"),
    ],
)
def test_options_that_fail(options, message):
    with pytest.raises(RuntimeError, match=message):
        torch.compile(graphs.unquantized, backend="fp8attn", options=options)(*operands())


def test_torch_finds_the_backend_of_an_installed_package(tmp_path):
    root = Path(__file__).parents[2]
    project = tomllib.loads((root / "pyproject.toml").read_text())["project"]
    target = project["entry-points"]["torch_dynamo_backends"]["fp8attn"]
    (metadata := tmp_path / "fp8attn-0.dist-info").mkdir()
    (metadata / "entry_points.txt").write_text(f"[torch_dynamo_backends]\nfp8attn = {target}")
    code = (
        f"import sys, torch; sys.path += {[str(tmp_path), str(root / 'python')]}\n"
        "print(torch._dynamo.lookup_backend('fp8attn').__module__)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "fp8attn.fx\n"


def test_gradients_are_those_of_the_model():
    inputs = [x.requires_grad_() for x in operands()]
    compiled = torch.compile(graphs.unquantized, backend="fp8attn", options={"recipe": "auto"})
    with torch.enable_grad():
        assert "needs gradients" in only(fp8attn.explain(graphs.decomposed, *inputs)).reason
        with pytest.warns(fp8attn.fx.NotFusedWarning, match="needs gradients.*torch.no_grad"):
            outputs = compiled(*inputs), graphs.unquantized(*inputs)
        actual, expected = (torch.autograd.grad(x, inputs, inputs[0]) for x in outputs)
    torch.testing.assert_close(actual, expected)


def returns_probabilities(q, k, v):
    q, k, v = quantized(q, k, v)
    probabilities = (q @ k.mT).softmax(-1)
    return probabilities @ v, probabilities


def rotates_afterwards(q, k, v):
    q, k, v = quantized(q, k, v)
    return F.scaled_dot_product_attention(q + q.flip(-1), k, v)


def drops_out(q, k, v):
    q, k, v = quantized(q, k, v)
    return F.dropout((q @ k.mT).softmax(-1), 0.5) @ v


def flexes(q, k, v):
    from torch.nn.attention.flex_attention import flex_attention

    return flex_attention(q, k, v)


@pytest.mark.parametrize(
    ("function", "blocker", "reason"),
    [
        (returns_probabilities, "test_compile.py", "the probabilities are also used"),
        (rotates_afterwards, "add 'add'", "changes the query after it has been dequantized"),
        (drops_out, "test_compile.py", "probabilities"),
        (flexes, "flex_attention", "no translation"),
    ],
)
def test_a_miss_names_its_node(function, blocker, reason):
    attention = only(fp8attn.explain(function, *operands()))
    assert not attention.fused
    assert blocker in attention.blocker
    assert reason in attention.reason
    assert attention.fix


def test_explain_neither_runs_the_model_nor_uses_up_its_recompilations():
    def attend(q, k, v):
        return graphs.sdpa(q.mul_(2), k, v)

    inputs = operands(8)
    for _ in range(torch._dynamo.config.recompile_limit + 1):
        assert only(fp8attn.explain(attend, *inputs)).fused
    assert torch.equal(inputs[0], operands(8)[0])


def test_explain_follows_graph_breaks_and_control_flow():
    def attend(q, k, v):
        q = graphs.unquantized(q, k, v)
        torch._dynamo.graph_break()
        return torch.cond(q.sum() > 0, graphs.sdpa, lambda q, k, v: q + k, (q, k, v))

    assert [x.fused for x in fp8attn.explain(attend, *operands()).attentions] == [False, True]


def test_a_classifier_is_no_attention():
    def classify(q, k, v):
        return F.linear(graphs.sdpa(q, k, v).mean(2), k[0, 0], v[0, 0, :, 0]).softmax(-1)

    assert only(fp8attn.explain(classify, *operands())).fused


def test_autocast():
    backend, inputs = Uncompiled(), operands(dtype=torch.float32)
    with torch.autocast(DEVICE, torch.bfloat16):
        actual, expected = (
            f(*inputs)
            for f in (torch.compile(graphs.decomposed, backend=backend), graphs.decomposed)
        )
    assert (actual.dtype, ops(*backend.graphs)) == (torch.bfloat16, [FUSED])
    assert error(actual, expected) < TOLERANCE


def test_a_mask_that_is_a_buffer_may_change():
    class Masked(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.keep = torch.nn.Buffer(torch.ones(40, 40, dtype=torch.bool, device=DEVICE).tril())

        def forward(self, q, k, v):
            q, k, v = quantized(q, k, v)
            return (q @ k.mT / 8).masked_fill(~self.keep, -math.inf).softmax(-1) @ v

    model = Masked()
    compiled = torch.compile(model, backend=Uncompiled())
    for _ in range(2):
        assert error(compiled(*operands()), model(*operands())) < TOLERANCE
        model.keep.fill_(True)


SIZES = {
    "vocab_size": 64,
    "hidden_size": 64,
    "intermediate_size": 32,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
}
GROUPED = {
    **SIZES,
    "hidden_act": "relu",
    "num_key_value_heads": 1,
    "head_dim": 32,
    "sliding_window": 8,
}
EXPERTS = {**GROUPED, "num_local_experts": 2, "num_experts_per_tok": 1}


LATENT = {
    **SIZES,
    "hidden_act": "relu",
    "num_key_value_heads": 2,
    "q_lora_rank": 16,
    "v_head_dim": 32,
}
T5 = {"vocab_size": 64, "d_model": 64, "d_ff": 32, "num_layers": 1, "num_heads": 2}


def transformer(name, config, implementation):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(name, **config)
    kind = transformers.AutoModelForTextEncoding if name == "t5" else transformers.AutoModel
    return kind.from_config(config, attn_implementation=implementation).eval().to(DEVICE)


def prompt(length):
    tokens = torch.randint(64, (2, length), device=DEVICE)
    return {"input_ids": tokens, "attention_mask": torch.ones_like(tokens).tril(length - 4)}


@pytest.mark.filterwarnings("ignore:Dynamo detected")
@pytest.mark.parametrize(
    ("name", "config", "implementation", "mask"),
    [
        ("gemma2", GROUPED, "eager", "causal top_left, left = 7 + soft cap"),
        ("gpt_oss", EXPERTS, "eager", "causal top_left, left = 7 + sinks"),
        pytest.param("deepseek_v3", LATENT, "sdpa", "causal top_left", marks=pytest.mark.gpu),
        ("bert", SIZES, "eager", "none"),
        ("t5", T5, "sdpa", "bias"),
    ],
)
def test_the_masks_of_transformers(name, config, implementation, mask):
    model = transformer(name, config, implementation)
    assert only(fp8attn.explain(model, prompt(24)["input_ids"], recipe="auto")).mask == mask


@pytest.mark.filterwarnings("ignore:Dynamo detected")
@pytest.mark.parametrize(
    ("name", "config", "implementation"),
    [
        ("llama", GROUPED, "sdpa"),
        ("gpt2", SIZES, "eager"),
        pytest.param("gemma2", GROUPED, "eager", marks=pytest.mark.gpu),
        pytest.param("bert", SIZES, "sdpa", marks=pytest.mark.gpu),
        pytest.param("t5", T5, "eager", marks=pytest.mark.gpu),
    ],
)
def test_transformers_on_padded_prompts(name, config, implementation):
    model = transformer(name, {**config, "initializer_range": 0.1}, implementation)
    compiled = torch.compile(model, backend=(backend := Uncompiled("auto")))
    inputs = prompt(24)
    assert 0 < error(compiled(**inputs)[0], model(**inputs)[0]) < RECIPE_TOLERANCE
    assert ops(*backend.graphs) == [FUSED]


def test_torch_s_own_layers():
    layer = torch.nn.TransformerEncoderLayer(64, 2, 32, batch_first=True, device=DEVICE).eval()
    x = operands(dtype=torch.float32)[0][0]
    assert "set_fastpath_enabled(False)" in only(fp8attn.explain(layer, x, recipe="auto")).fix

    def attend(x):
        return layer.self_attn(x, x, x.flip(1))[0]

    actual = torch.compile(attend, backend=Uncompiled("auto"))(x)
    assert 0 < error(actual, attend(x)) < RECIPE_TOLERANCE


@pytest.mark.gpu
@pytest.mark.parametrize("kernel", ["CUDNN_ATTENTION", "EFFICIENT_ATTENTION", "FLASH_ATTENTION"])
@pytest.mark.parametrize("function", [graphs.causal_gqa, graphs.padding_mask])
def test_each_of_torch_s_kernels_fuses(function, kernel):
    kernels = torch.nn.attention.SDPBackend
    backend, inputs = Uncompiled(), operands(43)
    with torch.nn.attention.sdpa_kernel([getattr(kernels, kernel), kernels.MATH]):
        actual = torch.compile(function, backend=backend)(*inputs)
    assert error(actual, function(*inputs)) < TOLERANCE
    assert ops(*backend.graphs) == [FUSED]


@pytest.mark.gpu
def test_cuda_graphs():
    compiled = torch.compile(graphs.decomposed, backend="fp8attn", mode="reduce-overhead")
    for scale in (1, 0.5, 0.25, 0.125):
        inputs = [x * scale for x in operands()]
        assert error(compiled(*inputs), graphs.decomposed(*inputs)) < TOLERANCE
