"""What ``torch.compile`` makes of a whole model, and of one call."""

import argparse
import copy
import functools
from collections.abc import Callable
from typing import Any

import torch

import fp8attn
from fp8attn.bench import inputs, measure

TOKENS = 8192
#: The layers of Llama 3 8B. Each takes as long as any other, so a few stand for all.
LLAMA = {
    "hidden_size": 4096,
    "intermediate_size": 14336,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "num_hidden_layers": 2,
    "max_position_embeddings": TOKENS,
}
#: An attention implementation for which Transformers builds no mask, so that SDPA gets `is_causal`.
_MASKLESS = "sdpa-is-causal"

CONTESTANTS = {
    "fp8attn": 'backend="fp8attn", recipe "auto"',
    "inductor": "Inductor alone; before torch 2.14, Transformers builds it a dense causal mask",
    "inductor-causal": "Inductor alone, on a model changed to pass is_causal instead",
    "eager": "not compiled",
}


def prefills(config: dict[str, int], tokens: int, device: str) -> dict[str, Callable[[], Any]]:
    """Each contestant's call on one model with random weights. It gives the last token's logits."""
    import transformers

    transformers.AttentionInterface.register(_MASKLESS, transformers.AttentionInterface()["sdpa"])
    torch.manual_seed(0)
    with torch.device(device):
        create = transformers.AutoModelForCausalLM.from_config
        model = create(transformers.LlamaConfig(**config), dtype=torch.bfloat16).eval()
        prompt = torch.randint(model.config.vocab_size, (1, tokens))
    maskless = copy.deepcopy(model)
    maskless.set_attn_implementation(_MASKLESS)
    options: dict[str, Any] = {"recipe": "auto", "require_fused": True}
    models = {
        "fp8attn": torch.compile(model, backend="fp8attn", options=options),
        "inductor": torch.compile(model),
        "inductor-causal": torch.compile(maskless),
        "eager": model,
    }

    @torch.no_grad()
    def prefill(model: Any) -> Any:
        return model(prompt, logits_to_keep=1).logits

    return {name: functools.partial(prefill, model) for name, model in models.items()}


def prefill(arguments: argparse.Namespace) -> dict[str, Any]:
    layers = LLAMA["num_hidden_layers"]
    print(f"Prefill of {TOKENS} tokens through {layers} layers of Llama 3 8B, in BF16.")
    try:
        calls = prefills(LLAMA, TOKENS, "cuda")
    except ModuleNotFoundError as error:
        print(f"skipped: {error}")
        return {"skipped": str(error)}
    logits = {name: call().double() for name, call in calls.items()}
    errors = {name: measure.relative_error(x, logits["eager"]) for name, x in logits.items()}
    times = measure.milliseconds(calls, arguments.repeats)
    print(f"  {'':16}{'ms':>7}{'/ ours':>8}{'logits vs eager':>17}")
    for name, ms in times.items():
        ratio = ms / times["fp8attn"]
        print(f"  {name:16}{ms:7.2f}{ratio:7.2f}x{errors[name]:17.2%}  {CONTESTANTS[name]}")
    return {"config": LLAMA, "tokens": TOKENS, "milliseconds": times, "errors": errors}


def drop_in(arguments: argparse.Namespace) -> dict[str, Any]:
    print("Causal SDPA from BF16 on 32 heads of 128, in milliseconds.")
    torch_sdpa = torch.nn.functional.scaled_dot_product_attention
    compile_ = functools.partial(torch.compile, fullgraph=True, dynamic=True)
    functions: dict[str, Callable[..., Any]] = {
        "ours": fp8attn.scaled_dot_product_attention,
        "ours, compiled": compile_(fp8attn.scaled_dot_product_attention),
        "torch's, fused": compile_(
            lambda q, k, v, is_causal: torch_sdpa(q, k, v, is_causal=is_causal),
            backend="fp8attn",
            options={"recipe": "auto", "require_fused": True},
        ),
        "torch's": torch_sdpa,
    }
    print(f"  {'S':>6}" + "".join(f"{name:>16}" for name in functions))
    rows = {}
    for length in arguments.lengths:
        shape = (1, length, 32, 128)
        qkv = [x.transpose(1, 2) for x in inputs.generate("normal", shape, shape, "cuda")]
        calls = {name: functools.partial(f, *qkv, is_causal=True) for name, f in functions.items()}
        rows[length] = times = measure.milliseconds(calls, arguments.repeats)
        print(f"  {length:6}" + "".join(f"{ms:16.3f}" for ms in times.values()), flush=True)
    return {"milliseconds": rows}
