add_fp8attn_library(FP8AttnRunTool
  Array.cpp
  Check.cpp
  Inputs.cpp
  Npy.cpp
  PCH
  LINK_LIBS
  FP8AttnAttnTransforms
  FP8AttnCapture
  FP8AttnEvaluator
  FP8AttnSource
  FP8AttnToolDriver)

add_executable(fp8attn-run fp8attn-run.cpp)
target_link_libraries(fp8attn-run PRIVATE FP8AttnRunTool FP8AttnRuntime)
