//===- Outline.cpp - An attention as a program of its own -----------------===//

#include "fp8attn/Conversion/Outline.h"

#include "TileProgram.h"

#include "mlir/Analysis/TopologicalSortUtils.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/Matchers.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace fp8attn;

static bool isAttnOp(Operation *op) {
  return isa_and_present<attn::AttnDialect>(op->getDialect());
}

static bool isPlainTensor(Type type) {
  auto tensor = dyn_cast<RankedTensorType>(type);
  return tensor && !tensor.getEncoding() &&
         tensor.getElementType().isIntOrFloat();
}

bool fp8attn::isProgram(ModuleOp module) {
  if (!llvm::hasSingleElement(module.getOps()))
    return false;
  auto function = dyn_cast<func::FuncOp>(module.getBody()->front());
  if (!function || !function.getBody().hasOneBlock() ||
      !llvm::all_of(function.getArgumentTypes(), isPlainTensor) ||
      !llvm::all_of(function.getResultTypes(), isPlainTensor))
    return false;
  auto ops = llvm::make_pointer_range(function.front().without_terminator());
  return llvm::any_of(ops, isAttnOp) && llvm::all_of(ops, [](Operation *op) {
           return isAttnOp(op) || isTileOp(op) ||
                  (op->isRegistered() && Host::isHostOp(op));
         });
}

bool fp8attn::isFusedAttention(Operation *op) {
  return isa<attn::FusedOp, attn::FusedGradOp>(op);
}

//===----------------------------------------------------------------------===//
// What goes inside
//===----------------------------------------------------------------------===//

/// Data moves in aligned runs of channels. Scales and the like take any
/// strides.
static bool isReadInRows(ShapedType type) {
  return type.getRank() >= attn::kNumAxes &&
         !isa<Float8E8M0FNUType>(type.getElementType());
}

static bool keepsRows(linalg::TransposeOp op) {
  ShapedType type = op.getInit().getType();
  return !isReadInRows(type) ||
         op.getPermutation().back() == type.getRank() - 1;
}

static bool keepsRows(tensor::ExtractSliceOp op) {
  RankedTensorType source = op.getSourceType();
  if (!isReadInRows(op.getType()))
    return true;
  auto isAligned = [&](int64_t channels) {
    return ShapedType::isStatic(channels) &&
           channels % Host::kRowAlignment == 0;
  };
  int64_t channels = source.getShape().back();
  if (op.getDroppedDims().test(source.getRank() - 1) ||
      op.getStaticStrides().back() != 1)
    return false;
  return (isAligned(channels) && isAligned(op.getStaticOffsets().back())) ||
         (ShapedType::isStatic(channels) &&
          channels == op.getStaticSizes().back());
}

/// A program has no scalar arguments.
static bool hasOwnBounds(tensor::ExtractSliceOp op) {
  return llvm::all_of(op->getOperands().drop_front(), [&](Value bound) {
    auto dim = bound.getDefiningOp<tensor::DimOp>();
    if (dim && dim.getSource() == op.getSource())
      bound = dim.getIndex();
    return bound.getDefiningOp<arith::ConstantOp>() != nullptr;
  });
}

/// Whether a kernel does the op, or absorbs it into its addressing.
static bool goesInside(Operation *op) {
  if (op->getNumOperands() == 0 || !isPlainTensor(op->getOperand(0).getType()))
    return false;
  if (isTileOp(op) && !isa<linalg::CopyOp>(op)) {
    int64_t channels =
        cast<ShapedType>(op->getOperand(0).getType()).getShape().back();
    return channels > 0 && channels <= kMaxChannels &&
           channels % kChannelRun == 0;
  }
  return TypeSwitch<Operation *, bool>(op)
      .Case<attn::SplitKeysOp, tensor::CastOp>([](auto) { return true; })
      .Case([](linalg::TransposeOp op) { return keepsRows(op); })
      .Case([](tensor::ExtractSliceOp op) {
        return keepsRows(op) && hasOwnBounds(op);
      })
      .Case([](attn::UnswizzleScalesOp op) {
        return llvm::all_of(op->getUsers(), isAttnOp);
      })
      .Default(false);
}

/// The destination of a transpose gives only its sizes.
static OperandRange getReadOperands(Operation *op) {
  return op->getOperands().drop_back(isa<linalg::TransposeOp>(op));
}

