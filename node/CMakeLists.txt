pkg_check_modules(systemd REQUIRED IMPORTED_TARGET libsystemd)

weir_layer(node ON devices monitoring USES PkgConfig::systemd ${zmq_library})
