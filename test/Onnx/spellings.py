"""Random ways to write one attention in ONNX. Each is valid, and should fuse."""

import random

import numpy as np
from models import E4M3, E5M2, Builder, code, integers
from onnx import TensorProto


class Spelling:
    """`output` is the attention's, in `builder`. `choices` says how it was spelled."""

    def __init__(self, seed):
        self.random, self.choices = random.Random(seed), []
        self.builder = self.b = Builder(24, self.pick(np.float32, np.float32, np.float16), seed)
        self.is_dynamic = self.pick("static", "dynamic") == "dynamic"
        self.batch, self.kv_heads, self.group = (
            self.pick(1, 2, 3),
            self.pick(1, 2),
            self.pick(1, 1, 2, 3),
        )
        self.heads = self.kv_heads * self.group
        self.repeats = self.pick(("expand", "gather"), ("tile", "concat"))
        self.keys = self.pick(7, 32, 45)
        self.is_square = self.pick("self", "cross") == "self"
        self.queries = self.keys if self.is_square else self.pick(1, 5, 40)
        self.channels = self.pick(32, 64)
        self.is_mx = self.pick("mx", *["plain"] * 5) == "mx"
        self.output = self.attention()

    def pick(self, *options):
        self.choices.append(self.random.choice(options))
        return self.choices[-1]

    def input(self, name, value, **axes):
        """`axes` gives the places of "batch", "queries" and "keys"."""
        names = {"queries": "keys"} if self.is_square else {}
        dims = {axis: names.get(size, size) for size, axis in axes.items()}
        return self.b.input(name, value, dims if self.is_dynamic else None)

    def size(self, x, axis, static):
        return self.b.size(x, axis) if self.is_dynamic else integers(static)

    # Q, K and V

    def quantize(self, x):
        """Per tensor, so that it may come before or after any view."""
        b, scale = self.b, self.pick(2**-6, 2**-7, 2**-9)
        match self.pick("standard", "e5m2", "trt", "casts", "reciprocal", "amax", "two scales"):
            case "standard":
                return b.rounded(x, scale)
            case "e5m2":
                return b.rounded(x, scale, E5M2)
            case "trt":
                return b.trt_rounded(x, scale)
            case "two scales":
                zero = np.zeros((), E4M3)
                return b.DequantizeLinear(b.QuantizeLinear(x, scale, zero), scale * 0.75, zero)
            case spelling:
                x, scale = b.cast(x, np.float32), np.float32(scale)
        if spelling == "amax":
            scale = b.Div(b.ReduceMax(b.Abs(x), keepdims=0), np.float32(448))
        quotient = b.Mul(x, 1 / scale) if spelling == "reciprocal" else b.Div(x, scale)
        codes = b.cast(b.Clip(quotient, np.float32(-448), np.float32(448)), E4M3)
        return b.cast(b.Mul(b.cast(codes, np.float32), scale), b.dtype)

    def quantize_finely(self, x, heads, summed_axis):
        b = self.b
        if not self.is_mx:
            return b.rounded(x, 2.0 ** -b.random.integers(5, 8, heads), axis=1)
        blocks = {"axis": summed_axis, "block_size": 32}
        if self.pick("trt", "standard") == "trt" or summed_axis == 2:
            parts = b.TRT_MXFP8DynamicQuantize(x, results=2, **blocks)
            return b.TRT_MXFP8DequantizeLinear(*parts, output_dtype=code(b.dtype), **blocks)
        amax = b.ReduceMax(b.Abs(b.Reshape(x, integers(0, 0, 0, -1, 32))), integers(4), keepdims=0)
        scale = b.Cast(b.Div(b.cast(amax, np.float32), np.float32(448)), to=TensorProto.FLOAT8E8M0)
        codes = b.QuantizeLinear(x, scale, output_dtype=code(E4M3), precision=code("f4"), **blocks)
        return b.DequantizeLinear(codes, scale, output_dtype=code(b.dtype), **blocks)

    def operand(self, name):
        """As [batch, heads, tokens, channels]."""
        b, channels = self.b, self.channels
        heads, tokens = (self.heads, "queries") if name == "q" else (self.kv_heads, "keys")
        shape = [self.batch, heads, getattr(self, tokens), channels]
        place = "fine" if self.is_mx else self.pick("source", "view", "repeat", "fine")

        def at(here, x):
            return self.quantize(x) if place == here else x

        match self.pick("permuted", "merged", "sliced", "joined"):
            case "permuted":
                order = self.random.sample(range(4), 4)
                axes = {"batch": order.index(0), tokens: order.index(2)}
                x = at("source", self.input(name, [shape[n] for n in order], **axes))
                x = b.Transpose(x, perm=np.argsort(order).tolist())
            case "joined":
                x = self.input(name, [*shape[:3], channels // 2], batch=0, **{tokens: 2})
                x = at("source", b.Concat(x, b.Neg(x), axis=3))
            case layout:
                width = heads * channels
                wide = [shape[0], shape[2], width * (3 if layout == "sliced" else 1)]
                x = at("source", self.input(name, wide, batch=0, **{tokens: 1}))
                if layout == "sliced":
                    x = b.Slice(x, integers(width), integers(2 * width), integers(-1))
                x = b.Transpose(b.Reshape(x, integers(0, 0, -1, channels)), perm=[0, 2, 1, 3])
        x = self.quantize_finely(x, heads, 2 if name == "v" else 3) if place == "fine" else x
        return at("repeat", at("view", x) if name == "q" else self.repeat_heads(at("view", x)))

    def repeat_heads(self, x):
        b, group = self.b, self.group
        if group == 1:
            return x
        match self.pick(*self.repeats):
            case "expand":
                wide = b.Expand(b.Unsqueeze(x, integers(2)), integers(1, 1, group, 1, 1))
                return b.reshape(wide, 0, self.heads, self.size(x, 2, self.keys), self.channels)
            case "gather":
                return b.Gather(x, np.arange(self.heads) // group, axis=1)
            case "tile":
                return b.Tile(x, integers(1, group, 1, 1))
        return b.Concat(*[x] * group, axis=1)

    # The scores

    def product(self, x, y, equation):
        b = self.b
        spelling = self.pick("matmul", "flat", "einsum")
        if spelling == "einsum":
            return b.Einsum(x, y, equation=equation)
        y = b.Transpose(y, perm=[0, 1, 3, 2]) if equation.endswith("ij") else y
        if spelling == "matmul":
            return b.MatMul(x, y)
        flat = b.MatMul(*(b.reshape(z, -1, b.size(z, 2), b.size(z, 3)) for z in (x, y)))
        return b.reshape(flat, -1, self.heads, b.size(x, 2), b.size(y, 3))

    def scaled_scores(self, q, k):
        b, scale = self.b, 0.125
        place = self.pick("absent", "query", "split", "after", "shape", "negative")
        q = b.Mul(q, {"query": scale, "split": 0.25}[place]) if place in ("query", "split") else q
        k = b.Mul(0.5, k) if place == "split" else k
        scores = self.product(q, k, "bhid,bhjd->bhij")
        if place == "shape":
            return b.Div(scores, b.Sqrt(b.cast(b.size(q, 3), b.dtype)))
        factor = {"after": scale, "negative": -scale}.get(place)
        return b.Mul(scores, factor) if factor else scores

    def band(self):
        b, rows, columns = self.b, self.rows, self.columns
        is_bottom_right = self.pick("top_left", "bottom_right") == "bottom_right"
        right, left = self.pick(0, 0, 3, -1), self.pick(None, None, 4)
        offset = b.Sub(columns, rows) if is_bottom_right else integers(0)
        spelling = self.pick("ranges", "triangle", *["table"] * (not self.is_dynamic))
        if spelling == "table":
            first = (self.keys - self.queries) * is_bottom_right
            keep = np.tril(np.ones((self.queries, self.keys), bool), first + right)
            return keep if left is None else np.triu(keep, first - left)
        if spelling == "triangle":
            ones = b.Expand(np.bool_(True), b.Concat(rows, columns, axis=0))
            keep = b.Trilu(ones, b.Squeeze(b.Add(offset, integers(right))), upper=0)
            return keep if left is None else b.Trilu(keep, b.Squeeze(b.Sub(offset, integers(left))))
        queries = b.Unsqueeze(b.Add(b.positions(rows), offset), integers(1))
        distance = b.Sub(b.positions(columns), queries)
        keep = b.Not(b.Greater(distance, integers(right)))
        return keep if left is None else b.And(keep, b.GreaterOrEqual(distance, integers(-left)))

    def condition(self, name):
        b = self.b
        match self.pick("band", "band", "padding", "dense", "true"):
            case "band":
                return self.band()
            case "padding":
                lengths = b.random.integers(0, self.keys + 1, (self.batch, 1))
                mask = self.input(name, 1 * (np.arange(self.keys) < lengths), batch=0, keys=1)
                return b.cast(b.Unsqueeze(mask, integers(1, 2)), bool)
            case "dense":
                keep = b.random.random((self.heads, self.queries, self.keys)) < 0.7
                return self.input(name, keep, queries=1, keys=2) if self.is_dynamic else keep
        return b.GreaterOrEqual(b.positions(self.columns), integers(0))

    def change_scores(self, scores, name):
        b = self.b
        match self.pick("mask", "mask", "mask", "bias", "alibi", "soft cap", "idle"):
            case "bias":
                shape = [self.pick(1, self.heads), self.queries, self.keys]
                return b.Add(self.input(name, shape, queries=1, keys=2), scores)
            case "alibi":
                slopes = (2.0 ** -np.arange(3, 3 + self.heads)).astype(b.dtype)[:, None, None]
                return b.Add(scores, b.Mul(b.cast(b.positions(self.columns), b.dtype), slopes))
            case "soft cap":
                return b.Mul(b.Tanh(b.Div(scores, 4)), 4)
            case "idle":
                return b.Add(scores, b.Mul(self.input(name, [self.keys], keys=0), 0))
        # A fill of -6 is no mask at all.
        keep, fill = self.condition(name), self.pick(-np.inf, np.finfo(b.dtype).min, -1e4, -6)
        match self.pick("where", "add", *["arithmetic"] * bool(np.isfinite(fill))):
            case "where":
                return b.Where(keep, scores, float(fill))
            case "add":
                return b.Add(scores, b.Where(keep, 0, float(fill)))
        return b.Add(scores, b.Mul(b.Sub(1, b.cast(keep, b.dtype)), float(fill)))

    def softmax(self, scores):
        b, last = self.b, integers(-1)
        match self.pick("op", "wide", "guarded", "arithmetic", "sinks"):
            case "op":
                return b.Softmax(scores, axis=-1)
            case "wide":
                return b.cast(b.Softmax(b.cast(scores, np.float32), axis=3), b.dtype)
            case "guarded":
                probabilities = b.Softmax(scores, axis=-1)
                return b.Where(b.IsNaN(probabilities), 0, probabilities)
            case "arithmetic":
                weights = b.Exp(b.Sub(scores, b.ReduceMax(scores, last)))
                return b.Div(weights, b.ReduceSum(weights, last))
        sinks = b.random.standard_normal((self.heads, 1, 1)).astype(b.dtype)
        column = b.Expand(sinks, b.Concat(b.Shape(scores, end=3), integers(1), axis=0))
        probabilities = b.Softmax(b.Concat(scores, column, axis=-1), axis=-1)
        return b.Slice(probabilities, integers(0), last, last)

    def attention(self):
        b, (q, k, v) = self.b, map(self.operand, "qkv")
        self.rows, self.columns = self.size(q, 2, self.queries), self.size(k, 2, self.keys)
        scores = self.scaled_scores(q, k)
        for number in range(self.pick(0, 1, 1, 2, 3)):
            scores = self.change_scores(scores, f"term{number}")
        probabilities = self.softmax(scores)
        if self.pick("factor", *["plain"] * 3) == "factor":
            probabilities = b.Mul(probabilities, 1.5)
        y = self.product(probabilities, v, "bhij,bhjd->bhid")
        if self.pick("heads first", "merged") == "merged":
            y = b.Reshape(b.Transpose(y, perm=[0, 2, 1, 3]), integers(0, 0, -1))
        return y
