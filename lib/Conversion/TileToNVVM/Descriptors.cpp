//===- Descriptors.cpp - How the tensor cores address a slot --------------===//

#include "Descriptors.h"

using namespace mlir;
using namespace fp8attn;

Value tile::getDescriptor(NVVMBuilder &b, const SharedMatrix &matrix,
                          int64_t step, DescriptorVersion version) {
  // Addresses and offsets count 16 bytes. The high word holds the distance
  // between groups of 8 rows, the version, and the swizzle: 1, 2, 3 for rows of
  // 128, 64, 32 bytes, and none for 16.
  int64_t width = matrix.type.getSwizzleBytes();
  uint32_t high = (8 * width >> 4) | static_cast<uint32_t>(version) << 14 |
                  (8 - llvm::Log2_64(width)) % 4 << 30;
  auto getOffset = [&](Value byte) {
    return b.createOrFold<arith::AddIOp>(
        b.apply<arith::MulIOp>(b.apply<arith::DivUIOp>(byte, width),
                               matrix.type.getPanelBytes()),
        b.apply<arith::RemUIOp>(byte, width));
  };
  Value start = LLVM::PtrToIntOp::create(
      b, b.getI32Type(),
      b.advance(b.getSlotData(matrix.slot),
                b.apply<arith::MulIOp>(matrix.row, width)));
  // Above bit 17, an address names the block within its cluster.
  start = b.apply<arith::ShRUIOp>(b.apply<arith::AndIOp>(start, 0x3ffff), 4);

  Value column = matrix.column ? matrix.column : b.constant(0);
  int64_t summed = step * kMmaDepthBytes;
  Value offset = matrix.isTransposed
                     ? b.apply<arith::AddIOp>(getOffset(column), summed * width)
                     : getOffset(b.apply<arith::AddIOp>(column, summed));
  Value low =
      b.createOrFold<arith::AddIOp>(start, b.apply<arith::ShRUIOp>(offset, 4));
  return b
      .split(
          b.regroup(b.join({low, b.constant(int32_t(high))}), b.getI64Type()))
      .front();
}

SmallVector<int64_t> tile::interleaveRows(int64_t count, int64_t run) {
  return llvm::map_to_vector(llvm::seq(count), [&](int64_t position) {
    return position / run % 2 * (count / 2) + position / (2 * run) * run +
           position % run;
  });
}
