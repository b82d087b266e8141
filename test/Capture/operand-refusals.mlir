// RUN: fp8attn-opt %s -o %t.before
// RUN: fp8attn-opt %s --attn-capture=only-fusible --verify-diagnostics -o %t.after
// RUN: diff %t.before %t.after

!t = tensor<2x32x32xf32>
!t8 = tensor<2x32x32xf8E4M3FN>
!row = tensor<2x32xf32>

func.func @unquantized(%codes: !t8) -> !t {
  %zero = arith.constant dense<0.0> : !t
  %scale = arith.constant dense<0.5> : !t
  %x.wide = arith.extf %codes : !t8 to !t
  %x = arith.mulf %x.wide, %scale : !t
  // expected-note @+1 {{this is in the way}}
  %q = math.sin %x : !t
  %s = linalg.batch_matmul ins(%q, %x : !t, !t) outs(%zero : !t) -> !t
  // expected-remark @+1 {{the query is not quantized to FP8; export the model with FP8 quantizers on Q, K and V, or ask for a recipe}}
  %p = linalg.softmax dimension(2) ins(%s : !t) outs(%zero : !t) -> !t
  %y = linalg.batch_matmul ins(%p, %x : !t, !t) outs(%zero : !t) -> !t
  return %y : !t
}

func.func @integers(%codes: !t8) -> !t {
  %zero = arith.constant dense<0.0> : !t
  %scale = arith.constant dense<0.5> : !t
  %x.wide = arith.extf %codes : !t8 to !t
  %x = arith.mulf %x.wide, %scale : !t
  // expected-note @+1 {{this is in the way}}
  %bytes = arith.fptoui %x : !t to tensor<2x32x32xi8>
  %k = arith.sitofp %bytes : tensor<2x32x32xi8> to !t
  %s = linalg.batch_matmul ins(%x, %k : !t, !t) outs(%zero : !t) -> !t
  // expected-remark @+1 {{the key is quantized to i8, not to FP8}}
  %p = linalg.softmax dimension(2) ins(%s : !t) outs(%zero : !t) -> !t
  %y = linalg.batch_matmul ins(%p, %x : !t, !t) outs(%zero : !t) -> !t
  return %y : !t
}

func.func @changed(%codes: !t8) -> !t {
  %zero = arith.constant dense<0.0> : !t
  %scale = arith.constant dense<0.5> : !t
  %x.wide = arith.extf %codes : !t8 to !t
  %x = arith.mulf %x.wide, %scale : !t
  // expected-note @+1 {{this is in the way}}
  %v = arith.addf %x, %scale : !t
  %s = linalg.batch_matmul ins(%x, %x : !t, !t) outs(%zero : !t) -> !t
  // expected-remark @+1 {{this op changes the value after it has been dequantized; move the quantizer after this op}}
  %p = linalg.softmax dimension(2) ins(%s : !t) outs(%zero : !t) -> !t
  %y = linalg.batch_matmul ins(%p, %v : !t, !t) outs(%zero : !t) -> !t
  return %y : !t
}

func.func @pieces(%codes: !t8) -> !t {
  %zero = arith.constant dense<0.0> : !t
  %scale = arith.constant dense<0.5> : !t
  %x.wide = arith.extf %codes : !t8 to !t
  %x = arith.mulf %x.wide, %scale : !t
  %other = arith.constant dense<0.25> : !t
  %z.wide = arith.extf %codes : !t8 to !t
  %z = arith.mulf %z.wide, %other : !t
  %old = tensor.extract_slice %x[0, 0, 0] [2, 16, 32] [1, 1, 1] : !t to tensor<2x16x32xf32>
  %new = tensor.extract_slice %z[0, 0, 0] [2, 16, 32] [1, 1, 1] : !t to tensor<2x16x32xf32>
  // expected-note @+1 {{this is in the way}}
  %v = tensor.concat dim(1) %old, %new : (tensor<2x16x32xf32>, tensor<2x16x32xf32>) -> !t
  %s = linalg.batch_matmul ins(%x, %x : !t, !t) outs(%zero : !t) -> !t
  // expected-remark @+1 {{the value is joined from pieces that are not all dequantized with one scale}}
  %p = linalg.softmax dimension(2) ins(%s : !t) outs(%zero : !t) -> !t
  %y = linalg.batch_matmul ins(%p, %v : !t, !t) outs(%zero : !t) -> !t
  return %y : !t
}

