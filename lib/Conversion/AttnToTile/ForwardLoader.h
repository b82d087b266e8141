//===- ForwardLoader.h - The warp that copies Q, K and V --------*- C++ -*-===//

#ifndef FP8ATTN_LIB_CONVERSION_ATTNTOTILE_FORWARDLOADER_H
#define FP8ATTN_LIB_CONVERSION_ATTNTOTILE_FORWARDLOADER_H

#include "Attention.h"

namespace fp8attn {

/// Builds `body` for each piece of work that has keys.
void forEachBusyWork(TileBuilder &b, const Attention &attention,
                     llvm::function_ref<void(const Work &)> body);
void forEachKeyTile(TileBuilder &b, const Work &work,
                    llvm::function_ref<void(const TileOrigin &)> body);

/// Fills a slot with Q for each piece of work that has keys, and slots with K
/// and V for each of its key tiles.
struct ForwardLoader {
  void build(TileBuilder &b, Host &host, attn::FusedOp op,
             const Attention &attention) const;

  /// Q, or the tensor that the kernel quantizes.
  mlir::Value querySource;
  mlir::Value queryRing, keyRing, valueRing;
  /// A key tile's V takes this many rows of `valuePieces` slots. Only a packed
  /// V can have several.
  int64_t valueRows, valuePieces;
};

} // namespace fp8attn

#endif // FP8ATTN_LIB_CONVERSION_ATTNTOTILE_FORWARDLOADER_H
