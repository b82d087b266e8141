#map = affine_map<(d0, d1, d2, d3) -> (d0, d1, d2, d3)>
#map1 = affine_map<(d0) -> (d0)>
#map2 = affine_map<(d0, d1) -> (0, d1)>
#map3 = affine_map<(d0, d1) -> (d0, 0)>
#map4 = affine_map<(d0, d1) -> (d0, d1)>
#map5 = affine_map<(d0, d1) -> ()>
#map6 = affine_map<(d0, d1, d2, d3, d4) -> (d0, d1, d3, d4)>
#map7 = affine_map<(d0, d1, d2, d3, d4) -> (d0, d1, d2, d3, d4)>
#map8 = affine_map<(d0, d1, d2, d3) -> (d2, d3)>
#map9 = affine_map<(d0, d1, d2, d3) -> (d0, d1, d2)>
#map10 = affine_map<(d0, d1, d2, d3) -> (d0, d1, d2, 0)>
module {
  func.func @main(%arg0: tensor<2x4x48x64xbf16>, %arg1: tensor<2x2x48x64xbf16>, %arg2: tensor<2x2x48x64xbf16>) -> tensor<2x4x48x64xbf16> {
    %c0_i64 = arith.constant 0 : i64
    %cst = arith.constant 0.000000e+00 : f32
    %cst_0 = arith.constant 0xFF800000 : f32
    %true = arith.constant true
    %cst_1 = arith.constant dense<0.000000e+00> : tensor<2x4x48x48xf32>
    %cst_2 = arith.constant dense<0.000000e+00> : tensor<f32>
    %cst_3 = arith.constant dense<0xFF800000> : tensor<f32>
    %cst_4 = arith.constant dense<true> : tensor<48x48xi1>
    %cst_5 = arith.constant 0xFFF0000000000000 : f64
    %cst_6 = arith.constant 0.35355339059327379 : f64
    %cst_7 = arith.constant 2.000000e-02 : f64
    %cst_8 = arith.constant -4.480000e+02 : f32
    %cst_9 = arith.constant 4.480000e+02 : f32
    %0 = tensor.empty() : tensor<2x4x48x64xf32>
    %1 = linalg.generic {indexing_maps = [#map, #map], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%arg0 : tensor<2x4x48x64xbf16>) outs(%0 : tensor<2x4x48x64xf32>) {
    ^bb0(%in: bf16, %out: f32):
      %71 = arith.extf %in : bf16 to f32
      linalg.yield %71 : f32
    } -> tensor<2x4x48x64xf32>
    %2 = linalg.generic {indexing_maps = [#map, #map], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%1 : tensor<2x4x48x64xf32>) outs(%0 : tensor<2x4x48x64xf32>) {
    ^bb0(%in: f32, %out: f32):
      %71 = arith.truncf %cst_7 : f64 to f32
      %72 = arith.divf %in, %71 : f32
      linalg.yield %72 : f32
    } -> tensor<2x4x48x64xf32>
    %3 = linalg.generic {indexing_maps = [#map, #map], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%2 : tensor<2x4x48x64xf32>) outs(%0 : tensor<2x4x48x64xf32>) {
    ^bb0(%in: f32, %out: f32):
      %71 = arith.cmpf ult, %in, %cst_8 : f32
      %72 = arith.select %71, %cst_8, %in : f32
      %73 = arith.cmpf ugt, %72, %cst_9 : f32
      %74 = arith.select %73, %cst_9, %72 : f32
      linalg.yield %74 : f32
    } -> tensor<2x4x48x64xf32>
    %4 = tensor.empty() : tensor<2x4x48x64xf8E4M3FN>
    %5 = linalg.generic {indexing_maps = [#map, #map], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%3 : tensor<2x4x48x64xf32>) outs(%4 : tensor<2x4x48x64xf8E4M3FN>) {
    ^bb0(%in: f32, %out: f8E4M3FN):
      %71 = arith.truncf %in : f32 to f8E4M3FN
      linalg.yield %71 : f8E4M3FN
    } -> tensor<2x4x48x64xf8E4M3FN>
    %6 = linalg.generic {indexing_maps = [#map, #map], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%5 : tensor<2x4x48x64xf8E4M3FN>) outs(%0 : tensor<2x4x48x64xf32>) {
    ^bb0(%in: f8E4M3FN, %out: f32):
      %71 = arith.extf %in : f8E4M3FN to f32
      linalg.yield %71 : f32
    } -> tensor<2x4x48x64xf32>
    %7 = linalg.generic {indexing_maps = [#map, #map], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%6 : tensor<2x4x48x64xf32>) outs(%0 : tensor<2x4x48x64xf32>) {
    ^bb0(%in: f32, %out: f32):
      %71 = arith.truncf %cst_7 : f64 to f32
      %72 = arith.mulf %in, %71 : f32
      linalg.yield %72 : f32
    } -> tensor<2x4x48x64xf32>
    %8 = tensor.empty() : tensor<2x4x48x64xbf16>
    %9 = linalg.generic {indexing_maps = [#map, #map], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%7 : tensor<2x4x48x64xf32>) outs(%8 : tensor<2x4x48x64xbf16>) {
    ^bb0(%in: f32, %out: bf16):
      %71 = arith.truncf %in : f32 to bf16
      linalg.yield %71 : bf16
    } -> tensor<2x4x48x64xbf16>
    %10 = tensor.empty() : tensor<2x2x48x64xf32>
    %11 = linalg.generic {indexing_maps = [#map, #map], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%arg1 : tensor<2x2x48x64xbf16>) outs(%10 : tensor<2x2x48x64xf32>) {
    ^bb0(%in: bf16, %out: f32):
      %71 = arith.extf %in : bf16 to f32
      linalg.yield %71 : f32
    } -> tensor<2x2x48x64xf32>
    %12 = linalg.generic {indexing_maps = [#map, #map], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%11 : tensor<2x2x48x64xf32>) outs(%10 : tensor<2x2x48x64xf32>) {
    ^bb0(%in: f32, %out: f32):
      %71 = arith.truncf %cst_7 : f64 to f32
      %72 = arith.divf %in, %71 : f32
      linalg.yield %72 : f32
    } -> tensor<2x2x48x64xf32>
    %13 = linalg.generic {indexing_maps = [#map, #map], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%12 : tensor<2x2x48x64xf32>) outs(%10 : tensor<2x2x48x64xf32>) {
    ^bb0(%in: f32, %out: f32):
      %71 = arith.cmpf ult, %in, %cst_8 : f32
      %72 = arith.select %71, %cst_8, %in : f32
      %73 = arith.cmpf ugt, %72, %cst_9 : f32
      %74 = arith.select %73, %cst_9, %72 : f32
      linalg.yield %74 : f32
    } -> tensor<2x2x48x64xf32>
    %14 = tensor.empty() : tensor<2x2x48x64xf8E4M3FN>
    %15 = linalg.generic {indexing_maps = [#map, #map], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%13 : tensor<2x2x48x64xf32>) outs(%14 : tensor<2x2x48x64xf8E4M3FN>) {
    ^bb0(%in: f32, %out: f8E4M3FN):
      %71 = arith.truncf %in : f32 to f8E4M3FN
      linalg.yield %71 : f8E4M3FN
    } -> tensor<2x2x48x64xf8E4M3FN>
    %16 = linalg.generic {indexing_maps = [#map, #map], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%15 : tensor<2x2x48x64xf8E4M3FN>) outs(%10 : tensor<2x2x48x64xf32>) {
    ^bb0(%in: f8E4M3FN, %out: f32):
      %71 = arith.extf %in : f8E4M3FN to f32
      linalg.yield %71 : f32
    } -> tensor<2x2x48x64xf32>
    %17 = linalg.generic {indexing_maps = [#map, #map], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%16 : tensor<2x2x48x64xf32>) outs(%10 : tensor<2x2x48x64xf32>) {
    ^bb0(%in: f32, %out: f32):
      %71 = arith.truncf %cst_7 : f64 to f32
      %72 = arith.mulf %in, %71 : f32
      linalg.yield %72 : f32
    } -> tensor<2x2x48x64xf32>
    %18 = tensor.empty() : tensor<2x2x48x64xbf16>
    %19 = linalg.generic {indexing_maps = [#map, #map], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%17 : tensor<2x2x48x64xf32>) outs(%18 : tensor<2x2x48x64xbf16>) {
    ^bb0(%in: f32, %out: bf16):
      %71 = arith.truncf %in : f32 to bf16
      linalg.yield %71 : bf16
    } -> tensor<2x2x48x64xbf16>
    %20 = linalg.generic {indexing_maps = [#map, #map], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%arg2 : tensor<2x2x48x64xbf16>) outs(%10 : tensor<2x2x48x64xf32>) {
    ^bb0(%in: bf16, %out: f32):
      %71 = arith.extf %in : bf16 to f32
      linalg.yield %71 : f32
    } -> tensor<2x2x48x64xf32>
    %21 = linalg.generic {indexing_maps = [#map, #map], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%20 : tensor<2x2x48x64xf32>) outs(%10 : tensor<2x2x48x64xf32>) {
    ^bb0(%in: f32, %out: f32):
      %71 = arith.truncf %cst_7 : f64 to f32
      %72 = arith.divf %in, %71 : f32
      linalg.yield %72 : f32
    } -> tensor<2x2x48x64xf32>
    %22 = linalg.generic {indexing_maps = [#map, #map], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%21 : tensor<2x2x48x64xf32>) outs(%10 : tensor<2x2x48x64xf32>) {
    ^bb0(%in: f32, %out: f32):
      %71 = arith.cmpf ult, %in, %cst_8 : f32
      %72 = arith.select %71, %cst_8, %in : f32
      %73 = arith.cmpf ugt, %72, %cst_9 : f32
      %74 = arith.select %73, %cst_9, %72 : f32
      linalg.yield %74 : f32
    } -> tensor<2x2x48x64xf32>
    %23 = linalg.generic {indexing_maps = [#map, #map], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%22 : tensor<2x2x48x64xf32>) outs(%14 : tensor<2x2x48x64xf8E4M3FN>) {
    ^bb0(%in: f32, %out: f8E4M3FN):
      %71 = arith.truncf %in : f32 to f8E4M3FN
      linalg.yield %71 : f8E4M3FN
    } -> tensor<2x2x48x64xf8E4M3FN>
    %24 = linalg.generic {indexing_maps = [#map, #map], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%23 : tensor<2x2x48x64xf8E4M3FN>) outs(%10 : tensor<2x2x48x64xf32>) {
    ^bb0(%in: f8E4M3FN, %out: f32):
      %71 = arith.extf %in : f8E4M3FN to f32
      linalg.yield %71 : f32
    } -> tensor<2x2x48x64xf32>
    %25 = linalg.generic {indexing_maps = [#map, #map], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%24 : tensor<2x2x48x64xf32>) outs(%10 : tensor<2x2x48x64xf32>) {
    ^bb0(%in: f32, %out: f32):
      %71 = arith.truncf %cst_7 : f64 to f32
      %72 = arith.mulf %in, %71 : f32
      linalg.yield %72 : f32
    } -> tensor<2x2x48x64xf32>
    %26 = linalg.generic {indexing_maps = [#map, #map], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%25 : tensor<2x2x48x64xf32>) outs(%18 : tensor<2x2x48x64xbf16>) {
    ^bb0(%in: f32, %out: bf16):
      %71 = arith.truncf %in : f32 to bf16
      linalg.yield %71 : bf16
    } -> tensor<2x2x48x64xbf16>
    %27 = linalg.generic {indexing_maps = [#map, #map], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%9 : tensor<2x4x48x64xbf16>) outs(%0 : tensor<2x4x48x64xf32>) {
    ^bb0(%in: bf16, %out: f32):
      %71 = arith.extf %in : bf16 to f32
      linalg.yield %71 : f32
    } -> tensor<2x4x48x64xf32>
    %28 = linalg.generic {indexing_maps = [#map, #map], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%19 : tensor<2x2x48x64xbf16>) outs(%10 : tensor<2x2x48x64xf32>) {
    ^bb0(%in: bf16, %out: f32):
      %71 = arith.extf %in : bf16 to f32
      linalg.yield %71 : f32
    } -> tensor<2x2x48x64xf32>
    %29 = linalg.generic {indexing_maps = [#map, #map], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%26 : tensor<2x2x48x64xbf16>) outs(%10 : tensor<2x2x48x64xf32>) {
    ^bb0(%in: bf16, %out: f32):
      %71 = arith.extf %in : bf16 to f32
      linalg.yield %71 : f32
    } -> tensor<2x2x48x64xf32>
    %30 = linalg.generic {indexing_maps = [#map, #map], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%27 : tensor<2x4x48x64xf32>) outs(%0 : tensor<2x4x48x64xf32>) {
    ^bb0(%in: f32, %out: f32):
      %71 = arith.truncf %cst_6 : f64 to f32
      %72 = arith.mulf %in, %71 : f32
      linalg.yield %72 : f32
    } -> tensor<2x4x48x64xf32>
    %31 = tensor.empty() : tensor<48xi64>
    %32 = linalg.generic {indexing_maps = [#map1], iterator_types = ["parallel"]} outs(%31 : tensor<48xi64>) {
    ^bb0(%out: i64):
      %71 = linalg.index 0 : index
      %72 = arith.index_cast %71 : index to i64
      linalg.yield %72 : i64
    } -> tensor<48xi64>
    %expanded = tensor.expand_shape %32 [[0, 1]] output_shape [1, 48] : tensor<48xi64> into tensor<1x48xi64>
    %expanded_10 = tensor.expand_shape %32 [[0, 1]] output_shape [48, 1] : tensor<48xi64> into tensor<48x1xi64>
    %33 = tensor.empty() : tensor<48x48xi64>
    %34 = linalg.generic {indexing_maps = [#map2, #map3, #map4], iterator_types = ["parallel", "parallel"]} ins(%expanded, %expanded_10 : tensor<1x48xi64>, tensor<48x1xi64>) outs(%33 : tensor<48x48xi64>) {
    ^bb0(%in: i64, %in_18: i64, %out: i64):
      %71 = arith.subi %in, %in_18 : i64
      linalg.yield %71 : i64
    } -> tensor<48x48xi64>
    %35 = tensor.empty() : tensor<48x48xi1>
    %36 = linalg.generic {indexing_maps = [#map4, #map4], iterator_types = ["parallel", "parallel"]} ins(%34 : tensor<48x48xi64>) outs(%35 : tensor<48x48xi1>) {
    ^bb0(%in: i64, %out: i1):
      %71 = arith.cmpi sle, %in, %c0_i64 : i64
      linalg.yield %71 : i1
    } -> tensor<48x48xi1>
    %37 = linalg.generic {indexing_maps = [#map4, #map4, #map4], iterator_types = ["parallel", "parallel"]} ins(%36, %cst_4 : tensor<48x48xi1>, tensor<48x48xi1>) outs(%35 : tensor<48x48xi1>) {
    ^bb0(%in: i1, %in_18: i1, %out: i1):
      %71 = arith.andi %in, %in_18 : i1
      linalg.yield %71 : i1
    } -> tensor<48x48xi1>
    %38 = tensor.empty() : tensor<48x48xf32>
    %39 = linalg.generic {indexing_maps = [#map4, #map5, #map5, #map4], iterator_types = ["parallel", "parallel"]} ins(%37, %cst_2, %cst_3 : tensor<48x48xi1>, tensor<f32>, tensor<f32>) outs(%38 : tensor<48x48xf32>) {
    ^bb0(%in: i1, %in_18: f32, %in_19: f32, %out: f32):
      %71 = arith.select %in, %in_18, %in_19 : f32
      linalg.yield %71 : f32
    } -> tensor<48x48xf32>
    %40 = tensor.empty() : tensor<2x2x2x48x64xf32>
    %41 = linalg.generic {indexing_maps = [#map6, #map7], iterator_types = ["parallel", "parallel", "parallel", "parallel", "parallel"]} ins(%28 : tensor<2x2x48x64xf32>) outs(%40 : tensor<2x2x2x48x64xf32>) {
    ^bb0(%in: f32, %out: f32):
      linalg.yield %in : f32
    } -> tensor<2x2x2x48x64xf32>
    %collapsed = tensor.collapse_shape %41 [[0], [1, 2], [3], [4]] : tensor<2x2x2x48x64xf32> into tensor<2x4x48x64xf32>
    %42 = linalg.generic {indexing_maps = [#map6, #map7], iterator_types = ["parallel", "parallel", "parallel", "parallel", "parallel"]} ins(%29 : tensor<2x2x48x64xf32>) outs(%40 : tensor<2x2x2x48x64xf32>) {
    ^bb0(%in: f32, %out: f32):
      linalg.yield %in : f32
    } -> tensor<2x2x2x48x64xf32>
    %43 = tensor.empty() : tensor<2x4x64x48xf32>
    %transposed = linalg.transpose ins(%collapsed : tensor<2x4x48x64xf32>) outs(%43 : tensor<2x4x64x48xf32>) permutation = [0, 1, 3, 2] 
    %44 = linalg.generic {indexing_maps = [#map, #map], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%transposed : tensor<2x4x64x48xf32>) outs(%43 : tensor<2x4x64x48xf32>) {
    ^bb0(%in: f32, %out: f32):
      %71 = arith.truncf %cst_6 : f64 to f32
      %72 = arith.mulf %in, %71 : f32
      linalg.yield %72 : f32
    } -> tensor<2x4x64x48xf32>
    %collapsed_11 = tensor.collapse_shape %30 [[0, 1], [2], [3]] : tensor<2x4x48x64xf32> into tensor<8x48x64xf32>
    %collapsed_12 = tensor.collapse_shape %44 [[0, 1], [2], [3]] : tensor<2x4x64x48xf32> into tensor<8x64x48xf32>
    %45 = tensor.empty() : tensor<8x48x48xf32>
    %46 = linalg.fill ins(%cst : f32) outs(%45 : tensor<8x48x48xf32>) -> tensor<8x48x48xf32>
    %47 = linalg.batch_matmul ins(%collapsed_11, %collapsed_12 : tensor<8x48x64xf32>, tensor<8x64x48xf32>) outs(%46 : tensor<8x48x48xf32>) -> tensor<8x48x48xf32>
    %expanded_13 = tensor.expand_shape %47 [[0, 1], [2], [3]] output_shape [2, 4, 48, 48] : tensor<8x48x48xf32> into tensor<2x4x48x48xf32>
    %48 = tensor.empty() : tensor<2x4x48x48xf32>
    %49 = linalg.generic {indexing_maps = [#map, #map8, #map], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%expanded_13, %39 : tensor<2x4x48x48xf32>, tensor<48x48xf32>) outs(%48 : tensor<2x4x48x48xf32>) {
    ^bb0(%in: f32, %in_18: f32, %out: f32):
      %71 = arith.addf %in, %in_18 : f32
      linalg.yield %71 : f32
    } -> tensor<2x4x48x48xf32>
    %50 = tensor.empty() : tensor<2x4x48xi64>
    %51 = linalg.fill ins(%c0_i64 : i64) outs(%50 : tensor<2x4x48xi64>) -> tensor<2x4x48xi64>
    %52 = tensor.empty() : tensor<2x4x48xf32>
    %53 = linalg.fill ins(%cst_0 : f32) outs(%52 : tensor<2x4x48xf32>) -> tensor<2x4x48xf32>
    %54:2 = linalg.generic {indexing_maps = [#map, #map9, #map9], iterator_types = ["parallel", "parallel", "parallel", "reduction"]} ins(%49 : tensor<2x4x48x48xf32>) outs(%53, %51 : tensor<2x4x48xf32>, tensor<2x4x48xi64>) {
    ^bb0(%in: f32, %out: f32, %out_18: i64):
      %71 = linalg.index 3 : index
      %72 = arith.index_cast %71 : index to i64
      %73 = arith.maximumf %in, %out : f32
      %74 = arith.cmpf ogt, %in, %out : f32
      %75 = arith.select %74, %72, %out_18 : i64
      linalg.yield %73, %75 : f32, i64
    } -> (tensor<2x4x48xf32>, tensor<2x4x48xi64>)
    %expanded_14 = tensor.expand_shape %54#0 [[0], [1], [2, 3]] output_shape [2, 4, 48, 1] : tensor<2x4x48xf32> into tensor<2x4x48x1xf32>
    %55 = linalg.generic {indexing_maps = [#map, #map10, #map], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%49, %expanded_14 : tensor<2x4x48x48xf32>, tensor<2x4x48x1xf32>) outs(%48 : tensor<2x4x48x48xf32>) {
    ^bb0(%in: f32, %in_18: f32, %out: f32):
      %71 = arith.subf %in, %in_18 : f32
      linalg.yield %71 : f32
    } -> tensor<2x4x48x48xf32>
    %56 = linalg.generic {indexing_maps = [#map, #map], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%55 : tensor<2x4x48x48xf32>) outs(%48 : tensor<2x4x48x48xf32>) {
    ^bb0(%in: f32, %out: f32):
      %71 = math.exp %in : f32
      linalg.yield %71 : f32
    } -> tensor<2x4x48x48xf32>
    %57 = tensor.empty() : tensor<2x4x48x1xf32>
    %58 = linalg.fill ins(%cst : f32) outs(%57 : tensor<2x4x48x1xf32>) -> tensor<2x4x48x1xf32>
    %59 = linalg.generic {indexing_maps = [#map, #map10], iterator_types = ["parallel", "parallel", "parallel", "reduction"]} ins(%56 : tensor<2x4x48x48xf32>) outs(%58 : tensor<2x4x48x1xf32>) {
    ^bb0(%in: f32, %out: f32):
      %71 = arith.addf %in, %out : f32
      linalg.yield %71 : f32
    } -> tensor<2x4x48x1xf32>
    %60 = linalg.generic {indexing_maps = [#map, #map10, #map], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%56, %59 : tensor<2x4x48x48xf32>, tensor<2x4x48x1xf32>) outs(%48 : tensor<2x4x48x48xf32>) {
    ^bb0(%in: f32, %in_18: f32, %out: f32):
      %71 = arith.divf %in, %in_18 : f32
      linalg.yield %71 : f32
    } -> tensor<2x4x48x48xf32>
    %61 = tensor.empty() : tensor<2x4x48x48xi1>
    %62 = linalg.generic {indexing_maps = [#map, #map], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%49 : tensor<2x4x48x48xf32>) outs(%61 : tensor<2x4x48x48xi1>) {
    ^bb0(%in: f32, %out: i1):
      %71 = arith.extf %in : f32 to f64
      %72 = arith.cmpf oeq, %71, %cst_5 : f64
      linalg.yield %72 : i1
    } -> tensor<2x4x48x48xi1>
    %63 = tensor.empty() : tensor<2x4x48x1xi1>
    %64 = linalg.fill ins(%true : i1) outs(%63 : tensor<2x4x48x1xi1>) -> tensor<2x4x48x1xi1>
    %65 = linalg.generic {indexing_maps = [#map, #map10], iterator_types = ["parallel", "parallel", "parallel", "reduction"]} ins(%62 : tensor<2x4x48x48xi1>) outs(%64 : tensor<2x4x48x1xi1>) {
    ^bb0(%in: i1, %out: i1):
      %71 = arith.andi %in, %out : i1
      linalg.yield %71 : i1
    } -> tensor<2x4x48x1xi1>
    %66 = linalg.generic {indexing_maps = [#map10, #map, #map, #map], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%65, %cst_1, %60 : tensor<2x4x48x1xi1>, tensor<2x4x48x48xf32>, tensor<2x4x48x48xf32>) outs(%48 : tensor<2x4x48x48xf32>) {
    ^bb0(%in: i1, %in_18: f32, %in_19: f32, %out: f32):
      %71 = arith.select %in, %in_18, %in_19 : f32
      linalg.yield %71 : f32
    } -> tensor<2x4x48x48xf32>
    %collapsed_15 = tensor.collapse_shape %66 [[0, 1], [2], [3]] : tensor<2x4x48x48xf32> into tensor<8x48x48xf32>
    %collapsed_16 = tensor.collapse_shape %42 [[0, 1, 2], [3], [4]] : tensor<2x2x2x48x64xf32> into tensor<8x48x64xf32>
    %67 = tensor.empty() : tensor<8x48x64xf32>
    %68 = linalg.fill ins(%cst : f32) outs(%67 : tensor<8x48x64xf32>) -> tensor<8x48x64xf32>
    %69 = linalg.batch_matmul ins(%collapsed_15, %collapsed_16 : tensor<8x48x48xf32>, tensor<8x48x64xf32>) outs(%68 : tensor<8x48x64xf32>) -> tensor<8x48x64xf32>
    %expanded_17 = tensor.expand_shape %69 [[0, 1], [2], [3]] output_shape [2, 4, 48, 64] : tensor<8x48x64xf32> into tensor<2x4x48x64xf32>
    %70 = linalg.generic {indexing_maps = [#map, #map], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%expanded_17 : tensor<2x4x48x64xf32>) outs(%8 : tensor<2x4x48x64xbf16>) {
    ^bb0(%in: f32, %out: bf16):
      %71 = arith.truncf %in : f32 to bf16
      linalg.yield %71 : bf16
    } -> tensor<2x4x48x64xbf16>
    return %70 : tensor<2x4x48x64xbf16>
  }
}
