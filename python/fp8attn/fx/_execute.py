"""Runs an exported program on NumPy arrays. bfloat16 and FP8 cross as float32."""

from collections.abc import Collection
from typing import Any

import numpy as np
import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import ConstantArgument, InputKind, InputSpec, OutputKind
from torch.fx import Interpreter, Node
from torch.utils import _pytree

from fp8attn import _arrays
from fp8attn._commands import Arrays
from fp8attn._errors import ArgumentError, Error


def _to_numpy(x: Any) -> np.ndarray:
    x = torch.as_tensor(x).detach().cpu()
    is_narrow = x.is_floating_point() and x.itemsize <= 2 and x.dtype != torch.float16
    return np.asarray(x.float() if is_narrow else x)


def _user_inputs(program: ExportedProgram, arrays: Arrays) -> dict[str, Any]:
    """Arrays that are no input of the program are ignored."""
    specs: list[InputSpec] = [
        x for x in program.graph_signature.input_specs if x.kind == InputKind.USER_INPUT
    ]
    inputs: dict[str, Any] = {
        x.arg.name: x.arg.value if isinstance(x.arg, ConstantArgument) else ... for x in specs
    }
    if missing := [name for name, x in inputs.items() if x is ... and name not in arrays]:
        raise ArgumentError(f"the inputs lack {missing}; they have {list(arrays)}")
    named_sizes: dict[str, tuple[str, int]] = {}
    for node in program.graph.find_nodes(op="placeholder"):
        if inputs.get(name := node.name) is not ...:
            continue
        example, array = node.meta["val"], arrays[name]
        like = example if isinstance(example, torch.Tensor) else torch.tensor(0)
        shape = [n if isinstance(n, int) else str(n) for n in like.shape]
        _arrays.check_shape(name, array, shape, named_sizes)
        numpy_type = _to_numpy(torch.empty(0, dtype=like.dtype)).dtype
        x = torch.from_numpy(_arrays.convert(name, array, numpy_type, str(like.dtype)))
        inputs[name] = x.to(like.device, like.dtype) if like is example else x.item()
    try:
        program._check_input_constraints([((_pytree.GetAttrKey(n),), x) for n, x in inputs.items()])
    except RuntimeError as error:
        raise ArgumentError(f"the inputs do not fit the program: {error}") from None
    return inputs


def _output_names(program: ExportedProgram) -> list[str]:
    """The keys and the positions that lead to each output."""
    spec = program.call_spec.out_spec
    paths, _ = _pytree.tree_flatten_with_path(spec.unflatten(range(spec.num_leaves)))
    names = [".".join(str(key).strip("[]'.") for key in path) for path, _ in paths]
    return [name if name[:1].isalpha() else f"output_{name}".rstrip("_") for name in names]


class _Watcher(Interpreter):
    def __init__(self, program: ExportedProgram, watched: Collection[Node]) -> None:
        super().__init__(program.graph_module)
        self.extra_traceback = False
        self.seen: dict[Node, np.ndarray] = dict.fromkeys(watched, np.zeros(()))

    def run_node(self, n: Node) -> Any:
        result = super().run_node(n)
        if n in self.seen:
            self.seen[n] = _to_numpy(result)
        return result


def execute(
    program: ExportedProgram, arrays: Arrays, watched: Collection[Node] = ()
) -> tuple[Arrays, dict[Node, np.ndarray]]:
    """The outputs, and the values of the `watched` nodes."""
    signature, given = program.graph_signature, _user_inputs(program, arrays)
    state = {**program.state_dict, **program.constants}
    inputs = [state[x.target] if x.target else given[x.arg.name] for x in signature.input_specs]
    watcher = _Watcher(program, watched)
    try:
        with torch.no_grad():
            results = watcher.run(*inputs, enable_io_processing=False)
    except (AssertionError, IndexError, RuntimeError) as error:
        raise Error(f"the program failed: {' '.join(str(error).split())}") from None
    pairs = zip(signature.output_specs, results, strict=True)
    outputs = [x for spec, x in pairs if spec.kind == OutputKind.USER_OUTPUT]
    named = zip(_output_names(program), outputs, strict=True)
    return {name: _to_numpy(x) for name, x in named if x is not None}, watcher.seen
