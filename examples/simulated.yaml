# The smallest useful node: a simulated board, a check of every frame, and a recorder.
#   weir run examples/simulated.yaml
name: simulated
devices:
  board:
    type: readout
    driver:
      type: sim
      generate: {frames: 20000, size: 1 KiB, sources: 4}
    format: sim
  check:
    type: verify
  disk:
    type: recorder
    directory: data
links:
  - {from: board, to: check}
  - {from: check, to: disk}
