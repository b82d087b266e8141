//===- InlinePTX.cpp - Instructions that NVVM has no op for ---------------===//

#include "InlinePTX.h"

#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "llvm/Support/FormatVariadic.h"

using namespace mlir;
using namespace fp8attn;

static Value buildAsm(ImplicitLocOpBuilder &b, Type result, ValueRange operands,
                      StringRef instruction, StringRef constraints,
                      bool hasSideEffects = true) {
  return LLVM::InlineAsmOp::create(
             b, result, operands, instruction, constraints, hasSideEffects,
             /*is_align_stack=*/false, LLVM::TailCallKind::None,
             /*asm_dialect=*/nullptr,
             /*operand_attrs=*/nullptr)
      .getRes();
}

static std::string getConstraint(Type type) {
  if (type.isF32())
    return "f";
  return type.isInteger(64) ? "l" : "r";
}

/// `count` operands from number `first`; several form a vector.
static std::string getOperands(int64_t first, int64_t count) {
  std::string list = llvm::join(
      llvm::map_range(llvm::seq(first, first + count),
                      [](int64_t n) { return "$" + std::to_string(n); }),
      ", ");
  return count == 1 ? list : "{" + list + "}";
}

SmallVector<Value> tile::buildWgmma(ImplicitLocOpBuilder &b,
                                    const Wgmma &wgmma) {
  bool isF32 = wgmma.accumulatorRegister.isF32();
  int64_t count = wgmma.columns / (isF32 ? 2 : 4);
  auto getName = [](Type type) {
    return isa<Float8E5M2Type>(type) ? "e5m2" : "e4m3";
  };
  std::string instruction =
      llvm::formatv("wgmma.mma_async.sync.aligned.m64n{0}k32.{1}.{2}.{3} {4}, "
                    "{5}, {6}, {7}, 1, 1;",
                    wgmma.columns, isF32 ? "f32" : "f16",
                    getName(wgmma.lhsElement), getName(wgmma.rhsElement),
                    getOperands(0, count), getOperands(count, wgmma.lhs.size()),
                    getOperands(count + wgmma.lhs.size(), 1),
                    int(!wgmma.accumulator.empty()));

  SmallVector<Value> operands = wgmma.lhs;
  operands.push_back(wgmma.rhsDescriptor);
  SmallVector<std::string> constraints(
      count, "=" + getConstraint(wgmma.accumulatorRegister));
  for (Value operand : operands)
    constraints.push_back(getConstraint(operand.getType()));
  for (auto [index, value] : llvm::enumerate(wgmma.accumulator)) {
    operands.push_back(value);
    constraints.push_back(std::to_string(index));
  }

  Value results = buildAsm(
      b,
      LLVM::LLVMStructType::getLiteral(
          b.getContext(), SmallVector<Type>(count, wgmma.accumulatorRegister)),
      operands, instruction, llvm::join(constraints, ","));
  return llvm::map_to_vector(llvm::seq(count), [&](int64_t index) -> Value {
    return LLVM::ExtractValueOp::create(b, results, index);
  });
}

Value tile::buildLessMask(ImplicitLocOpBuilder &b, Value lhs, Value rhs) {
  return buildAsm(b, b.getI32Type(), {lhs, rhs}, "set.lt.u32.f16x2 $0, $1, $2;",
                  "=r,r,r",
                  /*hasSideEffects=*/false);
}

Value tile::buildRoundToBytes(ImplicitLocOpBuilder &b, Value high, Value low,
                              Value word) {
  SmallVector<Value> operands;
  for (Value value : {high, low})
    operands.push_back(
        LLVM::CallIntrinsicOp::create(
            b, b.getI32Type(), b.getStringAttr("llvm.nvvm.f2i.rn"), value)
            .getResult(0));
  operands.push_back(word);
  return buildAsm(b, b.getI32Type(), operands,
                  "cvt.pack.sat.u8.s32.b32 $0, $1, $2, $3;", "=r,r,r,r",
                  /*hasSideEffects=*/false);
}

Value tile::buildPin(ImplicitLocOpBuilder &b, Value value) {
  return buildAsm(b, value.getType(), value, "",
                  "=" + getConstraint(value.getType()) + ",0");
}
