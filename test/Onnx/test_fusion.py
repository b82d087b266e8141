"""What exporters write, and what only resembles attention."""

import models
import numpy as np
import onnx
import pytest
from models import BF16, E4M3, Builder, integers

import fp8attn.onnx
from harness import GATE, ON_GPU


@pytest.fixture
def fuse(tmp_path):
    """Checks that the fused model means the same, and returns the rows of the report."""

    def run(b, *outputs, tolerance=1e-4):
        path = b.save(tmp_path / "in.onnx", *outputs)
        found = fp8attn.onnx.fuse(path, tmp_path / "out.onnx")
        assert found == fp8attn.onnx.explain(path)
        assert models.op_types(tmp_path / "out.onnx").count("FusedAttention") == len(found.fusions)
        actual = models.evaluate(tmp_path / "out.onnx", b.feeds)
        for name, expected in models.evaluate(path, b.feeds).items():
            assert models.relative_error(actual[name], expected) < tolerance
        return found.attentions

    return run


def transformer_engine(length):
    """Three layers in [tokens, batch, channels], each with one quantizer over Q, K and V."""
    b = Builder(20)
    x, size = b.input("x", (length, 1, 256)), length * 256
    for _ in range(3):
        weights = [(b.random.standard_normal((256, 256)) / 16).astype("f4") for _ in range(3)]
        flat = [b.Reshape(b.MatMul(b.trt_rounded(x), w), integers(-1)) for w in weights]
        joined = b.trt_rounded(b.Concat(*flat, axis=0))
        pieces = (b.Slice(joined, integers(n * size), integers(n * size + size)) for n in range(3))
        q, k, v = (b.Reshape(piece, integers(length, 2, 128)) for piece in pieces)
        product = b.MatMul(b.Transpose(q, perm=[1, 0, 2]), b.Transpose(k, perm=[1, 2, 0]))
        ignored = b.Mul(b.ConstantOfShape(integers(2, length, length)), 0)
        scores = b.Add(b.Mul(product, 128**-0.5), ignored)
        probabilities = b.Softmax(b.Reshape(scores, integers(1, 2, length, length)), axis=-1)
        probabilities = b.trt_rounded(
            b.Reshape(probabilities, integers(2, length, length)), 1 / 448
        )
        y = b.MatMul(probabilities, b.Transpose(v, perm=[1, 0, 2]))
        x = b.Add(
            x, b.trt_rounded(b.Reshape(b.Transpose(y, perm=[1, 0, 2]), integers(length, 1, 256)))
        )
    return b, x


def test_transformer_engine(tmp_path):
    b, output = transformer_engine(2048 if ON_GPU else 64)
    path = b.save(tmp_path / "in.onnx", output)
    actual = fp8attn.onnx.load(path, require_fused=True).run(b.feeds)["out0"]
    assert models.relative_error(actual, models.evaluate(path, b.feeds)["out0"]) < GATE


def test_no_tensor_has_two_long_axes(tmp_path):
    b, output = transformer_engine(8192)
    found = fp8attn.onnx.fuse(b.save(tmp_path / "in.onnx", output), tmp_path / "out.onnx")
    assert [x.mask for x in found.attentions if x.fused] == ["none"] * 3
    graph = onnx.shape_inference.infer_shapes(
        onnx.load(tmp_path / "out.onnx"), data_prop=True
    ).graph
    shapes = {x.name: x.type.tensor_type.shape.dim for x in [*graph.value_info, *graph.output]}
    sizes = [np.prod([n.dim_value for n in shapes[node.output[0]]]) for node in graph.node]
    assert min(sizes) > 0
    assert max(sizes) <= 3 * 8192 * 256


