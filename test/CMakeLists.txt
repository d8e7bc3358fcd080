find_package(GTest REQUIRED)

# One program a layer, from test/LAYER/**/*_test.cpp.
foreach(layer core transport readout drivers devices monitoring node)
    file(GLOB_RECURSE sources CONFIGURE_DEPENDS "${layer}/*_test.cpp")
    if(sources)
        add_executable(${layer}-test ${sources})
        target_include_directories(${layer}-test PRIVATE include)
        target_link_libraries(${layer}-test PRIVATE weir_${layer} GTest::gmock GTest::gtest_main)
        # The code under test is optimised. The tests themselves build three times faster without.
        target_compile_options(${layer}-test PRIVATE -O0)
        add_test(NAME ${layer} COMMAND ${layer}-test --gtest_brief=1 WORKING_DIRECTORY "${PROJECT_SOURCE_DIR}")
        set_tests_properties(${layer} PROPERTIES LABELS unit TIMEOUT 300)
    endif()
endforeach()
