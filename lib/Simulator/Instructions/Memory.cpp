//===- Memory.cpp - Loads, stores and atomics -----------------------------===//

#include "../Block.h"
#include "../Decoder.h"

#include "llvm/ADT/STLExtras.h"

#include <cstring>

using namespace fp8attn;
using namespace fp8attn::sim;

/// Takes the memory order and scope. Returns whether the access is one through
/// which threads can communicate; all of those are sequentially consistent.
static bool takeOrder(Decoder &d) {
  d.takeAny({"weak", "cta", "cluster", "gpu", "sys"});
  return d.takeAny({"volatile", "relaxed", "acquire", "release", "acq_rel"});
}

static unsigned takeVectorLength(Decoder &d, Type type) {
  unsigned length =
      d.takeOneOf<unsigned>({{"v2", 2}, {"v4", 4}, {"v8", 8}}).value_or(1);
  if (length * type.getBytes() > 16)
    d.requireTarget(Target::Sm100a);
  return length;
}

static std::unique_lock<std::mutex> lockIf(bool ordered, Warp &warp) {
  return ordered ? std::unique_lock(warp.block.grid.atomics)
                 : std::unique_lock<std::mutex>();
}

/// Ends an access with which the thread may be waiting for another.
static Step poll(Warp &warp) {
  ++warp.block.polls;
  return Step::Yield;
}

/// Finds each active lane's bytes, or fails.
static bool locate(Warp &warp, Mask active, const Address &address,
                   unsigned bytes, Access access, Lanes<uint8_t *> &places) {
  Lanes<uint64_t> addresses = address.evaluate(warp);
  for (unsigned lane : LanesOf{active}) {
    places[lane] = accessMemory(warp, lane, addresses[lane], bytes, access);
    if (!places[lane])
      return false;
  }
  return true;
}

/// A `memcpy` of one element, with the common size known to the compiler.
static void copyElement(void *to, const void *from, unsigned bytes) {
  bytes == 4 ? std::memcpy(to, from, 4) : std::memcpy(to, from, bytes);
}

static void decodeLd(Decoder &d) {
  bool ordered = takeOrder(d);
  Type type = d.takeType();
  llvm::SmallVector<Register, 4> results;
  for (const Operand &operand : d.nextList(takeVectorLength(d, type)))
    results.push_back(d.resultAtLeast(operand, type));
  Address address = d.address(d.next(), d.takeSpace());
  d.skipCacheHints();
  d.define([=](Warp &warp, Mask active) {
    unsigned bytes = type.getBytes();
    Lanes<uint8_t *> places;
    if (!locate(warp, active, address, bytes * results.size(), Access::Read,
                places))
      return Step::Fault;
    auto lock = lockIf(ordered, warp);
    for (auto [index, result] : llvm::enumerate(results)) {
      Lanes<uint64_t> values = {};
      for (unsigned lane : LanesOf{active})
        copyElement(&values[lane], places[lane] + index * bytes, bytes);
      if (type.kind == Type::Signed)
        for (uint64_t &value : values)
          value = type.extend(value);
      warp.writeBits(result, values, active);
    }
    return ordered ? poll(warp) : Step::Done;
  });
}

static void decodeSt(Decoder &d) {
  bool ordered = takeOrder(d);
  Type type = d.takeType();
  Address address = d.address(d.next(), d.takeSpace());
  llvm::SmallVector<Register, 4> sources;
  for (const Operand &operand : d.nextList(takeVectorLength(d, type)))
    sources.push_back(d.sourceAtLeast(operand, type));
  d.skipCacheHints();
  d.define([=](Warp &warp, Mask active) {
    unsigned bytes = type.getBytes();
    Lanes<uint8_t *> places;
    if (!locate(warp, active, address, bytes * sources.size(), Access::Write,
                places))
      return Step::Fault;
    auto lock = lockIf(ordered, warp);
    for (auto [index, source] : llvm::enumerate(sources)) {
      Lanes<uint64_t> values = warp.readBits(source);
      for (unsigned lane : LanesOf{active})
        copyElement(places[lane] + index * bytes, &values[lane], bytes);
    }
    return Step::Done;
  });
}

namespace {
enum class Atomic { Add, Min, Max, And, Or, Xor, Inc, Dec, Exch, Cas };
} // namespace

/// Atomic additions of f32 flush denormals; those of other types do not.
static uint64_t addFloats(Type type, uint64_t a, uint64_t b) {
  bool ftz = type.format == &kF32;
  uint64_t result = 0;
  for (unsigned shift = 0; shift < type.bits * type.count; shift += type.bits) {
    double sum =
        type.decodeFloat(a >> shift, ftz) + type.decodeFloat(b >> shift, ftz);
    if (!type.format)
      return llvm::bit_cast<uint64_t>(sum);
    uint32_t code = type.format->encode(sum);
    result |= (ftz ? kF32.flush(code) : code) << shift;
  }
  return result;
}

static uint64_t applyAtomic(Atomic operation, Type type, uint64_t old,
                            uint64_t b, uint64_t c) {
  bool below = type.kind == Type::Signed ? int64_t(old) < int64_t(b) : old < b;
  switch (operation) {
  case Atomic::Add:
    return type.kind == Type::Float ? addFloats(type, old, b) : old + b;
  case Atomic::Min:
    return below ? old : b;
  case Atomic::Max:
    return below ? b : old;
  case Atomic::And:
    return old & b;
  case Atomic::Or:
    return old | b;
  case Atomic::Xor:
    return old ^ b;
  case Atomic::Inc:
    return below ? old + 1 : 0;
  case Atomic::Dec:
    return old == 0 || old > b ? b : old - 1;
  case Atomic::Exch:
    return b;
  case Atomic::Cas:
    return old == b ? c : old;
  }
  llvm_unreachable("unknown atomic operation");
}

