find_library(zmq_library zmq REQUIRED)

weir_layer(transport ON core USES ${zmq_library})
