#map = affine_map<(d0, d1, d2, d3) -> (d0, d1, d2, d3)>
#map1 = affine_map<(d0, d1) -> ()>
#map2 = affine_map<(d0, d1) -> (d0, d1)>
#map3 = affine_map<(d0) -> (d0)>
#map4 = affine_map<(d0, d1) -> (0, d1)>
#map5 = affine_map<(d0, d1) -> (d0, 0)>
#map6 = affine_map<(d0, d1, d2, d3) -> (d2, d3)>
#map7 = affine_map<(d0, d1, d2, d3) -> ()>
#map8 = affine_map<(d0, d1, d2, d3) -> (d0, d1, d2)>
#map9 = affine_map<(d0, d1, d2, d3) -> (d0, d1, d2, 0)>
module {
  func.func @main(%arg0: tensor<?x4x?x64xf32>, %arg1: tensor<?x4x?x64xf32>, %arg2: tensor<?x4x?x64xf32>) -> tensor<?x4x?x64xf32> {
    %true = arith.constant true
    %c1_i64 = arith.constant 1 : i64
    %c0_i64 = arith.constant 0 : i64
    %c4_i64 = arith.constant 4 : i64
    %c1 = arith.constant 1 : index
    %c0 = arith.constant 0 : index
    %c2 = arith.constant 2 : index
    %c64_i64 = arith.constant 64 : i64
    %cst = arith.constant 0.000000e+00 : f32
    %cst_0 = arith.constant 0xFF800000 : f32
    %cst_1 = arith.constant dense<0xFF800000> : tensor<f32>
    %cst_2 = arith.constant dense<true> : tensor<i1>
    %cst_3 = arith.constant 1.000000e-02 : f64
    %cst_4 = arith.constant 0.002232142857142857 : f64
    %cst_5 = arith.constant 3.000000e-02 : f64
    %cst_6 = arith.constant 2.000000e-02 : f64
    %cst_7 = arith.constant -4.480000e+02 : f32
    %cst_8 = arith.constant 4.480000e+02 : f32
    %c256_i64 = arith.constant 256 : i64
    %cst_9 = arith.constant 8.000000e+00 : f32
    %dim = tensor.dim %arg0, %c0 : tensor<?x4x?x64xf32>
    %0 = arith.index_cast %dim : index to i64
    %dim_10 = tensor.dim %arg0, %c2 : tensor<?x4x?x64xf32>
    %1 = arith.index_cast %dim_10 : index to i64
    %2 = tensor.empty(%dim, %dim_10) : tensor<?x4x?x64xf32>
    %3 = linalg.generic {indexing_maps = [#map, #map], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%arg0 : tensor<?x4x?x64xf32>) outs(%2 : tensor<?x4x?x64xf32>) {
    ^bb0(%in: f32, %out: f32):
      %139 = arith.truncf %cst_6 : f64 to f32
      %140 = arith.divf %in, %139 : f32
      linalg.yield %140 : f32
    } -> tensor<?x4x?x64xf32>
    %4 = linalg.generic {indexing_maps = [#map, #map], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%3 : tensor<?x4x?x64xf32>) outs(%2 : tensor<?x4x?x64xf32>) {
    ^bb0(%in: f32, %out: f32):
      %139 = arith.cmpf ult, %in, %cst_7 : f32
      %140 = arith.select %139, %cst_7, %in : f32
      %141 = arith.cmpf ugt, %140, %cst_8 : f32
      %142 = arith.select %141, %cst_8, %140 : f32
      linalg.yield %142 : f32
    } -> tensor<?x4x?x64xf32>
    %5 = tensor.empty(%dim, %dim_10) : tensor<?x4x?x64xf8E4M3FN>
    %6 = linalg.generic {indexing_maps = [#map, #map], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%4 : tensor<?x4x?x64xf32>) outs(%5 : tensor<?x4x?x64xf8E4M3FN>) {
    ^bb0(%in: f32, %out: f8E4M3FN):
      %139 = arith.truncf %in : f32 to f8E4M3FN
      linalg.yield %139 : f8E4M3FN
    } -> tensor<?x4x?x64xf8E4M3FN>
    %7 = linalg.generic {indexing_maps = [#map, #map], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%6 : tensor<?x4x?x64xf8E4M3FN>) outs(%2 : tensor<?x4x?x64xf32>) {
    ^bb0(%in: f8E4M3FN, %out: f32):
      %139 = arith.extf %in : f8E4M3FN to f32
      linalg.yield %139 : f32
    } -> tensor<?x4x?x64xf32>
    %8 = linalg.generic {indexing_maps = [#map, #map], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%7 : tensor<?x4x?x64xf32>) outs(%2 : tensor<?x4x?x64xf32>) {
    ^bb0(%in: f32, %out: f32):
      %139 = arith.truncf %cst_6 : f64 to f32
      %140 = arith.mulf %in, %139 : f32
      linalg.yield %140 : f32
    } -> tensor<?x4x?x64xf32>
    %dim_11 = tensor.dim %arg1, %c0 : tensor<?x4x?x64xf32>
    %dim_12 = tensor.dim %arg1, %c2 : tensor<?x4x?x64xf32>
    %9 = tensor.empty(%dim_11, %dim_12) : tensor<?x4x?x64xf32>
    %10 = linalg.generic {indexing_maps = [#map, #map], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%arg1 : tensor<?x4x?x64xf32>) outs(%9 : tensor<?x4x?x64xf32>) {
    ^bb0(%in: f32, %out: f32):
      %139 = arith.truncf %cst_5 : f64 to f32
      %140 = arith.divf %in, %139 : f32
      linalg.yield %140 : f32
    } -> tensor<?x4x?x64xf32>
    %11 = linalg.generic {indexing_maps = [#map, #map], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%10 : tensor<?x4x?x64xf32>) outs(%9 : tensor<?x4x?x64xf32>) {
    ^bb0(%in: f32, %out: f32):
      %139 = arith.cmpf ult, %in, %cst_7 : f32
      %140 = arith.select %139, %cst_7, %in : f32
      %141 = arith.cmpf ugt, %140, %cst_8 : f32
      %142 = arith.select %141, %cst_8, %140 : f32
      linalg.yield %142 : f32
    } -> tensor<?x4x?x64xf32>
    %12 = tensor.empty(%dim_11, %dim_12) : tensor<?x4x?x64xf8E4M3FN>
    %13 = linalg.generic {indexing_maps = [#map, #map], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%11 : tensor<?x4x?x64xf32>) outs(%12 : tensor<?x4x?x64xf8E4M3FN>) {
    ^bb0(%in: f32, %out: f8E4M3FN):
      %139 = arith.truncf %in : f32 to f8E4M3FN
      linalg.yield %139 : f8E4M3FN
    } -> tensor<?x4x?x64xf8E4M3FN>
    %14 = linalg.generic {indexing_maps = [#map, #map], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%13 : tensor<?x4x?x64xf8E4M3FN>) outs(%9 : tensor<?x4x?x64xf32>) {
    ^bb0(%in: f8E4M3FN, %out: f32):
      %139 = arith.extf %in : f8E4M3FN to f32
      linalg.yield %139 : f32
    } -> tensor<?x4x?x64xf32>
    %15 = linalg.generic {indexing_maps = [#map, #map], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%14 : tensor<?x4x?x64xf32>) outs(%9 : tensor<?x4x?x64xf32>) {
    ^bb0(%in: f32, %out: f32):
      %139 = arith.truncf %cst_5 : f64 to f32
      %140 = arith.mulf %in, %139 : f32
      linalg.yield %140 : f32
    } -> tensor<?x4x?x64xf32>
    %16 = tensor.empty(%dim_11, %dim_12) : tensor<?x4x64x?xf32>
    %transposed = linalg.transpose ins(%15 : tensor<?x4x?x64xf32>) outs(%16 : tensor<?x4x64x?xf32>) permutation = [0, 1, 3, 2] 
    %17 = arith.muli %0, %c4_i64 : i64
    %18 = arith.cmpi sge, %0, %c0_i64 : i64
    cf.assert %18, "unimplemented: dynamic negative broadcast sizes"
    %19 = arith.cmpi sge, %1, %c0_i64 : i64
    cf.assert %19, "unimplemented: dynamic negative broadcast sizes"
    %20 = tensor.empty(%dim, %dim_10) : tensor<?x4x?x64xf32>
    %21 = linalg.generic {indexing_maps = [#map], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} outs(%20 : tensor<?x4x?x64xf32>) {
    ^bb0(%out: f32):
      %139 = linalg.index 0 : index
      %140 = linalg.index 1 : index
      %141 = linalg.index 2 : index
      %142 = linalg.index 3 : index
      %143 = arith.cmpi eq, %dim, %c1 : index
      %144 = arith.select %143, %c0, %139 : index
      %145 = arith.cmpi eq, %dim_10, %c1 : index
      %146 = arith.select %145, %c0, %141 : index
      %extracted = tensor.extract %8[%144, %140, %146, %142] : tensor<?x4x?x64xf32>
      linalg.yield %extracted : f32
    } -> tensor<?x4x?x64xf32>
    %22 = arith.cmpi slt, %17, %c0_i64 : i64
    %23 = arith.select %22, %c1_i64, %17 : i64
    %24 = arith.extui %22 : i1 to i64
    %25 = arith.muli %23, %1 : i64
    %26 = arith.addi %24, %c1_i64 : i64
    %27 = arith.cmpi slt, %1, %c0_i64 : i64
    %28 = arith.select %27, %23, %25 : i64
    %29 = arith.select %27, %26, %24 : i64
    %30 = arith.muli %28, %c64_i64 : i64
    %31 = arith.cmpi sle, %29, %c1_i64 : i64
    cf.assert %31, "must have at most one inferred (negative) dimension"
    %32 = arith.muli %17, %1 : i64
    %33 = arith.muli %32, %c64_i64 : i64
    %34 = arith.divsi %33, %30 : i64
    %35 = arith.select %22, %34, %17 : i64
    %36 = arith.select %27, %34, %1 : i64
    %from_elements = tensor.from_elements %35, %36, %c64_i64 : tensor<3xi64>
    %reshape = tensor.reshape %21(%from_elements) : (tensor<?x4x?x64xf32>, tensor<3xi64>) -> tensor<?x?x64xf32>
    cf.assert %18, "unimplemented: dynamic negative broadcast sizes"
    cf.assert %19, "unimplemented: dynamic negative broadcast sizes"
    %37 = tensor.empty(%dim, %dim_10) : tensor<?x4x64x?xf32>
    %38 = linalg.generic {indexing_maps = [#map], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} outs(%37 : tensor<?x4x64x?xf32>) {
    ^bb0(%out: f32):
      %139 = linalg.index 0 : index
      %140 = linalg.index 1 : index
      %141 = linalg.index 2 : index
      %142 = linalg.index 3 : index
      %143 = arith.cmpi eq, %dim_11, %c1 : index
      %144 = arith.select %143, %c0, %139 : index
      %145 = arith.cmpi eq, %dim_12, %c1 : index
      %146 = arith.select %145, %c0, %142 : index
      %extracted = tensor.extract %transposed[%144, %140, %141, %146] : tensor<?x4x64x?xf32>
      linalg.yield %extracted : f32
    } -> tensor<?x4x64x?xf32>
    %39 = arith.muli %23, %c64_i64 : i64
    %40 = arith.muli %39, %1 : i64
    %41 = arith.select %27, %39, %40 : i64
    cf.assert %31, "must have at most one inferred (negative) dimension"
    %42 = arith.muli %0, %c256_i64 : i64
    %43 = arith.muli %42, %1 : i64
    %44 = arith.divsi %43, %41 : i64
    %45 = arith.select %22, %44, %17 : i64
    %46 = arith.select %27, %44, %1 : i64
    %from_elements_13 = tensor.from_elements %45, %c64_i64, %46 : tensor<3xi64>
    %reshape_14 = tensor.reshape %38(%from_elements_13) : (tensor<?x4x64x?xf32>, tensor<3xi64>) -> tensor<?x64x?xf32>
    %47 = arith.index_cast %35 : i64 to index
    %48 = arith.index_cast %36 : i64 to index
    %49 = arith.index_cast %46 : i64 to index
    %50 = arith.cmpi eq, %35, %45 : i64
    cf.assert %50, "mismatching contracting dimension"
    %51 = tensor.empty(%47, %48, %49) : tensor<?x?x?xf32>
    %52 = linalg.fill ins(%cst : f32) outs(%51 : tensor<?x?x?xf32>) -> tensor<?x?x?xf32>
    %53 = linalg.batch_matmul ins(%reshape, %reshape_14 : tensor<?x?x64xf32>, tensor<?x64x?xf32>) outs(%52 : tensor<?x?x?xf32>) -> tensor<?x?x?xf32>
    %54 = arith.cmpi slt, %0, %c0_i64 : i64
    %55 = arith.select %54, %c1_i64, %0 : i64
    %56 = arith.extui %54 : i1 to i64
    %57 = arith.muli %55, %c4_i64 : i64
    %58 = arith.muli %57, %1 : i64
    %59 = arith.addi %56, %c1_i64 : i64
    %60 = arith.select %27, %57, %58 : i64
    %61 = arith.select %27, %59, %56 : i64
    %62 = arith.muli %60, %1 : i64
    %63 = arith.addi %61, %c1_i64 : i64
    %64 = arith.select %27, %57, %62 : i64
    %65 = arith.select %27, %63, %56 : i64
    %66 = arith.cmpi sle, %65, %c1_i64 : i64
    cf.assert %66, "must have at most one inferred (negative) dimension"
    %67 = arith.muli %35, %36 : i64
    %68 = arith.muli %67, %46 : i64
    %69 = arith.divsi %68, %64 : i64
    %70 = arith.select %54, %69, %0 : i64
    %71 = arith.select %27, %69, %1 : i64
    %from_elements_15 = tensor.from_elements %70, %c4_i64, %71, %71 : tensor<4xi64>
    %reshape_16 = tensor.reshape %53(%from_elements_15) : (tensor<?x?x?xf32>, tensor<4xi64>) -> tensor<?x4x?x?xf32>
    %72 = arith.index_cast %70 : i64 to index
    %73 = arith.index_cast %71 : i64 to index
    %74 = tensor.empty(%72, %73, %73) : tensor<?x4x?x?xf32>
    %75 = linalg.generic {indexing_maps = [#map, #map], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%reshape_16 : tensor<?x4x?x?xf32>) outs(%74 : tensor<?x4x?x?xf32>) {
    ^bb0(%in: f32, %out: f32):
      %139 = arith.divf %in, %cst_9 : f32
      linalg.yield %139 : f32
    } -> tensor<?x4x?x?xf32>
    %76 = arith.cmpi sge, %1, %c0_i64 : i64
    cf.assert %76, "negative values not allowed in new dimensions"
    cf.assert %76, "negative values not allowed in new dimensions"
    %77 = tensor.empty(%dim_10, %dim_10) : tensor<?x?xi1>
    %78 = linalg.generic {indexing_maps = [#map1, #map2], iterator_types = ["parallel", "parallel"]} ins(%cst_2 : tensor<i1>) outs(%77 : tensor<?x?xi1>) {
    ^bb0(%in: i1, %out: i1):
      linalg.yield %in : i1
    } -> tensor<?x?xi1>
    %79 = tensor.empty(%dim_10) : tensor<?xi64>
    %80 = linalg.generic {indexing_maps = [#map3], iterator_types = ["parallel"]} outs(%79 : tensor<?xi64>) {
    ^bb0(%out: i64):
      %139 = linalg.index 0 : index
      %140 = arith.index_cast %139 : index to i64
      linalg.yield %140 : i64
    } -> tensor<?xi64>
    %expanded = tensor.expand_shape %80 [[0, 1]] output_shape [1, %dim_10] : tensor<?xi64> into tensor<1x?xi64>
    %expanded_17 = tensor.expand_shape %80 [[0, 1]] output_shape [%dim_10, 1] : tensor<?xi64> into tensor<?x1xi64>
    %81 = tensor.empty(%dim_10, %dim_10) : tensor<?x?xi64>
    %82 = linalg.generic {indexing_maps = [#map4, #map5, #map2], iterator_types = ["parallel", "parallel"]} ins(%expanded, %expanded_17 : tensor<1x?xi64>, tensor<?x1xi64>) outs(%81 : tensor<?x?xi64>) {
    ^bb0(%in: i64, %in_26: i64, %out: i64):
      %139 = arith.subi %in, %in_26 : i64
      linalg.yield %139 : i64
    } -> tensor<?x?xi64>
    %83 = tensor.empty(%dim_10, %dim_10) : tensor<?x?xi1>
    %84 = linalg.generic {indexing_maps = [#map2, #map2], iterator_types = ["parallel", "parallel"]} ins(%82 : tensor<?x?xi64>) outs(%83 : tensor<?x?xi1>) {
    ^bb0(%in: i64, %out: i1):
      %139 = arith.cmpi sge, %in, %c1_i64 : i64
      linalg.yield %139 : i1
    } -> tensor<?x?xi1>
    cf.assert %true, "mismatched size for broadcast"
    cf.assert %true, "mismatched size for broadcast"
    %85 = linalg.generic {indexing_maps = [#map2, #map2, #map2], iterator_types = ["parallel", "parallel"]} ins(%84, %78 : tensor<?x?xi1>, tensor<?x?xi1>) outs(%83 : tensor<?x?xi1>) {
    ^bb0(%in: i1, %in_26: i1, %out: i1):
      %139 = arith.andi %in, %in_26 : i1
      linalg.yield %139 : i1
    } -> tensor<?x?xi1>
    %86 = arith.cmpi eq, %dim_10, %73 : index
    cf.assert %86, "mismatched size for broadcast"
    cf.assert %86, "mismatched size for broadcast"
    %87 = tensor.empty(%72, %dim_10, %dim_10) : tensor<?x4x?x?xf32>
    %88 = linalg.generic {indexing_maps = [#map6, #map7, #map, #map], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%85, %cst_1, %75 : tensor<?x?xi1>, tensor<f32>, tensor<?x4x?x?xf32>) outs(%87 : tensor<?x4x?x?xf32>) {
    ^bb0(%in: i1, %in_26: f32, %in_27: f32, %out: f32):
      %139 = arith.select %in, %in_26, %in_27 : f32
      linalg.yield %139 : f32
    } -> tensor<?x4x?x?xf32>
    %89 = tensor.empty(%72, %dim_10) : tensor<?x4x?xi64>
    %90 = linalg.fill ins(%c0_i64 : i64) outs(%89 : tensor<?x4x?xi64>) -> tensor<?x4x?xi64>
    %91 = tensor.empty(%72, %dim_10) : tensor<?x4x?xf32>
    %92 = linalg.fill ins(%cst_0 : f32) outs(%91 : tensor<?x4x?xf32>) -> tensor<?x4x?xf32>
    %93:2 = linalg.generic {indexing_maps = [#map, #map8, #map8], iterator_types = ["parallel", "parallel", "parallel", "reduction"]} ins(%88 : tensor<?x4x?x?xf32>) outs(%92, %90 : tensor<?x4x?xf32>, tensor<?x4x?xi64>) {
    ^bb0(%in: f32, %out: f32, %out_26: i64):
      %139 = linalg.index 3 : index
      %140 = arith.index_cast %139 : index to i64
      %141 = arith.maximumf %in, %out : f32
      %142 = arith.cmpf ogt, %in, %out : f32
      %143 = arith.select %142, %140, %out_26 : i64
      linalg.yield %141, %143 : f32, i64
    } -> (tensor<?x4x?xf32>, tensor<?x4x?xi64>)
    %expanded_18 = tensor.expand_shape %93#0 [[0], [1], [2, 3]] output_shape [%72, 4, %dim_10, 1] : tensor<?x4x?xf32> into tensor<?x4x?x1xf32>
    %94 = linalg.generic {indexing_maps = [#map, #map9, #map], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%88, %expanded_18 : tensor<?x4x?x?xf32>, tensor<?x4x?x1xf32>) outs(%87 : tensor<?x4x?x?xf32>) {
    ^bb0(%in: f32, %in_26: f32, %out: f32):
      %139 = arith.subf %in, %in_26 : f32
      linalg.yield %139 : f32
    } -> tensor<?x4x?x?xf32>
    %95 = linalg.generic {indexing_maps = [#map, #map], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%94 : tensor<?x4x?x?xf32>) outs(%87 : tensor<?x4x?x?xf32>) {
    ^bb0(%in: f32, %out: f32):
      %139 = math.exp %in : f32
      linalg.yield %139 : f32
    } -> tensor<?x4x?x?xf32>
    %96 = tensor.empty(%72, %dim_10) : tensor<?x4x?x1xf32>
    %97 = linalg.fill ins(%cst : f32) outs(%96 : tensor<?x4x?x1xf32>) -> tensor<?x4x?x1xf32>
    %98 = linalg.generic {indexing_maps = [#map, #map9], iterator_types = ["parallel", "parallel", "parallel", "reduction"]} ins(%95 : tensor<?x4x?x?xf32>) outs(%97 : tensor<?x4x?x1xf32>) {
    ^bb0(%in: f32, %out: f32):
      %139 = arith.addf %in, %out : f32
      linalg.yield %139 : f32
    } -> tensor<?x4x?x1xf32>
    %99 = linalg.generic {indexing_maps = [#map, #map9, #map], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%95, %98 : tensor<?x4x?x?xf32>, tensor<?x4x?x1xf32>) outs(%87 : tensor<?x4x?x?xf32>) {
    ^bb0(%in: f32, %in_26: f32, %out: f32):
      %139 = arith.divf %in, %in_26 : f32
      linalg.yield %139 : f32
    } -> tensor<?x4x?x?xf32>
    %100 = linalg.generic {indexing_maps = [#map, #map], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%99 : tensor<?x4x?x?xf32>) outs(%87 : tensor<?x4x?x?xf32>) {
    ^bb0(%in: f32, %out: f32):
      %139 = arith.truncf %cst_4 : f64 to f32
      %140 = arith.divf %in, %139 : f32
      linalg.yield %140 : f32
    } -> tensor<?x4x?x?xf32>
    %101 = linalg.generic {indexing_maps = [#map, #map], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%100 : tensor<?x4x?x?xf32>) outs(%87 : tensor<?x4x?x?xf32>) {
    ^bb0(%in: f32, %out: f32):
      %139 = arith.cmpf ult, %in, %cst_7 : f32
      %140 = arith.select %139, %cst_7, %in : f32
      %141 = arith.cmpf ugt, %140, %cst_8 : f32
      %142 = arith.select %141, %cst_8, %140 : f32
      linalg.yield %142 : f32
    } -> tensor<?x4x?x?xf32>
    %102 = tensor.empty(%72, %dim_10, %dim_10) : tensor<?x4x?x?xf8E4M3FN>
    %103 = linalg.generic {indexing_maps = [#map, #map], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%101 : tensor<?x4x?x?xf32>) outs(%102 : tensor<?x4x?x?xf8E4M3FN>) {
    ^bb0(%in: f32, %out: f8E4M3FN):
      %139 = arith.truncf %in : f32 to f8E4M3FN
      linalg.yield %139 : f8E4M3FN
    } -> tensor<?x4x?x?xf8E4M3FN>
    %104 = linalg.generic {indexing_maps = [#map, #map], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%103 : tensor<?x4x?x?xf8E4M3FN>) outs(%87 : tensor<?x4x?x?xf32>) {
    ^bb0(%in: f8E4M3FN, %out: f32):
      %139 = arith.extf %in : f8E4M3FN to f32
      linalg.yield %139 : f32
    } -> tensor<?x4x?x?xf32>
    %105 = linalg.generic {indexing_maps = [#map, #map], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%104 : tensor<?x4x?x?xf32>) outs(%87 : tensor<?x4x?x?xf32>) {
    ^bb0(%in: f32, %out: f32):
      %139 = arith.truncf %cst_4 : f64 to f32
      %140 = arith.mulf %in, %139 : f32
      linalg.yield %140 : f32
    } -> tensor<?x4x?x?xf32>
    %dim_19 = tensor.dim %arg2, %c0 : tensor<?x4x?x64xf32>
    %dim_20 = tensor.dim %arg2, %c2 : tensor<?x4x?x64xf32>
    %106 = tensor.empty(%dim_19, %dim_20) : tensor<?x4x?x64xf32>
    %107 = linalg.generic {indexing_maps = [#map, #map], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%arg2 : tensor<?x4x?x64xf32>) outs(%106 : tensor<?x4x?x64xf32>) {
    ^bb0(%in: f32, %out: f32):
      %139 = arith.truncf %cst_3 : f64 to f32
      %140 = arith.divf %in, %139 : f32
      linalg.yield %140 : f32
    } -> tensor<?x4x?x64xf32>
    %108 = linalg.generic {indexing_maps = [#map, #map], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%107 : tensor<?x4x?x64xf32>) outs(%106 : tensor<?x4x?x64xf32>) {
    ^bb0(%in: f32, %out: f32):
      %139 = arith.cmpf ult, %in, %cst_7 : f32
      %140 = arith.select %139, %cst_7, %in : f32
      %141 = arith.cmpf ugt, %140, %cst_8 : f32
      %142 = arith.select %141, %cst_8, %140 : f32
      linalg.yield %142 : f32
    } -> tensor<?x4x?x64xf32>
    %109 = tensor.empty(%dim_19, %dim_20) : tensor<?x4x?x64xf8E4M3FN>
    %110 = linalg.generic {indexing_maps = [#map, #map], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%108 : tensor<?x4x?x64xf32>) outs(%109 : tensor<?x4x?x64xf8E4M3FN>) {
    ^bb0(%in: f32, %out: f8E4M3FN):
      %139 = arith.truncf %in : f32 to f8E4M3FN
      linalg.yield %139 : f8E4M3FN
    } -> tensor<?x4x?x64xf8E4M3FN>
    %111 = linalg.generic {indexing_maps = [#map, #map], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%110 : tensor<?x4x?x64xf8E4M3FN>) outs(%106 : tensor<?x4x?x64xf32>) {
    ^bb0(%in: f8E4M3FN, %out: f32):
      %139 = arith.extf %in : f8E4M3FN to f32
      linalg.yield %139 : f32
    } -> tensor<?x4x?x64xf32>
    %112 = linalg.generic {indexing_maps = [#map, #map], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%111 : tensor<?x4x?x64xf32>) outs(%106 : tensor<?x4x?x64xf32>) {
    ^bb0(%in: f32, %out: f32):
      %139 = arith.truncf %cst_3 : f64 to f32
      %140 = arith.mulf %in, %139 : f32
      linalg.yield %140 : f32
    } -> tensor<?x4x?x64xf32>
    cf.assert %18, "unimplemented: dynamic negative broadcast sizes"
    cf.assert %19, "unimplemented: dynamic negative broadcast sizes"
    cf.assert %19, "unimplemented: dynamic negative broadcast sizes"
    %113 = tensor.empty(%dim, %dim_10, %dim_10) : tensor<?x4x?x?xf32>
    %114 = linalg.generic {indexing_maps = [#map], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} outs(%113 : tensor<?x4x?x?xf32>) {
    ^bb0(%out: f32):
      %139 = linalg.index 0 : index
      %140 = linalg.index 1 : index
      %141 = linalg.index 2 : index
      %142 = linalg.index 3 : index
      %143 = arith.cmpi eq, %72, %c1 : index
      %144 = arith.select %143, %c0, %139 : index
      %145 = arith.cmpi eq, %dim_10, %c1 : index
      %146 = arith.select %145, %c0, %141 : index
      %147 = arith.select %145, %c0, %142 : index
      %extracted = tensor.extract %105[%144, %140, %146, %147] : tensor<?x4x?x?xf32>
      linalg.yield %extracted : f32
    } -> tensor<?x4x?x?xf32>
    %115 = arith.muli %28, %1 : i64
    %116 = arith.addi %29, %c1_i64 : i64
    %117 = arith.select %27, %23, %115 : i64
    %118 = arith.select %27, %116, %24 : i64
    %119 = arith.cmpi sle, %118, %c1_i64 : i64
    cf.assert %119, "must have at most one inferred (negative) dimension"
    %120 = arith.muli %32, %1 : i64
    %121 = arith.divsi %120, %117 : i64
    %122 = arith.select %22, %121, %17 : i64
    %123 = arith.select %27, %121, %1 : i64
    %from_elements_21 = tensor.from_elements %122, %123, %123 : tensor<3xi64>
    %reshape_22 = tensor.reshape %114(%from_elements_21) : (tensor<?x4x?x?xf32>, tensor<3xi64>) -> tensor<?x?x?xf32>
    cf.assert %18, "unimplemented: dynamic negative broadcast sizes"
    cf.assert %19, "unimplemented: dynamic negative broadcast sizes"
    %124 = linalg.generic {indexing_maps = [#map], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} outs(%20 : tensor<?x4x?x64xf32>) {
    ^bb0(%out: f32):
      %139 = linalg.index 0 : index
      %140 = linalg.index 1 : index
      %141 = linalg.index 2 : index
      %142 = linalg.index 3 : index
      %143 = arith.cmpi eq, %dim_19, %c1 : index
      %144 = arith.select %143, %c0, %139 : index
      %145 = arith.cmpi eq, %dim_20, %c1 : index
      %146 = arith.select %145, %c0, %141 : index
      %extracted = tensor.extract %112[%144, %140, %146, %142] : tensor<?x4x?x64xf32>
      linalg.yield %extracted : f32
    } -> tensor<?x4x?x64xf32>
    cf.assert %31, "must have at most one inferred (negative) dimension"
    %reshape_23 = tensor.reshape %124(%from_elements) : (tensor<?x4x?x64xf32>, tensor<3xi64>) -> tensor<?x?x64xf32>
    %125 = arith.index_cast %122 : i64 to index
    %126 = arith.index_cast %123 : i64 to index
    %127 = arith.cmpi eq, %122, %35 : i64
    cf.assert %127, "mismatching contracting dimension"
    %128 = arith.cmpi eq, %123, %36 : i64
    cf.assert %128, "mismatching contracting dimension"
    %129 = tensor.empty(%125, %126) : tensor<?x?x64xf32>
    %130 = linalg.fill ins(%cst : f32) outs(%129 : tensor<?x?x64xf32>) -> tensor<?x?x64xf32>
    %131 = linalg.batch_matmul ins(%reshape_22, %reshape_23 : tensor<?x?x?xf32>, tensor<?x?x64xf32>) outs(%130 : tensor<?x?x64xf32>) -> tensor<?x?x64xf32>
    %132 = arith.muli %60, %c64_i64 : i64
    %133 = arith.cmpi sle, %61, %c1_i64 : i64
    cf.assert %133, "must have at most one inferred (negative) dimension"
    %134 = arith.muli %122, %123 : i64
    %135 = arith.muli %134, %c64_i64 : i64
    %136 = arith.divsi %135, %132 : i64
    %137 = arith.select %54, %136, %0 : i64
    %138 = arith.select %27, %136, %1 : i64
    %from_elements_24 = tensor.from_elements %137, %c4_i64, %138, %c64_i64 : tensor<4xi64>
    %reshape_25 = tensor.reshape %131(%from_elements_24) : (tensor<?x?x64xf32>, tensor<4xi64>) -> tensor<?x4x?x64xf32>
    return %reshape_25 : tensor<?x4x?x64xf32>
  }
}
