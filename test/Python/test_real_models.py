"""The examples and the parts of the benchmark that take real models, here on tiny random ones."""

import runpy
from pathlib import Path

import pytest
import torch
import transformers

import fp8attn
import harness
import reference
from fp8attn.bench import activations, compiled

EXAMPLES = Path(__file__).parents[2] / "examples"
LLAMA = {
    "vocab_size": 100,
    "hidden_size": 128,
    "intermediate_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "initializer_range": 0.05,
}


@pytest.fixture
def model():
    torch.manual_seed(0)
    return transformers.LlamaForCausalLM(transformers.LlamaConfig(**LLAMA)).eval()


def test_perplexity_compares_with_the_model_s_own_loss(model):
    example = runpy.run_path(EXAMPLES / "perplexity.py")
    tokens = torch.randint(100, (40,), device=harness.DEVICE)
    loss = model.to(harness.DEVICE)(tokens[None], labels=tokens[None]).loss.item()
    names = [example["on_16_bits"](x, torch.bfloat16) for x in ("sdpa", "fp8attn")]
    exact, ours, divergence = example["compare"](model, tokens, names).mean(1).tolist()
    assert exact == pytest.approx(loss, rel=1e-3)
    assert ours == pytest.approx(loss, rel=1e-2)
    assert 1e-5 < divergence < 1e-2


def test_recorded_heads_attend_as_in_the_model_and_fill_the_grid(model, tmp_path):
    attention, outputs = model.model.layers[1].self_attn, []
    attention.scaling = 0.5
    attention.o_proj.register_forward_pre_hook(lambda _, inputs: outputs.append(inputs[0]))
    record = runpy.run_path(EXAMPLES / "activations.py")["record"]
    torch.save({"llama": record(model, torch.randint(100, (1, 40)), 30, 2)}, tmp_path / "real.pt")

    tiled = activations.tile(activations.load(tmp_path / "real.pt")["llama"], (2, 70, 3, 64), "cpu")
    assert all(x.is_contiguous() and torch.equal(x[:, :40], x[:, 30:]) for x in tiled)
    out = reference.attention(*(x.transpose(1, 2) for x in tiled), causal=True).out
    assert reference.relative_error(out[1, 0, :30], outputs[0][0, :30, 64:]) < 0.02


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (None, "holds no activations: FileNotFoundError"),
        ({}, "holds no activations"),
        ({"vit": torch.zeros(2, 4, 1, 64)}, r"'vit' in .* must be \[3, .* but is \[2, 4, 1, 64\]"),
    ],
)
def test_a_file_without_activations(contents, message, tmp_path):
    if contents is not None:
        torch.save(contents, tmp_path / "real.pt")
    with pytest.raises(fp8attn.Error, match=message):
        activations.load(tmp_path / "real.pt")


@pytest.mark.gpu
def test_the_prefills_agree():
    logits = {name: call() for name, call in compiled.prefills(LLAMA, 300, "cuda").items()}
    for x in logits.values():
        assert reference.relative_error(x, logits["eager"]) <= harness.UNQUANTIZED_GATE
