//===- QuantizeKernel.cpp - One launch for many tile ops ------------------===//

#include "QuantizeKernel.h"

#include "Rebase.h"
#include "TileProgram.h"

#include "mlir/Dialect/LLVMIR/NVVMDialect.h"

using namespace mlir;
using namespace fp8attn;

constexpr int64_t kTileRows = JobShape::kRows;

static int64_t getChannels(const Job &job) {
  return cast<ShapedType>(job.front()->getOperand(0).getType())
      .getShape()
      .back();
}

/// A thread holds runs of 8 channels, and a warp reads whole sectors. For
/// packing, a thread also holds 8 keys that are neighbours once packed, so it
/// transposes in its own registers.
RankedTensorType JobShape::getTile(const Job &job) const {
  Builder b(job.front());
  bool isWide = threads > tile::kGroupSize;
  SmallVector<int64_t> rows, columns;
  if (llvm::any_of(job, llvm::IsaPred<attn::PackOp>)) {
    rows = {4, 16, 32, 0, 0, 64, 0};
    columns = {0, 0, 0, 8, 16, 0, 32};
  } else {
    rows = {0, 0, 0, 1, 2, 4, 8};
    columns = {8, 16, 32, 0, 0, 0, 0};
  }
  if (isWide) {
    size_t bit = rows[0] ? rows.size() : 3;
    rows.insert(rows.begin() + bit, 0);
    columns.insert(columns.begin() + bit, 64);
  }
  int64_t width = llvm::alignTo(getChannels(job), isWide ? 128 : 64);
  return RankedTensorType::get({kTileRows, width}, b.getF32Type(),
                               b.getAttr<tile::LayoutAttr>(rows, columns));
}

/// Whether an op has no bounds, saturation or rotation, and a scale that comes
/// from its own tile and serves all channels.
static bool isPlain(Operation *op) {
  auto quantize = dyn_cast<attn::QuantizeOp>(op);
  if (isa<attn::RotateOp>(op) ||
      (quantize && !fitsInTile(quantize.getBlocks(), kTileRows)))
    return false;
  attn::BlocksAttr blocks = getBlocks(op);
  return !getBounds(op) && (!blocks || blocks.isWhole(attn::Channels)) &&
         (!quantize || (quantize.getStrict() && getOwnScale(quantize)));
}

/// How many tiles a multiprocessor should hold: loads in flight are what fills
/// the memory bus. A tile waits in registers for its scales, and the arithmetic
/// takes as many again.
static int64_t countResidentTiles(Host &host, const Job &job,
                                  RankedTensorType tile) {
  constexpr int64_t kRegisterFileBits = 32 << 16;
  int64_t bits = 16;
  for (Operation *op : job)
    if (Value input = op->getOperand(0);
        host.getBuffer(input) ||
        !isa<attn::CenterOp, attn::DequantizeOp>(input.getDefiningOp()))
      bits = std::max<int64_t>(
          bits, getElementTypeOrSelf(input).getIntOrFloatBitWidth());
  int64_t tiles = kRegisterFileBits / (2 * bits * tile.getNumElements());
  // A spill costs more than a few tiles do, so only the plain case is tight.
  // There, a mean takes a third more.
  if (!llvm::all_of(job, isPlain))
    tiles /= 2;
  else if (llvm::any_of(job, llvm::IsaPred<attn::KeyMeanOp, attn::CenterOp>))
    tiles -= tiles / 4;
  return std::max<int64_t>(tiles, 1);
}

JobShape::JobShape(Host &host, ArrayRef<Job> jobs) : residentTiles(INT64_MAX) {
  bool isWide =
      llvm::any_of(jobs, [](const Job &job) { return getChannels(job) > 64; });
  threads = (isWide ? 2 : 1) * tile::kGroupSize;
  for (const Job &job : jobs)
    residentTiles =
        std::min(residentTiles, countResidentTiles(host, job, getTile(job)));
}

/// What each entry of a stored result is if the op's input has no elements, and
/// so no tile to write it.
static std::optional<double> getEmptyResult(Host &host, Operation *op) {
  if (!host.getBuffer(op->getResult(0)))
    return std::nullopt;
  if (isa<attn::KeyMeanOp>(op))
    return 0;
  auto scale = dyn_cast<attn::ComputeScaleOp>(op);
  if (scale && getSeparateAmax(scale))
    return attn::kMinScale;
  return std::nullopt;
}

