// RUN: fp8attn-opt %s --split-input-file --verify-diagnostics

func.func @page_size(%q: tensor<2x4x1x64xf8E4M3FN>, %cache: tensor<9x2x?x64xf8E4M3FN>, %one: tensor<f32>, %n: tensor<2xi32>, %t: tensor<2x?xi32>) {
  // expected-error @+1 {{a cache must have a static, positive page size, but has shape [9, 2, ?, 64] (G1)}}
  %0 = attn.fused query(%q, %one blocks [*, *, *, *] : tensor<2x4x1x64xf8E4M3FN>, tensor<f32>)
      key(%cache, %one blocks [*, *, *, *] : tensor<9x2x?x64xf8E4M3FN>, tensor<f32>)
      value(%cache, %one blocks [*, *, *, *] : tensor<9x2x?x64xf8E4M3FN>, tensor<f32>)
      page_table(%t : tensor<2x?xi32>) key_lengths(%n : tensor<2xi32>) -> tensor<2x4x1x64xf16>
  return
}

// -----

func.func @table(%q: tensor<2x4x1x64xf8E4M3FN>, %cache: tensor<9x2x16x64xf8E4M3FN>, %one: tensor<f32>, %n: tensor<2xi32>, %t: tensor<3x5xi32>) {
  // expected-error @+1 {{page_table has shape [3, 5], but must have [2, ?] for the batch entries (G1)}}
  %0 = attn.fused query(%q, %one blocks [*, *, *, *] : tensor<2x4x1x64xf8E4M3FN>, tensor<f32>)
      key(%cache, %one blocks [*, *, *, *] : tensor<9x2x16x64xf8E4M3FN>, tensor<f32>)
      value(%cache, %one blocks [*, *, *, *] : tensor<9x2x16x64xf8E4M3FN>, tensor<f32>)
      page_table(%t : tensor<3x5xi32>) key_lengths(%n : tensor<2xi32>) -> tensor<2x4x1x64xf16>
  return
}

// -----

func.func @no_lengths(%q: tensor<2x4x1x64xf8E4M3FN>, %cache: tensor<9x2x16x64xf8E4M3FN>, %one: tensor<f32>, %n: tensor<2xi32>, %t: tensor<2x?xi32>) {
  // expected-error @+1 {{a page_table needs key_lengths (G2)}}
  %0 = attn.fused query(%q, %one blocks [*, *, *, *] : tensor<2x4x1x64xf8E4M3FN>, tensor<f32>)
      key(%cache, %one blocks [*, *, *, *] : tensor<9x2x16x64xf8E4M3FN>, tensor<f32>)
      value(%cache, %one blocks [*, *, *, *] : tensor<9x2x16x64xf8E4M3FN>, tensor<f32>)
      page_table(%t : tensor<2x?xi32>) -> tensor<2x4x1x64xf16>
  return
}

// -----

func.func @mask(%q: tensor<2x4x1x64xf8E4M3FN>, %cache: tensor<9x2x16x64xf8E4M3FN>, %one: tensor<f32>, %n: tensor<2xi32>, %t: tensor<2x?xi32>, %m: tensor<1x1x1x?xi1>) {
  // expected-error @+1 {{a page_table cannot be combined with mask (G2)}}
  %0 = attn.fused query(%q, %one blocks [*, *, *, *] : tensor<2x4x1x64xf8E4M3FN>, tensor<f32>)
      key(%cache, %one blocks [*, *, *, *] : tensor<9x2x16x64xf8E4M3FN>, tensor<f32>)
      value(%cache, %one blocks [*, *, *, *] : tensor<9x2x16x64xf8E4M3FN>, tensor<f32>)
      page_table(%t : tensor<2x?xi32>) key_lengths(%n : tensor<2xi32>) mask(%m : tensor<1x1x1x?xi1>) -> tensor<2x4x1x64xf16>
  return
}

// -----

func.func @scales(%q: tensor<2x4x1x64xf8E4M3FN>, %cache: tensor<9x2x16x64xf8E4M3FN>, %one: tensor<f32>, %n: tensor<2xi32>, %t: tensor<2x?xi32>, %s: tensor<9xf32>) {
  // expected-error @+1 {{a cache's scales can only vary along the heads, but have blocks [1, *, *, *] (G3)}}
  %0 = attn.fused query(%q, %one blocks [*, *, *, *] : tensor<2x4x1x64xf8E4M3FN>, tensor<f32>)
      key(%cache, %s blocks [1, *, *, *] : tensor<9x2x16x64xf8E4M3FN>, tensor<9xf32>)
      value(%cache, %one blocks [*, *, *, *] : tensor<9x2x16x64xf8E4M3FN>, tensor<f32>)
      page_table(%t : tensor<2x?xi32>) key_lengths(%n : tensor<2xi32>) -> tensor<2x4x1x64xf16>
  return
}

// -----

