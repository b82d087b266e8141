// RUN: fp8attn-opt %s --attn-decompose | %{run-on-cpu} | FileCheck %s
// RUN: fp8attn-opt %s --attn-evaluate | %{run-on-cpu} | FileCheck %s
// RUN: fp8attn-opt %s --attn-split-keys --attn-decompose | %{run-on-cpu} | FileCheck %s
// RUN: fp8attn-opt %s --attn-split-keys --attn-evaluate | %{run-on-cpu} | FileCheck %s

!cache = tensor<3x1x2x1xf8E4M3FN>

// With Q = 0 the output is twice the mean of V: of 8, 16 and 1; of no keys; and
// of 1, 2 and the two zeros of a page outside the cache, since the length is
// clamped to the table.
// CHECK{LITERAL}: [[[[16.6667]]], [[[0]]], [[[1.5]]]]
func.func @paged() -> tensor<3x1x1x1xf32> {
  %q = arith.constant dense<0.0> : tensor<3x1x1x1xf8E4M3FN>
  %cache = arith.constant dense<[[[[1.0], [2.0]]], [[[0x7F], [0x7F]]], [[[8.0], [16.0]]]]> : !cache
  %two = arith.constant dense<2.0> : tensor<f32>
  %table = arith.constant dense<[[2, 0], [1, 1], [0, 3]]> : tensor<3x2xi32>
  %lengths = arith.constant dense<[3, -1, 9]> : tensor<3xi32>
  %output = attn.fused
      query(%q, %two blocks [*, *, *, *] : tensor<3x1x1x1xf8E4M3FN>, tensor<f32>)
      key(%cache, %two blocks [*, *, *, *] : !cache, tensor<f32>)
      value(%cache, %two blocks [*, *, *, *] : !cache, tensor<f32>)
      page_table(%table : tensor<3x2xi32>) key_lengths(%lengths : tensor<3xi32>)
      -> tensor<3x1x1x1xf32>
  return %output : tensor<3x1x1x1xf32>
}

// The first sequence crosses a page. The second has one new token, and those of
// the third lie before its start and in a page outside the cache.
// CHECK{LITERAL}: [[[[2], [9]]], [[[3], [9]]], [[[9], [1]]]]
func.func @append() -> tensor<3x1x2x1xf32> {
  %tokens = arith.constant dense<[[[[2.0], [4.0]]], [[[6.0], [8.0]]], [[[10.0], [12.0]]]]> : tensor<3x1x2x1xf32>
  %cache = arith.constant dense<9.0> : !cache
  %two = arith.constant dense<2.0> : tensor<f32>
  %one = arith.constant dense<1.0> : tensor<f32>
  %table = arith.constant dense<[[2, 0], [1, 1], [3, 0]]> : tensor<3x2xi32>
  %lengths = arith.constant dense<[3, 1, 1]> : tensor<3xi32>
  %counts = arith.constant dense<[5, 1, 2]> : tensor<3xi32>
  %new = attn.append %tokens, %two blocks [*, *, *, *] into %cache
      page_table(%table : tensor<3x2xi32>) lengths(%lengths : tensor<3xi32>)
      counts(%counts : tensor<3xi32>) : tensor<3x1x2x1xf32>, tensor<f32> -> !cache
  %values = attn.dequantize %new, %one blocks [*, *, *, *] : !cache, tensor<f32> -> tensor<3x1x2x1xf32>
  return %values : tensor<3x1x2x1xf32>
}

// Weights of 1/4 and 3/4; an empty part that holds NaN; two empty parts.
// CHECK{LITERAL}: [[[[7], [2], [0]]]]
// CHECK{LITERAL}: [[[1.38629, 500, -inf]]]
func.func @merge() -> (tensor<1x1x3x1xf32>, tensor<1x1x3xf32>) {
  %a = arith.constant dense<[[[[4.0], [0x7FC00000], [1.0]]]]> : tensor<1x1x3x1xf32>
  %b = arith.constant dense<[[[[8.0], [2.0], [1.0]]]]> : tensor<1x1x3x1xf16>
  %la = arith.constant dense<[[[0.0, 0xFF800000, 0xFF800000]]]> : tensor<1x1x3xf32>
  %lb = arith.constant dense<[[[1.0986123, 500.0, 0xFF800000]]]> : tensor<1x1x3xf32>
  %output, %lse = attn.merge outputs(%a, %b : tensor<1x1x3x1xf32>, tensor<1x1x3x1xf16>)
      lses(%la, %lb : tensor<1x1x3xf32>, tensor<1x1x3xf32>)
      -> tensor<1x1x3x1xf32> lse(tensor<1x1x3xf32>)
  return %output, %lse : tensor<1x1x3x1xf32>, tensor<1x1x3xf32>
}

// CHECK{LITERAL}: [[[[3]]], [[[0]]], [[[1]]], [[[4]]]]
func.func @spans() -> tensor<4x1x1x1xf32> {
  %parts = arith.constant dense<[[[[1.0]]], [[[2.0]]], [[[4.0]]]]> : tensor<3x1x1x1xf32>
  %lses = arith.constant dense<1.0> : tensor<3x1x1xf32>
  %spans = arith.constant dense<[[1, 3], [2, 2], [-5, 1], [2, 9]]> : tensor<4x2xi32>
  %output = attn.merge outputs(%parts : tensor<3x1x1x1xf32>) lses(%lses : tensor<3x1x1xf32>)
      parts(%spans : tensor<4x2xi32>) -> tensor<4x1x1x1xf32>
  return %output : tensor<4x1x1x1xf32>
}

func.func private @printMemrefF32(tensor<*xf32>)

func.func @main() {
  %paged = call @paged() : () -> tensor<3x1x1x1xf32>
  %paged0 = tensor.cast %paged : tensor<3x1x1x1xf32> to tensor<*xf32>
  call @printMemrefF32(%paged0) : (tensor<*xf32>) -> ()
  %append = call @append() : () -> tensor<3x1x2x1xf32>
  %append0 = tensor.cast %append : tensor<3x1x2x1xf32> to tensor<*xf32>
  call @printMemrefF32(%append0) : (tensor<*xf32>) -> ()
  %merge:2 = call @merge() : () -> (tensor<1x1x3x1xf32>, tensor<1x1x3xf32>)
  %merge0 = tensor.cast %merge#0 : tensor<1x1x3x1xf32> to tensor<*xf32>
  call @printMemrefF32(%merge0) : (tensor<*xf32>) -> ()
  %merge1 = tensor.cast %merge#1 : tensor<1x1x3xf32> to tensor<*xf32>
  call @printMemrefF32(%merge1) : (tensor<*xf32>) -> ()
  %spans = call @spans() : () -> tensor<4x1x1x1xf32>
  %spans0 = tensor.cast %spans : tensor<4x1x1x1xf32> to tensor<*xf32>
  call @printMemrefF32(%spans0) : (tensor<*xf32>) -> ()
  return
}
