# The plugin interface, for this build and, once installed, for find_package(weir).

include(CMakePackageConfigHelpers)
include(cmake/weirPlugin.cmake)

add_library(weir_plugin INTERFACE)
add_library(weir::plugin ALIAS weir_plugin)
set_target_properties(weir_plugin PROPERTIES EXPORT_NAME plugin)
target_include_directories(weir_plugin INTERFACE "$<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>"
                           "$<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>")
target_compile_features(weir_plugin INTERFACE cxx_std_20)

# A plugin builds against every later release.
write_basic_package_version_file(weirConfigVersion.cmake COMPATIBILITY AnyNewerVersion)

set(package_folder "${CMAKE_INSTALL_LIBDIR}/cmake/weir")
install(TARGETS weir_plugin EXPORT weirTargets)
install(DIRECTORY include/weir TYPE INCLUDE COMPONENT development)
install(EXPORT weirTargets NAMESPACE weir:: DESTINATION "${package_folder}" COMPONENT development)
install(FILES cmake/weirConfig.cmake cmake/weirPlugin.cmake "${PROJECT_BINARY_DIR}/weirConfigVersion.cmake"
        DESTINATION "${package_folder}" COMPONENT development)
