//===- Mailbox.h - Work that one warp hands to the other roles --*- C++ -*-===//

#ifndef FP8ATTN_LIB_CONVERSION_ATTNTOTILE_MAILBOX_H
#define FP8ATTN_LIB_CONVERSION_ATTNTOTILE_MAILBOX_H

#include "TileBuilder.h"

namespace fp8attn {

/// A ring of messages of up to four integers, the first of which is not
/// negative.
class Mailbox {
public:
  /// Declares the ring, so `b` must be outside the roles.
  Mailbox(TileBuilder &b, int64_t depth);

  void send(TileBuilder &b, mlir::ValueRange message) const;
  /// Ends the readers' loops.
  void close(TileBuilder &b) const { send(b, b.i32(-1)); }
  /// Builds a reader's loop over messages of `count` integers.
  void forEach(TileBuilder &b, int64_t count,
               llvm::function_ref<void(mlir::ValueRange)> body) const;

private:
  mlir::Value ring;
};

} // namespace fp8attn

#endif // FP8ATTN_LIB_CONVERSION_ATTNTOTILE_MAILBOX_H