/// `atom`, and `red` if it does not return the old value.
template <bool Returns>
static void decodeAtomic(Decoder &d) {
  takeOrder(d);
  d.take("noftz");
  auto operation = d.requireOneOf<Atomic>({{"add", Atomic::Add},
                                           {"min", Atomic::Min},
                                           {"max", Atomic::Max},
                                           {"and", Atomic::And},
                                           {"or", Atomic::Or},
                                           {"xor", Atomic::Xor},
                                           {"inc", Atomic::Inc},
                                           {"dec", Atomic::Dec},
                                           {"exch", Atomic::Exch},
                                           {"cas", Atomic::Cas}});
  Type type = d.takeType();
  if (type.kind == Type::Float && operation != Atomic::Add)
    d.fail("unsupported type");
  Register result = Returns ? d.result(d.next(), type.isWide()) : Register();
  Address address = d.address(d.next(), d.takeSpace());
  Register first = d.source(d.next(), type.isWide());
  Register second =
      operation == Atomic::Cas ? d.source(d.next(), type.isWide()) : first;
  d.skipCacheHints();
  d.define([=](Warp &warp, Mask active) {
    unsigned bytes = type.getBytes();
    // An atomic that leaves memory as it was is no progress.
    bool wrote = warp.block.wroteGlobal;
    Lanes<uint8_t *> places;
    if (!locate(warp, active, address, bytes, Access::Write, places))
      return Step::Fault;
    Lanes<uint64_t> olds = {}, b = warp.readBits(first),
                    c = warp.readBits(second);
    auto lock = lockIf(true, warp);
    for (unsigned lane : LanesOf{active}) {
      copyElement(&olds[lane], places[lane], bytes);
      uint64_t old = type.extend(olds[lane]);
      uint64_t value =
          applyAtomic(operation, type, old, type.extend(b[lane]), c[lane]);
      copyElement(places[lane], &value, bytes);
      wrote |= type.extend(value) != old;
    }
    warp.block.wroteGlobal = wrote;
    if (!Returns)
      return Step::Done;
    warp.writeBits(result, olds, active);
    return poll(warp);
  });
}

/// `ldmatrix` and `stmatrix`. Each lane gives the address of a row of 16 bytes.
/// - m8n8: lane l holds the 16-bit elements 2(l % 4) and the next of row l / 4,
///   or of that column if transposed.
/// - m16n16, loads: it holds rows 4(l % 4) to 4(l % 4) + 3 of byte column l / 4
///   and, in a second register, of column l / 4 + 8.
/// - m16n8, stores: it holds rows 2(l % 4) and the next, of the same columns.
template <Access Direction>
static void decodeMatrix(Decoder &d) {
  d.takeAny({"sync", "aligned"});
  bool bytes = d.take("b8"), transposed = d.take("trans");
  bool square = bytes && Direction == Access::Read;
  d.require(square ? "m16n16" : bytes ? "m16n8" : "m8n8");
  if (bytes)
    d.requireTarget(Target::Sm100a);
  else
    d.require("b16");
  auto count = d.requireOneOf<unsigned>({{"x1", 1}, {"x2", 2}, {"x4", 4}})
               << square;
  if (count > 4 || (bytes && !transposed))
    return d.fail("matrices of bytes need '.trans', and at most 4 registers");
  llvm::SmallVector<Register, 4> registers;
  if (Direction == Access::Read)
    for (const Operand &operand : d.nextList(count))
      registers.push_back(d.result(operand));
  Address address = d.address(d.next(), d.takeSpace());
  if (Direction == Access::Write)
    for (const Operand &operand : d.nextList(count))
      registers.push_back(d.source(operand));

  // The row and column of each byte of the registers.
  std::vector<std::pair<uint8_t, uint8_t>> places;
  for (unsigned index = 0; index < count; ++index) {
    for (unsigned at = 0; at < 4 * kWarpSize; ++at) {
      unsigned group = at / 16, quad = at / 4 % 4, byte = at % 4;
      if (square)
        places.emplace_back(index / 2 * 16 + quad * 4 + byte,
                            group + index % 2 * 8);
      else if (bytes)
        places.emplace_back(index * 8 + quad * 2 + byte % 2,
                            group + byte / 2 * 8);
      else if (transposed)
        places.emplace_back(index * 8 + quad * 2 + byte / 2,
                            group * 2 + byte % 2);
      else
        places.emplace_back(index * 8 + group, quad * 4 + byte);
    }
  }
  d.converge();
  d.define([=](Warp &warp, Mask active) {
    if (active != kAllLanes)
      return warp.fail("all 32 threads of the warp must execute this");
    Lanes<uint8_t *> rows;
    if (!locate(warp, kAllLanes >> (kWarpSize - 8 * count), address, 16,
                Direction, rows))
      return Step::Fault;
    auto place = places.begin();
    for (Register operand : registers) {
      auto *held =
          reinterpret_cast<uint8_t *>(warp.registers[operand.slot].data());
      for (unsigned at = 0; at < 4 * kWarpSize; ++at, ++place) {
        uint8_t &stored = rows[place->first][place->second];
        Direction == Access::Read ? held[at] = stored : stored = held[at];
      }
    }
    return Step::Done;
  });
}

void sim::addMemoryInstructions(InstructionSet &set) {
  set.general["ld"] = set.general["ldu"] = decodeLd;
  set.general["st"] = decodeSt;
  set.general["atom"] = decodeAtomic<true>;
  set.general["red"] = decodeAtomic<false>;
  set.general["ldmatrix"] = decodeMatrix<Access::Read>;
  set.general["stmatrix"] = decodeMatrix<Access::Write>;
}
