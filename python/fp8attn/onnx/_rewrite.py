"""Puts one node in the place of each attention that fuses."""

import copy
from collections.abc import Collection, Iterable, Sequence

from onnx import GraphProto, NodeProto, ValueInfoProto, helper

from fp8attn._graph import Fusion, Value
from fp8attn._graph.explanation import ROLES
from fp8attn.onnx._emit import E8M0, Emitter
from fp8attn.onnx._files import is_standard
from fp8attn.onnx._translate import Translation, is_trt, names_read
from fp8attn.onnx._types import CODES, DTYPES

DOMAIN, OP = "fp8attn", "FusedAttention"
#: The opset of the domain. It changes with the node's meaning and the syntax of its function.
VERSION = 1

_SHAPE_OPS = ("Shape", "Size")


def live_nodes(
    nodes: Sequence[NodeProto], outputs: Iterable[str], ignored: Collection[str] = ()
) -> tuple[list[NodeProto], set[str]]:
    """The nodes that the outputs need, and their names. What `ignored` ops read is not needed."""
    live, needed = [], set(outputs)
    for node in reversed(nodes):
        if needed.intersection(node.output):
            live.append(node)
            needed.update(() if node.op_type in ignored else names_read(node))
    return live[::-1], needed


def with_inputs(node: NodeProto, inputs: Sequence[str]) -> NodeProto:
    changed = copy.deepcopy(node)
    changed.input[:] = inputs
    return changed


def replace_nodes(graph: GraphProto, nodes: Sequence[NodeProto]) -> None:
    """Also drops whatever is no longer used. Weights stay in place, since they may be large."""
    live, needed = live_nodes(nodes, (x.name for x in graph.output))
    copies = GraphProto(node=live)
    graph.ClearField("node")
    graph.MergeFrom(copies)
    needed.update(x.name for x in graph.input)
    for entries in (graph.initializer, graph.value_info):
        for index in reversed(range(len(entries))):
            if entries[index].name not in needed:
                del entries[index]


def _moves_rows(x: Value) -> bool:
    """Whether `x` is a transpose that leaves the last axis contiguous."""
    return x.op == "transpose" and x.attributes["permutation"][-1] == x.rank - 1


