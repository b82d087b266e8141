set(LLVM_TARGET_DEFINITIONS Passes.td)
mlir_tablegen(Passes.h.inc -gen-pass-decls -name Embed)
add_public_tablegen_target(FP8AttnEmbedPassesIncGen)
