add_fp8attn_library(FP8AttnAttnDialect
  AttentionOps.cpp
  AttnAttrs.cpp
  AttnDialect.cpp
  DecodeOps.cpp
  Derivative.cpp
  GradientOps.cpp
  QuantizerOps.cpp
  PCH
  DEPENDS FP8AttnAttnIncGen
  LINK_LIBS
  LLVMSupport
  MLIRArithDialect
  MLIRIR
  MLIRMathDialect
  MLIRSideEffectInterfaces)
