"""Lengths and cumulative lengths: which tokens of an operand are in use."""

from dataclasses import dataclass

import torch

from fp8attn._errors import ArgumentError
from fp8attn._function import Function, Value, check_shape
from fp8attn._layout import at_least_one, ceil_div

#: The arguments that describe each operand's sequences.
LENGTHS = {"q": "query_lengths", "k": "key_lengths", "v": "key_lengths"}
OFFSETS = {"q": "cu_seqlens_q", "k": "cu_seqlens_k", "v": "cu_seqlens_k"}
TENSOR_NAMES = (LENGTHS["q"], LENGTHS["k"], OFFSETS["q"], OFFSETS["k"])


@dataclass(frozen=True)
class Bounds:
    """The ``lengths`` or the ``offsets`` of an op, or neither."""

    lengths: Value | None = None
    offsets: Value | None = None

    def clause(self, prefix: str = "") -> str:
        if self.offsets:
            return f"{prefix}offsets({self.offsets.typed})"
        return f"{prefix}lengths({self.lengths.typed})" if self.lengths else ""

    def check_batch(self, x: Value) -> None:
        if self.lengths:
            meaning = f"one for each batch entry of {x.name}"
            check_shape(self.lengths.name, self.lengths.shape, [x.shape[0]], meaning)

    def count_sequences(self, x: Value) -> int:
        return self.offsets.shape[0] - 1 if self.offsets else x.shape[0]

    def count_blocks(self, x: Value, block: int) -> int:
        """Along the length. Each ragged sequence begins a new block of several tokens."""
        if self.offsets and block > 1:
            return x.shape[2] // block + self.count_sequences(x)
        return ceil_div(x.shape[2], block)

    def mean_value(self, keys: Value) -> Value:
        """The result of ``attn.key_mean``."""
        shape = [self.count_sequences(keys), keys.shape[1], keys.shape[3]]
        return Value(f"{keys.name}.mean", torch.float32, shape, [2])

    def describe(self) -> str:
        """Ends the description of a shape that depends on the offsets."""
        return f" and the sequences of {self.offsets.name}" if self.offsets else ""


def bounds_argument(function: Function, layout: str, lengths: str, offsets: str) -> Bounds:
    """Adds whichever of the two named tensors is given."""

    def add(name: str) -> Value | None:
        if name not in function.tensors:
            return None
        function.tensor(name, (torch.int32, torch.int64))
        return function.argument(name, torch.Tensor.int)

    bounds = Bounds(add(lengths), add(offsets))
    if bounds.lengths and layout == "thd":
        raise ArgumentError(f"{lengths} cannot be used with layout 'thd'")
    if bounds.offsets:
        if layout != "thd":
            raise ArgumentError(f"{offsets} needs layout 'thd', but layout is {layout!r}")
        entries = at_least_one(function.tensors[offsets].numel())
        check_shape(offsets, bounds.offsets.shape, [entries], "sequences + 1")
    return bounds


def operand_bounds(function: Function, layout: str) -> dict[str, Bounds]:
    """The bounds of q, k and v in a call."""
    query, key = (bounds_argument(function, layout, LENGTHS[x], OFFSETS[x]) for x in "qk")
    return {"q": query, "k": key, "v": key}


def mean_argument(function: Function, keys: Value, bounds: Bounds) -> Value | None:
    """Adds the argument ``<keys>.mean``, if it is given."""
    expected = bounds.mean_value(keys)
    if expected.name not in function.tensors:
        return None
    shape = function.tensor(expected.name, [expected.dtype]).shape
    check_shape(expected.name, shape, expected.shape, "sequences, heads and head size")
    return function.argument(expected.name, static=expected.static)
