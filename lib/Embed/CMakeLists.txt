add_fp8attn_library(FP8AttnPrograms
  Programs.cpp
  PCH
  DEPENDS FP8AttnEmbedPassesIncGen
  LINK_LIBS FP8AttnAttnToTile FP8AttnAttnTransforms)
target_link_libraries(FP8AttnAttnToTile INTERFACE FP8AttnPrograms)

add_fp8attn_library(FP8AttnEmbed
  Embed.cpp
  Link.cpp
  PCH
  LINK_LIBS
  fp8attn
  FP8AttnInitAll
  MLIRBufferizationDialect
  MLIRLLVMDialect)
