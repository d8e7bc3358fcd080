# Two workers compress a run for the recorder, while a tap shows samples of it.
#   weir run examples/compress-and-tap.yaml
#   weir tap                                 (in another terminal)
name: compress-and-tap
devices:
  board:
    type: readout
    driver:
      type: sim
      generate: {frames: 300000, size: 1 KiB, sources: 4}
      rate: 10 kHz
    format: sim
  pack1: &pack {type: compress, codec: zstd}
  pack2: *pack
  disk:
    type: recorder
    directory: data
  view:
    type: tap
    address: tcp://127.0.0.1:5556
    rate: 10 Hz
links:
  - {from: board, to: [pack1, pack2], pattern: push}
  - {from: [pack1, pack2], to: disk}
  - {from: board, to: view}
