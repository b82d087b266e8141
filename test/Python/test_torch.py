"""The replacement for torch's SDPA, torch.compile, streams and CUDA graphs."""

import pytest
import torch
from torch._dynamo.testing import CompileCounterWithBackend
from torch._subclasses import FakeTensorMode
from torch.nn.attention.bias import causal_lower_right

import fp8attn
import harness
import reference
from harness import assert_same_bits, random, tensors

torch_sdpa = torch.nn.functional.scaled_dot_product_attention


def assert_replaces_torch(qkv, attn_mask=None, torch_mask=None, **options):
    out = fp8attn.scaled_dot_product_attention(*qkv, attn_mask, **options)
    torch_mask = attn_mask if torch_mask is None else torch_mask
    if torch_mask is not None and torch_mask.is_floating_point():
        torch_mask = torch_mask.double()
    expected = torch_sdpa(*(x.double() for x in qkv), torch_mask, **options)
    assert (out.shape, out.dtype) == (expected.shape, qkv[0].dtype)
    assert reference.relative_error(out, expected) <= harness.UNQUANTIZED_GATE


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("options", [{}, {"is_causal": True}, {"scale": 0.05}], ids=str)
def test_sdpa(dtype, options):
    assert_replaces_torch(tensors(100, 170, 64, batch=2, heads=2, dtype=dtype), **options)


def test_sdpa_with_grouped_heads():
    assert_replaces_torch(tensors(100, 170, 64, heads=4, kv_heads=2), enable_gqa=True)


@pytest.mark.parametrize("kind", ["boolean", "additive", "lower right"])
def test_sdpa_with_a_mask(kind):
    qkv, noise = tensors(100, 170, 64, batch=2, heads=2), random(2, 1, 100, 170)
    if kind == "lower right":
        assert_replaces_torch(qkv, causal_lower_right(100, 170), (noise < 100).tril(70))
    else:
        assert_replaces_torch(qkv, noise > 0 if kind == "boolean" else noise.bfloat16())


@pytest.mark.parametrize(
    ("query_batch", "key_batch"),
    [
        ((), ()),
        ((3,), (3,)),
        ((2, 3, 1), (2, 3, 1)),
        ((2, 2), (1, 2)),
        ((2, 2), (1,)),
        ((1, 1), (1, 2)),
    ],
    ids=str,
)
def test_sdpa_broadcasts_batch_axes(query_batch, key_batch):
    shapes = (*query_batch, 100, 64), (*key_batch, 90, 64), (*key_batch, 90, 64)
    assert_replaces_torch([random(*shape, seed=i).half() for i, shape in enumerate(shapes)])


def test_sdpa_broadcasts_the_heads_of_k_or_v():
    q, k, v = tensors(30, head_size=64, heads=2)
    assert_replaces_torch([q, k[:, :1], v])
    assert_replaces_torch([q, k, v[:, :1]])


@pytest.mark.parametrize("scale", [-0.05, 0.0])
def test_sdpa_with_a_scale_that_is_not_positive(scale):
    assert_replaces_torch(tensors(30, head_size=64), scale=scale)


def test_sdpa_pads_head_sizes():
    assert_replaces_torch(tensors(30, head_size=60, value_size=58))


def test_sdpa_keeps_the_order_of_heads_and_tokens():
    qkv = [random(2, 30, 3, 64, seed=i).bfloat16().transpose(1, 2) for i in range(3)]
    assert_replaces_torch(qkv)
    assert fp8attn.scaled_dot_product_attention(*qkv).stride() == qkv[0].stride()


def test_sdpa_under_autocast():
    qkv = tensors(100, head_size=64, dtype=torch.float32)
    with torch.autocast(harness.DEVICE, torch.bfloat16):
        out = fp8attn.scaled_dot_product_attention(*qkv)
    assert_same_bits(out, fp8attn.scaled_dot_product_attention(*(x.bfloat16() for x in qkv)))


def block(q, k, v):
    out, lse = harness.attention(
        q * 2, k, v, recipe="head", causal=True, scale=0.1, return_lse=True
    )
    return out * 2, lse


