# weir_unify(TARGET)
#
# Compiles the sources of each folder as one unit, which parses their shared headers once. The files of a
# folder therefore cannot use one name for different things, even in their anonymous namespaces.
function(weir_unify target)
    set_target_properties(${target} PROPERTIES UNITY_BUILD ${WEIR_UNITY} UNITY_BUILD_MODE GROUP)
    get_target_property(sources ${target} SOURCES)
    foreach(source IN LISTS sources)
        cmake_path(GET source PARENT_PATH folder)
        cmake_path(GET folder FILENAME group)
        set_source_files_properties("${source}" PROPERTIES UNITY_GROUP "${group}")
    endforeach()
endfunction()

# weir_precompile(TARGET [header...])
#
# Parses the common standard headers once for all the units of a target.
function(weir_precompile target)
    if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
        target_precompile_headers(${target} PRIVATE <algorithm> <array> <atomic> <chrono> <deque> <filesystem>
                                  <functional> <map> <memory> <optional> <span> <string> <vector> <fmt/core.h>
                                  ${ARGN})
        if(WEIR_CCACHE)
            set_property(TARGET ${target} PROPERTY CXX_COMPILER_LAUNCHER
                         env CCACHE_SLOPPINESS=pch_defines,time_macros "${WEIR_CCACHE}")
        endif()
    endif()
endfunction()

# weir_layer(NAME [ON layer...] [USES library...] [EXCEPT regex])
#
# Makes the library weir_NAME from every .cpp file below the current folder, but for main.cpp and
# those that match EXCEPT. Its include path holds only a link to that folder, so a layer sees the
# layers that it stands ON and no others: a wrong include fails the build.
function(weir_layer name)
    cmake_parse_arguments(PARSE_ARGV 1 arg "" "EXCEPT" "ON;USES")
    file(GLOB_RECURSE sources CONFIGURE_DEPENDS "*.cpp")
    list(FILTER sources EXCLUDE REGEX "/main\\.cpp$")
    if(arg_EXCEPT)
        list(FILTER sources EXCLUDE REGEX "${arg_EXCEPT}")
    endif()

    set(view "${PROJECT_BINARY_DIR}/include/${name}")
    file(MAKE_DIRECTORY "${view}")
    file(CREATE_LINK "${CMAKE_CURRENT_SOURCE_DIR}" "${view}/${name}" SYMBOLIC)

    add_library(weir_${name} STATIC ${sources})
    set_target_properties(weir_${name} PROPERTIES LINKER_LANGUAGE CXX)
    target_include_directories(weir_${name} PUBLIC "${view}")
    weir_unify(weir_${name})
    list(TRANSFORM arg_ON PREPEND weir_)
    target_link_libraries(weir_${name} PUBLIC ${arg_ON} PRIVATE ${arg_USES})
endfunction()
