find_library(zmq_library zmq REQUIRED)

weir_layer(devices ON drivers USES ${zmq_library} EXCEPT "/devices/sinks/kafka/module/[^/]*$")
# This layer and those above it see the installed headers too.
file(CREATE_LINK "${PROJECT_SOURCE_DIR}/include/weir" "${PROJECT_BINARY_DIR}/include/devices/weir" SYMBOLIC)

pkg_check_modules(rdkafka IMPORTED_TARGET rdkafka>=1.5)
if(rdkafka_FOUND AND NOT WEIR_SANITIZE)
    weir_module(kafka FOLDER sinks/kafka/module ON devices USES PkgConfig::rdkafka)
endif()
