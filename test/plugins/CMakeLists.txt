# The plugins that the system tests load: the examples, and their own.
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/plugins")
add_subdirectory("${PROJECT_SOURCE_DIR}/examples/plugins" examples)

weir_add_plugin(probe probe.cpp)
target_compile_options(probe PRIVATE -O0)

# Unoptimised, they build in a third of the time.
add_compile_options(-O0)
add_subdirectory("${PROJECT_SOURCE_DIR}/examples/topologies" topologies)
weir_add_plugin(tester tester.cpp)
