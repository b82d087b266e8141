add_fp8attn_pch()

add_subdirectory(CAPI)
add_subdirectory(Capture)
add_subdirectory(Compiler)
add_subdirectory(Conversion)
add_subdirectory(Dialect)
add_subdirectory(Embed)
add_subdirectory(OnnxRuntime)
add_subdirectory(Runtime)
add_subdirectory(Simulator)
add_subdirectory(Target)

add_fp8attn_library(FP8AttnPipelines
  Pipelines.cpp
  PCH
  LINK_LIBS
  FP8AttnAttnToTile
  FP8AttnAttnTransforms
  FP8AttnCapture
  FP8AttnTileToNVVM
  FP8AttnTileTransforms
  MLIRReconcileUnrealizedCasts)

add_fp8attn_library(FP8AttnInitAll
  InitAll.cpp
  PCH
  LINK_LIBS
  FP8AttnAttnDialect
  FP8AttnPipelines
  MLIRArithDialect
  MLIRControlFlowDialect
  MLIRFuncDialect
  MLIRLinalgDialect
  MLIRMathDialect
  MLIRTensorDialect
  MLIRTransforms)
