"""The backward pass, against float64 autograd on the unquantized inputs."""

import itertools

import pytest
import torch

import fp8attn
import gradients
import harness
import reference
from harness import DEVICE, E4M3, E5M2, integers, random, tensors


def on_gpu(*values):
    return pytest.param(*values, marks=pytest.mark.gpu)


@pytest.mark.parametrize(
    ("recipe", "grad_dtype"),
    [
        ("auto", E4M3),
        ("mxfp8", E4M3),
        *(on_gpu(recipe, E4M3) for recipe in ("tensor", "head", "block")),
        *(on_gpu(recipe, E5M2) for recipe in ("auto", "tensor", "mxfp8")),
    ],
    ids=str,
)
def test_recipes(recipe, grad_dtype):
    qkv = tensors(300, heads=4, kv_heads=2)
    gradients.check(qkv, recipe=recipe, grad_dtype=grad_dtype, causal="top_left")


@pytest.mark.parametrize(
    ("head_size", "value_size"),
    [(40, 40), (192, 128), *(on_gpu(n, n) for n in (8, 32, 64, 72, 96, 160, 256)), on_gpu(64, 32)],
)
def test_head_sizes(head_size, value_size):
    qkv = tensors(200, 270, head_size, heads=2, value_size=value_size, dtype=torch.float16)
    gradients.check(qkv, causal="bottom_right")


@pytest.mark.parametrize(
    ("queries", "keys", "causal"),
    [
        (1, 200, False),
        *(
            (*sizes, causal)
            for sizes in ((129, 9), (9, 129), (260, 130))
            for causal in (False, "top_left")
        ),
    ],
)
def test_tail_tiles(queries, keys, causal):
    gradients.check(tensors(queries, keys, batch=2, heads=4, kv_heads=1), causal=causal)


@pytest.mark.parametrize(("queries", "keys"), [(0, 5), (5, 0)])
def test_empty_sequences_give_zeros(queries, keys):
    q, _, v = qkv = [random(1, 1, n, 128).bfloat16() for n in (queries, keys, keys)]
    for x, grad in zip(qkv, gradients.actual(qkv, gradients.output_grad(q, v)), strict=True):
        assert grad.shape == x.shape
        assert not grad.any()


def test_padding_is_never_read():
    """With a window and sinks. Keys that no query keeps, and queries without keys, get zeros."""
    q, k, v = tensors(200, 300, 64, batch=3, heads=4, kv_heads=2)
    grad_out = gradients.output_grad(q, v)
    query_lengths, key_lengths = integers([200, 70, 131]), integers([300, 0, 90])
    options = {"query_lengths": query_lengths, "key_lengths": key_lengths, "window": (100, 20)}
    options["sinks"] = random(4) + 3
    clean = gradients.actual((q, k, v), grad_out, **options)
    gradients.assert_close(clean, gradients.expected((q, k, v), grad_out, **options))

    def soil(x, lengths):
        is_padding = torch.arange(x.shape[2], device=DEVICE) >= lengths[:, None]
        return x.masked_fill(is_padding[:, None, :, None], torch.nan)

    qkv = soil(q, query_lengths), soil(k, key_lengths), soil(v, key_lengths)
    soiled = gradients.actual(qkv, soil(grad_out, query_lengths), **options)
    for x, y in zip(soiled, clean, strict=True):
        harness.assert_same_bits(x, y)


@pytest.mark.parametrize("recipe", ["auto", on_gpu("mxfp8")])
def test_ragged_batch(recipe):
    query_lengths, key_lengths = [130, 1, 0, 77, 20], [200, 129, 50, 3, 0]
    q, k, v = tensors(sum(query_lengths), sum(key_lengths), 64, heads=2, kv_heads=1)
    grad_out = gradients.output_grad(q, v)
    sides = query_lengths, key_lengths, key_lengths, query_lengths
    parts = [x.split(lengths, 2) for x, lengths in zip((q, k, v, grad_out), sides, strict=True)]
    sequences = [
        gradients.expected(qkv, grad, causal="bottom_right")
        for *qkv, grad in zip(*parts, strict=True)
    ]

    leaves = [x[0].transpose(0, 1).requires_grad_() for x in (q, k, v)]
    out = fp8attn.attention(
        *leaves,
        layout="thd",
        cu_seqlens_q=integers([0, *itertools.accumulate(query_lengths)]),
        cu_seqlens_k=integers([0, *itertools.accumulate(key_lengths)]),
        causal="bottom_right",
        recipe=recipe,
    )
    results = torch.autograd.grad(out, leaves, grad_out[0].transpose(0, 1))
    gradients.assert_close(
        [x.transpose(0, 1)[None] for x in results],
        [torch.cat(x, 2) for x in zip(*sequences, strict=True)],
    )


