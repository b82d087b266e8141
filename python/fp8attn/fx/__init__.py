"""PyTorch models: finding their attentions, and fusing them. See docs/torch-compile.md.

The modules behind these functions use torch's compiler, which is slow to import, so each function
imports its own.
"""

import importlib.metadata
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from fp8attn._graph import Explanation
from fp8attn.fx import _captured  # noqa: F401 (a program that was saved fused needs its op)

__all__ = ["NotFusedWarning", "backend", "explain", "fuse"]


class NotFusedWarning(UserWarning):
    """``torch.compile`` left an attention as it was."""


def backend(
    module: torch.fx.GraphModule,
    inputs: Sequence[Any],
    *,
    mode: str | None = None,
    options: Mapping[str, Any] | None = None,
    **_: Any,
) -> Any:
    """What ``torch.compile(model, backend="fp8attn")`` calls.

    The options are "recipe", "require_fused" and "mode". Any others are Inductor's.
    """
    from fp8attn.fx import _compile

    return _compile.compile_module(module, inputs, **{"mode": mode, **(options or {})})


def explain(
    model: Any, /, *inputs: Any, recipe: str | None = None, target: str | None = None, **kwargs: Any
) -> Explanation:
    """Says of each attention how it fuses, or why it does not. This needs no GPU.

    Args:
        model: An `ExportedProgram`, or what ``torch.compile`` would be given.
        inputs, kwargs: The arguments of a call, for the latter. It is traced without gradients,
            unless one of them requires one.
        recipe: Quantizes the operands that the model does not.
        target: The GPU that needs a kernel: by default that of the tensors, or sm_90a.
    """
    from fp8attn.fx import _compile, _program

    if isinstance(model, torch.export.ExportedProgram):
        return _program.explain(model, recipe, target)
    return _compile.explain(model, inputs, kwargs, recipe, target)


def fuse(
    program: torch.export.ExportedProgram,
    *,
    recipe: str | None = None,
    require_fused: bool = False,
    target: str | None = None,
) -> tuple[torch.export.ExportedProgram, Explanation]:
    """A program for inference with one node for each attention that fuses, on the same weights."""
    from fp8attn.fx import _program

    return _program.fuse(program, recipe, require_fused, target)


# Torch finds an installed package's backend by itself, and refuses to be told of one twice.
if not importlib.metadata.entry_points(group="torch_dynamo_backends", name="fp8attn"):
    torch._dynamo.register_backend(backend, name="fp8attn")
