# Records a board that sends a byte stream. For a stand-in:
#   weir emit --generate --rate '1 kHz' --to tcp://127.0.0.1:2424
name: tcp
devices:
  board:
    type: readout
    driver:
      type: tcp
      connect: 127.0.0.1:2424    # a SiTCP board comes as 192.168.10.16:24
    format: sim
  disk: {type: recorder, directory: data}
links:
  - {from: board, to: disk}
