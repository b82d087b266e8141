//===- LaunchPlan.cpp - From a host function to a launch plan -------------===//
//
// Interprets the function once, symbolically: an integer becomes an expression,
// and a memref a strided view whose fields are expressions.
//
//===----------------------------------------------------------------------===//

#include "fp8attn/Target/LaunchPlan.h"

#include "PlanBuilder.h"
#include "fp8attn/Dialect/Tile/IR/Tile.h"
#include "fp8attn/Runtime/Device.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/Utils/StaticValueUtils.h"
#include "mlir/IR/Matchers.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace fp8attn;
using artifact::Opcode;
using artifact::ParameterKind;

namespace {

struct View {
  /// The buffer underneath, for messages.
  std::string name;
  Expr base;
  /// In elements, like the strides.
  Expr offset;
  SmallVector<Expr> sizes;
  SmallVector<Expr> strides;
};

class Exporter {
public:
  explicit Exporter(artifact::ProgramT &program)
      : program(program), plan(*program.plan), build(plan) {}

  LogicalResult run(func::FuncOp function);

private:
  LogicalResult declare(func::FuncOp function, BlockArgument argument);
  LogicalResult visit(Operation *op);

  LogicalResult visitArithmetic(Operation *op, Opcode opcode, bool isUnsigned);
  LogicalResult visitCast(Operation *op);
  LogicalResult visit(arith::ConstantOp op);
  LogicalResult visit(arith::CmpIOp op);
  LogicalResult visit(arith::SelectOp op);
  LogicalResult visit(tile::MultiprocessorCountOp op);

  LogicalResult visit(memref::AllocOp op);
  LogicalResult visit(memref::GetGlobalOp op);
  LogicalResult visit(memref::DimOp op);
  LogicalResult visit(memref::ExtractAlignedPointerAsIndexOp op);
  LogicalResult visit(memref::ExtractStridedMetadataOp op);
  LogicalResult visit(memref::CastOp op);
  LogicalResult visit(memref::ReinterpretCastOp op);
  LogicalResult visit(memref::SubViewOp op);
  LogicalResult visit(memref::TransposeOp op);

  LogicalResult visit(tile::BindShapeOp op);
  LogicalResult visit(tile::RequireOp op);
  LogicalResult visit(tile::TensorMapOp op);
  LogicalResult visit(gpu::MemsetOp op);
  LogicalResult visit(gpu::LaunchFuncOp op);

  Expr get(OpFoldResult value);
  SmallVector<Expr> getAll(ArrayRef<OpFoldResult> values);
  LogicalResult define(Value value, Expr expression);
  LogicalResult define(Value value, View view);
  void defineBuffer(Value value, StringRef name, Expr base,
                    ArrayRef<Expr> sizes);
  SmallVector<Expr> getRowMajorStrides(ArrayRef<Expr> sizes);
  Expr getAddress(Value memref);
  Expr getBytes(Value memref);
  void requireSize(const View &view, size_t axis, Expr size);
  void requireStride(const View &view, size_t axis, Expr stride);
  void requireNonNegative(Operation *op);

  artifact::ProgramT &program;
  artifact::PlanT &plan;
  PlanBuilder build;
  DenseMap<Value, Expr> scalars;
  DenseMap<Value, View> views;
  DenseMap<Value, uint32_t> tensorMaps;
};

} // namespace

/// Zero unless the elements fill whole bytes.
static unsigned getElementBytes(Value memref) {
  Type type = cast<MemRefType>(memref.getType()).getElementType();
  return type.isIntOrFloat() && type.getIntOrFloatBitWidth() % 8 == 0
             ? type.getIntOrFloatBitWidth() / 8
             : 0;
}

static unsigned getBitWidth(Type type) {
  return type.isIntOrFloat() ? type.getIntOrFloatBitWidth() : 64;
}

//===----------------------------------------------------------------------===//
// Values
//===----------------------------------------------------------------------===//

