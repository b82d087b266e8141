//===- BlockScales.h - MX scales for block-scaled products ------*- C++ -*-===//
//
// A warp reads an operand's scales where they are, plain or swizzled, and puts
// them in a ring as the lines that `tile.copy_scales` takes. TMA could not: a
// ragged sequence starts anywhere in a swizzled tile, and a NaN past the length
// of V would spread.
//
//===----------------------------------------------------------------------===//

#ifndef FP8ATTN_LIB_CONVERSION_ATTNTOTILE_BLOCKSCALES_H
#define FP8ATTN_LIB_CONVERSION_ATTNTOTILE_BLOCKSCALES_H

#include "Scales.h"

namespace fp8attn {

/// The scales of one operand of a product. A *tile* of them serves 128 tokens
/// and 128 channels.
class BlockScales {
  using Value = mlir::Value;

public:
  /// A slot of the ring holds the scales of `tokens` by `channels`.
  BlockScales(Host &host, attn::FusedOp op, attn::Role role, int64_t tokens,
              int64_t channels);

  /// Whether the operand has MX scales. If not, it has no ring.
  explicit operator bool() const { return buffer.has_value(); }
  void declare(TileBuilder &b);

  /// In a role of one warp: fills the next slot with the scales from `origin`.
  void load(TileBuilder &b, const TileOrigin &origin) const;
  /// The next slot; null without a ring.
  Value acquire(TileBuilder &b) const;

  /// Room in tensor memory for the scales of a product over `depth` columns.
  static Value allocate(TileBuilder &b, int64_t depth);
  /// Copies the `number`th run of tiles that fits `target` from a slot.
  static void copy(TileBuilder &b, Value slot, int64_t number, Value target);

private:
  Value loadTile(TileBuilder &b, const TileOrigin &origin) const;

  std::optional<ScaleBuffer> buffer;
  attn::Role role;
  int64_t tokens, channels;
  bool isPacked;
  Value ring;
};

/// Scales of 1, since a product scales both its operands or neither.
class UnitScales {
public:
  /// Declares a ring, so `b` must be outside the roles.
  UnitScales(TileBuilder &b, int64_t depth);

  /// In a role of one warp, before its work.
  void send(TileBuilder &b) const;
  /// In the role that starts the products. Returns a slot of tensor memory.
  mlir::Value receive(TileBuilder &b) const;
  /// In the sender, after its work. A block without any would otherwise free
  /// its tensor memory while the scales are being copied there.
  void awaitCopy(TileBuilder &b) const;

private:
  int64_t tiles;
  mlir::Value ring;
};

} // namespace fp8attn

#endif // FP8ATTN_LIB_CONVERSION_ATTNTOTILE_BLOCKSCALES_H
