# MLIR and LLVM come from the program that loads the plugin, so it links our
# archives as files, without the libraries that they need.
add_library(FP8AttnPlugin MODULE Plugin.cpp)
target_compile_definitions(FP8AttnPlugin PRIVATE
  FP8ATTN_VERSION="${PROJECT_VERSION}")
get_property(libraries GLOBAL PROPERTY FP8ATTN_LIBRARIES)
add_dependencies(FP8AttnPlugin ${libraries})
list(TRANSFORM libraries REPLACE ".+" "$<TARGET_FILE:\\0>")
target_link_libraries(FP8AttnPlugin PRIVATE fp8attn ${libraries})
set_target_properties(FP8AttnPlugin PROPERTIES
  LINK_DEPENDS "${libraries}"
  BUILD_WITH_INSTALL_RPATH ON
  INSTALL_RPATH "$ORIGIN")
export_fp8attn_library(FP8AttnPlugin Plugin)
