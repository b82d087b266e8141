"""Paged caches made of dense keys, and the comparison of a decode with the reference."""

import dataclasses
from dataclasses import dataclass

import torch

import fp8attn
import harness
import reference
from fp8attn import Quantized

NAN_CODE = 0x7F


def paginate(x, table, lengths, page_size, *, head_major=False, fill=NAN_CODE, first=0):
    """A dense BHSD `Quantized` as a cache, with `fill` wherever no key from `first` on lies."""
    _, heads, _, size = x.data.shape
    shape = table.numel() + 2, page_size, heads, -(-size // 16) * 16
    cache = torch.full(shape, fill, dtype=torch.uint8, device=harness.DEVICE)
    if head_major:
        cache = cache.transpose(1, 2).contiguous().transpose(1, 2)
    cache = cache[..., :size]
    for entry, length in enumerate(lengths):
        keys = torch.arange(min(first, length), length, device=harness.DEVICE)
        rows = x.data.view(torch.uint8)[entry, :, keys].transpose(0, 1)
        cache[table[entry, keys // page_size].long(), keys % page_size] = rows
    return Quantized(cache.view(x.data.dtype), x.scale)


@dataclass
class Batch:
    """`k` and `v` are dense, like `q`; `v` is None for MLA."""

    q: torch.Tensor | Quantized
    k: Quantized
    v: Quantized | None
    lengths: list[int]
    page_size: int = 16
    layout: dict = dataclasses.field(default_factory=dict)

    def __post_init__(self):
        batch, width = len(self.lengths), -(-self.k.data.shape[2] // self.page_size)
        order = torch.randperm(batch * width, generator=torch.Generator().manual_seed(2))
        self.table = (order + 1).view(batch, width).int().to(harness.DEVICE)
        self.caches = [
            paginate(x, self.table, self.lengths, self.page_size, **self.layout)
            for x in (self.k, self.v)
            if x is not None
        ]

    def arguments(self):
        if isinstance(self.q, Quantized):
            q = Quantized(self.q.data.transpose(1, 2), self.q.scale, self.q.block)
        else:
            q = self.q.transpose(1, 2)
        return [q, *self.caches, self.table, harness.integers(self.lengths)]

    def run(self, **options):
        call = fp8attn.mla_decode if self.v is None else fp8attn.decode
        return call(*self.arguments(), **options)

    def expected(self, causal=True, **options):
        q = self.q if isinstance(self.q, Quantized) else harness.quantized(self.q, "token")
        k = harness.dequantized(self.k)
        v = k[..., :512] if self.v is None else harness.dequantized(self.v)
        lengths = harness.integers(self.lengths)
        return reference.attention(
            harness.dequantized(q), k, v, causal=causal, key_lengths=lengths, **options
        )

    def check(self, gate=harness.GATE, batch_invariant=False, exact=False, **options):
        """Rows that the call leaves unwritten are NaN."""
        expected = self.expected(**options)
        dtype = torch.bfloat16 if isinstance(self.q, Quantized) else self.q.dtype
        out = torch.full_like(expected.out, torch.nan, dtype=dtype)
        _, lse = self.run(
            out=out.transpose(1, 2),
            return_lse=True,
            batch_invariant=batch_invariant,
            exact=exact,
            **options,
        )
        return harness.assert_close(out, lse, expected, gate)

    def take(self, entry):
        def pick(x):
            if isinstance(x, Quantized):
                return harness.with_data(x, x.data[entry : entry + 1])
            return None if x is None else x[entry : entry + 1]

        operands = map(pick, (self.q, self.k, self.v))
        return Batch(*operands, self.lengths[entry : entry + 1], self.page_size)


def batch(lengths, tokens=1, heads=4, kv_heads=1, *, scaling="tensor", page_size=16, **options):
    layout = {
        name: options.pop(name) for name in ("head_major", "fill", "first") if name in options
    }
    q, k, v = harness.tensors(
        tokens, max([1, *lengths]), batch=len(lengths), heads=heads, kv_heads=kv_heads, **options
    )
    k, v = harness.quantized(k, scaling), harness.quantized(v, scaling)
    return Batch(q, k, v, lengths, page_size, layout)


def latent_batch(lengths, tokens=1, heads=16, *, quantized=True, **options):
    q, k, _ = harness.tensors(
        tokens, max(lengths), 576, batch=len(lengths), heads=heads, kv_heads=1, **options
    )
    return Batch(harness.quantized(q) if quantized else q, harness.quantized(k), None, lengths, 64)
