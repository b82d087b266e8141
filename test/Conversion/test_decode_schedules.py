"""The kernels for paged caches must assemble cleanly too."""

import pytest
from test_schedules import check_assembly

PER_TENSOR = "%s blocks [*, *, *, *]"


def decode(heads, kv_heads, tokens, head_size, value_size, page_size, query_type):
    q, q8 = (f"tensor<?x{heads}x{tokens}x{head_size}x{x}>" for x in (query_type, "f8E4M3FN"))
    k, v = (f"tensor<?x{kv_heads}x{page_size}x{n}xf8E4M3FN>" for n in (head_size, value_size))
    out, scale = f"tensor<?x{heads}x{tokens}x{value_size}xbf16>", f"tensor<?x{heads}x{tokens}xf32>"
    lines, query, value = [], f"%q, {PER_TENSOR} : {q}, tensor<f32>", "%v"
    if q != q8:
        lines += [
            f"%qs = attn.compute_scale %q blocks [1, 1, 1, *] for f8E4M3FN : {q} -> {scale}",
            f"%q8 = attn.quantize %q, %qs blocks [1, 1, 1, *] strict : {q}, {scale} -> {q8}",
        ]
        query = f"%q8, %qs blocks [1, 1, 1, *] : {q8}, {scale}"
    if head_size == 576:
        value = "%latent"
        lines += [
            "%zero = arith.constant 0 : index",
            f"%pages = tensor.dim %k, %zero : {k}",
            f"%latent = tensor.extract_slice %k[0, 0, 0, 0] [%pages, 1, {page_size}, 512]",
            f"[1, 1, 1, 1] : {k} to {v}",
        ]
    return f"""func.func @f(%q: {q}, %k: {k}, %v: {v}, %s: tensor<f32>, %table: tensor<?x?xi32>,
                            %lengths: tensor<?xi32>) -> {out} {{
      {" ".join(lines)}
      %out = attn.fused query({query}) key(%k, {PER_TENSOR} : {k}, tensor<f32>)
          value({value}, {PER_TENSOR} : {v}, tensor<f32>) page_table(%table : tensor<?x?xi32>)
          key_lengths(%lengths : tensor<?xi32>) band<causal bottom_right> -> {out}
      return %out : {out}
    }}"""


SHAPES = {
    "gqa": (32, 8, 1, 128, 128, 16, "bf16"),
    "gqa-8-tokens": (32, 8, 8, 128, 128, 16, "bf16"),
    "prefill-128": (32, 8, "?", 128, 128, 16, "bf16"),
    "prefill-256": ("?", "?", "?", 256, 256, 16, "bf16"),
    "mla-16": (16, 1, 1, 576, 512, 64, "bf16"),
    "mla-128": (128, 1, 1, 576, 512, 64, "f8E4M3FN"),
    "mla-128-bf16": (128, 1, 2, 576, 512, 32, "bf16"),
    "mla-128-small-pages": (128, 1, 1, 576, 512, 16, "f8E4M3FN"),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_decode_assembles_cleanly(shape, tmp_path):
    check_assembly(decode(*SHAPES[shape]), tmp_path)
