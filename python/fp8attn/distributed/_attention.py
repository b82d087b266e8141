"""``attention``: checks a call, and runs it under autograd."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
import torch.distributed as dist

from fp8attn import _layout, _translate
from fp8attn._autograd import needs_gradient
from fp8attn._delayed import DelayedScaling
from fp8attn._errors import ArgumentError, check_choice
from fp8attn._function import FLOAT_TYPES, FP8_TYPES, Value, check_shape
from fp8attn._quantize import OPERANDS
from fp8attn.distributed import _chunks, _operands, _peers
from fp8attn.distributed._chunks import Chunks
from fp8attn.distributed._heads import HeadSwap, NoSwap
from fp8attn.distributed._parts import Band
from fp8attn.distributed._passes import Passes, backward_operands
from fp8attn.distributed._peers import Peers

MODES = ("p2p", "all_gather", "a2a", "a2a+p2p")


@dataclass(frozen=True)
class _Call:
    """Heads are swapped by `swap`; then keys go around, or are gathered from, `peers`."""

    swap: HeadSwap | NoSwap
    peers: Peers
    gathers: bool
    band: Band
    scores: dict[str, Any]
    layout: str
    recipe: str | DelayedScaling
    grad_dtype: torch.dtype
    for_backward: bool

    def cut(self, x: torch.Tensor) -> torch.Tensor:
        return _chunks.cut(_layout.to_logical(x, self.layout))

    def own_sinks(self, sinks: torch.Tensor | None, batch: int) -> torch.Tensor | None:
        return None if sinks is None else sinks[self.swap.own_heads(len(sinks), batch)]


class _Attention(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        q: torch.Tensor,
        k: torch.Tensor,
        v: torch.Tensor,
        sinks: torch.Tensor | None,
        call: _Call,
    ) -> torch.Tensor:
        operands, blocks = _operands.quantize(
            [q, k, v], call.layout, call.recipe, call.for_backward, call.peers.group
        )
        # K's mean moves all logits of a row alike, on every rank.
        if sinks is None and call.scores["softcap"] is None:
            operands.pop("k.mean", None)
        passes = Passes(call.peers, call.gathers, call.band, call.scores, blocks)
        saved = []

        def outputs() -> Iterator[Chunks]:
            for batch, chunks in enumerate(call.swap.to_heads(operands)):
                out, lse = passes.forward(chunks, call.own_sinks(sinks, batch), q.dtype)
                saved.append({**backward_operands(chunks), "out": out, "lse": lse})
                yield {"out": out}

        result = q.new_empty((*q.shape[:-1], v.shape[-1]))
        call.swap.to_tokens(outputs(), {"out": call.cut(result)})
        if isinstance(call.swap, NoSwap):
            saved[0]["out"] = call.cut(result)
        ctx.call, ctx.passes, ctx.names = call, passes, list(saved[0])
        ctx.shapes = [x.shape for x in (q, k, v)]
        ctx.save_for_backward(sinks, *(x for chunks in saved for x in chunks.values()))
        return result

    @staticmethod
    def backward(ctx: Any, grad_out: torch.Tensor) -> tuple[Any, ...]:
        if torch.is_grad_enabled():
            raise ArgumentError("attention has no second derivative, so create_graph must be False")
        call: _Call = ctx.call
        sinks, *tensors = ctx.saved_tensors
        saved = iter(tensors)
        settings: dict[str, Any] = {"recipe": call.recipe, "grad_dtype": call.grad_dtype}
        if delayed := call.recipe if isinstance(call.recipe, DelayedScaling) else None:
            scale = delayed.scale("grad_out", call.grad_dtype, grad_out.device)
            settings |= {"recipe": "tensor", "grad_scale": scale, "return_amax": ("grad_out",)}
        sinks_gradient: Any = (
            None if sinks is None else torch.zeros_like(sinks, dtype=torch.float32)
        )
        amaxes = []

        def gradients() -> Iterator[Chunks]:
            for batch, chunks in enumerate(call.swap.to_heads({"grad_out": call.cut(grad_out)})):
                chunks |= {name: next(saved) for name in ctx.names}
                own_sinks = call.own_sinks(sinks, batch)
                results, extras = ctx.passes.backward(chunks, own_sinks, grad_out.dtype, **settings)
                for extra in extras:
                    amaxes.extend(extra.amax.values())
                    if extra.sinks is not None:
                        sinks_gradient[call.swap.own_heads(len(sinks), batch)] += extra.sinks
                yield results

        results = [grad_out.new_empty(shape) for shape in ctx.shapes]
        call.swap.to_tokens(gradients(), dict(zip(OPERANDS, map(call.cut, results), strict=True)))
        if delayed:
            delayed.record("grad_out", torch.stack(amaxes).max())
        return *results, sinks_gradient, None


def _check_operands(qkv: dict[str, torch.Tensor], sinks: object, layout: str) -> list[Value]:
    """Returns their logical shapes."""
    if layout == "thd":
        raise ArgumentError("layout 'thd' cannot be used with context parallelism")
    values = []
    for name, x in qkv.items():
        _layout.check_rank(name, x, layout)
        check_choice(
            f"the dtype of {name}", x.dtype, FLOAT_TYPES if name == "q" else [qkv["q"].dtype]
        )
        values.append(Value(name, x.dtype, _layout.to_logical(x, layout).shape))
        if values[-1].shape[2] % 2 or not x.numel():
            raise ArgumentError(
                f"{name} must hold this rank's two chunks, which are equally long and not empty, "
                f"but is {list(x.shape)} in layout {layout!r}"
            )
    _translate.check_operands(values[0], values[1], values[2], layout)
    if isinstance(sinks, torch.Tensor):
        check_shape("sinks", sinks.shape, [values[0].shape[1]], "one for each query head")
    return values


def _swap_size(mode: str, a2a_size: int | None, ranks: int) -> int:
    check_choice("mode", mode, MODES)
    if mode != "a2a+p2p" and a2a_size is not None:
        raise ArgumentError(f"a2a_size needs mode 'a2a+p2p', but mode is {mode!r}")
    if mode != "a2a+p2p":
        return ranks if mode == "a2a" else 1
    if not isinstance(a2a_size, int) or a2a_size < 1 or ranks % a2a_size:
        raise ArgumentError(
            f"mode 'a2a+p2p' needs an a2a_size that divides the {ranks} ranks, but got {a2a_size!r}"
        )
    return a2a_size


def _band(causal: object, window: Any, q: Value, k: Value, mode: str) -> Band:
    alignment = _translate.causal_alignment(causal)
    left, right = map(_translate.window_extent, _translate.window_extents(window))
    band = Band("top_left" if alignment == "either" else alignment, left, right)
    if band.has_window and "p2p" in mode:
        raise ArgumentError(f"window needs mode 'all_gather' or 'a2a', but mode is {mode!r}")
    is_aligned = q.shape[2] == k.shape[2] or (mode == "a2a" and alignment != "either")
    if (alignment or band.has_window) and not is_aligned:
        raise ArgumentError(
            f"with {q.shape[2]} queries and {k.shape[2]} keys on each rank, causal and window "
            "need mode 'a2a', and causal must be 'top_left' or 'bottom_right'"
        )
    return band


@torch.compiler.disable  # type: ignore[untyped-decorator]
def attention(
    q: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor,
    *,
    group: dist.ProcessGroup | None = None,
    mode: str = "p2p",
    a2a_size: int | None = None,
    layout: str = "bshd",
    causal: bool | str = False,
    window: tuple[int | None, int | None] | None = None,
    softcap: float | None = None,
    sinks: torch.Tensor | None = None,
    scale: float | None = None,
    recipe: str | DelayedScaling = "auto",
    grad_dtype: torch.dtype = torch.float8_e4m3fn,
) -> torch.Tensor:
    """`fp8attn.attention` over the tokens of all ranks. Each must make the same call.

    Args:
        q, k, v: This rank's tokens, as `shard` gives them.
        group: The ranks that share the sequence; by default all.
        mode: One of `MODES`.
        a2a_size: For ``"a2a+p2p"``, how many adjacent ranks swap heads.
        sinks: Those of all heads. Their gradient is this rank's share, which must be summed over
            the group like that of any replicated parameter.

    Returns:
        The output for this rank's tokens.
    """
    group = _peers.resolve(group)
    qkv = {"q": q, "k": k, "v": v}
    tensors = qkv if sinks is None else {**qkv, "sinks": sinks}
    for name, x in tensors.items():
        if not isinstance(x, torch.Tensor):
            raise ArgumentError(f"{name} must be a float tensor, but is {type(x)}")
    for_backward = needs_gradient(*tensors.values())
    description = ", ".join(f"{name} {list(x.shape)} {x.dtype}" for name, x in tensors.items())
    description += f", {mode=}, {a2a_size=}, {layout=}, {causal=}, {window=}, {softcap=}, {scale=}"
    _peers.check_agreement(f"{description}, {recipe=}, gradients={for_backward}", q.device, group)

    query, key, _ = _check_operands(qkv, sinks, layout)
    check_choice("grad_dtype", grad_dtype, FP8_TYPES)
    size = _swap_size(mode, a2a_size, group.size())
    first = group.rank() - group.rank() % size
    neighbours = Peers(group, range(first, first + size))
    swap = HeadSwap.plan(neighbours, query.shape[1], key.shape[1]) if "a2a" in mode else NoSwap()
    peers = Peers(group, range(group.rank() % size, group.size(), size))
    call = _Call(
        swap,
        peers,
        mode == "all_gather",
        _band(causal, window, query, key, mode),
        {"softcap": softcap, "scale": scale},
        layout,
        recipe,
        grad_dtype,
        for_backward,
    )
    result: torch.Tensor = _Attention.apply(q, k, v, sinks, call)
    return result
