"""``quantize``: Q, K and V to FP8, in one compiled function."""

import dataclasses
import functools
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch

from fp8attn import _library, _scales, _sequences
from fp8attn._errors import ArgumentError, check_choice
from fp8attn._function import ELEMENT_TYPES, FLOAT_TYPES, FP8_TYPES, Function, Value
from fp8attn._layout import round_up
from fp8attn._operation import Operation
from fp8attn._quantized import Quantized, as_scale
from fp8attn._scales import Block
from fp8attn._sequences import Bounds

OPERANDS = ("q", "k", "v")
PACKED_RANK = 5
#: The tokens that one product sums over.
TILE = 128
ROUNDINGS = ("exact", "up", "ocp")


@dataclass(frozen=True)
class Scaled:
    """FP8 data and its scale, as SSA values."""

    data: Value
    scale: Value
    block: Block
    mean: Value | None


@dataclass(frozen=True)
class Scaling:
    block: Block
    dtype: torch.dtype
    rounding: str
    is_centered: bool


def recipes() -> list[str]:
    """The values that ``recipe=`` takes."""
    return list(_library.recipe_table())


def recipe_scaling(recipe: str, operand: str) -> Scaling:
    check_choice("recipe", recipe, recipes())
    return _parse_scaling(_library.recipe_table()[recipe][OPERANDS.index(operand)])


@functools.cache
def _parse_scaling(text: str) -> Scaling:
    words = re.findall(r"[\w*]+", text)
    return Scaling(
        tuple(_scales.WHOLE if w == "*" else int(w) for w in words if w == "*" or w.isdecimal()),
        _scales.E8M0 if ELEMENT_TYPES[_scales.E8M0] in words else torch.float32,
        next(word for word in words if word in ROUNDINGS),
        "centered = true" in text,
    )


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def is_centered(recipe: str, operand: str) -> bool:
    return recipe_scaling(recipe, operand).is_centered


def _emit(
    function: Function, result: Value, head: str, operands: Sequence[Value], bounds: Bounds
) -> Value:
    types = f": {', '.join(x.type for x in operands)} -> {result.type}"
    function.body.append(" ".join(filter(None, [f"{result} = {head}", bounds.clause(), types])))
    return result


def emit_key_mean(function: Function, x: Value, bounds: Bounds) -> Value:
    return _emit(function, bounds.mean_value(x), f"attn.key_mean {x}", [x], bounds)


def emit_center(
    function: Function, x: Value, bounds: Bounds, mean: Value | None = None
) -> tuple[Value, Value]:
    """The centered keys, and their mean, which is computed unless it is given."""
    mean = mean or emit_key_mean(function, x, bounds)
    centered = dataclasses.replace(x, name=f"{x.name}.centered", dtype=torch.float32)
    return _emit(function, centered, f"attn.center {x}, {mean}", [x, mean], bounds), mean


def emit_rotate(function: Function, x: Value, bounds: Bounds) -> Value:
    rotated = dataclasses.replace(x, name=f"{x.name}.rotated", dtype=torch.bfloat16)
    return _emit(function, rotated, f"attn.rotate {x}", [x], bounds)


def emit_quantize(
    function: Function,
    x: Value,
    scale: Value,
    block: Block,
    dtype: torch.dtype,
    bounds: Bounds,
    strict: bool,
    name: str = "",
) -> Value:
    data = dataclasses.replace(x, name=f"{name or x.name}.data", dtype=dtype)
    head = f"attn.quantize {x}, {scale} {_scales.block_text(block)}{' strict' * strict}"
    return _emit(function, data, head, [x, scale], bounds)


def emit_scale(
    function: Function, name: str, x: Value, scaling: Scaling, dtype: torch.dtype, bounds: Bounds
) -> Value:
    scale = _scales.scale_value(f"{name}.scale", scaling.dtype, x, scaling.block, bounds)
    head = (
        f"attn.compute_scale {x} {_scales.block_text(scaling.block)} for "
        f"{ELEMENT_TYPES[dtype]} rounding<{scaling.rounding}>"
    )
    return _emit(function, scale, head, [x], bounds)


def emit_scaled(
    function: Function, name: str, x: Value, scaling: Scaling, dtype: torch.dtype, bounds: Bounds
) -> Scaled:
    """Quantizes `x` by scales of its own."""
    scale = emit_scale(function, name, x, scaling, dtype, bounds)
    data = emit_quantize(function, x, scale, scaling.block, dtype, bounds, strict=True, name=name)
    return Scaled(data, scale, scaling.block, None)


def emit_amax(function: Function, x: Value, block: Block, bounds: Bounds) -> Value:
    amax = _scales.scale_value(f"{x.name}.amax", torch.float32, x, block, bounds)
    return _emit(function, amax, f"attn.amax {x} {_scales.block_text(block)}", [x], bounds)


