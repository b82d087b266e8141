//===- GradientTerms.h - What the gradients need of each query --*- C++ -*-===//
//
// One launch reads the output and its gradient dO. It moves each token of dO by
// a power of two, so that its magnitudes sum to less than 128: then no product
// with an E4M3 value can overflow f16. It writes that in both orientations, and
// a few numbers for each query.
//
//===----------------------------------------------------------------------===//

#ifndef FP8ATTN_LIB_CONVERSION_ATTNTOTILE_GRADIENTTERMS_H
#define FP8ATTN_LIB_CONVERSION_ATTNTOTILE_GRADIENTTERMS_H

#include "QuantizeKernel.h"
#include "TileProgram.h"

namespace fp8attn {

class GradientTerms {
  using Value = mlir::Value;

public:
  /// The rows of `terms`. Each has a tile's queries, in packed channel order,
  /// which lets a thread read its columns of a product in long runs.
  enum Term : int64_t {
    /// What turns a logit, in binades, into the logarithm of `getTop() * p`.
    Offset,
    /// The scale of the token in `outputGrad`.
    Unit,
    /// `dot(dO, output) - lse_grad` in that unit, from dO as it is rounded.
    /// Otherwise a mean of V would not cancel.
    Delta,
    /// What K's mean adds to the logits, if a score region must see that.
    MeanLogit,
    /// `Offset`, with the token's unit as a share of the tile's largest.
    ScaledOffset,
    /// These have one entry for the tile.
    LargestUnit,
    LargestDelta,
    kNumTerms
  };

  /// Launches the kernel, which also runs `quantizer`, and finishes the
  /// gradient of the sinks.
  GradientTerms(Host &host, attn::FusedGradOp op, const Job &quantizer);

  /// What a probability of 1 is in f16. A score region needs room for its
  /// derivative.
  double getTop() const { return op.getScore().empty() ? 0x1p14 : 0x1p8; }

  /// A term for the rows of `tile`, which has 64 or 128 of them.
  Value load(TileBuilder &b, Term term, const TileOrigin &queries,
             mlir::RankedTensorType tile) const;
  /// A term for the columns of `tile`, from a copy of its row in `slot`.
  static Value load(TileBuilder &b, Value slot, mlir::RankedTensorType tile);

  /// Memrefs: dO, and dO as `attn.pack` arranges it.
  Value outputGrad, packedOutputGrad;
  /// [B, H, tiles, kNumTerms, 128] in f32, and [B, H, tiles, 1, 128] in f16:
  /// `Delta` as a share of `LargestDelta`.
  Value terms, scaledDeltas;

private:
  struct Bounded {
    Value data, unit;
  };
  Bounded boundOutputGrad(TileBuilder &b, TileProgram &program,
                          Value lseGrad) const;
  void build(TileBuilder &b, const TileOrigin &origin) const;
  void storeTerms(TileBuilder &b, const TileOrigin &origin, Value lse,
                  Value unit, Value delta) const;

  Host &host;
  mutable attn::FusedGradOp op;
  const Job &quantizer;
  Sequences queries;
  Divisor groupSize;
  bool isWide;
  /// Each query's share of the gradient of its sink.
  Value sinkShares;
};

} // namespace fp8attn

#endif // FP8ATTN_LIB_CONVERSION_ATTNTOTILE_GRADIENTTERMS_H