func.func @invariant(%q: tensor<2x4x1x64xf8E4M3FN>, %cache: tensor<9x2x16x64xf8E4M3FN>, %one: tensor<f32>, %n: tensor<2xi32>) {
  // expected-error @+1 {{batch_invariant needs a page_table (G4)}}
  %0 = attn.fused query(%q, %one blocks [*, *, *, *] : tensor<2x4x1x64xf8E4M3FN>, tensor<f32>)
      key(%cache, %one blocks [*, *, *, *] : tensor<9x2x16x64xf8E4M3FN>, tensor<f32>)
      value(%cache, %one blocks [*, *, *, *] : tensor<9x2x16x64xf8E4M3FN>, tensor<f32>)
      batch_invariant -> tensor<2x4x1x64xf16>
  return
}

// -----

func.func @parts(%q: tensor<2x4x1x64xf8E4M3FN>, %cache: tensor<9x2x16x64xf8E4M3FN>, %one: tensor<f32>, %n: tensor<2xi32>, %t: tensor<2x?xi32>) {
  // expected-error @+1 {{parts must be the attn.split_keys of key_lengths (G4)}}
  %0 = attn.fused query(%q, %one blocks [*, *, *, *] : tensor<2x4x1x64xf8E4M3FN>, tensor<f32>)
      key(%cache, %one blocks [*, *, *, *] : tensor<9x2x16x64xf8E4M3FN>, tensor<f32>)
      value(%cache, %one blocks [*, *, *, *] : tensor<9x2x16x64xf8E4M3FN>, tensor<f32>)
      page_table(%t : tensor<2x?xi32>) key_lengths(%n : tensor<2xi32>) parts(%t : tensor<2x?xi32>) -> tensor<2x4x1x64xf16>
  return
}

// -----

func.func @append_heads(%x: tensor<2x4x1x64xf16>, %cache: tensor<9x2x16x64xf8E4M3FN>, %one: tensor<f32>, %t: tensor<2x?xi32>, %n: tensor<2xi32>) {
  // expected-error @+1 {{cache has shape [9, 2, 16, 64], but must have [?, 4, ?, 64] for the tokens' heads and channels (N1)}}
  %0 = attn.append %x, %one blocks [*, *, *, *] into %cache page_table(%t : tensor<2x?xi32>)
      lengths(%n : tensor<2xi32>) : tensor<2x4x1x64xf16>, tensor<f32> -> tensor<9x2x16x64xf8E4M3FN>
  return
}

// -----

func.func @append_lengths(%x: tensor<2x4x1x64xf16>, %cache: tensor<9x4x16x64xf8E4M3FN>, %one: tensor<f32>, %t: tensor<2x?xi32>, %n: tensor<3xi32>) {
  // expected-error @+1 {{lengths has shape [3], but must have [2] for the batch entries (N2)}}
  %0 = attn.append %x, %one blocks [*, *, *, *] into %cache page_table(%t : tensor<2x?xi32>)
      lengths(%n : tensor<3xi32>) : tensor<2x4x1x64xf16>, tensor<f32> -> tensor<9x4x16x64xf8E4M3FN>
  return
}

// -----

func.func @merge_count(%x: tensor<2x4x8x64xf32>, %l: tensor<2x4x8xf32>) {
  // expected-error @+1 {{needs one or more outputs, and an lse for each, but has 2 and 1 (M1)}}
  %0 = attn.merge outputs(%x, %x : tensor<2x4x8x64xf32>, tensor<2x4x8x64xf32>) lses(%l : tensor<2x4x8xf32>) -> tensor<2x4x8x64xf32>
  return
}

// -----

func.func @merge_shape(%x: tensor<2x4x8x64xf32>, %l: tensor<2x4x9xf32>) {
  // expected-error @+1 {{lse #0 has shape [2, 4, 9], but must have [2, 4, 8] like the result and the other parts (M2)}}
  %0 = attn.merge outputs(%x : tensor<2x4x8x64xf32>) lses(%l : tensor<2x4x9xf32>) -> tensor<?x?x?x64xf16>
  return
}

// -----

func.func @merge_channels(%x: tensor<2x4x8x64xf32>, %l: tensor<2x4x8xf32>) {
  // expected-error @+1 {{the result must have a static, positive channel count, but has shape [2, 4, 8, ?] (M2)}}
  %0 = attn.merge outputs(%x : tensor<2x4x8x64xf32>) lses(%l : tensor<2x4x8xf32>) -> tensor<2x4x8x?xf16>
  return
}

// -----

func.func @merge_spans(%x: tensor<2x4x8x64xf32>, %l: tensor<2x4x8xf32>, %p: tensor<3x2xi32>) {
  // expected-error @+1 {{parts has shape [3, 2], but must have [5, 2] for a span of each batch entry (M3)}}
  %0 = attn.merge outputs(%x : tensor<2x4x8x64xf32>) lses(%l : tensor<2x4x8xf32>) parts(%p : tensor<3x2xi32>) -> tensor<5x4x8x64xf16>
  return
}

// -----

func.func @split_spans(%n: tensor<2xi32>) {
  // expected-error @+1 {{parts has shape [2, 3], but must have [2, 2] for a span of each batch entry (M3)}}
  %0 = attn.split_keys %n : tensor<2xi32> -> tensor<2x3xi32>
  return
}
