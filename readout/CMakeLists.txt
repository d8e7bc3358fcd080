find_package(ZLIB REQUIRED)
pkg_check_modules(pcap REQUIRED IMPORTED_TARGET libpcap)
pkg_check_modules(codecs REQUIRED IMPORTED_TARGET liblz4 libzstd)

weir_layer(readout ON transport USES PkgConfig::pcap PkgConfig::codecs ZLIB::ZLIB)

# This layer and those above it see the installed headers too.
file(CREATE_LINK "${PROJECT_SOURCE_DIR}/include/weir" "${PROJECT_BINARY_DIR}/include/readout/weir" SYMBOLIC)
