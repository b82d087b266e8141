add_executable(fp8attn-compile fp8attn-compile.cpp)
target_link_libraries(fp8attn-compile PRIVATE FP8AttnToolDriver)
