// RUN: fp8attn-opt %s --split-input-file --attn-insert-quantizers --attn-fuse \
// RUN:   --attn-to-tile=overlap-quantizer | fp8attn-opt --split-input-file \
// RUN:   | FileCheck %s --implicit-check-not=gpu.launch_func

!x = tensor<?x2x?x64xf16>

// CHECK-LABEL: gpu.module @fed_kernels
//       CHECK: gpu.func @feed
//       CHECK:   tile.await_previous
//       CHECK:   tile.admit_next publishing
//       CHECK:   memref.prefetch
//       CHECK:   tile.raise_flag %{{.*}} team 128
//       CHECK: gpu.func @attention
//       CHECK:   tile.await_flags
//       CHECK:   tile.send
//       CHECK: gpu.launch_func @fed_kernels::@key_mean
//       CHECK: gpu.launch_func @fed_kernels::@feed
//       CHECK: gpu.launch_func @fed_kernels::@attention
func.func @fed(%q: !x, %k: !x, %v: !x) -> !x {
  %output = attn.sdpa query(%q : !x) key(%k : !x) value(%v : !x) recipe<auto> -> !x
  return %output : !x
}

// -----

!x = tensor<?x2x?x64xf16>

// A scale for the whole tensor is final only after the last head.
// CHECK-LABEL: func.func @per_tensor(
// CHECK-COUNT-2: gpu.launch_func @per_tensor_kernels::@quantize
//       CHECK: gpu.launch_func @per_tensor_kernels::@attention
func.func @per_tensor(%q: !x, %k: !x, %v: !x) -> !x {
  %output = attn.sdpa query(%q : !x) key(%k : !x) value(%v : !x) recipe<tensor> -> !x
  return %output : !x
}
