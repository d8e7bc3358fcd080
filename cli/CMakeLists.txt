find_package(CLI11 REQUIRED)

weir_layer(cli ON node USES CLI11::CLI11 ${zmq_library})
weir_optimise(weir_cli -Og cli doctor editor remote)

add_executable(weir main.cpp)
weir_loads_modules(weir)
install(TARGETS weir EXPORT weirTargets COMPONENT program)
