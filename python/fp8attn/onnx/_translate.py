"""From an ONNX model to a graph. A value's handle is its ONNX name."""

import bisect
import contextlib
import math
from collections import ChainMap
from collections.abc import Iterable, MutableMapping, Sequence

import numpy as np
import onnx
from onnx import GraphProto, NodeProto, TensorProto, TypeProto, helper, numpy_helper

from fp8attn._errors import Error
from fp8attn._graph import Dim, Graph, Size, Unsupported, Value
from fp8attn._graph.ir import FLOATS, INTEGERS
from fp8attn.onnx import _ops, _quantizers, _shapes
from fp8attn.onnx._files import Model, all_nodes, is_standard, subgraphs
from fp8attn.onnx._node import Integers, Node
from fp8attn.onnx._types import CODES, DTYPES

_STANDARD_OPS = _ops.OPS | _quantizers.OPS

#: Constants of up to this many elements are read at once, to see whether they are uniform.
_SMALL_CONSTANT = 32

#: The other errors are those of a node that breaks its op's rules.
_MALFORMED = (Unsupported, ArithmeticError, AttributeError, LookupError, TypeError, ValueError)

#: Ops without a schema in ONNX whose first result is like their first input.
_SHAPE_PRESERVING = (
    "BiasGelu",
    "FastGelu",
    "Gelu",
    "QuickGelu",
    "RotaryEmbedding",
    "SimplifiedLayerNormalization",
    "SkipLayerNormalization",
    "SkipSimplifiedLayerNormalization",
)


def node_name(node: NodeProto) -> str:
    return f"{node.op_type} '{node.name or next(iter(node.output), '')}'"


def names_read(node: NodeProto) -> list[str]:
    """Its inputs, and the names that its subgraphs use."""
    names = list(node.input)
    for graph in subgraphs(node):
        names += [name for inner in graph.node for name in names_read(inner)]
        names += [output.name for output in graph.output]
    return [name for name in names if name]


def is_trt(node: NodeProto) -> bool:
    return node.domain == "trt" and node.op_type in _quantizers.TRT_OPS


