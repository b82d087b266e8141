// RUN: fp8attn-opt %s -o %t.before
// RUN: fp8attn-opt %s --attn-capture --verify-diagnostics -o %t.after
// RUN: diff %t.before %t.after
// RUN: not fp8attn-opt %s --attn-capture=require-captured 2>&1 | FileCheck %s
// RUN: not fp8attn-opt %s --attn-capture=recipe=best 2>&1 | FileCheck %s --check-prefix=RECIPE

// CHECK-COUNT-18: error: attention was not captured
// RECIPE: unknown recipe 'best'

#id = affine_map<(h, i, j) -> (h, i, j)>
!t = tensor<2x32x32xf32>
!t8 = tensor<2x32x32xf8E4M3FN>
!row = tensor<2x32xf32>

func.func @no_second_product(%q: !t, %k: !t, %v: !t) -> !t {
  %zero = arith.constant dense<0.0> : !t
  %s = linalg.batch_matmul ins(%q, %k : !t, !t) outs(%zero : !t) -> !t
  // expected-remark @+1 {{no matrix product with V follows the softmax; multiply the probabilities by V}}
  %p = linalg.softmax dimension(2) ins(%s : !t) outs(%zero : !t) -> !t
  // expected-note @+1 {{this is in the way}}
  %y = arith.mulf %p, %v : !t
  return %y : !t
}

func.func @accumulates(%q: !t, %k: !t, %v: !t) -> !t {
  %zero = arith.constant dense<0.0> : !t
  %s = linalg.batch_matmul ins(%q, %k : !t, !t) outs(%zero : !t) -> !t
  // expected-remark @+1 {{the second product is not a plain sum of products that starts from zero}}
  %p = linalg.softmax dimension(2) ins(%s : !t) outs(%zero : !t) -> !t
  // expected-note @+1 {{this is in the way}}
  %y = linalg.batch_matmul ins(%p, %v : !t, !t) outs(%q : !t) -> !t
  return %y : !t
}

func.func @uneven(%q: !t, %k: !t, %v: !t) -> !t {
  %zero = arith.constant dense<0.0> : !t
  %s = linalg.batch_matmul ins(%q, %k : !t, !t) outs(%zero : !t) -> !t
  // expected-remark @+1 {{the second product indexes the probabilities unevenly}}
  %p = linalg.softmax dimension(2) ins(%s : !t) outs(%zero : !t) -> !t
  // expected-note @+1 {{this is in the way}}
  %y = linalg.generic {indexing_maps = [affine_map<(h, i, c, j) -> (h, j, j)>, affine_map<(h, i, c, j) -> (h, j, c)>, affine_map<(h, i, c, j) -> (h, i, c)>], iterator_types = ["parallel", "parallel", "parallel", "reduction"]}
      ins(%p, %v : !t, !t) outs(%zero : !t) {
  ^bb0(%x0: f32, %x1: f32, %x2: f32):
    %product = arith.mulf %x0, %x1 : f32
    %sum = arith.addf %product, %x2 : f32
    linalg.yield %sum : f32
  } -> !t
  return %y : !t
}

func.func @unknown_op(%q: !t, %k: !t, %v: !t) -> !t {
  %zero = arith.constant dense<0.0> : !t
  %s = linalg.batch_matmul ins(%q, %k : !t, !t) outs(%zero : !t) -> !t
  // expected-note @+1 {{this is in the way}}
  %x = math.sin %s : !t
  // expected-remark @+1 {{the softmax's input comes from here, and not from a product of Q and K}}
  %p = linalg.softmax dimension(2) ins(%x : !t) outs(%zero : !t) -> !t
  %y = linalg.batch_matmul ins(%p, %v : !t, !t) outs(%zero : !t) -> !t
  return %y : !t
}

// expected-note @+1 {{this is in the way}}
func.func @dynamic_head_size(%q: tensor<2x32x?xf32>, %k: tensor<2x?x32xf32>, %v: !t) -> !t {
  %zero = arith.constant dense<0.0> : !t
  %s = linalg.batch_matmul ins(%q, %k : tensor<2x32x?xf32>, tensor<2x?x32xf32>) outs(%zero : !t) -> !t
  // expected-remark @+1 {{the key's head size is dynamic}}
  %p = linalg.softmax dimension(2) ins(%s : !t) outs(%zero : !t) -> !t
  %y = linalg.batch_matmul ins(%p, %v : !t, !t) outs(%zero : !t) -> !t
  return %y : !t
}

func.func @returns_probabilities(%q: !t, %k: !t, %v: !t) -> (!t, !t) {
  %zero = arith.constant dense<0.0> : !t
  %s = linalg.batch_matmul ins(%q, %k : !t, !t) outs(%zero : !t) -> !t
  // expected-remark @+2 {{the probabilities are also used outside the attention}}
  // expected-note @+1 {{this is in the way}}
  %p = linalg.softmax dimension(2) ins(%s : !t) outs(%zero : !t) -> !t
  %y = linalg.batch_matmul ins(%p, %v : !t, !t) outs(%zero : !t) -> !t
  return %y, %p : !t, !t
}