static SetVector<Operation *> findProducers(Operation *attention,
                                            bool copyConstants) {
  SetVector<Operation *> ops;
  ops.insert(attention);
  for (size_t next = 0; next < ops.size(); ++next)
    for (Value operand : getReadOperands(ops[next])) {
      Operation *op = operand.getDefiningOp();
      if (!op)
        continue;
      auto constant = dyn_cast<arith::ConstantOp>(op);
      if (!isa<ShapedType>(operand.getType()) ||
          (constant
               ? copyConstants && isa<DenseElementsAttr>(constant.getValue())
               : op->getBlock() == attention->getBlock() && goesInside(op)))
        ops.insert(op);
    }
  // The general sort walks the whole block, which is as long as the model.
  if (!llvm::all_equal(llvm::map_range(ops, std::mem_fn(&Operation::getBlock))))
    return topologicalSort(ops);
  SmallVector<Operation *> sorted = ops.takeVector();
  llvm::sort(sorted, std::mem_fn(&Operation::isBeforeInBlock));
  return {sorted.begin(), sorted.end()};
}

/// Only the merge of an attention's parts has a meaning outside its kernel.
/// Gives the attention itself if there is none.
static Operation *getMerge(Operation *attention) {
  auto fused = dyn_cast<attn::FusedOp>(attention);
  if (!fused || !fused.getParts() || fused.getOutput().use_empty())
    return attention;
  auto merge = dyn_cast<attn::MergeOp>(*fused.getOutput().user_begin());
  return merge && merge.getParts() == fused.getParts() &&
                 merge.getLses().front() == fused.getLse() &&
                 llvm::all_equal(fused->getUsers())
             ? merge
             : attention;
}

/// The transpose that a kernel can write `result` through, if nothing else
/// needs the result or its sizes.
static linalg::TransposeOp getOnlyView(Value result) {
  auto users = result.getUsers();
  auto first = llvm::find_if(users, llvm::IsaPred<linalg::TransposeOp>);
  if (first == users.end())
    return nullptr;
  auto view = cast<linalg::TransposeOp>(*first);
  auto init = view.getInit().getDefiningOp<tensor::EmptyOp>();
  auto servesView = [&](Operation *user) {
    return user == view || (isa<tensor::DimOp>(user) && user->hasOneUse() &&
                            *user->user_begin() == init && init->hasOneUse());
  };
  return init && keepsRows(view) && llvm::all_of(users, servesView) &&
                 view->getBlock() == result.getParentBlock()
             ? view
             : nullptr;
}

//===----------------------------------------------------------------------===//
// The program
//===----------------------------------------------------------------------===//

static void copy(OpBuilder &b, Operation *op, IRMapping &inner) {
  auto view = dyn_cast<linalg::TransposeOp>(op);
  if (!view) {
    // They may be of a dialect that only the host knows.
    b.clone(*op, inner)->walk([](Operation *copied) {
      copied->setDiscardableAttrs(ArrayRef<NamedAttribute>());
    });
    return;
  }
  Location loc = op->getLoc();
  Value input = inner.lookup(view.getInput());
  ShapedType type = view.getInit().getType();
  SmallVector<Value> sizes;
  for (auto [axis, from] : llvm::enumerate(view.getPermutation()))
    if (type.isDynamicDim(axis))
      sizes.push_back(tensor::DimOp::create(b, loc, input, from));
  Value init = tensor::EmptyOp::create(b, loc, type, sizes);
  inner.map(op->getResults(), linalg::TransposeOp::create(b, loc, input, init,
                                                          view.getPermutation())
                                  ->getResults());
}

OutlinedAttention fp8attn::outlineAttention(Operation *attention,
                                            StringRef name,
                                            bool copyConstants) {
  SetVector<Operation *> ops = findProducers(attention, copyConstants);
  Operation *last = getMerge(attention);
  ops.insert(last);
  SmallVector<Value> results;
  for (Value result : last->getResults()) {
    while (linalg::TransposeOp view = getOnlyView(result)) {
      ops.insert(view);
      result = view->getResult(0);
    }
    results.push_back(result);
  }
  SetVector<Value> arguments;
  for (Operation *op : ops)
    for (Value operand : getReadOperands(op))
      if (!ops.contains(operand.getDefiningOp()))
        arguments.insert(operand);

  Location loc = attention->getLoc();
  OwningOpRef<ModuleOp> program = ModuleOp::create(loc);
  auto b = OpBuilder::atBlockEnd(program->getBody());
  auto function = func::FuncOp::create(
      b, loc, name,
      b.getFunctionType(ValueRange(arguments.getArrayRef()).getTypes(),
                        ValueRange(results).getTypes()));
  b.setInsertionPointToEnd(function.addEntryBlock());
  IRMapping inner;
  for (auto [outer, argument] : llvm::zip(arguments, function.getArguments())) {
    argument.setLoc(outer.getLoc());
    inner.map(outer, argument);
  }
  for (Operation *op : ops)
    copy(b, op, inner);
  func::ReturnOp::create(b, loc, llvm::map_to_vector(results, [&](Value outer) {
                           return inner.lookup(outer);
                         }));
  return {std::move(program), arguments.takeVector(), results,
          ops.takeVector()};
}
