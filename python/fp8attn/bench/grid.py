"""Forward attention against its peers, over head sizes, lengths and masks."""

import argparse
import functools
import itertools
import statistics
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

import torch

import fp8attn
from fp8attn.bench import activations, measure, peers
from fp8attn.bench.inputs import Tensors
from fp8attn.bench.measure import Case

CONTESTANTS = {
    "kernel": "fp8attn, the kernel alone: per-tensor scales, V packed beforehand",
    "fp8-in": "fp8attn from plain FP8 tensors: arranging V is timed",
    "bf16-in": "fp8attn from BF16 tensors: the public call, with its quantizers",
    "cudnn": "cuDNN FP8, with FP8 output",
    "fa3": "FlashAttention-3 FP8",
    "sdpa": "torch's BF16 scaled_dot_product_attention",
    "quant+peer": "quantization by torch.compile, then the faster FP8 peer",
}
OURS = ("kernel", "fp8-in", "bf16-in")
FP8_PEERS = {"cudnn": peers.cudnn, "fa3": peers.flash_attention}
COMPARISONS = (
    ("kernel", tuple(FP8_PEERS)),
    ("fp8-in", tuple(FP8_PEERS)),
    ("bf16-in", ("quant+peer",)),
    ("bf16-in", ("sdpa",)),
)

Call = Callable[[], torch.Tensor]


@dataclass(frozen=True)
class Result:
    milliseconds: float
    tflops: float
    error: float | None
    source: str = "measured"


@dataclass
class Row:
    case: Case
    results: dict[str, Result] = field(default_factory=dict)
    failures: dict[str, str] = field(default_factory=dict)


class _Contest:
    """The contestants of one case. Each ``bind`` gives a call and the scale of its output."""

    def __init__(self, case: Case, tensors: Tensors) -> None:
        self.case = case
        self.tensors = tensors
        self.plain = peers.quantize(self.tensors, compiled=False)
        self.exact = measure.exact_rows(self.tensors, case.causal)
        self.row = Row(case)

    def peer(self, name: str) -> peers.Fp8Peer:
        # An average of values never exceeds the largest value.
        out_amax = float(self.tensors[2].abs().amax())
        return FP8_PEERS[name](self.case.shape, self.case.causal, out_amax)

    def bind(self, name: str) -> tuple[Call, float]:
        if name in OURS:
            operands = self.operands(name)
            return functools.partial(fp8attn.attention, *operands, causal=self.case.causal), 1.0
        if name == "sdpa":
            return peers.torch_sdpa(self.tensors, self.case.causal), 1.0
        if name in FP8_PEERS:
            peer = self.peer(name)
            return functools.partial(peer.run, self.plain), peer.out_scale
        timed = [other for other in FP8_PEERS if other in self.row.results]
        if not timed:
            raise RuntimeError("no FP8 peer ran")
        peer = self.peer(min(timed, key=lambda other: self.row.results[other].milliseconds))
        return lambda: peer.run(peers.quantize(self.tensors, compiled=True)), peer.out_scale

    def operands(self, name: str) -> Sequence[Any]:
        if name == "kernel":
            return fp8attn.quantize(*self.tensors, recipe="tensor")
        if name == "fp8-in":
            return list(map(fp8attn.Quantized, self.plain.data, self.plain.scales))
        return self.tensors

    def time(self, names: Sequence[str], repeats: int) -> None:
        calls, errors = {}, {}
        for name in names:
            try:
                call, out_scale = self.bind(name)
                rows = measure.checked_rows(call()) * out_scale
                calls[name], errors[name] = call, measure.relative_error(rows, self.exact)
            except Exception as error:  # A peer can fail in any way, and the others still count.
                self.row.failures[name] = measure.describe(error)
        for name, ms in measure.milliseconds(calls, repeats).items():
            self.row.results[name] = Result(ms, self.case.flops / ms / 1e9, errors[name])


