# The .mib files of Quantum Detectors' Merlin, a Medipix3 system.
byte_order: big
header: 33
magic: {offset: 0, text: "MQ1,"}
length: layout
# This makes room for four chips with pixels of 32 bits.
max_length: 2 MiB
sequence: {offset: 4, size: 6, decimal: true}
layout:
  - {decimal: header_size, at: 11, size: 5}
  - {decimal: width, at: 20, size: 4}
  - {decimal: height, at: 25, size: 4}
  - {chars: depth, at: 30, size: 3}
  - seek: header_size
  - switch: depth
    cases:
      U08: [{u8: pixels, count: width * height}]
      U16: [{u16: pixels, count: width * height}]
      U32: [{u32: pixels, count: width * height}]
  - row: [frame: sequence, width, height, pixels]
