# Four sources send one packet each for every image, and one packet is lost. The recording holds the images.
#   weir run examples/images.yaml
#   weir run examples/images.yaml --fail-on incomplete    # exit status 1
name: images
devices:
  board:
    type: readout
    driver:
      type: sim
      generate: {frames: 4000, sources: 4, size: 2080}
      faults:
        drop: {at: [2001]}
    format:
      preset: sim
      fields: {exposure: {offset: 16, size: 8}}
  join:
    type: assembler
    key: exposure
    index: source
    parts: 4
    shape: [64, 64]
    dtype: uint16
  disk:
    type: recorder
    directory: data
links:
  - {from: board, to: join}
  - {from: join, to: disk}
