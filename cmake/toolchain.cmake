# Compiler and linker settings for every target.

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/bin")

if(NOT CMAKE_BUILD_TYPE)
    set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")

add_compile_options(-Wall -Wextra -Wshadow -Wno-missing-field-initializers)
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU" AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 13)
    # GCC 12 reports overlaps inside std::string's own operators (GCC bug 105651).
    add_compile_options(-Wno-restrict)
endif()
if(WEIR_UNITY AND is_gcc)
    # GCC takes each source of a unit for a header, in which a type of an anonymous namespace would be a fault.
    add_compile_options($<$<COMPILE_LANGUAGE:CXX>:-Wno-subobject-linkage>)
endif()
if(WEIR_WERROR)
    add_compile_options(-Werror)
endif()

if(WEIR_SANITIZE)
    # Line tables are enough for a sanitizer's report, and build much faster than full debug data.
    set(CMAKE_CXX_FLAGS_DEBUG "-g1")
    if(is_gcc)
        # GCC takes no longer at this level than at -O0, and the program runs much faster.
        string(APPEND CMAKE_CXX_FLAGS_DEBUG " -Og")
    endif()
    add_compile_options(-fsanitize=${WEIR_SANITIZE} -fno-sanitize-recover=all -fno-omit-frame-pointer)
    add_link_options(-fsanitize=${WEIR_SANITIZE})
endif()

find_program(WEIR_CCACHE ccache)
if(WEIR_CCACHE)
    set(CMAKE_CXX_COMPILER_LAUNCHER "${WEIR_CCACHE}")
    if(is_gcc)
        # Without this setting, ccache keeps nothing that uses a precompiled header.
        list(PREPEND CMAKE_CXX_COMPILER_LAUNCHER env CCACHE_SLOPPINESS=pch_defines,time_macros)
    endif()
endif()

include(CheckLinkerFlag)
check_linker_flag(CXX -fuse-ld=mold WEIR_HAVE_MOLD)
if(WEIR_HAVE_MOLD)
    add_link_options(-fuse-ld=mold)
endif()
