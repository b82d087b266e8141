"""ONNX models: finding their attentions, fusing them, and running the result. See docs/onnx.md."""

from collections.abc import Sequence
from pathlib import Path

from fp8attn._commands import Arrays, Options
from fp8attn._graph import Explanation
from fp8attn._outputs import StrPath
from fp8attn.onnx import _front_end
from fp8attn.onnx._runtime import Session, library_path, session_options

__all__ = ["Session", "explain", "fuse", "library_path", "load", "session_options"]


def explain(model: StrPath, *, recipe: str | None = None, target: str = "sm_90a") -> Explanation:
    """Says of each attention how it fuses, or why it does not."""
    return _front_end.explain(Path(model), Options(recipe, target=target))


def fuse(
    model: StrPath,
    output: StrPath,
    *,
    recipe: str | None = None,
    calibration: Sequence[Arrays] = (),
    require_fused: bool = False,
    target: str = "sm_90a",
) -> Explanation:
    """Writes the model with one node for each attention that fuses."""
    options = Options(recipe, calibration, require_fused, target)
    return _front_end.fuse(Path(model), Path(output), options)


def load(model: StrPath, *, recipe: str | None = None, require_fused: bool = False) -> Session:
    """Fuses the model, unless it is fused already, and compiles its kernels."""
    return _front_end.load(Path(model), Options(recipe, require_fused=require_fused))
