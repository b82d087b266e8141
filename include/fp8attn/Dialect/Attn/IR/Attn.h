//===- Attn.h - The attn dialect --------------------------------*- C++ -*-===//

#ifndef FP8ATTN_DIALECT_ATTN_IR_ATTN_H
#define FP8ATTN_DIALECT_ATTN_IR_ATTN_H

#include "mlir/Bytecode/BytecodeOpInterface.h"
#include "mlir/IR/BuiltinTypes.h"
#include "mlir/IR/Dialect.h"
#include "mlir/IR/OpDefinition.h"
#include "mlir/IR/OpImplementation.h"
#include "mlir/Interfaces/SideEffectInterfaces.h"

#include <cmath>

#include "fp8attn/Dialect/Attn/IR/AttnDialect.h.inc"
#include "fp8attn/Dialect/Attn/IR/AttnEnums.h.inc"

#define GET_ATTRDEF_CLASSES
#include "fp8attn/Dialect/Attn/IR/AttnAttrs.h.inc"

namespace fp8attn::attn {

/// The axes of Q, K, V and the output. Unscoped, since they index shapes.
enum Axis : unsigned { Batch, Heads, Sequence, Channels };
inline constexpr unsigned kNumAxes = 4;

/// The last two axes of the scores, a mask or a score input.
inline constexpr unsigned kQueryAxis = 2, kKeyAxis = 3;

/// The leading arguments of a score region. The score inputs' elements follow.
enum ScoreArgument : unsigned { Score, QueryPosition, KeyPosition, FirstInput };

enum class Role { Query, Key, Value };
inline constexpr Role kRoles[] = {Role::Query, Role::Key, Role::Value};

/// "query", "key" or "value".
llvm::StringRef stringifyRole(Role role);

/// The operands of a gradient that its products read.
enum class GradientRole {
  Query,
  Key,
  Value,
  OutputGrad,
  ColumnwiseQuery,
  ColumnwiseKey,
  ColumnwiseOutputGrad
};
inline constexpr GradientRole kGradientRoles[] = {
    GradientRole::Query,
    GradientRole::Key,
    GradientRole::Value,
    GradientRole::OutputGrad,
    GradientRole::ColumnwiseQuery,
    GradientRole::ColumnwiseKey,
    GradientRole::ColumnwiseOutputGrad};

/// The operand's name in the op.
llvm::StringRef stringifyRole(GradientRole role);
/// The operand that a columnwise one repeats; any other is its own.
GradientRole getRowwise(GradientRole role);
/// Whether the operand has the tokens of the query or of the key.
Role getSide(GradientRole role);

using TensorValue = mlir::TypedValue<mlir::RankedTensorType>;

/// FP8 data and its scales.
struct ScaledTensor {
  TensorValue data;
  TensorValue scale;
  BlocksAttr blocks;
};

/// Which tokens of a tensor are in use. With neither member, all of them are.
struct SequenceBounds {
  explicit operator bool() const { return lengths || offsets; }
  bool operator==(const SequenceBounds &) const = default;

  /// With offsets, the number of sequences, which may be dynamic.
  std::optional<int64_t> getNumRagged() const;

  TensorValue lengths;
  TensorValue offsets;
};

/// The blocks along an axis of `size`, which may be dynamic. In a ragged batch
/// of `numRagged` sequences, each of them starts a new block of several tokens.
int64_t getNumBlocks(int64_t size, int64_t block,
                     std::optional<int64_t> numRagged);

/// The shape of `attn.key_mean`: [B or n, H, D].
llvm::SmallVector<int64_t> getKeyMeanShape(llvm::ArrayRef<int64_t> keyShape,
                                           std::optional<int64_t> numRagged);

/// The keys of each sequence and head that `attn.key_mean` looks at.
inline constexpr int64_t kKeyMeanSamples = 32;

/// `attn.key_mean` keeps a mean whose norm exceeds this share of the samples'
/// RMS norm. Zero-mean keys give about 1 / sqrt(kKeyMeanSamples), or 0.18, and
/// below the threshold centering would lower the error by 2% at most.
inline constexpr float kKeyMeanThreshold = 0.4f;

/// The values that share a scale in the MX formats.
inline constexpr int64_t kMXBlock = 32;

/// The least scale that `attn.compute_scale` gives: f32's least normal number.
inline constexpr float kMinScale = 0x1p-126f;

/// The largest finite value of a floating-point type.
double getLargestFinite(mlir::Type type);

/// The MX blocks of an operand, which follow the axis that its product sums.
BlocksAttr getMXBlocks(mlir::MLIRContext *context, Role role);

/// Checks that `attn.fused` can apply scales of this granularity and element
/// type to an operand, which is its constraint (F1).
mlir::LogicalResult
verifyFusibleBlocks(llvm::function_ref<mlir::InFlightDiagnostic()> emitError,
                    Role role, BlocksAttr blocks, mlir::Type scaleType);

/// Whether these are MX scales, along either axis.
bool isMX(BlocksAttr blocks, mlir::Type scaleType);

/// Checks that `attn.fused_grad` can take an operand: (D3) and (D4).
mlir::LogicalResult
verifyFusibleOperand(llvm::function_ref<mlir::InFlightDiagnostic()> emitError,
                     GradientRole role, mlir::RankedTensorType data,
                     BlocksAttr blocks, mlir::Type scaleType);

} // namespace fp8attn::attn

#include "fp8attn/Dialect/Attn/IR/AttnInterfaces.h.inc"

#define GET_OP_CLASSES
#include "fp8attn/Dialect/Attn/IR/AttnOps.h.inc"

#endif // FP8ATTN_DIALECT_ATTN_IR_ATTN_H
