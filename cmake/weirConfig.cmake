# What find_package(weir) gives: the headers as weir::plugin, the program as weir::weir, and weir_add_plugin().
include("${CMAKE_CURRENT_LIST_DIR}/weirTargets.cmake")
include("${CMAKE_CURRENT_LIST_DIR}/weirPlugin.cmake")
