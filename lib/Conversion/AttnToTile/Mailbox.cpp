//===- Mailbox.cpp - Work that one warp hands to the other roles ----------===//

#include "Mailbox.h"

#include "mlir/Dialect/SCF/IR/SCF.h"

using namespace mlir;
using namespace fp8attn;

Mailbox::Mailbox(TileBuilder &b, int64_t depth) {
  Type i32 = b.getI32Type();
  auto slot =
      b.getType<tile::SlotType>(1, tile::SlotType::padColumns(1, i32), i32);
  ring = tile::RingOp::create(b, b.getType<tile::RingType>(depth, slot),
                              nullptr, nullptr, nullptr);
}

void Mailbox::send(TileBuilder &b, ValueRange message) const {
  tile::SendOp::create(b, message, ring);
}

void Mailbox::forEach(TileBuilder &b, int64_t count,
                      function_ref<void(ValueRange)> body) const {
  scf::WhileOp::create(
      b, SmallVector<Type>(count, b.getI32Type()), ValueRange(),
      [&](OpBuilder &, Location, ValueRange) {
        Value slot = tile::AcquireOp::create(b, ring).getResult(0);
        auto type = MemRefType::get(
            count, b.getI32Type(), AffineMap(),
            b.getAttr<gpu::AddressSpaceAttr>(gpu::AddressSpace::Workgroup));
        Value run = tile::RunOp::create(b, type, slot, b.i32(0), b.i32(0));
        Values message;
        for (int64_t index : llvm::seq(count))
          message.push_back(b.gather(run, b.i32(index)));
        tile::ReleaseOp::create(b, slot);
        scf::ConditionOp::create(b, b.atMost(0, message[0]), message);
      },
      [&](OpBuilder &, Location, ValueRange message) {
        body(message);
        scf::YieldOp::create(b);
      });
}
