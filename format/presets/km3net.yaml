# A dump of the datagrams of KM3NeT's optical modules, each after its length.
byte_order: big
header: 32
length: {offset: 0, size: 4, byte_order: little, add: 4}
magic: {offset: 4, text: TTDC}
source: {module: {offset: 24, size: 4}}
# The counter starts again in each time slice, which the second and the ticks name together.
sequence: {offset: 12, size: 4, restarts_with: {offset: 16, size: 8}}
time: {coarse: {offset: 16, size: 4}, fine: {offset: 20, size: 4}, factor: 62500000, rate: 62.5 MHz}
fields: {run: {offset: 8, size: 4}, status: {offset: 28, size: 4}}
# If your modules send four status words in place of one, add `payload: 44`.
layout:
  - repeat: to_end
    do:
      - u8: channel
      - u32: nanoseconds
      - u8: tot
      - row: [module, channel, nanoseconds, tot, ticks: 16 * time + nanoseconds]
clocks: {hits: {rate: 1 GHz}}
