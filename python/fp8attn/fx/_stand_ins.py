"""Defines what a .pt2 file needs from the packages that wrote it, where those are not installed."""

import contextlib
import functools
import importlib
import json
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.utils import _pytree

from fp8attn._aten import quantizers
from fp8attn._aten.archive import Archive
from fp8attn._aten.translation import Translation
from fp8attn._errors import Error
from fp8attn._graph import Unsupported, Value
from fp8attn.fx._evaluate import Evaluator
from fp8attn.fx._reader import describe, dtype_name, size_text

#: For each namespace, the module that defines its ops, and the distribution that has it.
_PACKAGES = {
    "tensorrt": ("modelopt.torch.quantization", "nvidia-modelopt"),
    "tex": ("transformer_engine.pytorch.onnx_extensions", "transformer-engine"),
    "torchao": ("torchao.quantization", "torchao"),
}

_BLOCKS = (
    "(Tensor input, int block_size, {} amax, int num_bits, int exponent_bits, int scale_num_bits, "
    "int scale_exponent_bits, str? trt_high_precision_dtype=None, str? onnx_quantizer_type=None) "
    "-> Tensor"
)
_TO_FP8 = "(Tensor tensor, Tensor scale, ScalarType float8_dtype=float8_e4m3fn) -> Tensor"
_FROM_FP8 = "(Tensor tensor, Tensor scale, ScalarType output_dtype=float32) -> Tensor"

#: A file names its arguments, so these must be the packages' own names.
_SCHEMAS = {
    "tensorrt.quantize_op": (
        "(Tensor input, Tensor amax, int num_bits, int exponent_bits, bool unsigned, "
        "bool narrow_range, str? trt_high_precision_dtype=None, int? block_size=None, "
        "int? axis=None) -> Tensor"
    ),
    "tensorrt.dynamic_block_quantize_op": _BLOCKS.format("Tensor"),
    "tensorrt.dynamic_block_quantize_op.overload": _BLOCKS.format("None"),
    "tex.fp8_quantize": "(Tensor tensor, float scale) -> Tensor",
    "tex.fp8_dequantize": "(Tensor tensor, Tensor scale_inv) -> Tensor",
    "tex.fp8_cs_quantize": "(Tensor tensor) -> (Tensor, Tensor)",
    "tex.mxfp8_quantize": "(Tensor tensor) -> (Tensor, Tensor)",
    "tex.mxfp8_dequantize": "(Tensor tensor, Tensor scale_inv) -> Tensor",
    "tex.gemm_inf": "(Tensor weight, Tensor inp, Tensor bias) -> Tensor",
    "tex.layernorm": "(Tensor inp, Tensor weight, Tensor bias, float eps) -> Tensor",
    "torchao.choose_scale_float8": (
        "(Tensor tensor, SymInt[] block_size, ScalarType float8_dtype=float8_e4m3fn, "
        "ScalarType scale_dtype=float32, float? hp_value_lb=None, float? hp_value_ub=None) "
        "-> Tensor"
    ),
    "torchao.quantize_affine_float8": _TO_FP8,
    "torchao.quantize_affine_float8_non_decomposed": _TO_FP8,
    "torchao.dequantize_affine_float8": _FROM_FP8,
    "torchao.dequantize_affine_float8_non_decomposed": _FROM_FP8,
}
#: Before it had current scaling, Transformer Engine dequantized by a number.
_OLDER_DEQUANTIZE = "(Tensor tensor, float scale) -> Tensor"

_LAYERS: dict[str, Callable[..., torch.Tensor]] = {
    "tex.gemm_inf": lambda weight, x, bias: torch.nn.functional.linear(x, weight, bias),
    "tex.layernorm": lambda x, *rest: torch.layer_norm(x, x.shape[-1:], *rest),
}


