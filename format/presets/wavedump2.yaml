# The binary files of CAEN's WaveDump2, with their headers.
byte_order: little
header: 24
word: 4
length: layout
sequence: {offset: 0, size: 4}
fields: {ticks: {offset: 4, size: 8}, length: {offset: 12, size: 4}, period: {offset: 16, size: 8}}
layout:
  - expect: length > 0 and period > 0
  # A file of one channel has no count of channels. Read as a float, a count is too small to be a sample.
  - u32: word
    at: 24
  - if: 1 <= word <= 4096
    then:
      - u32: channels
    else:
      - let: {channels: 1}
  - repeat: channels
    index: channel
    do:
      - f32: samples
        count: length
      - row: [event: sequence, channel, ticks, samples]
clocks: {hits: {rate: 125 MHz}}
