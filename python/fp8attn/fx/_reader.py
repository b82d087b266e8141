"""From a functional FX graph of ATen ops to a `Graph`. A value's handle is its node."""

import operator
import re
from collections.abc import Iterable, Mapping
from typing import Any

import sympy
import torch
from torch.fx import GraphModule, Node

from fp8attn import _launch, _library
from fp8attn._aten.translation import (
    DTYPES,
    METADATA_ASSERTION,
    UNKNOWN,
    Tensor,
    Translation,
    label,
    values_in,
)
from fp8attn._graph import Explanation, Value

_DEFAULT_TARGET = "sm_90a"


def dtype_name(dtype: torch.dtype) -> str | None:
    return DTYPES.get(str(dtype).removeprefix("torch."))


def size_text(size: int | torch.SymInt) -> int | str:
    if isinstance(size, int):
        return size
    expression = size.node.expr
    return int(expression) if expression.is_Integer else str(sympy.srepr(expression))


def describe(x: torch.Tensor, handle: Any) -> Tensor:
    if x.layout != torch.strided or x.is_nested:
        return Tensor(None, [], handle)
    return Tensor(dtype_name(x.dtype), list(map(size_text, x.shape)), handle)


def op_of(node: Node) -> str:
    """Such as "aten.add"."""
    if isinstance(node.target, torch._ops.OpOverload):
        return str(node.target.overloadpacket)
    return (
        f"{getattr(node.target, 'namespace', '')}.{getattr(node.target, '__name__', node.target)}"
    )


def is_sdpa(node: Node) -> bool:
    return op_of(node).startswith(("aten.scaled_dot_product", "aten._scaled_dot_product"))


def graph_modules(module: torch.nn.Module) -> list[GraphModule]:
    """It, and the bodies of its control flow."""
    return [inner for inner in module.modules() if isinstance(inner, GraphModule)]


def _label(node: Node) -> str:
    if node.op != "call_function":
        return f"input '{node.name}'"
    path, _ = [("", None), *node.meta.get("nn_module_stack", {}).values()][-1]
    module = re.sub(r"^L\['\w+'\]\.?|_modules\['(\w+)'\]", r"\1", path)
    return label(op_of(node), node.name, module, node.meta.get("stack_trace") or "")


class Reader:
    """`constants` holds the inputs that never change, by name. Only `nodes` are translated."""

    def __init__(
        self,
        module: GraphModule,
        constants: Mapping[str, torch.Tensor] | None = None,
        nodes: Iterable[Node] | None = None,
    ) -> None:
        self.module, self.translation = module, Translation()
        self._constants = constants or {}
        self.values: dict[Node, Any] = {}
        #: The node that each `Value.node` stands for.
        self.nodes: dict[str, Node] = {}
        for node in module.graph.nodes if nodes is None else nodes:
            if node not in self.values and op_of(node) != METADATA_ASSERTION:
                self.translation.graph.node = _label(node)
                self.nodes[self.translation.graph.node] = node
                self.values[node] = self._translate(node)

    def _argument(self, x: Any) -> Any:
        if isinstance(x, Node):
            return self.values.get(x, UNKNOWN)
        return dtype_name(x) if isinstance(x, torch.dtype) else x

    def _constant(self, node: Node, x: torch.Tensor) -> Value:
        def read() -> bytes:
            with torch.utils._mode_utils.no_dispatch():
                return x.detach().cpu().contiguous().view(-1).view(torch.uint8).numpy().tobytes()

        def number() -> float:
            with torch.utils._mode_utils.no_dispatch():
                return x.item()

        return self.translation.constant(describe(x, node), number, read)

    def _translate(self, node: Node) -> Any:
        t, example = self.translation, node.meta.get("val")
        if isinstance(example, int | torch.SymInt) and not isinstance(example, bool):
            return t.size(size_text(example), (node, None), node.op == "placeholder")
        if isinstance(example, torch.SymFloat):
            return float(example.node.expr) if example.node.expr.is_number else UNKNOWN
        if node.op in ("get_attr", "placeholder"):
            constant = self._constants.get(node.name)
            if node.op == "get_attr":
                constant = operator.attrgetter(str(node.target))(self.module)
            if type(constant) is torch.Tensor and not constant.is_meta:
                return self._constant(node, constant)
            if isinstance(example, torch.Tensor):
                return t.opaque(describe(example, node), is_input=True)
            return UNKNOWN

        args, kwargs = torch.fx.node.map_aggregate((node.args, node.kwargs), self._argument)
        if node.op == "output" or (not node.users and node.is_impure()):
            t.outputs += values_in(args)
        if isinstance(example, torch.Tensor):
            return t.call(op_of(node), args, kwargs, [describe(example, node)])[0]
        if not isinstance(example, list | tuple):
            return UNKNOWN
        items = {user.args[1]: user for user in node.users if user.target is operator.getitem}
        results = [
            describe(x, items.get(n)) if isinstance(x, torch.Tensor) else Tensor(None, [])
            for n, x in enumerate(example)
        ]
        values = t.call(op_of(node), args, kwargs, results)
        self.values.update((x.handle, y) for x, y in zip(results, values, strict=True) if x.handle)
        return values

    def _target(self) -> str:
        for node in self.module.graph.nodes:
            if (
                isinstance(x := node.meta.get("val"), torch.Tensor)
                and x.is_cuda
                and torch.cuda.is_available()
            ):
                device = _library.open_gpu(x.device.index or 0)
                return str(_library.api().fp8attnDeviceGetTarget(device).decode())
        return _launch.simulator_settings()[0] or _DEFAULT_TARGET

    def explain(self, recipe: str | None, target: str | None) -> Explanation:
        return self.translation.explain(recipe, (lambda: target) if target else self._target)
