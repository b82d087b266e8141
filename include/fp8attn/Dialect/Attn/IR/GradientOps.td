//===- GradientOps.td - The gradients of attention ---------*- tablegen -*-===//
//
// Part of AttnOps.td.
//
//===----------------------------------------------------------------------===//

#ifndef FP8ATTN_DIALECT_ATTN_IR_GRADIENTOPS_TD
#define FP8ATTN_DIALECT_ATTN_IR_GRADIENTOPS_TD

class Attn_GradientOp<string mnemonic, dag ownArguments, string operandFormat,
                      string ownClauses, string ownDeclarations>
    : Attn_Op<mnemonic, [Attn_GradientOpInterface,
                         AttrSizedOperandSegments, IsolatedFromAbove,
                         DeclareOpInterfaceMethods<OpAsmOpInterface,
                                                   ["getAsmResultNames"]>]> {
  let arguments = !con(ownArguments, (ins
      Attn_FloatTensor:$output, Attn_Tensor<[3], [F32]>:$lse,
      Optional<Attn_Tensor<[3], [F32]>>:$lse_grad), Attn_ScoreArguments);
  let results = (outs Attn_FloatTensor:$query_grad, Attn_FloatTensor:$key_grad,
                      Attn_FloatTensor:$value_grad,
                      Optional<Attn_Tensor<[1], [F32]>>:$sinks_grad);
  let regions = (region MaxSizedRegion<1>:$score);
  let hasRegionVerifier = 1;
  let assemblyFormat = operandFormat # [{
    `output` `(` $output `:` type($output) `)`
    `lse` `(` $lse `:` type($lse) `)`
    oilist(
        `lse_grad` `(` $lse_grad `:` type($lse_grad) `)` |
  }] # !strconcat(Attn_ScoreClauses, ownClauses) # [{
      | `score_inputs` `(` $score_inputs `:` type($score_inputs) `)`)
    (`score` $score^)? attr-dict
    `->` type($query_grad) `,` type($key_grad) `,` type($value_grad)
    (`sinks_grad` `(` type($sinks_grad)^ `)`)?
  }];
  let extraClassDeclaration = ownDeclarations # [{
    TensorValue getMaxLogit() { return nullptr; }
  }];
}

def Attn_SdpaGradOp : Attn_GradientOp<"sdpa_grad",
    (ins Attn_FloatTensor:$query, Attn_FloatTensor:$key,
         Attn_FloatTensor:$value, Attn_FloatTensor:$output_grad,
         Optional<Attn_FloatTensor>:$columnwise_query,
         Optional<Attn_FloatTensor>:$columnwise_key,
         Optional<Attn_FloatTensor>:$columnwise_output_grad),
    [{
      `query` `(` $query `:` type($query) `)`
      `key` `(` $key `:` type($key) `)`
      `value` `(` $value `:` type($value) `)`
      `output_grad` `(` $output_grad `:` type($output_grad) `)`
    }], [{
      | `columnwise_query` `(` $columnwise_query `:` type($columnwise_query) `)`
      | `columnwise_key` `(` $columnwise_key `:` type($columnwise_key) `)`
      | `columnwise_output_grad` `(` $columnwise_output_grad `:`
                                     type($columnwise_output_grad) `)`
    }], [{
      ScaledTensor getScaledOperand(GradientRole role);
    }]> {
  let summary = "The gradients of `attn.sdpa`";
  let description = [{
    With the logits and the clauses of `attn.sdpa`, for each query `i` and each
    key `j` that it keeps:

    ```
    delta[i]       = dot(output_grad[i], output[i]) - lse_grad[i]
    p[i, j]        = exp(logit[i, j] - lse[i])
    ds[i, j]       = p[i, j] * (dot(output_grad[i], value[j]) - delta[i])
                     * score'[i, j] * scale
    query_grad[i] += ds[i, j] * key[j]
    key_grad[j]   += ds[i, j] * query[i]
    value_grad[j] += p[i, j] * output_grad[i]
    sinks_grad[h] -= exp(sinks[h] - lse[i]) * delta[i]
    ```

    `score'` is the derivative of the score region, whose inputs get no gradient.
    Tokens that are not in use get zeros. `output` and `lse` may be those of more
    keys than are given here; the results are then these keys' share.

    The last three sums run over tokens. They read `columnwise_key`,
    `columnwise_query` and `columnwise_output_grad` where those are given: the
    same values, which MXFP8 rounds in other blocks.

    ```mlir
    %dq, %dk, %dv = attn.sdpa_grad query(%q : tensor<?x8x?x64xf16>)
        key(%k : tensor<?x2x?x64xf16>) value(%v : tensor<?x2x?x64xf16>)
        output_grad(%do : tensor<?x8x?x64xf16>) output(%o : tensor<?x8x?x64xf16>)
        lse(%lse : tensor<?x8x?xf32>) band<causal top_left>
        -> tensor<?x8x?x64xf16>, tensor<?x2x?x64xf16>, tensor<?x2x?x64xf16>
    ```

    Constraints: (A1) to (A13) of `attn.sdpa`, and
    - (D1) A gradient, and a columnwise operand, has the shape of the tensor that
      it is named after. `sinks_grad` needs `sinks`.
    - (D2) Each op of the score region that makes a float from the score has a
      derivative: `addf`, `subf`, `mulf`, `divf`, `negf`, `fma`, `select`, a
      minimum or maximum, `absf`, `exp`, `log`, `sqrt` or `tanh`.
  }];
}

