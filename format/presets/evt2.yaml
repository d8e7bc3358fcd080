# Prophesee's event cameras, in the encoding EVT 2.0.
byte_order: little
stream_header:
  # A word of data may start with '%' too, but its last byte is then no text.
  - while: next('%') and ahead(3) in (9, 10, 13, 32..126)
    do:
      - expect: not (next('% evt 3') or next('% evt 2.1') or next('% evt 4'))
      - skip_past: "\n"
header: 0
word: 4
length: any
state:
  high_time: {}
layout:
  - repeat: to_end
    do:
      - u32: {type: 28..31, low_time: 22..27, x: 11..21, y: 0..10, time_bits: 0..27, input: 8..12, level: 0}
      - switch: type
        cases:
          0, 1:
            - row: [x, y, polarity: type % 2, ticks: high_time * 64 + low_time]
          8:
            - set: {high_time: time_bits}
          10:
            - table: triggers
              row: [input, level, ticks: high_time * 64 + low_time]
        else: []
clocks:
  hits: {rate: 1 MHz, modulus: 0x400000000}
  triggers: {rate: 1 MHz, modulus: 0x400000000}
