set(LLVM_TARGET_DEFINITIONS Passes.td)
mlir_tablegen(Passes.h.inc -gen-pass-decls -name Capture)
add_public_tablegen_target(FP8AttnCapturePassesIncGen)
