"""Puts one node in the place of each attention that fuses."""

import itertools
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import torch
from torch._dispatch.python import enable_python_dispatcher
from torch.fx import GraphModule, Node
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils import _pytree

from fp8attn import _layout
from fp8attn._aten.translation import METADATA_ASSERTION
from fp8attn._graph import Fusion, Value
from fp8attn.fx._captured import captured
from fp8attn.fx._evaluate import Evaluator
from fp8attn.fx._reader import Reader, is_sdpa, op_of

_LAYOUTS = ("bshd", "bhsd", "sbhd")
#: What a new node inherits from the one in whose place it stands.
_PROVENANCE = ("nn_module_stack", "source_fn_stack", "stack_trace", "torch_fn")


def leaves(roots: Sequence[Value], given: Value | None = None) -> list[Value]:
    """The nearest values that are nodes, apart from those behind `given`."""
    found, pending = dict.fromkeys(roots), list(roots)
    while pending:
        if (x := pending.pop()).handle is None and x is not given:
            inputs = [y for y in x.inputs if y not in found]
            found.update(dict.fromkeys(inputs))
            pending += inputs
    return [x for x in found if x.handle is not None]


def _derive_inputs(x: Value) -> None:
    """Undoes the views and casts that led to `x`, since the next attention may read past them."""
    chain = [x]
    while chain[-1].op in ("cast", "reshape", "transpose"):
        chain.append(chain[-1].inputs[0])
    for later, earlier in reversed(list(itertools.pairwise(chain))):
        order = later.attributes.get("permutation", ())
        earlier.op, earlier.inputs, earlier.handle = later.op, [later], None
        earlier.attributes = {"permutation": [order.index(axis) for axis in range(len(order))]}


def _arranged(x: torch.Tensor, order: tuple[int, ...]) -> torch.Tensor:
    """With its axes in that order in memory."""
    if (permuted := x.permute(order)).is_contiguous():
        return x
    return permuted.contiguous().permute([order.index(axis) for axis in range(x.dim())])


class Rewrite:
    """New nodes are traced with `decompositions`, so that they are of the graph's own dialect."""

    def __init__(self, reader: Reader, decompositions: Mapping[Any, Any] | None = None) -> None:
        self.reader, self.graph = reader, reader.module.graph
        self.decompositions = decompositions
        self._emitted: dict[Hashable, Node] = {}

    def _origins(self, site: Node) -> dict[Any, Node]:
        """A node for each symbol that is known there."""
        found = {}
        for symbol in self.reader.translation.graph.symbols.all:
            match symbol.origin:
                case (Node() as node, None) if node < site:
                    found[symbol.origin] = node
                case (Node() as node, axis) if node < site:
                    meta = {**node.meta, "val": node.meta["val"].shape[axis]}
                    found[symbol.origin] = self._emit(
                        torch.ops.aten.sym_size.int, (node, axis), {}, meta, site
                    )
        return found

    def _emit(
        self, target: Any, args: Any, kwargs: Any, meta: Mapping[str, Any], site: Node
    ) -> Node:
        """Layers share what they have in common, such as a mask."""
        key = target, repr((args, kwargs))
        if key not in self._emitted or not self._emitted[key] < site:
            with self.graph.inserting_before(site):
                node = self._emitted[key] = self.graph.call_function(target, args, kwargs)
            node.meta = {name: site.meta[name] for name in _PROVENANCE if name in site.meta}
            node.meta["val"] = meta.get("val")
        return self._emitted[key]

    def _insert(
        self,
        site: Node,
        roots: Sequence[Value],
        compute: Callable[[Evaluator], Sequence[torch.Tensor]],
        given: Value | None = None,
    ) -> list[Node]:
        """Adds the nodes of `compute`, which may evaluate `roots` once it has `given`."""
        values, origins = leaves(roots, given), self._origins(site)
        nodes = [*(x.handle for x in values), *origins.values()]
        example = _pytree.tree_leaves(site.meta["val"])[0]

        def function(*inputs: Any) -> Sequence[torch.Tensor]:
            tensors, sizes = inputs[: len(values)], inputs[len(values) :]
            known = dict(zip(values, tensors, strict=True))
            return compute(Evaluator(known, dict(zip(origins, sizes, strict=True)), example.device))

        no_autocast = torch._C._DisableAutocast()
        with example.fake_mode, torch.no_grad(), no_autocast, enable_python_dispatcher():
            examples = [node.meta["val"] for node in nodes]
            # A tracer tells its inputs apart by identity.
            examples = [x.detach() if isinstance(x, torch.Tensor) else x for x in examples]
            traced = make_fx(function, self.decompositions)(*examples).graph
        traced.eliminate_dead_code()
        copies = dict(zip(traced.find_nodes(op="placeholder"), nodes, strict=True))
        for node in traced.nodes:
            if node.op == "call_function":
                args, kwargs = torch.fx.map_arg((node.args, node.kwargs), copies.__getitem__)
                copies[node] = self._emit(node.target, args, kwargs, node.meta, site)
        return [copies[node] for node in _pytree.tree_leaves(traced.output_node().args)]

    def compute(self, site: Node, x: Value) -> Node:
        """A node with that value, before `site`."""
        return self._insert(site, [x], lambda e: [e.tensor(x)])[0]

    def _visible(self, x: Value) -> Value:
        """It, or else the result of the node that it is a part of."""
        values = itertools.islice(self.reader.translation.graph.values, x.number, None)
        return next(y for y in values if y.handle is not None)

    def fuse(self, fusion: Fusion, extra: Sequence[Value] = ()) -> list[Node]:
        """Returns the new result, the node that it replaces, and those of `extra` in f32."""
        replaced, result = fusion.replaced, self._visible(fusion.replaced)
        old, result.handle = result.handle, None
        # The views that follow were chosen for these strides.
        order = old.meta["val"].dim_order()

        def attend(e: Evaluator, layout: str) -> tuple[torch.Tensor, torch.Tensor, bool]:
            output = captured(list(map(e.tensor, fusion.output.inputs)), fusion.function, layout)
            e = Evaluator(
                {**e.known, fusion.output: _layout.to_logical(output, layout)}, e.origins, e.device
            )
            e.known[replaced] = e.tensor(fusion.replacement)
            new = _arranged(e.tensor(result), order)
            return new, e.known[replaced], new.untyped_storage() is output.untyped_storage()

        def compute(e: Evaluator) -> list[torch.Tensor]:
            # A layout whose views give the result saves a copy.
            attempts = (attend(e, layout) for layout in _LAYOUTS)
            new, replacement, _ = next((x for x in attempts if x[2]), None) or attend(
                e, _LAYOUTS[0]
            )
            return [new, replacement]

        new, replacement = self._insert(old, [result, fusion.replacement], compute, given=replaced)
        old.replace_all_uses_with(new)
        replaced.handle, result.handle = replacement, new
        _derive_inputs(replaced)
        g = self.reader.translation.graph
        return [new, old, *(self.compute(old, g.cast(x, "f32")) for x in extra)]

    def fuse_all(self, fusions: Sequence[Fusion]) -> None:
        for fusion in fusions:
            self.fuse(fusion)
        if fusions:
            self.commit()

    def commit(self) -> None:
        module: GraphModule = self.reader.module
        for node in list(self.graph.nodes):
            if op_of(node) == METADATA_ASSERTION:
                self.graph.erase_node(node)
        # Torch takes its attention ops to be random, even without dropout.
        self.graph.eliminate_dead_code(lambda x: x.is_impure() and not is_sdpa(x))
        self.graph.lint()
        module.recompile()
