"""Translates a call of ``attention`` into ``attn.sdpa`` or ``attn.fused``."""

import dataclasses
import struct
from collections.abc import Sequence
from typing import NamedTuple, Protocol

import torch

from fp8attn import _layout, _scales, _sequences
from fp8attn._errors import ArgumentError, check_choice
from fp8attn._function import (
    ELEMENT_TYPES,
    FLOAT_TYPES,
    FP8_TYPES,
    Function,
    Value,
    View,
    check_shape,
)
from fp8attn._quantize import (
    OPERANDS,
    Scaled,
    emit_center,
    emit_quantize,
    emit_rotate,
    emit_scaled,
    is_centered,
    packed_shape,
    recipe_scaling,
    recipes,
)
from fp8attn._quantized import positive_float
from fp8attn._sequences import LENGTHS, OFFSETS, Bounds

TENSOR_NAMES = (
    *OPERANDS,
    *("q.scale", "k.scale", "v.scale", "k.mean"),
    *_sequences.TENSOR_NAMES,
    *("sinks", "mask", "alibi_slopes", "bias", "out_scale", "out"),
)
MAX_WINDOW = 2**31 - 1


class Options(NamedTuple):
    """`same_lengths` says that queries and keys were given the very same lengths, or none.

    `quantized_for` is "lengths", "cu_seqlens" or "" for each operand.
    """

    q_block: tuple[int, ...] | None
    k_block: tuple[int, ...] | None
    v_block: tuple[int, ...] | None
    swizzled: tuple[bool, ...]
    quantized_for: tuple[str, ...]
    packed_head_size: int | None
    layout: str
    out_layout: str
    causal: str | None
    same_lengths: bool
    window_left: int | None
    window_right: int | None
    softcap: float | None
    scale: float | None
    recipe: str
    rotate: bool
    exact: bool
    return_lse: bool
    return_max_logit: bool
    out_dtype: torch.dtype | None


class ScoreOptions(Protocol):
    """The options that a call shares with its backward pass."""

    @property
    def layout(self) -> str: ...
    @property
    def causal(self) -> str | None: ...
    @property
    def same_lengths(self) -> bool: ...
    @property
    def window_left(self) -> int | None: ...
    @property
    def window_right(self) -> int | None: ...
    @property
    def softcap(self) -> float | None: ...
    @property
    def scale(self) -> float | None: ...


def causal_alignment(causal: object) -> str | None:
    if causal is False or causal is None or causal is True:
        return "either" if causal else None
    if causal not in ("top_left", "bottom_right"):
        raise ArgumentError(
            f"causal must be a bool, 'top_left' or 'bottom_right', but is {causal!r}"
        )
    return str(causal)


def window_extents(window: object) -> Sequence[int | None]:
    if window is None:
        return None, None
    if not isinstance(window, tuple | list) or len(window) != 2:
        raise ArgumentError(f"window must be (left, right), but is {window!r}")
    return window


def _f32(value: float) -> str:
    """A literal that MLIR reads back exactly."""
    return f"{struct.unpack('f', struct.pack('f', value))[0]:.9e}"


def check_quantized_for(
    name: str,
    own: str,
    block: _scales.Block | None,
    swizzled: bool,
    bounds: Bounds,
    is_packed: bool = False,
) -> None:
    """A `Quantized` fits the call's sequences, as far as that shows without their values."""
    argument = (OFFSETS if own == "cu_seqlens" or (not own and bounds.offsets) else LENGTHS)[name]
    if own and not (bounds.lengths if own == "lengths" else bounds.offsets):
        raise ArgumentError(f"{name} was quantized with {argument}, so attention needs them too")
    if own or bounds == Bounds():
        return
    if is_packed:
        raise ArgumentError(
            f"{name} was packed without {argument}: give them to quantize too, or pass pack=False"
        )
    if block is None and swizzled:
        block = _scales.mx_block(name)
    if bounds.offsets and block and _scales.checked_block(f"{name}.block", block)[2] > 1:
        raise ArgumentError(
            f"{name} was scaled in blocks of {block[2]} tokens without {argument}, so a block may "
            "span two sequences: give them to quantize too"
        )


def packed_argument(function: Function, logical: Value, bounds: Bounds) -> Value:
    packed = function.tensor(logical.name, FP8_TYPES)
    meaning = f"packed, for these tokens{bounds.describe()}"
    check_shape(logical.name, packed.shape, packed_shape(logical, bounds), meaning)
    return function.argument(logical.name, static=(*logical.static, 4), aligned=True)


