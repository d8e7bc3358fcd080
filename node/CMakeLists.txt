find_package(CLI11 REQUIRED)
pkg_check_modules(systemd REQUIRED IMPORTED_TARGET libsystemd)

weir_layer(node ON devices drivers monitoring USES CLI11::CLI11 PkgConfig::systemd ${zmq_library}
           EXCEPT "/node/hdf5/module/[^/]*$")

add_executable(weir main.cpp)
target_link_libraries(weir PRIVATE weir_node)
weir_loads_modules(weir)
install(TARGETS weir EXPORT weirTargets COMPONENT program)

pkg_check_modules(hdf5 IMPORTED_TARGET hdf5>=1.10.7)
if(hdf5_FOUND AND NOT WEIR_SANITIZE)
    weir_module(hdf5 FOLDER hdf5/module ON node USES PkgConfig::hdf5)
endif()
