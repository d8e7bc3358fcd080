find_package(prometheus-cpp REQUIRED)
pkg_check_modules(httplib REQUIRED IMPORTED_TARGET cpp-httplib)

weir_layer(monitoring ON core USES prometheus-cpp::core PkgConfig::httplib)