def _operand(
    function: Function, name: str, options: Options, bounds: Bounds
) -> tuple[Value, Value | Scaled]:
    """The operand's logical shape and type, and the operand itself."""
    if f"{name}.scale" not in function.tensors:
        if function.tensors[name].dtype in FP8_TYPES:
            raise ArgumentError(f"{name} is FP8: pass it as fp8attn.Quantized({name}, scale)")
        x = function.data_argument(name, options.layout, FLOAT_TYPES)
        return x, x
    index = OPERANDS.index(name)
    block = (options.q_block, options.k_block, options.v_block)[index]
    is_packed = name == "v" and options.packed_head_size is not None
    own = options.quantized_for[index]
    check_quantized_for(name, own, block, options.swizzled[index], bounds, is_packed)
    if name == "v" and options.packed_head_size is not None:
        if options.swizzled[index]:
            raise ArgumentError("v has swizzled MXFP8 scales, so it must not be packed")
        key = next(a.value for a in function.arguments if a.value.name == "k")
        dtype = function.tensors[name].dtype
        logical = Value(name, dtype, [*key.shape[:3], options.packed_head_size], key.static)
        data = packed_argument(function, logical, bounds)
    else:
        logical = data = function.data_argument(name, options.layout, FP8_TYPES)
    scale, block = _scales.scale_argument(
        function, logical, options.layout, bounds, block, options.swizzled[index]
    )
    return logical, Scaled(data, scale, block, _sequences.mean_argument(function, logical, bounds))


def check_operands(q: Value, k: Value, v: Value, layout: str) -> None:
    def check(x: Value, expected: list[int], meaning: str) -> None:
        shapes = _layout.shape_in(layout, x.shape), _layout.shape_in(layout, expected)
        check_shape(x.name, *shapes, f"layout {layout!r}, {meaning}")

    check(k, [q.shape[0], *k.shape[1:3], q.shape[3]], "with the batch and head size of q")
    check(v, [*k.shape[:3], v.shape[3]], "with the batch, heads and length of k")
    if k.shape[1] == 0 or q.shape[1] % k.shape[1]:
        raise ArgumentError(
            f"q's heads must be a multiple of k's, but they have {q.shape[1]} and {k.shape[1]} in "
            f"layout {layout!r}"
        )
    for x in (q, v):
        if x.shape[3] == 0:
            raise ArgumentError(f"{x.name} must have a positive head size, but has 0")


def _rotated(function: Function, name: str, x: Value | Scaled, bounds: Bounds) -> Value:
    if isinstance(x, Scaled):
        raise ArgumentError(f"rotate=True acts before rounding, but {name} is already Quantized")
    return emit_rotate(function, x, bounds)


def _scaled(
    function: Function, name: str, x: Value | Scaled, recipe: str, bounds: Bounds
) -> Scaled:
    if isinstance(x, Scaled):
        return x
    scaling, e4m3 = recipe_scaling(recipe, name), torch.float8_e4m3fn
    x, mean = emit_center(function, x, bounds) if is_centered(recipe, name) else (x, None)
    return dataclasses.replace(emit_scaled(function, x.name, x, scaling, e4m3, bounds), mean=mean)


def fused_operand(x: Scaled) -> str:
    return f"{x.data}, {x.scale} {_scales.block_text(x.block)} : {x.data.type}, {x.scale.type}"


def window_extent(extent: object) -> int | None:
    if extent is None or extent == -1:
        return None
    if not isinstance(extent, int | torch.SymInt) or extent < 0:
        raise ArgumentError(f"window must hold key counts, or -1 or None, but holds {extent!r}")
    return min(int(extent), MAX_WINDOW)


def _band(function: Function, options: ScoreOptions, q: Value, k: Value) -> list[str]:
    alignment = options.causal
    if alignment == "either":
        if not options.same_lengths or (options.layout != "thd" and q.shape[2] != k.shape[2]):
            lengths = f"{q.shape[2]} queries and {k.shape[2]} keys"
            cause = lengths if options.same_lengths else "separate query and key lengths"
            raise ArgumentError(
                f"causal=True is ambiguous with {cause}: pass 'top_left', as torch does, or "
                "'bottom_right', as decoding needs"
            )
        alignment = "top_left"
    left, right = window_extent(options.window_left), window_extent(options.window_right)
    if alignment:
        parts, right = [f"causal {alignment}"], None
    elif left is not None or right is not None or "alibi_slopes" in function.tensors:
        parts = ["bottom_right"]
    else:
        return []
    parts += [f"{side} = {n}" for side, n in (("left", left), ("right", right)) if n is not None]
    return [f"band<{', '.join(parts)}>"]


