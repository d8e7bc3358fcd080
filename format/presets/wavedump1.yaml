# The binary files of CAEN's WaveDump, with their headers.
byte_order: little
header: 24
word: 2
length: {offset: 0, size: 4}
source: {board: {offset: 4, size: 4}, channel: {offset: 12, size: 4}}
# The digitisers count events in 24 bits.
sequence: {offset: 16, size: 4, modulus: 0x1000000}
fields: {pattern: {offset: 8, size: 4}, ticks: {offset: 20, size: 4}}
layout:
  - u16: samples
    count: to_end
  - row: [event: sequence, board, channel, ticks, samples]
# Most of these digitisers count steps of 8 ns in the lower 31 bits of the time tag.
clocks: {hits: {rate: 125 MHz, modulus: 0x80000000, board: [board]}}
