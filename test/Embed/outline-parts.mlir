// RUN: fp8attn-opt %s --attn-split-keys --attn-outline | FileCheck %s

// The parts of a split attention stay inside, with their merge.

// CHECK: func.func @split
// CHECK-NEXT:    call @attention
// CHECK-NEXT:    return
// CHECK:       module @attention_program
// CHECK:         attn.split_keys
// CHECK:         attn.fused
// CHECK:         attn.merge
!q = tensor<?x2x1x64xf8E4M3FN>
!cache = tensor<?x2x16x64xf8E4M3FN>
!s = tensor<f32>
func.func @split(%q: !q, %cache: !cache, %s: !s, %table: tensor<?x?xi32>, %lengths: tensor<?xi32>)
    -> tensor<?x2x1x64xf16> {
  %out = attn.fused query(%q, %s blocks [*, *, *, *] : !q, !s)
      key(%cache, %s blocks [*, *, *, *] : !cache, !s) value(%cache, %s blocks [*, *, *, *] : !cache, !s)
      key_lengths(%lengths : tensor<?xi32>) page_table(%table : tensor<?x?xi32>) -> tensor<?x2x1x64xf16>
  return %out : tensor<?x2x1x64xf16>
}
