# The project needs GCC 16: as the compiler, or as the C++ library of clang.
include(CheckLinkerFlag)

function(fp8attn_has_gcc_library result)
  try_compile(${result} SOURCE_FROM_CONTENT release.cpp [[
    #include <version>
    static_assert(_GLIBCXX_RELEASE >= 16);
    int main() {}]] NO_CACHE)
  return(PROPAGATE ${result})
endfunction()

function(fp8attn_is_recent_gcc result program)
  execute_process(COMMAND ${program} -dumpversion OUTPUT_VARIABLE version)
  if(NOT version VERSION_GREATER_EQUAL 16)
    set(${result} FALSE PARENT_SCOPE)
  endif()
endfunction()

block(PROPAGATE CMAKE_CXX_FLAGS)
  fp8attn_has_gcc_library(found)
  # Clang looks only among the system's own GCCs. A host's flags are not ours to change.
  if(NOT found AND CMAKE_CXX_COMPILER_ID STREQUAL Clang AND PROJECT_IS_TOP_LEVEL)
    find_program(gcc NAMES g++-16 g++ VALIDATOR fp8attn_is_recent_gcc NO_CACHE)
    if(gcc)
      execute_process(COMMAND ${gcc} -print-libgcc-file-name OUTPUT_VARIABLE libgcc)
      cmake_path(GET libgcc PARENT_PATH directory)
      string(APPEND CMAKE_CXX_FLAGS " \"--gcc-install-dir=${directory}\"")
      fp8attn_has_gcc_library(found)
    endif()
  endif()
  if(NOT found)
    message(FATAL_ERROR
      "fp8attn needs the C++ library of GCC 16 or later, and ${CMAKE_CXX_COMPILER} "
      "(${CMAKE_CXX_COMPILER_ID} ${CMAKE_CXX_COMPILER_VERSION}) does not use it. Put g++ 16 first "
      "in PATH, and configure with --fresh. docs/install.md says where to get it.")
  endif()
endblock()

add_compile_options(-Wall -Wextra -Wno-unused-parameter
  -Wno-missing-field-initializers -fno-exceptions
  -ffunction-sections -fdata-sections)
if(CMAKE_CXX_COMPILER_ID STREQUAL GNU)
  # It takes MLIR's handles for owners and braced lists for unordered, and lacks clang's loop hints.
  add_compile_options(
    "$<$<COMPILE_LANGUAGE:CXX>:-Wno-dangling-reference;-Wno-sequence-point;-Wno-unknown-pragmas>")
endif()

# Each binary has a private C++ runtime, so it runs where there is no GCC 16.
add_link_options($<$<LINK_LANGUAGE:CXX>:-static-libstdc++> -static-libgcc
  LINKER:--exclude-libs=libstdc++.a,--gc-sections,--as-needed,--enable-new-dtags)

check_linker_flag(CXX -fuse-ld=lld FP8ATTN_HAS_LLD)
if(FP8ATTN_HAS_LLD AND NOT DEFINED CMAKE_LINKER_TYPE)
  set(CMAKE_LINKER_TYPE LLD)
endif()
if(CMAKE_LINKER_TYPE STREQUAL LLD)
  add_link_options(LINKER:--icf=all)
else()
  # GNU ld needs archives in order, which StaticMLIR.cmake hides from CMake.
  add_link_options($<$<LINK_LANGUAGE:CXX>:LINKER:--start-group>)
  string(PREPEND CMAKE_CXX_STANDARD_LIBRARIES "-Wl,--end-group ")
endif()