class Translation:
    def __init__(self, model: Model) -> None:
        self.model, self.graph, self.opset = model, Graph(), model.opset
        self.values: MutableMapping[str, Value] = {}
        self.known: dict[Value, Integers] = {}
        self._named_sizes: dict[str, Dim] = {}
        self._first_values: list[int] = []
        proto = model.proto.graph
        self._declared = {x.name: x.type for x in [*proto.value_info, *proto.output]}
        try:
            self._add_graph(proto)
        except Unsupported as error:
            raise self._invalid(f"has {error}") from None
        self.graph.node = "the graph's output"
        self.outputs = [self._lookup(x.name) for x in proto.output]

    def _invalid(self, fault: str) -> Error:
        return Error(f"{self.model.path} is not a valid model: {self.graph.node} {fault}")

    def _add_graph(self, proto: GraphProto) -> None:
        for x in proto.input:
            self.graph.node = f"input '{x.name}'"
            self._bind(x.name, self._opaque(x.name, [], [x.type], is_input=True))
        # Before IR version 4, every initializer had to be an input too. Since then, such a one is
        # a default that the caller may override.
        for tensor in proto.initializer:
            if tensor.name not in self.values or self.model.proto.ir_version < 4:
                self.graph.node = f"initializer '{tensor.name}'"
                self._bind(tensor.name, self._constant(tensor))
        for sparse in proto.sparse_initializer:
            self._bind(sparse.values.name, self.graph.opaque([], None, None))
        for node in proto.node:
            self._first_values.append(len(self.graph.values))
            self.graph.node = node_name(node)
            self._add(node)

    def node_of(self, value: Value) -> NodeProto:
        node: NodeProto = self.model.proto.graph.node[
            bisect.bisect(self._first_values, value.number) - 1
        ]
        return node

    def _add(self, node: NodeProto) -> None:
        results = self._translate(node)
        if any(node.output[len(results) :]):
            raise self._invalid("has too many outputs")
        for name, value in zip(node.output, results, strict=False):
            self._bind(name, value)

    def _lookup(self, name: str) -> Value:
        if name not in self.values:
            raise self._invalid(f"uses {name!r}, which nothing before it defines")
        return self.values[name]

    def _bind(self, name: str, value: Value) -> None:
        if name:
            self.values[name] = value
            value.handle = value.handle or name

    def _integers(self, elements: Integers, dtype: str) -> Value:
        g, distinct = self.graph, set(elements.flat)
        if len(distinct) == 1:
            value = g.full(distinct.pop(), dtype, elements.shape)
        elif any(isinstance(element, Size) for element in distinct):
            value = g.opaque([], dtype, elements.shape)
        else:
            numpy_type = helper.tensor_dtype_to_np_dtype(CODES[dtype])
            value = g.constant(dtype, elements.shape, lambda: elements.astype(numpy_type).tobytes())
        self.known[value] = elements
        return value

    def _array(self, tensor: TensorProto) -> np.ndarray:
        try:
            return numpy_helper.to_array(self.model.resolve(tensor))
        except (KeyError, TypeError, ValueError):
            raise Error(
                f"{self.model.path} is damaged: the data of {tensor.name!r} does not fit its shape"
            ) from None

    def _constant(self, tensor: TensorProto) -> Value:
        dtype, shape = DTYPES.get(tensor.data_type), list(tensor.dims)
        if min(shape, default=0) < 0:
            raise Error(f"{self.model.path} is damaged: {tensor.name!r} has a negative size")
        if math.prod(shape) <= _SMALL_CONSTANT and dtype in (*FLOATS, *INTEGERS, "i1"):
            array = self._array(tensor)
            if dtype in _shapes.DTYPES:
                return self._integers(array.astype(np.int64).astype(object), dtype)
            if len(distinct := set(array.ravel().tolist())) == 1:
                return self.graph.full(distinct.pop(), dtype, shape)
        return self.graph.constant(dtype, shape, lambda: self._array(tensor).tobytes())

    def _translate(self, proto: NodeProto) -> Sequence[Value]:
        inputs = [self._lookup(name) if name else None for name in proto.input]
        node = Node(proto, self.opset, self.graph, inputs, self.known)
        translation = _quantizers.TRT_OPS[proto.op_type] if is_trt(proto) else None
        if is_standard(proto.domain):
            if proto.op_type == "Constant" and (tensor := _constant_tensor(proto)):
                return [self._constant(tensor)]
            if evaluated := _shapes.evaluate(node):
                return [self._integers(*result) for result in evaluated]
            translation = _STANDARD_OPS.get(proto.op_type)
        if translation:
            with contextlib.suppress(*_MALFORMED):
                results = translation(node)
                results = [results] if isinstance(results, Value) else results
                if not any(proto.output[len(results) :]):
                    return results
        return self._untranslated(node)

    def _untranslated(self, node: Node) -> list[Value]:
        proto, inferred = node.proto, self._infer(node)
        with contextlib.suppress(*_MALFORMED):
            if proto.op_type == "If":
                inferred = self._infer_branch(node)
            elif proto.op_type == "Slice":
                inferred = self._infer_slice(node)
        inputs = [self.values[name] for name in names_read(proto) if name in self.values]
        if inputs and not inferred and proto.op_type in _SHAPE_PRESERVING:
            inferred = {proto.output[0]: self._type(inputs[0])}
        known_symbols = len(self.graph.symbols.all)
        results = [
            self._opaque(name, inputs, filter(None, (inferred.get(name), self._declared.get(name))))
            for name in proto.output
        ]
        # A view of a shape that is computed in unknown ways is still a view, if that is declared.
        views = {"Expand": self.graph.broadcast, "Reshape": self.graph.reshape}
        if proto.op_type in views and inputs and len(self.graph.symbols.all) == known_symbols:
            try:
                return [views[proto.op_type](inputs[0], results[0].shape)]
            except (Unsupported, IndexError):
                pass
        return results

    def _type(self, value: Value) -> TypeProto:
        if value.known_dtype is None:
            return TypeProto()
        if value.known_shape is None:
            return helper.make_tensor_type_proto(CODES[value.dtype], None)
        names = [n if isinstance(n, int) else f"fp8attn {hash(n)}" for n in value.shape]
        self._named_sizes.update(
            (name, n) for name, n in zip(names, value.shape, strict=True) if isinstance(name, str)
        )
        return helper.make_tensor_type_proto(CODES[value.dtype], names)

    def _infer(self, node: Node) -> dict[str, TypeProto]:
        """ONNX's inference, to which each dynamic size is a name."""
        proto, named = node.proto, {name: self.values[name] for name in node.proto.input if name}
        if not is_standard(proto.domain) or any(x.known_dtype is None for x in named.values()):
            return {}
        data = {
            name: helper.make_tensor(
                name, CODES[x.dtype], self.known[x].shape, self.known[x].ravel()
            )
            for name, x in named.items()
            if x in self.known and not any(isinstance(n, Size) for n in self.known[x].flat)
        }
        try:
            return onnx.shape_inference.infer_node_outputs(
                onnx.defs.get_schema(proto.op_type, self.opset),
                proto,
                {name: self._type(x) for name, x in named.items()},
                data,
                opset_imports=list(self.model.proto.opset_import),
            )
        except (
            onnx.checker.ValidationError,
            onnx.defs.SchemaError,
            onnx.shape_inference.InferenceError,
            ValueError,
        ):
            return {}

    def _infer_slice(self, node: Node) -> dict[str, TypeProto]:
        """Whatever the bounds are, the other axes keep their sizes."""
        result = self._type(node[0])
        for axis in node.integers(3, "axes"):
            result.tensor_type.shape.dim[axis].Clear()
        return {node.proto.output[0]: result}

    def _infer_branch(self, node: Node) -> dict[str, TypeProto]:
        """TorchScript's exporter squeezes an axis under a condition that follows from the sizes."""
        branch = node.attribute("then_branch" if node.integers(0)[0] else "else_branch")
        known_symbols, outer = len(self.graph.symbols.all), self.values
        self.values = ChainMap({}, outer)
        try:
            for tensor in branch.initializer:
                self._bind(tensor.name, self._constant(tensor))
            for inner in branch.node:
                self._add(inner)
            results = [self._lookup(x.name) for x in branch.output]
        finally:
            self.values = outer
        if len(self.graph.symbols.all) > known_symbols:
            raise Unsupported("a size is known only inside the branch")
        return dict(zip(node.proto.output, map(self._type, results), strict=True))

    def _opaque(
        self, name: str, inputs: list[Value], types: Iterable[TypeProto], is_input: bool = False
    ) -> Value:
        """Each size is taken from the first of `types` that has it."""
        tensors = [known.tensor_type for known in types]
        dtype = next((DTYPES.get(t.elem_type) for t in tensors if t.elem_type), None)
        shapes = [t.shape.dim for t in tensors if t.HasField("shape")]
        if not shapes or not dtype:
            return self.graph.opaque(inputs, dtype, None)
        shape: list[Dim] = []
        for axis, dims in enumerate(
            zip(*(s for s in shapes if len(s) == len(shapes[0])), strict=True)
        ):
            known = [
                dim.dim_value if dim.HasField("dim_value") else self._named_sizes.get(dim.dim_param)
                for dim in dims
            ]
            size = next(
                (n for n in known if isinstance(n, Size) or (n is not None and n >= 0)), None
            )
            if size is None:
                size = self.graph.symbols.new((name, axis), is_input)
                if dims[-1].dim_param not in ("", "?"):
                    self._named_sizes[dims[-1].dim_param] = size
            shape.append(size)
        return self.graph.opaque(inputs, dtype, shape)

    def hidden_attentions(self) -> Iterable[tuple[NodeProto, str, str]]:
        """The nodes that hold an attention which capture cannot see, the reason and the fix."""
        for node in self.model.proto.graph.node:
            inner = [x for graph in subgraphs(node) for x in all_nodes(graph)]
            is_opaque = all(self.values[x].op == "opaque" for x in node.output if x)
            if any(x.op_type == "Softmax" or x.op_type.endswith("Attention") for x in inner):
                yield node, "a softmax lies inside control flow", "export each branch as a model"
            elif node.domain == "fp8attn" or not is_opaque:
                continue
            elif not is_standard(node.domain) and node.op_type.endswith("Attention"):
                reason = f"the ops of {node.domain} are not translated"
                yield node, reason, "fuse the model before a runtime's optimizer has rewritten it"
            elif node.op_type in ("Attention", "Softmax") and node.input:
                shape = self.values[node.input[0]].known_shape
                if shape is None or len(shape) > 2:
                    reason = "the types or shapes of its inputs are unknown, or do not fit"
                    yield node, reason, "declare them in the model's value_info"


def _constant_tensor(node: NodeProto) -> TensorProto | None:
    for attribute in node.attribute:
        if attribute.name == "value":
            tensor: TensorProto = attribute.t
            return tensor
        if attribute.name in ("value_float", "value_floats", "value_int", "value_ints"):
            dtype = np.float32 if "float" in attribute.name else np.int64
            return numpy_helper.from_array(np.array(helper.get_attribute_value(attribute), dtype))
    return None
