"""The backend of ``torch.compile``: Inductor, with one more pass ahead of its own."""

import contextlib
import dataclasses
import operator
import warnings
from collections.abc import Mapping, Sequence
from typing import Any, NoReturn

import torch
from torch._dynamo.backends.common import aot_autograd
from torch._dynamo.exc import BackendCompilerFailed, TensorifyScalarRestartAnalysis, Unsupported
from torch._dynamo.symbolic_convert import TensorifyState
from torch._inductor.custom_graph_pass import CustomGraphPass
from torch._inductor.decomposition import select_decomp_table
from torch.fx import Graph, GraphModule, Node
from torch.fx.experimental.symbolic_shapes import (
    guard_int,
    has_free_symbols,
    has_free_unbacked_symbols,
)
from torch.utils import _pytree
from torch.utils._sympy.symbol import SymT, symbol_is_type

from fp8attn import _library
from fp8attn._errors import ArgumentError, check_choice
from fp8attn._graph import Attention, Explanation
from fp8attn.fx import NotFusedWarning
from fp8attn.fx._reader import Reader, graph_modules, is_sdpa, op_of
from fp8attn.fx._rewrite import Rewrite, leaves


def _forward_nodes(graph: Graph) -> list[Node] | None:
    """None unless the graph also computes gradients."""
    backward: set[Node] = set()
    for node in graph.nodes:
        is_tangent = node.op == "placeholder" and node.name.startswith("tangents")
        if is_tangent or (node.op != "output" and backward.intersection(node.all_input_nodes)):
            backward.add(node)
    return [node for node in graph.nodes if node not in backward] if backward else None


def _refuse_gradients(attention: Attention) -> Attention:
    if attention.fused and not attention.fusion:
        return attention
    return Attention(
        fused=False,
        nodes=attention.nodes,
        blocker=attention.nodes[0],
        reason="the graph needs gradients, and only inference is fused",
        fix="run it under torch.no_grad(), or train with fp8attn.scaled_dot_product_attention",
    )


def _example(node: Any) -> Any:
    return node.meta.get("val")


def _fix_head_sizes(reader: Reader, attention: Attention) -> bool:
    """A kernel has one head size, so it joins the guards. Returns whether any size was dynamic."""
    first, last = (reader.nodes[name] for name in (attention.nodes[0], attention.nodes[-1]))
    if is_sdpa(first):
        q, k, v = map(_example, first.args[:3])
        sizes = [q.shape[-1], v.shape[-1]]
        if str(q.shape[-3]) != str(k.shape[-3]):
            sizes += q.shape[-3], k.shape[-3], v.shape[-3]
    elif {op_of(first), op_of(last)} <= {"aten.baddbmm", "aten.bmm", "aten.mm"}:
        sizes = [_example(first.args[-2]).shape[-1], _example(last).shape[-1]]
    else:
        return False
    dynamic = [n for n in sizes if has_free_symbols(n) and not has_free_unbacked_symbols(n)]
    return bool(list(map(guard_int, dynamic)))


def _fix_floats(found: Explanation) -> None:
    """With ``dynamic=True``, a softmax scale or a soft cap would be a tensor on the host."""
    pending = [x.handle for x in leaves([fusion.replacement for fusion in found.fusions])]
    while pending:
        node = pending.pop()
        if not isinstance(x := _example(node), torch.Tensor) or x.dim():
            continue
        pending += node.all_input_nodes
        if node.op == "placeholder" and x.dtype == torch.float64 and x.is_cpu:
            symbols = x.fake_mode.shape_env.backed_var_to_val  # type: ignore[attr-defined]
            names = [str(s) for s in symbols if symbol_is_type(s, SymT.FLOAT)]
            if not all(map(TensorifyState.should_specialize, names)):
                for name in names:
                    TensorifyState.specialize(name)
                raise TensorifyScalarRestartAnalysis


