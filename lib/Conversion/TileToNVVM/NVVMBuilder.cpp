//===- NVVMBuilder.cpp - Shorthands for building NVVM code ----------------===//

#include "Patterns.h"

#include "mlir/Dialect/SCF/IR/SCF.h"

using namespace mlir;
using namespace fp8attn::tile;

Type NVVMBuilder::getPointerType(MLIRContext *context, bool inTensorMemory) {
  return LLVM::LLVMPointerType::get(
      context,
      static_cast<unsigned>(inTensorMemory ? NVVM::NVVMMemorySpace::Tensor
                                           : NVVM::NVVMMemorySpace::Shared));
}

Type NVVMBuilder::getSlotStruct(Type dataPointer) {
  MLIRContext *context = dataPointer.getContext();
  return LLVM::LLVMStructType::getLiteral(
      context, {dataPointer, getPointerType(context)});
}

Value NVVMBuilder::compare(arith::CmpIPredicate predicate, Value lhs,
                           int64_t rhs) {
  return arith::CmpIOp::create(*this, predicate, lhs, constant(rhs));
}

Value NVVMBuilder::regroup(Value vector, Type elementType) {
  auto type = cast<VectorType>(vector.getType());
  int64_t bits = type.getNumElements() * type.getElementTypeBitWidth();
  return createOrFold<vector::BitCastOp>(
      VectorType::get(bits / elementType.getIntOrFloatBitWidth(), elementType),
      vector);
}

Value NVVMBuilder::makeUniform(Value value) {
  return NVVM::ShflOp::create(*this, getI32Type(), constant(-1), value,
                              constant(0), constant(kWarpSize - 1),
                              NVVM::ShflKind::idx, nullptr);
}

Value NVVMBuilder::getWarpId() {
  return makeUniform(apply<arith::ShRUIOp>(
      NVVM::ThreadIdXOp::create(*this, getI32Type()), kLaneBits));
}

Value NVVMBuilder::getShared(int64_t offset) {
  return advance(LLVM::AddressOfOp::create(*this, getPointerType(context),
                                           kSharedMemoryName),
                 offset);
}

Value NVVMBuilder::advance(Value pointer, Value bytes) {
  return LLVM::GEPOp::create(*this, pointer.getType(), getI8Type(), pointer,
                             bytes, LLVM::GEPNoWrapFlags::inbounds);
}

Value NVVMBuilder::advance(Value pointer, int64_t bytes) {
  return bytes ? advance(pointer, constant(bytes)) : pointer;
}

Value NVVMBuilder::makeSlot(Value data, Value barriers) {
  Value slot = LLVM::PoisonOp::create(*this, getSlotStruct(data.getType()));
  slot = LLVM::InsertValueOp::create(*this, slot, data, ArrayRef<int64_t>{0});
  if (!barriers)
    return slot;
  return LLVM::InsertValueOp::create(*this, slot, barriers,
                                     ArrayRef<int64_t>{1});
}

Value NVVMBuilder::getSlotData(Value slot) {
  return LLVM::ExtractValueOp::create(*this, slot, ArrayRef<int64_t>{0});
}

Value NVVMBuilder::getSlotBarriers(Value slot) {
  return LLVM::ExtractValueOp::create(*this, slot, ArrayRef<int64_t>{1});
}

Value NVVMBuilder::makeCounter(int64_t words) {
  Value counter;
  {
    // LLVM only promotes the entry block's variables to registers.
    InsertionGuard guard(*this);
    setInsertionPointToStart(getInsertionBlock());
    counter = LLVM::AllocaOp::create(*this, getType<LLVM::LLVMPointerType>(),
                                     getI32Type(), constant(words));
  }
  LLVM::StoreOp::create(*this, constant(0), counter);
  return counter;
}

void NVVMBuilder::buildIf(Value condition, function_ref<void()> body) {
  auto ifOp = scf::IfOp::create(*this, condition, /*withElseRegion=*/false);
  InsertionGuard guard(*this);
  setInsertionPointToStart(ifOp.thenBlock());
  body();
}

void NVVMBuilder::buildElected(function_ref<void()> body) {
  buildIf(NVVM::ElectSyncOp::create(*this, getI1Type(), /*membermask=*/nullptr),
          body);
}

void NVVMBuilder::waitForPhases(ValueRange barriers, ValueRange phases) {
  scf::WhileOp::create(
      *this, TypeRange(), ValueRange(),
      [&](OpBuilder &nested, Location loc, ValueRange) {
        ImplicitLocOpBuilder b(loc, nested);
        Value done = arith::ConstantIntOp::create(b, 1, 1);
        for (auto [barrier, phase] : llvm::zip_equal(barriers, phases))
          done = b.createOrFold<arith::AndIOp>(
              NVVM::MBarrierTryWaitOp::create(b, b.getI1Type(), barrier, phase,
                                              /*ticks=*/nullptr),
              done);
        Value again = arith::XOrIOp::create(
            b, done, arith::ConstantIntOp::create(b, 1, 1));
        scf::ConditionOp::create(b, again, ValueRange());
      },
      [](OpBuilder &nested, Location loc, ValueRange) {
        scf::YieldOp::create(nested, loc);
      });
}

void NVVMBuilder::fenceAsyncProxy() {
  NVVM::FenceProxyOp::create(
      *this, NVVM::ProxyKind::async_shared,
      getAttr<NVVM::SharedSpaceAttr>(NVVM::SharedSpace::shared_cta));
}
