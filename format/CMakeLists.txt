weir_layer(format ON core)

# Each file in presets/ is built into the program, as the preset of that name.
file(GLOB presets CONFIGURE_DEPENDS presets/*.yaml)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${presets})
set(entries "")
foreach(preset IN LISTS presets)
    cmake_path(GET preset STEM name)
    file(READ "${preset}" text)
    string(APPEND entries "Preset{\"${name}\", R\"yaml(${text})yaml\"},\n")
endforeach()
file(CONFIGURE OUTPUT generated/presets.inc CONTENT "@entries@" @ONLY)
target_include_directories(weir_format PRIVATE "${CMAKE_CURRENT_BINARY_DIR}/generated")
