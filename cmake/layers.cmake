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

# weir_optimise(TARGET LEVEL FOLDER...)
#
# Compiles the units of folders that no frame passes through at a lower level, which builds faster.
function(weir_optimise target level)
    foreach(folder IN LISTS ARGN)
        set(unit "unity_${folder}_cxx.cxx")
        if(CMAKE_BUILD_TYPE STREQUAL "Release")
            set_source_files_properties("${CMAKE_CURRENT_BINARY_DIR}/CMakeFiles/${target}.dir/Unity/${unit}"
                                        PROPERTIES COMPILE_OPTIONS ${level})
        endif()
        set_property(GLOBAL APPEND PROPERTY weir_slow_units "/${target}.dir/.*/${unit}")
    endforeach()
endfunction()

# weir_link_layers(PROGRAM)
#
# Links all the code of every layer into a program. Of an inline function that several units hold, the linker
# keeps the first copy, so the units of weir_optimise() come last.
function(weir_link_layers program)
    get_property(objects GLOBAL PROPERTY weir_objects)
    get_property(slow GLOBAL PROPERTY weir_slow_units)
    list(JOIN slow "|" slow)
    target_sources(${program} PRIVATE "$<FILTER:${objects},EXCLUDE,${slow}>"
                   "$<FILTER:${objects},INCLUDE,${slow}>")
    target_link_libraries(${program} PRIVATE weir_cli)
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
    weir_use_precompiled(weir_${name} weir_headers)
    set_property(GLOBAL APPEND PROPERTY weir_objects "$<TARGET_OBJECTS:weir_${name}>")
    list(TRANSFORM arg_ON PREPEND weir_)
    target_link_libraries(weir_${name} PUBLIC ${arg_ON} PRIVATE ${arg_USES})
endfunction()
