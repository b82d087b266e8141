//===- Host.cpp - The host function: buffers, checks, launches ------------===//

#include "Host.h"

#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Dialect/Utils/IndexingUtils.h"
#include "mlir/IR/Matchers.h"
#include "mlir/Transforms/RegionUtils.h"
#include "llvm/ADT/TypeSwitch.h"
#include "llvm/Support/FormatVariadic.h"

using namespace mlir;
using namespace fp8attn;

using tile::TileDialect;

/// A boolean takes a byte.
static Type getStorageType(ShapedType tensor) {
  Type element = tensor.getElementType();
  return element.isInteger(1) ? IntegerType::get(element.getContext(), 8)
                              : element;
}

static TileDialect &getDialect(MLIRContext *context) {
  return *context->getLoadedDialect<TileDialect>();
}

/// The name that a location gives, or `prefix` with a number.
static StringAttr getName(Location loc, StringRef prefix, unsigned number) {
  if (auto named = dyn_cast<NameLoc>(loc))
    return named.getName();
  return StringAttr::get(loc.getContext(), prefix + Twine(number));
}

Host::Host(func::FuncOp source, gpu::GPUModuleOp kernels)
    : source(source), moduleSymbols(source->getParentOp()),
      kernelSymbols(kernels), b(source.getLoc(), source) {
  function =
      func::FuncOp::create(b, source.getName(), b.getFunctionType({}, {}));
  b.setInsertionPointToEnd(function.addEntryBlock());
  for (BlockArgument argument : source.getArguments())
    bind(argument,
         addArgument(cast<RankedTensorType>(argument.getType()),
                     getName(argument.getLoc(), "arg", argument.getArgNumber()),
                     /*isResult=*/false));
  for (OpOperand &returned : source.front().getTerminator()->getOpOperands())
    addResult(returned.get(),
              b.getStringAttr("result" + Twine(returned.getOperandNumber())));
}

Value Host::addArgument(RankedTensorType type, StringAttr name, bool isResult) {
  SmallVector<int64_t> strides(type.getRank(), ShapedType::kDynamic);
  auto memref = MemRefType::get(type.getShape(), getStorageType(type),
                                b.getAttr<StridedLayoutAttr>(0, strides));
  TileDialect &dialect = getDialect(b.getContext());
  NamedAttrList attributes;
  attributes.set(dialect.getNameAttrHelper().getName(), name);
  if (isResult)
    attributes.set(dialect.getResultAttrHelper().getName(), b.getUnitAttr());
  (void)function.insertArgument(function.getNumArguments(), memref,
                                attributes.getDictionary(b.getContext()),
                                source.getLoc());
  return function.getArguments().back();
}

/// Whatever computes a returned tensor writes it in place, through any
/// transposes in between.
void Host::addResult(Value tensor, StringAttr name) {
  Value memref = addArgument(cast<RankedTensorType>(tensor.getType()), name,
                             /*isResult=*/true);
  results[tensor] = buffers[tensor] = memref;
  while (auto view = tensor.getDefiningOp<linalg::TransposeOp>()) {
    tensor = view.getInput();
    memref = transpose(memref, invertPermutationVector(view.getPermutation()));
    buffers[tensor] = memref;
  }
}

Value Host::transpose(Value memref, ArrayRef<int64_t> permutation) {
  return memref::TransposeOp::create(
      b, memref,
      AffineMapAttr::get(
          AffineMap::getPermutationMap(permutation, b.getContext())));
}

Value Host::addConstant(DenseElementsAttr value) {
  ShapedType tensor = value.getType();
  Type element = getStorageType(tensor);
  if (element != tensor.getElementType())
    value =
        value.mapValues(element, [](const APInt &bit) { return bit.zext(8); });
  auto type = MemRefType::get(tensor.getShape(), element);
  OpBuilder outside(function);
  auto global = memref::GlobalOp::create(
      outside, b.getLoc(), "constant", b.getStringAttr("private"), type, value,
      /*constant=*/true, /*alignment=*/nullptr);
  return memref::GetGlobalOp::create(b, type, moduleSymbols.insert(global));
}

void Host::bind(Value tensor, Value memref) {
  buffers[tensor] = memref;
  setSizes(tensor,
           getValueOrCreateConstantIndexOp(
               b, b.getLoc(), memref::getMixedSizes(b, b.getLoc(), memref)));
}

void Host::setSizes(Value tensor, ValueRange values) {
  sizes[tensor] = values;
  if (Value result = results.lookup(tensor))
    tile::BindShapeOp::create(b, result, values);
}