def _cases(arguments: argparse.Namespace) -> Iterator[tuple[Case, Tensors]]:
    """Each model of recorded activations is a family with one head size."""
    real = activations.load(arguments.activations) if arguments.activations else {}
    kinds = [(name, x.shape[-1]) for name, x in real.items()]
    for (family, head_size), length, mask in itertools.product(
        kinds or itertools.product(arguments.families, arguments.head_sizes),
        arguments.lengths,
        arguments.masks,
    ):
        case = Case(family, head_size, length, mask == "causal")
        yield case, activations.tile(real[family], case.shape, "cuda") if real else case.tensors()


def _run_case(case: Case, tensors: Tensors, names: Sequence[str], repeats: int) -> Row:
    contest = _Contest(case, tensors)
    contest.time([name for name in names if name != "quant+peer"], repeats)
    contest.time([name for name in names if name == "quant+peer"], repeats)
    recorded = peers.RECORDED_FLASH_ATTENTION.get((case.head_size, case.length))
    if "fa3" in contest.row.failures and recorded and "H100" in torch.cuda.get_device_name():
        tflops = recorded[case.causal]
        contest.row.results["fa3"] = Result(case.flops / tflops / 1e9, tflops, None, "recorded")
    return contest.row


def _cell(result: Result | None) -> str:
    if result is None:
        return "failed"
    if result.error is None:
        return f"{result.tflops:.0f} recorded"
    return f"{result.tflops:.0f} {result.error:6.1%}"


def speedups(rows: Sequence[Row]) -> list[dict[str, Any]]:
    """Each comparison with the fastest of its peers, by family and head size."""
    summaries = []
    groups = dict.fromkeys((row.case.family, row.case.head_size) for row in rows)
    for (ours, others), (family, head_size) in itertools.product(COMPARISONS, groups):
        group = [r for r in rows if (r.case.family, r.case.head_size) == (family, head_size)]
        present = [name for name in others if all(name in row.results for row in group)]
        if not present or any(ours not in row.results for row in group):
            continue
        ratios = [
            row.results[ours].tflops / max(row.results[name].tflops for name in present)
            for row in group
        ]
        sources = {name: {row.results[name].source for row in group} for name in present}
        summaries.append(
            {
                "contestant": ours,
                "against": [n + " (recorded)" * ("recorded" in sources[n]) for n in present],
                "family": family,
                "head_size": head_size,
                "geometric_mean": statistics.geometric_mean(ratios),
                "lowest": min(ratios),
            }
        )
    return summaries


def run(arguments: argparse.Namespace) -> dict[str, Any]:
    names = [name for name in CONTESTANTS if name in arguments.contestants]
    print("TFLOP/s, and relative L2 error against unquantized float64 attention.")
    for name in names:
        print(f"  {name:11}{CONTESTANTS[name]}")
    print(f"\n{'family':12}{'D':>4}{'S':>7} {'mask':7}" + "".join(f"{n:>14}" for n in names))
    rows = []
    for case, tensors in _cases(arguments):
        row = _run_case(case, tensors, names, arguments.repeats)
        mask = "causal" if case.causal else "none"
        cells = "".join(f"{_cell(row.results.get(name)):>14}" for name in names)
        print(f"{case.family:12}{case.head_size:4}{case.length:7} {mask:7}{cells}", flush=True)
        rows.append(row)

    failures = dict.fromkeys(failure for row in rows for failure in row.failures.items())
    for name, reason in failures:
        print(f"{name} failed: {reason}")
    if any(result.source == "recorded" for row in rows for result in row.results.values()):
        print("recorded: not from this run; FlashAttention-3 of August 2026, H100, normal inputs.")
    summaries = speedups(rows)
    print("\nSpeed relative to the fastest peer: geometric mean, and lowest point.")
    for s in summaries:
        print(
            f"  {s['contestant']:9}{s['family']:12}D={s['head_size']:<4}{s['geometric_mean']:5.2f}x"
            f"{s['lowest']:6.2f}x  against {', '.join(s['against'])}"
        )
    return {
        "contestants": {name: CONTESTANTS[name] for name in names},
        "rows": [asdict(row) for row in rows],
        "speedups": summaries,
        "failed": any(name in OURS for name, _ in failures),
    }
