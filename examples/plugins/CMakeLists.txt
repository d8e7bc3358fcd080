# Copy this folder anywhere, then: cmake -B build -DCMAKE_PREFIX_PATH=WHERE_WEIR_IS && cmake --build build
cmake_minimum_required(VERSION 3.16)
project(weir_examples LANGUAGES CXX)

if(NOT CMAKE_BUILD_TYPE)
    set(CMAKE_BUILD_TYPE Release)
endif()

# weir's own build has the target already.
if(NOT TARGET weir::plugin)
    find_package(weir 0.1 REQUIRED)
endif()

weir_add_plugin(threshold threshold.cpp)
weir_add_plugin(csv csv.cpp)
weir_add_plugin(pulser pulser.cpp)
weir_add_plugin(sum sum.cpp)
