"""``attention_backward``: translates a call into ``attn.fused_grad``."""

import dataclasses
from typing import Any, NamedTuple

import torch

from fp8attn import _layout, _quantize, _scales, _sequences, _translate
from fp8attn._errors import ArgumentError, check_choice
from fp8attn._function import FLOAT_TYPES, FP8_TYPES, Function, Value, check_shape
from fp8attn._operation import Operation
from fp8attn._quantize import OPERANDS, Scaled
from fp8attn._quantized import Quantized, as_scale
from fp8attn._sequences import Bounds

#: The operands that may be FP8, with their names in the op and the operand whose tokens they have.
_SCALED = {
    "q": ("query", "q"),
    "k": ("key", "k"),
    "v": ("value", "v"),
    "grad_out": ("output_grad", "q"),
    "q.transposed": ("columnwise_query", "q"),
    "k.transposed": ("columnwise_key", "k"),
    "grad_out.transposed": ("columnwise_output_grad", "q"),
}
_TENSOR_NAMES = (
    *_SCALED,
    *(f"{name}.scale" for name in _SCALED),
    *("k.mean", "out", "lse", "grad_lse"),
    *_sequences.TENSOR_NAMES,
    *("sinks", "mask", "alibi_slopes", "bias", "result_scale"),
)
_GRADIENTS = (*OPERANDS, "sinks")
_NO_BLOCK = (0,) * 4


class Gradients(NamedTuple):
    """What `attention_backward` returns. A member that was not asked for is None."""

    q: torch.Tensor | None
    k: torch.Tensor | None
    v: torch.Tensor | None
    sinks: torch.Tensor | None
    #: The largest finite magnitude of each tensor that ``return_amax`` names.
    amax: dict[str, torch.Tensor]


class _Options(NamedTuple):
    """`blocks` has four entries for each of `_SCALED`; see `_translate.Options` for others."""

    blocks: tuple[int, ...] | None
    swizzled: tuple[bool, ...]
    quantized_for: tuple[str, ...]
    layout: str
    out_layout: str
    result_layout: str
    causal: str | None
    same_lengths: bool
    window_left: int | None
    window_right: int | None
    softcap: float | None
    scale: float | None
    recipe: str
    grad_dtype: torch.dtype | None
    result_dtype: torch.dtype | None
    wanted: tuple[bool, ...]
    return_amax: tuple[bool, ...]


def _is_packed(function: Function, name: str) -> bool:
    is_columnwise = name in ("q.transposed", "k.transposed")
    return is_columnwise and function.tensors[name].dim() == _quantize.PACKED_RANK


def _scale_argument(
    function: Function, data: Value, layout: str, options: _Options, bounds: Bounds
) -> tuple[Value, _scales.Block]:
    index = list(_SCALED).index(data.name)
    assert options.blocks is not None
    given = options.blocks[4 * index : 4 * index + 4]
    block = None if given == _NO_BLOCK else given
    swizzled = options.swizzled[index]
    if data.dtype in FP8_TYPES:
        side = _SCALED[data.name][1]
        own, is_packed = options.quantized_for[index], _is_packed(function, data.name)
        _translate.check_quantized_for(side, own, block, swizzled, bounds, is_packed)
    return _scales.scale_argument(function, data, layout, bounds, block, swizzled)


def _fp8_operand(function: Function, name: str, options: _Options, bounds: Bounds) -> Scaled:
    layout = options.out_layout if name.startswith("grad_out") else options.layout
    if _is_packed(function, name):
        rowwise = next(a.value for a in function.arguments if a.value.name == _SCALED[name][1])
        logical = dataclasses.replace(rowwise, name=name)
        data = _translate.packed_argument(function, logical, bounds)
    else:
        dtypes = [torch.float8_e4m3fn] if name == "v" else FP8_TYPES
        logical = data = function.data_argument(name, layout, dtypes)
    scale, block = _scale_argument(function, logical, layout, options, bounds)
    tokens = max(block[2], 0) if block[3] == _scales.WHOLE else 0
    if name in OPERANDS and tokens % _quantize.TILE:
        raise ArgumentError(
            f"{name} has a scale for each {block[2]} tokens, but its gradient needs one for a "
            f"multiple of {_quantize.TILE}: quantize it with for_backward=True"
        )
    return Scaled(data, scale, block, _sequences.mean_argument(function, logical, bounds))


