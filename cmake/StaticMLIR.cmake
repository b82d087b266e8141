# Debian's static MLIR libraries link libLLVM.so. Cutting that edge makes our
# binaries self-contained, so they can share a process with another LLVM, such
# as Triton's. One remaining edge would register LLVM's options twice and abort.
#
# The edge is cut only for binaries with the property FP8ATTN_STATIC_LLVM, which
# are those of this project: a host's binaries link as they always do.
define_property(TARGET PROPERTY FP8ATTN_STATIC_LLVM
  INITIALIZE_FROM_VARIABLE FP8ATTN_STATIC_LLVM)
set(FP8ATTN_STATIC_LLVM ON)
set(FP8ATTN_IS_STATIC "$<BOOL:$<TARGET_PROPERTY:FP8ATTN_STATIC_LLVM>>")

function(fp8attn_cut_edges target pattern)
  get_target_property(libraries ${target} INTERFACE_LINK_LIBRARIES)
  if(libraries)
    list(TRANSFORM libraries REPLACE "^(${pattern})$"
      "$<$<NOT:${FP8ATTN_IS_STATIC}>:\\1>")
    set_target_properties(${target} PROPERTIES
      INTERFACE_LINK_LIBRARIES "${libraries}")
  endif()
endfunction()

foreach(target IN LISTS MLIR_EXPORTED_TARGETS)
  if(TARGET ${target})
    fp8attn_cut_edges(${target} "LLVM|\\$<LINK_ONLY:LLVM>")
  endif()
endforeach()
fp8attn_cut_edges(LLVMSupport "/.*libz3.*")

# Makes each LLVM component in `list` stand for libLLVM.so wherever MLIR's own do.
function(fp8attn_follow_mlir_linkage list)
  if(LLVM_LINK_LLVM_DYLIB)
    list(TRANSFORM ${list} REPLACE "^(LLVM.+)$" "$<IF:${FP8ATTN_IS_STATIC},\\1,LLVM>")
    set(${list} ${${list}} PARENT_SCOPE)
  endif()
endfunction()