def call_bounds(function: Function, layout: str) -> dict[str, Bounds]:
    check_choice("layout", layout, _layout.LAYOUTS)
    bounds = _sequences.operand_bounds(function, layout)
    if layout != "thd":
        return bounds
    queries, keys = bounds["q"].offsets, bounds["k"].offsets
    if not queries or not keys:
        raise ArgumentError(f"{OFFSETS['k' if queries else 'q']} must be given with layout 'thd'")
    check_shape(keys.name, keys.shape, queries.shape, f"like {queries.name}")
    for name in ("mask", "bias"):
        if name in function.tensors:
            raise ArgumentError(f"{name} cannot be used with layout 'thd'")
    return bounds


def check_other_layout(name: str, other: str, layout: str) -> None:
    check_choice(name, other, [x for x in _layout.LAYOUTS if (x == "thd") == (layout == "thd")])


def _broadcast_argument(
    function: Function, name: str, scores: list[int], view: View | None = None
) -> Value:
    """A tensor that broadcasts against the scores. An axis that repeats becomes a static 1."""

    def collapse(x: torch.Tensor) -> torch.Tensor:
        for axis, stride in enumerate(x.stride()):
            if stride == 0 and x.shape[axis] > 1:
                x = x.narrow(axis, 0, 1)
        x = view(x) if view else x
        return x[(None,) * (4 - x.dim())]

    x = function.tensors[name]
    sizes = list((view(x) if view else x).shape)
    if len(sizes) > 4 or any(
        n != 1 and n != m for n, m in zip(sizes[::-1], scores[::-1], strict=False)
    ):
        target = scores[:2] if view else scores
        raise ArgumentError(f"{name} must broadcast to {target}, but is {list(x.shape)}")
    static = [axis for axis, size in enumerate(collapse(x).shape) if size == 1]
    return function.argument(name, collapse, static)


def _score_region(function: Function, options: ScoreOptions, scores: list[int]) -> list[str]:
    """Soft cap, then ALiBi, then bias."""
    inputs, lines, logit = [], [], "%score"
    if options.softcap is not None:
        cap = positive_float("softcap", options.softcap)
        lines += [
            f"%cap = arith.constant {_f32(cap)} : f32",
            f"%inverse_cap = arith.constant {_f32(1 / cap)} : f32",
            f"%ratio = arith.mulf {logit}, %inverse_cap : f32",
            "%tanh = math.tanh %ratio : f32",
            "%capped = arith.mulf %tanh, %cap : f32",
        ]
        logit = "%capped"
    if "alibi_slopes" in function.tensors:
        function.tensor("alibi_slopes", (*FLOAT_TYPES, torch.float64))
        slopes: View = lambda x: x.float()[..., None, None]  # noqa: E731
        inputs.append(_broadcast_argument(function, "alibi_slopes", scores, slopes))
        lines += [
            "%difference = arith.subi %i, %j : i32",
            "%signed = arith.sitofp %difference : i32 to f32",
            "%distance = math.absf %signed : f32",
            "%penalty = arith.mulf %alibi_slopes.element, %distance : f32",
            f"%sloped = arith.subf {logit}, %penalty : f32",
        ]
        logit = "%sloped"
    if "bias" in function.tensors:
        dtype, bias = function.tensor("bias", FLOAT_TYPES).dtype, "%bias.element"
        inputs.append(_broadcast_argument(function, "bias", scores))
        if dtype != torch.float32:
            lines.append(f"%wide = arith.extf {bias} : {ELEMENT_TYPES[dtype]} to f32")
            bias = "%wide"
        lines.append(f"%biased = arith.addf {logit}, {bias} : f32")
        logit = "%biased"
    if not lines:
        return []
    elements = "".join(f", {x}.element: {ELEMENT_TYPES[x.dtype]}" for x in inputs)
    lines = [f"^bb0(%score: f32, %i: i32, %j: i32{elements}):", *lines, f"attn.yield {logit} : f32"]
    operands = f"{', '.join(map(str, inputs))} : {', '.join(x.type for x in inputs)}"
    return [f"score_inputs({operands})"] * bool(inputs) + ["score {", *lines, "}"]


