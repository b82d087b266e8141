"""What the ONNX and PyTorch front ends share. It imports neither.

A front end translates its nodes into a `Graph` of a few tensor primitives, and `capture` has the
compiler find the attentions. For each one that fuses, the front end then computes `replacement` in
place of `replaced`. That expression holds values that stand for its own (they have a `handle`), one
"attention" value, and primitives, which it spells in its own nodes. See docs/capture.md.
"""

from fp8attn._graph.explanation import Attention, Explanation, Fusion, capture
from fp8attn._graph.ir import Graph, Value
from fp8attn._graph.sizes import Dim, Size, Symbol, Unsupported

__all__ = [
    "Attention",
    "Dim",
    "Explanation",
    "Fusion",
    "Graph",
    "Size",
    "Symbol",
    "Unsupported",
    "Value",
    "capture",
]
