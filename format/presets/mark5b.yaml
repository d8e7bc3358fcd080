# Mark 5B VLBI recorders.
byte_order: little
header: 16
length: 10016
magic: {offset: 0, hex: ed de ad ab}
sequence: {offset: 4, size: 2, bits: 0..14, restarts_with: {offset: 8, size: 4, seconds: bcd}}
fields: {user: {offset: 6, size: 2}}