def test_soft_cap_sees_the_mean_of_the_keys():
    q, k, v = tensors(200, head_size=64, heads=2, kv_heads=1)
    gradients.check((q, k + 0.75, v), softcap=3.0, causal=True)


@pytest.mark.parametrize("names", [("mask", "alibi_slopes"), on_gpu(["mask"]), on_gpu(["bias"])])
def test_dense_masks_and_biases(names):
    mask = random(2, 1, 150, 200) > 0
    mask[0, :, 7] = mask[1, ..., 130:] = False
    given = {"mask": mask, "alibi_slopes": random(2).abs() / 16, "bias": random(1, 2, 150, 200)}
    gradients.check(tensors(150, 200, 64, batch=2, heads=2), **{n: given[n] for n in names})


def test_gradient_of_the_log_sum_exp():
    """It is the only path by which the mean of the keys reaches dQ without a score region."""
    q, k, v = tensors(200, head_size=64)
    weights, grad_out = random(1, 1, 200) * 8, gradients.output_grad(q, v)
    grad_out[:, :, :20] = 0

    def differentiate(attend, inputs):
        leaves = [x.detach().requires_grad_() for x in inputs]
        out, lse, *_ = attend(*leaves)
        return torch.autograd.grad((out * grad_out).sum() + (lse * weights).sum(), leaves)

    qkv = q, k + 1, v
    gradients.assert_close(
        differentiate(lambda *x: harness.attention(*x, return_lse=True), qkv),
        differentiate(reference.attention, [x.double() for x in qkv]),
    )


# ===------------------------------------------------------------------------------------------===
# Hard values
# ===------------------------------------------------------------------------------------------===


@pytest.mark.parametrize(("queries", "keys"), [(64, 4300), (4300, 64)])
def test_long_sums_with_a_mean(queries, keys):
    q, k, v = tensors(queries, keys, family="mean")
    gradients.check((q, k, v), gradients.output_grad(q, v) + 1)


def test_a_large_mean_of_v_cancels_over_many_keys():
    """V is exact in FP8, so what would be left is the rounding of the output or of its delta."""
    q, k, v = tensors(64, 9000)
    gradients.check((q, k, (v + 12).to(E4M3).to(v.dtype)))


@pytest.mark.parametrize("factor", [2.0**-60, 2.0**30])
def test_the_size_of_the_output_gradient_changes_no_bits(factor):
    qkv = tensors(200)
    grad_out = gradients.output_grad(qkv[0], qkv[2])
    scaled = gradients.actual(qkv, grad_out * factor)
    for x, y in zip(scaled, gradients.actual(qkv, grad_out), strict=True):
        assert reference.relative_error(x, y.double() * factor) < 1e-3


def test_tokens_whose_gradients_differ_widely():
    """Each row of dQ is right for its own size, and a token of zeros gets zeros."""
    qkv = tensors(256)
    sizes = (2.0 ** (8 * random(256, 1)).round()).bfloat16()
    grad_out = gradients.output_grad(qkv[0], qkv[2]) * sizes
    grad_out[:, :, 5] = 0
    actual, expected = gradients.actual(qkv, grad_out), gradients.expected(qkv, grad_out)
    gradients.assert_close([actual[0] / sizes], [expected[0] / sizes])
    gradients.assert_close(actual, expected)
    assert not actual[0][:, :, 5].any()


