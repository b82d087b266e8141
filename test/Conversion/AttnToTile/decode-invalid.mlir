// RUN: fp8attn-opt %s --attn-to-tile --split-input-file --verify-diagnostics

!q = tensor<2x8x1x64xf8E4M3FN>
!cache = tensor<?x2x12x64xf8E4M3FN>
func.func @f(%q: !q, %cache: !cache, %s: tensor<f32>, %table: tensor<2x?xi32>, %lengths: tensor<2xi32>) -> tensor<2x8x1x64xf16> {
  // expected-error @+1 {{a page must hold a multiple of 8 tokens, but holds 12}}
  %0 = attn.fused query(%q, %s blocks [*, *, *, *] : !q, tensor<f32>)
      key(%cache, %s blocks [*, *, *, *] : !cache, tensor<f32>)
      value(%cache, %s blocks [*, *, *, *] : !cache, tensor<f32>)
      page_table(%table : tensor<2x?xi32>) key_lengths(%lengths : tensor<2xi32>) -> tensor<2x8x1x64xf16>
  return %0 : tensor<2x8x1x64xf16>
}

// -----

!q = tensor<2x8x1x576xf8E4M3FN>
!cache = tensor<?x1x64x576xf8E4M3FN>
func.func @f(%q: !q, %cache: !cache, %s: tensor<f32>, %table: tensor<2x?xi32>, %lengths: tensor<2xi32>) -> tensor<2x8x1x576xf16> {
  // expected-error @+1 {{a multiple of 8, up to 512, got 'tensor<2x8x1x576xf16>'}}
  %0 = attn.fused query(%q, %s blocks [*, *, *, *] : !q, tensor<f32>)
      key(%cache, %s blocks [*, *, *, *] : !cache, tensor<f32>)
      value(%cache, %s blocks [*, *, *, *] : !cache, tensor<f32>)
      page_table(%table : tensor<2x?xi32>) key_lengths(%lengths : tensor<2xi32>) -> tensor<2x8x1x576xf16>
  return %0 : tensor<2x8x1x576xf16>
}

// -----

!q = tensor<2x8x1x64xf8E4M3FN>
!mx = tensor<2x8x1x2xf8E8M0FNU>
!cache = tensor<?x2x16x64xf8E4M3FN>
func.func @f(%q: !q, %mx: !mx, %cache: !cache, %s: tensor<f32>, %table: tensor<2x?xi32>, %lengths: tensor<2xi32>) -> tensor<2x8x1x64xf16> {
  // expected-error @+1 {{with a page table, the query cannot have MX scales}}
  %0 = attn.fused query(%q, %mx blocks [1, 1, 1, 32] : !q, !mx)
      key(%cache, %s blocks [*, *, *, *] : !cache, tensor<f32>)
      value(%cache, %s blocks [*, *, *, *] : !cache, tensor<f32>)
      page_table(%table : tensor<2x?xi32>) key_lengths(%lengths : tensor<2xi32>) -> tensor<2x8x1x64xf16>
  return %0 : tensor<2x8x1x64xf16>
}

// -----

!q = tensor<2x8x1x64xf8E4M3FN>
!cache = tensor<?x2x16x64xf8E4M3FN>
func.func @f(%q: !q, %cache: !cache, %s: tensor<f32>, %table: tensor<2x?xi32>, %lengths: tensor<2xi32>) -> tensor<?x8x1x64xf32> {
  %parts = attn.split_keys %lengths : tensor<2xi32> -> tensor<2x2xi32>
  // expected-error @+1 {{must be used by one attn.merge and nothing else}}
  %0, %lse = attn.fused query(%q, %s blocks [*, *, *, *] : !q, tensor<f32>)
      key(%cache, %s blocks [*, *, *, *] : !cache, tensor<f32>)
      value(%cache, %s blocks [*, *, *, *] : !cache, tensor<f32>)
      page_table(%table : tensor<2x?xi32>) key_lengths(%lengths : tensor<2xi32>)
      parts(%parts : tensor<2x2xi32>) -> tensor<?x8x1x64xf32> lse(tensor<?x8x1xf32>)
  return %0 : tensor<?x8x1x64xf32>
}

// -----

func.func @f(%lengths: tensor<2xi32>) -> tensor<2x2xi32> {
  // expected-error @+1 {{attn.split_keys must give the parts of an attn.fused}}
  %parts = attn.split_keys %lengths : tensor<2xi32> -> tensor<2x2xi32>
  return %parts : tensor<2x2xi32>
}
