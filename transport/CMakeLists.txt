weir_layer(transport ON core)