Expr Exporter::get(OpFoldResult value) {
  if (auto dynamic = dyn_cast<Value>(value))
    return scalars.at(dynamic);
  return build.literal(cast<IntegerAttr>(cast<Attribute>(value)).getInt());
}

SmallVector<Expr> Exporter::getAll(ArrayRef<OpFoldResult> values) {
  return llvm::map_to_vector(values,
                             [&](OpFoldResult value) { return get(value); });
}

LogicalResult Exporter::define(Value value, Expr expression) {
  scalars[value] = expression;
  return success();
}

LogicalResult Exporter::define(Value value, View view) {
  views[value] = std::move(view);
  return success();
}

SmallVector<Expr> Exporter::getRowMajorStrides(ArrayRef<Expr> sizes) {
  SmallVector<Expr> strides;
  for (size_t axis = 0; axis < sizes.size(); ++axis)
    strides.push_back(build.product(sizes.drop_front(axis + 1)));
  return strides;
}

void Exporter::defineBuffer(Value value, StringRef name, Expr base,
                            ArrayRef<Expr> sizes) {
  views[value] = {name.str(), base, build.literal(0), llvm::to_vector(sizes),
                  getRowMajorStrides(sizes)};
  plan.buffers.emplace_back(base, getBytes(value));
}

Expr Exporter::getAddress(Value memref) {
  const View &view = views.at(memref);
  return build.add(
      view.base,
      build.mul(view.offset, build.literal(getElementBytes(memref))));
}

Expr Exporter::getBytes(Value memref) {
  Expr elements = build.product(views.at(memref).sizes);
  return build.mul(elements, build.literal(getElementBytes(memref)));
}

void Exporter::requireSize(const View &view, size_t axis, Expr size) {
  build.require(build.equal(view.sizes[axis], size),
                "axis " + Twine(axis) + " of " + view.name +
                    " has size {0}, but must have size {1}",
                {view.sizes[axis], size});
}

void Exporter::requireStride(const View &view, size_t axis, Expr stride) {
  if (view.strides[axis] == stride)
    return;
  Expr isEmpty = build.negate(build.product(view.sizes));
  Expr isUnit = build.equal(view.sizes[axis], build.literal(1));
  Expr isUnused = build.either(isEmpty, isUnit);
  build.require(build.either(isUnused, build.equal(view.strides[axis], stride)),
                "axis " + Twine(axis) + " of " + view.name +
                    " has stride {0}, but must have stride {1}",
                {view.strides[axis], stride});
}

//===----------------------------------------------------------------------===//
// The function
//===----------------------------------------------------------------------===//

LogicalResult Exporter::run(func::FuncOp function) {
  if (function.getNumResults() != 0 || !function.getBody().hasOneBlock())
    return emitError(function.getLoc(),
                     "a host function must have one block and no results");
  plan.workspaceBytes = build.literal(0);
  for (BlockArgument argument : function.getArguments())
    if (failed(declare(function, argument)))
      return failure();
  for (Operation &op : function.front().without_terminator())
    if (failed(visit(&op)))
      return failure();
  if (runtime::Status status = artifact::verify(program); status.failed())
    return emitError(function.getLoc(), "cannot export a launch plan: ")
           << status.message();
  return success();
}

