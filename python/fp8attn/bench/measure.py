"""The grid, and how speed and error are measured on it."""

import statistics
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import torch

from fp8attn.bench import inputs

TOKENS = 16384
HIDDEN_SIZE = 2048
CHECKED_ROWS = 256
IDLE_SECONDS = 0.3


@dataclass(frozen=True)
class Case:
    """A point of the grid, on which batch * length and heads * head size are constant."""

    family: str
    head_size: int
    length: int
    causal: bool

    @property
    def shape(self) -> tuple[int, int, int, int]:
        batch = max(1, TOKENS // self.length)
        return batch, self.length, HIDDEN_SIZE // self.head_size, self.head_size

    @property
    def flops(self) -> int:
        batch, length, heads, head_size = self.shape
        return (2 if self.causal else 4) * batch * heads * length**2 * head_size

    def tensors(self) -> inputs.Tensors:
        return inputs.generate(self.family, self.shape, self.shape, "cuda")


def milliseconds(calls: Mapping[str, Callable[[], object]], repeats: int) -> dict[str, float]:
    """Median device times. The card is power-limited, so calls take turns, each after a rest."""
    from triton.testing import do_bench

    times: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(repeats):
        for name, call in calls.items():
            torch.cuda.synchronize()
            time.sleep(IDLE_SECONDS)
            times[name].append(do_bench(call, warmup=25, rep=100, return_mode="median"))
    return {name: statistics.median(values) for name, values in times.items()}


def time_those_that_run(
    binders: Mapping[str, Callable[[], Callable[[], object]]], repeats: int
) -> tuple[dict[str, float], dict[str, str]]:
    """The times of the calls that can be bound and made, and the reasons of the others."""
    calls, failures = {}, {}
    for name, bind in binders.items():
        try:
            call = bind()
            call()
            calls[name] = call
        except Exception as error:  # A peer can fail in any way, and the others still count.
            failures[name] = describe(error)
    return milliseconds(calls, repeats), failures


def checked_rows(x: torch.Tensor) -> torch.Tensor:
    """The last rows of the last head of a BSHD tensor."""
    return x[-1, -CHECKED_ROWS:, -1].double()


def exact_rows(
    tensors: inputs.Tensors,
    causal: bool,
    window: int | None = None,
    softcap: float | None = None,
    sink: float | None = None,
) -> torch.Tensor:
    """The checked rows of unquantized attention, in float64. `window` counts a query's keys."""
    q, k, v = checked_rows(tensors[0]), tensors[1][-1, :, -1], tensors[2][-1, :, -1]
    scores = q @ k.double().T / q.shape[1] ** 0.5
    if softcap:
        scores = softcap * (scores / softcap).tanh()
    if causal:
        keep = torch.ones_like(scores, dtype=torch.bool).tril(len(k) - len(q))
        keep = keep.triu(len(k) - len(q) - window + 1) if window else keep
        scores = scores.masked_fill(~keep, -torch.inf)
    scores = torch.nn.functional.pad(scores, (0, 1), value=-torch.inf if sink is None else sink)
    weights: torch.Tensor = scores.softmax(-1)[:, :-1]
    return weights @ v.double()


def cosine(actual: torch.Tensor, exact: torch.Tensor) -> float:
    return float(torch.cosine_similarity(actual.flatten(), exact.flatten(), dim=0))


def relative_error(actual: torch.Tensor, exact: torch.Tensor) -> float:
    return float((actual - exact).norm() / exact.norm())


def describe(error: Exception) -> str:
    """One line for a table's footnote."""
    return f"{type(error).__name__}: {' '.join(str(error).split())[:400]}"
