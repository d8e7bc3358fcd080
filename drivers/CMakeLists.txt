pkg_check_modules(libusb REQUIRED IMPORTED_TARGET libusb-1.0>=1.0.25)
weir_layer(drivers ON readout)
target_link_libraries(weir_drivers PRIVATE PkgConfig::libusb)
