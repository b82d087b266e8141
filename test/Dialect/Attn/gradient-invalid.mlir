// RUN: fp8attn-opt %s --split-input-file --verify-diagnostics

!x = tensor<1x2x8x16xf16>
func.func @gradient_shape(%x: !x, %lse: tensor<1x2x8xf32>) {
  // expected-error @+1 {{key_grad has shape [1, 1, 8, 16], but must have [1, 2, 8, 16] to match key (D1)}}
  %0:3 = attn.sdpa_grad query(%x : !x) key(%x : !x) value(%x : !x) output_grad(%x : !x)
      output(%x : !x) lse(%lse : tensor<1x2x8xf32>) -> !x, tensor<1x1x8x16xf16>, !x
  return
}

// -----

!x = tensor<1x2x8x16xf16>
func.func @lse_shape(%x: !x, %lse: tensor<1x2x9xf32>) {
  // expected-error @+1 {{lse has shape [1, 2, 9], but must have [1, 2, 8] for the query's rows (A4)}}
  %0:3 = attn.sdpa_grad query(%x : !x) key(%x : !x) value(%x : !x) output_grad(%x : !x)
      output(%x : !x) lse(%lse : tensor<1x2x9xf32>) -> !x, !x, !x
  return
}

// -----

!x = tensor<1x2x8x16xf16>
func.func @columnwise_shape(%x: !x, %lse: tensor<1x2x8xf32>, %y: tensor<1x2x16x8xf16>) {
  // expected-error @+1 {{columnwise_key has shape [1, 2, 16, 8], but must have [1, 2, 8, 16] to match key (D1)}}
  %0:3 = attn.sdpa_grad query(%x : !x) key(%x : !x) value(%x : !x) output_grad(%x : !x)
      output(%x : !x) lse(%lse : tensor<1x2x8xf32>)
      columnwise_key(%y : tensor<1x2x16x8xf16>) -> !x, !x, !x
  return
}

// -----

!x = tensor<1x2x8x16xf16>
func.func @no_sinks(%x: !x, %lse: tensor<1x2x8xf32>) {
  // expected-error @+1 {{sinks_grad needs sinks (D1)}}
  %0:4 = attn.sdpa_grad query(%x : !x) key(%x : !x) value(%x : !x) output_grad(%x : !x)
      output(%x : !x) lse(%lse : tensor<1x2x8xf32>) -> !x, !x, !x sinks_grad(tensor<2xf32>)
  return
}

// -----

!x = tensor<1x2x8x16xf16>
func.func @no_derivative(%x: !x, %lse: tensor<1x2x8xf32>) {
  %0:3 = attn.sdpa_grad query(%x : !x) key(%x : !x) value(%x : !x) output_grad(%x : !x)
      output(%x : !x) lse(%lse : tensor<1x2x8xf32>) score {
      ^bb0(%score: f32, %i: i32, %j: i32):
        %position = arith.sitofp %j : i32 to f32
        %wave = math.sin %position : f32
        %sum = arith.addf %score, %wave : f32
        // expected-error @+1 {{'math.floor' op depends on the score, but has no derivative (D2)}}
        %logit = math.floor %sum : f32
        attn.yield %logit : f32
      } -> !x, !x, !x
  return
}

// -----

!x = tensor<1x2x8x16xf16>
!d = tensor<1x2x8x16xf8E4M3FN>
!s = tensor<f32>
!rows = tensor<1x2x8xf32>
func.func @token_scales(%x: !x, %d: !d, %s: !s, %rows: !rows) {
  // expected-error @+1 {{the query's 'f32' scales in blocks [1, 1, 1, *] vary within a tile of tokens, which a gradient sums over; use '*' or a multiple of 128 along the sequence (D3)}}
  %0:3 = attn.fused_grad query(%d, %rows blocks [1, 1, 1, *] : !d, !rows)
      key(%d, %s blocks [*, *, *, *] : !d, !s) value(%d, %s blocks [*, *, *, *] : !d, !s)
      output_grad(%d, %s blocks [*, *, *, *] : !d, !s) output(%x : !x) lse(%rows : !rows)
      -> !x, !x, !x
  return
}

// -----

!x = tensor<1x2x8x16xf16>
!d = tensor<1x2x8x16xf8E4M3FN>
!s = tensor<f32>
!rows = tensor<1x2x8xf32>
func.func @channel_scales(%x: !x, %d: !d, %s: !s, %rows: !rows, %c: tensor<16xf32>) {
  // expected-error @+1 {{the output_grad's 'f32' scales in blocks [*, *, *, 1] vary along the channels}}
  %0:3 = attn.fused_grad query(%d, %s blocks [*, *, *, *] : !d, !s)
      key(%d, %s blocks [*, *, *, *] : !d, !s) value(%d, %s blocks [*, *, *, *] : !d, !s)
      output_grad(%d, %c blocks [*, *, *, 1] : !d, tensor<16xf32>)
      output(%x : !x) lse(%rows : !rows) -> !x, !x, !x
  return
}

// -----

!x = tensor<1x2x8x16xf16>
!d = tensor<1x2x8x16xf8E5M2>
!s = tensor<f32>
!rows = tensor<1x2x8xf32>
func.func @value_type(%x: !x, %d: !d, %s: !s, %rows: !rows) {
  // expected-error @+1 {{the value must be f8E4M3FN, but is 'f8E5M2' (D4)}}
  %0:3 = attn.fused_grad query(%d, %s blocks [*, *, *, *] : !d, !s)
      key(%d, %s blocks [*, *, *, *] : !d, !s) value(%d, %s blocks [*, *, *, *] : !d, !s)
      output_grad(%d, %s blocks [*, *, *, *] : !d, !s) output(%x : !x) lse(%rows : !rows)
      -> !x, !x, !x
  return
}

// -----

!x = tensor<1x2x8x16xf16>
!d = tensor<1x2x8x16xf8E4M3FN>
!s = tensor<f32>
!rows = tensor<1x2x8xf32>
func.func @blocks_alone(%x: !x, %d: !d, %s: !s, %rows: !rows) {
  // expected-error @+1 {{columnwise_key needs data, a scale and blocks (D5)}}
  %0:3 = "attn.fused_grad"(%d, %s, %d, %s, %d, %s, %d, %s, %d, %x, %rows) <{
      query_blocks = #attn<blocks[*, *, *, *]>, key_blocks = #attn<blocks[*, *, *, *]>,
      value_blocks = #attn<blocks[*, *, *, *]>, output_grad_blocks = #attn<blocks[*, *, *, *]>,
      operandSegmentSizes = array<i32: 1, 1, 1, 1, 1, 1, 1, 1, 0, 0, 1, 0, 0, 0, 1, 1, 0, 0, 0, 0, 0, 0, 0, 0, 0>
    }> ({}) : (!d, !s, !d, !s, !d, !s, !d, !s, !d, !x, !rows) -> (!x, !x, !x)
  return
}
