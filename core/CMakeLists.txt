find_package(Boost REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(spdlog REQUIRED)
find_package(yaml-cpp REQUIRED)
pkg_check_modules(isal REQUIRED IMPORTED_TARGET libisal)
pkg_check_modules(icu REQUIRED IMPORTED_TARGET icu-uc)

weir_layer(core USES Boost::headers nlohmann_json::nlohmann_json spdlog::spdlog yaml-cpp PkgConfig::isal
           PkgConfig::icu)
weir_optimise(weir_core -O1 options)
target_link_libraries(weir_core PUBLIC fmt::fmt Threads::Threads PRIVATE ${CMAKE_DL_LIBS})
set_source_files_properties(version.cpp PROPERTIES COMPILE_DEFINITIONS WEIR_VERSION="${PROJECT_VERSION}")
