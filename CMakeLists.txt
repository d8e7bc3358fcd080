cmake_minimum_required(VERSION 3.25)
project(weir VERSION 0.1.0 DESCRIPTION "A readout gateway for detector and DAQ boards" LANGUAGES C CXX)

option(WEIR_TESTS "Build the tests and weir-bench" ON)
option(WEIR_FUZZ "Build weir-fuzz, which needs clang" OFF)
option(WEIR_WERROR "Treat warnings as errors" OFF)
set(WEIR_SANITIZE "" CACHE STRING "Sanitizers to build with, such as address,undefined")

include(GNUInstallDirs)
include(cmake/toolchain.cmake)
include(cmake/layers.cmake)
include(cmake/modules.cmake)
include(cmake/package.cmake)

find_package(PkgConfig REQUIRED)
find_package(Threads REQUIRED)
find_package(fmt REQUIRED)

add_subdirectory(core)
add_subdirectory(transport)
add_subdirectory(readout)
add_subdirectory(drivers)
add_subdirectory(devices)
add_subdirectory(monitoring)
add_subdirectory(node)

include(cmake/install.cmake)

if(WEIR_TESTS)
    enable_testing()
    add_subdirectory(test)
endif()
