add_fp8attn_library(FP8AttnTileDialect
  TileDialect.cpp
  TileLayout.cpp
  TileOps.cpp
  TileTensorOps.cpp
  PCH
  DEPENDS FP8AttnTileOpsIncGen
  LINK_LIBS MLIRGPUDialect MLIRVectorDialect)
