add_fp8attn_library(FP8AttnTileTransforms
  Allocate.cpp
  Distribute.cpp
  DistributeMemory.cpp
  Residence.cpp
  SaveRegisters.cpp
  Timetable.cpp
  UseTensorMemory.cpp
  PCH
  DEPENDS FP8AttnTilePassesIncGen
  LINK_LIBS FP8AttnTileDialect MLIRNVVMDialect MLIRSCFTransforms MLIRTransforms)
