//===- Collective.cpp - Exchanges within a warp ---------------------------===//

#include "../Decoder.h"

using namespace fp8attn;
using namespace fp8attn::sim;

/// Takes the member mask, and makes its lanes meet.
static Register takeMembers(Decoder &d) {
  Register members = d.source(d.next());
  d.converge(members);
  return members;
}

static void decodeShfl(Decoder &d) {
  enum Mode { Up, Down, Butterfly, Index };
  Mode mode = d.requireOneOf<Mode>(
      {{"up", Up}, {"down", Down}, {"bfly", Butterfly}, {"idx", Index}});
  d.require("b32");
  llvm::ArrayRef<Operand> results = d.nextList();
  Register result = d.result(results[0]);
  std::optional<Register> inRange;
  if (results.size() > 1)
    inRange = d.result(results[1]);
  Register value = d.source(d.next()), offset = d.source(d.next()),
           bounds = d.source(d.next());
  takeMembers(d);
  d.define([=](Warp &warp, Mask active) {
    Lanes<uint32_t> values = {};
    Mask valid = 0;
    for (unsigned lane : LanesOf{active}) {
      int self = int(lane), b = int(warp.readLane(offset, lane) % kWarpSize);
      int clamp = int(warp.readLane(bounds, lane) % kWarpSize);
      int segment = int((warp.readLane(bounds, lane) >> 8) % kWarpSize);
      int limit = (self & segment) | (clamp & ~segment);
      int from = mode == Up          ? self - b
                 : mode == Down      ? self + b
                 : mode == Butterfly ? self ^ b
                                     : (self & segment) | (b & ~segment);
      if (mode == Up ? from >= limit : from <= limit)
        valid |= Mask(1) << lane;
      else
        from = self;
      // What an inactive lane supplies is undefined.
      values[lane] =
          active >> from & 1 ? warp.readLane(value, from) : kPoisonWord;
    }
    warp.write(result, values, active);
    if (inRange)
      warp.writeMask(*inRange, valid, active);
    return Step::Done;
  });
}

static void decodeVote(Decoder &d) {
  enum Mode { All, Any, Uniform, Ballot };
  Mode mode = d.requireOneOf<Mode>(
      {{"all", All}, {"any", Any}, {"uni", Uniform}, {"ballot", Ballot}});
  d.require(mode == Ballot ? "b32" : "pred");
  Register result = d.result(d.next());
  Predicate vote = d.predicate(d.next());
  Register members = takeMembers(d);
  d.define([=](Warp &warp, Mask active) {
    Mask votes = warp.readMask(vote);
    Lanes<uint32_t> values = {};
    for (unsigned lane : LanesOf{active}) {
      Mask voters = warp.readLane(members, lane) & active, yes = votes & voters;
      values[lane] = mode == Ballot ? yes
                     : mode == Any ? yes != 0
                                   : yes == voters || (mode == Uniform && !yes);
    }
    warp.write(result, values, active);
    return Step::Done;
  });
}

static void decodeRedux(Decoder &d) {
  using Combine = int64_t (*)(int64_t, int64_t);
  auto combine = d.requireOneOf<Combine>(
      {{"add", [](int64_t a, int64_t b) { return a + b; }},
       {"min", [](int64_t a, int64_t b) { return std::min(a, b); }},
       {"max", [](int64_t a, int64_t b) { return std::max(a, b); }},
       {"and", [](int64_t a, int64_t b) { return a & b; }},
       {"or", [](int64_t a, int64_t b) { return a | b; }},
       {"xor", [](int64_t a, int64_t b) { return a ^ b; }}});
  Type type = d.takeType();
  if (type.kind == Type::Float || type.bits != 32)
    d.fail("unsupported type");
  Register result = d.result(d.next()), value = d.source(d.next());
  Register members = takeMembers(d);
  d.define([=](Warp &warp, Mask active) {
    auto read = [&](unsigned lane) {
      return int64_t(type.extend(warp.readLane(value, lane)));
    };
    Lanes<uint32_t> values = {};
    for (unsigned lane : LanesOf{active}) {
      int64_t total = read(lane);
      for (unsigned other :
           LanesOf{warp.readLane(members, lane) & active & ~(Mask(1) << lane)})
        total = combine(total, read(other));
      values[lane] = total;
    }
    warp.write(result, values, active);
    return Step::Done;
  });
}

/// -0 is below +0. A NaN loses, unless `.NaN` makes it win.
static void decodeFloatRedux(Decoder &d) {
  d.requireTarget(Target::Sm100a);
  d.require("f32");
  bool maximum = d.requireOneOf<bool>({{"min", false}, {"max", true}});
  bool magnitudes = d.take("abs"), propagate = d.take("NaN");
  Register result = d.result(d.next()), value = d.source(d.next());
  Register members = takeMembers(d);
  d.define([=](Warp &warp, Mask active) {
    Lanes<float> inputs = warp.read<float>(value);
    Lanes<uint32_t> values = {};
    for (unsigned lane : LanesOf{active}) {
      float total = std::numeric_limits<float>::quiet_NaN();
      bool anyNaN = false;
      for (unsigned other : LanesOf{warp.readLane(members, lane) & active}) {
        float x = magnitudes ? std::abs(inputs[other]) : inputs[other];
        bool below = total == x ? std::signbit(total) : total < x;
        anyNaN |= std::isnan(x);
        if (!std::isnan(x) && (std::isnan(total) || below == maximum))
          total = x;
      }
      values[lane] = anyNaN && propagate ? 0x7FFFFFFF : kF32.encode(total);
    }
    warp.write(result, values, active);
    return Step::Done;
  });
}

static void decodeElect(Decoder &d) {
  llvm::ArrayRef<Operand> results = d.nextList(2);
  Register leader = d.result(results.front()),
           elected = d.result(results.back());
  Register members = takeMembers(d);
  d.define([=](Warp &warp, Mask active) {
    Lanes<uint32_t> leaders = {}, flags = {};
    for (unsigned lane : LanesOf{active}) {
      leaders[lane] = firstLane(warp.readLane(members, lane) & active);
      flags[lane] = leaders[lane] == lane;
    }
    warp.write(leader, leaders, active);
    warp.write(elected, flags, active);
    return Step::Done;
  });
}

static void decodeActivemask(Decoder &d) {
  d.require("b32");
  d.define([result = d.result(d.next())](Warp &warp, Mask active) {
    Lanes<uint32_t> values;
    values.fill(active);
    warp.write(result, values, active);
    return Step::Done;
  });
}

static void decodeWarpSync(Decoder &d) {
  takeMembers(d);
  d.define([](Warp &, Mask) { return Step::Done; });
}

void sim::addCollectiveInstructions(InstructionSet &set) {
  set.general["shfl.sync"] = decodeShfl;
  set.general["vote.sync"] = decodeVote;
  set.general["redux.sync"] = decodeRedux;
  set.floating["redux.sync"] = decodeFloatRedux;
  set.general["elect.sync"] = decodeElect;
  set.general["activemask"] = decodeActivemask;
  set.general["bar.warp.sync"] = decodeWarpSync;
}
