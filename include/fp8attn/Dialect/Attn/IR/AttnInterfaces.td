//===- AttnInterfaces.td - Interfaces of the attn dialect --*- tablegen -*-===//

#ifndef FP8ATTN_DIALECT_ATTN_IR_ATTNINTERFACES_TD
#define FP8ATTN_DIALECT_ATTN_IR_ATTNINTERFACES_TD

include "mlir/IR/OpBase.td"

class Attn_TensorGetter<string name, string what>
    : InterfaceMethod<"Returns " # what # ".", "::fp8attn::attn::TensorValue",
                      name>;

def Attn_SequenceOpInterface : OpInterface<"SequenceOpInterface"> {
  let cppNamespace = "::fp8attn::attn";
  let description = [{
    An op on the tokens that are in use of one tensor. It has lengths, offsets
    or neither; what is absent is null.
  }];
  let methods = [
    Attn_TensorGetter<"getInput", "the tensor of tokens">,
    Attn_TensorGetter<"getLengths", "the tokens per batch entry">,
    Attn_TensorGetter<"getOffsets", "the bounds of ragged sequences">,
  ];
  let extraSharedClassDeclaration = [{
    ::fp8attn::attn::SequenceBounds getBounds() {
      return {$_op.getLengths(), $_op.getOffsets()};
    }
  }];
}

def Attn_AttentionOpInterface : OpInterface<"AttentionOpInterface"> {
  let cppNamespace = "::fp8attn::attn";
  let description = [{
    What `attn.sdpa`, `attn.fused` and their gradients have in common. An
    optional operand, attribute or result that is absent is null.
  }];
  let methods = [
    Attn_TensorGetter<"getQuery", "Q">,
    Attn_TensorGetter<"getKey", "K">,
    Attn_TensorGetter<"getValue", "V, which may be packed">,
    Attn_TensorGetter<"getQueryLengths", "the queries per batch entry">,
    Attn_TensorGetter<"getKeyLengths", "the keys per batch entry">,
    Attn_TensorGetter<"getQueryOffsets", "the bounds of ragged queries">,
    Attn_TensorGetter<"getKeyOffsets", "the bounds of ragged keys">,
    Attn_TensorGetter<"getKeyMean", "what is added to every key">,
    Attn_TensorGetter<"getSinks", "the sink logit of each head">,
    Attn_TensorGetter<"getMask", "the dense mask">,
    Attn_TensorGetter<"getOutput", "the output">,
    Attn_TensorGetter<"getLse", "the log-sum-exp">,
    Attn_TensorGetter<"getMaxLogit", "the largest logit of each head">,
    InterfaceMethod<"Returns the explicit softmax scale.", "::mlir::FloatAttr",
                    "getScaleAttr">,
    InterfaceMethod<"Returns the band.", "::fp8attn::attn::BandAttr",
                    "getBandAttr">,
    InterfaceMethod<"Returns the tensors that the score region reads.",
                    "::mlir::OperandRange", "getScoreInputs">,
    InterfaceMethod<"Returns the score region, which may be empty.",
                    "::mlir::Region &", "getScore">,
  ];
  let extraSharedClassDeclaration = [{
    /// The factor on Q K^T: the `scale` attribute, or its default.
    double getSoftmaxScale() {
      if (::mlir::FloatAttr scale = $_op.getScaleAttr())
        return scale.getValueAsDouble();
      return 1 / std::sqrt($_op.getQuery().getType().getDimSize(Channels));
    }

    bool isRagged() { return static_cast<bool>($_op.getQueryOffsets()); }

    /// The tokens in use of Q, K or V.
    ::fp8attn::attn::SequenceBounds getBounds(::fp8attn::attn::Role role) {
      if (role == Role::Query)
        return {$_op.getQueryLengths(), $_op.getQueryOffsets()};
      return {$_op.getKeyLengths(), $_op.getKeyOffsets()};
    }

    bool hasPackedValue() {
      return $_op.getValue().getType().getRank() != kNumAxes;
    }

    /// The shape of V, before packing if it is packed.
    ::llvm::SmallVector<int64_t> getLogicalValueShape() {
      auto shape = ::llvm::to_vector(
          $_op.getValue().getType().getShape().take_front(kNumAxes));
      if (hasPackedValue()) {
        shape[Sequence] = $_op.getKey().getType().getDimSize(Sequence);
        shape[Channels] = $_op.getOutput().getType().getDimSize(Channels);
      }
      return shape;
    }
  }];
}

def Attn_GradientOpInterface
    : OpInterface<"GradientOpInterface", [Attn_AttentionOpInterface]> {
  let cppNamespace = "::fp8attn::attn";
  let description = [{
    What `attn.sdpa_grad` and `attn.fused_grad` have in common. The output and
    the log-sum-exp are operands here.
  }];
  let methods = [
    Attn_TensorGetter<"getOutputGrad", "the gradient of the output">,
    Attn_TensorGetter<"getLseGrad", "the gradient of the log-sum-exp">,
    Attn_TensorGetter<"getQueryGrad", "the gradient of Q">,
    Attn_TensorGetter<"getKeyGrad", "the gradient of K">,
    Attn_TensorGetter<"getValueGrad", "the gradient of V">,
    Attn_TensorGetter<"getSinksGrad", "the gradient of the sinks">,
    InterfaceMethod<"Returns an operand, with its scale if it is FP8.",
                    "::fp8attn::attn::ScaledTensor", "getScaledOperand",
                    (ins "::fp8attn::attn::GradientRole":$role)>,
  ];
}

#endif // FP8ATTN_DIALECT_ATTN_IR_ATTNINTERFACES_TD