func.func @returns_scores(%q: !t, %k: !t, %v: !t) -> (!t, !t) {
  %zero = arith.constant dense<0.0> : !t
  // expected-note @+1 {{this is in the way}}
  %s = linalg.batch_matmul ins(%q, %k : !t, !t) outs(%zero : !t) -> !t
  // expected-remark @+1 {{the scores are also used outside the attention}}
  %p = linalg.softmax dimension(2) ins(%s : !t) outs(%zero : !t) -> !t
  %y = linalg.batch_matmul ins(%p, %v : !t, !t) outs(%zero : !t) -> !t
  return %y, %s : !t, !t
}

func.func @changes_probabilities(%q: !t, %k: !t, %v: !t) -> !t {
  %zero = arith.constant dense<0.0> : !t
  %s = linalg.batch_matmul ins(%q, %k : !t, !t) outs(%zero : !t) -> !t
  // expected-remark @+1 {{this op changes the probabilities between the softmax and their product with V}}
  %p = linalg.softmax dimension(2) ins(%s : !t) outs(%zero : !t) -> !t
  // expected-note @+1 {{this is in the way}}
  %x = math.sqrt %p : !t
  %y = linalg.batch_matmul ins(%x, %v : !t, !t) outs(%zero : !t) -> !t
  return %y : !t
}

func.func @over_queries(%q: !t, %k: !t, %v: !t) -> !t {
  %zero = arith.constant dense<0.0> : !t
  %s = linalg.batch_matmul ins(%q, %k : !t, !t) outs(%zero : !t) -> !t
  // expected-remark @+2 {{the softmax does not normalise over the keys}}
  // expected-note @+1 {{this is in the way}}
  %p = linalg.softmax dimension(1) ins(%s : !t) outs(%zero : !t) -> !t
  %y = linalg.batch_matmul ins(%p, %v : !t, !t) outs(%zero : !t) -> !t
  return %y : !t
}

func.func @not_normalised(%q: !t, %k: !t, %v: !t) -> (!t, !row) {
  %zero = arith.constant dense<0.0> : !t
  %s = linalg.batch_matmul ins(%q, %k : !t, !t) outs(%zero : !t) -> !t
  // expected-remark @+2 {{the exponentials are not divided by their sum}}
  // expected-note @+1 {{this is in the way}}
  %e = math.exp %s : !t
  %none = arith.constant dense<0.0> : !row
  %sum = linalg.reduce { arith.addf } ins(%e : !t) outs(%none : !row) dimensions = [2]
  %y = linalg.batch_matmul ins(%e, %v : !t, !t) outs(%zero : !t) -> !t
  return %y, %sum : !t, !row
}

func.func @other_term(%q: !t, %k: !t, %v: !t, %x: !row) -> !t {
  %zero = arith.constant dense<0.0> : !t
  %s = linalg.batch_matmul ins(%q, %k : !t, !t) outs(%zero : !t) -> !t
  // expected-remark @+1 {{the softmax's denominator has a term that is no sink}}
  %e = math.exp %s : !t
  %none = arith.constant dense<0.0> : !row
  %sum = linalg.reduce { arith.addf } ins(%e : !t) outs(%none : !row) dimensions = [2]
  // expected-note @+1 {{this is in the way}}
  %term = math.sin %x : !row
  %more = arith.addf %sum, %term : !row
  %all = linalg.broadcast ins(%more : !row) outs(%zero : !t) dimensions = [2]
  %p = arith.divf %e, %all : !t
  %y = linalg.batch_matmul ins(%p, %v : !t, !t) outs(%zero : !t) -> !t
  return %y : !t
}

func.func @sink_per_query(%q: !t, %k: !t, %v: !t, %x: !row) -> !t {
  %zero = arith.constant dense<0.0> : !t
  %s = linalg.batch_matmul ins(%q, %k : !t, !t) outs(%zero : !t) -> !t
  // expected-remark @+1 {{the sink logit differs from query to query}}
  %e = math.exp %s : !t
  %none = arith.constant dense<0.0> : !row
  %sum = linalg.reduce { arith.addf } ins(%e : !t) outs(%none : !row) dimensions = [2]
  // expected-note @+1 {{this is in the way}}
  %sink = math.sin %x : !row
  %term = math.exp %sink : !row
  %more = arith.addf %sum, %term : !row
  %all = linalg.broadcast ins(%more : !row) outs(%zero : !t) dimensions = [2]
  %p = arith.divf %e, %all : !t
  %y = linalg.batch_matmul ins(%p, %v : !t, !t) outs(%zero : !t) -> !t
  return %y : !t
}

