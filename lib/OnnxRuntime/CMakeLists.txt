add_library(fp8attn_onnxruntime MODULE Backend.cpp CustomOp.cpp)
target_compile_options(fp8attn_onnxruntime PRIVATE -fexceptions)
target_link_libraries(fp8attn_onnxruntime PRIVATE fp8attn)

set(exports ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
target_link_options(fp8attn_onnxruntime PRIVATE
  LINKER:--version-script=${exports},-z,defs,-z,nodelete)
set_target_properties(fp8attn_onnxruntime PROPERTIES
  LINK_DEPENDS ${exports}
  BUILD_WITH_INSTALL_RPATH ON
  INSTALL_RPATH "$ORIGIN")
install(TARGETS fp8attn_onnxruntime LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR})
