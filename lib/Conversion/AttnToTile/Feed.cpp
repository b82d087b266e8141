//===- Feed.cpp - A quantizer that runs beside its attention --------------===//

#include "Feed.h"

#include "Rebase.h"
#include "TileProgram.h"

#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"

using namespace mlir;
using namespace fp8attn;

constexpr int64_t kMostThreads = 1024;
/// The feed takes one multiprocessor in this many.
constexpr int64_t kFeedingShare = 2;
/// Below either figure attention would mostly wait, so the feed takes the whole
/// card: its rounds there, and the queries for each head of K.
constexpr int64_t kFewestRounds = 2, kFewestQueries = 512;

bool Feed::canRun(ArrayRef<Job> jobs, attn::FusedOp op) {
  Values data = {op.getQuery(), op.getKey(), op.getValue()};
  auto givesData = [&](Operation *step) {
    return llvm::is_contained(data, step->getResult(0));
  };
  auto readsOwnHead = [&](OpOperand &use, Operation *step) {
    if (use.getOwner() != op)
      return isTileOp(use.getOwner()) || isa<attn::FusedOp>(use.getOwner());
    return givesData(step) || use.get() == op.getKeyMean() ||
           llvm::any_of(attn::kRoles, [&](attn::Role role) {
             attn::ScaledTensor operand = op.getScaledOperand(role);
             return operand.scale == use.get() &&
                    operand.blocks == getBlocks(step);
           });
  };
  // An amax is final only after its last tile, and a view could read any head.
  auto staysInHead = [&](Operation *step) {
    return !isa<attn::AmaxOp>(step) && !getGuard(step) &&
           llvm::all_of(step->getUses(), [&](OpOperand &use) {
             return readsOwnHead(use, step);
           });
  };
  return !op.isRagged() && !getGuard(op) &&
         llvm::all_of(jobs, [&](const Job &job) {
           return llvm::any_of(job, givesData) &&
                  llvm::all_of(job, staysInHead) &&
                  !getBounds(job.front()).offsets;
         });
}

static Value getThread(TileBuilder &b) {
  return b.convert(gpu::ThreadIdOp::create(b, gpu::Dimension::x),
                   b.getI32Type());
}

/// Has the threads of a team bring a tile of `tensor` into L2.
static void prefetch(TileBuilder &b, Host &host, Value tensor,
                     const TileOrigin &origin, int64_t threads) {
  constexpr int64_t kLineBits = 128 * 8;
  Value memref = getChannelRuns(host, tensor);
  auto type = cast<MemRefType>(memref.getType());
  int64_t perLine = kLineBits / type.getElementTypeBitWidth();
  int64_t linesPerRow = llvm::divideCeil(type.getShape().back(), perLine);
  Value member = b.rem(getThread(b), threads);
  Value lastToken = b.sub(origin.sequence.extent, 1);
  for (int64_t first = 0; first < JobShape::kRows * linesPerRow;
       first += threads) {
    Value line = b.add(member, first);
    Values indices = origin.getIndices(b);
    indices[attn::Sequence] =
        b.min(b.add(origin.token, b.div(line, linesPerRow)), lastToken);
    indices[attn::Channels] = b.mul(b.rem(line, linesPerRow), perLine);
    for (Value &index : indices)
      index = b.convert(index, b.getIndexType());
    memref::PrefetchOp::create(b, memref, indices, /*isWrite=*/false,
                               /*localityHint=*/2, /*isDataCache=*/true);
  }
}

/// The shuffle shows ptxas that the value is the same across the warp, which
/// keeps addresses in uniform registers.
static Value getTeam(TileBuilder &b, int64_t threads) {
  return gpu::ShuffleOp::create(b, b.div(getThread(b), threads), 0,
                                tile::kWarpSize, gpu::ShuffleMode::IDX)
      .getShuffleResult();
}

Feed::Feed(Host &host, ArrayRef<Job> jobs, attn::FusedOp op, Value counter)
    : host(host), shape(host, jobs) {
  TileBuilder &b = host.builder();
  auto toI32 = [&](Value value) { return b.convert(value, b.getI32Type()); };
  Values query = host.getSizes(op.getQuery()), key = host.getSizes(op.getKey());
  auto perKeyHead = [&](Value heads) {
    return b.div(heads, b.max(key[attn::Heads], 1));
  };

  Value count = b.index(0);
  for (const Job &job : jobs) {
    Value source = job.front()->getOperand(0);
    Sequences sequences(host, source, getBounds(job.front()).lengths,
                        /*offsets=*/nullptr);
    Value tiles = sequences.countTiles(host, JobShape::kRows);
    Value heads = perKeyHead(host.getSizes(source)[attn::Heads]);
    Value begin = std::exchange(count, b.add(count, b.mul(heads, tiles)));
    shares.push_back({job, sequences, Divisor(host, tiles), toI32(heads),
                      toI32(begin), toI32(count), toI32(isEmpty(host, job))});
  }
  Value allHeads = b.mul(key[attn::Batch], key[attn::Heads]);
  Value total = b.mul(allHeads, count);
  host.require(b.atMost(total, int64_t(1) << 30),
               "the call has {0} tiles to quantize; the limit is 2^30", total);
  keyHeads = Divisor(host, key[attn::Heads]);
  tilesPerHead = Divisor(host, count);
  flagsPerHead = toI32(count);
  numTiles = toI32(total);
  flags = memref::AllocOp::create(b, {OpFoldResult(total)}, b.getI32Type());

  Value all = tile::MultiprocessorCountOp::create(b);
  Value queries = b.mul(perKeyHead(query[attn::Heads]), query[attn::Sequence]);
  Value sharesCard =
      b.bitAnd(b.less(b.mul(all, getTeams() * kFewestRounds), total),
               b.atMost(kFewestQueries, queries));
  isBeside = toI32(b.select(sharesCard, b.index(1), 0));
  launchMeans(b.select(sharesCard, allHeads, 0));
  launch(op.getLoc(),
         b.clamp(total, 1,
                 b.select(sharesCard, b.ceilDiv(all, kFeedingShare), all)),
         counter);
}

