# What `cmake --install` adds to the libraries: tools, headers and the package.
include(CMakePackageConfigHelpers)

foreach(tool fp8attn-compile fp8attn-opt fp8attn-run)
  add_executable(FP8Attn::${tool} ALIAS ${tool})
  set_target_properties(${tool} PROPERTIES
    BUILD_WITH_INSTALL_RPATH ON
    INSTALL_RPATH "$ORIGIN/../lib;$ORIGIN/../${CMAKE_INSTALL_LIBDIR}")
  install(TARGETS ${tool} EXPORT FP8AttnTargets)
endforeach()

foreach(binary fp8attn fp8attn-compile fp8attn-opt fp8attn-run)
  target_sources(${binary} PRIVATE ${PROJECT_SOURCE_DIR}/lib/Random.c)
endforeach()
set_source_files_properties(${PROJECT_SOURCE_DIR}/lib/Random.c
  TARGET_DIRECTORY fp8attn PROPERTIES SKIP_PRECOMPILE_HEADERS ON)

install(DIRECTORY ${PROJECT_SOURCE_DIR}/include/ TYPE INCLUDE
  PATTERN CMakeLists.txt EXCLUDE)
install(DIRECTORY ${PROJECT_BINARY_DIR}/include/ TYPE INCLUDE
  FILES_MATCHING PATTERN *.h PATTERN *.h.inc PATTERN CMakeFiles EXCLUDE)

set(package ${CMAKE_INSTALL_LIBDIR}/cmake/FP8Attn)
install(EXPORT FP8AttnTargets NAMESPACE FP8Attn:: DESTINATION ${package})
configure_package_config_file(${CMAKE_CURRENT_LIST_DIR}/FP8AttnConfig.cmake.in
  package/FP8AttnConfig.cmake INSTALL_DESTINATION ${package})
write_basic_package_version_file(package/FP8AttnConfigVersion.cmake
  COMPATIBILITY SameMinorVersion)
install(DIRECTORY ${PROJECT_BINARY_DIR}/package/ DESTINATION ${package})