func.func @dropout(%q: !t, %k: !t, %v: !t) -> !t {
  %zero = arith.constant dense<0.0> : !t
  %s = linalg.batch_matmul ins(%q, %k : !t, !t) outs(%zero : !t) -> !t
  // expected-remark @+1 {{multiplied by a factor that differs from key to key}}
  %p = linalg.softmax dimension(2) ins(%s : !t) outs(%zero : !t) -> !t
  // expected-note @+1 {{this is in the way}}
  %noise = math.sin %q : !t
  %x = arith.mulf %p, %noise : !t
  %y = linalg.batch_matmul ins(%x, %v : !t, !t) outs(%zero : !t) -> !t
  return %y : !t
}

func.func @late_mask(%q: !t, %k: !t, %v: !t) -> !t {
  %zero = arith.constant dense<0.0> : !t
  %s = linalg.batch_matmul ins(%q, %k : !t, !t) outs(%zero : !t) -> !t
  // expected-remark @+1 {{probabilities are zeroed after the softmax that were not masked before it}}
  %p = linalg.softmax dimension(2) ins(%s : !t) outs(%zero : !t) -> !t
  // expected-note @+1 {{this is in the way}}
  %keep = arith.cmpf olt, %q, %k : !t
  %x = arith.select %keep, %p, %zero : tensor<2x32x32xi1>, !t
  %y = linalg.batch_matmul ins(%x, %v : !t, !t) outs(%zero : !t) -> !t
  return %y : !t
}

func.func @rounded_scores(%q: !t, %k: !t, %v: !t) -> !t {
  %zero = arith.constant dense<0.0> : !t
  %s = linalg.batch_matmul ins(%q, %k : !t, !t) outs(%zero : !t) -> !t
  // expected-note @+1 {{this is in the way}}
  %codes = arith.truncf %s : !t to !t8
  %x = arith.extf %codes : !t8 to !t
  // expected-remark @+1 {{the scores are rounded to a narrow type}}
  %p = linalg.softmax dimension(2) ins(%x : !t) outs(%zero : !t) -> !t
  %y = linalg.batch_matmul ins(%p, %v : !t, !t) outs(%zero : !t) -> !t
  return %y : !t
}

func.func @infinite_scale(%q: !t, %k: !t, %v: !t) -> !t {
  %zero = arith.constant dense<0.0> : !t
  %huge = arith.constant dense<0x7F800000> : !t
  // expected-note @+1 {{this is in the way}}
  %s = linalg.batch_matmul ins(%q, %k : !t, !t) outs(%zero : !t) -> !t
  %x = arith.mulf %s, %huge : !t
  // expected-remark @+1 {{the logits do not depend on this product}}
  %p = linalg.softmax dimension(2) ins(%x : !t) outs(%zero : !t) -> !t
  %y = linalg.batch_matmul ins(%p, %v : !t, !t) outs(%zero : !t) -> !t
  return %y : !t
}

func.func @term_inside_a_region(%q: !t, %k: !t, %v: !t) -> !t {
  %zero = arith.constant dense<0.0> : !t
  %s = linalg.batch_matmul ins(%q, %k : !t, !t) outs(%zero : !t) -> !t
  // expected-note @+1 {{this is in the way}}
  %x = linalg.generic {indexing_maps = [#id, #id, #id], iterator_types = ["parallel", "parallel", "parallel"]}
      ins(%s, %q : !t, !t) outs(%zero : !t) {
  ^bb0(%x0: f32, %x1: f32, %x2: f32):
    %term = math.sin %x1 : f32
    %sum = arith.addf %x0, %term : f32
    linalg.yield %sum : f32
  } -> !t
  // expected-remark @+1 {{a term of the logits is no tensor of the graph}}
  %p = linalg.softmax dimension(2) ins(%x : !t) outs(%zero : !t) -> !t
  %y = linalg.batch_matmul ins(%p, %v : !t, !t) outs(%zero : !t) -> !t
  return %y : !t
}

func.func @factor_inside_a_region(%q: !t, %k: !t, %v: !t, %factor: f32) -> !t {
  %zero = arith.constant dense<0.0> : !t
  %s = linalg.batch_matmul ins(%q, %k : !t, !t) outs(%zero : !t) -> !t
  // expected-remark @+1 {{a factor on the probabilities is no tensor of the graph}}
  %p = linalg.softmax dimension(2) ins(%s : !t) outs(%zero : !t) -> !t
  %x = linalg.generic {indexing_maps = [#id, #id], iterator_types = ["parallel", "parallel", "parallel"]}
      ins(%p : !t) outs(%zero : !t) {
  ^bb0(%x0: f32, %x1: f32):
    %scaled = arith.mulf %x0, %factor : f32
    linalg.yield %scaled : f32
  } -> !t
  // expected-note @+1 {{this is in the way}}
  %y = linalg.batch_matmul ins(%x, %v : !t, !t) outs(%zero : !t) -> !t
  return %y : !t
}
