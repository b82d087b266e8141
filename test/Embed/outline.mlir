// RUN: fp8attn-opt %s --split-input-file --attn-insert-quantizers --attn-fuse --attn-outline \
// RUN:   | FileCheck %s
// Whatever is outlined can be lowered.
// RUN: fp8attn-opt %s --split-input-file --attn-insert-quantizers --attn-fuse --attn-outline \
// RUN:   --attn-on-programs='pipelines=builtin.module(attn-to-tile)' \
// RUN:   | FileCheck %s --check-prefix=TILE --implicit-check-not=attn.fused
// TILE-COUNT-4: gpu.module

// Slices, casts, quantizers and transposes go inside. The host's own ops stay as
// they are, even those that are dead or alike.

// CHECK-LABEL: func.func @views
// CHECK-NEXT:    math.exp
// CHECK-NEXT:    %[[X:.*]] = math.exp
// CHECK-NEXT:    %[[Y:.*]] = call @attention(%[[X]])
// CHECK-NEXT:    return %[[Y]]
// CHECK:       module @attention_program attributes {attn.program}
// CHECK-NEXT:    func.func @attention(%{{.*}}: tensor<1x?x2x192xf32>) -> tensor<1x?x2x64xf16>
// CHECK:           arith.truncf
// CHECK-COUNT-2:   tensor.extract_slice
// CHECK:           attn.quantize
// CHECK:           %[[FUSED:.*]] = attn.fused
// CHECK:           linalg.transpose ins(%[[FUSED]]
// CHECK:       func.func private @attention({{.*}} attributes {attn.program = @attention_program}
!packed = tensor<1x2x?x192xf16>
!x = tensor<1x2x?x64xf16>
func.func @views(%input: tensor<1x?x2x192xf32>) -> tensor<1x?x2x64xf16> {
  %unused = math.exp %input : tensor<1x?x2x192xf32>
  %x = math.exp %input : tensor<1x?x2x192xf32>
  %c1 = arith.constant 1 : index
  %c2 = arith.constant 2 : index
  %half = arith.truncf %x : tensor<1x?x2x192xf32> to tensor<1x?x2x192xf16>
  %n = tensor.dim %input, %c1 : tensor<1x?x2x192xf32>
  %init = tensor.empty(%n) : !packed
  %packed = linalg.transpose ins(%half : tensor<1x?x2x192xf16>) outs(%init : !packed) permutation = [0, 2, 1, 3]
  %length = tensor.dim %packed, %c2 : !packed
  %q = tensor.extract_slice %packed[0, 0, 0, 0] [1, 2, %length, 64] [1, 1, 1, 1] : !packed to !x
  %k = tensor.extract_slice %packed[0, 0, 0, 64] [1, 2, %length, 64] [1, 1, 1, 1] : !packed to !x
  %out = attn.sdpa query(%q : !x) key(%k : !x) value(%k : !x) recipe<tensor> -> !x
  %rows = tensor.dim %out, %c2 : !x
  %back = tensor.empty(%rows) : tensor<1x?x2x64xf16>
  %y = linalg.transpose ins(%out : !x) outs(%back : tensor<1x?x2x64xf16>) permutation = [0, 2, 1, 3]
  return %y : tensor<1x?x2x64xf16>
}

// -----

// A quantizer outside the loop stays there, and one with other users is copied.
// Attentions that are alike share a program. Names do not clash with the host's.

