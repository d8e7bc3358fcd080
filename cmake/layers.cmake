# weir_precompile(TARGET [header...])
#
# Takes a third off the time of a build. clang-tidy checks without it, and so finds a missing include.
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
    weir_precompile(weir_${name})
    list(TRANSFORM arg_ON PREPEND weir_)
    target_link_libraries(weir_${name} PUBLIC ${arg_ON} PRIVATE ${arg_USES})
endfunction()
