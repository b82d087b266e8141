//===- Passes.td - Finding attention in graphs -------------*- tablegen -*-===//

#ifndef FP8ATTN_CAPTURE_PASSES_TD
#define FP8ATTN_CAPTURE_PASSES_TD

include "mlir/Pass/PassBase.td"

def AttnCapturePass : Pass<"attn-capture"> {
  let summary = "Raise attention and its quantizers from upstream dialects";
  let description = [{
    Replaces each attention that is spelled in `linalg`, `tensor`, `arith` and
    `math` by an `attn.sdpa`, with an `attn.quantize` and an `attn.dequantize`
    for each operand that the graph rounds to FP8. Views and elementwise ops
    connect them to the rest of the block, which is left alone.

    A softmax between batched products that is not captured gets a remark with
    the reason and the fix, and a note at the op that is in the way. The pass
    never adds a quantizer. [Capture](../capture.md) says what it sees through.
  }];
  let options = [
    Option<"requireCaptured", "require-captured", "bool", "false",
           "Make an attention that is not captured an error">,
    Option<"onlyFusible", "only-fusible", "bool", "false",
           "Leave an attention alone if its quantizers do not let it fuse">,
    Option<"recipe", "recipe", "std::string", "",
           "The recipe of each attn.sdpa, for operands without a quantizer">,
  ];
  let dependentDialects = [
    "::fp8attn::attn::AttnDialect", "::mlir::arith::ArithDialect",
    "::mlir::linalg::LinalgDialect", "::mlir::math::MathDialect",
    "::mlir::tensor::TensorDialect"];
}

#endif // FP8ATTN_CAPTURE_PASSES_TD
