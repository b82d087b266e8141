// RUN: rm -rf %t && split-file %s %t
// DEFINE: %{run} = fp8attn-run --simulate --check 2>&1

// DEFINE: %{step} = %{run} %{examples}/paged_decode.mlir --shape q=2x8x1x128 \
// DEFINE:   --shape k_cache=40x2x16x128 --shape table=2x20
// RUN: %{step} | FileCheck %s --check-prefix=STEP
// RUN: %{step} --target=sm_100a | FileCheck %s --check-prefix=STEP
// STEP:      result result0: 2x8x1x128xbf16, relative L2 error {{[0-3]\.[0-9]+}}%
// STEP-NEXT: result result1: 40x2x16x128xf8E4M3FN, relative L2 error 0.0
// STEP-NEXT: result result2: 40x2x16x128xf8E4M3FN, relative L2 error 0.0

// Spans of many parts, a few, none, and one that leaves the operand. With one
// head the threads share out the parts, and with many they share out the rows.
// RUN: %{run} %t/spans.mlir --tolerance=1e-5 --shape outputs=170x1x1x72 | FileCheck %s --check-prefix=SPANS
// RUN: %{run} %t/spans.mlir --tolerance=1e-5 --shape outputs=170x40x3x72 | FileCheck %s --check-prefix=SPANS
// SPANS: result result0: 4x{{.*}}x72xf32, relative L2 error 0.00

//--- spans.mlir
func.func @f(%outputs: tensor<?x?x?x72xf32>, %lses: tensor<?x?x?xf32>) -> (tensor<4x?x?x72xf32>, tensor<4x?x?xf32>) {
  %spans = arith.constant dense<[[0, 150], [150, 157], [9, 9], [160, 900]]> : tensor<4x2xi32>
  %output, %lse = attn.merge outputs(%outputs : tensor<?x?x?x72xf32>) lses(%lses : tensor<?x?x?xf32>)
      parts(%spans : tensor<4x2xi32>) -> tensor<4x?x?x72xf32> lse(tensor<4x?x?xf32>)
  return %output, %lse : tensor<4x?x?x72xf32>, tensor<4x?x?xf32>
}
