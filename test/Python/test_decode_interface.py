"""Bad arguments to decode, mla_decode, append and merge; torch.compile; the docs' examples."""

import re
from pathlib import Path

import pytest
import torch

import fp8attn
import harness
import paging
from fp8attn import Quantized
from fp8attn.bench import decode as bench
from harness import DEVICE, E4M3, assert_same_bits


def zeros(*shape, dtype=torch.bfloat16):
    return torch.zeros(shape, dtype=dtype, device=DEVICE)


def cache(*shape, scale=1.0):
    return Quantized(zeros(*shape, dtype=E4M3), scale)


CACHE, TOKENS = cache(5, 16, 2, 64), zeros(3, 1, 2, 64)
PAGED = {"block_table": zeros(3, 4, dtype=torch.int32), "lengths": zeros(3, dtype=torch.int32)}
GOOD = {
    fp8attn.decode: {"q": zeros(3, 1, 4, 64), "k_cache": CACHE, "v_cache": CACHE, **PAGED},
    fp8attn.mla_decode: {"q": zeros(3, 1, 4, 576), "cache": cache(5, 64, 576), "scale": 1, **PAGED},
    fp8attn.append: {"k": TOKENS, "v": TOKENS, "k_cache": CACHE, "v_cache": CACHE, **PAGED},
    fp8attn.merge: {"outputs": [TOKENS] * 2, "lses": [zeros(3, 2, 1, dtype=torch.float32)] * 2},
}
BAD = {
    fp8attn.decode: [
        ({"q": zeros(3, 4, 64)}, "q must be [batch, tokens, heads, head size]"),
        ({"q": zeros(3, 1, 4, 64, dtype=E4M3)}, "q is FP8"),
        ({"q": zeros(3, 1, 3, 64)}, "q's 3 heads must be a multiple of the 2 of k_cache"),
        ({"q": zeros(3, 1, 4, 128)}, "k_cache must be [5, 16, 2, 128]"),
        ({"k_cache": CACHE.data}, "k_cache must be an fp8attn.Quantized"),
        ({"k_cache": Quantized(zeros(5, 16, 2, 64), 1.0)}, "the dtype of k_cache"),
        ({"k_cache": cache(5, 16, 2, 72)}, "allocate it with padded rows"),
        ({"k_cache": cache(5, 16, 2, 64, scale=zeros(5, 2))}, "must be one value or [heads]"),
        ({"v_cache": cache(6, 16, 2, 64)}, "v_cache must be [5, 16, 2, 64]"),
        ({"k_cache": cache(5, 4, 2, 64), "v_cache": cache(5, 4, 2, 64)}, "multiple of 8 tokens"),
        ({"block_table": zeros(2, 4, dtype=torch.int32)}, "block_table must be [3, pages]"),
        ({"block_table": zeros(3, 4)}, "the dtype of block_table"),
        ({"lengths": [1, 2, 3]}, "lengths must be a dense torch.Tensor"),
        ({"lengths": zeros(4, dtype=torch.int32)}, "lengths must be [3]"),
        ({"causal": "top_left"}, "causal must be True or False"),
        ({"out_dtype": E4M3}, "out_dtype must be one of"),
    ],
    fp8attn.mla_decode: [
        ({"scale": None}, "scale must not be None"),
        ({"value_size": 600}, "value_size must be from 1 to the cache's 576"),
        ({"cache": cache(5, 64, 656)}, "cache must be [5, 64, 1, 576]"),
    ],
    fp8attn.append: [
        ({"v": None}, "v and v_cache must be given together"),
        ({"v": zeros(3, 2, 2, 64)}, "v must be [3, 1, 2, 64]"),
        ({"k": TOKENS.to(E4M3)}, "the dtype of k"),
        ({"k_cache": Quantized(CACHE.data[:1].expand(5, -1, -1, -1), 1.0)}, "must not overlap"),
    ],
    fp8attn.merge: [
        ({"outputs": [TOKENS]}, "an lse for each, but got 1 and 2"),
        ({"outputs": [TOKENS, TOKENS[:2]]}, "outputs.1 must be [3, 1, 2, 64]"),
        ({"lses": [zeros(3, 1, 2, dtype=torch.float32)] * 2}, "lses.0 must be [3, 2, 1]"),
    ],
}


@pytest.mark.parametrize(
    ("function", "changes", "message"),
    [(function, *case) for function, cases in BAD.items() for case in cases],
    ids=lambda x: x if isinstance(x, str) else getattr(x, "__name__", ""),
)
def test_a_bad_argument_is_named(function, changes, message):
    with pytest.raises(fp8attn.Error, match=re.escape(message)):
        function(**GOOD[function] | changes)


def test_a_compiled_step_appends_before_it_attends():
    def step(q, k_cache, v_cache, table, lengths, k, v):
        fp8attn.append(k, v, k_cache, v_cache, table, lengths)
        out, lse = fp8attn.decode(q, k_cache, v_cache, table, lengths, return_lse=True)
        return fp8attn.merge([out, out], [lse, lse])[0]

    new = harness.random(2, 2, 1, 1, 128).bfloat16()
    eager, traced = (paging.batch([40, 3]).arguments() for _ in range(2))
    compiled = torch.compile(step, backend="aot_eager", fullgraph=True)
    assert_same_bits(compiled(*traced, *new), step(*eager, *new))
    for index in (1, 2):
        assert_same_bits(traced[index].data, eager[index].data)
        assert not torch.equal(
            *(x[index].data.view(torch.uint8) for x in (eager, paging.batch([40, 3]).arguments()))
        )


def test_the_examples_in_the_docs():
    text = (Path(__file__).parents[2] / "docs/decode.md").read_text()
    names = {}
    for example in re.findall(r"```python\n(.*?)```", text, re.DOTALL):
        exec(example.replace('"cuda"', repr(DEVICE)), names)
    assert names["out"].shape == (2, 1, 16, 512)
    assert names["out"].isfinite().all()


@pytest.mark.parametrize("kv_heads", [None, 2])
def test_the_benchmark_checks_its_results(kv_heads):
    case = bench.Case([300, 70], 16, kv_heads, tokens=2, device=DEVICE)
    assert 0 < case.error() <= harness.GATE
