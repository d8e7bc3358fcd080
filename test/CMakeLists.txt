find_package(GTest REQUIRED)

add_library(test_main OBJECT main.cpp)
target_link_libraries(test_main PUBLIC GTest::gmock GTest::gtest)
target_compile_options(test_main PRIVATE -O0)

weir_precompile(test_headers <gmock/gmock.h>)
target_link_libraries(test_headers PRIVATE GTest::gmock GTest::gtest)
# The code under test is optimised. The tests themselves build three times faster without.
target_compile_options(test_headers PRIVATE -O0)

# One program a layer, from test/LAYER/**/*_test.cpp.
foreach(layer core transport format recording runtime readout drivers devices monitoring node)
    file(GLOB_RECURSE sources CONFIGURE_DEPENDS "${layer}/*_test.cpp")
    if(sources)
        add_executable(${layer}-test ${sources})
        target_include_directories(${layer}-test PRIVATE include)
        target_link_libraries(${layer}-test PRIVATE weir_${layer} test_main)
        target_compile_options(${layer}-test PRIVATE -O0)
        add_dependencies(${layer}-test weir-jit)
        weir_use_precompiled(${layer}-test test_headers)
        add_test(NAME ${layer} COMMAND ${layer}-test --gtest_brief=1 WORKING_DIRECTORY "${PROJECT_SOURCE_DIR}")
        set_tests_properties(${layer} PROPERTIES LABELS unit TIMEOUT 300)
    endif()
endforeach()

add_executable(weir-faulty faulty/main.cpp)
target_compile_options(weir-faulty PRIVATE -O0)
weir_loads_modules(weir-faulty)

add_subdirectory(fuzz)
add_subdirectory(plugins)
if(NOT WEIR_SANITIZE)
    add_subdirectory(rigs/usb)
    add_subdirectory(rigs/xdma)
    add_subdirectory(rigs/xdma_node)
endif()

# Its figures mean nothing under a sanitizer.
if(NOT WEIR_SANITIZE)
    add_subdirectory(bench)
endif()

# One test for each system/test_*.py. Debian's pytest belongs to Debian's interpreter, whatever is on PATH.
find_program(WEIR_PYTHON python3 HINTS /usr/bin REQUIRED)
set(pytest "${WEIR_PYTHON}" -B -m pytest -q -ra -p no:cacheprovider)
if(WEIR_SANITIZE)
    list(APPEND pytest --quick)
endif()
# The model is no part of the program, so a sanitizer has nothing to add to it.
if(NOT WEIR_SANITIZE)
    add_test(NAME model COMMAND ${pytest} "${CMAKE_CURRENT_SOURCE_DIR}/model/test_model.py")
    set_tests_properties(model PROPERTIES LABELS model TIMEOUT 600)
endif()
file(GLOB scripts CONFIGURE_DEPENDS system/test_*.py)
foreach(script IN LISTS scripts)
    file(STRINGS "${script}" unsanitized REGEX "^pytestmark = .*unsanitized")
    if(WEIR_SANITIZE AND unsanitized)
        continue()
    endif()
    get_filename_component(name "${script}" NAME_WE)
    string(REGEX REPLACE "^test_" "system." name "${name}")
    add_test(NAME ${name} COMMAND ${pytest} "${script}" WORKING_DIRECTORY "${PROJECT_SOURCE_DIR}")
    set_tests_properties(${name} PROPERTIES LABELS system TIMEOUT 600
                         ENVIRONMENT "WEIR_BIN_DIR=${CMAKE_RUNTIME_OUTPUT_DIRECTORY}")
    if(name MATCHES "\\.(usb|package|vfio|service|chardev|dpdk_vfio)$")
        # The long ones first, so that no core idles at the end.
        set_tests_properties(${name} PROPERTIES COST 100 TIMEOUT 1200)
    elseif(name MATCHES "\\.(chaos|cluster|control|dpdk|judge|losses|mixed|unconfirmed_links|written_marks)$")
        set_tests_properties(${name} PROPERTIES COST 20)
    endif()
endforeach()
