"""Decoding from paged caches: MLA, GQA against the memory bus, and small batches against BF16."""

import argparse
import functools
import itertools
import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

import fp8attn
from fp8attn.bench import measure

#: FlashMLA's FP8 kernel on an H100, by heads. It is not measured here.
FLASH_MLA_MICROSECONDS = {128: 226, 64: 137, 16: 131}
MLA_SCALE = 192**-0.5
#: A graph's calls take turns on this much data, several times what L2 holds.
ROTATED_BYTES = 256 << 20
CALLS_PER_GRAPH = 16
REPLAYS = 7
IDLE_SECONDS = 0.05

Call = Callable[[], object]


def microseconds(calls: Sequence[Call]) -> float:
    """The median time of a call, in a CUDA graph that makes them in turn."""
    calls[0]()
    count = max(len(calls), CALLS_PER_GRAPH)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for call in itertools.islice(itertools.cycle(calls), count):
            call()
    torch.cuda.synchronize()
    time.sleep(IDLE_SECONDS)
    events = [torch.cuda.Event(enable_timing=True) for _ in range(REPLAYS + 1)]
    for event in events:
        graph.replay()
        event.record()
    torch.cuda.synchronize()
    times: list[float] = [start.elapsed_time(end) for start, end in itertools.pairwise(events)]
    return 1000 * statistics.median(times) / count


def _quantized(*shape: int, device: str) -> fp8attn.Quantized:
    values = torch.randn(shape, dtype=torch.bfloat16, device=device)
    scale = torch.tensor(1 / 64, device=device)
    return fp8attn.Quantized(values.mul_(64).to(torch.float8_e4m3fn), scale)


