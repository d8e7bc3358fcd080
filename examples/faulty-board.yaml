# A board that drops, repeats, swaps and damages frames. The report counts each, beside what was injected.
#   weir run examples/faulty-board.yaml
#   weir run examples/faulty-board.yaml --fail-on missing,corrupt    # exit status 1
name: faulty-board
devices:
  board:
    type: readout
    driver:
      type: sim
      generate: {frames: 10000, size: 512}
      faults:
        drop: {at: [100, 101, 102]}
        repeat: {at: [2000]}
        swap: {at: [3000]}
        corrupt: {at: [4000, 5000]}
    format: sim
  check:
    type: verify
links:
  - {from: board, to: check}
