# Records everything. Beside that, a lossy branch keeps one frame in a hundred, and can never slow the run.
#   weir run examples/side-branch.yaml
name: side-branch
devices:
  board:
    type: readout
    driver:
      type: sim
      generate: {frames: 20000, size: 1 KiB}
    format: sim
  disk:
    type: recorder
    directory: data
  thin:
    type: filter
    prescale: 100
  samples:
    type: recorder
    directory: data/samples
links:
  - {from: board, to: disk}
  - {from: board, to: thin, when_full: drop_oldest}
  - {from: thin, to: samples}