Value fp8attn::isEmpty(Host &host, const Job &job) {
  TileBuilder &b = host.builder();
  Values sizes = host.getSizes(job.front()->getOperand(0));
  Value least = b.min(b.min(sizes[attn::Batch], sizes[attn::Heads]),
                      sizes[attn::Sequence]);
  return b.sub(1, b.min(least, 1));
}

void fp8attn::fillEmptyResults(TileBuilder &b, Host &host, const Job &job,
                               RankedTensorType tile) {
  for (Operation *op : job)
    if (std::optional<double> value = getEmptyResult(host, op))
      fillScales(b, host.getBuffer(op->getResult(0)),
                 b.constant(tile::getReducedType(tile, {1, 1}), *value));
}

namespace {
/// The blocks of the grid that run one job. Heads vary fastest: the usual
/// layouts keep them close in memory.
class JobGrid {
public:
  JobGrid(Host &host, const Job &job, Value firstBlock)
      : job(job), sequences(host, job.front()->getOperand(0),
                            getBounds(job.front()).lengths,
                            getBounds(job.front()).offsets) {
    TileBuilder &b = host.builder();
    Values sizes = host.getSizes(job.front()->getOperand(0));
    // A ragged batch without tokens would still count a tile for each sequence.
    Value tileCount = b.mul(sequences.countTiles(host, kTileRows),
                            b.min(sizes[attn::Sequence], 1));
    heads = Divisor(host, sizes[attn::Heads]);
    tiles = Divisor(host, tileCount);
    first = b.convert(firstBlock, b.getI32Type());
    endBlock = b.add(firstBlock, b.mul(b.mul(sizes[attn::Batch], tileCount),
                                       sizes[attn::Heads]));
    end = b.convert(endBlock, b.getI32Type());

    // One more block fills the results of an empty tensor.
    if (llvm::any_of(job,
                     [&](Operation *op) { return getEmptyResult(host, op); })) {
      endBlock = b.add(endBlock, isEmpty(host, job));
      fillEnd = b.convert(endBlock, b.getI32Type());
    }
  }

  Value getEndBlock() const { return endBlock; }

  void build(TileBuilder &b, Host &host, Value block,
             const JobShape &shape) const {
    RankedTensorType type = shape.getTile(job);
    b.buildIf(b.bitAnd(b.atMost(first, block), b.less(block, end)), [&] {
      auto [rest, head] = heads.divide(b, b.sub(block, first));
      auto [batch, tile] = tiles.divide(b, rest);
      TileOrigin origin = sequences.locate(b, batch, head, tile, kTileRows);
      buildGuarded(b, host, job.front(), origin.sequence, [&] {
        TileProgram program(b, host, origin, type);
        for (Operation *op : job)
          program.run(op);
      });
      for (Operation *op : job)
        for (attn::SwizzleScalesOp swizzle : getSwizzles(op))
          ScaleBuffer(host, swizzle).clearPadding(b, batch, head, tile, type);
    });
    if (!fillEnd)
      return;
    b.buildIf(b.bitAnd(b.equal(block, end), b.less(block, fillEnd)),
              [&] { fillEmptyResults(b, host, job, type); });
  }

private:
  const Job &job;
  Sequences sequences;
  Divisor heads, tiles;
  Value first, end, fillEnd, endBlock;
};
} // namespace

void fp8attn::launchQuantizeKernel(Host &host, ArrayRef<Job> jobs) {
  SmallVector<JobGrid, 3> grids;
  Value blocks = host.builder().index(0);
  for (const Job &job : jobs)
    blocks = grids.emplace_back(host, job, blocks).getEndBlock();

  JobShape shape(host, jobs);
  gpu::GPUFuncOp kernel =
      host.launch("quantize", jobs.front().front()->getLoc(), blocks,
                  shape.threads, [&](TileBuilder &b) {
                    Value block = b.getBlockId();
                    for (const JobGrid &grid : grids)
                      grid.build(b, host, block, shape);
                  });
  kernel->setAttr(NVVM::NVVMDialect::getMinctasmAttrName(),
                  host.builder().getI32IntegerAttr(shape.residentTiles));
}
