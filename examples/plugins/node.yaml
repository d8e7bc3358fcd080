# The three plugins in a row. Build them in the folder `build` beside this file, then: weir run node.yaml
devices:
  board:
    type: readout
    driver: {type: plugin, library: build/pulser.so, options: {period: 100 us}}
  cut:
    type: plugin
    library: build/threshold.so
    options: {field: pulse, level: 900}
  table:
    type: plugin
    library: build/csv.so
    options: {file: pulses.csv, field: pulse}
links:
  - {from: board, to: cut}
  - {from: cut, to: table}
stop_after: {frames: 1000}
