find_library(zmq_library zmq REQUIRED)
find_package(nlohmann_json REQUIRED)

weir_layer(devices ON readout USES ${zmq_library} nlohmann_json::nlohmann_json
           EXCEPT "/devices/kafka/module/[^/]*$")

pkg_check_modules(rdkafka IMPORTED_TARGET rdkafka>=1.5)
if(rdkafka_FOUND AND NOT WEIR_SANITIZE)
    weir_module(kafka FOLDER kafka/module ON devices USES PkgConfig::rdkafka)
endif()