LogicalResult Exporter::declare(func::FuncOp function, BlockArgument argument) {
  unsigned index = argument.getArgNumber();
  auto refuse = [&] {
    return emitError(argument.getLoc(), "argument ") << index << " must ";
  };
  auto type = dyn_cast<MemRefType>(argument.getType());
  SmallVector<int64_t> strides;
  int64_t offset;
  if (!type || failed(type.getStridesAndOffset(strides, offset)) ||
      offset != 0 || getElementBytes(argument) == 0)
    return refuse() << "be a strided memref of whole bytes at offset 0, but is "
                    << argument.getType();
  auto name = function.getArgAttrOfType<StringAttr>(index, "tile.name");
  if (!name)
    return refuse() << "have a 'tile.name'";
  bool isResult = function.getArgAttr(index, "tile.result") != nullptr;
  if (!isResult && !plan.results.empty())
    return refuse() << "come before the results";

  auto &tensor = *(isResult ? plan.results : plan.arguments)
                      .emplace_back(std::make_unique<artifact::TensorT>());
  tensor.name = name.str();
  llvm::raw_string_ostream(tensor.elementType) << type.getElementType();
  tensor.alignment = tensor.elementBytes = getElementBytes(argument);
  if (auto bytes =
          function.getArgAttrOfType<IntegerAttr>(index, "tile.alignment"))
    tensor.alignment = std::max<int64_t>(tensor.alignment, bytes.getInt());

  View view = {describeTensor(plan, index),
               build.create(Opcode::Address, index), build.literal(0)};
  for (auto [axis, size, stride] : llvm::enumerate(type.getShape(), strides)) {
    auto &rule = *tensor.axes.emplace_back(std::make_unique<artifact::AxisT>());
    if (ShapedType::isStatic(size))
      rule.size = build.literal(size);
    if (ShapedType::isStatic(stride))
      rule.stride = stride;
    view.sizes.push_back(rule.size ? *rule.size
                                   : build.create(Opcode::Size, index, axis));
    view.strides.push_back(rule.stride
                               ? build.literal(stride)
                               : build.create(Opcode::Stride, index, axis));
  }
  if (type.getLayout().isIdentity()) {
    SmallVector<Expr> rowMajor = getRowMajorStrides(view.sizes);
    for (auto [axis, stride] : llvm::enumerate(rowMajor))
      requireStride(view, axis, stride);
    view.strides = rowMajor;
  }
  return define(argument, view);
}

LogicalResult Exporter::visit(Operation *op) {
  for (Value result : op->getResults()) {
    Type type = result.getType();
    bool isScalar = type.isIntOrIndexOrFloat() && getBitWidth(type) <= 64;
    if (!isScalar && !isa<tile::TensorMapType>(type) &&
        !(isa<MemRefType>(type) && getElementBytes(result)))
      return emitError(op->getLoc(), "a launch plan has no values of type ")
             << type;
  }

  auto asSigned = [&](Opcode opcode) {
    return [=, this](auto) { return visitArithmetic(op, opcode, false); };
  };
  auto asUnsigned = [&](Opcode opcode) {
    return [=, this](auto) { return visitArithmetic(op, opcode, true); };
  };
  return TypeSwitch<Operation *, LogicalResult>(op)
      .Case<arith::AddIOp>(asSigned(Opcode::Add))
      .Case<arith::SubIOp>(asSigned(Opcode::Sub))
      .Case<arith::MulIOp>(asSigned(Opcode::Mul))
      .Case<arith::DivSIOp>(asSigned(Opcode::Div))
      .Case<arith::CeilDivSIOp>(asSigned(Opcode::CeilDiv))
      .Case<arith::FloorDivSIOp>(asSigned(Opcode::FloorDiv))
      .Case<arith::RemSIOp>(asSigned(Opcode::Rem))
      .Case<arith::MinSIOp>(asSigned(Opcode::Min))
      .Case<arith::MaxSIOp>(asSigned(Opcode::Max))
      .Case<arith::AndIOp>(asSigned(Opcode::And))
      .Case<arith::OrIOp>(asSigned(Opcode::Or))
      .Case<arith::XOrIOp>(asSigned(Opcode::Xor))
      .Case<arith::ShLIOp>(asSigned(Opcode::ShiftLeft))
      .Case<arith::ShRSIOp>(asSigned(Opcode::ShiftRight))
      .Case<arith::DivUIOp>(asUnsigned(Opcode::Div))
      .Case<arith::CeilDivUIOp>(asUnsigned(Opcode::CeilDiv))
      .Case<arith::RemUIOp>(asUnsigned(Opcode::Rem))
      .Case<arith::MinUIOp>(asUnsigned(Opcode::Min))
      .Case<arith::MaxUIOp>(asUnsigned(Opcode::Max))
      .Case<arith::ShRUIOp>(asUnsigned(Opcode::ShiftRight))
      .Case<arith::IndexCastOp, arith::IndexCastUIOp, arith::ExtSIOp,
            arith::ExtUIOp, arith::TruncIOp>(
          [&](auto) { return visitCast(op); })
      .Case<arith::ConstantOp, arith::CmpIOp, arith::SelectOp, memref::AllocOp,
            memref::GetGlobalOp, memref::DimOp,
            memref::ExtractAlignedPointerAsIndexOp,
            memref::ExtractStridedMetadataOp, memref::CastOp,
            memref::ReinterpretCastOp, memref::SubViewOp, memref::TransposeOp,
            tile::MultiprocessorCountOp, tile::BindShapeOp, tile::RequireOp,
            tile::TensorMapOp, gpu::MemsetOp, gpu::LaunchFuncOp>(
          [&](auto typed) { return visit(typed); })
      .Default([&](Operation *) {
        return emitError(op->getLoc(), "'")
               << op->getName() << "' cannot be part of a launch plan";
      });
}

