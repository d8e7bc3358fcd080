find_library(zmq_library zmq REQUIRED)
find_library(cbor_library cbor REQUIRED)

weir_layer(transport ON core USES ${zmq_library} ${cbor_library})
