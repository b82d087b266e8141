// RUN: fp8attn-opt %s --attn-fuse --split-input-file --verify-diagnostics | fp8attn-opt --split-input-file | FileCheck %s

!x = tensor<1x2x64x32xf16>
!d = tensor<1x2x64x32xf8E4M3FN>
!rows = tensor<1x2x64xf32>
!across = tensor<1x2x64x1xf8E8M0FNU>
!down = tensor<1x2x2x32xf8E8M0FNU>

// CHECK-LABEL: func @both_orientations
// CHECK-SAME: (%[[D:[a-z0-9]+]]: {{[^%]+}}%[[T:[a-z0-9]+]]: {{[^%]+}}%[[ACROSS:[a-z0-9]+]]: {{[^%]+}}%[[DOWN:[a-z0-9]+]]:
// CHECK-NEXT: %query_grad, %key_grad, %value_grad, %sinks_grad = attn.fused_grad query(%[[D]], %[[ACROSS]] blocks [1, 1, 1, 32]
// CHECK-SAME: lse_grad(
// CHECK-SAME: band<causal top_left> sinks(
// CHECK-SAME: columnwise_key(%[[T]], %[[DOWN]] blocks [1, 1, 32, 1]
// CHECK-SAME: score {
// CHECK: math.tanh
func.func @both_orientations(%d: !d, %t: !d, %across: !across, %down: !down, %o: !x, %lse: !rows,
                             %sinks: tensor<2xf32>) -> (!x, !x, !x, tensor<2xf32>) {
  %x = attn.dequantize %d, %across blocks [1, 1, 1, 32] : !d, !across -> !x
  %y = attn.dequantize %t, %down blocks [1, 1, 32, 1] : !d, !down -> !x
  %0:4 = attn.sdpa_grad query(%x : !x) key(%x : !x) value(%x : !x) output_grad(%x : !x)
      output(%o : !x) lse(%lse : !rows) columnwise_key(%y : !x) lse_grad(%lse : !rows)
      sinks(%sinks : tensor<2xf32>) band<causal top_left> score {
      ^bb0(%score: f32, %i: i32, %j: i32):
        %logit = math.tanh %score : f32
        attn.yield %logit : f32
      } -> !x, !x, !x sinks_grad(tensor<2xf32>)
  return %0#0, %0#1, %0#2, %0#3 : !x, !x, !x, tensor<2xf32>
}

// -----

!x = tensor<1x2x64x32xf16>
!d = tensor<1x2x64x32xf8E4M3FN>
!rows = tensor<1x2x64xf32>

// CHECK-LABEL: func @refusals
// CHECK-COUNT-2: attn.sdpa_grad
func.func @refusals(%d: !d, %scale: tensor<f32>, %o: !x, %rows: !rows) -> (!x, !x) {
  %x = attn.dequantize %d, %scale blocks [*, *, *, *] : !d, tensor<f32> -> !x
  %y = attn.dequantize %d, %rows blocks [1, 1, 1, *] : !d, !rows -> !x
  // expected-remark @+1 {{not fused: the output_grad comes from argument #2, not from attn.dequantize; quantize it}}
  %0:3 = attn.sdpa_grad query(%x : !x) key(%x : !x) value(%x : !x) output_grad(%o : !x)
      output(%o : !x) lse(%rows : !rows) -> !x, !x, !x
  // expected-remark @+1 {{not fused: the key's 'f32' scales in blocks [1, 1, 1, *] vary within a tile of tokens}}
  %1:3 = attn.sdpa_grad query(%x : !x) key(%y : !x) value(%x : !x) output_grad(%y : !x)
      output(%o : !x) lse(%rows : !rows) -> !x, !x, !x
  return %0#0, %1#0 : !x, !x
}
