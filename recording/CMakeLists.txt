find_package(ZLIB REQUIRED)
pkg_check_modules(pcap REQUIRED IMPORTED_TARGET libpcap)
pkg_check_modules(codecs REQUIRED IMPORTED_TARGET liblz4 libzstd)

weir_layer(recording ON transport format USES PkgConfig::pcap PkgConfig::codecs ZLIB::ZLIB
           EXCEPT "/recording/hdf5/module/[^/]*$")

pkg_check_modules(hdf5 IMPORTED_TARGET hdf5>=1.10.7)
if(hdf5_FOUND AND NOT WEIR_SANITIZE)
    weir_module(hdf5 FOLDER hdf5/module ON recording USES PkgConfig::hdf5)
endif()
