"""The names that the package exports. They need PyTorch."""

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
from fp8attn.fx import explain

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
    "explain",
    "merge",
    "mla_decode",
    "quantize",
    "recipes",
    "scaled_dot_product_attention",
]
