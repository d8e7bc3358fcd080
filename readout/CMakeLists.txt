find_package(ZLIB REQUIRED)
pkg_check_modules(pcap REQUIRED IMPORTED_TARGET libpcap)

weir_layer(readout ON transport USES PkgConfig::pcap ZLIB::ZLIB)
