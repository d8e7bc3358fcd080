find_package(ZLIB REQUIRED)
pkg_check_modules(pcap REQUIRED IMPORTED_TARGET libpcap)
pkg_check_modules(codecs REQUIRED IMPORTED_TARGET liblz4 libzstd)

weir_layer(readout ON transport USES PkgConfig::pcap PkgConfig::codecs ZLIB::ZLIB)