//===----------------------------------------------------------------------===//
// Scalars
//===----------------------------------------------------------------------===//

// An i1 is held as 0 or 1, and any other integer as its signed value. A call in
// which an op would wrap is refused.

static void requireFit(PlanBuilder &build, Expr value, Type type) {
  unsigned bits = getBitWidth(type);
  if (bits < 64)
    build.requireRange(value, bits == 1 ? 0 : llvm::minIntN(bits),
                       bits == 1 ? 1 : llvm::maxIntN(bits),
                       "the tensors are too large for " + Twine(bits) +
                           "-bit indices: a size, stride or count");
}

/// Unsigned ops agree with signed ones on such operands.
void Exporter::requireNonNegative(Operation *op) {
  for (Value operand : op->getOperands())
    build.require(build.lessEqual(build.literal(0), get(operand)),
                  "an operand of " + op->getName().getStringRef() +
                      " is negative: {0}",
                  get(operand));
}

LogicalResult Exporter::visitArithmetic(Operation *op, Opcode opcode,
                                        bool isUnsigned) {
  if (isUnsigned)
    requireNonNegative(op);
  Expr result =
      build.create(opcode, get(op->getOperand(0)), get(op->getOperand(1)));
  if (isa<arith::AddIOp, arith::SubIOp, arith::MulIOp, arith::ShLIOp>(op))
    requireFit(build, result, op->getResult(0).getType());
  return define(op->getResult(0), result);
}

LogicalResult Exporter::visitCast(Operation *op) {
  Value from = op->getOperand(0), to = op->getResult(0);
  Expr value = get(from);
  if (isa<arith::ExtUIOp, arith::IndexCastUIOp>(op))
    requireNonNegative(op);
  else if (from.getType().isInteger(1))
    value = build.mul(value, build.literal(-1));
  if (getBitWidth(to.getType()) < getBitWidth(from.getType()))
    requireFit(build, value, to.getType());
  return define(to, value);
}

LogicalResult Exporter::visit(arith::ConstantOp op) {
  auto real = dyn_cast<FloatAttr>(op.getValue());
  APInt bits = real ? real.getValue().bitcastToAPInt()
                    : cast<IntegerAttr>(op.getValue()).getValue();
  return define(op,
                build.literal(bits.getBitWidth() == 1 ? bits.getBoolValue()
                                                      : bits.getSExtValue()));
}

LogicalResult Exporter::visit(arith::CmpIOp op) {
  using enum arith::CmpIPredicate;
  auto is = [&](auto... predicates) {
    return ((op.getPredicate() == predicates) || ...);
  };
  if (is(ult, ule, ugt, uge))
    requireNonNegative(op);
  Expr a = get(op.getLhs()), b = get(op.getRhs());
  if (is(slt, ult, sge, uge))
    std::swap(a, b);
  Expr result = is(eq, ne) ? build.equal(a, b) : build.lessEqual(a, b);
  return define(op, is(ne, slt, ult, sgt, ugt) ? build.negate(result) : result);
}

