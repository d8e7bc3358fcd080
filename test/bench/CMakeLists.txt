find_package(cppzmq REQUIRED)
find_package(iceoryx_binding_c REQUIRED)
pkg_check_modules(httplib REQUIRED IMPORTED_TARGET cpp-httplib)

file(GLOB sources CONFIGURE_DEPENDS "*.cpp")
add_executable(weir-bench ${sources})
weir_use_precompiled(weir-bench weir_headers)
weir_link_layers(weir-bench)
target_link_libraries(weir-bench PRIVATE cppzmq iceoryx_binding_c::iceoryx_binding_c PkgConfig::httplib)
# All benchmarks but `link` run it.
add_dependencies(weir-bench weir)

# `start` is measured through the Python package.
find_program(WEIR_PYTHON python3 HINTS /usr/bin REQUIRED)
set_property(SOURCE node.cpp PROPERTY COMPILE_DEFINITIONS WEIR_PYTHON="${WEIR_PYTHON}"
             WEIR_PYTHON_PACKAGES="${PROJECT_SOURCE_DIR}/python")
set_property(SOURCE decode.cpp sort.cpp PROPERTY COMPILE_DEFINITIONS
             WEIR_SAMPLES="${PROJECT_SOURCE_DIR}/../shared/samples")