class Rewrite:
    """`references` keeps each attention's own nodes too, and names their result."""

    def __init__(
        self, translation: Translation, fusions: Sequence[Fusion], references: bool
    ) -> None:
        self.translation, self.graph = translation, translation.model.proto.graph
        self.fusions = {fusion.replaced: fusion for fusion in fusions}
        self.keeps_references = references
        self.outputs = [x.name for x in self.graph.output]
        self._emit(None)
        # Asking for a tensor's shape or type must not be all that keeps it alive.
        outputs = [*self.outputs, *self.references.values()]
        self._emit(live_nodes(self.emitter.nodes, outputs, _SHAPE_OPS)[1])

    def _new_fusions_in(self, results: Sequence[Value]) -> list[Fusion]:
        """Those that replace a node's results, or another of its parts."""
        found, pending, seen = [], list(results), set()
        while pending:
            if (x := pending.pop()) in seen or x in self.emitter.substitutes:
                continue
            seen.add(x)
            if x in self.fusions:
                found.append(self.fusions[x])
            else:
                pending += [y for y in x.inputs if y.handle is None]
        return found

    def _emit_attention(self, fusion: Fusion) -> None:
        """The kernel takes strides, so the node absorbs the transposes next to it."""
        e, output = self.emitter, fusion.output
        inputs, permutations = [], {}
        for role, x in fusion.arguments.items():
            if role in ROLES and _moves_rows(x):
                x, permutations[f"{role}_perm"] = x.inputs[0], x.attributes["permutation"]
            inputs.append(e.encode(e.value(x), E8M0) if x.dtype == E8M0 else e.value(x))
        if (user := fusion.output_user) and _moves_rows(user):
            order = user.attributes["permutation"]
            output, permutations["output_perm"] = user, sorted(range(4), key=order.__getitem__)
        name = e.node(OP, *inputs, domain=DOMAIN, function=fusion.function, **permutations)
        shape = [n if isinstance(n, int) else None for n in output.shape]
        self.types.append(helper.make_tensor_value_info(name, CODES[output.dtype], shape))
        e.bind(output, name)
        e.substitutes[fusion.replaced] = fusion.replacement

    def _emit_reference(self, node: NodeProto, replaced: Value) -> str:
        e = self.emitter
        # The attention may end with a cast inside the next node, such as a quantizer.
        if replaced.handle is None and all(x.handle in e.defined for x in replaced.inputs):
            return e.primitive(replaced)
        twin = copy.deepcopy(node)
        twin.name = e.fresh("reference")
        twin.output[:] = [name and f"{twin.name}/{name}" for name in node.output]
        e.keep(twin)
        return f"{twin.name}/{node.output[0]}"

    def _keep(self, node: NodeProto, live: set[str] | None) -> None:
        """`live` are the tensors whose elements are needed, once that is known."""
        e, values, known = self.emitter, self.translation.values, self.translation.known
        x = [values.get(name) for name in node.input]
        op = node.op_type if is_standard(node.domain) else ""
        result = values.get(next(iter(node.output), ""))
        if op == "CastLike" and x[1:] and x[1] and x[1].known_dtype:
            cast = helper.make_node("Cast", node.input[:1], node.output, node.name)
            cast.attribute.extend([helper.make_attribute("to", CODES[x[1].dtype]), *node.attribute])
            e.keep(cast)
        elif op in _SHAPE_OPS and live and result in known and node.input[0] not in live:
            elements = known[result]
            e.define(
                node.output[0], e.reshape(e.vector(list(elements.flat)), elements.shape), "i64"
            )
        elif op == "RotaryEmbedding" and len(node.input) > 2 and not any(node.input[3:]):
            # PyTorch exports one table for the whole batch, which ONNX Runtime does not broadcast.
            batch = e.node("Shape", node.input[0], end=1)
            shape = e.node("Concat", batch, e.constant([1, 1]), axis=0)
            tables = [e.node("Expand", name, shape) for name in node.input[1:3]]
            e.keep(with_inputs(node, [node.input[0], *tables]))
        else:
            e.keep(node)

    def _emit(self, live: set[str] | None) -> None:
        e = self.emitter = Emitter(self.translation)
        values = self.translation.values
        self.types: list[ValueInfoProto] = []
        self.references: dict[Value, str] = {}
        self.expanded: set[str] = set()
        nodes, needed = live_nodes(self.graph.node, self.outputs)
        for node in nodes:
            outputs = {name: values[name] for name in node.output if name in needed}
            own = [x for name, x in outputs.items() if x.handle == name]
            fusions = self._new_fusions_in(own)
            if not fusions and not (is_trt(node) and all(x.op != "opaque" for x in own)):
                self._keep(node, live)
                continue
            for fusion in fusions:
                if self.keeps_references:
                    self.references[fusion.replaced] = self._emit_reference(node, fusion.replaced)
                self._emit_attention(fusion)
            for name, x in sorted(outputs.items(), key=lambda item: item[1].number):
                e.define(name, e.value(x), x.dtype)
            self.expanded.update(outputs)

    def expose(self, name: str) -> str:
        """Makes a tensor an output of the model, as f32."""
        wide = self.emitter.cast(name, "f32")
        self.graph.output.append(helper.make_tensor_value_info(wide, CODES["f32"], None))
        return wide

    def commit(self) -> None:
        """Changes the model, after which the translation no longer describes it."""
        proto = self.translation.model.proto
        # Exporters guess the types of TensorRT's ops, and inference spreads a wrong guess.
        dtypes = {name: x.known_dtype for name, x in self.translation.values.items()}
        types = [
            x
            for x in self.graph.value_info
            if x.name not in self.expanded
            and dtypes.get(x.name) == DTYPES.get(x.type.tensor_type.elem_type)
        ]
        copies = GraphProto(value_info=[*types, *self.types])
        self.graph.ClearField("value_info")
        self.graph.MergeFrom(copies)
        replace_nodes(self.graph, self.emitter.nodes)
        if self.fusions and all(opset.domain != DOMAIN for opset in proto.opset_import):
            proto.opset_import.append(helper.make_opsetid(DOMAIN, VERSION))
