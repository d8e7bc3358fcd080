# One of two readout nodes. Even slices go to the first builder, and odd ones to the second.
#   weir run examples/cluster/readout.yaml --set name=readout0
#   weir run examples/cluster/readout.yaml --set name=readout1
name: readout
monitoring: {listen: "127.0.0.1:0"}
devices:
  board:
    type: readout
    driver:
      type: sim
      generate: {frames: 20000, size: 256, sources: 8}
  slices: {type: slicer, width: 100 us}
links:
  - {from: board, to: slices}
  - from: slices
    to: ["tcp://127.0.0.1:5561", "tcp://127.0.0.1:5562"]
    pattern: push
    route_by: index
