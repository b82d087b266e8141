add_library(fp8attn SHARED
  Compiler.cpp Recipes.cpp Recovery.cpp Runtime.cpp Session.cpp)
export_fp8attn_library(fp8attn CAPI)
target_precompile_headers(fp8attn REUSE_FROM FP8AttnPCH)
target_link_libraries(fp8attn PRIVATE
  FP8AttnAttnTransforms
  FP8AttnCompiler
  FP8AttnRuntime
  FP8AttnSimulator)

# The library shares processes with other LLVMs and C++ runtimes, so it holds
# its own and exports the C API alone. The cache's keys include the build ID.
set(exports ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
target_link_options(fp8attn PRIVATE
  LINKER:--version-script=${exports},-z,defs,--build-id=sha1
  $<$<CONFIG:Release>:LINKER:--strip-all>)
# See Recovery.cpp.
target_link_options(fp8attn PRIVATE
  LINKER:--wrap=abort,--wrap=__assert_fail,--wrap=__cxa_throw)
set_target_properties(fp8attn PROPERTIES LINK_DEPENDS ${exports})
