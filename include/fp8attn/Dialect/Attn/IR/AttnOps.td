//===- AttnOps.td - Ops of the attn dialect ----------------*- tablegen -*-===//

#ifndef FP8ATTN_DIALECT_ATTN_IR_ATTNOPS_TD
#define FP8ATTN_DIALECT_ATTN_IR_ATTNOPS_TD

include "fp8attn/Dialect/Attn/IR/AttnAttrs.td"
include "fp8attn/Dialect/Attn/IR/AttnInterfaces.td"
include "mlir/IR/OpAsmInterface.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

class Attn_Op<string mnemonic, list<Trait> traits = []>
    : Op<Attn_Dialect, mnemonic, traits # [Pure]> {
  let hasVerifier = 1;
}

//===----------------------------------------------------------------------===//
// Quantizers
//===----------------------------------------------------------------------===//

// `head` and `types` are the syntax before and after the lengths or offsets.
class Attn_SequenceOp<string mnemonic, dag ownArguments, string head,
                      string types>
    : Attn_Op<mnemonic, [Attn_SequenceOpInterface, AttrSizedOperandSegments]> {
  let arguments = !con(ownArguments, (ins
      Optional<Attn_BoundsTensor>:$lengths,
      Optional<Attn_BoundsTensor>:$offsets));
  let assemblyFormat = head # [{
    (`lengths` `(` $lengths^ `:` type($lengths) `)`)?
    (`offsets` `(` $offsets^ `:` type($offsets) `)`)? attr-dict `:`
  }] # types;
}

def Attn_QuantizeOp : Attn_SequenceOp<"quantize",
    (ins Attn_FloatTensor:$input, Attn_ScaleTensor:$scale,
         Attn_BlocksAttr:$blocks, UnitAttr:$strict),
    "$input `,` $scale `blocks` $blocks (`strict` $strict^)?",
    "type($input) `,` type($scale) `->` type($output)"> {
  let summary = "Divides by a scale and rounds to FP8";
  let description = [{
    Each element is divided by the scale of its block, with a correctly rounded
    f32 division, and the quotient is rounded to the nearest FP8 value, ties to
    even. What is out of range saturates at the largest finite value, and NaN
    stays NaN. With `strict` an infinite input becomes NaN instead, so that an
    overflow upstream does not turn into a plausible number.

    ```mlir
    %q8 = attn.quantize %q, %scale blocks [*, 1, *, *]
        : tensor<?x8x?x64xf16>, tensor<8xf32> -> tensor<?x8x?x64xf8E4M3FN>
    ```

    Constraints:
    - (Q1) The scale has the shape that `blocks` gives for the data.
    - (Q2) The output has the input's shape.
  }];
  let results = (outs Attn_FP8Tensor:$output);
}

def Attn_DequantizeOp : Attn_SequenceOp<"dequantize",
    (ins Attn_FP8Tensor:$input, Attn_ScaleTensor:$scale,
         Attn_BlocksAttr:$blocks),
    "$input `,` $scale `blocks` $blocks",
    "type($input) `,` type($scale) `->` type($output)"> {
  let summary = "Multiplies FP8 data by its scale";
  let description = [{
    Each element is multiplied in f32 by the scale of its block, and the product
    is rounded to the output's type.

    ```mlir
    %q = attn.dequantize %q8, %scale blocks [*, 1, *, *]
        : tensor<?x8x?x64xf8E4M3FN>, tensor<8xf32> -> tensor<?x8x?x64xf16>
    ```

    Constraints: (Q1) and (Q2) of `attn.quantize`.
  }];
  let results = (outs Attn_FloatTensor:$output);
}

def Attn_AmaxOp : Attn_SequenceOp<"amax",
    (ins Attn_FloatTensor:$input, Attn_BlocksAttr:$blocks),
    "$input `blocks` $blocks", "type($input) `->` type($amax)"> {
  let summary = "Finds the largest finite magnitude of each block";
  let description = [{
    NaN and infinity are ignored, so one bad value does not spoil the scale of
    its neighbours; a block without a finite value gives 0. Delayed scaling
    derives the next step's scale from this result.

    ```mlir
    %amax = attn.amax %q blocks [*, *, *, *] : tensor<?x8x?x64xf16> -> tensor<f32>
    ```

    Constraints: (Q1) of `attn.quantize`, for the result.
  }];
  let results = (outs RankedTensorOf<[F32]>:$amax);
}

