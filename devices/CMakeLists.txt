find_library(zmq_library zmq REQUIRED)

weir_layer(devices ON readout USES ${zmq_library})
