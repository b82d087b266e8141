"""FP8 attention for PyTorch.

Each call is translated into a small function in the ``attn`` MLIR dialect, which libfp8attn
compiles once and then launches. See docs/pytorch.md.
"""

from fp8attn._attention import attention
from fp8attn._cache import append
from fp8attn._decode import decode, mla_decode
from fp8attn._delayed import DelayedScaling
from fp8attn._errors import ArgumentError, Error
from fp8attn._gradient import Gradients, attention_backward
from fp8attn._merge import merge
from fp8attn._quantize import quantize, recipes
from fp8attn._quantized import Quantized
from fp8attn._sdpa import scaled_dot_product_attention

__version__ = "0.1.0"
__all__ = [
    "ArgumentError",
    "DelayedScaling",
    "Error",
    "Gradients",
    "Quantized",
    "append",
    "attention",
    "attention_backward",
    "decode",
    "merge",
    "mla_decode",
    "quantize",
    "recipes",
    "scaled_dot_product_attention",
]