def clauses(
    function: Function, options: ScoreOptions, q: Value, k: Value, bounds: dict[str, Bounds]
) -> list[str]:
    """Those that say what the logits are. They end the op."""
    lengths = filter(None, [bounds["q"].clause("query_"), bounds["k"].clause("key_")])
    clauses = [*lengths, *_band(function, options, q, k)]
    if options.scale is not None:
        clauses.append(f"scale({_f32(positive_float('scale', options.scale))})")
    if "sinks" in function.tensors:
        sinks = function.tensor("sinks", (*FLOAT_TYPES, torch.float64))
        check_shape("sinks", sinks.shape, [q.shape[1]], "one for each query head")
        clauses.append(f"sinks({function.argument('sinks', torch.Tensor.float).typed})")
    scores = [*q.shape[:3], k.shape[2]]
    if "mask" in function.tensors:
        function.tensor("mask", [torch.bool])
        clauses.append(f"mask({_broadcast_argument(function, 'mask', scores).typed})")
    return clauses + _score_region(function, options, scores)


def output_scale(function: Function, prefix: str, dtype: torch.dtype) -> Value | None:
    name = f"{prefix}_scale"
    if (name in function.tensors) != (dtype in FP8_TYPES):
        raise ArgumentError(f"{name} must be given if and only if {prefix}_dtype ({dtype}) is FP8")
    if dtype not in FP8_TYPES:
        return None
    if (count := function.tensor(name, FLOAT_TYPES).numel()) != 1:
        raise ArgumentError(f"{name} must be one value, but has {count}")
    return function.argument(name, lambda x: x.view(()).float())


def translate(function: Function, options: Options) -> None:
    """The results are the output, and then the log-sum-exp and the largest logits if wanted."""
    check_choice("recipe", options.recipe, recipes())
    bounds = call_bounds(function, options.layout)
    (q, query), (k, key), (v, value) = (
        _operand(function, name, options, bounds[name]) for name in OPERANDS
    )
    check_operands(q, k, v, options.layout)
    for x in (q, k):
        bounds[x.name].check_batch(x)
    check_other_layout("out_layout", options.out_layout, options.layout)

    wide = next((x.dtype for x in (q, k, v) if x.dtype in FLOAT_TYPES), torch.bfloat16)
    into = "out" if "out" in function.tensors else None
    dtype = options.out_dtype or (function.tensors[into].dtype if into else wide)
    check_choice("out_dtype", dtype, (*FLOAT_TYPES, *FP8_TYPES))
    out_scale = output_scale(function, "out", dtype)
    output = Value("output", dtype, [*q.shape[:3], v.shape[3]], q.static)
    tail = ["exponential<exact>"] * options.exact + clauses(function, options, q, k, bounds)

    if options.rotate:
        query = _rotated(function, "q", query, bounds["q"])
        key = _rotated(function, "k", key, bounds["k"])
    operands = {"query": query, "key": key, "value": value}
    if any(isinstance(x, Scaled) for x in operands.values()):
        scaled = {
            role: _scaled(function, role[0], x, options.recipe, bounds[role[0]])
            for role, x in operands.items()
        }
        head = ["attn.fused", *(f"{role}({fused_operand(x)})" for role, x in scaled.items())]
        if mean := scaled["key"].mean:
            head.append(f"key_mean({mean.typed})")
        if out_scale:
            head.append(f"output_scale({out_scale.typed})")
    else:
        floats = (f"{role}({x.typed})" for role, x in operands.items() if isinstance(x, Value))
        head = ["attn.sdpa", *floats, f"recipe<{options.recipe}>"]
        if out_scale:
            output = dataclasses.replace(output, dtype=torch.float32)

    lse = Value("lse", torch.float32, q.shape[:3], q.static)
    max_logit = Value("max_logit", torch.float32, [q.shape[1]])
    extras = [lse] * options.return_lse + [max_logit] * options.return_max_logit
    types = " ".join([output.type, *(f"{x.name}({x.type})" for x in extras)])
    names = ", ".join(map(str, [output, *extras]))
    function.body.append(f"{names} = " + "\n      ".join([*head, *tail, f"-> {types}"]))

    if out_scale and output.dtype != dtype:
        output = emit_quantize(
            function, output, out_scale, _scales.PER_TENSOR, dtype, Bounds(), strict=False
        )
    function.data_result(output, options.out_layout, into)
    if options.return_lse and options.layout == "thd":
        function.result(lse, lse.shape[1:], lambda x: x[None])
    elif options.return_lse:
        function.result(lse)
    if options.return_max_logit:
        function.result(max_logit)