func.func @scale_per_element(%codes: !t8, %scales: !t) -> !t {
  %zero = arith.constant dense<0.0> : !t
  %scale = arith.constant dense<0.5> : !t
  %x.wide = arith.extf %codes : !t8 to !t
  %x = arith.mulf %x.wide, %scale : !t
  %wide = arith.extf %codes : !t8 to !t
  // expected-note @+1 {{this is in the way}}
  %q = arith.mulf %wide, %scales : !t
  %s = linalg.batch_matmul ins(%q, %x : !t, !t) outs(%zero : !t) -> !t
  // expected-remark @+1 {{vary along the channels, which Q K^T sums over; use}}
  %p = linalg.softmax dimension(2) ins(%s : !t) outs(%zero : !t) -> !t
  %y = linalg.batch_matmul ins(%p, %x : !t, !t) outs(%zero : !t) -> !t
  return %y : !t
}

func.func @shifted_blocks(%codes: !t8, %table: tensor<3xf32>) -> !t {
  %zero = arith.constant dense<0.0> : !t
  %scale = arith.constant dense<0.5> : !t
  %x.wide = arith.extf %codes : !t8 to !t
  %x = arith.mulf %x.wide, %scale : !t
  // expected-note @+1 {{this is in the way}}
  %blocks = math.sin %table : tensor<3xf32>
  %scales = linalg.generic {
      indexing_maps = [affine_map<(h, i, c) -> ((i + 5) floordiv 16)>, affine_map<(h, i, c) -> (h, i, c)>],
      iterator_types = ["parallel", "parallel", "parallel"]} ins(%blocks : tensor<3xf32>) outs(%zero : !t) {
  ^bb0(%block: f32, %out: f32):
    linalg.yield %block : f32
  } -> !t
  %q.wide = arith.extf %codes : !t8 to !t
  %q = arith.mulf %q.wide, %scales : !t
  %s = linalg.batch_matmul ins(%q, %x : !t, !t) outs(%zero : !t) -> !t
  // expected-remark @+1 {{the query's scales do not belong to even blocks of its axes}}
  %p = linalg.softmax dimension(2) ins(%s : !t) outs(%zero : !t) -> !t
  %y = linalg.batch_matmul ins(%p, %x : !t, !t) outs(%zero : !t) -> !t
  return %y : !t
}

func.func @diagonal_key(%codes: !t8) -> !t {
  %zero = arith.constant dense<0.0> : !t
  %scale = arith.constant dense<0.5> : !t
  %x.wide = arith.extf %codes : !t8 to !t
  %x = arith.mulf %x.wide, %scale : !t
  // expected-note @+1 {{this is in the way}}
  %k = math.sin %x : !t
  %s = linalg.generic {indexing_maps = [affine_map<(h, i, j, c) -> (h, i, c)>, affine_map<(h, i, j, c) -> (h, j, (j + c) floordiv 2)>, affine_map<(h, i, j, c) -> (h, i, j)>], iterator_types = ["parallel", "parallel", "parallel", "reduction"]}
      ins(%x, %k : !t, !t) outs(%zero : !t) {
  ^bb0(%x0: f32, %x1: f32, %x2: f32):
    %product = arith.mulf %x0, %x1 : f32
    %sum = arith.addf %product, %x2 : f32
    linalg.yield %sum : f32
  } -> !t
  // expected-remark @+1 {{the key is no strided view of a tensor of the graph}}
  %p = linalg.softmax dimension(2) ins(%s : !t) outs(%zero : !t) -> !t
  %y = linalg.batch_matmul ins(%p, %x : !t, !t) outs(%zero : !t) -> !t
  return %y : !t
}
