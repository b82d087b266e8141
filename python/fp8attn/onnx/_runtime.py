"""Runs models in ONNX Runtime, with the library that holds the attention node."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from onnx import NodeProto, TensorProto, ValueInfoProto, helper, numpy_helper

from fp8attn import _arrays, _library
from fp8attn._errors import ArgumentError, Error
from fp8attn.onnx._emit import Emitter
from fp8attn.onnx._files import Model, is_standard
from fp8attn.onnx._rewrite import DOMAIN, VERSION, replace_nodes
from fp8attn.onnx._translate import Translation
from fp8attn.onnx._types import CODES, DTYPES

_FATAL = 4
#: The ops that ONNX Runtime's CPU provider has for every type.
_TYPE_AGNOSTIC = ("Cast", "Constant", "Identity", "Shape")


def library_path() -> str:
    """The custom-op library."""
    path = Path(__file__).parents[1] / "libfp8attn_onnxruntime.so"
    if not path.exists():
        raise Error(f"{path} is missing: run './dev build'")
    return str(path)


def session_options() -> Any:
    """An ``onnxruntime.SessionOptions`` with which a fused model loads."""
    if ptxas := _library.wheel_ptxas():
        os.environ["FP8ATTN_PTXAS"] = os.fsdecode(ptxas)
    options = onnxruntime.SessionOptions()
    options.register_custom_ops_library(library_path())
    # These rewrites assume that quantized values are integers.
    options.add_session_config_entry("session.disable_quant_qdq", "1")
    return options


def _is_narrow(dtype: str | None) -> bool:
    """Whether NumPy lacks the type, and the CPU provider most ops on it."""
    return dtype is not None and dtype.startswith(("bf16", "f8"))


def _widen_node(e: Emitter, node: NodeProto, dtypes: Mapping[str, str | None]) -> None:
    """Computes in f32, and rounds each result to its type."""
    codes = {"DequantizeLinear": (0, 2), "QuantizeLinear": (2,)}.get(node.op_type, ())
    wide = NodeProto()
    wide.CopyFrom(node)
    for index, name in enumerate(node.input):
        if _is_narrow(dtypes.get(name)) and index not in codes:
            wide.input[index] = e.cast(name, "f32")
    if node.op_type == "QuantizeLinear":
        wide.input[0] = e.cast(wide.input[0], "f32") if wide.input != node.input else node.input[0]
        return e.keep(wide)
    for index, name in enumerate(node.output):
        if _is_narrow(dtypes.get(name)):
            wide.output[index] = f"{e.fresh('wide')}/{name}"
    for attribute in wide.attribute:
        if attribute.name in ("dtype", "output_dtype") and wide.output != node.output:
            attribute.i = TensorProto.FLOAT
        elif attribute.HasField("t") and _is_narrow(DTYPES.get(attribute.t.data_type)):
            attribute.t.CopyFrom(
                numpy_helper.from_array(numpy_helper.to_array(attribute.t).astype("f4"))
            )
    e.keep(wide)
    for source, name in zip(wide.output, node.output, strict=True):
        if source != name:
            e.keep(helper.make_node("Cast", [source], [name], to=CODES[dtypes[name] or ""]))
    return None


def _widen(model: Model) -> tuple[dict[str, str], dict[str, str]]:
    """Spares the CPU provider bfloat16 and FP8. Returns the new names of the inputs and outputs."""
    translation, graph = Translation(model), model.proto.graph
    dtypes = {name: value.known_dtype for name, value in translation.values.items()}
    e = Emitter(translation)
    inputs, outputs = {x.name: x.name for x in graph.input}, {x.name: x.name for x in graph.output}
    defaults = {tensor.name for tensor in graph.initializer}
    for x in graph.input:
        if _is_narrow(dtypes[x.name]) and x.name not in defaults:
            inputs[x.name] = e.fresh("input")
            to = x.type.tensor_type.elem_type
            e.keep(helper.make_node("Cast", [inputs[x.name]], [x.name], to=to))
            x.name, x.type.tensor_type.elem_type = inputs[x.name], TensorProto.FLOAT
    for node in graph.node:
        is_narrow = any(_is_narrow(dtypes.get(name)) for name in [*node.input, *node.output])
        has_graphs = any(attribute.HasField("g") for attribute in node.attribute)
        if (
            is_narrow
            and is_standard(node.domain)
            and node.op_type not in _TYPE_AGNOSTIC
            and not has_graphs
        ):
            _widen_node(e, node, dtypes)
        else:
            e.keep(node)
    for x in graph.output:
        if _is_narrow(dtypes[x.name]):
            outputs[x.name] = e.cast(x.name, "f32")
            x.name, x.type.tensor_type.elem_type = outputs[x.name], TensorProto.FLOAT
    replace_nodes(graph, e.nodes)
    return inputs, outputs


def _convert(x: ValueInfoProto, array: Any, named_sizes: dict[str, tuple[str, int]]) -> Any:
    declared, array = x.type.tensor_type, np.asarray(array)
    wanted = [
        n.dim_value if n.HasField("dim_value") else n.dim_param or "?" for n in declared.shape.dim
    ]
    if declared.HasField("shape"):
        _arrays.check_shape(x.name, array, wanted, named_sizes)
    if not (dtype := DTYPES.get(declared.elem_type)):
        return array
    numpy_type = (
        np.float32 if _is_narrow(dtype) else helper.tensor_dtype_to_np_dtype(declared.elem_type)
    )
    return _arrays.convert(x.name, array, numpy_type, dtype)


class Session:
    """Takes over a model, and runs it on the CPU provider. bfloat16 and FP8 cross as float32."""

    def __init__(self, model: Model) -> None:
        proto, self.path = model.proto, model.path
        for opset in proto.opset_import:
            if opset.domain == DOMAIN and opset.version != VERSION:
                raise Error(
                    f"{self.path} has {DOMAIN} nodes of version {opset.version}, but this fp8attn "
                    f"runs version {VERSION}: fuse the original model again"
                )
        self._declared = [ValueInfoProto(name=x.name, type=x.type) for x in proto.graph.input]
        self._defaults = {tensor.name for tensor in proto.graph.initializer}
        self._inputs, self._outputs = _widen(model)
        options = session_options()
        options.log_severity_level = _FATAL
        key = "session.model_external_initializers_file_folder_path"
        options.add_session_config_entry(key, str(self.path.absolute().parent))
        providers = ["CPUExecutionProvider"]
        self._session = self._call(
            onnxruntime.InferenceSession,
            proto.SerializeToString(),
            options,
            providers,
            enable_fallback=False,
        )

    def _call(self, function: Any, *arguments: Any, **options: Any) -> Any:
        try:
            return function(*arguments, **options)
        except Exception as error:  # Its exceptions have no other base in common.
            message = re.sub(
                r"^\[ONNXRuntimeError\] : \d+ : \w+ : ", "", " ".join(str(error).split())
            )
            raise Error(f"ONNX Runtime cannot run {self.path}: {message}") from None

    def run(self, arrays: Mapping[str, Any]) -> dict[str, Any]:
        """Arrays that are no input of the model are ignored."""
        if missing := [x.name for x in self._declared if x.name not in {*arrays, *self._defaults}]:
            raise ArgumentError(f"the inputs lack {missing}; they have {list(arrays)}")
        named_sizes: dict[str, tuple[str, int]] = {}
        feeds = {
            self._inputs[x.name]: _convert(x, arrays[x.name], named_sizes)
            for x in self._declared
            if x.name in arrays
        }
        results = self._call(self._session.run, list(self._outputs.values()), feeds)
        return dict(zip(self._outputs, results, strict=True))
