//===- Matrix.cpp - The operands of tensor-core instructions --------------===//

#include "Matrix.h"

#include "Block.h"

#include "llvm/Support/FormatVariadic.h"

#include <cstring>

using namespace fp8attn::sim;

void Matrix::decode(const Line &line, Factor *factors) const {
  std::span<const Factor> table = getFactors(*format);
  uint32_t sign = negated ? format->getSignBit() : 0;
  if (format->bits == 8)
    for (uint8_t code : line)
      *factors++ = table[code ^ sign];
  else
    for (unsigned at = 0; at < kDepthBytes; at += 2)
      *factors++ = table[(line[at] | line[at + 1] << 8) ^ sign];
}

void Matrix::decode(const Line *rows, LeftOperand &left) const {
  std::array<Factor, kDepthBytes> factors;
  left.depth = kDepthBytes * 8 / format->bits;
  for (unsigned row = 0; row < kProductRows; ++row) {
    decode(rows[row], factors.data());
    for (unsigned k = 0; k < left.depth; ++k) {
      left.values[k][row] = factors[k].value;
      left.exponents[k][row] = factors[k].exponent;
    }
  }
}

std::optional<Descriptor> Descriptor::parse(Warp &warp, uint64_t bits) {
  auto refuse = [&](const char *reason) {
    warp.fail(llvm::formatv("the descriptor {0:x} {1}", bits, reason));
    return std::nullopt;
  };
  // It shifts the swizzle's pattern.
  if (bits >> 62 && bits >> 49 & 7)
    return refuse("has a base offset, which is not simulated");
  if (warp.block.grid.kernel.target == Target::Sm100a) {
    if ((bits >> 46 & 7) != 1)
      return refuse("must have 1 in bits 46 to 48");
    if (bits >> 52 & 0x1FF)
      return refuse("must have 0 in bits 52 to 60");
    if (bits >> 61 & 1)
      return refuse("has an odd swizzle mode, which is invalid or not "
                    "simulated");
  }
  auto field = [&](unsigned shift) { return (bits >> shift & 0x3FFF) << 4; };
  Descriptor descriptor;
  descriptor.start = field(0);
  descriptor.leading = field(16);
  descriptor.stride = field(32);
  descriptor.swizzleBytes = bits >> 62 ? 256 >> (bits >> 62) : 0;
  return descriptor;
}

/// The address of byte `along` of the contiguous axis, at index `across` of the
/// other. Eight such rows, as wide as the swizzle, form an atom.
uint32_t Descriptor::locate(uint32_t along, uint32_t across,
                            bool transposed) const {
  uint32_t width = swizzleBytes ? swizzleBytes : kChunkBytes;
  bool swapped = transposed && !swizzleBytes;
  uint32_t offset =
      along % width + along / width * (swapped ? stride : leading) +
      across % 8 * width + across / 8 * (swapped ? leading : stride);
  return swizzle(start + offset, swizzleBytes);
}

bool Descriptor::read(Warp &warp, const Matrix &matrix, unsigned first,
                      unsigned count, Event event, const Clock &clock,
                      Line *lines, unsigned bytes) const {
  Block &block = warp.block;
  auto readChunk = [&](uint32_t along, uint32_t across) -> const uint8_t * {
    uint32_t address = locate(along, across, matrix.transposed);
    bool allowed =
        block.checkShared(warp, address, kChunkBytes, kChunkBytes) &&
        Block::isSafe(warp, address, block.shared.read(address, event, clock));
    return allowed ? block.shared.at(address) : nullptr;
  };

  // A chunk has half a line or, transposed, one element of several lines.
  unsigned size = matrix.transposed ? matrix.format->bits / 8 : kChunkBytes;
  for (unsigned line = first; line < first + count;
       line += kChunkBytes / size) {
    for (unsigned at = 0; at < bytes; at += size) {
      const uint8_t *chunk = matrix.transposed
                                 ? readChunk(line * size, at / size)
                                 : readChunk(at, line);
      if (!chunk)
        return false;
      if (!matrix.transposed)
        std::memcpy(&lines[line][at], chunk, kChunkBytes);
      for (unsigned i = 0; matrix.transposed && i < kChunkBytes; ++i)
        lines[line + (i >> (size - 1))][at + (i & (size - 1))] = chunk[i];
    }
  }
  return true;
}
