file(GLOB targets CONFIGURE_DEPENDS *target.cpp)

if(NOT WEIR_FUZZ)
    # Without libFuzzer the targets run on their seeds, and on each input that once found a fault.
    add_executable(fuzz-test ${targets} replay.cpp)
    target_include_directories(fuzz-test PRIVATE ../include)
    target_link_libraries(fuzz-test PRIVATE weir_recording z)
    target_compile_options(fuzz-test PRIVATE -O0)
    add_dependencies(fuzz-test weir-jit)
    add_test(NAME fuzz COMMAND fuzz-test "${CMAKE_CURRENT_SOURCE_DIR}/kept")
    set_tests_properties(fuzz PROPERTIES LABELS unit TIMEOUT 300)
    # Built here only for the compiler's warnings and for clang-tidy.
    add_library(fuzz_entry OBJECT libfuzzer.cpp)
    target_link_libraries(fuzz_entry PRIVATE weir_core)
    target_compile_options(fuzz_entry PRIVATE -O0)
    return()
endif()

# Only what the targets reach, as the whole layers take much longer to build.
set(reached core/* core/options/* transport/link/batch transport/link/link transport/link/pool
    transport/channel/message transport/protocol/wire format/* format/decode/* format/net/* recording/* recording/capture/*)
list(TRANSFORM reached REPLACE ".+" "${PROJECT_SOURCE_DIR}/\\0.cpp")
file(GLOB sources CONFIGURE_DEPENDS ${reached})
list(FILTER sources EXCLUDE REGEX "/(frame_file|frame_input|row_reader|sent_bytes|pcap_headers)\\.cpp$")
list(FILTER sources EXCLUDE REGEX "/(file_series|recording_file|space_watch|write_thread|writer)\\.cpp$")

add_library(fuzzed STATIC ${sources})
weir_unify(fuzzed)
target_compile_definitions(fuzzed PRIVATE WEIR_VERSION="${PROJECT_VERSION}")
# clang would compare each parameter with the local names of the unit's other files.
target_compile_options(fuzzed PRIVATE -Wno-shadow)
target_include_directories(fuzzed PUBLIC "${PROJECT_SOURCE_DIR}" PRIVATE "${PROJECT_BINARY_DIR}/format/generated")
target_compile_options(fuzzed PUBLIC -fsanitize=fuzzer-no-link)
# An index past a span's end is a fault even where the memory behind it is ours.
target_compile_definitions(fuzzed PUBLIC _GLIBCXX_ASSERTIONS)
find_package(spdlog REQUIRED)
find_package(yaml-cpp REQUIRED)
target_link_libraries(fuzzed PUBLIC fmt::fmt spdlog::spdlog yaml-cpp icuuc isal pcap z lz4 zstd)

add_executable(weir-fuzz ${targets} libfuzzer.cpp)
target_include_directories(weir-fuzz PRIVATE ../include)
target_link_options(weir-fuzz PRIVATE -fsanitize=fuzzer)
target_link_libraries(weir-fuzz PRIVATE fuzzed)
add_dependencies(weir-fuzz weir-jit)