@pytest.mark.parametrize("zero", range(4), ids=["q", "k", "v", "grad_out"])
def test_a_tensor_of_zeros(zero):
    inputs = tensors(200)
    inputs.append(gradients.output_grad(inputs[0], inputs[2]))
    inputs[zero].zero_()
    gradients.check(inputs[:3], inputs[3])


def test_a_very_low_log_sum_exp():
    """Keys past the end must not count as scores of zero, which would overflow."""
    q, k, v = tensors(64)
    q[..., 0], k[..., 0] = 32, -36
    operands = harness.quantize(q, k, v, recipe="block", for_backward=True, pack=False)
    out, lse = harness.attention(*operands, return_lse=True)
    assert lse.max() < -89
    grad_out = gradients.output_grad(q, v)
    results = fp8attn.attention_backward(*operands, out, lse, grad_out, layout="bhsd")
    expected = gradients.expected(map(harness.dequantized, operands), grad_out)
    gradients.assert_close(
        [results.q[..., 1:], results.k, results.v], [expected[0][..., 1:], *expected[1:]]
    )


@pytest.mark.parametrize("family", ["sharp", "outliers", "sink-first", "sink-last"])
def test_families_against_the_dequantized_operands(family):
    qkv = tensors(256, 1024, family=family)
    operands = harness.quantize(*qkv, recipe="block", for_backward=True, pack=False)
    out, lse = harness.attention(*operands, return_lse=True)
    grad_out = gradients.output_grad(qkv[0], qkv[2])
    results = fp8attn.attention_backward(*operands, out, lse, grad_out, layout="bhsd")
    expected = gradients.expected(map(harness.dequantized, operands), grad_out)
    gradients.assert_close(results, expected)


@pytest.mark.parametrize("skewed", ["scores", "products"])
def test_mx_blocks_that_cannot_share_a_scale(skewed):
    """In one batch entry, some channels move from one operand of a product to the other."""
    inputs = tensors(300, heads=4, kv_heads=2, batch=2)
    inputs.append(gradients.output_grad(inputs[0], inputs[2]))
    sizes = torch.ones(2, 1, 1, 128, dtype=torch.bfloat16, device=DEVICE)
    sizes[1, ..., :32] = 2.0**20
    q, k, v, grad_out = inputs
    if skewed == "scores":
        qkv, factors = (q * sizes, k / sizes, v), (sizes, 1 / sizes, 1)
    else:
        qkv, factors, grad_out = (q, k, v * sizes), (1, 1, sizes), grad_out / sizes
    results = gradients.actual(qkv, grad_out, recipe="mxfp8", causal="top_left")
    expected = gradients.expected(inputs[:3], inputs[3], causal="top_left")
    results = [x * factor for x, factor in zip(results, factors, strict=True)]
    for entry in range(2):
        gradients.assert_close([x[[entry]] for x in results], [x[[entry]] for x in expected])


@pytest.mark.parametrize("bad", range(4), ids=["q", "k", "v", "grad_out"])
def test_nan_stays_in_its_batch_entry(bad):
    inputs = tensors(130, batch=2)
    inputs.append(gradients.output_grad(inputs[0], inputs[2]))
    clean = gradients.actual(inputs[:3], inputs[3])
    inputs[bad][1, 0, 3, 5] = torch.nan
    results = gradients.actual(inputs[:3], inputs[3])
    for x, y, exact in zip(results, clean, gradients.expected(inputs[:3], inputs[3]), strict=True):
        harness.assert_same_bits(x[0], y[0])
        assert x[exact.isnan()].isnan().all()


def test_every_run_gives_the_same_bits():
    qkv = tensors(4096 if harness.ON_GPU else 300, heads=8 if harness.ON_GPU else 2, kv_heads=1)
    grad_out = gradients.output_grad(qkv[0], qkv[2])
    for x, y in zip(*(gradients.actual(qkv, grad_out) for _ in range(2)), strict=True):
        harness.assert_same_bits(x, y)


# ===------------------------------------------------------------------------------------------===
# Sizes for a GPU
# ===------------------------------------------------------------------------------------------===


