"""What the commands do with an ONNX model."""

import dataclasses
from collections.abc import Callable
from pathlib import Path

import onnx.version_converter
from onnx import NodeProto

from fp8attn import _arrays
from fp8attn._commands import Arrays, Check, Options, Run
from fp8attn._errors import Error
from fp8attn._graph import Attention, Explanation, capture
from fp8attn._graph.composites import FP8_MAX
from fp8attn._outputs import check_output
from fp8attn.onnx import _insert
from fp8attn.onnx._files import Model
from fp8attn.onnx._rewrite import DOMAIN, Rewrite
from fp8attn.onnx._runtime import Session
from fp8attn.onnx._translate import Translation, is_trt, node_name
from fp8attn.onnx._types import DTYPES

#: The first opsets with the nodes that surround a fused attention, and with FP8.
_LEAST_OPSET, _FP8_OPSET = 13, 19


def _has_fp8(node: NodeProto) -> bool:
    """PyTorch's exporter casts to FP8 even in opsets that have no such type."""
    casts = (DTYPES.get(a.i) for a in node.attribute if a.name == "to")
    return is_trt(node) or any(dtype in FP8_MAX for dtype in casts)


def _raise_opset(model: Model, opset: int) -> None:
    if model.opset >= opset:
        return
    try:
        model.proto = onnx.version_converter.convert_version(model.proto, opset)
    except (
        RuntimeError,
        onnx.version_converter.ConvertError,
        onnx.shape_inference.InferenceError,
    ) as error:
        raise Error(
            f"{model.path} has opset {model.opset}, and ONNX cannot convert it: export it with "
            f"opset {opset} or later ({error})"
        ) from None
    least = onnx.helper.find_min_ir_version_for(model.proto.opset_import, ignore_unknown=True)
    model.proto.ir_version = max(model.proto.ir_version, least)


def _capture(t: Translation, recipe: str | None, target: str) -> Explanation:
    found = capture(t.graph, t.outputs, recipe, target).attentions
    for node, reason, fix in t.hidden_attentions():
        name = node_name(node)
        found.append(Attention(False, [name], blocker=name, reason=reason, fix=fix))
    for node in t.model.proto.graph.node:
        if node.domain == DOMAIN:
            found.append(Attention(True, [node_name(node)], kernel="that of an earlier fusion"))
    return Explanation(found)


def _quantize(model: Model, recipe: str, options: Options) -> None:
    _insert.check_recipe(recipe, options.calibration)
    _raise_opset(model, _insert.OPSETS[recipe])
    t = Translation(model)
    _insert.insert_quantizers(t, _capture(t, recipe, options.target), recipe, options.calibration)


def _analyse(model: Model, options: Options) -> tuple[Translation, Explanation]:
    if options.recipe and options.calibration:
        _quantize(model, options.recipe, options)
    t = Translation(model)
    return t, _capture(t, options.recipe, options.target)


def _rewrite(
    model: Model, options: Options, references: bool = False
) -> tuple[Rewrite, Explanation]:
    has_fp8 = any(map(_has_fp8, model.proto.graph.node))
    _raise_opset(model, _FP8_OPSET if has_fp8 else _LEAST_OPSET)
    t, found = _analyse(model, options)
    if options.require_fused:
        found.require_fused()
    return Rewrite(t, found.fusions, references), found


def files(path: Path) -> set[Path]:
    return Model.load(path, weights=False).files()


def explain(path: Path, options: Options) -> Explanation:
    return _analyse(Model.load(path, weights=bool(options.calibration)), options)[1]


def fuse(path: Path, output: Path, options: Options) -> Explanation:
    model = Model.load(path)
    sources = model.files()
    check_output(output, sources)
    rewrite, found = _rewrite(model, options)
    rewrite.commit()
    model.save(output, sources)
    return found


def insert_quantizers(path: Path, output: Path, options: Options) -> Explanation:
    model = Model.load(path)
    sources = model.files()
    check_output(output, sources)
    _quantize(model, options.recipe or "", options)
    found = _analyse(model, dataclasses.replace(options, calibration=()))[1]
    if options.require_fused:
        found.require_fused()
    model.save(output, sources)
    return found


def _probe(rewrite: Rewrite, attention: Attention) -> Callable[[Arrays], Check]:
    """Adds the outputs with which one attention is checked."""
    assert attention.fusion
    replaced = attention.fusion.replaced
    names = [rewrite.emitter.value(replaced), rewrite.references[replaced]]
    names += map(rewrite.emitter.value, _arrays.checked_values(attention))
    names = list(map(rewrite.expose, names))
    return lambda outputs: _arrays.check(attention, *(outputs[name] for name in names))


def load(path: Path, options: Options) -> Session:
    model = Model.load(path)
    _rewrite(model, options)[0].commit()
    return Session(model)


def run(path: Path, inputs: Arrays, options: Options, check: bool) -> Run:
    model = Model.load(path)
    names = [x.name for x in model.proto.graph.output]
    if check and any(node.domain == DOMAIN for node in model.proto.graph.node):
        raise Error(f"{path} is already fused: --check needs the original model")
    rewrite, found = _rewrite(model, options, references=check)
    probes = [
        _probe(rewrite, attention) for attention in found.attentions if check and attention.fusion
    ]
    rewrite.commit()
    outputs = Session(model).run(inputs)
    return Run(found, {name: outputs[name] for name in names}, [probe(outputs) for probe in probes])