def _other_mx_block(block: Block | None, dtype: torch.dtype) -> Block | None:
    if not _scales.can_swizzle(block, dtype):
        return None
    return _scales.MX_ALONG_HEAD if block == _scales.MX_ALONG_LENGTH else _scales.MX_ALONG_LENGTH


def transposed_scaling(scaling: Scaling) -> Scaling | None:
    """MX blocks along the other axis; None if the scaling serves products along either."""
    block = _other_mx_block(scaling.block, scaling.dtype)
    return dataclasses.replace(scaling, block=block) if block else None


def packed_shape(x: Value, bounds: Bounds) -> list[int]:
    """The result shape of ``attn.pack``."""
    return [*x.shape[:2], bounds.count_blocks(x, TILE), round_up(x.shape[3], 32), TILE]


class _Options(NamedTuple):
    layout: str
    recipes: tuple[str, ...]
    dtype: torch.dtype | None
    q_block: tuple[int, ...] | None
    k_block: tuple[int, ...] | None
    v_block: tuple[int, ...] | None
    rounding: str | None
    swizzle: bool
    pack: bool
    return_amax: bool
    for_backward: bool


def _scale_result(function: Function, x: Scaled, swizzle: bool) -> None:
    if swizzle and _scales.can_swizzle(x.block, x.scale.dtype):
        _scales.swizzled_result(function, x.scale, x.block)
    else:
        function.result(x.scale)


def _packed_result(function: Function, x: Value, bounds: Bounds) -> None:
    packed = Value(f"{x.name}.packed", x.dtype, packed_shape(x, bounds), (*x.static, 4))
    function.result(_emit(function, packed, f"attn.pack {x}", [x], bounds))


def _translate(function: Function, options: _Options) -> None:
    """An operand gives its data, its scale unless that is given, its mean, amax and transpose."""
    check_choice("dtype", options.dtype, FP8_TYPES)
    check_choice("rounding", options.rounding, (None, *ROUNDINGS))
    assert options.dtype is not None
    inputs = [function.data_argument(name, options.layout, FLOAT_TYPES) for name in OPERANDS]
    all_bounds = _sequences.operand_bounds(function, options.layout)
    blocks = options.q_block, options.k_block, options.v_block
    for x, recipe, block in zip(inputs, options.recipes, blocks, strict=True):
        name, bounds = x.name, all_bounds[x.name]
        bounds.check_batch(x)
        scaling = recipe_scaling(recipe, name)
        is_static = f"{name}.scale" in function.tensors
        source, mean = x, None
        if given_mean := _sequences.mean_argument(function, x, bounds):
            source, _ = emit_center(function, x, bounds, given_mean)
        elif is_centered(recipe, name) and not is_static:
            source, mean = emit_center(function, x, bounds)
        if is_static:
            scale, block = _scales.scale_argument(function, x, options.layout, bounds, block)
            data = emit_quantize(function, source, scale, block, options.dtype, bounds, strict=True)
        else:
            block = _scales.checked_block(f"the block of {name}", block)
            rounding = options.rounding or scaling.rounding
            scaling = dataclasses.replace(scaling, block=block, rounding=rounding)
            scaled = emit_scaled(function, source.name, source, scaling, options.dtype, bounds)
            data, scale = scaled.data, scaled.scale

        packs = name == "v" and options.pack and block != _scales.MX_ALONG_LENGTH
        if packs:
            _packed_result(function, data, bounds)
        else:
            function.data_result(data, options.layout)
        if not is_static:
            _scale_result(function, scaled, options.swizzle)
        if mean:
            function.result(mean)
        if options.return_amax:
            function.result(emit_amax(function, x, block, bounds))
        if options.for_backward and packs:
            function.data_result(data, options.layout)
        elif options.for_backward and options.pack and scale.dtype != _scales.E8M0:
            _packed_result(function, data, bounds)
        elif options.for_backward and not is_static and (other := transposed_scaling(scaling)):
            scaled = emit_scaled(
                function, f"{name}.transposed", source, other, options.dtype, bounds
            )
            function.data_result(scaled.data, options.layout)
            _scale_result(function, scaled, options.swizzle)


_TENSOR_NAMES = (*OPERANDS, "q.scale", "k.scale", "v.scale", "k.mean", *_sequences.TENSOR_NAMES)
_QUANTIZE = Operation("quantize", _TENSOR_NAMES, _Options, _translate)


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _recipe_block(recipe: str, operand: str, for_backward: bool) -> Block:
    block = recipe_scaling(recipe, operand).block
    # The gradient of K sums over Q's tokens.
    return (
        (*block[:2], TILE, block[3]) if for_backward and block[2:] == (1, _scales.WHOLE) else block
    )


def _check_triple(name: str, value: object) -> None:
    if not isinstance(value, tuple | list) or len(value) != 3:
        raise ArgumentError(f"{name} must have an entry for each of q, k and v, but is {value!r}")


