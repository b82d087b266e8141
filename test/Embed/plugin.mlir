// Stock mlir-opt and mlir-runner compile and run attention. There is no session.

// RUN: mlir-opt %s --load-dialect-plugin=%{build}/lib/libFP8AttnPlugin.so \
// RUN:   --pass-pipeline='builtin.module(attn-embed)' \
// RUN:   | mlir-opt --one-shot-bufferize=bufferize-function-boundaries --convert-linalg-to-loops \
// RUN:     --expand-strided-metadata --lower-affine --convert-scf-to-cf --convert-to-llvm \
// RUN:     --reconcile-unrealized-casts -o %t
// DEFINE: %{run} = mlir-runner %t --shared-libs=%{build}/lib/libfp8attn.so 2>&1

// RUN: env FP8ATTN_SIMULATE=sm_90a %{run} | FileCheck %s
// The mean of 1, 2, 4 and 8.
// CHECK: 3.7{{[0-9]+}}e+00

// A call that fails says why, and gives NaN.
// RUN: env FP8ATTN_SIMULATE=sm_1 %{run} | FileCheck %s --check-prefix=FAILED
// FAILED:      fp8attn: error: {{.*}}sm_1
// FAILED-NEXT: fp8attn: error: there is no device to run on
// FAILED-NEXT: nan

// RUN: mlir-opt --load-pass-plugin=%{build}/lib/libFP8AttnPlugin.so \
// RUN:   --pass-pipeline='builtin.module(attn-fuse)' < /dev/null | FileCheck %s --check-prefix=PASSES
// PASSES: module

!x = tensor<1x1x?x64xf32>

func.func @main() -> f32 {
  %c0 = arith.constant 0 : index
  %c4 = arith.constant 4 : index
  %zero = arith.constant 0.0 : f32
  %empty = tensor.empty(%c4) : !x
  %zeros = linalg.fill ins(%zero : f32) outs(%empty : !x) -> !x
  %rows = arith.constant dense<[1.0, 2.0, 4.0, 8.0]> : tensor<4xf32>
  %column = tensor.cast %rows : tensor<4xf32> to tensor<?xf32>
  %v = linalg.broadcast ins(%column : tensor<?xf32>) outs(%empty : !x) dimensions = [0, 1, 3]
  %out = attn.sdpa query(%zeros : !x) key(%zeros : !x) value(%v : !x) recipe<tensor> -> !x
  %first = tensor.extract %out[%c0, %c0, %c0, %c4] : !x
  return %first : f32
}
