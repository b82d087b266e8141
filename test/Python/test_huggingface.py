"""``attn_implementation="fp8attn"`` against Transformers' eager attention, on small models."""

import pytest
import torch
import transformers

import fp8attn.huggingface
import harness
import reference
from fp8attn.bench import inputs

SIZES = {
    "vocab_size": 100,
    "hidden_size": 128,
    "intermediate_size": 64,
    "num_hidden_layers": 1,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 64,
    # Large enough that the softmax is far from uniform.
    "initializer_range": 0.08,
}
MODELS = {
    "llama": {},
    "mistral": {"sliding_window": 20},
    "gemma2": {"attn_logit_softcapping": 0.5, "query_pre_attn_scalar": 64},
    "gpt_oss": {"num_local_experts": 2, "num_experts_per_tok": 2, "sliding_window": 20},
}


def build(name, **options):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(name, **SIZES, **MODELS[name], **options)
    model = transformers.AutoModel.from_config(
        config, attn_implementation="fp8attn", dtype=torch.bfloat16
    )
    return model.to(harness.DEVICE).eval()


def attention_outputs(model, tokens, mask):
    """What the attention layer gives for a prompt, a chunk after it, and one more token."""
    outputs, cache = [], {}
    hook = model.layers[0].self_attn.register_forward_hook(lambda *call: outputs.append(call[2][0]))
    with hook, torch.inference_mode():
        for start, end in ((0, 50), (50, 59), (59, 60)):
            step = model(tokens[:, start:end], mask[:, :end], use_cache=True, **cache)
            cache = {name: x for name, x in step.items() if isinstance(x, transformers.Cache)}
    return torch.cat(outputs, 1)[mask.bool()]


@pytest.mark.parametrize("padding", [0, 13])
@pytest.mark.parametrize("name", MODELS)
def test_matches_eager_attention(name, padding):
    model = build(name)
    tokens = torch.randint(100, (2, 60)).to(harness.DEVICE)
    mask = torch.ones_like(tokens)
    mask[0, :padding] = 0
    actual = attention_outputs(model, tokens, mask)
    model.set_attn_implementation("eager")
    expected = attention_outputs(model, tokens, mask)
    assert 0 < reference.relative_error(actual, expected) <= harness.UNQUANTIZED_GATE


def test_large_channels_are_rotated_unless_there_is_a_gradient():
    q, k, v = (
        x.transpose(1, 2)
        for x in inputs.generate("outliers", *[(1, 256, 2, 64)] * 2, harness.DEVICE)
    )
    module = torch.nn.Module()

    def error(q):
        out, _ = fp8attn.huggingface.forward(module, q, k, v, None, is_causal=False)
        return reference.relative_error(out.transpose(1, 2), reference.attention(q, k, v).out)

    with torch.no_grad():
        rotated = error(q)
        module.config = transformers.PreTrainedConfig(fp8attn_rotate=False)
        assert rotated < 0.9 * error(q)
    del module.config
    assert fp8attn.huggingface.forward(module, q.requires_grad_(), k, v, None)[0].requires_grad


def test_dropout_is_refused():
    model = build("llama", attention_dropout=0.1).train()
    with pytest.raises(fp8attn.ArgumentError, match="dropout must be 0"), torch.no_grad():
        model(torch.zeros(1, 4, dtype=torch.long, device=harness.DEVICE))