def quantize(
    q: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor,
    *,
    layout: str = "bshd",
    recipe: str | Sequence[str] = "auto",
    query_lengths: torch.Tensor | None = None,
    key_lengths: torch.Tensor | None = None,
    cu_seqlens_q: torch.Tensor | None = None,
    cu_seqlens_k: torch.Tensor | None = None,
    dtype: torch.dtype = torch.float8_e4m3fn,
    blocks: Sequence[Sequence[int] | None] = (None, None, None),
    scales: Sequence[torch.Tensor | float | None] = (None, None, None),
    key_mean: torch.Tensor | None = None,
    rounding: str | None = None,
    swizzle: bool = False,
    pack: bool = True,
    return_amax: bool = False,
    for_backward: bool = False,
) -> tuple[Quantized, Quantized, Quantized]:
    """Quantizes the three operands of `attention`.

    Finite values saturate; infinity and NaN become NaN, and do not affect the scales.

    Args:
        q, k, v: Float tensors in `layout`.
        layout: ``"bshd"``, ``"bhsd"``, ``"sbhd"`` or ``"thd"``.
        recipe: One of `recipes`, or one for each operand. ``"auto"`` also moves what the keys
            have in common into K's ``mean``, unless K has a static scale.
        query_lengths, key_lengths, cu_seqlens_q, cu_seqlens_k: Those that `attention` will get.
            Tokens that are not in use become zeros, and do not affect the scales.
        dtype: E4M3 or E5M2.
        blocks: For each operand, a block as in `Quantized` to replace the recipe's.
        scales: For each operand, a static scale as in `Quantized` to replace the recipe's.
        key_mean: A ``mean`` as in `Quantized` to subtract from the keys, whatever the recipe.
        rounding: How a scale follows from an amax, if not as the recipe says: ``"exact"``, ``"up"``
            to a power of two, or ``"ocp"``.
        swizzle: Pads and swizzles the MXFP8 scales that are computed here.
        pack: Arranges V as the kernel reads it, which only `attention` understands. A V with
            MXFP8 scales stays unpacked. With `for_backward`, Q and K come packed as well.
        return_amax: Sets each result's ``amax``, for delayed scaling.
        for_backward: Makes operands that `attention_backward` takes too. Q gets a scale for each
            128 tokens rather than for each, and the same pass writes what is ``transposed``.
    """
    names = (recipe,) * 3 if isinstance(recipe, str) else recipe
    for argument, value in (("recipe", names), ("blocks", blocks), ("scales", scales)):
        _check_triple(argument, value)
    static = [None if s is None else as_scale("scales", s, q) for s in scales]
    chosen: list[Any] = [
        tuple(block) if isinstance(block, list | tuple) else block for block in blocks
    ]
    for i, name in enumerate(OPERANDS):
        if chosen[i] is None and static[i] is None:
            chosen[i] = _recipe_block(names[i], name, for_backward)
    options = (
        layout,
        tuple(names),
        dtype,
        *chosen,
        rounding,
        swizzle,
        pack,
        return_amax,
        for_backward,
    )
    bounds = query_lengths, key_lengths, cu_seqlens_q, cu_seqlens_k
    results = iter(_QUANTIZE.call((q, k, v, *static, key_mean, *bounds), options))

    operands = []
    for name, own_recipe, scale, block in zip(OPERANDS, names, static, chosen, strict=True):
        operand = Quantized(next(results), next(results) if scale is None else scale, block)
        operand.lengths = query_lengths if name == "q" else key_lengths
        operand.cu_seqlens = cu_seqlens_q if name == "q" else cu_seqlens_k
        if name == "k" and key_mean is not None:
            operand.mean = key_mean
        elif scale is None and is_centered(own_recipe, name):
            operand.mean = next(results)
        if return_amax:
            operand.amax = next(results)
        if operand.data.dim() == PACKED_RANK:
            operand.packed_head_size = v.shape[-1]
        if swizzle and scale is None and _scales.can_swizzle(operand.block, operand.scale.dtype):
            operand.swizzled = True
        other = _other_mx_block(operand.block, operand.scale.dtype) if scale is None else None
        if for_backward and operand.packed_head_size is not None:
            operand.transposed = dataclasses.replace(
                operand, data=next(results), packed_head_size=None
            )
        elif for_backward and pack and operand.scale.dtype not in _scales.E8M0_TYPES:
            operand.transposed = dataclasses.replace(
                operand, data=next(results), packed_head_size=q.shape[-1], mean=None, amax=None
            )
        elif for_backward and other:
            operand.transposed = dataclasses.replace(
                operand, data=next(results), scale=next(results), block=other, mean=None, amax=None
            )
        operands.append(operand)
    if swizzle and not any(operand.swizzled for operand in operands):
        raise ArgumentError(f"swizzle needs computed MXFP8 scales, but recipe is {recipe!r}")
    return operands[0], operands[1], operands[2]