LogicalResult Exporter::visit(arith::SelectOp op) {
  if (!scalars.contains(op.getTrueValue()))
    return emitError(op.getLoc(), "a launch plan selects only among scalars");
  return define(op,
                build.create(Opcode::Select, get(op.getCondition()),
                             get(op.getTrueValue()), get(op.getFalseValue())));
}

LogicalResult Exporter::visit(tile::MultiprocessorCountOp op) {
  return define(op, build.create(Opcode::MultiprocessorCount));
}

//===----------------------------------------------------------------------===//
// Buffers and views
//===----------------------------------------------------------------------===//

LogicalResult Exporter::visit(memref::AllocOp op) {
  if (!op.getType().getLayout().isIdentity() ||
      op.getAlignment() > artifact::kWorkspaceAlignment)
    return emitError(op.getLoc(), "a workspace buffer must have the identity "
                                  "layout and an alignment of at most ")
           << artifact::kWorkspaceAlignment;
  Expr start = plan.workspaceBytes;
  defineBuffer(op, "the workspace",
               build.add(build.create(Opcode::WorkspaceAddress), start),
               getAll(op.getMixedSizes()));
  plan.workspaceBytes = build.add(
      start, build.alignTo(getBytes(op), artifact::kWorkspaceAlignment));
  return success();
}

LogicalResult Exporter::visit(memref::GetGlobalOp op) {
  constexpr int64_t kMaxElements = 1 << 24;
  auto global = SymbolTable::lookupNearestSymbolFrom<memref::GlobalOp>(
      op, op.getNameAttr());
  auto contents =
      dyn_cast_or_null<DenseIntOrFPElementsAttr>(global.getConstantInitValue());
  if (!contents || contents.size() > kMaxElements ||
      !op.getType().getLayout().isIdentity())
    return emitError(op.getLoc(), "a global must be a dense row-major constant "
                                  "of at most ")
           << kMaxElements << " elements";

  size_t start =
      llvm::alignTo(plan.constants.size(), artifact::kWorkspaceAlignment);
  plan.constants.resize(start);
  for (int64_t i = 0; i < (contents.isSplat() ? contents.size() : 1); ++i)
    llvm::append_range(plan.constants, contents.getRawData());
  Expr constants = build.create(Opcode::ConstantsAddress);
  defineBuffer(
      op, "a constant", build.add(constants, build.literal(start)),
      getAll(getAsIndexOpFoldResult(op.getContext(), op.getType().getShape())));
  return success();
}

LogicalResult Exporter::visit(memref::DimOp op) {
  ArrayRef<Expr> sizes = views.at(op.getSource()).sizes;
  std::optional<int64_t> axis = op.getConstantIndex();
  if (!axis || uint64_t(*axis) >= sizes.size())
    return emitError(op.getLoc(), "the axis must be a constant less than ")
           << sizes.size();
  return define(op, sizes[*axis]);
}

LogicalResult Exporter::visit(memref::ExtractAlignedPointerAsIndexOp op) {
  return define(op, views.at(op.getSource()).base);
}

LogicalResult Exporter::visit(memref::ExtractStridedMetadataOp op) {
  View view = views.at(op.getSource());
  scalars[op.getOffset()] = view.offset;
  for (auto [value, size] : llvm::zip_equal(op.getSizes(), view.sizes))
    scalars[value] = size;
  for (auto [value, stride] : llvm::zip_equal(op.getStrides(), view.strides))
    scalars[value] = stride;
  return define(op.getBaseBuffer(), {view.name, view.base, build.literal(0)});
}

