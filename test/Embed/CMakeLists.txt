add_executable(fp8attn-session-test session.c)
target_link_libraries(fp8attn-session-test PRIVATE fp8attn)