void Host::allocate(Value tensor) {
  if (getBuffer(tensor))
    return;
  auto type = cast<RankedTensorType>(tensor.getType());
  Type element = getStorageType(type);
  SmallVector<OpFoldResult> shape;
  for (auto [size, known] : llvm::zip(sizes.at(tensor), type.getShape()))
    shape.push_back(ShapedType::isStatic(known) ? b.getIndexAttr(known)
                                                : OpFoldResult(size));
  SmallVector<OpFoldResult> padded = shape;
  if (!shape.empty() && element.getIntOrFloatBitWidth() == 8 &&
      ShapedType::isStatic(type.getShape().back()))
    padded.back() =
        b.getIndexAttr(llvm::alignTo(type.getShape().back(), kRowAlignment));

  Value memref = memref::AllocOp::create(b, padded, element);
  if (padded != shape)
    memref = memref::SubViewOp::create(
        b, memref, SmallVector<OpFoldResult>(shape.size(), b.getIndexAttr(0)),
        shape, SmallVector<OpFoldResult>(shape.size(), b.getIndexAttr(1)));
  buffers[tensor] = memref;
}

Value Host::getScratch(Attribute name, ValueRange sizes) {
  Value &memref = scratch[name];
  if (!memref)
    memref =
        memref::AllocOp::create(b, getAsOpFoldResult(sizes), b.getF32Type());
  return memref;
}

bool Host::isHostOp(Operation *op) {
  return isa<arith::ConstantOp, linalg::TransposeOp, tensor::CastOp,
             tensor::DimOp, tensor::EmptyOp, tensor::ExtractSliceOp>(op) ||
         (isa<arith::ArithDialect>(op->getDialect()) &&
          llvm::all_of(op->getResultTypes(),
                       llvm::IsaPred<IndexType, IntegerType>));
}

LogicalResult Host::translate(Operation *op) {
  b.setLoc(op->getLoc());
  Value result = op->getResult(0);
  auto mapScalars = [&](ArrayRef<OpFoldResult> values) {
    return llvm::map_to_vector(values, [&](OpFoldResult value) {
      auto dynamic = dyn_cast<Value>(value);
      return dynamic ? scalars.lookup(dynamic) : value;
    });
  };

  if (auto view = dyn_cast<linalg::TransposeOp>(op)) {
    ArrayRef<int64_t> permutation = view.getPermutation();
    if (!getBuffer(result))
      buffers[result] = transpose(getBuffer(view.getInput()), permutation);
    setSizes(result, applyPermutation(getSizes(view.getInput()), permutation));
  } else if (auto slice = dyn_cast<tensor::ExtractSliceOp>(op)) {
    Value whole = getBuffer(slice.getSource());
    auto offsets = mapScalars(slice.getMixedOffsets());
    auto extents = mapScalars(slice.getMixedSizes());
    auto steps = mapScalars(slice.getMixedStrides());
    for (auto [axis, size] : llvm::enumerate(getSizes(slice.getSource()))) {
      Values x = getValueOrCreateConstantIndexOp(
          b, b.getLoc(), {offsets[axis], extents[axis], steps[axis]});
      Value last = b.add(x[0], b.mul(b.sub(x[1], 1), x[2]));
      require(b.bitAnd(b.atMost(0, b.min(b.min(x[0], x[1]), x[2])),
                       b.less(last, size)),
              "a slice of {0} elements from {1} does not fit in axis " +
                  Twine(axis) + ", which has {2}",
              {x[1], x[0], size});
    }
    MemRefType type = memref::SubViewOp::inferRankReducedResultType(
        slice.getType().getShape(), cast<MemRefType>(whole.getType()), offsets,
        extents, steps);
    bind(result,
         memref::SubViewOp::create(b, type, whole, offsets, extents, steps));
  } else if (auto castOp = dyn_cast<tensor::CastOp>(op)) {
    auto type = dyn_cast<RankedTensorType>(castOp.getType());
    if (!type)
      return op->emitOpError("gives a tensor without a rank");
    Value memref = getBuffer(castOp.getSource());
    bind(result,
         memref::CastOp::create(
             b, cast<ShapedType>(memref.getType()).clone(type.getShape()),
             memref));
    requireSizes(castOp.getSource(), "a cast tensor", getSizes(result));
  } else if (auto dim = dyn_cast<tensor::DimOp>(op)) {
    std::optional<int64_t> axis = dim.getConstantIndex();
    Values all = getSizes(dim.getSource());
    if (!axis || *axis < 0 || *axis >= std::ssize(all))
      return op->emitOpError("needs a constant axis of its tensor");
    scalars.map(result, all[*axis]);
  } else if (auto empty = dyn_cast<tensor::EmptyOp>(op)) {
    setSizes(result, getValueOrCreateConstantIndexOp(
                         b, b.getLoc(), mapScalars(empty.getMixedSizes())));
  } else if (isa<RankedTensorType>(result.getType())) {
    DenseElementsAttr value;
    if (!matchPattern(result, m_Constant(&value)))
      return op->emitOpError("must hold its elements as a dense attribute");
    bind(result, addConstant(value));
  } else {
    b.clone(*op, scalars);
  }
  return success();
}

