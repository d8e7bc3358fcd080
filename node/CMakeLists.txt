find_package(CLI11 REQUIRED)

weir_layer(node ON devices drivers monitoring USES CLI11::CLI11)

add_executable(weir main.cpp)
target_link_libraries(weir PRIVATE weir_node)
weir_loads_modules(weir)
install(TARGETS weir)
