"""Records Q, K and V inside pretrained models, for the benchmark to time.

    python examples/activations.py --text book.txt --image photo.jpg --speech talk.wav -o real.pt
    fp8attn bench --sections grid --activations real.pt

The text goes through GPT-2 and SmolLM2, the image through ViT, and the speech through Whisper.
"""

import argparse
import wave
from pathlib import Path

import torch
import torch.nn.functional as F
import transformers.masking_utils

LANGUAGE_MODELS = {
    "gpt2": "openai-community/gpt2",
    "smollm2": "HuggingFaceTB/SmolLM2-135M-Instruct",
}
VIT, WHISPER = "google/vit-base-patch16-224", "openai/whisper-tiny"


@torch.no_grad()
def record(model, inputs, tokens, heads):
    """`heads` of the model's heads, spread evenly over its layers: [3, tokens, heads, size]."""
    attend, layers = transformers.AttentionInterface()["sdpa"], []

    def forward(module, query, key, value, mask, scaling, **options):
        # The benchmark scales the scores by 1 / sqrt(head size).
        q = query * scaling * query.shape[-1] ** 0.5
        k, v = (x.repeat_interleave(q.shape[1] // x.shape[1], 1) for x in (key, value))
        layers.append(torch.cat([q, k, v])[:, :, :tokens].bfloat16())
        return attend(module, query, key, value, mask, scaling=scaling, **options)

    transformers.AttentionInterface.register("recorded", forward)
    transformers.AttentionMaskInterface.register("recorded", transformers.masking_utils.sdpa_mask)
    model.set_attn_implementation("recorded")
    model(inputs)
    every = torch.cat(layers, 1)
    chosen = ((torch.arange(heads) + 0.5) * every.shape[1] / heads).long().unique()
    return every[:, chosen].transpose(1, 2).contiguous()


def read_speech(path, rate):
    with wave.open(str(path)) as file:
        if file.getsampwidth() != 2:
            raise SystemExit(f"{path} must have samples of 16 bits")
        samples = torch.frombuffer(bytearray(file.readframes(-1)), dtype=torch.int16) / 2**15
        mono = samples.view(-1, file.getnchannels()).mean(1)
        stretch = rate / file.getframerate()
    return F.interpolate(mono[None, None], scale_factor=stretch, mode="linear")[0, 0].numpy()


def models(arguments):
    """The name, the model and the input of each that was given something to read."""

    def load(name):
        return transformers.AutoModel.from_pretrained(name, dtype=torch.float32)

    for label, name in LANGUAGE_MODELS.items() if arguments.text else ():
        model, tokenizer = load(name), transformers.AutoTokenizer.from_pretrained(name)
        tokens = tokenizer(arguments.text.read_text(), return_tensors="pt", verbose=False).input_ids
        yield label, model, tokens[:, : min(arguments.tokens, model.config.max_position_embeddings)]
    if arguments.image:
        from PIL import Image

        model = load(VIT)
        image = Image.open(arguments.image).convert("RGB").resize([model.config.image_size] * 2)
        pixels = torch.frombuffer(bytearray(image.tobytes()), dtype=torch.uint8)
        yield "vit", model, pixels.view(1, *image.size, 3).permute(0, 3, 1, 2) / 127.5 - 1
    if arguments.speech:
        extract = transformers.AutoFeatureExtractor.from_pretrained(WHISPER)
        speech = read_speech(arguments.speech, extract.sampling_rate)
        features = extract(speech, sampling_rate=extract.sampling_rate, return_tensors="pt")
        yield "whisper", load(WHISPER).encoder, features.input_features


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--text", type=Path, help="a text file")
    parser.add_argument("--image", type=Path, help="a picture; this needs Pillow")
    parser.add_argument("--speech", type=Path, help="a WAV file")
    parser.add_argument("--tokens", type=int, default=1024, help="the most to keep of each model")
    parser.add_argument("--heads", type=int, default=32, help="likewise")
    parser.add_argument("-o", "--output", type=Path, required=True)
    arguments = parser.parse_args()
    if not (arguments.text or arguments.image or arguments.speech):
        parser.error("give at least one of --text, --image and --speech")
    if min(arguments.tokens, arguments.heads) < 1:
        parser.error("--tokens and --heads must be positive")

    recorded = {}
    for label, model, inputs in models(arguments):
        recorded[label] = record(model, inputs, arguments.tokens, arguments.heads)
        print("{}: {} tokens, {} heads of {}".format(label, *recorded[label].shape[1:]), flush=True)
    torch.save(recorded, arguments.output)


if __name__ == "__main__":
    main()