def _evaluate(op: str, *args: Any) -> Any:
    """Runs a quantizer's translation."""
    t, known = Translation(), {}
    origins: dict[Any, Any] = {}

    def argument(x: Any) -> Any:
        if isinstance(x, torch.Tensor):
            origins.update({(id(x), axis): size for axis, size in enumerate(x.shape)})
            known[value := t.opaque(describe(x, id(x)), is_input=True)] = x
            return value
        if isinstance(x, torch.SymInt):
            origins[id(x), None] = x
            return t.size(size_text(x), (id(x), None))
        return dtype_name(x) if isinstance(x, torch.dtype) else x

    try:
        results = quantizers.OPS[op](t.graph, *_pytree.tree_map(argument, args))
    except Unsupported as error:
        package = _PACKAGES[op.partition(".")[0]][1]
        raise Error(f"{op} needs its own package here, since {error}: install {package}") from None
    evaluate = Evaluator(known, origins, args[0].device).tensor
    if isinstance(results, Value):
        return evaluate(results).contiguous()
    return tuple(evaluate(x).contiguous() for x in results)


def _is_defined(target: str) -> bool:
    namespace, op, *overload = target.split(".")
    packet = getattr(getattr(torch.ops, namespace), op, None)
    return packet is not None and all(hasattr(packet, name) for name in overload)


def _define_op(archive: Archive, node: dict[str, Any]) -> None:
    target = node["target"].removeprefix("torch.ops.").removesuffix(".default")
    namespace, op = target.partition(".")[0], target.removesuffix(".overload")
    if namespace in _PACKAGES:
        # One that is installed still fails to import without the GPU that it was built for.
        with contextlib.suppress(ImportError, OSError, RuntimeError):
            importlib.import_module(_PACKAGES[namespace][0])
    if _is_defined(target):
        return
    if target not in _SCHEMAS:
        raise Error(
            f"{archive.path} uses the op {target}, which is not defined here: in Python, import "
            "the package that defines it, and call fp8attn.fx.fuse"
        )
    is_older = op == "tex.fp8_dequantize" and node["inputs"][-1]["name"] == "scale"
    name = target.replace(".", "::", 1)
    torch.library.define(name, _OLDER_DEQUANTIZE if is_older else _SCHEMAS[target])
    kernel = _LAYERS.get(op) or functools.partial(_evaluate, op)
    torch.library.impl(name, "default", kernel)


def _container_names(spec: dict[str, Any]) -> Iterator[str]:
    if spec["type"]:
        yield spec["type"]
    for child in spec["children_spec"]:
        yield from _container_names(child)


def _define_container(name: str) -> None:
    """Such as a model output of Transformers. It keeps what the file says of it."""
    _pytree.register_pytree_node(
        container := type("Container", (tuple,), {}),
        lambda x: (list(x[0]), x[1]),
        lambda children, context: container((children, context)),
        serialized_type_name=name,
        to_dumpable_context=lambda context: context,
        from_dumpable_context=lambda context: context,
        flatten_with_keys_fn=lambda x: (list(zip(_keys(*x), x[0], strict=True)), x[1]),
    )


def _keys(children: list[Any], context: Any) -> list[Any]:
    with contextlib.suppress(TypeError, ValueError):
        if len(fields := json.loads(context)) == len(children):
            return list(map(_pytree.MappingKey, fields))
    return list(map(_pytree.SequenceKey, range(len(children))))


def define_missing(archive: Archive) -> None:
    for target, node in {node["target"]: node for node in archive.nodes}.items():
        if target.startswith("torch.ops.") and not _is_defined(target.removeprefix("torch.ops.")):
            _define_op(archive, node)
    for call in archive.program["graph_module"]["module_call_graph"]:
        for key in ("in_spec", "out_spec") if call["signature"] else ():
            for name in _container_names(json.loads(call["signature"][key])[1]):
                if name not in _pytree.SERIALIZED_TYPE_TO_PYTHON_TYPE:
                    _define_container(name)
