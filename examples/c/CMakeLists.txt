cmake_minimum_required(VERSION 4.4)
project(AttentionInC LANGUAGES C)

set(CMAKE_C_STANDARD 23)

find_package(FP8Attn 0.1 REQUIRED COMPONENTS CAPI)

add_executable(attention attention.c)
target_link_libraries(attention PRIVATE FP8Attn::CAPI m)
