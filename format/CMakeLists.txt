weir_layer(format ON core)
