# Runs until Ctrl-C and stores nothing: something for Prometheus to look at.
#   weir run examples/live.yaml
#   curl http://127.0.0.1:9410/metrics
name: live
monitoring:
  listen: 127.0.0.1:9410
devices:
  board:
    type: readout
    driver:
      type: sim
      generate: {size: 1 KiB, sources: 2}
      rate: 10 kHz
    format: sim
  bin:
    type: discard
links:
  - {from: board, to: bin}