@pytest.mark.parametrize("joins_first", [True, False])
@pytest.mark.parametrize("past", [0, 30])
def test_a_cache_is_joined_on_either_side_of_the_quantizer(fuse, joins_first, past):
    b = Builder()
    q, k, v = b.operands((1, 2, 5, 64), quantize=False, dims={2: "new"})
    pairs = [(b.input(f"past_{x}", (1, 2, past, 64), {2: "past"}), x) for x in (k, v)]
    caches = [b.Concat(*pair, axis=2) for pair in pairs]
    late = [b.Concat(*map(b.rounded, pair), axis=2) for pair in pairs]
    k, v = map(b.rounded, caches) if joins_first else late
    rows = b.Unsqueeze(b.Add(b.positions(b.size(q, 2)), b.size("past_k", 2)), integers(1))
    keep = b.LessOrEqual(b.positions(b.size(k, 2)), rows)
    output = b.MatMul(b.Softmax(b.Where(keep, b.scores(b.rounded(q), k), -1e4), axis=-1), v)
    (attention,) = fuse(b, output, *caches)
    assert attention.mask == "causal bottom_right"


@pytest.mark.parametrize(
    ("fill", "mask"), [(-np.inf, "dense mask"), (-3e38, "finite fill, as a bias")]
)
def test_a_fully_masked_row_keeps_its_meaning(tmp_path, fill, mask):
    b = Builder()
    q, k, v = b.operands((2, 1, 40, 64))
    keep = b.input("keep", np.arange(40) < integers(30, 0).reshape(2, 1, 1, 1))
    path = b.save(
        tmp_path / "in.onnx", b.MatMul(b.Softmax(b.Where(keep, b.scores(q, k), fill)), v), v
    )
    assert fp8attn.onnx.explain(path).attentions[0].mask == mask
    output, values = fp8attn.onnx.load(path).run(b.feeds).values()
    mean = np.broadcast_to(values[1].mean(axis=1), output[1].shape)
    np.testing.assert_allclose(output[1], mean * np.isfinite(fill), atol=1e-3 * np.isfinite(fill))


def test_only_a_band_becomes_a_band(fuse):
    keep = np.tril(np.ones((40, 40), bool))
    for mask in ("causal top_left", "dense mask"):
        b = Builder()
        q, k, v = b.operands()
        (attention,) = fuse(b, b.MatMul(b.Softmax(b.Where(keep, b.scores(q, k), -1e4)), v))
        assert attention.mask == mask
        keep[20, 39] = True


def test_a_dynamic_size_may_broadcast(fuse):
    b = Builder()
    q, k, v = b.operands((3, 2, 40, 64), dims={0: "batch"})
    bias = b.input("bias", (1, 40, 40), {0: "one or batch"})
    scores = b.Add(b.scores(q, k), b.Unsqueeze(bias, integers(1)))
    assert fuse(b, b.MatMul(b.Softmax(scores), v))[0].fused


def test_a_slice_with_unknown_bounds_keeps_its_other_axes(fuse):
    b = Builder()
    q, k, v = b.operands(dims={2: "length"})
    table = b.random.standard_normal((2, 1, 64)).astype("f4")
    bias = b.Slice(table, b.Sub(integers(64), b.size(k, 2)), integers(64), integers(2))
    assert fuse(b, b.MatMul(b.Softmax(b.Add(b.scores(q, k), bias)), v))[0].mask == "bias"


def test_a_branch_that_the_sizes_decide_has_a_shape(fuse):
    b = Builder()
    q, k, v = b.operands()
    b.input("bias", (1, 40, 40))
    branches = {
        "then_branch": onnx.parser.parse_graph("a () => (x) { x = Squeeze(bias) }"),
        "else_branch": onnx.parser.parse_graph("b () => (y) { y = Identity(bias) }"),
    }
    bias = b.If(b.Equal(b.size("bias", 0), integers(1)), **branches)
    assert fuse(b, b.MatMul(b.Softmax(b.Add(b.scores(q, k), bias)), v))[0].mask == "bias"


def test_an_empty_slice_is_no_obstacle(fuse):
    b = Builder()
    q, k, v = b.operands(dims={2: "length"})
    rest = b.Slice(q, integers(64), integers(2**62), integers(-1))
    assert fuse(b, b.attention(b.Concat(q, rest, axis=-1), k, v))[0].fused


