pkg_check_modules(FUSE3 REQUIRED IMPORTED_TARGET fuse3)
add_executable(xdma-node node.c)
target_link_libraries(xdma-node PRIVATE PkgConfig::FUSE3)
