// RUN: fp8attn-opt %s --attn-split-keys | fp8attn-opt --attn-split-keys | FileCheck %s

!q = tensor<5x8x1x64xf8E4M3FN>
!cache = tensor<?x2x16x64xf8E4M3FN>

// CHECK-LABEL: @paged
// CHECK-SAME:  %[[LENGTHS:[^:]*]]: tensor<5xi32>
// CHECK-NEXT:  %[[PARTS:.*]] = attn.split_keys %[[LENGTHS]] : tensor<5xi32> -> tensor<5x2xi32>
// CHECK-NEXT:  %[[OUTPUTS:.*]], %[[LSES:.*]] = attn.fused
// CHECK-SAME:    parts(%[[PARTS]] : tensor<5x2xi32>) batch_invariant score
// CHECK:         -> tensor<?x8x1x64xf32> lse(tensor<?x8x1xf32>)
// CHECK-NEXT:  %[[OUTPUT:.*]] = attn.merge outputs(%[[OUTPUTS]] : {{.*}}) lses(%[[LSES]] : {{.*}}) parts(%[[PARTS]] : {{.*}}) -> tensor<5x8x1x64xf16>{{$}}
// CHECK-NEXT:  return %[[OUTPUT]]
func.func @paged(%q: !q, %cache: !cache, %one: tensor<f32>, %table: tensor<5x?xi32>, %lengths: tensor<5xi32>) -> tensor<5x8x1x64xf16> {
  %0 = attn.fused query(%q, %one blocks [*, *, *, *] : !q, tensor<f32>)
      key(%cache, %one blocks [*, *, *, *] : !cache, tensor<f32>)
      value(%cache, %one blocks [*, *, *, *] : !cache, tensor<f32>)
      page_table(%table : tensor<5x?xi32>) key_lengths(%lengths : tensor<5xi32>) batch_invariant score {
      ^bb0(%score: f32, %i: i32, %j: i32):
        attn.yield %score : f32
      } -> tensor<5x8x1x64xf16>
  return %0 : tensor<5x8x1x64xf16>
}

// CHECK-LABEL: @dense
// CHECK-NEXT:  attn.fused
// CHECK-NEXT:  return
func.func @dense(%q: !q, %one: tensor<f32>) -> tensor<5x8x1x64xf16> {
  %0 = attn.fused query(%q, %one blocks [*, *, *, *] : !q, tensor<f32>)
      key(%q, %one blocks [*, *, *, *] : !q, tensor<f32>)
      value(%q, %one blocks [*, *, *, *] : !q, tensor<f32>) -> tensor<5x8x1x64xf16>
  return %0 : tensor<5x8x1x64xf16>
}
