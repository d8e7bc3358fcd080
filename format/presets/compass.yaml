# The binary list files of CAEN's CoMPASS, from version 2 on.
byte_order: little
stream_header:
  - u16: {has_energy: 0, has_calibrated: 1, has_short: 2, has_samples: 3, mark: 4..15}
  - expect: mark == 0xCAE
header: 12
length: layout
source: {board: {offset: 0, size: 2}, channel: {offset: 2, size: 2}}
time: {offset: 4, size: 8, rate: 1e12}
layout:
  - if: has_energy
    then:
      - u16: energy
  - if: has_calibrated
    then:
      - f64: energy_calibrated
  - if: has_short
    then:
      - u16: energy_short
  - u32: flags
  - if: has_samples
    then:
      - u8: waveform_code
      - u32: length
      - u16: samples
        count: length
  - row: [board, channel, ticks: time, energy, energy_calibrated, energy_short, flags, samples]
clocks: {hits: {board: [board]}}