def Attn_ComputeScaleOp : Attn_SequenceOp<"compute_scale",
    (ins Attn_FloatTensor:$input, Attn_BlocksAttr:$blocks,
         TypeAttrOf<Attn_FP8>:$fp8_type,
         DefaultValuedAttr<Attn_RoundingAttr, "Rounding::Exact">:$rounding),
    "$input `blocks` $blocks `for` $fp8_type (`rounding` `` $rounding^)?",
    "type($input) `->` type($scale)"> {
  let summary = "Chooses the scale of each block from its data";
  let description = [{
    With `amax` as in `attn.amax`, and `max` the largest finite value of the FP8
    type (448 or 57344), the scale is:

    | `rounding` | Scale |
    |---|---|
    | `exact` (default) | `amax / max`, a correctly rounded f32 division |
    | `up` | that, rounded up to a power of two |
    | `ocp` | `2^(floor(log2 amax) - floor(log2 max))`, which may clip |

    A scale is at least 2^-126, so an all-zero block quantizes to exact zeros.

    ```mlir
    %scale = attn.compute_scale %q blocks [1, 1, 1, 32] for f8E4M3FN rounding<up>
        : tensor<?x8x?x64xf16> -> tensor<?x8x?x2xf8E8M0FNU>
    ```

    Constraints: (Q1) of `attn.quantize`, for the result, and
    - (Q3) An f8E8M0FNU scale is a power of two, so it is rounded `up` or `ocp`.
  }];
  let results = (outs Attn_ScaleTensor:$scale);
}

def Attn_PackOp : Attn_SequenceOp<"pack", (ins Attn_FP8Tensor:$input),
    "$input", "type($input) `->` type($output)"> {
  let summary = "Arranges V for an FP8 MMA that cannot transpose";
  let description = [{
    Turns `[B, H, S, D]` into `[B, H, ceil(S / 128), Dp, 128]`, where `Dp` is `D`
    rounded up to a multiple of 32: tiles of 128 keys, transposed and padded with
    zeros. Within a tile the bits of both indices are permuted.

    - Position `p` holds key `p/16*16 + p%16/4*2 + p%2 + p%4/2*8`. That is the
      order in which a thread holds the scores, so P feeds the second product
      without a shuffle.
    - Row `c` holds channel `c/32*32 + c%8/2*8 + c/8%4*2 + c%2`, so a thread ends
      with eight adjacent channels of the output.

    With `offsets` of `n` sequences there are `floor(S / 128) + n` tiles, and
    sequence `s` starts at tile `floor(offsets[s] / 128) + s`, as a block of
    scales does. Tiles that no token uses are unspecified.

    ```mlir
    %packed = attn.pack %v8
        : tensor<?x8x300x72xf8E4M3FN> -> tensor<?x8x3x96x128xf8E4M3FN>
    ```

    Constraints:
    - (P1) The input's channel count is static.
    - (P2) The packed tensor has the shape above, and the input's element type.
  }];
  let results = (outs Attn_Tensor<[5], [Attn_FP8]>:$output);
  let builders = [
    OpBuilder<(ins "::mlir::Value":$input, "SequenceBounds":$bounds)>];
}

def Attn_SwizzleScalesOp : Attn_Op<"swizzle_scales"> {
  let summary = "Pads MX scales and arranges them in tiles of 128x4";
  let description = [{
    This is how Transformer Engine and block-scaled MMAs keep scales. Of the last
    two axes, one counts MX blocks and the other rows. A tile holds 128 rows and
    4 blocks, with row `r` and block `c` at position `r%32*16 + r/32*4 + c`.
    Padding has the code 0.

    With `R` tiles along the rows and `C` along the blocks, the result is:

    | `blocks` | Rows | Shape |
    |---|---|---|
    | `[1, 1, 1, 32]` | tokens | `[B, H, R, C, 512]` |
    | `[1, 1, 32, 1]` | channels | `[R, B, H, C, 512]` |

    The scales of a ragged batch without tokens are unspecified, padding included.

    ```mlir
    %tiles = attn.swizzle_scales %scale blocks [1, 1, 1, 32]
        : tensor<?x8x300x2xf8E8M0FNU> -> tensor<?x8x3x1x512xf8E8M0FNU>
    ```

    Constraints:
    - (W1) `blocks` is one of the two above.
    - (W2) The swizzled tensor has the shape above.
  }];
  let arguments = (ins Attn_Tensor<[4], [F8E8M0FNU]>:$scale,
                       Attn_BlocksAttr:$blocks);
  let results = (outs Attn_Tensor<[5], [F8E8M0FNU]>:$swizzled);
  let assemblyFormat = [{
    $scale `blocks` $blocks attr-dict `:` type($scale) `->` type($swizzled)
  }];
}

