find_package(cppzmq REQUIRED)
find_package(iceoryx_binding_c REQUIRED)
pkg_check_modules(httplib REQUIRED IMPORTED_TARGET cpp-httplib)

file(GLOB sources CONFIGURE_DEPENDS "*.cpp")
add_executable(weir-bench ${sources})
weir_precompile(weir-bench)
target_link_libraries(weir-bench PRIVATE weir_cli cppzmq iceoryx_binding_c::iceoryx_binding_c PkgConfig::httplib)
# All benchmarks but `link` run it.
add_dependencies(weir-bench weir)
