# The pages of docs/reference. Every build generates them, for a test to compare
# with those in the source tree, and the target update-reference copies them there.
file(MAKE_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/reference)

macro(add_reference_page page definitions)
  set(LLVM_TARGET_DEFINITIONS ${PROJECT_SOURCE_DIR}/include/fp8attn/${definitions})
  tablegen(MLIR reference/${page} ${ARGN})
endmacro()

add_reference_page(attn-ops.md Dialect/Attn/IR/AttnOps.td -gen-dialect-doc -dialect=attn)
add_reference_page(attn-passes.md Dialect/Attn/Transforms/Passes.td -gen-pass-doc)
add_reference_page(tile-ops.md Dialect/Tile/IR/TileOps.td -gen-dialect-doc -dialect=tile)
add_reference_page(tile-passes.md Dialect/Tile/Transforms/Passes.td -gen-pass-doc)
add_reference_page(capture-passes.md Capture/Passes.td -gen-pass-doc)
add_reference_page(conversion-passes.md Conversion/Passes.td -gen-pass-doc)
add_reference_page(embed-passes.md Embed/Passes.td -gen-pass-doc)

add_custom_target(reference ALL DEPENDS ${TABLEGEN_OUTPUT})
add_custom_target(update-reference
  COMMAND ${CMAKE_COMMAND} -E copy ${TABLEGEN_OUTPUT} ${CMAKE_CURRENT_SOURCE_DIR}/reference)
add_dependencies(update-reference reference)
