# weir_add_plugin(NAME SOURCE...)
#
# Makes the target NAME, which builds the plugin NAME.so.
function(weir_add_plugin name)
    add_library(${name} MODULE ${ARGN})
    target_link_libraries(${name} PRIVATE weir::plugin)
    set_target_properties(${name} PROPERTIES PREFIX "" C_VISIBILITY_PRESET hidden CXX_VISIBILITY_PRESET hidden
                          VISIBILITY_INLINES_HIDDEN ON)
    # The plugin calls its own copy of a function, even where weir exports one of the same name.
    target_link_options(${name} PRIVATE LINKER:-Bsymbolic-functions)
endfunction()
