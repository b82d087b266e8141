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

/// How a probability becomes f16.
struct Exponent {
  explicit Exponent(attn::FusedGradOp op);

  /// The offset of a query whose logits are `lse` above their probabilities.
  mlir::Value getOffset(TileBuilder &b, mlir::Value lse) const;

  /// Whether its bits are written without an exponential, as
  /// `tile.fma_to_count` and a shift give them.
  bool isDirect;
  static constexpr int64_t kDirectShift = 4;
  /// What a factor of two adds to the exponent.
  double binade;
  /// What a probability of 1 becomes.
  double top;
};

/// Terms of the queries of a tile of scores, as its rows or as its columns.
struct QueryTiles {
  mlir::Value offset, meanLogit;
  /// Only rows have these.
  mlir::Value unit, delta;
};

class GradientTerms {
  using Value = mlir::Value;

public:
  /// The rows of `terms`. Each has a tile's queries, in packed channel order,
  /// which lets a thread read its columns of a product in long runs.
  enum Term : int64_t {
    /// See `Exponent`.
    Offset,
    /// The scale of the token in `outputGrad`.
    Unit,
    /// `dot(dO, output) - lse_grad` in that unit, as a share of `LargestDelta`.
    /// It comes from dO as it is rounded, or a mean of V would not cancel.
    Delta,
    /// What K's mean adds to the logits, if a score region must see that.
    MeanLogit,
    /// `Offset`, with the token's unit as a share of `LargestUnit`.
    ScaledOffset,
    /// These have one entry for the tile.
    LargestUnit,
    LargestDelta,
    kNumTerms
  };

  /// Rows of queries read the first terms, and columns the last.
  static constexpr int64_t kNumOfRows = MeanLogit + 1;
  static constexpr int64_t kFirstOfColumns = MeanLogit, kNumOfColumns = 2;

  /// Launches the kernel, which also quantizes dO if it can and clears
  /// `counters`, and finishes the gradient of the sinks.
  GradientTerms(Host &host, attn::FusedGradOp op, mlir::ValueRange counters);

  /// [B, H, queries]: `dot(dO, output) - lse_grad` from the MX values of dO.
  /// The op that raises `flags` writes it for its fallback.
  static Value getExactDeltas(Host &host, mlir::Attribute flags,
                              mlir::ValueRange sizes = {});

  Value loadScalar(TileBuilder &b, Term term, const TileOrigin &queries) const;
  /// From copies in a slot, for the queries from `first` of a tile of `scores`.
  QueryTiles readRows(TileBuilder &b, Value slot, Value first,
                      mlir::RankedTensorType scores) const;
  QueryTiles readColumns(TileBuilder &b, Value slot, int64_t first,
                         mlir::RankedTensorType scores) const;
  static Value readDeltas(TileBuilder &b, Value slot,
                          mlir::RankedTensorType scores);

  /// Memrefs: dO, and dO as `attn.pack` arranges it.
  Value outputGrad, packedOutputGrad;
  /// [B, H, tiles, kNumTerms, 128] in f32, and `Delta` again as
  /// [B, H, tiles, 1, 128] in f16.
  Value terms, halfDeltas;

private:
  struct Bounded {
    Value data, unit;
  };
  bool hasMeanLogits() const {
    return op.getKeyMean() && !op.getScore().empty();
  }
  Value dequantize(TileBuilder &b, TileProgram &program,
                   attn::GradientRole role) const;
  Value narrow(TileBuilder &b, const TileOrigin &origin, Value wide,
               tile::Coordinate blocks) const;
  Bounded boundOutputGrad(TileBuilder &b, const TileOrigin &origin,
                          TileProgram &program, Value lseGrad) const;
  void build(TileBuilder &b, const TileOrigin &origin) const;
  void storeTerms(TileBuilder &b, const TileOrigin &origin, Value lse,
                  Value unit, Value delta) const;

  Host &host;
  mutable attn::FusedGradOp op;
  Job quantizer;
  Sequences queries;
  Divisor groupSize;
  bool isWide;
  /// Each query's share of the gradient of its sink.
  Value sinkShares;
};

} // namespace fp8attn

#endif // FP8ATTN_LIB_CONVERSION_ATTNTOTILE_GRADIENTTERMS_H
