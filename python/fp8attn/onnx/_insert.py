"""Inserts standard QuantizeLinear and DequantizeLinear nodes before a model's attentions."""

import copy
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from onnx import NodeProto, helper

from fp8attn._commands import Arrays
from fp8attn._errors import ArgumentError, Error
from fp8attn._graph import Explanation, Value, composites
from fp8attn._graph.explanation import Operand
from fp8attn.onnx._emit import E8M0, Emitter
from fp8attn.onnx._files import Model
from fp8attn.onnx._rewrite import Rewrite, replace_nodes
from fp8attn.onnx._runtime import Session
from fp8attn.onnx._translate import Translation, node_name
from fp8attn.onnx._types import CODES

#: The recipes that standard nodes can express, and the opset that has those nodes.
OPSETS = {"tensor": 19, "head": 19, "mxfp8": 24}
#: From here on, a quantizer can say that it divides in f32, as the kernel does.
_PRECISION_OPSET = 23

_E4M3, _MX_BLOCK = "f8E4M3FN", 32
#: Keeps a scale above zero, in f16 too.
_LEAST_AMAX = composites.FP8_MAX[_E4M3] * 2.0**-24


@dataclass(frozen=True)
class _Input:
    """An input of a node, which `view` shows with its heads along an axis of their own."""

    index: int
    view: Value
    head_axis: int | None
    summed_axis: int


@dataclass(frozen=True)
class _Site:
    """The inputs that share a scale: an operand, and the cache that the node joins it to."""

    node: NodeProto
    inputs: list[_Input]


def _find_site(t: Translation, operand: Operand, role: int) -> _Site:
    node = t.node_of(operand.product)
    if node.op_type == "Attention":
        x, summed = t.values[node.input[role]], -2 if role == 2 else -1
        inputs = [_Input(role, x, 1, summed)]
        if x.rank == 3:
            name = "kv_num_heads" if role else "q_num_heads"
            view = t.graph.reshape(x, [*x.shape[:2], helper.get_node_attr_value(node, name), -1])
            inputs = [_Input(role, view, 2, 1 if role == 2 else -1)]
        if role and any(node.input[4:6]):
            inputs.append(_Input(role + 3, t.values[node.input[role + 3]], 1, summed))
        return _Site(node, inputs)

    index, head_axis, summed = operand.axes(role)
    if t.values[node.input[index]] is not operand.value:
        raise Error(f"cannot insert a quantizer before {node_name(node)}: export it as MatMul")
    return _Site(node, [_Input(index, operand.value, head_axis, summed)])


def _amax(t: Translation, site: _Site, recipe: str) -> Value:
    g, largest = t.graph, None
    for x in site.inputs:
        axis = x.head_axis if recipe == "head" else None
        if axis is not None and not isinstance(x.view.shape[axis], int):
            raise Error(
                f"the heads of {node_name(site.node)} are no static axis: use the recipe 'tensor'"
            )
        others = [n for n in range(x.view.rank) if n != axis]
        amax = g.reduce("max", g.apply("abs", g.cast(x.view, "f32")), others, keep=False)
        largest = g.apply("max", largest, amax) if largest else amax
    assert largest
    return g.apply("max", largest, _LEAST_AMAX)


def _calibrate(
    t: Translation, amaxes: Sequence[Value], samples: Sequence[Arrays]
) -> list[np.ndarray]:
    """The largest of each value over the samples, from a copy of the model."""
    twin = copy.copy(t)
    twin.model = Model(copy.deepcopy(t.model.proto), t.model.path)
    rewrite = Rewrite(twin, [], references=False)
    names = [rewrite.expose(rewrite.emitter.value(amax)) for amax in amaxes]
    rewrite.commit()
    session = Session(twin.model)
    runs = [session.run(sample) for sample in samples]
    largest = [np.max([run[name] for run in runs], axis=0) for name in names]
    if not all(np.isfinite(amax).all() for amax in largest):
        raise Error("the samples make a query, a key or a value infinite or NaN")
    return largest


def _round_trip(e: Emitter, t: Translation, x: _Input, scale: str | None, is_per_head: bool) -> str:
    view = e.value(x.view)
    if scale is None:
        summed = x.view.axis(x.summed_axis)
        rounded = composites.mx_scale(t.graph, x.view, summed, _MX_BLOCK)
        scale = e.node("Cast", e.value(rounded.inputs[0]), to=CODES[E8M0], round_mode="up")
        blocks = {"axis": summed, "block_size": _MX_BLOCK}
        codes = e.node(
            "QuantizeLinear",
            view,
            scale,
            output_dtype=CODES[_E4M3],
            precision=CODES["f32"],
            **blocks,
        )
        return e.node("DequantizeLinear", codes, scale, output_dtype=CODES[x.view.dtype], **blocks)
    axis = x.head_axis if is_per_head else None
    zero = e.constant(np.zeros(() if axis is None else x.view.shape[axis]), _E4M3)
    precision = CODES["f32"] if e.opset >= _PRECISION_OPSET else None
    codes = e.node("QuantizeLinear", view, scale, zero, axis=axis, precision=precision)
    return e.node("DequantizeLinear", codes, scale, zero, axis=axis)


def check_recipe(recipe: str, samples: Sequence[Arrays]) -> None:
    if recipe not in OPSETS or (samples and recipe == "mxfp8"):
        task = (
            "can be calibrated are 'tensor' and 'head'"
            if samples
            else "standard nodes can express are 'tensor', 'head' and 'mxfp8'"
        )
        raise ArgumentError(f"the recipes that {task}, not {recipe!r}")


def insert_quantizers(
    t: Translation, found: Explanation, recipe: str, samples: Sequence[Arrays]
) -> None:
    """Changes the model, for the attentions that `found` says fuse with the recipe."""
    sites = [
        _find_site(t, operand, role)
        for attention in found.attentions
        for role, operand in enumerate(attention.operands)
        if attention.fused and not operand.fp8_type
    ]
    if recipe == "mxfp8" and (cached := next((s for s in sites if s.inputs[1:]), None)):
        raise Error(
            f"MX blocks cannot span the cache of {node_name(cached.node)}: use another recipe"
        )
    amaxes = [] if recipe == "mxfp8" else [_amax(t, site, recipe) for site in sites]
    calibrated = _calibrate(t, amaxes, samples) if samples and sites else []
    numbers = defaultdict(list)
    for number, site in enumerate(sites):
        numbers[site.node.output[0]].append(number)

    e, largest = Emitter(t), composites.FP8_MAX[_E4M3]
    for original in t.model.proto.graph.node:
        node = copy.deepcopy(original)
        for number in numbers[node.output[0]] if node.output else ():
            inputs, scale = sites[number].inputs, None
            dtype = inputs[0].view.dtype
            if calibrated:
                scale = e.constant(calibrated[number] / largest, dtype)
            elif amaxes:
                scale = e.value(t.graph.cast(t.graph.apply("div", amaxes[number], largest), dtype))
            for x in inputs:
                name, shape = (
                    _round_trip(e, t, x, scale, recipe == "head"),
                    t.values[node.input[x.index]].shape,
                )
                node.input[x.index] = name if shape == x.view.shape else e.reshape(name, shape)
        # The caches that an Attention node returns stay unquantized.
        if node.input != original.input:
            for index, name in list(enumerate(original.output))[1:3]:
                if name:
                    e.define(name, e.value(t.values[name]), None)
                    node.output[index] = f"{e.fresh('quantized')}/{name}"
        e.keep(node)
    replace_nodes(t.model.proto.graph, e.nodes)
