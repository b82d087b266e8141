add_executable(fp8attn-opt fp8attn-opt.cpp)
target_link_libraries(fp8attn-opt PRIVATE FP8AttnEmbed MLIROptLib LLVMRemarks)
