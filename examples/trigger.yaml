# Records only the frames around a trigger: one frame in about 1,000 by its checksum, or an operator's.
#   weir run examples/trigger.yaml
#   weir ctl trigger --node trigger
name: trigger
devices:
  board:
    type: readout
    driver:
      type: sim
      generate: {frames: 300_000, size: 256}
      rate: 10 kHz
  window:
    type: trigger
    before: 20 us
    after: 5 us
    when: {crc32c: {max: 0x400000}}
  disk: {type: recorder, directory: data}
links:
  - {from: board, to: window}
  - {from: window, to: disk}