Value Host::getRows(Value tensor, int64_t alignment) {
  Value memref = getBuffer(tensor), root = memref;
  while (
      isa_and_present<memref::CastOp, memref::SubViewOp, memref::TransposeOp>(
          root.getDefiningOp()))
    root = root.getDefiningOp()->getOperand(0);

  TileDialect &dialect = getDialect(b.getContext());
  StringRef name = "an intermediate tensor";
  if (auto argument = dyn_cast<BlockArgument>(root)) {
    unsigned number = argument.getArgNumber();
    StringAttr key = dialect.getAlignmentAttrHelper().getName();
    if (auto earlier = function.getArgAttrOfType<IntegerAttr>(number, key))
      alignment = std::max(alignment, earlier.getInt());
    function.setArgAttr(number, key, b.getI64IntegerAttr(alignment));
    name = function.getArgAttrOfType<StringAttr>(
        number, dialect.getNameAttrHelper().getName());
  }

  auto type = cast<MemRefType>(memref.getType());
  auto layout = memref::ExtractStridedMetadataOp::create(b, memref);
  Value step = layout.getStrides().back();
  require(b.equal(step, 1),
          name + " needs neighbouring channels, but their stride is {0}", step);
  Value start = b.mul(layout.getOffset(), type.getElementTypeBitWidth() / 8);
  require(b.equal(b.rem(start, alignment), 0),
          "a slice of " + name + " starts at byte {0}, not at a multiple of " +
              Twine(alignment),
          start);

  auto [strides, offset] = type.getStridesAndOffset();
  if (!ShapedType::isDynamic(strides.back()))
    return memref;
  strides.back() = 1;
  auto rows = MemRefType::get(type.getShape(), type.getElementType(),
                              b.getAttr<StridedLayoutAttr>(offset, strides));
  // A kernel would take each further view as parameters of its own.
  for (Operation *user : memref.getUsers())
    if (auto view = dyn_cast<memref::CastOp>(user);
        view && view.getType() == rows)
      return view;
  return memref::CastOp::create(b, rows, memref);
}

void Host::require(Value condition, const Twine &message, ValueRange values) {
  if (!matchPattern(condition, m_One()))
    tile::RequireOp::create(b, condition, b.getStringAttr(message), values);
}

void Host::requireSizes(Value tensor, StringRef role, ValueRange expected) {
  if (!tensor)
    return;
  for (const auto &[axis, size, wanted] :
       llvm::enumerate(getSizes(tensor), expected))
    require(b.equal(size, wanted),
            "axis " + Twine(axis) + " of " + role +
                " has {0} elements, but the other operands need {1}",
            {size, wanted});
}

void Host::zero(Value memref) {
  gpu::MemsetOp::create(b, Type(), ValueRange(), memref,
                        b.constant(getElementTypeOrSelf(memref), 0));
}

gpu::GPUFuncOp Host::launch(StringRef name, Location loc, Value blocks,
                            int64_t threads, KernelPart body,
                            KernelPart setup) {
  return launchUnordered(name, loc, blocks, threads, [&](TileBuilder &b) {
    tile::AdmitNextOp::create(b);
    if (setup)
      setup(b);
    tile::AwaitPreviousOp::create(b);
    body(b);
  });
}

gpu::GPUFuncOp Host::launchUnordered(StringRef name, Location loc, Value blocks,
                                     int64_t threads, KernelPart body) {
  TileBuilder kernelBuilder(loc, b.getContext());
  auto kernel =
      gpu::GPUFuncOp::create(kernelBuilder, name, b.getFunctionType({}, {}));
  kernelSymbols.insert(kernel);
  kernel->setAttr(gpu::GPUDialect::getKernelFuncAttrName(), b.getUnitAttr());
  kernel.setKnownBlockSize(ArrayRef<int32_t>{int32_t(threads), 1, 1});
  kernelBuilder.setInsertionPointToEnd(&kernel.front());
  body(kernelBuilder);
  gpu::ReturnOp::create(kernelBuilder);

  SetVector<Value> captured;
  kernel.walk([&](Operation *op) {
    for (Value operand : op->getOperands())
      if (operand.getParentRegion() == &function.getBody())
        captured.insert(operand);
  });
  kernelBuilder.setInsertionPointToStart(&kernel.front());
  Values operands;
  for (Value outer : captured) {
    Value inner;
    if (matchPattern(outer, m_Constant())) {
      inner = kernelBuilder.clone(*outer.getDefiningOp())->getResult(0);
    } else {
      operands.push_back(outer);
      inner = kernel.front().addArgument(outer.getType(), loc);
    }
    replaceAllUsesInRegionWith(outer, inner, kernel.getBody());
  }
  kernel.setType(b.getFunctionType(ValueRange(operands).getTypes(), {}));

  b.setLoc(loc);
  Value one = b.index(1);
  auto launch =
      gpu::LaunchFuncOp::create(b, kernel, gpu::KernelDim3{blocks, one, one},
                                gpu::KernelDim3{b.index(threads), one, one},
                                /*dynamicSharedMemorySize=*/nullptr, operands);
  getDialect(b.getContext())
      .getOverlapsPreviousAttrHelper()
      .setAttr(launch, b.getUnitAttr());
  return kernel;
}

void Host::finish() {
  func::ReturnOp::create(b);
  source.erase();
}