def test_sizes_follow_torchscripts_padding(fuse):
    b = Builder()
    missing = b.Mod(integers(-64), integers(72))
    pairs = b.Reshape(b.Concat(integers(0), missing, integers(*[0] * 6), axis=0), integers(-1, 2))
    backwards = b.Slice(pairs, *map(integers, (-1, -(2**63) + 1, 0, -1)))
    pads = b.Reshape(b.Transpose(backwards, perm=[1, 0]), integers(-1))
    q, k, v = (b.rounded(b.Pad(x, pads)) for x in b.operands(quantize=False))
    assert fuse(b, b.attention(q, k, v))[0].fused


def nan_to_num(b, scores):
    p = b.Softmax(scores)
    p = b.Where(b.IsNaN(p), 0, p)
    return b.Where(b.And(b.IsInf(p), b.Greater(p, 0)), 3e38, p)


@pytest.mark.parametrize("softmax", [nan_to_num, lambda b, scores: b.Exp(b.LogSoftmax(scores))])
def test_other_spellings_of_a_softmax(fuse, softmax):
    b = Builder()
    q, k, v = b.operands()
    assert fuse(b, b.MatMul(softmax(b, b.scores(q, k)), v))[0].fused


def test_powers_of_two_are_mx_scales(fuse):
    b = Builder()

    def rounded(x, axis):
        shape = np.insert([1, 2, 64, 64], axis, 2)
        shape[axis + 1] = 32
        blocks = b.Reshape(x, shape)
        amax = b.ReduceMax(b.Abs(blocks), integers(axis + 1))
        scale = b.Pow(2, b.Sub(b.Floor(b.Div(b.Log(amax), np.log(2).item())), 8))
        codes = b.cast(b.cast(b.Div(blocks, scale), E4M3), np.float32)
        return b.Reshape(b.Mul(codes, scale), integers(1, 2, 64, 64))

    operands = map(rounded, b.operands((1, 2, 64, 64), quantize=False), (3, 3, 2))
    (attention,) = fuse(b, b.attention(*operands))
    assert attention.recipe["value"] == "E4M3 per block [1, 1, 32, 1], E8M0"


@pytest.mark.parametrize("attribute", [{"saturate": 0}, {"precision": onnx.TensorProto.FLOAT16}])
def test_a_quantizer_that_asks_for_other_rounding_stays(tmp_path, attribute):
    b, zero = Builder(23), np.zeros((), E4M3)

    def rounded(x, scale):
        return b.DequantizeLinear(b.QuantizeLinear(x, scale, zero, **attribute), scale, zero)

    q, k, v = (rounded(x, 0.015) for x in b.operands(quantize=False))
    output = b.MatMul(rounded(b.Softmax(b.scores(q, k)), 1 / 448), v)
    b.feeds["q"][0, 1, 7, 3] = 8
    path, fused = b.save(tmp_path / "in.onnx", output), tmp_path / "out.onnx"
    fp8attn.onnx.fuse(path, fused, require_fused=True)
    assert models.op_types(fused).count("QuantizeLinear") == 3
    actual = fp8attn.onnx.load(fused).run(b.feeds)["out0"]
    expected = models.evaluate(path, b.feeds)["out0"]
    assert np.isnan(expected).sum() == 64 * ("saturate" in attribute)
    np.testing.assert_array_equal(np.isnan(actual), np.isnan(expected))
    assert models.relative_error(*map(np.nan_to_num, (actual, expected))) < 2 * GATE


def test_layers_share_one_function(tmp_path):
    b = Builder()
    q, k, v = b.operands()
    for scale in (2**-6, 2**-5):
        capped = b.Mul(b.Tanh(b.scores(q, k)), 5)
        q = b.rounded(b.MatMul(b.Softmax(capped), v), scale)
    first, second = fp8attn.onnx.explain(b.save(tmp_path / "in.onnx", q)).fusions
    assert first.function == second.function


@pytest.mark.parametrize("dtype", [np.float16, BF16])
def test_a_whole_model_runs_in_16_bits(tmp_path, dtype):
    b, output = models.layers(2, dtype=dtype)
    path = b.save(tmp_path / "in.onnx", output)
    actual = fp8attn.onnx.load(path, require_fused=True).run(b.feeds)["out0"]
    wide, output = models.layers(2)
    expected = models.evaluate(wide.model(output), wide.feeds)["out0"]
    assert models.relative_error(actual, expected) < GATE