def _quantize_grad_out(
    function: Function, x: Value, options: _Options, bounds: Bounds
) -> dict[str, Scaled]:
    """By its static scale, or else as the recipe quantizes Q, and for MXFP8 also as it does V."""
    dtype = options.grad_dtype
    check_choice("grad_dtype", dtype, FP8_TYPES)
    assert dtype is not None
    if "grad_out.scale" in function.tensors:
        scale, block = _scale_argument(function, x, options.out_layout, options, bounds)
        data = _quantize.emit_quantize(function, x, scale, block, dtype, bounds, strict=True)
        return {x.name: Scaled(data, scale, block, None)}
    scaling = dataclasses.replace(_quantize.recipe_scaling(options.recipe, "q"), rounding="up")
    operands = {x.name: _quantize.emit_scaled(function, x.name, x, scaling, dtype, bounds)}
    if other := _quantize.transposed_scaling(scaling):
        name = f"{x.name}.transposed"
        operands[name] = _quantize.emit_scaled(function, name, x, other, dtype, bounds)
    return operands


def _rows_argument(function: Function, name: str, q: Value, layout: str) -> Value:
    """A float for each query."""
    shape = q.shape[1:3] if layout == "thd" else q.shape[:3]
    check_shape(name, function.tensor(name, [torch.float32]).shape, shape, "like a log-sum-exp")
    if layout == "thd":
        return function.argument(name, lambda x: x[None], static=[0])
    return function.argument(name)


def _add_results(
    function: Function, options: _Options, gradients: list[Value], bounds: dict[str, Bounds]
) -> None:
    dtype = options.result_dtype or gradients[0].dtype
    scale = _translate.output_scale(function, "result", dtype)
    for name, x, is_wanted in zip(OPERANDS, gradients, options.wanted, strict=False):
        if is_wanted and scale:
            block = _scales.PER_TENSOR
            x = _quantize.emit_quantize(function, x, scale, block, dtype, bounds[name], strict=True)
        if is_wanted:
            function.data_result(x, options.result_layout)


