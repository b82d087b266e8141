cmake_minimum_required(VERSION 4.4)
project(HostCompiler LANGUAGES C CXX)

set(CMAKE_C_STANDARD 23)
set(CMAKE_CXX_STANDARD 23)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)

find_package(MLIR 22.1 REQUIRED CONFIG HINTS /usr/lib/llvm-22/lib/cmake/mlir)

set(FP8ATTN_SOURCE "" CACHE PATH "Build this fp8attn, instead of finding one")
if(FP8ATTN_SOURCE)
  add_subdirectory(${FP8ATTN_SOURCE} fp8attn EXCLUDE_FROM_ALL)
else()
  find_package(FP8Attn 0.1 REQUIRED)
endif()

add_executable(compiler compiler.cpp)
target_link_libraries(compiler PRIVATE MLIR LLVM FP8Attn::Embed)

add_custom_command(OUTPUT layer.o
  COMMAND compiler ${CMAKE_CURRENT_SOURCE_DIR}/layer.mlir > layer.ll
  COMMAND llc --filetype=obj --relocation-model=pic layer.ll -o layer.o
  DEPENDS compiler layer.mlir)

# The compiled code needs the C API, and neither MLIR nor LLVM.
add_executable(layer main.c layer.o)
target_link_libraries(layer PRIVATE FP8Attn::CAPI m)
