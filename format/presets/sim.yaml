# weir's simulated board.
byte_order: little
header: 32
magic: {offset: 0, text: WEIR}
length: {offset: 4, size: 4}
source: {source: {offset: 8, size: 4}}
fields: {crc32c: {offset: 12, size: 4}}
sequence: {offset: 16, size: 8}
time: {offset: 24, size: 8, rate: 1e9}
