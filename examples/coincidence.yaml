# The hits of four simulated sources are sorted by time, and grouped into events that have sources 0 and 1.
#   weir run examples/coincidence.yaml
name: coincidence
devices:
  board:
    type: readout
    driver:
      type: sim
      generate: {frames: 2000, size: 64, sources: 4}
    format:
      preset: sim
      layout:
        - repeat: to_end
          do:
            - u32: {channel: 0..5, adc: 6..17, fine: 18..27}
            - row: [source, channel, adc, ticks: time + fine]
  hits: {type: decode}
  sorted:
    type: sort
    clocks:
      - {board: {source: 1}, offset: -25 ns}
  events:
    type: coincidence
    window: 50 ns
    require: [{source: 0}, {source: 1}]
  disk: {type: recorder, directory: data}
links:
  - {from: board, to: hits}
  - {from: hits, to: sorted}
  - {from: sorted, to: events}
  - {from: events, to: disk}
