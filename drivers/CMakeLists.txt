weir_layer(drivers ON readout)
