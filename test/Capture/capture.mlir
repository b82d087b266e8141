// RUN: fp8attn-opt %s --attn-capture --cse | FileCheck %s --implicit-check-not=softmax --implicit-check-not=matmul
// RUN: fp8attn-opt %s --attn-capture=recipe=block --attn-insert-quantizers --attn-fuse=require-fused | FileCheck %s --check-prefix=FUSED

// FUSED-COUNT-8: attn.fused

!t = tensor<2x32x32xf32>
!t8 = tensor<2x32x32xf8E4M3FN>
!row = tensor<2x32xf32>
!mask = tensor<2x32x32xi1>

// No quantizer is added, and K is found behind its transpose.
// CHECK-LABEL: @unquantized(
// CHECK-SAME: %[[Q:[a-z0-9]+]]: {{[^,]*}}, %[[K:[a-z0-9]+]]: {{[^,]*}}, %[[V:[a-z0-9]+]]:
// CHECK-NOT: quantize
// CHECK: %[[Q4:.*]] = tensor.expand_shape %[[Q]]
// CHECK: %[[K4:.*]] = tensor.expand_shape %[[K]]
// CHECK: %[[V4:.*]] = tensor.expand_shape %[[V]]
// CHECK: attn.sdpa query(%[[Q4]] : tensor<1x2x32x32xf32>) key(%[[K4]] : {{.*}}) value(%[[V4]] : {{.*}}) scale(1.000000e+00) ->
func.func @unquantized(%q: !t, %k: !t, %v: !t) -> !t {
  %zero = arith.constant dense<0.0> : !t
  %kt = linalg.transpose ins(%k : !t) outs(%zero : !t) permutation = [0, 2, 1]
  %s = linalg.batch_matmul ins(%q, %kt : !t, !t) outs(%zero : !t) -> !t
  %p = linalg.softmax dimension(2) ins(%s : !t) outs(%zero : !t) -> !t
  %y = linalg.batch_matmul ins(%p, %v : !t, !t) outs(%zero : !t) -> !t
  return %y : !t
}

// The factors on Q and on the scores meet in one scale. %x has another user.
// CHECK-LABEL: @quantizers
// CHECK-DAG: %[[DIVISOR:.*]] = arith.constant dense<2.500000e-01> : tensor<f32>
// CHECK-DAG: %[[SCALE:.*]] = arith.constant dense<5.000000e-01> : tensor<f32>
// CHECK-DAG: %[[X:.*]] = arith.mulf
// CHECK: %[[CODES:.*]] = attn.quantize %{{.*}}, %[[DIVISOR]] blocks [*, *, *, *]
// CHECK: attn.dequantize %[[CODES]], %[[SCALE]] blocks [*, *, *, *]
// CHECK: attn.sdpa {{.*}} scale(1.250000e-01)
// CHECK-SAME: probability_scale
// CHECK: return %{{.*}}, %[[X]]
func.func @quantizers(%input: !t) -> (!t, !t) {
  %zero = arith.constant dense<0.0> : !t
  %quarter = arith.constant dense<0.25> : !t
  %half = arith.constant dense<0.5> : !t
  %low = arith.constant dense<-448.0> : !t
  %high = arith.constant dense<448.0> : !t
  %quotient = arith.divf %input, %quarter : !t
  %clamped = math.clampf %quotient to [%low, %high] : !t
  %codes = arith.truncf %clamped : !t to !t8
  %wide = arith.extf %codes : !t8 to !t
  %x = arith.mulf %wide, %half : !t
  %q = arith.mulf %x, %half : !t
  %product = linalg.batch_matmul ins(%q, %x : !t, !t) outs(%zero : !t) -> !t
  %s = arith.mulf %quarter, %product : !t
  %p = linalg.softmax dimension(2) ins(%s : !t) outs(%zero : !t) -> !t
  %p.large = arith.mulf %p, %high : !t
  %p.codes = arith.truncf %p.large : !t to !t8
  %p.wide = arith.extf %p.codes : !t8 to !t
  %p.rounded = arith.divf %p.wide, %high : !t
  %y = linalg.batch_matmul ins(%p.rounded, %x : !t, !t) outs(%zero : !t) -> !t
  return %y, %x : !t, !t
}

