# The package loads its libraries from its own directory. They are linked into
# the source tree, and a wheel gets them as the install component Wheel.
set(libraries fp8attn fp8attn_onnxruntime)
set(tools fp8attn-compile fp8attn-opt fp8attn-run)

add_custom_target(FP8AttnPython ALL)
foreach(library IN LISTS libraries)
  add_dependencies(FP8AttnPython ${library})
  add_custom_command(TARGET FP8AttnPython POST_BUILD
    COMMAND ${CMAKE_COMMAND} -E create_symlink $<TARGET_FILE:${library}>
      ${CMAKE_CURRENT_SOURCE_DIR}/fp8attn/$<TARGET_FILE_NAME:${library}>)
endforeach()

add_custom_target(FP8AttnWheel)
add_dependencies(FP8AttnWheel ${libraries} ${tools})
install(TARGETS ${libraries} DESTINATION . COMPONENT Wheel EXCLUDE_FROM_ALL)
install(TARGETS ${tools} DESTINATION bin COMPONENT Wheel EXCLUDE_FROM_ALL)
