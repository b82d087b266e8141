// RUN: fp8attn-opt %s --attn-decompose | %{run-on-cpu} | FileCheck %s
// RUN: fp8attn-opt %s --attn-evaluate | %{run-on-cpu} | FileCheck %s

func.func private @printMemrefF32(tensor<*xf32>)

// Twelve channels make groups of four. The second token is not in use.
// CHECK: [5, -1, -2, 0, 4, 4, 4, 4, 1, -1, -1, 1]
// CHECK-SAME: [0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0]
func.func @rotate() -> tensor<1x1x2x12xf32> {
  %x = arith.constant dense<[[[[1.0, 2.0, 3.0, 4.0, 8.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 2.0],
      [1.0, 1.0, 1.0, 1.0, 1.0, 1.0, 1.0, 1.0, 1.0, 1.0, 1.0, 0x7E00]]]]> : tensor<1x1x2x12xf16>
  %lengths = arith.constant dense<1> : tensor<1xi32>
  %rotated = attn.rotate %x lengths(%lengths : tensor<1xi32>)
      : tensor<1x1x2x12xf16> -> tensor<1x1x2x12xbf16>
  %wide = arith.extf %rotated : tensor<1x1x2x12xbf16> to tensor<1x1x2x12xf32>
  return %wide : tensor<1x1x2x12xf32>
}

func.func @main() {
  %wide = call @rotate() : () -> tensor<1x1x2x12xf32>
  %any = tensor.cast %wide : tensor<1x1x2x12xf32> to tensor<*xf32>
  call @printMemrefF32(%any) : (tensor<*xf32>) -> ()
  return
}