def _translate_call(function: Function, options: _Options) -> None:
    """The results are the wanted gradients, and then the amaxes."""
    check_choice("recipe", options.recipe, _quantize.recipes())
    bounds = _translate.call_bounds(function, options.layout)
    for name in ("out_layout", "result_layout"):
        _translate.check_other_layout(name, getattr(options, name), options.layout)
    is_float = function.tensors["grad_out"].dtype in FLOAT_TYPES
    operands = {
        name: _fp8_operand(function, name, options, bounds[side])
        for name, (_, side) in _SCALED.items()
        if name in function.tensors and not (is_float and name == "grad_out")
    }
    q, k, v = (operands[name].data for name in OPERANDS)
    _translate.check_operands(q, k, v, options.layout)
    for x in (q, k):
        bounds[x.name].check_batch(x)
    if is_float:
        grad_out = function.data_argument("grad_out", options.out_layout, FLOAT_TYPES)
        operands |= _quantize_grad_out(function, grad_out, options, bounds["q"])
    else:
        grad_out = operands["grad_out"].data
    out = function.data_argument("out", options.out_layout, FLOAT_TYPES)
    for x in (out, grad_out):
        actual = _layout.shape_in(options.out_layout, x.shape)
        expected = _layout.shape_in(options.out_layout, [*q.shape[:3], v.shape[3]])
        meaning = f"layout {options.out_layout!r}, with the tokens of q and the head size of v"
        check_shape(x.name, actual, expected, meaning)

    def operand(name: str) -> list[str]:
        text = _translate.fused_operand(operands[name]) if name in operands else ""
        return [f"{_SCALED[name][0]}({text})"] * bool(text)

    head = ["attn.fused_grad", *(text for name in list(_SCALED)[:4] for text in operand(name))]
    head += (
        f"output({out.typed})",
        f"lse({_rows_argument(function, 'lse', q, options.layout).typed})",
    )
    head += (text for name in list(_SCALED)[4:] for text in operand(name))
    if "grad_lse" in function.tensors:
        head.append(f"lse_grad({_rows_argument(function, 'grad_lse', q, options.layout).typed})")
    if mean := operands["k"].mean:
        head.append(f"key_mean({mean.typed})")
    head += _translate.clauses(function, options, q, k, bounds)

    check_choice("result_dtype", options.result_dtype, (None, *FLOAT_TYPES, *FP8_TYPES))
    dtype = options.result_dtype if options.result_dtype in FLOAT_TYPES else out.dtype
    assert dtype is not None
    gradients = [dataclasses.replace(x, name=f"{x.name}.grad", dtype=dtype) for x in (q, k, v)]
    sinks = [Value("sinks.grad", torch.float32, [q.shape[1]])] * options.wanted[3]
    types = " ".join(
        [", ".join(x.type for x in gradients), *(f"sinks_grad({x.type})" for x in sinks)]
    )
    names = ", ".join(map(str, gradients + sinks))
    function.body.append(f"{names} = " + "\n      ".join([*head, f"-> {types}"]))

    _add_results(function, options, gradients, bounds)
    for x in sinks:
        function.result(x)
    for x, side, is_wanted in zip([grad_out, *gradients], "qqkv", options.return_amax, strict=True):
        if is_wanted:
            function.result(_quantize.emit_amax(function, x, _scales.PER_TENSOR, bounds[side]))


_BACKWARD = Operation("attention_backward", _TENSOR_NAMES, _Options, _translate_call)


def _chosen(argument: str, names: tuple[str, ...], choices: tuple[str, ...]) -> tuple[bool, ...]:
    if not isinstance(names, tuple | list):
        raise ArgumentError(f"{argument} must be a tuple of names, but is {names!r}")
    for name in names:
        check_choice(f"each of {argument}", name, choices)
    return tuple(choice in names for choice in choices)