def Attn_FusedGradOp : Attn_GradientOp<"fused_grad",
    (ins Attn_FP8Tensor:$query, Attn_ScaleTensor:$query_scale,
         Attn_BlocksAttr:$query_blocks,
         Attn_FP8Tensor:$key, Attn_ScaleTensor:$key_scale,
         Attn_BlocksAttr:$key_blocks,
         Attn_FP8Tensor:$value, Attn_ScaleTensor:$value_scale,
         Attn_BlocksAttr:$value_blocks,
         Attn_FP8Tensor:$output_grad, Attn_ScaleTensor:$output_grad_scale,
         Attn_BlocksAttr:$output_grad_blocks,
         Optional<Attn_Tensor<[4, 5], [Attn_FP8]>>:$columnwise_query,
         Optional<Attn_ScaleTensor>:$columnwise_query_scale,
         OptionalAttr<Attn_BlocksAttr>:$columnwise_query_blocks,
         Optional<Attn_Tensor<[4, 5], [Attn_FP8]>>:$columnwise_key,
         Optional<Attn_ScaleTensor>:$columnwise_key_scale,
         OptionalAttr<Attn_BlocksAttr>:$columnwise_key_blocks,
         Optional<Attn_FP8Tensor>:$columnwise_output_grad,
         Optional<Attn_ScaleTensor>:$columnwise_output_grad_scale,
         OptionalAttr<Attn_BlocksAttr>:$columnwise_output_grad_blocks),
    [{
      `query` `(` $query `,` $query_scale `blocks` $query_blocks
                  `:` type($query) `,` type($query_scale) `)`
      `key` `(` $key `,` $key_scale `blocks` $key_blocks
                `:` type($key) `,` type($key_scale) `)`
      `value` `(` $value `,` $value_scale `blocks` $value_blocks
                  `:` type($value) `,` type($value_scale) `)`
      `output_grad` `(` $output_grad `,` $output_grad_scale
                        `blocks` $output_grad_blocks
                        `:` type($output_grad) `,` type($output_grad_scale) `)`
    }], [{
      | `columnwise_query` `` custom<ScaledTensor>(
            $columnwise_query, $columnwise_query_scale, $columnwise_query_blocks,
            type($columnwise_query), type($columnwise_query_scale))
      | `columnwise_key` `` custom<ScaledTensor>(
            $columnwise_key, $columnwise_key_scale, $columnwise_key_blocks,
            type($columnwise_key), type($columnwise_key_scale))
      | `columnwise_output_grad` `` custom<ScaledTensor>(
            $columnwise_output_grad, $columnwise_output_grad_scale,
            $columnwise_output_grad_blocks, type($columnwise_output_grad),
            type($columnwise_output_grad_scale))
    }], [{
      ScaledTensor getScaledOperand(GradientRole role);
      void setScaledOperand(GradientRole role, ScaledTensor operand);
    }]> {
  let summary = "The gradients of attention on FP8 data with explicit scales";
  let description = [{
    `attn.sdpa_grad` on operands that are dequantized to f32. A columnwise
    operand of rank 5 is the result of `attn.pack`, with the lengths or offsets
    of its tokens.

    A kernel rounds `p` and `ds` to f8E4M3FN, with scales that it finds for each
    row as it goes. So neither takes a scale here, even under delayed scaling.
    The rounding depends on the tiling, so `--attn-decompose` and the evaluator
    leave it out.

    ```mlir
    %dq, %dk, %dv = attn.fused_grad
        query(%q, %qs blocks [*, *, *, *] : tensor<1x8x?x64xf8E4M3FN>, tensor<f32>)
        key(%k, %ks blocks [*, *, *, *] : tensor<1x2x?x64xf8E4M3FN>, tensor<f32>)
        value(%v, %vs blocks [*, *, *, *] : tensor<1x2x?x64xf8E4M3FN>, tensor<f32>)
        output_grad(%do, %dos blocks [*, *, *, *] : tensor<1x8x?x64xf8E5M2>, tensor<f32>)
        output(%o : tensor<1x8x?x64xf16>) lse(%lse : tensor<1x8x?xf32>)
        -> tensor<1x8x?x64xf16>, tensor<1x2x?x64xf16>, tensor<1x2x?x64xf16>
    ```

    Constraints: those of `attn.sdpa_grad`, (Q1) for each scale, (P2) for a
    packed operand, and
    - (D3) Products sum over both the channels and the tokens, so a scale has `*`
      along the channels, and `*` or a multiple of 128 along the sequence. Those
      of the output's gradient may have any extent along the sequence. With
      f8E8M0FNU scales, MX blocks along either axis are legal too, unless the
      operand is packed.
    - (D4) The value is f8E4M3FN.
    - (D5) A columnwise operand has data, a scale and blocks.
  }];
}

#endif // FP8ATTN_DIALECT_ATTN_IR_GRADIENTOPS_TD
