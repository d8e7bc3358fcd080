pkg_check_modules(systemd REQUIRED IMPORTED_TARGET libsystemd)

weir_layer(node ON devices monitoring USES PkgConfig::systemd ${zmq_library})
weir_optimise(weir_node -Og config)
# Every start of a run waits for these.
weir_optimise(weir_node -O1 control supervisor)
