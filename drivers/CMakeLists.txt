pkg_check_modules(libusb REQUIRED IMPORTED_TARGET libusb-1.0>=1.0.25)
pkg_check_modules(libpci REQUIRED IMPORTED_TARGET libpci)
weir_layer(drivers ON readout EXCEPT "/drivers/dpdk/module/[^/]*$")
target_link_libraries(weir_drivers PRIVATE PkgConfig::libusb PkgConfig::libpci)

pkg_check_modules(dpdk IMPORTED_TARGET libdpdk>=22.11)
# DPDK has its own allocator, into which a sanitizer cannot see.
if(dpdk_FOUND AND NOT WEIR_SANITIZE)
    weir_module(dpdk FOLDER dpdk/module ON drivers USES PkgConfig::dpdk)
    # For external buffers and their DMA mapping.
    target_compile_definitions(weir-dpdk PRIVATE ALLOW_EXPERIMENTAL_API)
endif()