def Attn_UnswizzleScalesOp : Attn_SequenceOp<"unswizzle_scales",
    (ins Attn_Tensor<[5], [F8E8M0FNU]>:$swizzled, Attn_FP8Tensor:$input,
         Attn_BlocksAttr:$blocks),
    "$swizzled `for` $input `blocks` $blocks",
    "type($swizzled) `,` type($input) `->` type($scale)"> {
  let summary = "Undoes `attn.swizzle_scales`";
  let description = [{
    The input, which is the data that the scales are for, gives only their shape.
    The padding may hold anything.

    ```mlir
    %scale = attn.unswizzle_scales %tiles for %q8 blocks [1, 1, 1, 32]
        : tensor<?x8x3x1x512xf8E8M0FNU>, tensor<?x8x300x64xf8E4M3FN>
        -> tensor<?x8x300x2xf8E8M0FNU>
    ```

    Constraints: (W1) and (W2) of `attn.swizzle_scales`, and (Q1) of
    `attn.quantize` for the result.
  }];
  let results = (outs Attn_Tensor<[4], [F8E8M0FNU]>:$scale);
}

def Attn_KeyMeanOp : Attn_SequenceOp<"key_mean", (ins Attn_FloatTensor:$input),
    "$input", "type($input) `->` type($mean)"> {
  let summary = "Estimates the part that a sequence's keys have in common";
  let description = [{
    A vector that all keys share shifts each row of scores by a constant, so it
    tells the softmax nothing, but it takes up FP8's few significant bits.

    For each sequence and head, `m` is the mean of the 32 keys
    `floor(i * length / 32)`, and `e` the mean of their squared norms, both summed
    in f32 in any order. The result is `m` if `|m|^2 > 0.4^2 * e` and `e` is
    finite. Otherwise it is exact zeros, as it is for a sequence of fewer than 32
    keys, where so small a sample would look like an offset.

    ```mlir
    %mean = attn.key_mean %k lengths(%lengths : tensor<?xi32>)
        : tensor<?x8x?x64xf16> -> tensor<?x8x64xf32>
    ```

    Constraints:
    - (K1) The mean is `[B, H, D]`, or `[n, H, D]` with offsets.
  }];
  let results = (outs Attn_MeanTensor:$mean);
  let builders = [
    OpBuilder<(ins "::mlir::Value":$input, "SequenceBounds":$bounds)>];
}

def Attn_CenterOp : Attn_SequenceOp<"center",
    (ins Attn_FloatTensor:$input, Attn_MeanTensor:$mean), "$input `,` $mean",
    "type($input) `,` type($mean) `->` type($output)"> {
  let summary = "Subtracts a mean from the keys of each sequence";
  let description = [{
    The subtraction is in f32. The `key_mean` clause of `attn.sdpa` undoes it.

    ```mlir
    %centered = attn.center %k, %mean lengths(%lengths : tensor<?xi32>)
        : tensor<?x8x?x64xf16>, tensor<?x8x64xf32> -> tensor<?x8x?x64xf32>
    ```

    Constraints: (K1) of `attn.key_mean`, and (Q2) of `attn.quantize`.
  }];
  let results = (outs Attn_Tensor<[4], [F32]>:$output);
  let builders = [OpBuilder<(ins "::mlir::Value":$input, "::mlir::Value":$mean,
                                 "SequenceBounds":$bounds)>];
}

def Attn_RotateOp : Attn_SequenceOp<"rotate", (ins Attn_FloatTensor:$input),
    "$input", "type($input) `->` type($output)"> {
  let summary = "Spreads each channel over its neighbours";
  let description = [{
    Multiplies each group of `g = gcd(D, 64)` channels by the orthonormal
    Hadamard matrix, whose entry `(i, j)` is `(-1)^popcount(i & j) / sqrt(g)`. The
    sums are in f32, in any order.

    Rotating both Q and K leaves their products as they are. But a product no
    longer hangs on the rounding of a few large channels, whose errors now average
    out.

    ```mlir
    %rotated = attn.rotate %k : tensor<?x8x?x64xf16> -> tensor<?x8x?x64xbf16>
    ```

    Constraints:
    - (R1) The head size is static.
    - (Q2) of `attn.quantize`.
  }];
  let results = (outs Attn_Tensor<[4], [BF16]>:$output);
  let extraClassDeclaration = [{
    int64_t getGroupSize();
  }];
}

