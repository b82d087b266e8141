# `ninja fuzzers` builds them; docs/limits.md says how to run them. Each compiles
# the code under test anew, with the sanitizers, and links the rest as it is.
add_custom_target(fuzzers)

# add_fuzzer(<name> <driver> SOURCES_OF <library>... [FILTER <regex>]
#            LINK_LIBS <library>...)
function(add_fuzzer name driver)
  cmake_parse_arguments(PARSE_ARGN ARG "" "FILTER" "SOURCES_OF;LINK_LIBS")
  add_executable(${name} EXCLUDE_FROM_ALL ${driver} Options.cpp)
  foreach(library IN LISTS ARG_SOURCES_OF)
    get_target_property(directory ${library} SOURCE_DIR)
    get_target_property(sources ${library} SOURCES)
    list(FILTER sources INCLUDE REGEX "${ARG_FILTER}.*\\.cpp$")
    list(TRANSFORM sources PREPEND ${directory}/)
    target_sources(${name} PRIVATE ${sources})
    target_include_directories(${name} PRIVATE ${directory})
  endforeach()
  target_link_libraries(${name} PRIVATE ${ARG_SOURCES_OF} ${ARG_LINK_LIBS})
  set(sanitizers -fsanitize=fuzzer,address,undefined -fno-sanitize-recover=all)
  target_compile_options(${name} PRIVATE ${sanitizers} -gline-tables-only)
  target_link_options(${name} PRIVATE ${sanitizers})
  # The lint step would check each library twice.
  set_target_properties(${name} PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
  add_dependencies(fuzzers ${name})
endfunction()

add_fuzzer(fuzz-artifact Artifact.cpp SOURCES_OF FP8AttnRuntime)
add_fuzzer(fuzz-dialects Dialects.cpp
  SOURCES_OF FP8AttnAttnDialect FP8AttnTileDialect LINK_LIBS FP8AttnSource)
get_target_property(headers FP8AttnPCH PRECOMPILE_HEADERS)
target_precompile_headers(fuzz-dialects PRIVATE ${headers})
add_fuzzer(fuzz-npy Npy.cpp SOURCES_OF FP8AttnRunTool FILTER "^(Array|Npy)")
add_fuzzer(fuzz-ptx PTX.cpp SOURCES_OF FP8AttnSimulator)
