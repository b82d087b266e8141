"""FP8 data with its scale."""

import itertools
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass

import torch

from fp8attn import _layout, _scales, _sequences
from fp8attn._errors import ArgumentError
from fp8attn._function import FP8_TYPES, Function


@dataclass(eq=False)
class Quantized:
    """An operand of `attention` that stands for ``data * scale``.

    Attributes:
        data: E4M3 or E5M2 values, in the layout of the call that uses them.
        scale: Floats, or E8M0 (also as uint8). Without `block` its shape decides: one value,
            ``[heads]``, ``[batch, heads]``, or the data's axes, with each either whole or 1, or,
            for E8M0, with one scale for each 32 values along the head or the length.
        block: The extents that share a scale along batch, heads, length and head size, with -1
            for a whole axis. `scale` then has the other axes, in that order in every layout.
        swizzled: Whether MXFP8 scales are padded and 128x4-swizzled, as Transformer Engine's are.
        packed_head_size: The true head size if `data` is packed, as only `quantize` does.
        amax: The largest finite magnitude before quantization, if `quantize` was asked for it.
        lengths: The tokens in use of each batch entry, if it was quantized with them.
        cu_seqlens: The ragged sequences that it was quantized for. Blocks of several tokens, and
            packed tiles, then start anew with each sequence.
        mean: For K, ``[batch or sequences, heads, head size]`` in float32, added to every key.
        transposed: The same values for a product that sums over the other axis, as a backward pass
            has: with MXFP8 blocks along that axis, or packed if this is not, and the reverse.
    """

    data: torch.Tensor
    scale: torch.Tensor
    block: tuple[int, ...] | None = None
    _: KW_ONLY
    swizzled: bool = False
    packed_head_size: int | None = None
    amax: torch.Tensor | None = None
    lengths: torch.Tensor | None = None
    cu_seqlens: torch.Tensor | None = None
    mean: torch.Tensor | None = None
    transposed: "Quantized | None" = None

    def __post_init__(self) -> None:
        if not isinstance(self.data, torch.Tensor):
            raise ArgumentError(f"data must be a torch.Tensor, but is {type(self.data)}")
        self.scale = as_scale("scale", self.scale, self.data)
        if isinstance(self.block, list):
            self.block = tuple(self.block)

    @property
    def made_for(self) -> str:
        """Which of ``"cu_seqlens"`` and ``"lengths"`` it was quantized with, if any."""
        if self.cu_seqlens is not None:
            return "cu_seqlens"
        return "" if self.lengths is None else "lengths"

    def dequantize(self, layout: str = "bshd") -> torch.Tensor:
        """The values that this stands for, in float32. It is meant for checks, not for speed."""
        if self.packed_head_size is not None:
            raise ArgumentError("a packed V cannot be dequantized: quantize it with pack=False")
        fields = {
            "scale": self.scale,
            "lengths": self.lengths,
            "cu_seqlens": self.cu_seqlens,
            "mean": self.mean,
        }
        given = {f"self.{name}": x for name, x in fields.items() if x is not None}
        function = Function("dequantize", {"self": self.data, **given})
        data = function.data_argument("self", layout, FP8_TYPES)
        bounds = _sequences.bounds_argument(function, layout, "self.lengths", "self.cu_seqlens")
        bounds.check_batch(data)
        _, block = _scales.scale_argument(function, data, layout, bounds, self.block, self.swizzled)
        _sequences.mean_argument(function, data, bounds)
        views = {a.value.name: a.view(function.tensors[a.value.name]) for a in function.arguments}

        values, scale = views["self"], views["self.scale"]
        if self.swizzled:
            scale = _scales.unswizzle(scale, block)
        result = torch.zeros_like(values, dtype=torch.float32)
        for sequence, (batch, begin, end) in enumerate(self._spans(data.shape)):
            batches, heads, tokens, channels = (
                torch.arange(n, device=values.device)
                for n in (1, data.shape[1], end - begin, data.shape[3])
            )
            is_moved = self.cu_seqlens is not None and block[2] > 1
            first = (begin // block[2] + sequence) * block[2] if is_moved else begin
            indices = batches + batch, heads, tokens + first, channels
            part = values[batch, :, begin:end].float() * _scales.spread(scale, block, indices)[0]
            result[batch, :, begin:end] = (
                part if self.mean is None else part + self.mean[sequence, :, None]
            )
        return _layout.from_logical(result, layout)

    def _spans(self, shape: Sequence[int]) -> list[tuple[int, int, int]]:
        """The batch entry, first token and end of each sequence."""
        if self.cu_seqlens is not None:
            offsets = self.cu_seqlens.tolist()
            if offsets != sorted(offsets):
                raise ArgumentError(f"cu_seqlens must not decrease, but is {offsets}")
            return [
                (0, *span)
                for span in itertools.pairwise(self.cu_seqlens.clamp(0, shape[2]).tolist())
            ]
        ends = (
            [shape[2]] * shape[0]
            if self.lengths is None
            else self.lengths.clamp(0, shape[2]).tolist()
        )
        return [(batch, 0, end) for batch, end in enumerate(ends)]


def as_scale(name: str, scale: torch.Tensor | float, data: torch.Tensor) -> torch.Tensor:
    if isinstance(scale, torch.Tensor):
        return scale
    return torch.full((), positive_float(name, scale), dtype=torch.float32, device=data.device)


def positive_float(name: str, value: object) -> float:
    limits = torch.finfo(torch.float32)
    if not isinstance(value, int | float) or not limits.tiny <= value <= limits.max:
        raise ArgumentError(f"{name} must be a positive, finite number, but is {value!r}")
    return float(value)
