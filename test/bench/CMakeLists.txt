find_package(cppzmq REQUIRED)
find_package(iceoryx_binding_c REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS "*.cpp")
add_executable(weir-bench ${sources})
target_link_libraries(weir-bench PRIVATE weir_node cppzmq iceoryx_binding_c::iceoryx_binding_c)
