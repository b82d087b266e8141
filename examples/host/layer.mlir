// A layer with causal attention in the middle. The host's own code scales the
// queries before it, and stores the result after it.

!buffer = memref<1x?x2x64xf32>
!tokens = tensor<1x?x2x64xf32>
!heads = tensor<1x2x?x64xf32>

func.func @layer(%queries: !buffer, %keys: !buffer, %values: !buffer, %gain: f32,
                 %output: !buffer) attributes {llvm.emit_c_interface} {
  %x = bufferization.to_tensor %queries restrict : !buffer to !tokens
  %k = bufferization.to_tensor %keys restrict : !buffer to !tokens
  %v = bufferization.to_tensor %values restrict : !buffer to !tokens
  %c1 = arith.constant 1 : index
  %length = tensor.dim %x, %c1 : !tokens
  %by_token = tensor.empty(%length) : !tokens
  %by_head = tensor.empty(%length) : !heads

  %gains = linalg.fill ins(%gain : f32) outs(%by_token : !tokens) -> !tokens
  %q = arith.mulf %x, %gains : !tokens

  %query = linalg.transpose ins(%q : !tokens) outs(%by_head : !heads) permutation = [0, 2, 1, 3]
  %key = linalg.transpose ins(%k : !tokens) outs(%by_head : !heads) permutation = [0, 2, 1, 3]
  %value = linalg.transpose ins(%v : !tokens) outs(%by_head : !heads) permutation = [0, 2, 1, 3]
  %mixed = attn.sdpa query(%query : !heads) key(%key : !heads) value(%value : !heads)
      scale(1.0) band<causal top_left> recipe<auto> -> !heads
  %y = linalg.transpose ins(%mixed : !heads) outs(%by_token : !tokens) permutation = [0, 2, 1, 3]

  bufferization.materialize_in_destination %y in writable %output : (!tokens, !buffer) -> ()
  return
}
