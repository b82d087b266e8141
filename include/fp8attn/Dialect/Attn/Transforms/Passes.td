//===- Passes.td - Passes of the attn dialect --------------*- tablegen -*-===//

#ifndef FP8ATTN_DIALECT_ATTN_TRANSFORMS_PASSES_TD
#define FP8ATTN_DIALECT_ATTN_TRANSFORMS_PASSES_TD

include "mlir/Pass/PassBase.td"

def AttnInsertQuantizersPass : Pass<"attn-insert-quantizers"> {
  let summary = "Quantize Q, K and V of each attn.sdpa that has a recipe";
  let description = [{
    Puts `attn.compute_scale`, a strict `attn.quantize` to f8E4M3FN and
    `attn.dequantize` to f32 before each operand, and removes the recipe. An
    operand that is already dequantized keeps the graph's quantizer, and an
    `attn.sdpa` without a recipe is left alone. The new ops get the lengths or
    offsets of their side of the attention.

    | Recipe | Q | K | V | Scales |
    |---|---|---|---|---|
    | `tensor` | `[*, *, *, *]` | `[*, *, *, *]` | `[*, *, *, *]` | f32, `exact` |
    | `head` | `[1, 1, *, *]` | `[1, 1, *, *]` | `[1, 1, *, *]` | f32, `exact` |
    | `block`, `auto` | `[1, 1, 1, *]` | `[1, 1, 128, *]` | `[1, 1, 128, *]` | f32, `exact` for Q and K, `up` for V |
    | `mxfp8` | `[1, 1, 1, 32]` | `[1, 1, 1, 32]` | `[1, 1, 32, 1]` | f8E8M0FNU, `up` |

    `auto` also centers K before it is quantized, by `attn.key_mean` and
    `attn.center`, and gives the mean to the `attn.sdpa`. It does not if K is
    already dequantized, or if there already is a `key_mean`.
  }];
}

def AttnFusePass : Pass<"attn-fuse"> {
  let summary = "Turn attn.sdpa on dequantized operands into attn.fused";
  let description = [{
    Q, K and V must each come from `attn.dequantize`, directly or through float
    casts and `linalg.transpose`, with blocks that `attn.fused` allows. A
    transpose moves onto the FP8 data and its scales. If the output's only user
    is a per-tensor `attn.quantize` with an f32 scale that is not `strict` and
    does not depend on the attention, it is folded too.

    The lengths or offsets of a quantizer, if it has any, must be the very values
    of its side of the `attn.sdpa`. In a ragged batch, a dequantizer with blocks of
    several tokens must have the offsets.

    Any other `attn.sdpa` stays as it is, with a remark that gives the reason
    and the fix. The pass never adds a quantizer.

    Fusion is not bit-exact. Dequantized values are no longer rounded to 16
    bits, and `probability_scale` is dropped: a kernel never sees normalised
    probabilities, and rounds the unnormalised ones instead.
  }];
  let options = [
    Option<"requireFused", "require-fused", "bool", "false",
           "Make an attn.sdpa that does not fuse an error">,
    Option<"exponential", "exponential", "::fp8attn::attn::Exponential",
           "::fp8attn::attn::Exponential::Direct",
           "The exponential of ops that state none: direct or exact",
           [{::llvm::cl::values(
             clEnumValN(::fp8attn::attn::Exponential::Direct, "direct",
                        "FP8 codes that are linear in the exponent"),
             clEnumValN(::fp8attn::attn::Exponential::Exact, "exact",
                        "True exponentials"))}]>,
  ];
}

def AttnSplitKeysPass : Pass<"attn-split-keys"> {
  let summary = "Split the keys of each paged attention, and merge the parts";
  let description = [{
    A few queries cannot keep a GPU busy, but their keys can. Each `attn.fused`
    with a `page_table` gets the `parts` of an `attn.split_keys`, returns them in
    f32, and is followed by their `attn.merge`.
  }];
}

def AttnDecomposePass : Pass<"attn-decompose"> {
  let summary = "Rewrite every attn op in linalg, tensor, scf, arith and math";
  let description = [{
    The result is each op's specification, and a fallback for a host compiler.
    It computes in f32 and holds the whole score matrix, so its memory is
    quadratic in the length. It does not round the probabilities of
    `attn.fused`, and ignores a `recipe`.
  }];
  let dependentDialects = [
    "::mlir::arith::ArithDialect", "::mlir::linalg::LinalgDialect",
    "::mlir::math::MathDialect", "::mlir::scf::SCFDialect",
    "::mlir::tensor::TensorDialect"];
}

def AttnEvaluatePass : Pass<"attn-evaluate", "::mlir::func::FuncOp"> {
  let summary = "Replace attn ops on constants by their float64 results";
  let description = [{
    A function that holds attn ops and takes no arguments is run by the
    evaluator behind `fp8attn-run --check`. Its body becomes the results,
    rounded to their types.
  }];
  let dependentDialects = [
    "::mlir::arith::ArithDialect", "::mlir::tensor::TensorDialect"];
}

#endif // FP8ATTN_DIALECT_ATTN_TRANSFORMS_PASSES_TD
