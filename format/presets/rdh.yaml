# ALICE's raw data header, versions 6 and 7.
byte_order: little
header: 64
# The header starts with its own version and size.
match: [{offset: 0, size: 1, in: [6, 7]}, {offset: 1, size: 1, equals: 64}]
stride: {offset: 8, size: 2}
length: {offset: 10, size: 2}
sequence: {offset: 13, size: 1}
source:
  cru: {offset: 14, size: 2, bits: 0..11}
  endpoint: {offset: 14, size: 2, bits: 12..15}
  link: {offset: 12, size: 1}
time: {coarse: {offset: 20, size: 4}, fine: {offset: 16, size: 2, bits: 0..11}, factor: 3564,
       rate: 40078900}
fields: {fee: {offset: 2, size: 2}, orbit: {offset: 20, size: 4}, trigger: {offset: 32, size: 4},
         page: {offset: 36, size: 2}, stop: {offset: 38, size: 1}}
