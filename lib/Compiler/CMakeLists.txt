add_fp8attn_library(FP8AttnSource
  Limits.cpp
  Source.cpp
  PCH
  LINK_LIBS FP8AttnInitAll FP8AttnRuntime LLVMCore MLIRParser)

add_fp8attn_library(FP8AttnCompiler
  Cache.cpp
  Compiler.cpp
  Explain.cpp
  PCH
  LINK_LIBS FP8AttnExport FP8AttnPipelines FP8AttnSource)
