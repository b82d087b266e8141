// RUN: fp8attn-opt %s --split-input-file --verify-diagnostics

func.func @quantize_scale(%x: tensor<2x4x8x64xf16>, %s: tensor<2x4x2xf32>) {
  // expected-error @+1 {{scale has shape [2, 4, 2], but must have [2, 4, 3] for blocks [1, 1, 3, *] of [2, 4, 8, 64] (Q1)}}
  %0 = attn.quantize %x, %s blocks [1, 1, 3, *] : tensor<2x4x8x64xf16>, tensor<2x4x2xf32> -> tensor<2x4x8x64xf8E4M3FN>
  return
}

// -----

func.func @dequantize_scale(%x: tensor<2x4x8x64xf8E4M3FN>, %s: tensor<1xf32>) {
  // expected-error @+1 {{scale has shape [1], but must have [] for blocks [*, *, *, *] of [2, 4, 8, 64] (Q1)}}
  %0 = attn.dequantize %x, %s blocks [*, *, *, *] : tensor<2x4x8x64xf8E4M3FN>, tensor<1xf32> -> tensor<2x4x8x64xf16>
  return
}

// -----

func.func @amax(%x: tensor<2x4x8x64xf16>) {
  // expected-error @+1 {{amax has shape [2], but must have [4] for blocks [*, 1, *, *] of [2, 4, 8, 64] (Q1)}}
  %0 = attn.amax %x blocks [*, 1, *, *] : tensor<2x4x8x64xf16> -> tensor<2xf32>
  return
}

// -----

func.func @compute_scale(%x: tensor<2x4x8x64xf16>) {
  // expected-error @+1 {{scale has shape [], but must have [2] for blocks [*, *, *, 32] of [2, 4, 8, 64] (Q1)}}
  %0 = attn.compute_scale %x blocks [*, *, *, 32] for f8E5M2 : tensor<2x4x8x64xf16> -> tensor<f32>
  return
}

// -----

func.func @output_shape(%x: tensor<2x4x8x64xf16>, %s: tensor<f32>) {
  // expected-error @+1 {{output has shape [2, 4, ?, 64], but must have the input's, [2, 4, 8, 64] (Q2)}}
  %0 = attn.quantize %x, %s blocks [*, *, *, *] : tensor<2x4x8x64xf16>, tensor<f32> -> tensor<2x4x?x64xf8E4M3FN>
  return
}

// -----

func.func @exact_power_of_two(%x: tensor<2x4x8x64xf16>) {
  // expected-error @+1 {{an f8E8M0FNU scale is a power of two, so it needs rounding<up> or rounding<ocp> (Q3)}}
  %0 = attn.compute_scale %x blocks [*, *, *, *] for f8E4M3FN : tensor<2x4x8x64xf16> -> tensor<f8E8M0FNU>
  return
}

// -----

func.func @rank(%x: tensor<8x64xf16>, %s: tensor<f32>) {
  // expected-error @+1 {{must be rank-4 tensor of f16, bf16 or f32 values, but got 'tensor<8x64xf16>'}}
  %0 = attn.quantize %x, %s blocks [*, *, *, *] : tensor<8x64xf16>, tensor<f32> -> tensor<8x64xf8E4M3FN>
  return
}

// -----

func.func @int8(%x: tensor<2x4x8x64xf16>, %s: tensor<f32>) {
  // expected-error @+1 {{must be rank-4 tensor of f8E4M3FN or f8E5M2 values}}
  %0 = attn.quantize %x, %s blocks [*, *, *, *] : tensor<2x4x8x64xf16>, tensor<f32> -> tensor<2x4x8x64xi8>
  return
}

// -----

func.func @pack_dynamic_channels(%x: tensor<2x4x8x?xf8E4M3FN>) {
  // expected-error @+1 {{input must have a static channel count, but has shape [2, 4, 8, ?] (P1)}}
  %0 = attn.pack %x : tensor<2x4x8x?xf8E4M3FN> -> tensor<2x4x1x?x128xf8E4M3FN>
  return
}

// -----

func.func @pack_shape(%x: tensor<2x4x129x72xf8E4M3FN>) {
  // expected-error @+1 {{output has shape [2, 4, 2, 72, 128], but must have [2, 4, 2, 96, 128] to pack [2, 4, 129, 72] (P2)}}
  %0 = attn.pack %x : tensor<2x4x129x72xf8E4M3FN> -> tensor<2x4x2x72x128xf8E4M3FN>
  return
}

// -----

func.func @pack_type(%x: tensor<2x4x8x64xf8E4M3FN>) {
  // expected-error @+1 {{output has element type 'f8E5M2', but must have the input's, 'f8E4M3FN' (P2)}}
  %0 = attn.pack %x : tensor<2x4x8x64xf8E4M3FN> -> tensor<2x4x1x64x128xf8E5M2>
  return
}

// -----

func.func @lengths_and_offsets(%x: tensor<1x4x300x64xf16>, %n: tensor<?xi32>) {
  // expected-error @+1 {{offsets cannot be combined with lengths (S1)}}
  %0 = attn.amax %x blocks [*, *, *, *] lengths(%n : tensor<?xi32>) offsets(%n : tensor<?xi32>) : tensor<1x4x300x64xf16> -> tensor<f32>
  return
}

// -----