LogicalResult Exporter::visit(memref::CastOp op) {
  View view = views.at(op.getSource());
  auto type = cast<MemRefType>(op.getType());
  SmallVector<int64_t> strides;
  int64_t offset;
  if (failed(type.getStridesAndOffset(strides, offset)))
    return emitError(op.getLoc(), "a view must have a strided layout");

  if (ShapedType::isStatic(offset))
    build.requireRange(view.offset, offset, offset,
                       "the offset of a view of " + view.name);
  for (const auto &[axis, size, stride] :
       llvm::enumerate(type.getShape(), strides)) {
    if (ShapedType::isStatic(size))
      requireSize(view, axis, build.literal(size));
    if (ShapedType::isStatic(stride))
      requireStride(view, axis, build.literal(stride));
    else if (type.getLayout().isIdentity())
      requireStride(view, axis, getRowMajorStrides(view.sizes)[axis]);
  }
  return define(op, view);
}

LogicalResult Exporter::visit(memref::ReinterpretCastOp op) {
  const View &source = views.at(op.getSource());
  return define(op, {source.name, source.base, get(op.getMixedOffsets()[0]),
                     getAll(op.getMixedSizes()), getAll(op.getMixedStrides())});
}

LogicalResult Exporter::visit(memref::SubViewOp op) {
  const View &source = views.at(op.getSource());
  View view = {source.name, source.base, source.offset};
  llvm::SmallBitVector dropped = op.getDroppedDims();
  for (const auto &[axis, stride, start, size, step] :
       llvm::enumerate(source.strides, op.getMixedOffsets(), op.getMixedSizes(),
                       op.getMixedStrides())) {
    view.offset = build.add(view.offset, build.mul(get(start), stride));
    if (dropped[axis])
      continue;
    view.sizes.push_back(get(size));
    view.strides.push_back(build.mul(get(step), stride));
  }
  return define(op, view);
}

LogicalResult Exporter::visit(memref::TransposeOp op) {
  View view = views.at(op.getIn());
  view.sizes = applyPermutationMap<Expr>(op.getPermutation(), view.sizes);
  view.strides = applyPermutationMap<Expr>(op.getPermutation(), view.strides);
  return define(op, view);
}

//===----------------------------------------------------------------------===//
// Checks and steps
//===----------------------------------------------------------------------===//

LogicalResult Exporter::visit(tile::BindShapeOp op) {
  const View &view = views.at(op.getMemref());
  for (auto [axis, size] : llvm::enumerate(op.getSizes()))
    if (!build.defineSize(view.sizes[axis], get(size)))
      requireSize(view, axis, get(size));
  return success();
}

LogicalResult Exporter::visit(tile::RequireOp op) {
  build.require(get(op.getCondition()), op.getMessage(),
                getAll(getAsOpFoldResult(op.getValues())));
  return success();
}

LogicalResult Exporter::visit(tile::TensorMapOp op) {
  const View &view = views.at(op.getMemref());
  tile::TensorMapType type = op.getType();
  tensorMaps[op] = plan.tensorMaps.size();
  auto &map =
      *plan.tensorMaps.emplace_back(std::make_unique<artifact::TensorMapT>());
  map.name = view.name;
  map.address = getAddress(op.getMemref());
  map.elementBytes = getElementBytes(op.getMemref());
  map.swizzleBytes = type.getSwizzle();
  for (auto [size, stride, box] :
       llvm::zip_equal(view.sizes, view.strides, type.getBox()))
    map.axes.emplace_back(size, stride, box);
  return success();
}

template <typename Action>
static void addStep(artifact::PlanT &plan, Action action) {
  plan.steps.emplace_back(std::make_unique<artifact::StepT>())
      ->action.Set(std::move(action));
}

