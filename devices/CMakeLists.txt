weir_layer(devices ON readout)
