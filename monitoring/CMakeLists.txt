find_package(prometheus-cpp REQUIRED)
pkg_check_modules(httplib REQUIRED IMPORTED_TARGET cpp-httplib)

weir_layer(monitoring ON core USES prometheus-cpp::core PkgConfig::httplib)

# The status page is part of the program.
foreach(kind html css js)
    set(source "${CMAKE_CURRENT_SOURCE_DIR}/page/status.${kind}")
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS "${source}")
    file(READ "${source}" text)
    file(CONFIGURE OUTPUT "page/status_${kind}.inc" CONTENT "R\"page(@text@)page\"" @ONLY)
endforeach()
target_include_directories(weir_monitoring PRIVATE "${CMAKE_CURRENT_BINARY_DIR}/page")
