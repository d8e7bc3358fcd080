# Fan-out and fan-in: two workers share the frames, and one recorder takes them from both.
#   weir run examples/workers.yaml
name: workers
devices:
  board:
    type: readout
    driver:
      type: sim
      generate: {frames: 20000, size: 1 KiB}
    format: sim
  worker1: {type: verify}
  worker2: {type: verify}
  disk:
    type: recorder
    directory: data
    rotate: {size: 8 MiB}
links:
  - {from: board, to: [worker1, worker2], pattern: push}
  - {from: [worker1, worker2], to: disk}
