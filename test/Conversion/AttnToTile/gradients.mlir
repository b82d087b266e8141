// RUN: fp8attn-opt %s --split-input-file --attn-fuse --attn-to-tile --verify-diagnostics \
// RUN:   | fp8attn-opt --split-input-file \
// RUN:   | FileCheck %s --implicit-check-not=gpu.launch_func --implicit-check-not=attn.

!d = tensor<?x2x?x64xf8E4M3FN>
!x = tensor<?x2x?x64xf16>
!rows = tensor<?x2x?xf32>

// Q and K are packed, and dO is quantized by the launch that reads it. dK and dV share a pass.
// CHECK-LABEL: func.func @all(
//       CHECK: gpu.launch_func @all_kernels::@quantize
//       CHECK: gpu.launch_func @all_kernels::@gradient_terms
//       CHECK: gpu.launch_func @all_kernels::@sinks_grad
//       CHECK: gpu.launch_func @all_kernels::@query_grad
//       CHECK: gpu.launch_func @all_kernels::@key_value_grad {{.*}} {tile.overlaps_previous}
func.func @all(%d: !d, %s: tensor<f32>, %o: !x, %lse: !rows, %sinks: tensor<2xf32>)
    -> (!x, !x, !x, tensor<2xf32>) {
  %x = attn.dequantize %d, %s blocks [*, *, *, *] : !d, tensor<f32> -> !x
  %grad8 = attn.quantize %o, %s blocks [*, *, *, *] : !x, tensor<f32> -> !d
  %grad = attn.dequantize %grad8, %s blocks [*, *, *, *] : !d, tensor<f32> -> !x
  %0:4 = attn.sdpa_grad query(%x : !x) key(%x : !x) value(%x : !x) output_grad(%grad : !x)
      output(%o : !x) lse(%lse : !rows) sinks(%sinks : tensor<2xf32>)
      -> !x, !x, !x sinks_grad(tensor<2xf32>)
  return %0#0, %0#1, %0#2, %0#3 : !x, !x, !x, tensor<2xf32>
}

// -----

!d = tensor<?x2x?x64xf8E4M3FN>
!x = tensor<?x2x?x64xf16>
!rows = tensor<?x2x?xf32>

// A gradient that nothing reads costs nothing.
// CHECK-LABEL: func.func @values_only(
//       CHECK: gpu.launch_func @values_only_kernels::@gradient_terms
//       CHECK: gpu.launch_func @values_only_kernels::@value_grad
func.func @values_only(%d: !d, %s: tensor<f32>, %o: !x, %lse: !rows) -> !x {
  %x = attn.dequantize %d, %s blocks [*, *, *, *] : !d, tensor<f32> -> !x
  %0:3 = attn.sdpa_grad query(%x : !x) key(%x : !x) value(%x : !x) output_grad(%x : !x)
      output(%o : !x) lse(%lse : !rows) -> !x, !x, !x
  return %0#2 : !x
}

// -----

!d = tensor<?x2x?x64xf8E4M3FN>
!x = tensor<?x2x?x64xf16>
!rows = tensor<?x2x?xf32>
!across = tensor<?x2x?x2xf8E8M0FNU>
!down = tensor<?x2x?x64xf8E8M0FNU>

// MXFP8 is rebased for the usual kernels, and has a fallback.
// CHECK-LABEL: func.func @mxfp8(
//       CHECK: gpu.launch_func @mxfp8_kernels::@quantize
//       CHECK: gpu.launch_func @mxfp8_kernels::@gradient_terms
//       CHECK: gpu.launch_func @mxfp8_kernels::@query_grad
//       CHECK: gpu.launch_func @mxfp8_kernels::@quantize
//       CHECK: gpu.launch_func @mxfp8_kernels::@block_scaled_query_grad
func.func @mxfp8(%d: !d, %t: !d, %across: !across, %down: !down, %o: !x, %lse: !rows) -> !x {
  %x = attn.dequantize %d, %across blocks [1, 1, 1, 32] : !d, !across -> !x
  %y = attn.dequantize %t, %down blocks [1, 1, 32, 1] : !d, !down -> !x
  %0:3 = attn.sdpa_grad query(%x : !x) key(%x : !x) value(%x : !x) output_grad(%x : !x)
      output(%o : !x) lse(%lse : !rows) columnwise_query(%y : !x) columnwise_key(%y : !x)
      columnwise_output_grad(%y : !x) -> !x, !x, !x
  return %0#0 : !x
}

// -----

!x = tensor<1x2x64x64xf16>

func.func @unquantized(%x: !x, %lse: tensor<1x2x64xf32>) -> !x {
  // expected-remark @+2 {{not fused}}
  // expected-error @+1 {{attn.sdpa_grad has no kernel: it must fuse first}}
  %0:3 = attn.sdpa_grad query(%x : !x) key(%x : !x) value(%x : !x) output_grad(%x : !x)
      output(%x : !x) lse(%lse : tensor<1x2x64xf32>) -> !x, !x, !x
  return %0#0 : !x
}