//===----------------------------------------------------------------------===//
// Attention
//===----------------------------------------------------------------------===//

// What says which keys a query keeps, and what their logits are.
defvar Attn_ScoreArguments = (ins
    OptionalAttr<F32Attr>:$scale,
    OptionalAttr<Attn_BandAttr>:$band,
    Optional<Attn_BoundsTensor>:$query_lengths,
    Optional<Attn_BoundsTensor>:$key_lengths,
    Optional<Attn_BoundsTensor>:$query_offsets,
    Optional<Attn_BoundsTensor>:$key_offsets,
    Optional<Attn_MeanTensor>:$key_mean,
    Optional<Attn_Tensor<[1], [F32]>>:$sinks,
    Optional<Attn_Tensor<[4], [I1]>>:$mask,
    Variadic<Attn_FloatTensor>:$score_inputs);
defvar Attn_ScoreClauses = [{
    `scale` `(` $scale `)`
  | `band` `` custom<Stripped>($band)
  | `query_lengths` `(` $query_lengths `:` type($query_lengths) `)`
  | `key_lengths` `(` $key_lengths `:` type($key_lengths) `)`
  | `query_offsets` `(` $query_offsets `:` type($query_offsets) `)`
  | `key_offsets` `(` $key_offsets `:` type($key_offsets) `)`
  | `key_mean` `(` $key_mean `:` type($key_mean) `)`
  | `sinks` `(` $sinks `:` type($sinks) `)`
  | `mask` `(` $mask `:` type($mask) `)`
}];

class Attn_AttentionOp<string mnemonic, Type outputType, dag ownArguments,
                       string operandFormat, string ownClauses>
    : Attn_Op<mnemonic, [Attn_AttentionOpInterface, AttrSizedOperandSegments,
                         AttrSizedResultSegments, IsolatedFromAbove,
                         DeclareOpInterfaceMethods<OpAsmOpInterface,
                                                   ["getAsmResultNames"]>]> {
  let arguments = !con(ownArguments, Attn_ScoreArguments);
  let results = (outs outputType:$output,
                      Optional<Attn_Tensor<[3], [F32]>>:$lse,
                      Optional<Attn_Tensor<[1], [F32]>>:$max_logit);
  let regions = (region MaxSizedRegion<1>:$score);
  let hasRegionVerifier = 1;
  let assemblyFormat = operandFormat # [{
    oilist(
  }] # !strconcat(Attn_ScoreClauses, [{
      | `exponential` `` custom<Stripped>($exponential)
  }], ownClauses) # [{
      | `score_inputs` `(` $score_inputs `:` type($score_inputs) `)`)
    (`score` $score^)? attr-dict
    `->` type($output) (`lse` `(` type($lse)^ `)`)?
    (`max_logit` `(` type($max_logit)^ `)`)?
  }];
}