// Every row keeps a key, so the finite fill is a mask.
// CHECK-LABEL: @window
// CHECK: attn.sdpa {{.*}} band<causal top_left, left = 7> ->
func.func @window(%q: !t, %k: !t, %v: !t) -> !t {
  %zero = arith.constant dense<0.0> : !t
  %fill = arith.constant dense<-10000.0> : !t
  %width = arith.constant 8 : index
  %keep = tensor.generate {
  ^bb0(%h: index, %i: index, %j: index):
    %distance = arith.subi %i, %j : index
    %past = arith.cmpi sle, %j, %i : index
    %near = arith.cmpi slt, %distance, %width : index
    %both = arith.andi %past, %near : i1
    tensor.yield %both : i1
  } : !mask
  %s = linalg.batch_matmul ins(%q, %k : !t, !t) outs(%zero : !t) -> !t
  %masked = arith.select %keep, %s, %fill : !mask, !t
  %p = linalg.softmax dimension(2) ins(%masked : !t) outs(%zero : !t) -> !t
  %y = linalg.batch_matmul ins(%p, %v : !t, !t) outs(%zero : !t) -> !t
  return %y : !t
}

// A row may lose all its keys, so only minus infinity is a mask.
// CHECK-LABEL: @fills
// CHECK: attn.sdpa {{.*}} mask(%{{.*}} : tensor<1x2x32x32xi1>) score_inputs
// CHECK: %[[FILL:.*]] = arith.constant -1.000000e+04
// CHECK: arith.select %{{.*}}, %{{.*}}, %[[FILL]]
func.func @fills(%q: !t, %k: !t, %v: !t, %first: !mask, %second: !mask) -> !t {
  %zero = arith.constant dense<0.0> : !t
  %finite = arith.constant dense<-10000.0> : !t
  %infinite = arith.constant dense<0xFF800000> : !t
  %s = linalg.batch_matmul ins(%q, %k : !t, !t) outs(%zero : !t) -> !t
  %once = arith.select %first, %s, %finite : !mask, !t
  %twice = arith.select %second, %once, %infinite : !mask, !t
  %p = linalg.softmax dimension(2) ins(%twice : !t) outs(%zero : !t) -> !t
  %y = linalg.batch_matmul ins(%p, %v : !t, !t) outs(%zero : !t) -> !t
  return %y : !t
}

// A soft cap, a term that is multiplied by zero, and a 1 in the denominator.
// CHECK-LABEL: @soft_cap_and_sink
// CHECK: %[[SINKS:.*]] = arith.constant dense<0.000000e+00> : tensor<2xf32>
// CHECK: attn.sdpa {{.*}} sinks(%[[SINKS]] : tensor<2xf32>) score {
// CHECK-NEXT: ^bb0(%[[SCORE:[a-z0-9]+]]: f32
// CHECK-NEXT: %[[CAPPED:.*]] = math.tanh %[[SCORE]]
// CHECK-NEXT: attn.yield %[[CAPPED]]
func.func @soft_cap_and_sink(%q: !t, %k: !t, %v: !t, %ignored: !t) -> !t {
  %zero = arith.constant dense<0.0> : !t
  %one = arith.constant dense<1.0> : !row
  %s = linalg.batch_matmul ins(%q, %k : !t, !t) outs(%zero : !t) -> !t
  %capped = math.tanh %s : !t
  %nothing = arith.mulf %ignored, %zero : !t
  %logit = arith.addf %capped, %nothing : !t
  %e = math.exp %logit : !t
  %sum = linalg.reduce { arith.addf } ins(%e : !t) outs(%one : !row) dimensions = [2]
  %all = linalg.broadcast ins(%sum : !row) outs(%zero : !t) dimensions = [2]
  %p = arith.divf %e, %all : !t
  %y = linalg.batch_matmul ins(%p, %v : !t, !t) outs(%zero : !t) -> !t
  return %y : !t
}

