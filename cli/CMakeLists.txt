find_package(CLI11 REQUIRED)

weir_layer(cli ON node USES CLI11::CLI11 ${zmq_library})

add_executable(weir main.cpp)
target_link_libraries(weir PRIVATE weir_cli)
weir_loads_modules(weir)
install(TARGETS weir EXPORT weirTargets COMPONENT program)
