add_subdirectory(Conversion)
add_subdirectory(Dialect)
add_subdirectory(Embed)
add_subdirectory(Runtime)
