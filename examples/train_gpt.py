"""Trains a small GPT on Python's standard library, with BF16, FP8 and MXFP8 attention.

Every run has the same initial weights and batches. See docs/training.md.
"""

import argparse
import functools
import math
import statistics
import sysconfig
from pathlib import Path

import torch
from torch import nn

import fp8attn

ATTENTIONS = {
    "BF16": nn.functional.scaled_dot_product_attention,
    "FP8": fp8attn.scaled_dot_product_attention,
    "MXFP8": functools.partial(fp8attn.scaled_dot_product_attention, recipe="mxfp8"),
}
COLORS = {"BF16": "#222", "FP8": "#d95f02", "MXFP8": "#1f78b4"}
HEAD_SIZE = 64


def rotate(x):
    """Rotary position embedding of [batch, heads, length, head size]."""
    length, half = x.shape[2], x.shape[3] // 2
    speeds = 1000 ** -(torch.arange(half, device=x.device) / half)
    angles = torch.arange(length, device=x.device)[:, None] * speeds
    cos, sin = angles.cos().to(x.dtype), angles.sin().to(x.dtype)
    a, b = x.chunk(2, -1)
    return torch.cat([a * cos - b * sin, a * sin + b * cos], -1)


class Block(nn.Module):
    def __init__(self, width, attention):
        super().__init__()
        self.attention = attention
        self.qkv = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.out = nn.Linear(width, width)
        self.mlp = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        )

    def forward(self, x):
        q, k, v = self.qkv(x).unflatten(2, (3, -1, HEAD_SIZE)).permute(2, 0, 3, 1, 4)
        heads = self.attention(rotate(q), rotate(k), v, is_causal=True)
        x = x + self.out(heads.transpose(1, 2).flatten(2))
        return x + self.mlp(x)


def read_text():
    """The bytes of the standard library's top-level modules."""
    files = sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))
    return torch.frombuffer(bytearray(b"".join(map(Path.read_bytes, files))), dtype=torch.uint8)


def train(attention, text, settings):
    """The loss of each step, on a batch that the model is about to learn from."""
    torch.manual_seed(settings.seed)
    width, steps = settings.width, settings.steps
    blocks = [Block(width, attention) for _ in range(settings.layers)]
    model = nn.Sequential(
        nn.Embedding(256, width), *blocks, nn.LayerNorm(width), nn.Linear(width, 256)
    ).to(text.device)
    optimizer = torch.optim.AdamW(model.parameters(), 1e-3, betas=(0.9, 0.95), fused=True)
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimizer, lambda step: min((step + 1) / 30, (1 + math.cos(math.pi * step / steps)) / 2)
    )
    starts = torch.randint(len(text) - settings.length, (steps, settings.batch, 1)).to(text.device)
    losses = []
    for start in starts:
        tokens = text[start + torch.arange(settings.length + 1, device=text.device)].long()
        with torch.autocast(text.device.type, torch.bfloat16):
            logits = model(tokens[:, :-1])
        loss = nn.functional.cross_entropy(logits.float().flatten(0, 1), tokens[:, 1:].flatten())
        optimizer.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        schedule.step()
        losses.append(loss.detach())
    return torch.stack(losses).tolist()


def draw(curves, window):
    """An SVG of the losses, averaged over `window` steps."""
    steps, top = len(curves["BF16"]), math.ceil(max(map(max, curves.values())))

    def x(step):
        return 50 + 570 * step / steps

    def y(loss):
        return 310 - 300 * loss / top

    parts = ['<rect width="640" height="350" fill="white"/>']
    for loss in range(top + 1):
        parts.append(f'<path d="M50 {y(loss):.0f}H620" stroke="#ddd"/>')
        parts.append(f'<text x="40" y="{y(loss) + 4:.0f}">{loss}</text>')
    parts += [f'<text x="{x(s):.0f}" y="326">{s}</text>' for s in range(0, steps + 1, 100)]
    parts.append('<text x="335" y="344">step</text>')
    parts.append('<text transform="translate(16 160) rotate(-90)">loss, in nats a byte</text>')
    for row, (name, losses) in enumerate(curves.items()):
        means = {s: statistics.mean(losses[s : s + window]) for s in range(0, steps, window)}
        points = " ".join(f"{x(s + window / 2):.1f},{y(m):.1f}" for s, m in means.items())
        style = f'fill="none" stroke="{COLORS[name]}" stroke-width="{3 - row}"'
        parts.append(f'<polyline points="{points}" {style}/>')
        parts.append(f'<text x="580" y="{30 + 16 * row}" fill="{COLORS[name]}">{name}</text>')
    header = 'viewBox="0 0 640 350" font-family="sans-serif" font-size="12" text-anchor="middle"'
    return "\n".join([f'<svg xmlns="http://www.w3.org/2000/svg" {header}>', *parts, "</svg>\n"])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    defaults = {"steps": 400, "layers": 4, "width": 384, "batch": 32, "length": 1024, "seed": 0}
    for name, default in defaults.items():
        parser.add_argument(f"--{name}", type=int, default=default, help=f"default: {default}")
    parser.add_argument("--svg", type=Path, help="draw the curves here")
    settings = parser.parse_args()
    if settings.width % HEAD_SIZE:
        parser.error(f"--width must be a multiple of {HEAD_SIZE}")

    text = read_text().to("cuda" if torch.cuda.is_available() else "cpu")
    last = math.ceil(settings.steps / 8)
    print(f"The mean loss of the last {last} of {settings.steps} steps, on {len(text):,} bytes:")
    curves = {}
    for name, attention in ATTENTIONS.items():
        curves[name] = train(attention, text, settings)
        loss, base = (statistics.mean(curves[n][-last:]) for n in (name, "BF16"))
        print(f"{name:6}{loss:.4f} {loss / base - 1:+.2%}", flush=True)
    if settings.svg:
        settings.svg.write_text(draw(curves, math.ceil(settings.steps / 80)))


if __name__ == "__main__":
    main()
