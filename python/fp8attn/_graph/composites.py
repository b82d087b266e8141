"""Operations that several front ends have, in terms of the primitives."""

import math
from collections.abc import Sequence

from fp8attn._graph import sizes
from fp8attn._graph.ir import Graph, Operand, Value
from fp8attn._graph.sizes import Dim, Unsupported

FP8_MAX = {"f8E4M3FN": 448.0, "f8E5M2": 57344.0}

#: A slice that ends here or later ends with its axis.
_END = 2**31 - 1


def unsqueeze(g: Graph, x: Value, axes: Sequence[int]) -> Value:
    rank, rest = x.rank + len(axes), iter(x.shape)
    new = {axis % rank for axis in axes}
    if len(new) != len(axes):
        raise Unsupported("an axis is repeated")
    return g.reshape(x, [1 if axis in new else next(rest) for axis in range(rank)])


def swap(g: Graph, x: Value, a: int = -2, b: int = -1) -> Value:
    order = list(range(x.rank))
    order[a], order[b] = order[x.axis(b)], order[x.axis(a)]
    return g.transpose(x, order)


def take(g: Graph, x: Value, axis: int, offset: Dim, size: Dim, step: int = 1) -> Value:
    """`size` elements of one axis."""
    axis = x.axis(axis)
    offsets: list[Dim] = [0] * x.rank
    shape, steps = list(x.shape), [1] * x.rank
    offsets[axis], shape[axis], steps[axis] = offset, size, step
    return g.slice(x, offsets, shape, steps)


def narrow(g: Graph, x: Value, axis: int, start: Dim, end: Dim, step: int = 1) -> Value:
    """``x[start:end:step]`` along one axis. A dynamic bound must have an evident sign."""
    size = x.shape[x.axis(axis)]

    def place(bound: Dim) -> Dim:
        if isinstance(bound, int) and abs(bound) >= _END:
            return size if bound > 0 else 0
        if sizes.at_most(0, bound):
            return g.symbols.min(bound, size)
        if sizes.at_most(bound, -1):
            return g.symbols.max(size + bound, 0)
        raise Unsupported("a bound of a slice may count from either end")

    if step < 1:
        raise Unsupported("a step is not positive")
    start, end = place(start), place(end)
    length = g.symbols.ceildiv(g.symbols.max(end - start, 0), step)
    return take(g, x, axis, start, length, step)


def repeat(g: Graph, x: Value, axis: int, times: Dim, interleave: bool) -> Value:
    """Repeats each element along an axis, or else the whole axis."""
    axis = x.axis(axis)
    if times == 1:
        return x
    before, size, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    split, full = ([size, 1], [size, times]) if interleave else ([1, size], [times, size])
    wide = g.broadcast(g.reshape(x, [*before, *split, *after]), [*before, *full, *after])
    return g.reshape(wide, [*before, size * times, *after])


def matmul(g: Graph, a: Value, b: Value) -> Value:
    """As in NumPy."""
    if not a.rank or not b.rank:
        raise Unsupported("a product of scalars")
    rows, columns = ["row"] * (a.rank > 1), ["column"] * (b.rank > 1)
    left, right, batch = (range(2 - rank, 0) for rank in (a.rank, b.rank, max(a.rank, b.rank)))
    labels = [*left, *rows, "sum"], [*right, "sum", *columns], [*batch, *rows, *columns]
    return g.contract(a, b, labels)


def einsum(g: Graph, equation: str, a: Value, b: Value) -> Value:
    operands, arrow, result = equation.replace(" ", "").replace("...", ".").partition("->")
    if operands.count(",") != 1:
        raise Unsupported("an equation of other than two operands")
    if not arrow:
        once = sorted(c for c in operands if c.isalpha() and operands.count(c) == 1)
        result = "." * ("." in operands) + "".join(once)

    def expand(term: str, hidden: int) -> list[object]:
        return [label for c in term for label in (range(-hidden, 0) if c == "." else [c])]

    first, second = operands.split(",")
    hidden = [(x.rank - len(t) + 1) * ("." in t) for x, t in ((a, first), (b, second))]
    labels = expand(first, hidden[0]), expand(second, hidden[1]), expand(result, max(hidden))
    return g.contract(a, b, labels)


def is_nan(g: Graph, x: Value) -> Value:
    return g.apply("not", g.apply("equal", x, x))


def clamp(g: Graph, x: Value, low: Operand | None, high: Operand | None) -> Value:
    x = x if low is None else g.apply("max", x, low)
    return x if high is None else g.apply("min", x, high)


def diagonals(g: Graph, rows: Dim, columns: Dim) -> Value:
    """Each element's column minus its row."""
    return g.apply("sub", g.iota(columns), g.reshape(g.iota(rows), [rows, 1]))


