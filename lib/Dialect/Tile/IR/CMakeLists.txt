add_fp8attn_library(FP8AttnTileDialect
  Teams.cpp
  TileDialect.cpp
  TileLayout.cpp
  TileOps.cpp
  TileTensorOps.cpp
  PCH
  DEPENDS FP8AttnTileOpsIncGen
  LINK_LIBS MLIRGPUDialect MLIRNVVMDialect MLIRVectorDialect)
