weir_layer(runtime ON recording)
