# weir_precompile(NAME [HEADER...])
#
# Makes the target NAME, which parses the common standard headers and the given ones once for all its users.
function(weir_precompile name)
    set(source "${PROJECT_BINARY_DIR}/empty.cpp")
    file(CONFIGURE OUTPUT "${source}" CONTENT "")
    add_library(${name} OBJECT "${source}")
    target_link_libraries(${name} PRIVATE fmt::fmt)
    if(is_gcc)
        target_precompile_headers(${name} PRIVATE <algorithm> <array> <atomic> <chrono> <deque> <filesystem>
                                  <functional> <list> <map> <memory> <mutex> <optional> <set> <span> <string>
                                  <thread> <unordered_map> <vector> <fmt/core.h> ${ARGN})
    endif()
endfunction()

# weir_use_precompiled(TARGET NAME)
#
# Lets a target start from what weir_precompile(NAME) parsed. Both must be optimised, or neither.
function(weir_use_precompiled target name)
    if(is_gcc)
        target_precompile_headers(${target} REUSE_FROM ${name})
    endif()
endfunction()
