# The datagrams of KM3NeT's optical modules, live or in a capture.
byte_order: big
header: 28
length: datagram
magic: {offset: 0, text: TTDC}
source: {module: {offset: 20, size: 4}}
# The counter starts again in each time slice, which the second and the ticks name together.
sequence: {offset: 8, size: 4, restarts_with: {offset: 12, size: 8}}
time: {coarse: {offset: 12, size: 4}, fine: {offset: 16, size: 4}, factor: 62500000, rate: 62.5 MHz}
fields: {run: {offset: 4, size: 4}, status: {offset: 24, size: 4}}
# If your modules send four status words in place of one, add `payload: 40`.
layout:
  - repeat: to_end
    do:
      - u8: channel
      - u32: nanoseconds
      - u8: tot
      - row: [module, channel, nanoseconds, tot, ticks: 16 * time + nanoseconds]
clocks: {hits: {rate: 1 GHz}}
