add_fp8attn_library(FP8AttnEmbed
  Embed.cpp
  Link.cpp
  Programs.cpp
  PCH
  DEPENDS FP8AttnEmbedPassesIncGen
  LINK_LIBS
  fp8attn
  FP8AttnInitAll
  MLIRBufferizationDialect
  MLIRLLVMDialect)
