// One step of decoding: 8 query heads over 2 key and value heads, in pages of
// 16 tokens. The new key and value join the caches, and the query attends to
// them. A call that gives each new cache the memory of the old updates in place.

!q = tensor<?x8x1x128xbf16>
!q8 = tensor<?x8x1x128xf8E4M3FN>
!token = tensor<?x2x1x128xbf16>
!cache = tensor<?x2x16x128xf8E4M3FN>

func.func @decode(%q: !q, %k: !token, %v: !token, %k_cache: !cache, %v_cache: !cache,
                  %k_scale: tensor<f32>, %v_scale: tensor<f32>, %table: tensor<?x?xi32>,
                  %lengths: tensor<?xi32>) -> (!q, !cache, !cache) {
  %keys = attn.append %k, %k_scale blocks [*, *, *, *] into %k_cache
      page_table(%table : tensor<?x?xi32>) lengths(%lengths : tensor<?xi32>)
      : !token, tensor<f32> -> !cache
  %values = attn.append %v, %v_scale blocks [*, *, *, *] into %v_cache
      page_table(%table : tensor<?x?xi32>) lengths(%lengths : tensor<?xi32>)
      : !token, tensor<f32> -> !cache

  %q_scale = attn.compute_scale %q blocks [1, 1, 1, *] for f8E4M3FN : !q -> tensor<?x8x1xf32>
  %q8 = attn.quantize %q, %q_scale blocks [1, 1, 1, *] strict : !q, tensor<?x8x1xf32> -> !q8
  %output = attn.fused query(%q8, %q_scale blocks [1, 1, 1, *] : !q8, tensor<?x8x1xf32>)
      key(%keys, %k_scale blocks [*, *, *, *] : !cache, tensor<f32>)
      value(%values, %v_scale blocks [*, *, *, *] : !cache, tensor<f32>)
      page_table(%table : tensor<?x?xi32>) key_lengths(%lengths : tensor<?xi32>) -> !q
  return %output, %keys, %values : !q, !cache, !cache
}
