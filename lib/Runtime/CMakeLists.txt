add_fp8attn_library(FP8AttnRuntime
  Artifact.cpp
  Call.cpp
  CudaDevice.cpp
  Executable.cpp
  Session.cpp

  DEPENDS
  FP8AttnArtifactIncGen

  LINK_LIBS
  ${CMAKE_DL_LIBS})