/// The teams of one block fill a multiprocessor, as a launch's blocks would.
int64_t Feed::getTeams() const {
  return std::min(shape.residentTiles, kMostThreads / shape.threads);
}

/// Every tile would otherwise find its head's mean anew, which takes a third of
/// its instructions.
void Feed::launchMeans(Value heads) const {
  for (const Share &share : shares)
    for (Operation *step :
         llvm::make_filter_range(share.job, llvm::IsaPred<attn::KeyMeanOp>))
      host.launch(
          "key_mean", step->getLoc(), heads, shape.threads,
          [&](TileBuilder &b) {
            auto [batch, head] = keyHeads.divide(b, b.getBlockId());
            TileOrigin origin = share.sequences.locate(b, batch, head, b.i32(0),
                                                       JobShape::kRows);
            TileProgram(b, host, origin, shape.getTile(share.job)).run(step);
          });
}

void Feed::launch(Location loc, Value blocks, Value counter) const {
  Value numBlocks = host.builder().convert(blocks, host.builder().getI32Type());
  gpu::GPUFuncOp kernel = host.launchUnordered(
      "feed", loc, blocks, getTeams() * shape.threads, [&](TileBuilder &b) {
        Value team = b.mul(getTeam(b, shape.threads), numBlocks);
        Value first = b.add(team, b.getBlockId());
        Value stride = b.mul(numBlocks, getTeams());
        buildStart(b, first, stride, counter);
        b.buildFor(first, numTiles, stride, {}, [&](Value tile, ValueRange) {
          buildTile(b, tile, b.add(tile, stride));
          return Values();
        });
      });
  kernel->setAttr(NVVM::NVVMDialect::getMinctasmAttrName(),
                  host.builder().getI32IntegerAttr(1));
}

/// If attention will not wait for this launch, it must start after the previous
/// one has ended, and find the flags cleared.
void Feed::buildStart(TileBuilder &b, Value first, Value stride,
                      Value counter) const {
  b.buildIf(b.negate(runsBeside(b)), [&] { tile::AdmitNextOp::create(b); });
  tile::AwaitPreviousOp::create(b);
  b.buildIf(b.equal(first, 0), [&] {
    memref::StoreOp::create(b, b.i32(0), counter);
    for (const Share &share : shares)
      b.buildIf(b.less(0, share.isEmpty), [&] {
        fillEmptyResults(b, host, share.job, shape.getTile(share.job));
      });
  });
  b.buildIf(runsBeside(b), [&] {
    b.buildFor(first, numTiles, stride, {}, [&](Value tile, ValueRange) {
      memref::StoreOp::create(b, b.i32(0), flags,
                              b.convert(tile, b.getIndexType()));
      return Values();
    });
    tile::AdmitNextOp::create(b, /*publishing=*/true);
  });
}

void Feed::locate(
    TileBuilder &b, Value tile,
    function_ref<void(const Job &, const TileOrigin &)> body) const {
  auto [group, place] = tilesPerHead.divide(b, tile);
  auto [batch, keyHead] = keyHeads.divide(b, group);
  for (const Share &share : shares)
    b.buildIf(
        b.bitAnd(b.atMost(share.begin, place), b.less(place, share.end)), [&] {
          auto [member, number] =
              share.tiles.divide(b, b.sub(place, share.begin));
          Value head = b.add(b.mul(keyHead, share.heads), member);
          body(share.job,
               share.sequences.locate(b, batch, head, number, JobShape::kRows));
        });
}

void Feed::buildTile(TileBuilder &b, Value tile, Value next) const {
  b.buildIf(b.less(next, numTiles), [&] {
    locate(b, next, [&](const Job &job, const TileOrigin &origin) {
      prefetch(b, host, job.front()->getOperand(0), origin, shape.threads);
    });
  });
  locate(b, tile, [&](const Job &job, const TileOrigin &origin) {
    TileProgram program(b, host, origin, shape.getTile(job));
    for (Operation *step : job)
      if (auto mean = dyn_cast<attn::KeyMeanOp>(step))
        program.runUnlessStored(mean, runsBeside(b));
      else
        program.run(step);
  });
  b.buildIf(runsBeside(b),
            [&] { tile::RaiseFlagOp::create(b, flags, tile, shape.threads); });
}

Value Feed::runsBeside(TileBuilder &b) const { return b.less(0, isBeside); }

void Feed::awaitStart(TileBuilder &b) const {
  b.buildIf(b.negate(runsBeside(b)), [&] { tile::AwaitPreviousOp::create(b); });
}

void Feed::await(TileBuilder &b, Value batch, Value keyHead) const {
  Value begin =
      b.mul(b.add(b.mul(batch, keyHeads.get()), keyHead), flagsPerHead);
  Value count = b.mul(flagsPerHead, isBeside);
  tile::AwaitFlagsOp::create(b, flags, begin, b.add(begin, count));
}
