// Many clauses and views in one function, for tests to damage.

!packed = tensor<2x?x4x128xf16>
!heads = tensor<2x4x?x128xf16>
!x = tensor<2x4x?x64xf16>
!bias = tensor<1x4x1x?xf32>
!mask = tensor<2x1x?x?xi1>

func.func @attention(%input: !packed, %lengths: tensor<2xi32>, %sinks: tensor<4xf32>,
                     %bias: !bias, %mask: !mask) -> (!x, tensor<2x4x?xf32>, tensor<4xf32>) {
  %one = arith.constant 1 : index
  %length = tensor.dim %input, %one : !packed
  %init = tensor.empty(%length) : !heads
  %heads = linalg.transpose ins(%input : !packed) outs(%init : !heads) permutation = [0, 2, 1, 3]
  %q = tensor.extract_slice %heads[0, 0, 0, 0] [2, 4, %length, 64] [1, 1, 1, 1] : !heads to !x
  %k = tensor.extract_slice %heads[0, 0, 0, 64] [2, 4, %length, 64] [1, 1, 1, 1] : !heads to !x
  %out, %lse, %largest = attn.sdpa query(%q : !x) key(%k : !x) value(%k : !x)
      scale(0.25) band<causal top_left> recipe<auto> key_lengths(%lengths : tensor<2xi32>)
      sinks(%sinks : tensor<4xf32>) mask(%mask : !mask) score_inputs(%bias : !bias) score {
      ^bb0(%score: f32, %i: i32, %j: i32, %b: f32):
        %capped = math.tanh %score : f32
        %distance = arith.subi %i, %j : i32
        %slope = arith.sitofp %distance : i32 to f32
        %shifted = arith.addf %capped, %slope : f32
        %logit = arith.addf %shifted, %b : f32
        attn.yield %logit : f32
      } -> !x lse(tensor<2x4x?xf32>) max_logit(tensor<4xf32>)
  return %out, %lse, %largest : !x, tensor<2x4x?xf32>, tensor<4xf32>
}