def Attn_SdpaOp : Attn_AttentionOp<"sdpa", Attn_FloatTensor,
    (ins Attn_FloatTensor:$query, Attn_FloatTensor:$key,
         Attn_FloatTensor:$value,
         Optional<Attn_Tensor<[0], [F32]>>:$probability_scale,
         OptionalAttr<Attn_RecipeAttr>:$recipe,
         OptionalAttr<Attn_ExponentialAttr>:$exponential),
    [{
      `query` `(` $query `:` type($query) `)`
      `key` `(` $key `:` type($key) `)`
      `value` `(` $value `:` type($value) `)`
    }], [{
      | `recipe` `` custom<Stripped>($recipe)
      | `probability_scale` `(` $probability_scale `:`
                                type($probability_scale) `)`
    }]> {
  let summary = "Scaled dot-product attention, as a graph states it";
  let description = [{
    For query `i` of head `h`, over the keys `j` that it keeps:

    ```
    logit[j]  = score(scale * dot(query[i], key[j]), i + offset, j, ...)
    lse       = log(exp(sinks[h]) + sum(exp(logit[j])))
    output[i] = sum(exp(logit[j] - lse) * value[j])
    ```

    Query head `h` reads head `h / (H / Hkv)` of K and V. A key is kept unless
    the band, the lengths, the offsets or the mask drop it. A row that keeps no
    key gives zeros, and an `lse` of minus infinity, or of its sink if it has
    one. The clauses are optional and come in any order, but `score` is last:

    | Clause | Meaning |
    |---|---|
    | `scale` | The factor on the dot product; `1 / sqrt(D)` by default. |
    | `band` | A causal or sliding-window mask. It also defines `offset`, which is otherwise 0. |
    | `query_lengths`, `key_lengths` | The tokens in use of each batch entry, clamped to `[0, size]`. Queries past the length give zeros and an `lse` of minus infinity. K and V past the length have no effect, even if they are NaN. |
    | `query_offsets`, `key_offsets` | A ragged batch: sequence `n` is the tokens `[offsets[n], offsets[n + 1])` of the one batch entry, and `i` and `j` count from its start. Offsets must not decrease. Tokens in no sequence are like those past a length. |
    | `key_mean` | Added to every key of its sequence and head, so that attention on the result of `attn.center` has the logits of the original keys. |
    | `sinks` | One logit per query head that joins the denominator. It is not scaled. |
    | `mask` | True keeps the key. |
    | `score`, `score_inputs` | A function of the scaled score, applied before masking: a soft cap, ALiBi, a bias. It gets one element of each input. |
    | `probability_scale` | The graph rounds the normalised probabilities to f8E4M3FN with this scale, as `attn.quantize` and `attn.dequantize` would. |
    | `recipe` | Asks `--attn-insert-quantizers` to choose quantizers. It has no effect by itself. |
    | `exponential` | What `--attn-fuse` gives to `attn.fused`. It has no effect by itself. |

    `lse` is a natural logarithm. `max_logit` is the largest logit that any row
    of a head keeps, not counting the sink; it is unspecified if one is NaN.

    ```mlir
    %output, %lse = attn.sdpa query(%q : tensor<?x8x?x64xf16>)
        key(%k : tensor<?x2x?x64xf16>) value(%v : tensor<?x2x?x64xf16>)
        band<causal bottom_right> score {
        ^bb0(%score: f32, %i: i32, %j: i32):
          %capped = math.tanh %score : f32
          attn.yield %capped : f32
        } -> tensor<?x8x?x64xf16> lse(tensor<?x8x?xf32>)
    ```

    Constraints:
    - (A1) Channel counts are static and positive.
    - (A2) Q is `[B, H, Sq, D]`, K is `[B, Hkv, Sk, D]`, V is `[B, Hkv, Sk, Dv]`.
    - (A3) `H` is a multiple of `Hkv`, which is positive.
    - (A4) The output is `[B, H, Sq, Dv]`, `lse` is `[B, H, Sq]` and `max_logit`
      is `[H]`.
    - (A5) `scale` is positive and finite.
    - (A6) Lengths are `[B]`.
    - (A7) Both offsets or neither are given. They are `[n + 1]`, and `B` is 1.
    - (A8) Offsets exclude lengths, a mask, and score inputs that vary along
      queries or keys.
    - (A9) `sinks` is `[H]`.
    - (A10) Each axis of the mask and of a score input is that of
      `[B, H, Sq, Sk]`, or a static 1, which broadcasts.
    - (A11) The score region takes `(f32, i32, i32)`, then one element of each
      score input.
    - (A12) It holds only `arith` and `math` ops on scalars, and ends in
      `attn.yield`.
    - (A13) `key_mean` is `[B, Hkv, D]`, or `[n, Hkv, D]` with offsets.
  }];
}

