weir_layer(readout ON runtime)
