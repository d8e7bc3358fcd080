# Eight sources are merged into slices of 100 us, and each slice goes whole to one of two workers.
#   weir run examples/slicer.yaml
name: slicer
devices:
  board:
    type: readout
    driver:
      type: sim
      generate: {frames: 20000, size: 256, sources: 8}
  slices: {type: slicer, width: 100 us}
  worker1: {type: relay}
  worker2: {type: relay}
  disk: {type: recorder, directory: data}
links:
  - {from: board, to: slices}
  - {from: slices, to: [worker1, worker2], pattern: push}
  - {from: [worker1, worker2], to: disk}