def _analyse(
    module: GraphModule, recipe: str | None, target: str | None
) -> tuple[Reader, Explanation]:
    forward = _forward_nodes(module.graph)
    reader = Reader(module, nodes=forward)
    found = reader.explain(recipe, target)
    if forward is not None:
        return reader, Explanation(list(map(_refuse_gradients, found.attentions)))
    if any([_fix_head_sizes(reader, x) for x in found.attentions if not x.fused]):  # noqa: C419
        return _analyse(module, recipe, target)
    _fix_floats(found)
    return reader, found


@dataclasses.dataclass(frozen=True)
class _FusionPass(CustomGraphPass):
    recipe: str | None
    require_fused: bool
    #: The user's own passes in the same place: none, one or a list.
    earlier: Any

    def __call__(self, graph: Graph) -> None:
        for run in filter(None, _pytree.tree_leaves(self.earlier)):
            run(graph)
        assert graph.owning_module
        reader, found = _analyse(graph.owning_module, self.recipe, None)
        if miss := found.first_miss:
            if self.require_fused:
                found.require_fused()
            warnings.warn(f"fp8attn: {miss}", NotFusedWarning, stacklevel=1)
        Rewrite(reader, select_decomp_table()).fuse_all(found.fusions)

    def uuid(self) -> str:
        """Inductor's cache is keyed on the graph that this pass leaves."""
        return "fp8attn"


def compile_module(
    module: GraphModule,
    inputs: Sequence[Any],
    /,
    mode: str | None,
    recipe: str | None = None,
    require_fused: bool = False,
    **options: Any,
) -> Any:
    check_choice("recipe", recipe, [None, *_library.recipe_table()])
    check_choice("require_fused", require_fused, (False, True))
    inductor = torch._TorchCompileInductorWrapper(mode, options, None)
    earlier = options.get("joint_custom_pre_pass", torch._inductor.config.joint_custom_pre_pass)
    inductor.config["joint_custom_pre_pass"] = _FusionPass(recipe, require_fused, earlier)
    # A hit in that cache would skip the pass, and with it the warnings and the options.
    with torch._functorch.config.patch(enable_autograd_cache=False):
        return inductor(module, inputs)


class _Traced(Exception):
    """Stops compilation."""


def explain(
    model: Any,
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    recipe: str | None,
    target: str | None,
) -> Explanation:
    if not callable(model):
        raise ArgumentError(
            f"model must be a module, a function or an ExportedProgram, but is {type(model)}"
        )
    attentions: list[Attention] = []

    def analyse(module: GraphModule, *_: Any, **__: Any) -> NoReturn:
        found = [_analyse(inner, recipe, target)[1] for inner in graph_modules(module)]
        attentions.extend(row for explanation in found for row in explanation.attentions)
        raise _Traced

    trace = aot_autograd(
        fw_compiler=analyse,
        partition_fn=analyse,
        decompositions=select_decomp_table(),
        keep_inference_input_mutations=True,
    )

    def trace_and_continue(module: GraphModule, inputs: Sequence[Any]) -> Any:
        with contextlib.suppress(_Traced):
            trace(module, inputs)
        return module.forward

    model = getattr(model, "_orig_mod", model)
    tensors = [x for x in _pytree.tree_leaves((args, kwargs)) if isinstance(x, torch.Tensor)]
    needs_gradients = torch.is_grad_enabled() and any(
        map(operator.attrgetter("requires_grad"), tensors)
    )
    with (
        torch.set_grad_enabled(needs_gradients),
        torch._functorch.config.patch(enable_autograd_cache=False),
    ):
        try:
            torch.compile(model, backend=trace, fullgraph=True, dynamic=False)(*args, **kwargs)
        except BackendCompilerFailed as error:
            if not isinstance(error.inner_exception, _Traced):
                raise error.inner_exception from None
        except Unsupported:
            # What follows a graph break is only found by running up to it.
            torch.compiler.reset()
            try:
                torch.compile(model, backend=trace_and_continue, dynamic=False)(*args, **kwargs)
            finally:
                torch.compiler.reset()
    return Explanation(attentions)