def quantized_block(q, k, v):
    q, k, v = harness.quantize(q, k, v, recipe="head")
    return harness.attention(q, k, v, causal="bottom_right"), k.scale


def wrapped_block(q, k, v):
    operands = [fp8attn.Quantized(x.to(harness.E4M3), 0.5) for x in (q, k, v)]
    out = torch.empty_like(q)
    harness.attention(*operands, out=out)
    return (out,)


def sdpa_block(q, k, v):
    return (fp8attn.scaled_dot_product_attention(q, k, v, is_causal=True, recipe="head"),)


@pytest.mark.parametrize("function", [block, quantized_block, wrapped_block, sdpa_block])
def test_compiles_once_for_all_lengths(function):
    counter = CompileCounterWithBackend("inductor" if harness.ON_GPU else "aot_eager")
    compiled = torch.compile(function, backend=counter, fullgraph=True)
    for length in (140, 150, 171, 200):
        qkv = tensors(length, head_size=64, heads=2)
        for actual, expected in zip(compiled(*qkv), function(*qkv), strict=True):
            assert_same_bits(actual, expected)
    assert counter.frame_count == 2, "one graph for the first length, and one dynamic graph"


def test_compiles_once_for_all_ragged_batches():
    def function(x, offsets):
        ragged = {"layout": "thd", "cu_seqlens_q": offsets, "cu_seqlens_k": offsets}
        return fp8attn.attention(*fp8attn.quantize(x, x, x, **ragged), **ragged)

    counter = CompileCounterWithBackend("aot_eager")
    compiled = torch.compile(function, backend=counter, fullgraph=True, dynamic=True)
    for offsets in ([0, 5, 40, 140], [0, 33, 34, 100, 270]):
        arguments = random(offsets[-1], 2, 64).half() + 1, harness.integers(offsets)
        assert_same_bits(compiled(*arguments), function(*arguments))
    assert counter.frame_count == 1


@pytest.mark.parametrize("function", [block, quantized_block, sdpa_block])
def test_inductor_with_dynamic_shapes(function):
    qkv = tensors(140, head_size=64, heads=2)
    actual = torch.compile(function, fullgraph=True, dynamic=True)(*qkv)
    assert_same_bits(actual[0], function(*qkv)[0])


def test_export():
    class Module(torch.nn.Module):
        def forward(self, q, k, v):
            return block(q, k, v)

    qkv = tensors(140, head_size=64, heads=2)
    program = torch.export.export(Module(), tuple(qkv))
    assert torch.ops.fp8attn.attention.default in [node.target for node in program.graph.nodes]
    assert_same_bits(program.module()(*qkv)[0], block(*qkv)[0])


def test_fake_results_have_the_real_strides():
    def describe(results):
        return [(x.shape, x.stride(), x.dtype, x.device) for x in results]

    qkv = tensors(140, head_size=64, heads=2)
    for function in (block, quantized_block):
        with FakeTensorMode() as mode:
            fake = function(*map(mode.from_tensor, qkv))
        assert describe(fake) == describe(function(*qkv))


@pytest.mark.gpu
@pytest.mark.parametrize("recipe", ["tensor", "auto"])
def test_cuda_graph(recipe):
    qkv, later = tensors(300, heads=2), tensors(300, heads=2, family="sharp", seed=1)
    expected = harness.attention(*later, recipe=recipe, causal=True)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        out = harness.attention(*qkv, recipe=recipe, causal=True)
    for x, new in zip(qkv, later, strict=True):
        x.copy_(new)
    for _ in range(2):
        out.zero_()
        graph.replay()
        assert_same_bits(out, expected)


@pytest.mark.gpu
def test_the_current_stream():
    qkv = tensors(300, heads=2)
    expected = harness.attention(*qkv, recipe="tensor")
    late = [torch.zeros_like(x) for x in qkv]
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(10**8)
        for x, source in zip(late, qkv, strict=True):
            x.copy_(source)
        out = harness.attention(*late, recipe="tensor")
    torch.cuda.synchronize()
    assert_same_bits(out, expected)
