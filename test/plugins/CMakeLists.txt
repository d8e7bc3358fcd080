# The plugins that the system tests load: the examples, and their own.
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/plugins")
add_subdirectory("${PROJECT_SOURCE_DIR}/examples/plugins" examples)

weir_add_plugin(probe probe.cpp)
target_compile_options(probe PRIVATE -O0)

# Unoptimised, they build in a third of the time.
add_compile_options(-O0)
add_subdirectory("${PROJECT_SOURCE_DIR}/examples/topologies" topologies)
weir_add_plugin(tester tester.cpp)

foreach(class Cutter Adder Fanout Zeros)
    string(TOLOWER ${class} name)
    weir_add_plugin(${name} batches.cpp)
    target_compile_definitions(${name} PRIVATE PLUGIN=${class})
endforeach()

# release_0_1 has the headers and the examples of that release, and must never change. Each example is built as it
# was then, and with today's headers.
foreach(name threshold csv pulser)
    weir_add_plugin(old_${name} release_0_1/${name}.cpp)
    target_include_directories(old_${name} BEFORE PRIVATE release_0_1)
    weir_add_plugin(rebuilt_${name} release_0_1/${name}.cpp)
endforeach()
