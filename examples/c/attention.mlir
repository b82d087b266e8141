!x = tensor<1x?x?x64xf32>

func.func @attention(%q: !x, %k: !x, %v: !x) -> !x {
  %out = attn.sdpa query(%q : !x) key(%k : !x) value(%v : !x)
      scale(0.125) band<causal top_left> recipe<auto> -> !x
  return %out : !x
}