def large(*shape):
    return torch.randn(shape, device=DEVICE, dtype=torch.bfloat16)


def expected_in_pieces(qkv, grad_out, rows=2048):
    """Without a mask, each piece of the queries adds its share to dK and dV."""
    q, k, v = qkv
    pieces = zip(q.split(rows, 2), grad_out.split(rows, 2), strict=True)
    dq, dk, dv = zip(*(gradients.expected((x, k, v), grad) for x, grad in pieces), strict=True)
    return torch.cat(dq, 2), sum(dk), sum(dv)


@pytest.mark.gpu
@pytest.mark.parametrize(("value_mean", "grad_mean"), [(1, 0), (0, 1)])
def test_the_error_does_not_grow_with_length(value_mean, grad_mean):
    torch.manual_seed(0)
    errors = []
    for length in (1024, 4096, 65536):
        q, k, v, grad_out = (large(1, 1, length, 128) + m for m in (0, 0, value_mean, grad_mean))
        results = gradients.actual((q, k, v), grad_out)
        errors.append(gradients.assert_close(results, expected_in_pieces((q, k, v), grad_out)))
        print(length, errors[-1])
    assert all(errors[2][name] < error + 0.005 for name, error in errors[1].items())


CAUSAL, WINDOW = {"causal": "top_left"}, {"causal": "top_left", "window": (128, 0)}
#: Transformer Engine's FP8 tests: batch, length, heads, KV heads, head sizes, and the rest.
TRANSFORMER_ENGINE = [
    (2, 2048, 128, 128, 192, 128, {}),
    (2, 2048, 128, 128, 192, 128, CAUSAL),
    (2, 2048, 128, 128, 192, 128, {"causal": "bottom_right"}),
    (1, 8192, 32, 4, 128, 128, CAUSAL),
    (1, 8192, 32, 4, 128, 128, {"padding": True}),
    (2, 8192, 32, 4, 128, 128, WINDOW),
    (2, 4096, 64, 8, 64, 64, CAUSAL),
    (1, 8192, 64, 64, 64, 64, WINDOW),
    (1, 8192, 64, 8, 64, 64, CAUSAL | {"sinks": True}),
    (2, 4096, 64, 64, 64, 64, WINDOW | {"sinks": True}),
    (2, 2048, 16, 16, 128, 128, CAUSAL | {"padding": True}),
    (2, 2048, 24, 12, 128, 128, CAUSAL | {"padding": True}),
]


@pytest.mark.gpu
@pytest.mark.parametrize("case", TRANSFORMER_ENGINE, ids=str)
def test_the_shapes_of_transformer_engine(case):
    batch, length, heads, kv_heads, head_size, value_size, options = case
    torch.manual_seed(0)
    q, k = (large(batch, n, length, head_size) for n in (heads, kv_heads))
    v, grad_out = (large(batch, n, length, value_size) for n in (kv_heads, heads))
    options = dict(options)
    if options.pop("padding", False):
        lengths = torch.randint(length // 2, length, (batch,), device=DEVICE)
        options |= {"query_lengths": lengths, "key_lengths": lengths}
    sinks = torch.randn(heads, device=DEVICE) if options.pop("sinks", False) else None

    group = heads // kv_heads
    dq, dk, dv, *dsinks = zip(
        *(
            gradients.expected(
                (q[:, [h]], k[:, [h // group]], v[:, [h // group]]),
                grad_out[:, [h]],
                None if sinks is None else sinks[[h]],
                **options,
            )
            for h in range(heads)
        ),
        strict=True,
    )
    shared = [torch.cat(x, 1).unflatten(1, (kv_heads, group)).sum(2) for x in (dk, dv)]
    expected = torch.cat(dq, 1), *shared, *map(torch.cat, dsinks)
    for recipe, grad_dtype in (("auto", E4M3), ("mxfp8", E4M3), ("tensor", E5M2)):
        chosen = {"recipe": recipe, "grad_dtype": grad_dtype}
        results = gradients.actual((q, k, v), grad_out, sinks, **chosen, **options)
        print(recipe, gradients.assert_close(results, expected, gradients.GATES[grad_dtype]))
