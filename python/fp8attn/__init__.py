"""FP8 attention for PyTorch and ONNX.

Each call is translated into a small function in the ``attn`` MLIR dialect, which libfp8attn
compiles once and then launches. See docs/pytorch.md.

PyTorch is optional and slow to import, so the commands and `fp8attn.onnx` go without it. Unless it
is loaded already, the names that need it are imported at their first use.
"""

import importlib
import sys
from typing import TYPE_CHECKING

from fp8attn._errors import ArgumentError as ArgumentError
from fp8attn._errors import Error as Error

__version__ = "0.1.0"

if TYPE_CHECKING or "torch" in sys.modules:
    from fp8attn._api import *  # noqa: F403

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name in ("bench", "distributed", "fx", "huggingface", "onnx"):
            return importlib.import_module(f"fp8attn.{name}")
        if name == "__all__" or not name.startswith("_"):
            api = importlib.import_module("fp8attn._api")
            globals().update({x: getattr(api, x) for x in ["__all__", *api.__all__]})
        if name not in globals():
            raise AttributeError(f"module 'fp8attn' has no attribute {name!r}")
        return globals()[name]