def triangle(g: Graph, x: Value, diagonal: Value, upper: bool) -> Value:
    if x.rank < 2:
        raise Unsupported("a triangle of a vector")
    pair = diagonals(g, *x.shape[-2:]), g.cast(diagonal, "i64")
    return g.select(g.apply("less_equal", *(pair[::-1] if upper else pair)), x, 0)


def quantize(g: Graph, x: Value, scale: Value, dtype: str = "f8E4M3FN") -> Value:
    """Divides in f32, saturates and rounds."""
    quotient = g.apply("div", g.cast(x, "f32"), g.cast(scale, "f32"))
    return g.cast(clamp(g, quotient, -FP8_MAX[dtype], FP8_MAX[dtype]), dtype)


def dequantize(g: Graph, codes: Value, scale: Value, dtype: str) -> Value:
    return g.cast(g.apply("mul", g.cast(codes, "f32"), g.cast(scale, "f32")), dtype)


def expand_blocks(g: Graph, scale: Value, x: Value, axis: int, block: int) -> Value:
    """The f32 scale of each element of `x`, from those of its blocks along one axis."""
    wide = repeat(g, g.cast(scale, "f32"), axis, block, interleave=True)
    return take(g, wide, axis, 0, x.shape[x.axis(axis)])


def mx_scale(g: Graph, x: Value, axis: int, block: int = 32, dtype: str = "f8E4M3FN") -> Value:
    """Each block's largest magnitude over the FP8 type's, rounded up to E8M0."""
    axis, size = x.axis(axis), x.shape[x.axis(axis)]
    if block < 1:
        raise Unsupported("an empty block")
    if isinstance(size, int):
        block = max(min(block, size), 1)
    count = g.symbols.ceildiv(size, block)
    after = [count * block - size if n == axis else 0 for n in range(x.rank)]
    padded = g.pad(g.cast(x, "f32"), [0] * x.rank, after, 0)
    blocks = g.reshape(padded, [*x.shape[:axis], count, block, *x.shape[axis + 1 :]])
    amax = g.reduce("max", g.apply("abs", blocks), [axis + 1], keep=False)
    return g.cast_up(g.apply("div", amax, FP8_MAX[dtype]))


def mx_dequantize(g: Graph, codes: Value, scale: Value, axis: int, block: int, dtype: str) -> Value:
    axis, shape = codes.axis(axis), list(codes.shape)
    shape[axis] = g.symbols.ceildiv(shape[axis], block)
    if scale.rank == 2 and axis == codes.rank - 1 and list(scale.shape) != shape:
        # Transformer Engine keeps scales as a padded matrix, with a row for each token.
        scale = g.reshape(g.slice(scale, [0, 0], [sizes.product(shape[:-1]), shape[-1]]), shape)
    return dequantize(g, codes, expand_blocks(g, scale, codes, axis, block), dtype)


def attention_scores(g: Graph, q: Value, k: Value, scale: float | None) -> Value:
    """The scaled f32 scores of ``[..., heads, tokens, channels]``, with grouped heads."""
    if scale is None:
        root = g.apply("sqrt", g.full(q.shape[-1], "f32"))
        factor = g.apply("div", 1.0, root)
    else:
        factor = g.full(scale, "f32")
    keys = swap(g, _share_heads(g, g.cast(k, "f32"), q))
    return g.apply("mul", matmul(g, g.cast(q, "f32"), keys), factor)


def apply_mask(g: Graph, scores: Value, mask: Value) -> Value:
    """A boolean mask keeps where it is true, and any other is added."""
    if mask.dtype == "i1":
        return g.select(mask, scores, -math.inf)
    return g.apply("add", scores, g.cast(mask, scores.dtype))


def band_mask(
    g: Graph, scores: Value, offset: Operand, left: int | None, right: int | None
) -> Value:
    """Keeps key j for query i if ``i + offset - left <= j <= i + offset + right``."""
    distance = g.apply("sub", diagonals(g, *scores.shape[-2:]), offset)
    if left is not None:
        scores = apply_mask(g, scores, g.apply("less_equal", -left, distance))
    if right is not None:
        scores = apply_mask(g, scores, g.apply("less_equal", distance, right))
    return scores


def safe_softmax(g: Graph, scores: Value, axis: int = -1) -> Value:
    """A row of minus infinity gives zeros."""
    probabilities = g.softmax(scores, axis)
    return g.select(is_nan(g, probabilities), 0, probabilities)


def attention_output(g: Graph, probabilities: Value, v: Value, dtype: str) -> Value:
    values = _share_heads(g, g.cast(v, "f32"), probabilities)
    return g.cast(matmul(g, probabilities, values), dtype)


def _share_heads(g: Graph, x: Value, like: Value) -> Value:
    if min(x.rank, like.rank) < 3 or like.shape[-3] == 1:
        return x
    group = sizes.divide_exactly(like.shape[-3], x.shape[-3])
    return x if group is None else repeat(g, x, -3, group, interleave=True)