func.func @lengths(%x: tensor<2x4x8x64xf16>, %n: tensor<4xi32>) {
  // expected-error @+1 {{lengths has shape [4], but must have [2] for the batch entries (S2)}}
  %0 = attn.key_mean %x lengths(%n : tensor<4xi32>) : tensor<2x4x8x64xf16> -> tensor<2x4x64xf32>
  return
}

// -----

func.func @ragged_batch(%x: tensor<2x4x8x64xf16>, %n: tensor<4xi32>) {
  // expected-error @+1 {{with offsets the batch size must be 1, but is 2 (S3)}}
  %0 = attn.amax %x blocks [*, *, *, *] offsets(%n : tensor<4xi32>) : tensor<2x4x8x64xf16> -> tensor<f32>
  return
}

// -----

func.func @no_offsets(%x: tensor<1x4x300x64xf8E4M3FN>, %n: tensor<0xi32>) {
  // expected-error @+1 {{offsets of n sequences must have n + 1 entries, but have none (S3)}}
  %0 = attn.pack %x offsets(%n : tensor<0xi32>) : tensor<1x4x300x64xf8E4M3FN> -> tensor<1x4x?x64x128xf8E4M3FN>
  return
}

// -----

func.func @ragged_scale(%x: tensor<1x4x300x64xf16>, %s: tensor<3xf32>, %n: tensor<4xi32>) {
  // expected-error @+1 {{scale has shape [3], but must have [5] for blocks [*, *, 128, *] of [1, 4, 300, 64] in 3 ragged sequences (Q1)}}
  %0 = attn.quantize %x, %s blocks [*, *, 128, *] offsets(%n : tensor<4xi32>) : tensor<1x4x300x64xf16>, tensor<3xf32> -> tensor<1x4x300x64xf8E4M3FN>
  return
}

// -----

func.func @ragged_pack(%x: tensor<1x4x300x64xf8E4M3FN>, %n: tensor<4xi32>) {
  // expected-error @+1 {{must have [1, 4, 5, 64, 128] to pack [1, 4, 300, 64] in 3 ragged sequences (P2)}}
  %0 = attn.pack %x offsets(%n : tensor<4xi32>) : tensor<1x4x300x64xf8E4M3FN> -> tensor<1x4x3x64x128xf8E4M3FN>
  return
}

// -----

func.func @ragged_mean(%x: tensor<1x4x300x64xf16>, %n: tensor<4xi32>) {
  // expected-error @+1 {{mean has shape [1, 4, 64], but must have [3, 4, 64] for keys [1, 4, 300, 64] in 3 ragged sequences (K1)}}
  %0 = attn.key_mean %x offsets(%n : tensor<4xi32>) : tensor<1x4x300x64xf16> -> tensor<1x4x64xf32>
  return
}

// -----

func.func @center_mean(%x: tensor<2x4x8x64xf16>, %m: tensor<2x4x8xf32>) {
  // expected-error @+1 {{mean has shape [2, 4, 8], but must have [2, 4, 64] for keys [2, 4, 8, 64] (K1)}}
  %0 = attn.center %x, %m : tensor<2x4x8x64xf16>, tensor<2x4x8xf32> -> tensor<2x4x8x64xf32>
  return
}

// -----

func.func @center_output(%x: tensor<2x4x8x64xf16>, %m: tensor<2x4x64xf32>) {
  // expected-error @+1 {{output has shape [2, 4, 9, 64], but must have the input's, [2, 4, 8, 64] (Q2)}}
  %0 = attn.center %x, %m : tensor<2x4x8x64xf16>, tensor<2x4x64xf32> -> tensor<2x4x9x64xf32>
  return
}

// -----

func.func @rotate_head_size(%x: tensor<2x4x8x?xf16>) {
  // expected-error @+1 {{needs a static head size, but the output is 'tensor<2x4x8x?xbf16>' (R1)}}
  %0 = attn.rotate %x : tensor<2x4x8x?xf16> -> tensor<2x4x8x?xbf16>
  return
}

// -----

func.func @swizzle_blocks(%s: tensor<1x2x130x4xf8E8M0FNU>) {
  // expected-error @+1 {{blocks must be [1, 1, 1, 32] or [1, 1, 32, 1], but are [1, 1, 1, 16] (W1)}}
  %0 = attn.swizzle_scales %s blocks [1, 1, 1, 16] : tensor<1x2x130x4xf8E8M0FNU> -> tensor<1x2x2x1x512xf8E8M0FNU>
  return
}

// -----

func.func @swizzle_shape(%s: tensor<1x2x130x4xf8E8M0FNU>) {
  // expected-error @+1 {{has shape [1, 2, 1, 1, 512], but must have [1, 2, 2, 1, 512] for scales [1, 2, 130, 4] (W2)}}
  %0 = attn.swizzle_scales %s blocks [1, 1, 1, 32] : tensor<1x2x130x4xf8E8M0FNU> -> tensor<1x2x1x1x512xf8E8M0FNU>
  return
}

// -----

!tiles = tensor<1x3x2x1x512xf8E8M0FNU>
func.func @unswizzle_shape(%x: tensor<3x2x130x64xf8E4M3FN>, %tiles: !tiles) {
  // expected-error @+1 {{has shape [1, 3, 2, 1, 512], but must have [1, 3, 2, 2, 512] for scales [3, 2, 5, 64] (W2)}}
  %0 = attn.unswizzle_scales %tiles for %x blocks [1, 1, 32, 1] : !tiles, tensor<3x2x130x64xf8E4M3FN> -> tensor<?x?x?x?xf8E8M0FNU>
  return
}
