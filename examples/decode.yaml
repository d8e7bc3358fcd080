# A layout takes each 32-bit word of the simulated board's payload for a hit. A filter keeps some of the hits.
#   weir run examples/decode.yaml
name: decode
devices:
  board:
    type: readout
    driver:
      type: sim
      generate: {frames: 2000, size: 256, sources: 4}
    format:
      preset: sim
      layout:
        - repeat: to_end
          do:
            - u32: {channel: 0..5, adc: 6..17, fine: 18..25}
            - row: [source, channel, adc, ticks: time + fine]
  hits: {type: decode}
  pick:
    type: filter
    keep: {channel: {max: 31}}
    where: adc > 100 + channel
  disk: {type: recorder, directory: data}
links:
  - {from: board, to: hits}
  - {from: hits, to: pick}
  - {from: pick, to: disk}