LogicalResult Exporter::visit(gpu::MemsetOp op) {
  if (!matchPattern(op.getValue(), m_Zero()) &&
      !matchPattern(op.getValue(), m_PosZeroFloat()))
    return emitError(op.getLoc(), "a launch plan fills memory only with zero");
  const View &view = views.at(op.getDst());
  for (auto [axis, stride] : llvm::enumerate(getRowMajorStrides(view.sizes)))
    requireStride(view, axis, stride);
  addStep(plan, artifact::ZeroT{.address = getAddress(op.getDst()),
                                .bytes = getBytes(op.getDst())});
  return success();
}

/// The bytes of each parameter, as the kernel's PTX will declare them.
static SmallVector<int64_t> getParameterBytes(LLVM::LLVMFuncOp kernel) {
  SmallVector<int64_t> bytes;
  DataLayout layout = DataLayout::closest(kernel);
  for (auto [index, type] : llvm::enumerate(kernel.getArgumentTypes())) {
    auto byValue = kernel.getArgAttrOfType<TypeAttr>(
        index, LLVM::LLVMDialect::getByValAttrName());
    bytes.push_back(layout.getTypeSize(byValue ? byValue.getValue() : type));
  }
  return bytes;
}

LogicalResult Exporter::visit(gpu::LaunchFuncOp op) {
  auto kernel = SymbolTable::lookupNearestSymbolFrom<LLVM::LLVMFuncOp>(
      op, op.getKernel());
  if (!kernel || op.hasClusterSize() ||
      !isConstantIntValue(op.getBlockSizeY(), 1) ||
      !isConstantIntValue(op.getBlockSizeZ(), 1))
    return emitError(op.getLoc(), "a launch must be of an llvm.func, with "
                                  "one-dimensional blocks and no clusters");

  artifact::LaunchT launch;
  launch.kernel =
      llvm::find(program.kernels, kernel.getName()) - program.kernels.begin();
  if (launch.kernel == program.kernels.size())
    program.kernels.push_back(kernel.getName().str());
  launch.grid = {get(op.getGridSizeX()), get(op.getGridSizeY()),
                 get(op.getGridSizeZ())};
  for (auto [axis, extent] : llvm::enumerate(launch.grid))
    build.requireRange(extent, 0, axis == 0 ? INT32_MAX : UINT16_MAX,
                       "the number of blocks along axis " + Twine(axis) +
                           " of kernel '" + kernel.getName() + "'");
  launch.threads = get(op.getBlockSizeX());
  Value sharedBytes = op.getDynamicSharedMemorySize();
  launch.sharedBytes = sharedBytes ? get(sharedBytes) : build.literal(0);
  launch.overlapsPrevious = op->hasAttr("tile.overlaps_previous");

  SmallVector<int64_t> bytes;
  auto pass = [&](ParameterKind kind, uint32_t index, int64_t size) {
    launch.parameters.emplace_back(kind, index);
    bytes.push_back(size);
  };
  for (Value operand : op.getKernelOperands()) {
    if (tensorMaps.contains(operand)) {
      pass(ParameterKind::TensorMap, tensorMaps.at(operand),
           sizeof(runtime::TensorMap));
    } else if (scalars.contains(operand)) {
      pass(ParameterKind::Scalar, get(operand),
           llvm::divideCeil(getBitWidth(operand.getType()), 8));
    } else {
      const View &view = views.at(operand);
      SmallVector<Expr> descriptor = {view.base, view.base, view.offset};
      descriptor.append(view.sizes);
      descriptor.append(view.strides);
      for (Expr field : descriptor)
        pass(ParameterKind::Scalar, field, sizeof(int64_t));
    }
  }
  if (SmallVector<int64_t> declared = getParameterBytes(kernel);
      declared != bytes)
    return emitError(op.getLoc(), "the launch passes parameters of [")
           << bytes << "] bytes, but kernel '" << kernel.getName()
           << "' takes [" << declared << "]";
  addStep(plan, std::move(launch));
  return success();
}

LogicalResult fp8attn::exportLaunchPlan(func::FuncOp function,
                                        artifact::ProgramT &program) {
  program.plan = std::make_unique<artifact::PlanT>();
  return Exporter(program).run(function);
}
