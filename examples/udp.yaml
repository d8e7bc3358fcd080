# Records an SRS front-end card, or a capture of one:
#   weir emit beam.pcapng --udp-port 6006 --to udp://127.0.0.1:6006
name: udp
devices:
  board:
    type: readout
    driver:
      type: udp
      listen: 127.0.0.1:6006     # for a real board, the address of the interface that faces it
    format: srs
  disk: {type: recorder, directory: data}
links:
  - {from: board, to: disk}