def Attn_FusedOp : Attn_AttentionOp<"fused",
    Attn_Tensor<[4], [Attn_Float, Attn_FP8]>,
    (ins Attn_FP8Tensor:$query, Attn_ScaleTensor:$query_scale,
         Attn_BlocksAttr:$query_blocks,
         Attn_FP8Tensor:$key, Attn_ScaleTensor:$key_scale,
         Attn_BlocksAttr:$key_blocks,
         Attn_Tensor<[4, 5], [Attn_FP8]>:$value, Attn_ScaleTensor:$value_scale,
         Attn_BlocksAttr:$value_blocks,
         Optional<Attn_Tensor<[0], [F32]>>:$output_scale,
         Optional<Attn_Tensor<[2], [I32]>>:$page_table,
         Optional<Attn_Tensor<[2], [I32]>>:$parts, UnitAttr:$batch_invariant,
         DefaultValuedAttr<Attn_ExponentialAttr,
                           "Exponential::Direct">:$exponential),
    [{
      `query` `(` $query `,` $query_scale `blocks` $query_blocks
                  `:` type($query) `,` type($query_scale) `)`
      `key` `(` $key `,` $key_scale `blocks` $key_blocks
                `:` type($key) `,` type($key_scale) `)`
      `value` `(` $value `,` $value_scale `blocks` $value_blocks
                  `:` type($value) `,` type($value_scale) `)`
    }], [{
      | `output_scale` `(` $output_scale `:` type($output_scale) `)`
      | `page_table` `(` $page_table `:` type($page_table) `)`
      | `parts` `(` $parts `:` type($parts) `)`
      | `batch_invariant` $batch_invariant
    }]> {
  let summary = "Attention on FP8 data with explicit scales";
  let description = [{
    `attn.sdpa` on Q, K and V dequantized to f32, with the same clauses but
    `recipe` and `probability_scale`. With `output_scale` the output is
    quantized per tensor, as by `attn.quantize`. A rank-5 value is the result of
    `attn.pack`: its key count is that of K, its channel count that of the
    output, and its blocks refer to the tensor before packing. With offsets,
    blocks of scales and packed tiles start anew with each sequence: those of Q
    by `query_offsets`, those of K and V by `key_offsets`.

    With a `page_table`, K and V are caches of `[pages, Hkv, page size, D]`, and
    key `j` of batch entry `b` is token `j % page size` of page
    `page_table[b, j / page size]`. The lengths are clamped to what the table
    holds, and a page that is not in the cache reads as zeros. V may be the first
    channels of K, as in MLA. With `parts`, the results have a batch entry for
    each part of `attn.split_keys`. With `batch_invariant`, a sequence's bits do
    not depend on the rest of its batch.

    A kernel rounds the unnormalised probabilities to f8E4M3FN, against the row
    maximum of each tile of keys. With `exponential<exact>` it rounds true
    exponentials. With `exponential<direct>`, the default, it writes codes that
    are linear in the exponent, which takes no exponential at all. The rounding
    depends on the tiling, so `--attn-decompose` and the evaluator leave it out.

    ```mlir
    %output = attn.fused
        query(%q, %qs blocks [1, 1, 1, *] : tensor<1x8x?x64xf8E4M3FN>, tensor<1x8x?xf32>)
        key(%k, %ks blocks [*, 1, *, *] : tensor<1x2x?x64xf8E4M3FN>, tensor<2xf32>)
        value(%v, %vs blocks [*, *, *, *] : tensor<1x2x?x64xf8E4M3FN>, tensor<f32>)
        band<causal top_left> -> tensor<1x8x?x64xbf16>
    ```

    Constraints: (A1) to (A13) of `attn.sdpa`, (Q1) for each scale, (P2) for a
    packed value, and
    - (F1) No scale varies along the summed axis inside an MMA. Q and K have `*`
      along channels. V has `*` along both sequence and channels, or a multiple
      of 128 along the sequence, or 1 along channels. With f8E8M0FNU scales, MX
      blocks are legal too: `[1, 1, 1, 32]` for Q and K, `[1, 1, 32, 1]` for V.
    - (F2) The output is FP8 exactly when there is an `output_scale`.
    - (F3) A packed value has been packed with `key_offsets`, and with
      `key_lengths` if there are any. The verifier can tell only where
      `attn.pack` defines the operand.
    - (G1) The page size is static and positive, and the table is `[B, n]`.
    - (G2) A table needs `key_lengths`. It excludes a packed value, `key_mean`,
      `mask`, `score_inputs`, `output_scale` and `max_logit`.
    - (G3) A cache's scales vary only along the heads.
    - (G4) `parts` and `batch_invariant` need a table, and `parts` is the
      `attn.split_keys` of `key_lengths`.
  }];
  let extraClassDeclaration = [{
    /// Q, K or V with its scale.
    ScaledTensor getScaledOperand(Role role);
  }];
}

def Attn_YieldOp : Attn_Op<"yield",
    [Terminator, ParentOneOf<["SdpaOp", "FusedOp", "SdpaGradOp", "FusedGradOp"]>]> {
  let summary = "Returns the logit from a score region";
  let arguments = (ins F32:$logit);
  let assemblyFormat = "$logit attr-dict `:` type($logit)";
  let hasVerifier = 0;
}

include "fp8attn/Dialect/Attn/IR/DecodeOps.td"
include "fp8attn/Dialect/Attn/IR/GradientOps.td"

#endif // FP8ATTN_DIALECT_ATTN_IR_ATTNOPS_TD
