# weir_module(NAME FOLDER folder ON layer [USES library...])
#
# Makes lib/weir/NAME.so, the target weir-NAME, from the .cpp files of a folder that its layer leaves out
# with EXCEPT. It sees the layer's headers but holds none of its code, which it finds in the program that
# loads it (core/module.h). Call it only where the libraries were found.
function(weir_module name)
    cmake_parse_arguments(PARSE_ARGV 1 arg "" "FOLDER;ON" "USES")
    file(GLOB sources CONFIGURE_DEPENDS "${arg_FOLDER}/*.cpp")
    set(stamp "${PROJECT_BINARY_DIR}/module_version.c")
    file(CONFIGURE OUTPUT "${stamp}" CONTENT "const char weir_module_version[] = \"${PROJECT_VERSION}\";\n")

    add_library(weir-${name} MODULE ${sources} "${stamp}")
    set_target_properties(weir-${name} PROPERTIES PREFIX "" OUTPUT_NAME ${name}
                          LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/lib/weir")
    weir_unify(weir-${name})
    target_include_directories(weir-${name} PRIVATE
                               "$<TARGET_PROPERTY:weir_${arg_ON},INTERFACE_INCLUDE_DIRECTORIES>")
    target_link_libraries(weir-${name} PRIVATE fmt::fmt ${arg_USES})
    install(TARGETS weir-${name} LIBRARY DESTINATION lib/weir COMPONENT ${name})
endfunction()

# Links a program that can load modules: it exports all of the layers, also what it does not call itself.
function(weir_loads_modules program)
    weir_link_layers(${program})
    add_dependencies(${program} weir-jit)
    target_link_options(${program} PRIVATE LINKER:--export-dynamic)
endfunction()
