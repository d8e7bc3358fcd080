find_package(prometheus-cpp REQUIRED)
find_package(Boost REQUIRED)

weir_layer(monitoring ON core USES prometheus-cpp::core Boost::headers)
weir_optimise(weir_monitoring -Og monitoring)
# One thread runs all of Asio's handlers, so they need no fences, which ThreadSanitizer cannot follow.
target_compile_definitions(weir_monitoring PRIVATE BOOST_ASIO_DISABLE_FENCED_BLOCK BOOST_BEAST_USE_STD_STRING_VIEW)

# The status page is part of the program.
foreach(kind html css js)
    set(source "${CMAKE_CURRENT_SOURCE_DIR}/page/status.${kind}")
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS "${source}")
    file(READ "${source}" text)
    file(CONFIGURE OUTPUT "page/status_${kind}.inc" CONTENT "R\"page(@text@)page\"" @ONLY)
endforeach()
target_include_directories(weir_monitoring PRIVATE "${CMAKE_CURRENT_BINARY_DIR}/page")
