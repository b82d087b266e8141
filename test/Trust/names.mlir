// Names stay text: they survive the IR and the artifact, and never reach the PTX.

// RUN: fp8attn-compile %s --emit=ptx | not grep -F injected
// RUN: fp8attn-compile %s --emit=nvvm | fp8attn-compile - -o %t
// RUN: fp8attn-run %t --simulate | FileCheck %s
// CHECK:      argument injected {0} %n "é" $(false) //
// CHECK-NEXT: .entry injected: 1x1x8x64xf16

// RUN: fp8attn-opt %s --attn-embed | fp8attn-opt | FileCheck %s --check-prefix=HOST
// HOST: func.func @"injected\22) {\0A"(

!x = tensor<1x1x8x64xf16>

func.func @"injected\22) {\0A"(%x: !x loc("injected {0} %n \22é\22 $(false) //\0A.entry injected")) -> !x {
  %y = attn.sdpa query(%x : !x) key(%x : !x) value(%x : !x) recipe<block> -> !x loc("injected\0A")
  return %y : !x
}
