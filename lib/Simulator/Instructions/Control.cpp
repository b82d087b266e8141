//===- Control.cpp - Branches, moves and hints ----------------------------===//

#include "../Block.h"
#include "../Decoder.h"

#include "llvm/ADT/STLExtras.h"

using namespace fp8attn;
using namespace fp8attn::sim;
using llvm::Twine;

static void decodeBra(Decoder &d) {
  d.take("uni");
  d.define([target = d.label(d.next())](Warp &warp, Mask active) {
    warp.jump(active, target);
    return Step::Done;
  });
}

static void decodeBrx(Decoder &d) {
  d.take("uni");
  Register index = d.source(d.next());
  std::vector<uint32_t> targets;
  for (const Operand &label : d.nextList())
    targets.push_back(d.label(label));
  d.define([=](Warp &warp, Mask active) {
    for (unsigned lane : LanesOf{active}) {
      uint32_t choice = warp.readLane(index, lane);
      if (choice >= targets.size())
        return warp.fail("out of bounds: branch target " + Twine(choice) +
                         " of " + Twine(targets.size()));
      warp.jump(Mask(1) << lane, targets[choice]);
    }
    return Step::Done;
  });
}

static void decodeExit(Decoder &d) {
  d.take("uni");
  d.define([](Warp &warp, Mask active) {
    warp.exit(active);
    return Step::Done;
  });
}

static void decodeTrap(Decoder &d) {
  d.define([](Warp &warp, Mask) { return warp.fail("the kernel trapped"); });
}

/// Either side may be a list of equal parts, lowest first.
static void decodeMov(Decoder &d) {
  Type type = d.takeType();
  llvm::ArrayRef<Operand> results = d.nextList(), sources = d.nextList();
  unsigned bits = type.getBytes() * 8;
  unsigned resultBits = bits / results.size(),
           sourceBits = bits / sources.size();
  if (resultBits * results.size() != bits ||
      sourceBits * sources.size() != bits)
    return d.fail("the parts do not add up to the type");
  llvm::SmallVector<Register, 4> to, from;
  for (const Operand &operand : results)
    to.push_back(d.result(operand, resultBits == 64));
  for (const Operand &operand : sources)
    from.push_back(d.source(operand, sourceBits == 64));
  d.markAsMove();

  if (resultBits == sourceBits && bits <= 32 && to.size() == 1)
    return d.define([to = to[0], from = from[0]](Warp &warp, Mask active) {
      warp.write(to, warp.read<uint32_t>(from), active);
      return Step::Done;
    });
  // Pairs of f32 are packed and unpacked all the time.
  if (bits == 64 && resultBits >= 32 && sourceBits >= 32) {
    auto getWords = [](llvm::ArrayRef<Register> parts) {
      return std::array{Register{parts.front().slot},
                        Register{parts.back().slot + parts.back().wide}};
    };
    return d.define(
        [to = getWords(to), from = getWords(from)](Warp &warp, Mask active) {
          Lanes<uint32_t> high = warp.read<uint32_t>(from[1]);
          warp.write(to[0], warp.read<uint32_t>(from[0]), active);
          warp.write(to[1], high, active);
          return Step::Done;
        });
  }
  d.define([=](Warp &warp, Mask active) {
    Lanes<uint64_t> whole = {};
    for (auto [index, part] : llvm::enumerate(from))
      for (auto [value, piece] : llvm::zip(whole, warp.readBits(part)))
        value |= Type{Type::Bits, sourceBits}.extend(piece)
                 << index * sourceBits;
    for (Register part : to) {
      warp.writeBits(part, whole, active);
      for (uint64_t &value : whole)
        value >>= resultBits % 64;
    }
    return Step::Done;
  });
}

/// Warps trade registers through a pool, and an increase waits for the pool.
static void decodeSetmaxnreg(Decoder &d) {
  bool increase = d.requireOneOf<bool>({{"inc", true}, {"dec", false}});
  d.takeAny({"sync", "aligned", "u32"});
  uint64_t quota = d.immediate(d.next());
  if (quota < 24 || quota > 256 || quota % 8)
    d.fail("the count must be a multiple of 8 from 24 to 256, not " +
           Twine(quota));
  d.converge();
  d.define([=](Warp &warp, Mask) {
    if (!increase && quota > warp.registerQuota)
      return warp.fail("cannot decrease to " + Twine(quota) +
                       " registers from at most " + Twine(warp.registerQuota));
    uint32_t available = warp.block.spareRegisters + warp.registerQuota;
    if (quota > available)
      return Step::Blocked;
    warp.block.spareRegisters = available - quota;
    warp.registerQuota = quota;
    ++warp.block.events;
    return Step::Done;
  });
}

static void decodeNanosleep(Decoder &d) {
  d.require("u32");
  d.source(d.next());
  d.define([](Warp &, Mask) { return Step::Yield; });
}

void sim::addControlInstructions(InstructionSet &set) {
  set.general["bra"] = decodeBra;
  set.general["brx.idx"] = decodeBrx;
  set.general["ret"] = set.general["exit"] = decodeExit;
  set.general["trap"] = decodeTrap;
  set.general["mov"] = decodeMov;
  set.general["setmaxnreg"] = decodeSetmaxnreg;
  set.general["nanosleep"] = decodeNanosleep;
  // There are no caches, and a launch starts after the previous one has ended.
  for (const char *opcode :
       {"prefetch", "prefetchu", "cp.async.bulk.prefetch",
        "griddepcontrol.wait", "griddepcontrol.launch_dependents"})
    set.general[opcode] = [](Decoder &d) { d.defineAsNothing(); };
}
