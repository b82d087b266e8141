"""Quantizes a rank's tokens so that the chunks of all ranks can be sliced and concatenated."""

from typing import Any, NamedTuple

import torch
import torch.distributed as dist

from fp8attn import _layout, _quantize, _sequences
from fp8attn._delayed import DelayedScaling
from fp8attn._errors import ArgumentError
from fp8attn._function import FLOAT_TYPES, Function
from fp8attn._operation import Operation
from fp8attn._quantize import OPERANDS, recipe_scaling
from fp8attn._quantized import Quantized
from fp8attn._scales import WHOLE, Block
from fp8attn.distributed import _chunks
from fp8attn.distributed._chunks import Chunks

E4M3 = torch.float8_e4m3fn
#: The scale blocks of the operands in some `Chunks`, by name.
Blocks = dict[str, Block]


class _Options(NamedTuple):
    layout: str
    recipe: str


def _translate_mean(function: Function, options: _Options) -> None:
    k = function.data_argument("k", options.layout, FLOAT_TYPES)
    function.result(_quantize.emit_key_mean(function, k, _sequences.Bounds()))


def _translate_scales(function: Function, options: _Options) -> None:
    bounds = _sequences.Bounds()
    for name in OPERANDS:
        x = function.data_argument(name, options.layout, FLOAT_TYPES)
        if mean := _sequences.mean_argument(function, x, bounds):
            x, _ = _quantize.emit_center(function, x, bounds, mean)
        scaling = recipe_scaling(options.recipe, name)
        function.result(_quantize.emit_scale(function, name, x, scaling, E4M3, bounds))


_KEY_MEAN = Operation("key_mean", ["k"], _Options, _translate_mean, required=1)
_SCALES = Operation("scales", [*OPERANDS, "k.mean"], _Options, _translate_scales)


def choose_scaling(recipe: str | DelayedScaling, chunk_lengths: list[int]) -> str:
    """The recipe that gives the scales. No block of tokens may span two chunks."""
    if isinstance(recipe, DelayedScaling):
        return "tensor"
    tokens = max(recipe_scaling(recipe, "v").block[2], 1)
    for name, length in zip(OPERANDS, chunk_lengths, strict=True):
        if length % tokens and recipe == "auto":
            return "head"
        if length % tokens:
            raise ArgumentError(
                f"recipe {recipe!r} scales {tokens} tokens together, so each rank's two chunks "
                f"need a multiple of {2 * tokens} tokens, but {name} has {2 * length}"
            )
    return recipe


def _common_scales(
    tensors: list[torch.Tensor | None],
    options: _Options,
    delayed: DelayedScaling | None,
    group: dist.ProcessGroup,
) -> list[torch.Tensor]:
    """A scale grows with the amax, so the largest of the ranks' is that of the whole sequence."""
    assert tensors[0] is not None
    device = tensors[0].device
    known = [delayed.scale(name, E4M3, device) if delayed else None for name in OPERANDS]
    scales = [x for x in known if x is not None]
    if len(scales) < len(OPERANDS):
        scales = _SCALES.call(tensors, options)
    flat = torch.cat([x.flatten() for x in scales])
    dist.all_reduce(flat, dist.ReduceOp.MAX, group)
    parts = flat.split([x.numel() for x in scales])
    return [part.view(x.shape) for part, x in zip(parts, scales, strict=True)]


def quantize(
    qkv: list[torch.Tensor],
    layout: str,
    recipe: str | DelayedScaling,
    for_backward: bool,
    group: dist.ProcessGroup,
) -> tuple[Chunks, Blocks]:
    """Each operand, its ``.transposed`` form, the ``.scale`` of both, and ``k.mean``."""
    scaling = choose_scaling(recipe, [_layout.to_logical(x, layout).shape[2] // 2 for x in qkv])
    delayed = recipe if isinstance(recipe, DelayedScaling) else None
    options = _Options(layout, scaling)
    mean = None
    if not delayed and _quantize.is_centered(str(recipe), "k"):
        [mean] = _KEY_MEAN.call([qkv[1]], options)
        dist.all_reduce(mean, group=group)
        mean /= group.size()
    static: dict[str, Any] = {}
    if (block := recipe_scaling(scaling, "k").block)[2] == WHOLE:
        scales = _common_scales([*qkv, mean], options, delayed, group)
        static = {"scales": scales, "blocks": [block] * len(OPERANDS)}
    operands = _quantize.quantize(
        *qkv,
        layout=layout,
        recipe=scaling,
        key_mean=mean,
        pack=False,
        return_amax=bool(delayed),
        for_backward=for_backward,
        **static,
    )

    chunks, blocks = {}, {}
    for name, x in zip(OPERANDS, operands, strict=True):
        if delayed and x.amax is not None:
            delayed.record(name, x.amax)
        for key, form in ((name, x), (f"{name}.transposed", x.transposed)):
            if form and form.block:
                chunks[key], chunks[f"{key}.scale"] = _to_chunks(form, form.block, layout)
                blocks[key] = form.block
    if mean is not None:
        chunks["k.mean"] = _chunks.cut(mean[:, :, None].expand(-1, -1, 2, -1))
    return chunks, blocks


def _to_chunks(x: Quantized, block: Block, layout: str) -> tuple[torch.Tensor, torch.Tensor]:
    """A scale that heads or chunks share is repeated for each. Torch moves FP8 best as bytes."""
    data, scale = _layout.to_logical(x.data, layout), x.scale
    for axis, (extent, size) in enumerate(zip(block, [*data.shape[:2], 2, 1], strict=True)):
        if extent == WHOLE:
            scale = scale.unsqueeze(axis).expand(*scale.shape[:axis], size, *scale.shape[axis:])
    scale = scale.view(torch.uint8) if scale.itemsize == 1 else scale
    return _chunks.cut(data.view(torch.uint8)), _chunks.cut(scale)


def operand(chunks: Chunks, blocks: Blocks, name: str, span: slice) -> Quantized:
    """The chunks in `span` of one operand, in layout ``"bhsd"``."""
    if name not in chunks:
        return operand(chunks, blocks, f"{name}.transposed", span)
    data, scale = (chunks[key][:, :, span].flatten(2, 3) for key in (name, f"{name}.scale"))
    scale = scale[tuple(0 if extent == WHOLE else slice(None) for extent in blocks[name])]
    result = Quantized(data.view(E4M3), scale, blocks[name])
    if f"{name}.transposed" in chunks:
        result.transposed = operand(chunks, blocks, f"{name}.transposed", span)
    if f"{name}.mean" in chunks:
        result.mean = chunks[f"{name}.mean"][:, :, 0, 0]
    return result
