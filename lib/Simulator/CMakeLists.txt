add_fp8attn_library(FP8AttnSimulator
  Address.cpp
  Block.cpp
  Decoder.cpp
  Grid.cpp
  Instructions/Barrier.cpp
  Instructions/Collective.cpp
  Instructions/Compare.cpp
  Instructions/Control.cpp
  Instructions/Convert.cpp
  Instructions/Copy.cpp
  Instructions/Float.cpp
  Instructions/Integer.cpp
  Instructions/Memory.cpp
  Instructions/Tcgen05.cpp
  Instructions/Tcgen05Mma.cpp
  Instructions/Wgmma.cpp
  Lexer.cpp
  Matrix.cpp
  Parser.cpp
  SharedMemory.cpp
  Simulator.cpp
  TensorCore.cpp
  TensorMap.cpp
  TensorMemory.cpp
  Warp.cpp

  LINK_LIBS
  LLVMSupport
  )

# The test suite's time is spent here, so optimise in every build type. The host
# must round each operation just as the instruction that it stands for does.
target_compile_options(FP8AttnSimulator PRIVATE
  -O3 -ffp-contract=off -fno-math-errno)
target_precompile_headers(FP8AttnSimulator PRIVATE
  <functional> <map> <mutex> <random>
  <llvm/ADT/StringMap.h> <llvm/Support/FormatVariadic.h>)