@dataclass
class Case:
    """`copies` batches, whose token-major pages are shuffled. Without `kv_heads` it is MLA."""

    lengths: Sequence[int]
    heads: int
    kv_heads: int | None = None
    tokens: int = 1
    copies: int = 1
    device: str = "cuda"

    def __post_init__(self) -> None:
        batch, page_size = len(self.lengths), 16 if self.kv_heads else 64
        width = -(-max(self.lengths) // page_size)
        pages = self.copies * batch * width
        self.tables = torch.randperm(pages, device=self.device).int().view(-1, batch, width)
        self.counts = torch.tensor(self.lengths, dtype=torch.int32, device=self.device)
        row = (self.kv_heads, 128) if self.kv_heads else (1, 576)
        self.caches = [
            _quantized(pages, page_size, *row, device=self.device)
            for _ in range(2 if self.kv_heads else 1)
        ]
        self.bytes = sum(self.lengths) * row[0] * row[1] * len(self.caches)
        self.q = _quantized(batch, self.tokens, self.heads, row[1], device=self.device)
        # GQA's kernel quantizes Q, which then keeps its values.
        self.q.data[..., 0] = 448
        self.q.scale /= 1 if self.kv_heads else 3**0.5
        self.wide_q = (self.q.data.float() * self.q.scale).bfloat16()

    def run(self, table: torch.Tensor) -> Any:
        if self.kv_heads:
            return fp8attn.decode(self.wide_q, self.caches[0], self.caches[1], table, self.counts)
        return fp8attn.mla_decode(self.q, self.caches[0], table, self.counts, scale=MLA_SCALE)

    def error(self) -> float:
        """Of up to eight sequences, against float64 attention on the same FP8 values."""
        out, actual, exact = self.run(self.tables[0]), [], []
        for entry, length in list(enumerate(self.lengths))[:: -(-len(self.lengths) // 8)]:
            k, *others = (
                x.data.view(torch.uint8)[self.tables[0, entry].long()].view(x.data.dtype)
                .flatten(0, 1)[:length].transpose(0, 1).double() * x.scale
                for x in self.caches
            )  # fmt: skip
            q = (self.q.data[entry].double() * self.q.scale).unflatten(1, (len(k), -1))
            scores = torch.einsum("thgd,hkd->hgtk", q, k) * (128**-0.5 if others else MLA_SCALE)
            future = torch.ones_like(scores, dtype=torch.bool).triu(length - self.tokens + 1)
            weights = scores.masked_fill(future, -torch.inf).softmax(-1)
            v = others[0] if others else k[..., :512]
            exact.append(torch.einsum("hgtk,hkd->thgd", weights, v).flatten(1, 2))
            actual.append(out[entry])
        return measure.relative_error(torch.stack(actual), torch.stack(exact))

    def measure(self) -> dict[str, float]:
        calls = [functools.partial(self.run, table) for table in self.tables]
        return {"microseconds": microseconds(calls), "error": self.error(), "bytes": self.bytes}


def _copy_rate() -> float:
    """Bytes read and written in a microsecond."""
    source = torch.ones(1 << 28, device="cuda")
    target = torch.empty_like(source)
    return 2 * source.nbytes / microseconds([lambda: target.copy_(source)])


def _sdpa_microseconds(batch: int, keys: int, copies: int) -> float:
    """The faster of torch's two BF16 kernels, on dense keys."""
    q = torch.randn(batch, 32, 1, 128, dtype=torch.bfloat16, device="cuda")
    caches = torch.randn(copies, 2, batch, 8, keys, 128, dtype=torch.bfloat16, device="cuda")
    sdpa = functools.partial(torch.nn.functional.scaled_dot_product_attention, enable_gqa=True)
    times = []
    for backend in (SDPBackend.FLASH_ATTENTION, SDPBackend.CUDNN_ATTENTION):
        with sdpa_kernel(backend):
            times.append(microseconds([functools.partial(sdpa, q, k, v) for k, v in caches]))
    return min(times)


def run(_: argparse.Namespace) -> dict[str, Any]:
    rate, rows = _copy_rate(), {}
    print(
        f"Calls in a CUDA graph, merge included. A copy moves {rate / 1e6:.2f} TB/s. Errors are "
        "against float64 on the same FP8 values.\nFlashMLA's times are quoted for an H100, not "
        "measured."
    )

    def report(name: str, case: Case, peer: str = "", peer_time: float = 0) -> float:
        row = rows[name] = case.measure()
        own = row["microseconds"]
        line = f"  {name:44}{own:8.1f} us{case.bytes / own / rate:6.0%} of copy{row['error']:8.2%}"
        if peer:
            row["peer_microseconds"] = peer_time
            line += f"   {peer} {peer_time:.1f} us, {peer_time / own:.2f}x"
        print(line, flush=True)
        return own

    for heads, quoted in FLASH_MLA_MICROSECONDS.items():
        case = Case([4096] * 128, heads, copies=2)
        report(f"MLA, 128 x 4,096 keys, {heads} heads", case, "FlashMLA", quoted)
    report("MLA, 64 uneven lengths, 128 heads", Case(range(100, 8200, 128), 128, copies=2))
    for batch in (32, 128):
        name = f"GQA 32/8, {batch} x 4,096 keys ({8 * batch} MiB)"
        one = report(name, Case([4096] * batch, 32, 8, copies=2))
        report(f"{name}, 4 tokens", Case([4096] * batch, 32, 8, 4, copies=2), "1 token", one)
    report("GQA 32/8, 32 uneven lengths (256 MiB)", Case([32768] + [3171] * 31, 32, 8, copies=2))
    report("GQA 32/8, 512 x 256 keys (256 MiB)", Case([256] * 512, 32, 8, copies=2))
    for batch, keys in itertools.product((1, 2, 4, 8), (1024, 8192)):
        copies = -(-ROTATED_BYTES // (batch * keys * 2048))
        peer_time = _sdpa_microseconds(batch, keys, copies)
        case = Case([keys] * batch, 32, 8, copies=copies)
        report(f"GQA 32/8, {batch} x {keys:,} keys", case, "BF16 SDPA", peer_time)
    return {"copy_bytes_per_microsecond": rate, "rows": rows}