// CHECK-LABEL: func.func @attention(%arg0: tensor<1x2x?x64xf16>, %arg1: index)
// CHECK:         %[[K:.*]] = attn.quantize
// CHECK:         scf.for
// CHECK-NEXT:      %[[Q:.*]] = attn.quantize
// CHECK-NEXT:      %[[A:.*]] = func.call @[[NAME:attention_[0-9]+]](%{{[^,]+}}, %{{[^,]+}}, %[[K]])
// CHECK-NEXT:      %[[B:.*]] = func.call @[[NAME]](%[[A]]
// CHECK-NEXT:      scf.yield %[[B]], %[[Q]]
// CHECK:       module @attention_program
// CHECK-NEXT:    func.func
// CHECK-NEXT:      attn.quantize
// CHECK-NEXT:      attn.fused
// CHECK-NOT:   module @
// CHECK:       func.func private @[[NAME]]
!x = tensor<1x2x?x64xf16>
!fp8 = tensor<1x2x?x64xf8E4M3FN>
!s = tensor<f32>
func.func @attention(%x: !x, %steps: index) -> (!x, !fp8) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %s = arith.constant dense<0.5> : !s
  %k = attn.quantize %x, %s blocks [*, *, *, *] : !x, !s -> !fp8
  %y:2 = scf.for %i = %c0 to %steps step %c1 iter_args(%h = %x, %last = %k) -> (!x, !fp8) {
    %q = attn.quantize %h, %s blocks [*, *, *, *] : !x, !s -> !fp8
    %a = attn.fused query(%q, %s blocks [*, *, *, *] : !fp8, !s)
        key(%k, %s blocks [*, *, *, *] : !fp8, !s) value(%k, %s blocks [*, *, *, *] : !fp8, !s) -> !x
    %r = attn.quantize %a, %s blocks [*, *, *, *] : !x, !s -> !fp8
    %b = attn.fused query(%r, %s blocks [*, *, *, *] : !fp8, !s)
        key(%k, %s blocks [*, *, *, *] : !fp8, !s) value(%k, %s blocks [*, *, *, *] : !fp8, !s) -> !x
    scf.yield %b, %q : !x, !fp8
  }
  return %y#0, %y#1 : !x, !fp8
}

// -----

// What the kernels cannot do stays with the host: a view that parts the
// channels, a slice with the host's bounds, and one that is not aligned. So does
// a transpose of a result that has other users.

// CHECK-LABEL: func.func @refused_views
// CHECK:         %[[K:.*]] = linalg.transpose
// CHECK:         %[[Q:.*]] = tensor.extract_slice
// CHECK:         %[[V:.*]] = tensor.extract_slice
// CHECK:         %[[OUT:.*]] = call @attention(%[[Q]], %[[K]], %[[V]])
// CHECK:         linalg.transpose ins(%[[OUT]]
!x = tensor<1x2x32x64xf16>
func.func @refused_views(%a: tensor<1x2x64x32xf16>, %b: tensor<1x2x99x64xf16>, %start: index,
                         %c: tensor<1x2x32x80xf16>) -> (!x, tensor<1x32x2x64xf16>) {
  %init = tensor.empty() : !x
  %k = linalg.transpose ins(%a : tensor<1x2x64x32xf16>) outs(%init : !x) permutation = [0, 1, 3, 2]
  %q = tensor.extract_slice %b[0, 0, %start, 0] [1, 2, 32, 64] [1, 1, 1, 1] : tensor<1x2x99x64xf16> to !x
  %v = tensor.extract_slice %c[0, 0, 0, 3] [1, 2, 32, 64] [1, 1, 1, 1] : tensor<1x2x32x80xf16> to !x
  %out = attn.sdpa query(%q : !x) key(%k : !x) value(%v : !x) recipe<tensor> -> !x
  %back = tensor.empty() : tensor<1x32x2x64xf16>
  %y = linalg.transpose ins(%out : !x) outs(%back : tensor<1x32x2x64xf16>) permutation = [0, 2, 1, 3]
  return %out, %y : !x, tensor<1x32x2x64xf16>
}

// -----

// A program goes into the module of its caller, and is the only one lowered.

// CHECK-LABEL: module @library
// CHECK:         call @attention
// CHECK:         {{^    }}module @attention_program
!x = tensor<1x2x32x64xf16>
module @library {
  func.func @layer(%x: !x) -> !x {
    %out = attn.sdpa query(%x : !x) key(%x : !x) value(%x : !x) recipe<tensor> -> !x
    return %out : !x
  }
}
func.func private @other()
