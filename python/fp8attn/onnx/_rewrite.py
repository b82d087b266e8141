"""Puts one node in the place of each attention that fuses."""

from collections.abc import Collection, Iterable, Sequence

from onnx import GraphProto, NodeProto, ValueInfoProto, helper

from fp8attn._graph import Fusion, Value
from fp8attn.onnx._emit import E8M0, Emitter
from fp8attn.onnx._translate import Translation, is_trt, names_read
from fp8attn.onnx._types import CODES

DOMAIN = "fp8attn"
#: The opset of the domain. It changes with the node's meaning and the syntax of its function.
VERSION = 1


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
        self._emit(live_nodes(self.emitter.nodes, outputs, ("Shape", "Size"))[1])

    def _fusions_in(self, value: Value) -> list[Fusion]:
        """Those that replace a value, or another part of the node that gives it."""
        found, pending, seen = [], [value], set()
        while pending:
            if (x := pending.pop()) in self.fusions:
                found.append(self.fusions[x])
            elif x not in seen:
                seen.add(x)
                pending += [y for y in x.inputs if y.handle is None]
        return found

    def _emit_attention(self, fusion: Fusion) -> None:
        e, output = self.emitter, fusion.output
        inputs = [
            e.encode(e.value(x), E8M0) if x.dtype == E8M0 else e.value(x) for x in output.inputs
        ]
        name = e.node("Attention", *inputs, domain=DOMAIN, function=fusion.function)
        shape = [n if isinstance(n, int) else None for n in output.shape]
        self.types.append(helper.make_tensor_value_info(name, CODES[output.dtype], shape))
        e.bind(output, name)
        e.substitutes[fusion.replaced] = fusion.replacement

    def _emit_reference(self, node: NodeProto, fusion: Fusion) -> None:
        copy = NodeProto()
        copy.CopyFrom(node)
        copy.name = self.emitter.fresh("reference")
        copy.output[:] = [name and f"{copy.name}/{name}" for name in node.output]
        self.emitter.keep(copy)
        self.references[fusion.output] = copy.output[0]
        self.results[fusion.output] = node.output[0]

    def _emit(self, live: set[str] | None) -> None:
        e = self.emitter = Emitter(self.translation)
        values, known = self.translation.values, self.translation.known
        self.types: list[ValueInfoProto] = []
        self.references: dict[Value, str] = {}
        self.results: dict[Value, str] = {}
        self.expanded: set[str] = set()
        nodes, needed = live_nodes(self.graph.node, self.outputs)
        for node in nodes:
            outputs = {name: values[name] for name in node.output if name in needed}
            fusions = [
                f for name, x in outputs.items() if x.handle == name for f in self._fusions_in(x)
            ]
            first = values[node.output[0]] if node.output[0] else None
            if fusions or (is_trt(node) and first and first.op != "opaque"):
                for fusion in fusions:
                    if self.keeps_references:
                        self._emit_reference(node, fusion)
                    self._emit_attention(fusion)
                for name, x in sorted(outputs.items(), key=lambda item: item[1].number):
                    e.define(name, e.value(x), x.dtype)
                self.expanded.update(outputs)
            elif node.op_type == "CastLike" and values[node.input[1]].known_dtype:
                to = CODES[values[node.input[1]].dtype]
                e.keep(helper.make_node("Cast", node.input[:1], node.output, node.name, to=to))
                e.nodes[-1].attribute.extend(node.attribute)
            elif (
                node.op_type in ("Shape", "Size")
                and live
                and node.input[0] not in live
                and first in known
            ):
                name = e.reshape(e.vector(list(known[first].flat)), known[first].shape)
                e.define(node.output[0], name, "i64")
            else:
                e.keep(node)

    def expose(self, name: str) -> str:
        """Makes a tensor an output of the model, as f32."""
        wide = self.emitter.cast(name, "f32")
        self.graph.output.append(helper.make_tensor_value_info(wide, CODES["f32"], None))
        return wide

    def commit(self) -> None:
        """Changes the model, after which the translation no longer describes it."""
        proto = self.translation.model.proto
        # The declared types of TensorRT's ops need not be those of their data.
        types = [x for x in self.graph.value_info if x.name not in self.expanded]
        copies = GraphProto(value_info=[*types, *self.types])
        self.graph.ClearField("value_info")
        self.graph.MergeFrom(copies)
        replace_nodes(self.graph, self.emitter.nodes)
        if self.fusions and all(opset.domain != DOMAIN for opset in proto.opset_import):
            proto.opset_import.append(helper.make_opsetid(DOMAIN, VERSION))
