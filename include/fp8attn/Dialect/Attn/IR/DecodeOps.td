//===- DecodeOps.td - Paged caches, and attention in parts -*- tablegen -*-===//
//
// Part of AttnOps.td.
//
//===----------------------------------------------------------------------===//

#ifndef FP8ATTN_DIALECT_ATTN_IR_DECODEOPS_TD
#define FP8ATTN_DIALECT_ATTN_IR_DECODEOPS_TD

def Attn_AppendOp : Attn_Op<"append", [AllTypesMatch<["cache", "result"]>]> {
  let summary = "Quantizes new tokens into a paged cache";
  let description = [{
    The cache and the table are those of `attn.fused`, and `lengths` count the
    new tokens too, so the same lengths serve the attention that follows. Of each
    batch entry the first `counts` tokens are new, clamped to `[0, S]`; by
    default all are. They become the last keys of the sequence, quantized as by a
    strict `attn.quantize`.

    A token whose position is negative or past the table, or whose page is not in
    the cache, is dropped. If several tokens go to one place, its contents are
    unspecified.

    ```mlir
    %new = attn.append %k, %scale blocks [*, 1, *, *] into %cache
        page_table(%table : tensor<?x?xi32>) lengths(%lengths : tensor<?xi32>)
        : tensor<?x8x?x64xf16>, tensor<8xf32> -> tensor<?x8x16x64xf8E4M3FN>
    ```

    Constraints: (Q1) of `attn.quantize`, (G1) and (G3) of `attn.fused`, and
    - (N1) The tokens are `[B, H, S, D]`, and the cache `[pages, H, page size, D]`.
    - (N2) `lengths` and `counts` are `[B]`.
  }];
  let arguments = (ins Attn_FloatTensor:$tokens, Attn_ScaleTensor:$scale,
                       Attn_BlocksAttr:$blocks, Attn_FP8Tensor:$cache,
                       Attn_Tensor<[2], [I32]>:$page_table,
                       Attn_BoundsTensor:$lengths,
                       Optional<Attn_BoundsTensor>:$counts);
  let results = (outs Attn_FP8Tensor:$result);
  let assemblyFormat = [{
    $tokens `,` $scale `blocks` $blocks `into` $cache
    `page_table` `(` $page_table `:` type($page_table) `)`
    `lengths` `(` $lengths `:` type($lengths) `)`
    (`counts` `(` $counts^ `:` type($counts) `)`)? attr-dict `:`
    type($tokens) `,` type($scale) `->` type($cache)
  }];
}

def Attn_SplitKeysOp : Attn_Op<"split_keys"> {
  let summary = "Divides the keys of each sequence into parts";
  let description = [{
    Row `b` of the result is a span `[begin, end)`: the batch entries in which an
    `attn.fused` with these `parts` returns those of sequence `b`.

    How many parts a sequence gets, and which keys each takes, is the kernel's
    choice, as its tiling is: only their `attn.merge` is defined. A kernel cuts
    where that evens out the work of the multiprocessors, unless the attention is
    `batch_invariant`. `--attn-decompose` and the evaluator give each sequence
    one part.

    ```mlir
    %parts = attn.split_keys %lengths : tensor<?xi32> -> tensor<?x2xi32>
    ```

    Constraints:
    - (M3) The spans are `[B, 2]`.
  }];
  let arguments = (ins Attn_BoundsTensor:$lengths);
  let results = (outs Attn_Tensor<[2], [I32]>:$parts);
  let assemblyFormat = "$lengths attr-dict `:` type($lengths) `->` type($parts)";
}

def Attn_MergeOp : Attn_Op<"merge", [AttrSizedOperandSegments,
    DeclareOpInterfaceMethods<OpAsmOpInterface, ["getAsmResultNames"]>]> {
  let summary = "Joins attentions over disjoint sets of keys";
  let description = [{
    For each row, over its parts `p`:

    ```
    lse    = log(sum(exp(lses[p])))
    output = sum(exp(lses[p] - lse) * outputs[p])
    ```

    A part whose log-sum-exp is minus infinity has no effect, even if its output
    is NaN. A row with no other part gives zeros and minus infinity. A sink must
    be in only one of the parts.

    Each pair of operands is one part. With `parts` there is one pair, and the
    parts of batch entry `b` are its entries `[parts[b, 0], parts[b, 1])`, as far
    as it has them.

    ```mlir
    %output, %lse = attn.merge
        outputs(%a, %b : tensor<?x8x?x64xf32>, tensor<?x8x?x64xf16>)
        lses(%la, %lb : tensor<?x8x?xf32>, tensor<?x8x?xf32>)
        -> tensor<?x8x?x64xf16> lse(tensor<?x8x?xf32>)
    ```

    Constraints:
    - (M1) There are as many lses as outputs: at least one, and with `parts`
      exactly one.
    - (M2) The outputs and the result are `[B, H, S, D]` with a static, positive
      `D`, and each lse is `[B, H, S]`. With `parts`, the operands have a batch
      size of their own.
    - (M3) The spans are `[B, 2]`.
  }];
  let arguments = (ins Variadic<Attn_FloatTensor>:$outputs,
                       Variadic<Attn_Tensor<[3], [F32]>>:$lses,
                       Optional<Attn_Tensor<[2], [I32]>>:$parts);
  let results = (outs Attn_FloatTensor:$output,
                      Optional<Attn_Tensor<[3], [F32]>>:$lse);
  let assemblyFormat = [{
    `outputs` `(` $outputs `:` type($outputs) `)`
    `lses` `(` $lses `:` type($lses) `)`
    (`parts` `(` $parts^ `:` type($parts) `)`)? attr-dict
    `->` type($output) (`lse` `(` type($lse)^ `)`)?
  }];
}

#endif // FP8ATTN_DIALECT_ATTN_IR_DECODEOPS_TD