def attention_backward(
    q: Quantized,
    k: Quantized,
    v: Quantized,
    out: torch.Tensor,
    lse: torch.Tensor,
    grad_out: torch.Tensor | Quantized,
    *,
    layout: str = "bshd",
    causal: bool | str = False,
    window: tuple[int | None, int | None] | None = None,
    softcap: float | None = None,
    sinks: torch.Tensor | None = None,
    scale: float | None = None,
    recipe: str = "auto",
    alibi_slopes: torch.Tensor | None = None,
    bias: torch.Tensor | None = None,
    mask: torch.Tensor | None = None,
    query_lengths: torch.Tensor | None = None,
    key_lengths: torch.Tensor | None = None,
    cu_seqlens_q: torch.Tensor | None = None,
    cu_seqlens_k: torch.Tensor | None = None,
    grad_lse: torch.Tensor | None = None,
    grad_dtype: torch.dtype = torch.float8_e4m3fn,
    grad_scale: torch.Tensor | float | None = None,
    out_layout: str | None = None,
    result_layout: str | None = None,
    result_dtype: torch.dtype | None = None,
    result_scale: torch.Tensor | float | None = None,
    wanted: tuple[str, ...] = _GRADIENTS,
    return_amax: tuple[str, ...] = (),
) -> Gradients:
    """The gradients of `attention`, without autograd. Other arguments are as they are there.

    Args:
        q, k, v: What `attention` got, from `quantize` with ``for_backward=True``.
        out, lse: What it returned. They may be merged over more keys than `k` has; the gradients
            are then the share of these keys.
        grad_out: The gradient of `out`. A float tensor is quantized by `recipe`.
        grad_lse: The gradient of `lse`.
        grad_dtype: E4M3 or E5M2, for a float `grad_out`.
        grad_scale: A static scale for it, to replace the recipe's.
        out_layout: That of `out` and `grad_out`; by default `layout`.
        result_layout: That of the gradients; by default `layout`.
        result_dtype: By default that of `out`.
        result_scale: For FP8 gradients, which are then the results divided by it.
        wanted: Which of ``"q"``, ``"k"``, ``"v"`` and ``"sinks"`` get a gradient.
        return_amax: Which of a float ``"grad_out"`` and the gradients of ``"q"``, ``"k"`` and
            ``"v"`` to return the amax of.
    """
    for name, x in zip(OPERANDS, (q, k, v), strict=True):
        if not isinstance(x, Quantized):
            raise ArgumentError(
                f"{name} must be the Quantized that attention got, but is {type(x)}"
            )
        if x.mean is not None and name != "k":
            raise ArgumentError(f"{name} has a mean, which only k can have")
    v = v if v.transposed is None else v.transposed
    if v.packed_head_size is not None:
        raise ArgumentError("v is packed: quantize it with for_backward=True, or with pack=False")
    needs = _chosen("wanted", wanted, _GRADIENTS)
    needs = (*needs[:3], needs[3] and sinks is not None)
    amaxes = ("grad_out", *OPERANDS)
    measures = _chosen("return_amax", return_amax, amaxes)
    if not any(needs):
        raise ArgumentError(f"wanted must name a tensor that is given, but is {wanted!r}")
    is_float = not isinstance(grad_out, Quantized)
    if not is_float and (grad_scale is not None or measures[0]):
        raise ArgumentError(
            "grad_out is quantized already, so it takes no grad_scale and has no amax"
        )
    if is_float and getattr(grad_out, "dtype", None) not in FLOAT_TYPES:
        raise ArgumentError("grad_out must be a float tensor or a Quantized")

    given = grad_out if isinstance(grad_out, Quantized) else None
    parts = [
        q,
        k,
        v,
        given,
        q.transposed,
        k.transposed,
        None if given is None else given.transposed,
    ]
    data: list[Any] = [None if x is None else x.data for x in parts]
    scales = [None if x is None else x.scale for x in parts]
    if is_float:
        data[3] = grad_out
        scales[3] = None if grad_scale is None else as_scale("grad_scale", grad_scale, q.data)
    if result_scale is not None:
        result_scale = as_scale("result_scale", result_scale, q.data)
    blocks = [
        _NO_BLOCK
        if x is None or x.block is None
        else _scales.checked_block(f"{name}.block", x.block)
        for name, x in zip(_SCALED, parts, strict=True)
    ]

    # fmt: off
    tensors = (
        *data, *scales, k.mean, out, lse, grad_lse,
        query_lengths, key_lengths, cu_seqlens_q, cu_seqlens_k,
        sinks, mask, alibi_slopes, bias, result_scale,
    )
    options = (
        sum(blocks, ()), tuple(x is not None and x.swizzled for x in parts),
        tuple("" if x is None else x.made_for for x in parts),
        layout, out_layout or layout, result_layout or layout,
        _translate.causal_alignment(causal),
        query_lengths is key_lengths and cu_seqlens_q is cu_seqlens_k,
        *_translate.window_extents(window), softcap, scale,
        recipe, grad_dtype, result_dtype, needs, measures,
    )
    # fmt: on
    for name, tensor in (("out", out), ("lse", lse)):
        if tensor is None:
            raise ArgumentError(f"{name} must be a dense torch.Tensor, but is None")
    results = iter(_BACKWARD.call(tensors, options))
    dq, dk, dv, dsinks = [next(results) if is_needed else None for is_needed in needs]
    amax = {name: next(results) for name, asked in zip(amaxes, measures, strict=True) if asked}
    return Gradients(dq, dk, dv, dsinks, amax)
