# Struck's SIS3316, live or in a file of llamaDAQ.
byte_order: little
stream_header:
  - if: next('LArI')
    then:
      - skip: 10
      - u16: entry_size
      - u32: entries
      - skip: entry_size * entries
header: 8
word: 4
length: layout
source: {channel: {offset: 0, size: 4, bits: 4..15}}
fields: {format: {offset: 0, size: 4, bits: 0..3}}
# The clock is the board's sampling clock, which is 125 MHz on the 16-bit model.
time: {coarse: {offset: 0, size: 4, bits: 16..31}, fine: {offset: 4, size: 4}, factor: 0x100000000, rate: 250 MHz}
layout:
  # The format's bits announce blocks of 7, 2, 3 and 2 words.
  - if: format[0]
    then:
      - u16: [peak, peak_index]
      - skip: 6 * 4
  - skip: 4 * (2 * format[1] + 3 * format[2])
  - if: format[3]
    then:
      - u32: [start_energy, max_energy]
  - u32: {raw_words: 0..25, mark: 28..31}
  - switch: mark
    cases:
      0xE:
        - let: {averaged_words: 0}
      0xA:
        - u32: {averaged_words: 0..15}
  - u16: samples
    count: 2 * raw_words
  - u16: averaged
    count: 2 * averaged_words
  - row: [channel, ticks: time, peak, peak_index, start_energy, max_energy, samples, averaged]
clocks: {hits: {board: []}}