// Repeated keys and values are grouped heads. A 16-bit scale is widened.
// CHECK-LABEL: @grouped_heads
// CHECK: %[[SCALE:.*]] = arith.extf %{{.*}} : tensor<f16> to tensor<f32>
// CHECK: attn.dequantize %{{.*}}, %[[SCALE]]
// CHECK: attn.sdpa query(%{{.*}} : tensor<1x2x32x32xf32>) key(%{{.*}} : tensor<1x1x32x32xf32>) value(%{{.*}} : tensor<1x1x32x32xf32>)
func.func @grouped_heads(%q: !t, %codes: tensor<32x32xf8E4M3FN>, %scale: tensor<f16>) -> !t {
  %zero = arith.constant dense<0.0> : !t
  %x = linalg.generic {
      indexing_maps = [affine_map<(h, i, j) -> (i, j)>, affine_map<(h, i, j) -> ()>, affine_map<(h, i, j) -> (h, i, j)>],
      iterator_types = ["parallel", "parallel", "parallel"]}
      ins(%codes, %scale : tensor<32x32xf8E4M3FN>, tensor<f16>) outs(%zero : !t) {
  ^bb0(%code: f8E4M3FN, %factor: f16, %out: f32):
    %half = arith.extf %code : f8E4M3FN to f16
    %product = arith.mulf %half, %factor : f16
    %wide = arith.extf %product : f16 to f32
    linalg.yield %wide : f32
  } -> !t
  %s = linalg.batch_matmul ins(%q, %x : !t, !t) outs(%zero : !t) -> !t
  %p = linalg.softmax dimension(2) ins(%s : !t) outs(%zero : !t) -> !t
  %y = linalg.batch_matmul ins(%p, %x : !t, !t) outs(%zero : !t) -> !t
  return %y : !t
}

// Scales that are powers of two, in blocks of 32 along the sum, are those of MX.
// CHECK-LABEL: @powers_of_two
// CHECK: arith.truncf %{{.*}} upward : f32 to f8E8M0FNU
// CHECK: attn.dequantize {{.*}} blocks [1, 1, 1, 32] : {{.*}}xf8E8M0FNU>
func.func @powers_of_two(%codes: tensor<2x32x2x32xf8E4M3FN>, %logarithms: tensor<2x32x2xf32>, %k: tensor<2x64x32xf32>, %v: !t) -> !t {
  %zero = arith.constant dense<0.0> : !t
  %exponents = math.ceil %logarithms : tensor<2x32x2xf32>
  %scales = math.exp2 %exponents : tensor<2x32x2xf32>
  %wide = arith.extf %codes : tensor<2x32x2x32xf8E4M3FN> to tensor<2x32x2x32xf32>
  %spread = linalg.broadcast ins(%scales : tensor<2x32x2xf32>) outs(%wide : tensor<2x32x2x32xf32>) dimensions = [3]
  %blocks = arith.mulf %wide, %spread : tensor<2x32x2x32xf32>
  %q = tensor.collapse_shape %blocks [[0], [1], [2, 3]] : tensor<2x32x2x32xf32> into tensor<2x32x64xf32>
  %s = linalg.batch_matmul ins(%q, %k : tensor<2x32x64xf32>, tensor<2x64x32xf32>) outs(%zero : !t) -> !t
  %p = linalg.softmax dimension(2) ins(%s : !t) outs(%zero : !t) -> !t
  %y = linalg.batch_matmul ins(%p, %v : !t, !t) outs(%zero : !t) -> !t
  return %y : !t
}

// An assertion about the probabilities does not keep them alive.
// CHECK-LABEL: @assertion
// CHECK-NOT: cf.assert
// CHECK: attn.sdpa
func.func @assertion(%q: !t, %k: !t, %v: !t) -> !t {
  %zero = arith.constant dense<0.0> : !t
  %s = linalg.batch_matmul ins(%q, %k : !t, !t) outs(%zero : !t) -> !t
  %p = linalg.softmax dimension(2) ins(%s : !t) outs(%zero : !t) -> !t
  %checked = linalg.generic {
      indexing_maps = [affine_map<(h, i, j) -> (h, i, j)>, affine_map<(h, i, j) -> (h, i, j)>],
      iterator_types = ["parallel", "parallel", "parallel"]} ins(%p : !t) outs(%zero : !t) {
  ^bb0(%x: f32, %out: f32):
    %is_number = arith.cmpf ord, %x, %x : f32
    cf.assert %is_number, "NaN"
    linalg.yield %x : f32
  } -> !t
  %y = linalg.batch_matmul ins(%checked, %v : !t, !t) outs(%zero : !t) -> !t
  return %y : !t
}
