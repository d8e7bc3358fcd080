# Timepix3 chunks.
byte_order: little
header: 8
magic: {offset: 0, text: TPX3}
source: {chip: {offset: 4, size: 1}}
length: {offset: 6, size: 2, add: 8}
