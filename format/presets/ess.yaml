# The readout of the European Spallation Source.
byte_order: little
header: 30
# A zero byte, and then one of the two header versions.
match: [{offset: 0, size: 1, equals: 0}, {offset: 1, size: 1, in: [0, 1]}]
magic: {offset: 2, text: ESS}
fields: {instrument: {offset: 5, size: 1}}
length: {offset: 6, size: 2}
payload: {offset: 1, size: 1, starts: [30, 32]}
source: {queue: {offset: 8, size: 1}}
time: {coarse: {offset: 10, size: 4}, fine: {offset: 14, size: 4}, factor: 88052500, rate: 88052500}
sequence: {offset: 26, size: 4}
# This is the payload of VMM3 instruments. For another, replace `layout`.
layout:
  - repeat: to_end
    do:
      - u8: [ring, fen]
      - u16: length
      - expect: length == 20
      - u32: [seconds, fraction]
      - u16: bcid
      - u16: {adc: 0..9, over_threshold: 15}
      - u8: [geo, tdc, vmm, channel]
      - row: [ring, fen, vmm, channel, adc, tdc, ticks: seconds * 88052500 + fraction]
