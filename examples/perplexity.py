"""The perplexity of pretrained models with FP8 attention in every layer, and with 16-bit attention.

    python examples/perplexity.py book.txt

The rest of each model stays in float32, so that its own rounding adds no noise. Without a GPU the
attention runs on the simulator, which takes minutes for each model.
"""

import argparse
import os
from pathlib import Path

import torch
import torch.nn.functional as F
import transformers.masking_utils

import fp8attn.huggingface

MODELS = ["openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"]


def on_16_bits(implementation, dtype):
    """The name of an attention that rounds its operands to `dtype` first."""
    attend = transformers.AttentionInterface()[implementation]

    def forward(module, query, key, value, *args, **kwargs):
        out, _ = attend(module, query.to(dtype), key.to(dtype), value.to(dtype), *args, **kwargs)
        return out.float(), None

    transformers.AttentionInterface.register(name := f"rounded-{implementation}", forward)
    transformers.AttentionMaskInterface.register(name, transformers.masking_utils.sdpa_mask)
    return name


@torch.no_grad()
def compare(model, window, implementations):
    """For each token but the first: its loss under each attention, and their divergence."""
    predictions = []
    for implementation in implementations:
        model.set_attn_implementation(implementation)
        predictions.append(model(window[None], use_cache=False).logits[0, :-1].log_softmax(-1))
    exact, ours = predictions
    losses = [F.nll_loss(x, window[1:], reduction="none") for x in predictions]
    return torch.stack([*losses, (exact.exp() * (exact - ours)).sum(-1)]).double()


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("text", type=Path, help="a text file")
    parser.add_argument("--models", nargs="+", default=MODELS, help="names or folders")
    parser.add_argument("--tokens", type=int, default=4096, help="how many to read")
    parser.add_argument("--context", type=int, default=1024, help="the tokens of one window")
    parser.add_argument("--recipe", default="auto", choices=fp8attn.recipes())
    parser.add_argument(
        "--rotate", action=argparse.BooleanOptionalAction, help="Q and K; by default with 'auto'"
    )
    parser.add_argument("--dtype", default="bfloat16", choices=["bfloat16", "float16"])
    arguments = parser.parse_args()
    device = "cuda" if torch.cuda.is_available() else "cpu"
    if device == "cpu":
        print("on the simulator for", os.environ.setdefault("FP8ATTN_SIMULATE", "sm_90a"))

    dtype = getattr(torch, arguments.dtype)
    implementations = [on_16_bits(x, dtype) for x in ("sdpa", fp8attn.huggingface.NAME)]
    for name in arguments.models:
        tokenizer = transformers.AutoTokenizer.from_pretrained(name)
        tokens = tokenizer(arguments.text.read_text(), verbose=False).input_ids[: arguments.tokens]
        if min(len(tokens), arguments.context) < 2:
            parser.error("the text and the context must have at least two tokens")
        windows = torch.tensor(tokens, device=device).split(arguments.context)
        model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
        model.to(device).config.fp8attn_recipe = arguments.recipe
        if arguments.rotate is not None:
            model.config.fp8attn_rotate = arguments.rotate

        exact, ours, divergence = torch.cat(
            [compare(model, x, implementations) for x in windows], 1
        )
        change = ours - exact
        print(
            f"{name}: {exact.mean().exp():.3f} with {arguments.dtype} attention, "
            f"{ours.mean().exp():.3f} with FP8: {change.mean().expm1():+.2%} "
            f"± {change.std() / len(change) ** 0.5:.2%} over {len(change)} tokens; "
            f"KL divergence {divergence.mean():.4f}",
            flush=True,
        )


if __name__ == "__main__":
    main()
