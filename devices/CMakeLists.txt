find_library(zmq_library zmq REQUIRED)
find_package(nlohmann_json REQUIRED)

weir_layer(devices ON readout USES ${zmq_library} nlohmann_json::nlohmann_json)
