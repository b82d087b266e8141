func.func @attention(%query: tensor<?x?x?x64xf32>, %query_scale: tensor<f32>, %key: tensor<?x?x?x64xf32>, %key_scale: tensor<f32>, %value: tensor<?x?x?x64xf32>, %value_scale: tensor<f32>, %mask: tensor<1x1x1x?xi1>, %score_input0: tensor<1x?x1x?xf32>) -> tensor<?x?x?x64xf32> {
  %0 = attn.quantize %query, %query_scale blocks [*, *, *, *] : tensor<?x?x?x64xf32>, tensor<f32> -> tensor<?x?x?x64xf8E4M3FN>
  %1 = attn.dequantize %0, %query_scale blocks [*, *, *, *] : tensor<?x?x?x64xf8E4M3FN>, tensor<f32> -> tensor<?x?x?x64xf32>
  %2 = attn.quantize %key, %key_scale blocks [*, *, *, *] : tensor<?x?x?x64xf32>, tensor<f32> -> tensor<?x?x?x64xf8E4M3FN>
  %3 = attn.dequantize %2, %key_scale blocks [*, *, *, *] : tensor<?x?x?x64xf8E4M3FN>, tensor<f32> -> tensor<?x?x?x64xf32>
  %4 = attn.quantize %value, %value_scale blocks [*, *, *, *] : tensor<?x?x?x64xf32>, tensor<f32> -> tensor<?x?x?x64xf8E4M3FN>
  %5 = attn.dequantize %4, %value_scale blocks [*, *, *, *] : tensor<?x?x?x64xf8E4M3FN>, tensor<f32> -> tensor<?x?x?x64xf32>
  %output = attn.sdpa query(%1 : tensor<?x?x?x64xf32>) key(%3 : tensor<?x?x?x64xf32>) value(%5 : tensor<?x?x?x64xf32>) scale(1.250000e-01) band<causal top_left> mask(%mask : tensor<1x1x1x?xi1>) score_inputs(%score_input0 : tensor<1x?x1x?xf32>) score {
  ^bb0(%arg8: f32, %arg9: i32, %arg10: i32, %arg11: f32):
    %6 = arith.addf %arg8, %arg11 : f32
    attn.yield %6 : f32
  } -> tensor<?x?x?x64xf32>
  return %output : tensor<?x?x?x64xf32>
}
