# add_fp8attn_library(<name> <source>... [PCH] [DEPENDS <target>...]
#                     [LINK_LIBS <library>...])
#
# A static library. PCH precompiles MLIR's headers, which otherwise take most of
# the build's time. Those under lib/ are exported to hosts.
function(add_fp8attn_library name)
  cmake_parse_arguments(PARSE_ARGN ARG "PCH" "" "DEPENDS;LINK_LIBS")
  add_library(${name} STATIC ${ARG_UNPARSED_ARGUMENTS})
  fp8attn_follow_mlir_linkage(ARG_LINK_LIBS)
  target_link_libraries(${name} PUBLIC ${ARG_LINK_LIBS})
  if(ARG_DEPENDS)
    add_dependencies(${name} ${ARG_DEPENDS})
  endif()
  if(ARG_PCH)
    target_precompile_headers(${name} REUSE_FROM FP8AttnPCH)
  endif()

  set(exported ${PROJECT_SOURCE_DIR}/lib)
  cmake_path(IS_PREFIX exported ${CMAKE_CURRENT_SOURCE_DIR} is_exported)
  if(is_exported)
    string(REGEX REPLACE "^FP8Attn" "" short_name ${name})
    export_fp8attn_library(${name} ${short_name})
    target_compile_features(${name} INTERFACE cxx_std_23)
    target_include_directories(${name} SYSTEM INTERFACE
      ${LLVM_INCLUDE_DIRS} "$<BUILD_INTERFACE:${PROJECT_BINARY_DIR}/include>")
    set_property(GLOBAL APPEND PROPERTY FP8ATTN_LIBRARIES ${name})
  endif()
endfunction()

# Names the library FP8Attn::<short_name>, here and in the installed package.
function(export_fp8attn_library name short_name)
  add_library(FP8Attn::${short_name} ALIAS ${name})
  set_target_properties(${name} PROPERTIES EXPORT_NAME ${short_name})
  target_include_directories(${name} INTERFACE
    "$<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>")
  install(TARGETS ${name} EXPORT FP8AttnTargets
    LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR}
    INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
endfunction()

function(add_fp8attn_pch)
  file(CONFIGURE OUTPUT pch.cpp CONTENT "")
  add_library(FP8AttnPCH OBJECT ${CMAKE_CURRENT_BINARY_DIR}/pch.cpp)
  target_precompile_headers(FP8AttnPCH PRIVATE
    <mlir/Dialect/Arith/IR/Arith.h>
    <mlir/Dialect/Func/IR/FuncOps.h>
    <mlir/Dialect/GPU/IR/GPUDialect.h>
    <mlir/Dialect/LLVMIR/NVVMDialect.h>
    <mlir/Dialect/Linalg/IR/Linalg.h>
    <mlir/Dialect/Math/IR/Math.h>
    <mlir/Dialect/MemRef/IR/MemRef.h>
    <mlir/Dialect/SCF/IR/SCF.h>
    <mlir/Dialect/Tensor/IR/Tensor.h>
    <mlir/Dialect/Vector/IR/VectorOps.h>
    <mlir/IR/DialectImplementation.h>
    <mlir/Pass/PassManager.h>
    <mlir/Transforms/DialectConversion.h>)
endfunction()
