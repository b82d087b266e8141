shell("fp8attn-compile examples/causal_gqa.mlir -o attention.f8at")