def test_one_rotary_table_serves_the_batch(tmp_path):
    b = Builder(23)
    angles = b.random.standard_normal((1, 40, 32)).astype("f4")
    output = b.RotaryEmbedding(b.input("x", (3, 2, 40, 64)), np.cos(angles), np.sin(angles))
    actual = fp8attn.onnx.load(b.save(tmp_path / "in.onnx", output)).run(b.feeds)["out0"]
    x, y = np.split(b.feeds["x"], 2, axis=-1)
    rotated = (x + 1j * y) * np.exp(1j * angles)
    np.testing.assert_allclose(actual, np.concatenate([rotated.real, rotated.imag], -1), atol=1e-5)


def over_queries(b, q, k, v):
    return [b.MatMul(b.Softmax(b.scores(q, k), axis=2, name="here"), v)]


def returned(b, q, k, v):
    probabilities = b.Softmax(b.scores(q, k), name="here")
    return [b.MatMul(probabilities, v), probabilities]


def int8(b, q, k, v):
    codes = b.QuantizeLinear("k", 0.03, np.int8(3), name="here")
    return [b.attention(q, b.DequantizeLinear(codes, 0.03, np.int8(3)), v)]


def unquantized(b, q, k, v):
    return [b.attention(q, k, b.Sin("v", name="here"))]


def changed(b, q, k, v):
    return [b.attention(b.Add(q, 1, name="here"), k, v)]


def squared(b, q, k, v):
    return [b.MatMul(b.Pow(b.Softmax(b.scores(q, k)), 2, name="here"), v)]


def unknown_op(b, q, k, v):
    return [b.MatMul(b.Softmax(b.Sin(b.scores(q, k), name="here")), v)]


def per_channel(b, q, k, v):
    scale, zero = np.linspace(0.01, 0.02, 64, dtype="f4"), np.zeros(64, E4M3)
    codes = b.QuantizeLinear("q", scale, zero, axis=3)
    return [b.attention(b.DequantizeLinear(codes, scale, zero, axis=3, name="here"), k, v)]


def wide_heads(b, q, k, v):
    q, k = (b.rounded(b.input(name, (1, 2, 40, 320))) for name in "ab")
    scores = b.MatMul(q, b.Transpose(k, perm=[0, 1, 3, 2]), name="here")
    return [b.MatMul(b.Softmax(scores), v)]


def in_a_branch(b, q, k, v):
    branch = onnx.parser.parse_graph("branch () => (y) { y = Softmax(q) }")
    return [
        b.If(b.input("flag", np.array(True)), then_branch=branch, else_branch=branch, name="here")
    ]


@pytest.mark.parametrize(
    ("build", "reason"),
    [
        (over_queries, "does not normalise over the keys"),
        (returned, "probabilities are also used"),
        (int8, "the key is quantized to i8"),
        (unquantized, "the value is not quantized"),
        (changed, "changes the query after it has been dequantized"),
        (squared, "changes the probabilities"),
        (unknown_op, "not from a product of Q and K"),
        (per_channel, "query"),
        (wide_heads, "there is no kernel"),
        (in_a_branch, "inside control flow"),
    ],
)
def test_a_near_miss_is_left_alone_and_explained(fuse, build, reason):
    b = Builder()
    (attention,) = fuse(b, *build(b, *b.operands()), tolerance=1e-12)
    assert not attention.fused
    assert attention.blocker.endswith(" 'here'")
    assert reason in attention.reason
    assert attention.fix


def test_another_runtimes_attention_op_is_reported(tmp_path):
    b = Builder()
    output = b.MultiHeadAttention(*b.operands((1, 40, 128)), num_heads=2, domain="com.microsoft")
    (attention,) = fp8attn.onnx.explain(b.save(tmp_path / "in.onnx", output)).attentions
    assert attention.reason == "the ops of com.microsoft are not translated"
